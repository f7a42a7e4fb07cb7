"""Tells a scene that shakes from one whose parts brighten. The method follows the first better than a mean.

Each stretch's mean lies a little aside, by the mean of its frames' shifts. So the means show the shaking.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparsenb.engine.movies.smoothing import mean_nearby, ramp
from sparsenb.kernels import Kernels
from sparsenb.kernels.cells import shifted
from sparsenb.methods.learned.weights import at_half_size
from sparsenb.support.array_types import Doubles, Floats

STRETCHES_AROUND = 3  # on either side

_CHANCE = 0.02  # what a shift explains of noise alone, with room to spare
_MOSTLY_SHIFT = 0.2, 0.35  # shares of the difference: less is what firing cells give
_LEAST_DIFFERENCE = 0.3
_COST = 8  # from drawn movies: with it, shaking by more than about 0.15 px is followed
_TINY = 1e-12


class Difference(NamedTuple):
    """Energies around each cell, in units of their noise."""

    by_shift: Floats
    in_all: Floats


def difference_of(first: Floats, second: Floats, frames: int, lags: Doubles, ops: Kernels) -> Difference:
    """Between two means of so many frames, as stable values at half size."""
    xp, change = ops.xp, second - first
    down, across = (
        after - before for before, _, after in (shifted(first + second, 1, axis, xp) for axis in (1, 2))
    )

    def around(values: Floats) -> Floats:
        return mean_nearby(mean_nearby(ops.halve(ops.halve(values)), ops), ops)

    def covariance(a: Floats, b: Floats) -> Floats:
        return around(a * b) - around(a) * around(b)

    # A least-squares fit by the slope along Y, and then by what is new in the slope along X.
    of_down, of_across = (covariance(slope, slope).clip(_TINY, None) for slope in (down, across))
    shared, with_down = covariance(down, across), covariance(change, down)
    with_new = covariance(change, across) - with_down * shared / of_down
    of_new = xp.maximum(of_across - shared * shared / of_down, np.float32(0.01) * of_across)
    by_shift = with_down * with_down / of_down + with_new * with_new / of_new
    per_noise = np.float32(frames / max(2 * at_half_size(lags)[7, 7], 1e-3))
    return Difference(by_shift * per_noise, covariance(change, change) * per_noise)


def shaken_detail(differences: Sequence[Difference]) -> Floats:
    """What moves within a stretch, from the differences between those around it."""
    by_shift, in_all = (
        sum(energies) / np.float32(len(differences)) for energies in zip(*differences, strict=True)
    )
    excess = (by_shift - np.float32(_CHANCE)).clip(0, None)
    share = excess / (in_all - 1).clip(_LEAST_DIFFERENCE, None)
    return _COST * excess * ramp(share, *_MOSTLY_SHIFT)
