"""Estimates one band's noise from its sample. In doubt, it finds less."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from sparsenb.noise.blocks import blocks_of
from sparsenb.noise.channel import NO_NOISE, WHITE, ChannelNoise, log_gamma_moments
from sparsenb.noise.measure import measure
from sparsenb.noise.sample import Sample, before_enlarging
from sparsenb.noise.spectrum import is_mosaic

_TOO_SMALL = replace(NO_NOISE, note="too few usable pixels to measure noise: give sigma to remove any")
DOUBT = replace(
    NO_NOISE,
    note="no part looks like noise alone, as in clean, finely textured, compressed or resampled images:"
    " give sigma to remove any",
)
_LOUDEST_DECIBELS = 200
_SHARPEST_CHANGE = 2.5  # summed correlation over 3×3 pixels. A smoother residue may be real change


def estimate_channel(sample: Sample, speckle: bool, residues: Iterable[Sample | None] = ()) -> ChannelNoise:
    """`residues` are the sample with its scene cancelled. They are drawn on only if it leaves a doubt."""
    sample, replication = before_enlarging(sample)
    noise = _speckle(sample) if speckle else _any_noise(sample)
    if replication:
        return noise if noise.kind == "none" else replace(noise, replication=replication, levels=())
    for residue in residues if noise == DOUBT else ():
        blocks = residue and blocks_of(residue)
        found = blocks and measure(blocks)[0]
        if found and not found.note and found.autocovariance[6:9, 6:9].sum() < _SHARPEST_CHANGE:
            return found
    return noise


def _any_noise(sample: Sample) -> ChannelNoise:
    if (blocks := blocks_of(sample)) is None:
        return _TOO_SMALL
    if is_mosaic(blocks) and (phases := blocks_of(sample.phases())):
        noise = measure(phases)[0]
        return noise if noise and noise.correlation == WHITE else DOUBT
    noise, proportional = measure(blocks)
    if (noise is None or noise.kind == "curve" or proportional) and sample.values.min() > 0:
        logs = blocks_of(_logarithm(sample))
        in_logs = logs and measure(logs)[0]
        if in_logs and in_logs.kind == "gaussian" and not in_logs.note:
            return _as_speckle(in_logs, "intensity")
    return noise or DOUBT


def _logarithm(sample: Sample) -> Sample:
    return replace(sample.positive(), pixels=np.log(sample.pixels.astype(float)))


def _speckle(sample: Sample) -> ChannelNoise:
    """Speckle is skewed upwards as intensity or amplitude, and downwards in dB."""
    if (blocks := blocks_of(sample)) is None:
        return _TOO_SMALL
    downwards = blocks.skewness() < -0.08 and sample.quantile(1) < _LOUDEST_DECIBELS
    decibels = sample.quantile(0.3) < 0 or downwards
    if (logs := blocks if decibels else blocks_of(_logarithm(sample))) is None:
        return _TOO_SMALL
    noise = measure(logs, flat=True)[0]
    if noise is None or noise.note:
        noise = measure(logs, flat=True, trusting=True)[0]
    if noise is None:
        return DOUBT
    if decibels:
        return _as_speckle(noise, "db")
    options = [_as_speckle(noise, scale) for scale in ("intensity", "amplitude")]
    moments = [log_gamma_moments(option.looks or 1) for option in options]
    misfits = [abs(third / variance**1.5 - logs.skewness()) for _, variance, third in moments]
    return options[np.argmin(misfits)]


def _as_speckle(in_logs: ChannelNoise, scale: str) -> ChannelNoise:
    """The looks whose logarithm has this variance."""
    variance = in_logs.variance[0] * {"intensity": 1, "amplitude": 4, "db": (math.log(10) / 10) ** 2}[scale]
    looks = 0.5 + 1 / variance
    for _ in range(20):
        looks *= (log_gamma_moments(looks)[1] / variance) ** 0.6
    return replace(in_logs, signal=(), variance=(), looks=max(looks, 0.1), scale=scale, most_variance=None)
