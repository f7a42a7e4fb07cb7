"""Between a value for each small square of (planes, Y, X) arrays, and one for each pixel."""

from collections.abc import Sequence

import numpy as np

from sparsenb.kernels import Kernels
from sparsenb.kernels.cells import CELL
from sparsenb.support.array_types import Floats

SQUARE = 2 * CELL


def enlarged(values: Floats, shape: Sequence[int], ops: Kernels, side: int = CELL, to: int = 1) -> Floats:
    """From a value for each square of this side in an image of this shape, smoothly, to smaller squares."""
    while side > to:
        side //= 2
        planes, height, width = len(values), *(-(-size // side) for size in shape[1:])
        finer = ops.empty(planes, height, width)
        ops.double(ops.xp.ascontiguousarray(values), finer, range(planes), range(height), range(width))
        values = finer
    return values


def at_pixels(weights: Floats, shape: Sequence[int], ops: Kernels) -> Floats:
    """Each cell's weight at its pixels. Nearly always all are 1, which then takes no memory."""
    if (weights == 1).all():
        return ops.xp.broadcast_to(weights[:, :1, :1], (len(weights), *shape[1:]))
    return enlarged(weights, shape, ops)


def background_of(values: Floats, ops: Kernels) -> Floats:
    """A blur that reaches 6 cells. The values start on the corner of a `SQUARE`."""
    squares = ops.halve(ops.halve(ops.halve(ops.halve(values))))
    return enlarged(mean_nearby(mean_nearby(squares, ops), ops), values.shape, ops, SQUARE)


def mean_nearby(cells: Floats, ops: Kernels) -> Floats:
    return ops.blur(cells, 1)


def under_tents(values: Floats, ops: Kernels) -> Floats:
    return ops.blur(values, 2)


def ramp(values: Floats, start: float, stop: float) -> Floats:
    """0 up to `start`, and 1 from `stop` on."""
    return ((values - np.float32(start)) / np.float32(stop - start)).clip(0, 1)
