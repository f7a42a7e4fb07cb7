"""The noise's variance at each brightness, and whether it varies from place to place."""

from typing import NamedTuple

import numpy as np

from sparsenb.noise.channel import Correlation
from sparsenb.noise.estimate.blocks import TINY, Blocks, group_means, mixed
from sparsenb.noise.estimate.colour import Spectra, spectrum_of
from sparsenb.noise.estimate.curve import Points
from sparsenb.noise.estimate.networks import judge
from sparsenb.support.array_types import Doubles, Floats

_SHARES = (0.06, 0.2, 0.5)  # of a bin's blocks, from the flattest on
_REGION_SHARES = (0.1, 0.3, 0.5, 0.7, 0.9)  # of the regions, from the quietest on
_FEWEST_REGIONS = 8
_SLACK = 0.02  # frequencies with less of the noise's power than this say little about its level
_Z_OF_UPPER = 1.645  # the network gives the 5%, 45% and 95% quantiles
_HIGH_POLYNOMIALS = np.linalg.qr(np.vander(np.arange(8) - 3.5, increasing=True))[0].T[5:]  # of degree 5 to 7
QUANTILES = (0.05, 0.45, 0.95)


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


def _beyond_smooth(blocks: Blocks, correlation: Correlation) -> Floats:
    """Two bands that a smooth scene hardly reaches, as variances of the noise. Only noise fills both alike.

    A bright bead leaks into the finest cosines at a block's edges, but far less into the highest polynomials.
    """
    energy = np.square(mixed(np.kron(_HIGH_POLYNOMIALS, _HIGH_POLYNOMIALS), blocks.deviations))
    expected = spectrum_of(correlation, _HIGH_POLYNOMIALS) + _SLACK / 10
    highest = (np.indices((3, 3)).min(0) > 0).ravel()
    return mixed([band / expected[band].sum() for band in (highest, ~highest)], energy)


def evidence_of(blocks: Blocks, spectra: Spectra, correlation: Correlation, radar: bool) -> Evidence:
    spectrum, sizes = spectrum_of(correlation), np.diff(blocks.bins)
    weights = _band_weights(spectra, spectrum)
    bands = mixed(weights, blocks.energy) + TINY
    fine = np.log((bands[0] + bands[1]) / 2)
    fine -= blocks.bin_means(fine).astype(np.float32).repeat(sizes)
    rows = np.vstack([bands, _beyond_smooth(blocks, correlation) + TINY, fine, fine**2, blocks.spikiness])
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
        ]
    )
    photons = (blocks.bin_means(blocks.mean) - blocks.darkest) ** 2 / bound
    of_bin = [
        np.log(sizes / 100),
        np.log(photons + 1e-3).clip(max=4) / 2,
        np.log(bound / bound.min()) / 3,
        np.log(1 - blocks.bins[:-1] / len(blocks)) / 2,  # how rare this brightness is
    ]
    power_in_bands = np.array([np.log(spectrum[row > 0]).mean() for row in weights])
    # Where the other bins look like noise, so is this one likely to be, and likewise for texture.
    of_image = np.r_[np.median(of_parts, 0), power_in_bands / 2, np.log(blocks.overlap) / 2, radar]
    features = np.column_stack([of_parts, *of_bin, np.tile(of_image, (len(sizes), 1))])
    return Evidence(bands, bound, features.clip(-12, 12))


def estimate_points(blocks: Blocks, evidence: Evidence) -> Points:
    """The network gives log(variance / bound), and the logarithms of its distance to the outer quantiles."""
    outputs = judge("variance", evidence.features)
    likely, below, above = outputs[:, 0], np.exp(outputs[:, 1]), np.exp(outputs[:, 2])
    chance = np.sqrt(2 / 47 * max(blocks.overlap / 2, 1) / np.diff(blocks.bins))  # in 47 cosines a block
    return Points(
        signal=blocks.bin_means(blocks.mean),
        # The harmonic mean of what is possible, which gives the least error relative to the true noise.
        variance=evidence.bound * np.exp(likely - (below / _Z_OF_UPPER) ** 2 / 2),
        error=np.hypot((below + above) / (2 * _Z_OF_UPPER), chance),
        most=evidence.bound * np.exp(likely + above + 3 * chance),
    )


def regional_features(blocks: Blocks, evidence: Evidence, expected: Floats, points: Points) -> Doubles | None:
    """How loud each region is beside the `expected` variance, and how like noise. None if there are few."""
    _, region, sizes = np.unique(blocks.region, return_inverse=True, return_counts=True)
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
