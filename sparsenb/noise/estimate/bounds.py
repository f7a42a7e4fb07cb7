"""The noise's variance at each brightness, and whether it varies from place to place."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from sparsenb.kernels.cpu.blocks import CENTRE_COSINES, POLYNOMIALS, TINY
from sparsenb.kernels.cpu.statistics import weighed
from sparsenb.noise.channel import WHITE, Correlation, autocovariance_of
from sparsenb.noise.estimate.blocks import CENTRE_FREQUENCY, Blocks, group_means
from sparsenb.noise.estimate.colour import Spectra, spectrum_of, variance_by_lag
from sparsenb.noise.estimate.curve import Points
from sparsenb.noise.estimate.networks import judge
from sparsenb.support.array_types import Doubles, Floats, Mask
from sparsenb.support.quantiles import median, quantile

_SHARES = (0.06, 0.2, 0.5)  # of a bin's blocks, from the flattest on
_CENTRE_SHARES = (0.03, 0.1, 0.3, 0.7)
_REGION_SHARES = (0.1, 0.3, 0.5, 0.7, 0.9)  # of the regions, from the quietest on
_FEWEST_REGIONS = 8
_SLACK = 0.02  # frequencies with less of the noise's power than this say little about its level
_Z_BELOW, _Z_ABOVE = 0.674, 1.645  # how far those quantiles lie from the middle of a normal distribution
_PATCHY, _SPARKLING = 0.25, 0.45  # about twice what a colour camera's noise shows
_SPIKIER = 3  # times the least spiky of the darker bins
_STEEP_FALL, _LEVEL_SPECTRUM = 0.2, 0.35  # a ratio of energies, and the logarithm of one
_CALM_SHARES = (0.1, 0.5, 0.75, 0.95)
_CENTRE_BY_LAG, _POLYNOMIALS_BY_LAG = variance_by_lag(CENTRE_COSINES), variance_by_lag(POLYNOMIALS)
_CENTRE_BANDS = np.array([(CENTRE_FREQUENCY > 0) & (CENTRE_FREQUENCY <= 2), CENTRE_FREQUENCY > 2])
_DEGREE = 4 + np.indices((4, 4)).min(0).ravel()  # the lower of a polynomial's, along Y and X
_POLYNOMIAL_BANDS = np.array([_DEGREE > 5, _DEGREE == 5])
_BAND_OF_RANK = np.arange(63) // 16
QUANTILES = (0.25, 0.5, 0.95)
# An estimate is lowered by up to so many times the way from its median to its lower quartile: not at all
# if it explains the whole bound, and fully if it explains this little, as a logarithm.
_CAUTION, _LITTLE_EXPLAINED = 2.5, -0.4


class _Expected(NamedTuple):
    """What follows from the noise's correlation alone. Weights turn its energies into its variance."""

    spectrum: Doubles
    centre_weights: Doubles  # of coarse and of fine detail
    # Two bands that a smooth scene hardly reaches, and that only noise fills alike. A bright bead leaks into
    # the finest cosines at a block's edges, but far less into the highest polynomials.
    polynomial_weights: Doubles
    lags: Doubles  # at 1, 2 and 4 pixels: the lesser of the two axes', and then the greater


@lru_cache(maxsize=8)
def _expected_of(correlation: Correlation) -> _Expected:
    in_polynomials = spectrum_of(correlation, _POLYNOMIALS_BY_LAG) + _SLACK / 10
    lags = autocovariance_of(correlation)
    return _Expected(
        spectrum_of(correlation),
        _weights(_CENTRE_BANDS, spectrum_of(correlation, _CENTRE_BY_LAG)),
        _POLYNOMIAL_BANDS / (_POLYNOMIAL_BANDS * in_polynomials).sum(1, keepdims=True),
        np.sort([lags[7, [8, 9, 11]], lags[[8, 9, 11], 7]], 0).ravel(),
    )


def _weights(bands: Mask, spectrum: Doubles) -> Doubles:
    weights = bands / (spectrum + _SLACK)
    return weights / (weights * spectrum).sum(1, keepdims=True)


def _bands(spectra: Spectra, spectrum: Doubles) -> Mask:
    """Four bands of frequencies, from those with the least scene over this noise to those with the most."""
    seen = spectra.by_flatness[-1, 1:]
    order = 1 + ((seen + _SLACK * median(seen)) / spectrum[1:]).argsort(kind="stable")
    bands = np.zeros((4, 64), bool)
    bands[_BAND_OF_RANK, order] = True
    return bands


class Evidence(NamedTuple):
    bands: Floats  # (4, blocks): each band's energy, as a variance of the noise
    bound: Doubles  # for each bin, the level of its two quieter bands in its flatter blocks
    features: Doubles  # (bins, features)
    floor: Doubles  # for each bin, the variance of white noise that lies bare beyond a smooth scene, or NaN
    is_uneven: bool  # whether the finest detail comes in patches or in sparks


def _in_centres(blocks: Blocks, expected: _Expected, bound: Doubles) -> list[Doubles]:
    """How loud each bin's quietest 4×4 centres are, and their colour. Noise leaves none of them quiet."""
    energies = weighed(expected.centre_weights, blocks.details.centre_energy)
    means = group_means(energies, energies[0] + 2 * energies[1], _CENTRE_SHARES, blocks.bins)
    coarse, fine = np.log(means / bound[:, None] + 1e-3)
    return [fine, coarse - fine]


def evidence_of(blocks: Blocks, spectra: Spectra, correlation: Correlation, radar: bool) -> Evidence:
    expected, details = _expected_of(correlation), blocks.details
    frequencies = _bands(spectra, expected.spectrum)
    bands = weighed(_weights(frequencies, expected.spectrum), details.energy) + TINY
    beyond_smooth = weighed(expected.polynomial_weights, details.polynomial_energy) + TINY
    halves = bands[::2] + bands[1::2]  # the two quieter bands, and the two busier
    loudness = blocks.less_bin_means(np.log(halves))
    rows = np.concatenate(
        [bands, beyond_smooth, loudness[:1], loudness[:1] ** 2, [details.spikiness, blocks.log_swell]]
    )
    means = group_means(rows, halves[1] / spectra.rough, _SHARES, blocks.bins)
    energies, (logs, squares, spikiness, swell) = means[:6], means[6:]
    bound = energies[:2, :, 1:3].sum((0, 2)) / 4
    of_parts = [
        *np.log(energies / bound[:, None]),
        np.minimum(np.log(energies[-1] / energies[-2]), 3),
        2 * (logs - logs[:, 2:3]),
        3 * np.sqrt(np.maximum(squares - logs**2, 0)),
        4 * spikiness,
        2 * swell,
        *_in_centres(blocks, expected, bound),
    ]
    photons = (blocks.bin_signals - blocks.darkest) ** 2 / bound
    patchiness = blocks.patchiness(loudness)
    of_bin = [
        np.log(blocks.bin_sizes / 100),
        np.minimum(np.log(photons + 1e-3), 4) / 2,
        np.log(bound / bound.min()) / 2,
        np.log(1 - blocks.bins[:-1] / len(blocks)) / 2,  # how rare this brightness is
        *patchiness,
        np.minimum(2 * blocks.rounding / bound, 4),
    ]
    of_image = [
        *(frequencies * np.log(expected.spectrum)).sum(1) / frequencies.sum(1) / 2,
        *2 * expected.lags,
        math.log(blocks.overlap) / 2,
        radar,
        blocks.cancelled,
        4 * blocks.holes,
    ]
    features = np.concatenate([*of_parts, np.array(of_bin).T, np.array([of_image]).repeat(len(bound), 0)], 1)
    highest, next_highest = blocks.bin_means(beyond_smooth)
    is_bare = (abs(np.log(highest / next_highest)) < _LEVEL_SPECTRUM) & (highest < _STEEP_FALL * bound)
    floor = np.where(is_bare & (correlation == WHITE), np.minimum(highest, next_highest), np.nan)
    is_uneven = median(patchiness[0]) > _PATCHY or median(logs[:, -1] - logs[:, -2]) > _SPARKLING
    return Evidence(bands, bound, features.clip(-12, 12), floor, bool(is_uneven))


def estimate_points(blocks: Blocks, evidence: Evidence) -> Points:
    """The network gives log(variance / bound), and the logarithms of its distance to the outer quantiles."""
    outputs = judge("variance", evidence.features)
    likely, below, above = outputs[:, 0], np.exp(outputs[:, 1]), np.exp(outputs[:, 2])
    chance = np.sqrt(2 / 47 * max(blocks.overlap / 2, 1) / blocks.bin_sizes)  # in 47 cosines a block
    spread = (below + above) / (_Z_BELOW + _Z_ABOVE)
    # Under texture, too high a variance takes the scene with it, and too low a one only leaves some noise.
    caution = _CAUTION * below * (likely / _LITTLE_EXPLAINED).clip(0, 1)
    # A spectrum that falls steeply and then stays level has reached the noise, as on rare bright beads.
    is_bare = np.isfinite(evidence.floor)
    points = Points(
        signal=blocks.bin_signals,
        variance=np.where(is_bare, evidence.floor, evidence.bound * np.exp(likely - caution)),
        error=np.hypot(np.where(is_bare, np.minimum(spread, _LEVEL_SPECTRUM / 2), spread), chance),
        bound=evidence.bound,
        most=np.fmax(evidence.bound * np.exp(likely + above), evidence.floor) * np.exp(3 * chance),
    )
    # Noise grows less spiky with the signal. Blocks that are brighter for holding one pixel show no noise.
    spikiness = blocks.bin_means(blocks.details.spikiness)
    shows_noise = spikiness <= _SPIKIER * np.minimum.accumulate(spikiness)
    return Points(*(values[shows_noise] for values in points))


def regional_features(blocks: Blocks, evidence: Evidence, expected: Floats, points: Points) -> Doubles | None:
    """How loud each region is beside the `expected` variance, and how like noise. None if there are few."""
    filled = blocks.region_sizes >= 4 * blocks.overlap
    if np.count_nonzero(filled) < _FEWEST_REGIONS:
        return None
    bands = evidence.bands
    fine = np.log((bands[0] + bands[1]) / (2 * expected))[None]
    sums = blocks.region_sums(np.concatenate([fine, fine**2, np.log(bands / expected)]))
    level, squares, *logs = (sums[:, filled] / blocks.region_sizes[filled]).astype(np.float32)
    scatter = 3 * np.sqrt(np.maximum(squares - level**2, 0))
    slopes = logs[1] - logs[0], logs[2] - level, logs[3] - level
    by_level = group_means(np.array([level, scatter, *slopes]), level, _REGION_SHARES)
    # Texture may fill the loudest regions, so look at the loudest of those that are most like noise as well.
    calm = level[(scatter + slopes[1]).argsort()[: len(level) // 2]]
    others = [quantile(calm, share) for share in _CALM_SHARES]
    others += [math.log(len(level) / 100), math.log(median(points.error)) / 2]
    return np.concatenate([by_level.ravel(), others]).clip(-8, 8)


def estimate_loudest(features: Doubles | None) -> float:
    """How many times the curve's variance the loudest region has."""
    return 1.0 if features is None else math.exp(judge("regions", features[None]).item())
