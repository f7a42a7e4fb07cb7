"""The noise's variance at each brightness, and whether it varies from place to place."""

from typing import NamedTuple

import numpy as np

from sparsenb.noise.channel import WHITE, Correlation, autocovariance_of
from sparsenb.noise.estimate.blocks import CENTRE_COSINES, CENTRE_FREQUENCY, TINY, Blocks, group_means, mixed
from sparsenb.noise.estimate.colour import Spectra, spectrum_of
from sparsenb.noise.estimate.curve import Points
from sparsenb.noise.estimate.networks import judge
from sparsenb.support.array_types import Doubles, Floats

_SHARES = (0.06, 0.2, 0.5)  # of a bin's blocks, from the flattest on
_CENTRE_SHARES = (0.03, 0.1, 0.3, 0.7)
_REGION_SHARES = (0.1, 0.3, 0.5, 0.7, 0.9)  # of the regions, from the quietest on
_FEWEST_REGIONS = 8
_SLACK = 0.02  # frequencies with less of the noise's power than this say little about its level
_Z_BELOW, _Z_ABOVE = 0.674, 1.645  # how far those quantiles lie from the middle of a normal distribution
_PATCHY, _SPARKLING = 0.25, 0.45  # about twice what a colour camera's noise shows
_SPIKIER = 3  # times the least spiky of the darker bins
_STEEP_FALL, _LEVEL_SPECTRUM = 0.2, 0.35  # a ratio of energies, and the logarithm of one
_HIGH_POLYNOMIALS = np.linalg.qr(np.vander(np.arange(8) - 3.5, increasing=True))[0].T[5:]  # of degree 5 to 7
JUDGES = ("variance 1", "variance 2", "variance 3")  # their mean errs less on what no simulation was like
QUANTILES = (0.25, 0.5, 0.95)
# An estimate is lowered by up to 1.5 times the way from its median to its lower quartile: the more, the less
# of the bound it explains, as a logarithm.
_CAUTION = (-0.4, 0.0), (1.5, 0.0)


def _band_weights(spectra: Spectra, spectrum: Doubles) -> Doubles:
    """Four bands of frequencies, from those with the least scene over this noise to those with the most.

    Each band's weights turn the energies of noise alone into its variance.
    """
    seen = spectra.by_flatness[-1, 1:]
    order = 1 + np.argsort((seen + _SLACK * np.median(seen)) / spectrum[1:], kind="stable")
    weights = np.zeros((4, 64))
    for row, band in zip(weights, np.array_split(order, 4), strict=True):
        row[band] = 1 / (spectrum[band] + _SLACK)
        row /= (row * spectrum).sum()
    return weights


class Evidence(NamedTuple):
    bands: Floats  # (4, blocks): each band's energy, as a variance of the noise
    bound: Doubles  # for each bin, the level of its two quieter bands in its flatter blocks
    features: Doubles  # (bins, features)
    floor: Doubles  # for each bin, the variance of white noise that lies bare beyond a smooth scene, or NaN
    is_uneven: bool  # whether the finest detail comes in patches or in sparks


def _beyond_smooth(blocks: Blocks, correlation: Correlation) -> Floats:
    """Two bands that a smooth scene hardly reaches, as variances of the noise. Only noise fills both alike.

    A bright bead leaks into the finest cosines at a block's edges, but far less into the highest polynomials.
    """
    energy = np.square(mixed(np.kron(_HIGH_POLYNOMIALS, _HIGH_POLYNOMIALS), blocks.deviations))
    expected = spectrum_of(correlation, _HIGH_POLYNOMIALS) + _SLACK / 10
    highest = (np.indices((3, 3)).min(0) > 0).ravel()
    return mixed([band / expected[band].sum() for band in (highest, ~highest)], energy)


def _in_centres(blocks: Blocks, correlation: Correlation, bound: Doubles) -> list[Doubles]:
    """How loud each bin's quietest 4×4 centres are, and their colour. Noise leaves none of them quiet."""
    spectrum = spectrum_of(correlation, CENTRE_COSINES)
    bands = (CENTRE_FREQUENCY > 0) & (CENTRE_FREQUENCY <= 2), CENTRE_FREQUENCY > 2
    weights = [band / (spectrum + _SLACK) for band in bands]
    energies = mixed([row / (row * spectrum).sum() for row in weights], blocks.centre_energy)
    means = group_means(energies, energies[0] + 2 * energies[1], blocks.bins, _CENTRE_SHARES)
    coarse, fine = np.log(means / bound[:, None] + 1e-3)
    return [fine, coarse - fine]


def _patchiness(blocks: Blocks, logs: Floats) -> Doubles:
    """For each bin, how far a block's loudness goes with its region's, as only texture's does."""
    region, sizes = blocks.regions
    others = (np.bincount(region, logs)[region] - logs) / np.maximum(sizes[region] - 1, 1)
    return np.arcsinh(100 * blocks.bin_means(logs * others)) / 2


def evidence_of(blocks: Blocks, spectra: Spectra, correlation: Correlation, radar: bool) -> Evidence:
    spectrum, sizes = spectrum_of(correlation), np.diff(blocks.bins)
    weights = _band_weights(spectra, spectrum)
    bands = mixed(weights, blocks.energy) + TINY
    fine, coarse = (
        logs - blocks.bin_means(logs).astype(np.float32).repeat(sizes)
        for logs in (np.log(bands[0] + bands[1]), np.log(bands[2] + bands[3]))
    )
    beyond_smooth = _beyond_smooth(blocks, correlation) + TINY
    rows = np.vstack([bands, beyond_smooth, fine, fine**2, blocks.spikiness])
    flatness = (bands[2] + bands[3]) / spectra.rough
    *energies, logs, squares, spikiness = group_means(rows, flatness, blocks.bins, _SHARES)
    bound = (energies[0] + energies[1])[:, 1:3].mean(1) / 2
    of_parts = np.column_stack(
        [
            *(np.log(energy / bound[:, None]) for energy in energies),
            np.log(energies[-1] / energies[-2]).clip(max=3),
            2 * (logs - logs[:, 2:3]),
            3 * np.sqrt(np.maximum(squares - logs**2, 0)),
            4 * spikiness,
            *_in_centres(blocks, correlation, bound),
        ]
    )
    photons = (blocks.bin_means(blocks.mean) - blocks.darkest) ** 2 / bound
    patchiness = _patchiness(blocks, fine)
    of_bin = [
        np.log(sizes / 100),
        np.log(photons + 1e-3).clip(max=4) / 2,
        np.log(bound / bound.min()) / 2,
        np.log(1 - blocks.bins[:-1] / len(blocks)) / 2,  # how rare this brightness is
        patchiness,
        _patchiness(blocks, coarse),
    ]
    power_in_bands = np.array([np.log(spectrum[row > 0]).mean() for row in weights])
    lags = autocovariance_of(correlation)
    of_image = np.r_[
        power_in_bands / 2,
        2 * np.sort([lags[7, [8, 9, 11]], lags[[8, 9, 11], 7]], 0).ravel(),
        np.log(blocks.overlap) / 2,
        radar,
        blocks.cancelled,
        4 * blocks.holes,
    ]
    features = np.column_stack([of_parts, *of_bin, np.tile(of_image, (len(sizes), 1))])
    highest, next_highest = blocks.bin_means(beyond_smooth)
    is_bare = (abs(np.log(highest / next_highest)) < _LEVEL_SPECTRUM) & (highest < _STEEP_FALL * bound)
    floor = np.where(is_bare & (correlation == WHITE), np.minimum(highest, next_highest), np.nan)
    sparks = logs[:, -1] - logs[:, -2]
    is_uneven = np.median(patchiness) > _PATCHY or np.median(sparks) > _SPARKLING
    return Evidence(bands, bound, features.clip(-12, 12), floor, bool(is_uneven))


def estimate_points(blocks: Blocks, evidence: Evidence) -> Points:
    """The network gives log(variance / bound), and the logarithms of its distance to the outer quantiles."""
    outputs = np.mean([judge(name, evidence.features, together=True) for name in JUDGES], 0)
    likely, below, above = outputs[:, 0], np.exp(outputs[:, 1]), np.exp(outputs[:, 2])
    chance = np.sqrt(2 / 47 * max(blocks.overlap / 2, 1) / np.diff(blocks.bins))  # in 47 cosines a block
    spread = (below + above) / (_Z_BELOW + _Z_ABOVE)
    # Under texture, too high a variance takes the scene with it, and too low a one only leaves some noise.
    caution = np.interp(likely, *_CAUTION) * below
    # A spectrum that falls steeply and then stays level has reached the noise, as on rare bright beads.
    is_bare = np.isfinite(evidence.floor)
    points = Points(
        signal=blocks.bin_means(blocks.mean),
        variance=np.where(is_bare, evidence.floor, evidence.bound * np.exp(likely - caution)),
        error=np.hypot(np.where(is_bare, spread.clip(max=_LEVEL_SPECTRUM / 2), spread), chance),
        bound=evidence.bound,
        most=np.fmax(evidence.bound * np.exp(likely + above), evidence.floor) * np.exp(3 * chance),
    )
    # Noise grows less spiky with the signal. Blocks that are brighter for holding one pixel show no noise.
    spikiness = blocks.bin_means(blocks.spikiness)
    shows_noise = spikiness < _SPIKIER * np.minimum.accumulate(spikiness)
    return Points(*(values[shows_noise] for values in points))


def regional_features(blocks: Blocks, evidence: Evidence, expected: Floats, points: Points) -> Doubles | None:
    """How loud each region is beside the `expected` variance, and how like noise. None if there are few."""
    region, sizes = blocks.regions
    filled = sizes >= 4 * blocks.overlap
    if np.count_nonzero(filled) < _FEWEST_REGIONS:
        return None
    logs = np.log(evidence.bands / expected)
    fine = np.log((evidence.bands[0] + evidence.bands[1]) / (2 * expected))
    rows = [fine, fine**2, logs[1] - logs[0], logs[2] - fine, logs[3] - fine]
    level, squares, *slopes = np.array(
        [(np.bincount(region, row) / sizes)[filled] for row in rows], np.float32
    )
    scatter = np.sqrt(np.maximum(squares - level**2, 0))
    of_regions = np.array([level, 3 * scatter, *slopes])
    by_level = group_means(of_regions, level, [0, len(level)], _REGION_SHARES)
    # Texture may fill the loudest regions, so look at the loudest of those that are most like noise as well.
    calm = level[np.argsort(3 * scatter + slopes[1])[: len(level) // 2]]
    others = [np.log(len(level) / 100), np.log(np.median(points.error)) / 2]
    return np.r_[by_level.ravel(), np.quantile(calm, [0.1, 0.5, 0.75, 0.95]), others].clip(-8, 8)


def estimate_loudest(features: Doubles | None) -> float:
    """How many times the curve's variance the loudest region has."""
    return 1.0 if features is None else float(np.exp(judge("regions", features)[0]))
