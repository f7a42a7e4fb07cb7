"""Gives back what was taken from the bands but cannot be noise: odd spectra, and faint features with an area.

Arrays are (bands, planes, Y, X). Bands are taken in *runs* of eight neighbours. A *scale* is the single
pixel, or the weighted mean over 3×3 cells of 2, 4 or 8 pixels a side.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from sparsenb.kernels import Kernels
from sparsenb.kernels.cpu import ops as cpu_ops
from sparsenb.kernels.formulas.bands import ODD_MEAN, RUN, by_band, by_plane
from sparsenb.support.array_types import Doubles, Floats, Integers, Mask

__all__ = ["RUN", "Chance", "Remainder", "give_back_structure", "measure_chance"]

_CELL_SIDES = (2, 4, 8)  # the last one's mean reaches as far as the job's JOINT_MARGIN
_ODD_ENERGY = 4.5  # the standard deviations from which a spectrum is kept. At one more, it is kept whole
_PART_OF_IT = 1.0  # the same, for the runs that share in an odd spectrum
_RARE = 0.99
_ENOUGH_VALUES, _FEWEST_PIXELS = 2**20, 8000  # of a sample, which tell a band's rare values to 1.5%


@dataclass(frozen=True)
class Chance:
    """How much of what is removed may be noise."""

    sigmas: Floats  # (scales, bands). The first scale is the pixel's
    spreads: Floats  # (runs + 1,): the spread of the energy around each, and of all, over chi-square's


def give_back_structure(removed: Floats, chance: Chance, ops: Kernels) -> None:
    """In place. The array starts on a multiple of 8 pixels. Its outer 16 are a margin, and go wrong."""
    xp, (of_pixels, *of_means) = ops.xp, 1 / chance.sigmas
    ops.drop_odd_values(removed, of_pixels, _excess(removed, of_pixels, chance.spreads, ops)[0])

    scales = list(zip(_means_by_scale(removed, ops), of_means, strict=True))
    odd, kept = (ops.zeros(*scales[-1][0].shape) for _ in range(2))
    while scales:  # from the coarsest, and each is let go
        means, per_sigma = scales.pop()
        if odd.shape != means.shape:
            odd, kept = (_doubled(each, means.shape, ops) for each in (odd, kept))
        of_runs, loudest = _excess(means, per_sigma, chance.spreads, ops)
        any_odd = (xp.maximum(loudest - ODD_MEAN, of_runs.max(0)) - 1).clip(0, 1)
        ops.refine(means, per_sigma, of_runs, any_odd, odd, kept)
    ops.drop_areas(removed, odd, kept)


@dataclass(frozen=True)
class Remainder:
    """What would be removed from a sample of (bands, windows, Y, X). Only parts of it are worked out."""

    values: Floats
    valid: Mask
    synthesis: Floats  # (bands, components)
    estimate: Floats  # of the components, as (components, windows, Y, X)
    mean: Floats

    def at(self, pixels: Integers) -> tuple[Floats, Mask]:
        """All bands at these flat indices, and which are valid."""
        values, estimate = (by_band(each).take(pixels, 1) for each in (self.values, self.estimate))
        valid = self.valid.reshape(len(values), -1).take(pixels, 1)
        return self._of(slice(None), values, estimate, valid), valid

    def of(self, bands: slice) -> tuple[Floats, Mask]:
        """All pixels of these bands, and which are valid."""
        valid = self.valid[bands]
        return self._of(bands, self.values[bands].copy(), self.estimate, valid), valid

    def _of(self, bands: slice, values: Floats, estimate: Floats, valid: Mask) -> Floats:
        values -= self.mean[bands].reshape(-1, *(1,) * (values.ndim - 1))
        cpu_ops.add_mixture(-self.synthesis[bands], estimate, values)
        return values if valid.all() else np.where(valid, values, np.float32(0))


def measure_chance(remainder: Remainder, autocovariances: Doubles) -> Chance:
    """Whatever is common in the sample is not odd, noise or not."""
    count, anywhere = len(remainder.values), np.flatnonzero(remainder.valid.any(0))
    step = len(anywhere) // max(_ENOUGH_VALUES // count, _FEWEST_PIXELS) | 1
    spectra, valid = remainder.at(anywhere[::step])
    usual, tails = _sigmas_at((0.5, _RARE), spectra, valid).clip(1)
    energies, _ = cpu_ops.run_energies(spectra, (1 / tails).astype(np.float32))
    scores = np.sort(_energy_scores(energies, count, np.ones(len(energies) + 1), cpu_ops))
    spreads = scores[:, int(_RARE * scores.shape[1])] / NormalDist().inv_cdf(_RARE)

    some = slice(None, None, min(remainder.values.size // _ENOUGH_VALUES | 1, count // RUN))
    planes, valid = remainder.of(some)
    sigmas, whole = [tails], valid.astype(np.float32)
    for side, means in zip(_CELL_SIDES, _means_by_scale(planes, cpu_ops), strict=True):
        whole = _halved(whole, cpu_ops)
        (seen,) = _sigmas_at((0.5,), means, whole > 0.5)
        expected = usual * _sigmas_of_mean(side, autocovariances)
        # One factor for all bands, or a wide feature in a few of them would set its own threshold.
        sigmas.append(expected * max(np.median(seen / expected[some]), 1))
    return Chance(np.array(sigmas, np.float32), np.maximum(spreads, 1).astype(np.float32))


def _sigmas_at(shares: Sequence[float], bands: Floats, valid: Mask) -> Doubles:
    """For each share and band, the sigma of Gaussian noise whose magnitudes have the same quantile."""
    of_unit_noise = [NormalDist().inv_cdf((1 + share) / 2) for share in shares]
    sigmas = np.zeros((len(bands), len(shares)))
    for row, band, there in zip(sigmas, bands, valid, strict=True):
        if len(sizes := abs(band[there])):
            sizes.sort()
            row[:] = [sizes[int(share * len(sizes))] for share in shares]
    return (sigmas / of_unit_noise).T


def _sigmas_of_mean(side: int, autocovariances: Doubles) -> Doubles:
    weights = np.repeat([1, 2, 1], side) / (4 * side)
    overlaps = np.correlate(np.pad(weights, 7), weights)
    return np.sqrt((autocovariances @ overlaps @ overlaps).clip(overlaps[7] ** 2))


def _excess(values: Floats, per_sigma: Floats, spreads: Floats, ops: Kernels) -> tuple[Floats, Floats]:
    """By how many standard deviations each run is odd with the bands around it; and the greatest size."""
    energies, loudest = ops.run_energies(values, per_sigma)
    xp, scores = ops.xp, _energy_scores(energies, len(values), spreads, ops)
    around, of_all = scores[:-1], scores[-1]
    excess = xp.maximum(around, of_all, out=energies)
    excess -= _ODD_ENERGY - _PART_OF_IT
    xp.minimum(excess, around, out=excess)
    excess -= _PART_OF_IT
    return excess, loudest


def _energy_scores(energies: Floats, bands: int, spreads: Floats | Doubles, ops: Kernels) -> Floats:
    """In standard deviations: the energy of each run with its two neighbours, and then that of all bands."""
    runs = np.arange(len(energies))
    members = np.vstack([abs(runs - runs[:, None]) <= 1, np.ones(len(runs))])
    counts = members @ np.minimum(bands - RUN * runs, RUN)
    # The cube root of a chi-square over its count is nearly normal, with this variance and a mean of 1 less.
    variances = 2 / (9 * counts)
    units = variances**0.5 * spreads
    scores = ops.zeros(len(members), *energies.shape[1:])
    ops.add_mixture((members / (counts * units**3)[:, None]).astype(np.float32), energies, scores)
    means = ((1 - variances) / units).astype(np.float32).reshape(-1, *(1,) * (scores.ndim - 1))
    ops.xp.cbrt(scores, out=scores)
    scores -= ops.xp.asarray(means)
    return scores


def _means_by_scale(values: Floats, ops: Kernels) -> Iterator[Floats]:
    for _ in _CELL_SIDES:
        values = _halved(values, ops)
        yield ops.smoothed(values)


def _halved(values: Floats, ops: Kernels) -> Floats:
    """With zeros beyond an odd side, since a repeated pixel would make its cell's mean louder."""
    half = ops.halve(by_plane(values))
    if values.shape[2] % 2:
        half[:, -1] *= 0.5
    if values.shape[3] % 2:
        half[..., -1] *= 0.5
    return half.reshape(*values.shape[:2], *half.shape[1:])


def _doubled(values: Floats, shape: tuple[int, ...], ops: Kernels) -> Floats:
    fine = ops.empty(*shape)
    ops.double(by_plane(values), by_plane(fine), *map(range, by_plane(fine).shape))
    return fine
