"""Estimates one band's noise from its sample, and from whatever else cancels its scene."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sparsenb.noise.channel import NO_NOISE, ChannelNoise, log_gamma_moments
from sparsenb.noise.estimate import bounds, colour, curve
from sparsenb.noise.estimate.blocks import FREQUENCY, Blocks, blocks_of
from sparsenb.noise.estimate.sample import Sample, before_enlarging

_TOO_SMALL = replace(NO_NOISE, note="too few usable pixels to measure noise: give sigma to remove any")
_HIDDEN = "texture hides the noise, so this is a cautious estimate: give sigma to remove more"
_UNSURE = 0.25  # the relative error in variance from which an estimate is called cautious
_LEAST_LEVEL = 0.01  # the factor on sigma to which a place may lower it
_VARIED = 1.5  # a ratio of variances that the local check can tell from chance
_LOUDEST_DECIBELS = 200
_SKEW_IN_A_BLOCK = 0.87  # 64 pixels show about this share of a skewness


class _Estimate(NamedTuple):
    noise: ChannelNoise
    error: float  # of the variance at its surest brightnesses, relative
    proportional: bool  # whether the noise may be in proportion to the signal


def estimate_band(sample: Sample, speckle: bool, residues: Iterable[Sample | None] = ()) -> ChannelNoise:
    """`residues` are the sample with its scene cancelled. They count only if texture hides its noise."""
    sample, replication = before_enlarging(sample)
    if (blocks := blocks_of(sample)) is None:
        return _TOO_SMALL
    if speckle:
        noise = _speckle(sample, blocks)
    else:
        noise = _any_noise(sample, blocks, () if replication else residues)
    return replace(noise, replication=replication, levels=(), measured=()) if replication else noise


def _any_noise(sample: Sample, blocks: Blocks, residues: Iterable[Sample | None]) -> ChannelNoise:
    found = _measure(blocks)
    if found.proportional and sample.values.min() > 0 and (logs := blocks_of(_logarithm(sample))):
        in_logs = _measure(logs)
        if in_logs.noise.kind == "gaussian" and in_logs.error < _UNSURE:
            return _as_speckle(in_logs.noise, "intensity")
    for residue in residues if found.error > _UNSURE / 2 else ():
        left = residue and blocks_of(residue)
        # A residue that has cancelled little is the same texture, only less plainly so.
        if left and np.median(left.energy.sum(0)) < np.median(blocks.energy.sum(0)) / 2:
            found = min(found, _measure(left), key=lambda estimate: estimate.error)
    return found.noise


def _measure(blocks: Blocks, radar: bool = False) -> _Estimate:
    """With `radar`, the blocks are known to hold the logarithm of speckle."""
    spectra = colour.spectra_of(blocks, radar)
    correlation = colour.estimate_correlation(spectra)
    evidence = bounds.evidence_of(blocks, spectra, correlation, radar)
    points = bounds.estimate_points(blocks, evidence)
    fitted = curve.fit_constant(points) if radar else curve.fit_curve(points)
    loudest = bounds.estimate_loudest(
        bounds.regional_features(blocks, evidence, fitted.at(blocks.mean), points)
    )

    error = float(np.quantile(points.error, 0.2))
    sure = error < _UNSURE
    signal, first = np.unique(blocks.offset + blocks.unit * fitted.signal, return_index=True)
    variance = fitted.variance[first] * blocks.unit**2
    noise = ChannelNoise(
        tuple(signal),
        tuple(variance),
        least_variance=variance.min() if len(variance) > 1 else 0,
        correlation=correlation,
        # The local check raises the level only as far as a place bears out, so leave it room.
        levels=(_LEAST_LEVEL, 2 * loudest**0.5 if loudest > _VARIED else 1),
        measured=tuple(blocks.offset + blocks.unit * points.signal[[0, -1]]) if sure else (),
        note="" if sure else _HIDDEN,
    )
    return _Estimate(noise, error, curve.is_proportional(points, fitted, -blocks.offset / blocks.unit))


def _logarithm(sample: Sample) -> Sample:
    return replace(sample.positive(), pixels=np.log(sample.pixels.astype(float)))


def _speckle(sample: Sample, blocks: Blocks) -> ChannelNoise:
    """Speckle is skewed upwards as intensity or amplitude, and downwards in dB."""
    downwards = _skewness(blocks) < -0.08 and sample.quantile(1) < _LOUDEST_DECIBELS
    if sample.quantile(0.3) < 0 or downwards:
        return _as_speckle(_measure(blocks, radar=True).noise, "db")
    if (logs := blocks_of(_logarithm(sample))) is None:
        return _TOO_SMALL
    in_logs, skewness = _measure(logs, radar=True).noise, _skewness(logs)

    def misfit(option: ChannelNoise) -> float:
        _, variance, third = log_gamma_moments(option.looks or 1)
        return abs(third / variance**1.5 - skewness)

    return min((_as_speckle(in_logs, scale) for scale in ("intensity", "amplitude")), key=misfit)


def _skewness(blocks: Blocks) -> float:
    flatter = np.argsort(blocks.energy[FREQUENCY <= 2].sum(0) / blocks.energy.sum(0))[: 3 * len(blocks) // 4]
    return blocks.skewness(flatter) / _SKEW_IN_A_BLOCK


def _as_speckle(in_logs: ChannelNoise, scale: str) -> ChannelNoise:
    """The looks whose logarithm has this variance."""
    variance = in_logs.variance[0] * {"intensity": 1, "amplitude": 4, "db": (math.log(10) / 10) ** 2}[scale]
    looks = 0.5 + 1 / variance
    for _ in range(20):
        looks *= (log_gamma_moments(looks)[1] / variance) ** 0.6
    return replace(in_logs, signal=(), variance=(), measured=(), looks=max(looks, 0.1), scale=scale)
