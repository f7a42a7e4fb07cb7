"""Gives back what was taken from the bands but cannot be noise: odd spectra, and faint features with an area.

Arrays are (bands, planes, Y, X). Bands are taken in *runs* of eight neighbours. A *scale* is the single
pixel, or the weighted mean over 3×3 cells of 2, 4 or 8 pixels a side.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from sparsenb.kernels import Kernels
from sparsenb.kernels.cpu import ops as cpu_ops
from sparsenb.support.array_types import Array, Doubles, Floats, Mask

RUN = 8
_CELL_SIDES = (2, 4, 8)  # the last one's mean reaches as far as the job's JOINT_MARGIN
# The standard deviations from which something is kept. At one more, it is kept whole.
_ODD_VALUE, _ODD_MEAN, _ODD_ENERGY = 4.5, 4.0, 4.5
_PART_OF_IT = 1.0  # the same, for the runs that share in an odd spectrum
_LEAD = 2.0  # how many fewer are enough where a coarser mean is odd
_MOST_ENERGY = 16  # that one band adds to its run, so that a line does not make its neighbours odd
_UNSMOOTHED = 1 / 3  # the share of each pixel's own value in the finest mean, which keeps rims from fading
_RARE = 0.99


@dataclass(frozen=True)
class Chance:
    """How much of what is removed may be noise."""

    sigmas: Floats  # (scales, bands). The first scale is the pixel's
    spreads: (
        Floats  # (runs + 1,): how much more than by chi-square the energy around each, and of all, varies
    )


def give_back_structure(removed: Floats, chance: Chance, ops: Kernels) -> None:
    """In place. The array starts on a multiple of 8 pixels. Its outer 16 are a margin, and go wrong."""
    runs = _runs_of(removed)
    for run, excess in zip(
        runs, _excess(runs, chance.sigmas[0], chance.spreads, _ODD_VALUE, ops), strict=True
    ):
        run -= excess.clip(0, 1, out=excess) * run

    scales = []
    for means, sigmas in zip(_means_by_scale(runs, ops), chance.sigmas[1:], strict=True):
        excesses = list(_excess(means, sigmas, chance.spreads, _ODD_MEAN, ops))
        most = reduce(ops.xp.maximum, (excess.max(0) for excess in excesses))
        scales.append(_Scale(means, excesses, (most - 1).clip(0, 1)))
    for index, run in enumerate(runs):
        run -= _areas_in(run, index, scales, ops)


class _Scale(NamedTuple):
    means: list[Floats]  # for each run
    excesses: list[Floats]
    any_odd: Floats  # (planes, Y, X), from 0 to 1


def _areas_in(run: Floats, index: int, scales: Sequence[_Scale], ops: Kernels) -> Floats:
    """What to keep of one run: where a band's mean is odd, its next finer mean, which has the outline.

    The other bands keep their mean there too: the components spread a feature thinly over all of them.
    """
    shapes = [run.shape, *(scale.means[index].shape for scale in scales[:-1])]
    odd = kept = ops.zeros(*scales[-1].means[index].shape)
    for scale, finer_shape in zip(scales[::-1], shapes[::-1], strict=True):
        kept = kept + ops.xp.maximum(odd, scale.any_odd) * (scale.means[index] - kept)
        odd = (scale.excesses[index] + _LEAD * odd).clip(0, 1)
        odd, kept = _doubled(odd, finer_shape, ops), _doubled(kept, finer_shape, ops)
    finest = _smoothed(run, ops)
    finest += _UNSMOOTHED * (run - finest)
    return kept + odd * (finest - kept)


def measure_chance(remainder: Floats, valid: Mask, autocovariances: Doubles) -> Chance:
    """From what would be removed from a sample. Whatever is common there is not odd, noise or not."""
    ops, runs = cpu_ops, _runs_of(remainder)
    usual, tails = _sigmas_at((0.5, _RARE), remainder, valid).clip(1)
    sigmas, whole = [tails], valid.astype(np.float32)
    for side, means in zip(_CELL_SIDES, _means_by_scale(runs, ops), strict=True):
        whole = _halved(whole, ops)
        (seen,) = _sigmas_at((0.5,), np.concatenate(means), whole > 0.5)
        expected = usual * _sigmas_of_mean(side, autocovariances)
        # One factor for all bands, or a wide feature in a few of them would set its own threshold.
        sigmas.append(expected * max(np.median(seen / expected), 1))
    scores = _energy_scores(runs, sigmas[0].astype(np.float32), ops)
    anywhere = valid.any(0)
    spreads = [np.quantile(score[anywhere], _RARE) / NormalDist().inv_cdf(_RARE) for score in scores]
    return Chance(np.array(sigmas, np.float32), np.maximum(spreads, 1).astype(np.float32))


def _sigmas_at(shares: Sequence[float], bands: Floats, valid: Mask) -> Doubles:
    """For each share and band, the sigma of Gaussian noise whose magnitudes have the same quantile."""
    of_unit_noise = [NormalDist().inv_cdf((1 + share) / 2) for share in shares]
    sigmas = np.zeros((len(bands), len(shares)))
    for row, band, there in zip(sigmas, bands, valid, strict=True):
        if len(values := np.sort(abs(band[there]))):
            row[:] = values[(np.array(shares) * len(values)).astype(int)] / of_unit_noise
    return sigmas.T


def _sigmas_of_mean(side: int, autocovariances: Doubles) -> Doubles:
    weights = np.repeat([1, 2, 1], side) / (4 * side)
    overlaps = np.correlate(np.pad(weights, 7), weights)
    return np.sqrt(np.einsum("y,byx,x->b", overlaps, autocovariances, overlaps).clip(overlaps[7] ** 2))


def _runs_of(values: Array) -> list[Array]:
    return [values[start : start + RUN] for start in range(0, len(values), RUN)]


def _excess(
    runs: Sequence[Floats], sigmas: Floats, spreads: Floats, odd_value: float, ops: Kernels
) -> Iterator[Floats]:
    """For each run, by how many standard deviations each value is odd, alone or with the bands around it."""
    xp = ops.xp
    *around, of_all = (
        score / spread for score, spread in zip(_energy_scores(runs, sigmas, ops), spreads, strict=True)
    )
    for run, of_run, score in zip(runs, _runs_of(sigmas), around, strict=True):
        together = xp.minimum(xp.maximum(score, of_all) - _ODD_ENERGY, score - _PART_OF_IT)
        alone = abs(run)
        alone *= xp.asarray(1 / of_run)[:, None, None, None]
        alone -= odd_value
        yield xp.maximum(alone, together, out=alone)


def _energy_scores(runs: Sequence[Floats], sigmas: Floats, ops: Kernels) -> list[Floats]:
    """In standard deviations: the energy of each run with its two neighbours, and then that of all bands."""
    energies, counts = [], list(map(len, runs))
    for run, of_run in zip(runs, _runs_of(sigmas), strict=True):
        squares = run * run
        ops.xp.minimum(squares, ops.xp.asarray(_MOST_ENERGY * of_run**2)[:, None, None, None], out=squares)
        energies.append(ops.zeros(1, *run.shape[1:]))
        ops.add_mixture(1 / of_run[None] ** 2, squares, energies[-1])
    scores = []
    for part in [*(slice(max(index - 1, 0), index + 2) for index in range(len(runs))), slice(None)]:
        count = sum(counts[part])
        spread = (2 / (9 * count)) ** 0.5  # the cube root of a chi-square is nearly normal
        scores.append((ops.xp.cbrt(sum(energies[part]) / count)[0] - (1 - spread**2)) / spread)
    return scores


def _means_by_scale(runs: Sequence[Floats], ops: Kernels) -> list[list[Floats]]:
    means = []
    for _ in _CELL_SIDES:
        runs = [_halved(run, ops) for run in runs]
        means.append([_smoothed(run, ops) for run in runs])
    return means


def _smoothed(values: Floats, ops: Kernels) -> Floats:
    """The mean over 3×3, with weights 1, 2, 1 along each axis."""
    values = ops.xp.pad(values, [(0, 0), (0, 0), (1, 1), (1, 1)])
    for _ in range(2):
        values = values[..., 1:, :] + values[..., :-1, :]
        values = values[..., 1:] + values[..., :-1]
    values *= 1 / 16
    return values


def _halved(values: Floats, ops: Kernels) -> Floats:
    if any(
        odd := [side % 2 for side in values.shape[2:]]
    ):  # a repeated pixel would make its cell's mean louder
        values = ops.xp.pad(values, [(0, more) for more in (0, 0, *odd)])
    half = ops.halve(values.reshape(-1, *values.shape[2:]))
    return half.reshape(*values.shape[:2], *half.shape[1:])


def _doubled(values: Floats, shape: tuple[int, ...], ops: Kernels) -> Floats:
    planes = values.reshape(-1, *values.shape[2:])
    fine = ops.empty(len(planes), *shape[2:])
    ops.double(planes, fine, *map(range, fine.shape))
    return fine.reshape(shape)
