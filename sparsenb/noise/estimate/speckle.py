"""Radar speckle, and other noise in proportion to the signal."""

import math
from dataclasses import replace

import numpy as np

from sparsenb.labels.bands import BandLabel
from sparsenb.noise.channel import ChannelNoise, log_gamma_moments
from sparsenb.noise.estimate.blocks import FREQUENCY, Blocks, blocks_of
from sparsenb.noise.estimate.measure import measure
from sparsenb.noise.estimate.sample import Sample

_LOUDEST_DECIBELS = 200
_SKEW_IN_A_BLOCK = 0.87  # 64 pixels show about this share of a skewness


def logarithm(sample: Sample) -> Sample:
    return replace(sample.positive(), pixels=np.log(sample.pixels.astype(float)))


def estimate_speckle(
    sample: Sample, blocks: Blocks, stated: str | None, label: BandLabel
) -> ChannelNoise | None:
    """None if it is not speckle. That is skewed upwards as intensity or amplitude, and downwards in dB."""
    if stated is None:
        return None
    downwards = _skewness(blocks) < -0.08 and sample.quantile(1) < _LOUDEST_DECIBELS
    if sample.quantile(0.3) < 0 or downwards:
        return as_speckle(measure(blocks, radar=True).noise, "db")
    if (logs := blocks_of(logarithm(sample))) is None:
        return None
    in_logs, skewness = measure(logs, radar=True).noise, _skewness(logs)

    def misfit(option: ChannelNoise) -> float:
        _, variance, third = log_gamma_moments(option.looks or 1)
        return abs(third / variance**1.5 - skewness)

    return min((as_speckle(in_logs, scale) for scale in ("intensity", "amplitude")), key=misfit)


def _skewness(blocks: Blocks) -> float:
    flatter = np.argsort(blocks.energy[FREQUENCY <= 2].sum(0) / blocks.energy.sum(0))[: 3 * len(blocks) // 4]
    return blocks.skewness(flatter) / _SKEW_IN_A_BLOCK


def as_speckle(in_logs: ChannelNoise, scale: str) -> ChannelNoise:
    """The looks whose logarithm has this variance."""
    variance = in_logs.variance[0] * {"intensity": 1, "amplitude": 4, "db": (math.log(10) / 10) ** 2}[scale]
    looks = 0.5 + 1 / variance
    for _ in range(20):
        looks *= (log_gamma_moments(looks)[1] / variance) ** 0.6
    return replace(in_logs, signal=(), variance=(), measured=(), looks=max(looks, 0.1), scale=scale)
