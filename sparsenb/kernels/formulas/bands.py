"""Per-value arithmetic for telling structure from noise in what is taken from bands, shared by every device.

A value's *excess* is by how many standard deviations it is odd. It is kept in part from 0, and whole from 1.
"""

import numpy as np

from sparsenb.kernels.formulas.shrinkage import HALF, ONE, ZERO, Number
from sparsenb.kernels.jit import formula
from sparsenb.support.array_types import Floats

RUN = 8  # neighbouring bands whose energy is judged together
ODD_VALUE, ODD_MEAN = np.float32(4.5), np.float32(4)  # standard deviations
_LEAD = np.float32(2)  # how many fewer are enough where a coarser mean is odd
_MOST_ENERGY = np.float32(16)  # of one band in its run, so that a line does not make its neighbours odd
_UNSMOOTHED = np.float32(1 / 3)  # a pixel's own share in the finest mean, which keeps rims from fading
_QUARTER = np.float32(0.25)


def by_band(values: Floats) -> Floats:
    """(bands, pixels) from (bands, planes, Y, X)."""
    return values.reshape(len(values), -1)


def by_plane(values: Floats) -> Floats:
    """(all planes, Y, X) from (bands, planes, Y, X)."""
    return values.reshape(-1, *values.shape[2:])


@formula
def energy_of(size: Number) -> Number:
    return min(size * size, _MOST_ENERGY)


@formula
def _share(excess: Number) -> Number:
    return min(max(excess, ZERO), ONE)


@formula
def unless_odd(value: Number, per_sigma: Number, of_run: Number) -> Number:
    """What remains of a single value. `of_run` is the excess of the bands around it."""
    return value - _share(max(abs(value) * per_sigma - ODD_VALUE, of_run)) * value


@formula
def refined(
    mean: Number, per_sigma: Number, of_run: Number, any_odd: Number, odd: Number, kept: Number
) -> tuple:
    """How `odd` a place is and what is `kept` there, from the same at the next coarser scale.

    Where a band's mean is odd, its next finer mean is kept, which has the outline. The other bands keep their
    mean there too: the components spread a feature thinly over all of them.
    """
    excess = max(abs(mean) * per_sigma - ODD_MEAN, of_run)
    return _share(excess + _LEAD * odd), kept + max(odd, any_odd) * (mean - kept)


@formula
def tent(before: Number, here: Number, after: Number) -> Number:
    return _QUARTER * (before + after) + HALF * here


@formula
def _tent_down(plane: Floats, y: int, x: int) -> Number:
    height, width = plane.shape
    if not 0 <= x < width:
        return ZERO
    return tent(plane[y - 1, x] if y > 0 else ZERO, plane[y, x], plane[y + 1, x] if y + 1 < height else ZERO)


@formula
def smoothed_at(plane: Floats, y: int, x: int) -> Number:
    """The mean over 3×3, with weights 1, 2, 1 along each axis, and zeros beyond the edges."""
    return tent(_tent_down(plane, y, x - 1), _tent_down(plane, y, x), _tent_down(plane, y, x + 1))


@formula
def second_nearest(index: int, side: int) -> int:
    """Among the `side` places of the next coarser scale."""
    return min(max(index // 2 + 2 * (index % 2) - 1, 0), side - 1)


@formula
def _doubled_at(coarse: Floats, y: int, x: int) -> Number:
    row, column = y // 2, x // 2
    far_row, far_column = second_nearest(y, coarse.shape[0]), second_nearest(x, coarse.shape[1])
    own = coarse[row, column] + _QUARTER * (coarse[far_row, column] - coarse[row, column])
    beside = coarse[row, far_column] + _QUARTER * (coarse[far_row, far_column] - coarse[row, far_column])
    return own + _QUARTER * (beside - own)


@formula
def area_at(plane: Floats, odd: Floats, kept: Floats, y: int, x: int) -> Number:
    """What to keep of a pixel, given the planes that were `refined` at half its resolution."""
    smooth, coarse = smoothed_at(plane, y, x), _doubled_at(kept, y, x)
    finest = smooth + _UNSMOOTHED * (plane[y, x] - smooth)
    return coarse + _doubled_at(odd, y, x) * (finest - coarse)
