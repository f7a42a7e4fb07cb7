"""Estimates one band's noise from its sample. In doubt, it finds less."""

import math
from dataclasses import replace

import numpy as np

from sparsenb.noise import evidence
from sparsenb.noise.blocks import Blocks, blocks_of
from sparsenb.noise.curve import Curve, fit_curve, fit_flat
from sparsenb.noise.model import NO_NOISE, WHITE, ChannelNoise, log_gamma_moments
from sparsenb.noise.sample import Sample, before_enlarging
from sparsenb.noise.spectrum import HIGH, LOW, band_means, colour_of, flattest_spectrum, without_peaks

_FEWEST_BLOCKS = 12
_LEAST_EVIDENCE = 0.03  # the share of blocks that must look like noise alone
_TOO_SMALL = "too few usable pixels to measure the noise, so nothing is removed unless sigma is given"
_DOUBT = (
    "no part looks like noise alone, as in clean, finely textured, compressed or resampled images,"
    " so next to nothing is removed unless sigma is given"
)
_ONLY_FLOOR = (
    "the finest grain is smoother than noise, as after compression or resampling, so little is removed"
)


def estimate_channel(sample: Sample, speckle: bool) -> ChannelNoise:
    sample, replication = before_enlarging(sample)
    noise = _speckle(sample) if speckle else _any_noise(sample)
    return (
        replace(noise, replication=replication, levels=()) if replication and noise.kind != "none" else noise
    )


def _any_noise(sample: Sample) -> ChannelNoise:
    blocks = blocks_of(sample)
    if blocks is None or len(blocks) < _FEWEST_BLOCKS:
        return replace(NO_NOISE, note=_TOO_SMALL)
    noise, proportional = _measure(blocks)
    if (
        (noise is None or proportional)
        and sample.values.min() > 0
        and (logs := blocks_of(_logarithm(sample)))
    ):
        in_logs = _measure(logs)[0]
        if in_logs is not None and in_logs.kind == "gaussian" and not in_logs.note:
            return _as_speckle(in_logs, "intensity")
    if noise is None:
        few = sample.sorted_few
        rounding = 1 / 12 if (few == few.round()).all() else 0
        return ChannelNoise((0,), (rounding,), note=_DOUBT)
    return noise


def _measure(blocks: Blocks, trusting: bool = False) -> tuple[ChannelNoise | None, bool]:
    """The noise, or None in doubt; and whether it may be in proportion to the signal.

    If `trusting`, the noise is known to be there, and to be the same at every signal.
    """
    clear = without_peaks(blocks.energy)
    rough = evidence.rough_curve(blocks, *band_means(blocks.energy, np.ones(64), LOW, HIGH & clear))
    spectrum = flattest_spectrum(blocks.energy / rough.at(blocks.mean), 0.15)
    energies = evidence.Energies.of(blocks, spectrum, clear)
    points, shares, strong, plain = evidence.find_noise(blocks, energies, trusting)
    if shares.mean() < _LEAST_EVIDENCE:
        return None, False
    curve = flat = fit_flat(points)[0]
    if not trusting:
        curve = fit_curve(
            points, (float(blocks.mean[0]), float(blocks.mean[-1])), -blocks.offset / blocks.unit
        )
    unevenness, levels = evidence.regional_levels(blocks, energies, curve)
    if curve is not flat:  # regions of different brightness and level can pass for a curve
        flat_unevenness, flat_levels = evidence.regional_levels(blocks, energies, flat)
        if flat_levels and flat_unevenness < unevenness:
            curve, levels = flat, flat_levels

    trusted = shares > 0
    share = np.interp(shares[trusted].mean(), [0, 0.5, 1], [0, 0.3, 1])
    relative = blocks.energy.compress(trusted, 1) / curve.at(blocks.mean[trusted])
    error = (2 * max(blocks.overlap / 2, 1) / (share * trusted.sum())) ** 0.5
    colour = colour_of(flattest_spectrum(relative, share), clear, error, plain, trusting)
    if not (strong or (colour.explains and colour.correlation == WHITE) or (levels and colour.explains)):
        return None, False
    if levels and colour.explains:  # these were relative to the first spectrum
        first = colour_of(spectrum, clear, error, plain, trusting).variance
        levels = tuple(level * (first / colour.variance) ** 0.5 for level in levels)
    noise = ChannelNoise(
        *_in_data_units(curve, colour.variance, blocks),
        correlation=colour.correlation,
        levels=levels * colour.explains,
        note="" if colour.explains else _ONLY_FLOOR,
    )
    return noise, curve.proportional


def _in_data_units(
    curve: Curve, factor: float, blocks: Blocks
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    signal, first = np.unique(blocks.offset + blocks.unit * curve.signal, return_index=True)
    return tuple(signal), tuple(curve.variance[first] * factor * blocks.unit**2)


def _logarithm(sample: Sample) -> Sample:
    return Sample(np.log(sample.pixels.astype(float)), ~(sample.valid & (sample.pixels > 0)), sample.corners)


def _speckle(sample: Sample) -> ChannelNoise:
    """Speckle is skewed upwards as intensity or amplitude, and downwards in dB."""
    blocks = blocks_of(sample)
    if blocks is None or len(blocks) < _FEWEST_BLOCKS:
        return replace(NO_NOISE, note=_TOO_SMALL)
    decibels = sample.quantile(0.3) < 0 or _skewness(blocks) < 0
    logs = blocks if decibels else blocks_of(_logarithm(sample))
    noise = _measure(logs, trusting=True)[0] if logs and len(logs) >= _FEWEST_BLOCKS else None
    if logs is None or noise is None:
        return replace(NO_NOISE, note=_TOO_SMALL)
    if decibels:
        return _as_speckle(noise, "db")
    options = [_as_speckle(noise, scale) for scale in ("intensity", "amplitude")]
    moments = [log_gamma_moments(option.looks or 1) for option in options]
    return options[
        np.argmin([abs(third / variance**1.5 - _skewness(logs)) for _, variance, third in moments])
    ]


def _skewness(blocks: Blocks) -> float:
    """Of the pixels within a block. The median over blocks ignores those with edges and bright targets."""
    deviations = (blocks.pixels - blocks.mean)[:, :: len(blocks) // 2000 + 1].astype(float)
    return 1.15 * float(
        np.median((deviations**3).mean(0) / (deviations**2).mean(0) ** 1.5)
    )  # 64 pixels understate it


def _as_speckle(in_logs: ChannelNoise, scale: str) -> ChannelNoise:
    """The looks whose logarithm has this variance."""
    variance = in_logs.variance[0] * {"intensity": 1, "amplitude": 4, "db": (math.log(10) / 10) ** 2}[scale]
    looks = 0.5 + 1 / variance
    for _ in range(20):
        looks *= (log_gamma_moments(looks)[1] / variance) ** 0.6
    return replace(in_logs, signal=(), variance=(), looks=max(looks, 0.1), scale=scale)
