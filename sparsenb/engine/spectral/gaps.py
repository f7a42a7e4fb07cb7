"""A pixel that lacks some bands gets its components from the bands that it has."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import and_, or_
from typing import Self

import numpy as np

from sparsenb.kernels import Kernels
from sparsenb.kernels.formulas.bands import by_band
from sparsenb.support.array_types import Doubles, Floats, Mask

_SIGNAL_SHARES = (1e-3, 1 - 1e-5)  # of a component's variance: the range that float32 can solve with
_SOLVED = 1e-5  # the squared residual, in units of the noise
_PARTS_OF_A_SLAB = 32  # each pixel takes a value for every band and several for every component


def gaps_among(holes: Sequence[Mask | None]) -> list[Mask | None]:
    """Each band's holes, less those of all bands: no band tells what lies there, so they stay patched."""
    masks = [missing for missing in holes if missing is not None]
    if len(masks) < len(holes):
        return list(holes)
    seen = ~reduce(and_, masks)
    return [gaps if (gaps := missing & seen).any() else None for missing in masks]


@dataclass(frozen=True)
class GapModel:
    """What the other bands say of a missing one, if principal components are Gaussian and noise is 1."""

    loadings: Floats  # (components, bands): the principal axes, each times the root of its share of signal
    inward: Floats  # from the components in use to the spectrum times the loadings
    outward: Floats  # and back

    @classmethod
    def of(cls, axes: Doubles, variances: Doubles, analysis: Doubles) -> Self:
        """From principal axes and their variances, for the components that `analysis` makes in their span."""
        loadings = axes * np.sqrt(np.clip(1 - 1 / np.maximum(variances, 1), *_SIGNAL_SHARES))[:, None]
        inward = loadings @ np.linalg.pinv(analysis)
        return cls(*(matrix.astype(np.float32) for matrix in (loadings, inward, np.linalg.inv(inward))))

    def correct(self, components: Floats, gaps: Sequence[Mask | None], ops: Kernels) -> None:
        """Change contiguous components, summed with zeros in the gaps, to those with the likeliest values."""
        xp, lacking = ops.xp, {band: missing for band, missing in enumerate(gaps) if missing is not None}
        if not lacking:
            return
        places, step = xp.flatnonzero(reduce(or_, lacking.values())), ops.SLAB_PIXELS // _PARTS_OF_A_SLAB
        spectra, masks = by_band(components), [missing.reshape(-1) for missing in lacking.values()]
        for start in range(0, len(places), step):
            at = places[start : start + step]
            absent, found = xp.stack([missing[at] for missing in masks]), spectra.take(at, 1)
            more = _from_gaps(_mixed(self.inward, found, ops), self.loadings[:, list(lacking)], absent, ops)
            ops.add_mixture(self.outward, more, found)
            spectra[:, at] = found


def _mixed(matrix: Floats, sources: Floats, ops: Kernels) -> Floats:
    targets = ops.zeros(len(matrix), sources.shape[1])
    ops.add_mixture(matrix, sources, targets)
    return targets


def _from_gaps(known: Floats, loadings: Floats, absent: Mask, ops: Kernels) -> Floats:
    """For each pixel, d with d = G(known + d), where G = L·diag(absent)·Lᵀ, by conjugate gradients.

    Each pixel stops on its own, so its bits do not depend on the others.
    """
    xp, ones = ops.xp, np.ones((1, len(known)), np.float32)

    def through_gaps(vectors: Floats) -> Floats:
        return _mixed(loadings, _mixed(loadings.T, vectors, ops) * absent, ops)

    def dot(first: Floats, second: Floats) -> Floats:
        return _mixed(ones, first * second, ops)[0]

    solution, pixels = xp.zeros(known.shape, np.float32), xp.arange(known.shape[1])
    direction = residual = through_gaps(known)
    energy = dot(residual, residual)
    for _ in range(2 * len(known)):  # exact arithmetic would need half as many
        (unsolved,) = xp.nonzero(energy > _SOLVED)
        if not len(unsolved):
            break
        if len(unsolved) < len(pixels):
            pixels, absent, direction, residual, energy = (
                each.take(unsolved, -1) for each in (pixels, absent, direction, residual, energy)
            )
        change = direction - through_gaps(direction)
        length = energy / dot(direction, change)
        solution[:, pixels] += length * direction
        residual = residual - length * change
        before, energy = energy, dot(residual, residual)
        direction = residual + energy / before * direction
    return solution
