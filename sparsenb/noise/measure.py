"""Weighs the evidence in a set of blocks into a curve, a colour and a range of levels."""

import numpy as np

from sparsenb.noise import evidence
from sparsenb.noise.blocks import Blocks
from sparsenb.noise.channel import WHITE, ChannelNoise, autocovariance_of
from sparsenb.noise.curve import Curve, fit_curve, fit_flat
from sparsenb.noise.evidence import Energies, Findings
from sparsenb.noise.spectrum import (
    HIGH,
    LOW,
    Colour,
    band_means,
    colour_of,
    flattest_spectrum,
    white_floor,
    without_peaks,
)

_LEAST_EVIDENCE = 0.02  # the share of blocks that must look like noise alone
_LEAST_BLOCKS = 50
_MOST_GROWTH = 10  # of the variance, beyond the greatest that was measured
_OPTICAL = 0.45  # neighbour correlation, both ways, that blurred spots could have
_MOST_SKEW = 0.25  # beyond which such grain is more likely dense spots than noise
_ONLY_FLOOR = (
    "the finest grain is smoother than noise, as after compression or resampling, so little is removed"
)


def measure(
    blocks: Blocks, *, flat: bool = False, trusting: bool = False
) -> tuple[ChannelNoise | None, bool]:
    """The noise, or None in doubt; and whether it may be in proportion to the signal.

    With `flat`, the noise is known to be the same at every signal; with `trusting`, to be there.
    """
    clear = without_peaks(blocks.energy)
    rough = evidence.rough_curve(blocks, *band_means(blocks.energy, np.ones(64), LOW, HIGH & clear))
    spectrum = flattest_spectrum(blocks.energy / rough.at(blocks.mean), 0.15)
    energies = Energies.of(blocks, spectrum, clear)
    for white_only in (False, True):  # a textured scene may still hold a calm part, such as water
        found = evidence.find_noise(blocks, energies, trusting, white_only)
        if found.shares.mean() < _LEAST_EVIDENCE:
            break
        curve, levels = _curve_and_levels(blocks, energies, found, flat)
        colour = _colour(blocks, found, curve, clear, trusting)
        ample = found.shares.mean() > min(
            _LEAST_EVIDENCE + _LEAST_BLOCKS * blocks.overlap / len(blocks), 0.22
        )
        if found.strong or (colour.explains and (levels or (ample and colour.correlation == WHITE))):
            # Levels were measured against the first spectrum.
            ratio = (spectrum[HIGH].mean() / colour.high) ** 0.5
            levels = tuple(level * ratio for level in levels) if colour.explains else ()
            return _in_data_units(blocks, curve, colour, levels), curve.proportional
    return None, False


def _curve_and_levels(
    blocks: Blocks, energies: Energies, found: Findings, flat: bool
) -> tuple[Curve, tuple[float, ...]]:
    constant = fit_flat(found.points)[0]
    constant_unevenness, constant_levels = evidence.regional_levels(blocks, energies, constant)
    span = float(blocks.mean[0]), float(blocks.mean[-1])
    curve = constant if flat else fit_curve(found.points, span, -blocks.offset / blocks.unit)
    if len(curve.signal) == 1:
        return curve, constant_levels
    unevenness, levels = evidence.regional_levels(blocks, energies, curve)
    # Regions that differ in both brightness and level can pass for a curve.
    if constant_levels and constant_unevenness < unevenness:
        return constant, constant_levels
    return curve, levels


def _colour(blocks: Blocks, found: Findings, curve: Curve, clear: np.ndarray, trusting: bool) -> Colour:
    trusted = found.shares > 0
    share = np.interp(found.shares[trusted].mean(), [0, 0.5, 1], [0, 0.3 if found.plain else 0.18, 1])
    spectrum = flattest_spectrum(blocks.energy.compress(trusted, 1) / curve.at(blocks.mean[trusted]), share)
    error = (2 * max(blocks.overlap / 2, 1) / (share * trusted.sum())) ** 0.5
    colour = colour_of(spectrum, clear, error, found.plain, trusting)
    neighbours = autocovariance_of(colour.correlation)[[7, 8], [8, 7]]
    if neighbours.min() > _OPTICAL and not trusting:
        slope = np.ptp(curve.variance) / (np.ptp(curve.signal) or 1)
        like_few_counts = slope * (colour.variance / curve.variance.mean()) ** 0.5 > _MOST_SKEW
        if abs(blocks.skewness()) > _MOST_SKEW * (1 if like_few_counts else 2):
            return white_floor(spectrum, clear, error)
    return colour


def _in_data_units(blocks: Blocks, curve: Curve, colour: Colour, levels: tuple[float, ...]) -> ChannelNoise:
    signal, first = np.unique(blocks.offset + blocks.unit * curve.signal, return_index=True)
    variance = curve.variance[first] * colour.variance * blocks.unit**2
    gain = np.ptp(variance) / np.ptp(signal) if len(signal) > 1 else 0
    return ChannelNoise(
        tuple(signal),
        tuple(variance),
        most_variance=max(_MOST_GROWTH * variance.max(), 4 * gain**2) if gain else None,
        correlation=colour.correlation,
        levels=levels,
        note="" if colour.explains else _ONLY_FLOOR,
    )
