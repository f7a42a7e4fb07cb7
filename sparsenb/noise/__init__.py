"""Noise models: what they hold, how they are estimated, and how they make noise uniform."""

from sparsenb.noise.model import ChannelNoise, NoiseModel

__all__ = ["ChannelNoise", "NoiseModel"]
