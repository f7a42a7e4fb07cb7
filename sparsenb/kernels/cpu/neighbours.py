"""Sums over a value's neighbours, in C-contiguous float32 arrays of shape (planes, Y, X)."""

import numpy as np

from sparsenb.kernels.cells import CELL
from sparsenb.kernels.formulas.cascade import mirror
from sparsenb.kernels.formulas.shrinkage import ZERO, Number
from sparsenb.kernels.jit import kernel
from sparsenb.support.array_types import Floats


def blur(values: Floats, middle: int) -> Floats:
    """The mean of each value's 3×3 square, by weights of 1, `middle` and 1 along Y and X, mirrored."""
    result, line = np.empty(values.shape, np.float32), np.empty(values.shape[2] + 2, np.float32)
    _blur(np.ascontiguousarray(values), np.float32(middle), np.float32((middle + 2) ** -2), line, result)
    return result


@kernel
def _blur(values: Floats, middle: Number, scale: Number, line: Floats, result: Floats) -> None:
    planes, height, width = values.shape
    for plane in range(planes):
        for y in range(height):
            above, below = values[plane, mirror(y - 1, height)], values[plane, mirror(y + 1, height)]
            here = values[plane, y]
            for x in range(width):
                line[x + 1] = (above[x] + below[x]) + middle * here[x]
            line[0], line[width + 1] = line[1 + mirror(-1, width)], line[1 + mirror(width, width)]
            for x in range(width):
                result[plane, y, x] = ((line[x] + line[x + 2]) + middle * line[x + 1]) * scale


def hold_energy(values: Floats, limit: float) -> None:
    """Multiply each cell by `limit` over its mean square, if that is below 1. Cut cells end in zeros."""
    sums = np.zeros(values.shape[2] + CELL, np.float32)
    _hold_energy(values, np.float32(limit * CELL**2), sums)


@kernel
def _hold_energy(values: Floats, most: Number, sums: Floats) -> None:
    planes, height, width = values.shape
    for plane in range(planes):
        for top in range(0, height, CELL):
            bottom = min(top + CELL, height)
            for x in range(width):
                sums[x] = ZERO
            for y in range(top, bottom):
                for x in range(width):
                    sums[x] += values[plane, y, x] * values[plane, y, x]
            for left in range(0, width, CELL):
                energy = ZERO
                for x in range(CELL):
                    energy += sums[np.uintp(left + x)]
                if energy > most:
                    for y in range(top, bottom):
                        for x in range(left, min(left + CELL, width)):
                            values[plane, y, x] *= most / energy
