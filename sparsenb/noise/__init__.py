"""Noise models: what they hold, how they are estimated, and how they make noise uniform."""

from sparsenb.noise.channel import ChannelNoise
from sparsenb.noise.model import NoiseModel

__all__ = ["ChannelNoise", "NoiseModel"]
