"""Sums over a value's neighbours. Each function does what its namesake on the CPU does."""

import math

import numpy as np

from sparsenb.kernels.cells import CELL, cell_grid
from sparsenb.kernels.cuda.boxes import unravel
from sparsenb.kernels.cuda.runtime import arrays, cuda, device_function, from_formula, kernel, launch_each
from sparsenb.kernels.formulas import cascade
from sparsenb.kernels.formulas.shrinkage import ZERO, Number
from sparsenb.support.array_types import Floats, Shape

_mirror = from_formula(cascade.mirror)


def blur(values: Floats, middle: int) -> Floats:
    result, weights = arrays.empty(values.shape, "float32"), map(np.float32, (middle, (middle + 2) ** -2))
    launch_each(_blur, values.size, arrays.ascontiguousarray(values), *weights, result)
    return result


@device_function
def _sum_down(plane: Floats, y: int, x: int, middle: Number) -> Number:
    height, width = plane.shape
    x = _mirror(x, width)
    return (plane[_mirror(y - 1, height), x] + plane[_mirror(y + 1, height), x]) + middle * plane[y, x]


@kernel
def _blur(count: int, values: Floats, middle: Number, scale: Number, result: Floats) -> None:
    if cuda.grid(1) < count:
        plane, y, x = unravel(cuda.grid(1), values.shape)
        sides = _sum_down(values[plane], y, x - 1, middle) + _sum_down(values[plane], y, x + 1, middle)
        result[plane, y, x] = (sides + middle * _sum_down(values[plane], y, x, middle)) * scale


def hold_energy(values: Floats, limit: float) -> None:
    grid = cell_grid(values.shape)
    launch_each(_hold_energy, math.prod(grid), grid, np.float32(limit * CELL**2), values)


@kernel
def _hold_energy(count: int, grid: Shape, most: Number, values: Floats) -> None:
    if cuda.grid(1) < count:
        (plane, row, column), energy = unravel(cuda.grid(1), grid), ZERO
        top, bottom = CELL * row, min(CELL * (row + 1), values.shape[1])
        left, right = CELL * column, min(CELL * (column + 1), values.shape[2])
        for y in range(top, bottom):
            for x in range(left, right):
                energy += values[plane, y, x] * values[plane, y, x]
        for y in range(top, bottom if energy > most else top):
            for x in range(left, right):
                values[plane, y, x] *= most / energy
