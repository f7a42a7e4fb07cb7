"""Gives each pixel its own noise level. Each function does what its namesake on the CPU does."""

import numpy as np
from numba import float32

from sparsenb.kernels.cells import CELL, cell_grid
from sparsenb.kernels.cuda.boxes import unravel
from sparsenb.kernels.cuda.copies import resident
from sparsenb.kernels.cuda.runtime import arrays, cuda, from_formula, kernel, launch_each
from sparsenb.kernels.formulas import cascade, pixels, variance_map
from sparsenb.kernels.formulas.shrinkage import ONE, ZERO, Number
from sparsenb.kernels.formulas.variance_map import (
    AS_MODELLED,
    NEAR_LIMIT,
    PER_NEAR,
    PER_WIDE,
    PILOT_RADIUS,
    PIXEL_LIMIT,
    Step,
)
from sparsenb.support.array_types import Array, Floats

_mirror = from_formula(cascade.mirror)
_bounded, _look_up = from_formula(pixels.bounded), from_formula(pixels.look_up)
_drawn_to, _on_tangent = from_formula(variance_map.drawn_to), from_formula(variance_map.on_tangent)
_for_outlier = from_formula(variance_map.for_outlier)
_fine_detail = from_formula(variance_map.fine_detail)
_evened = from_formula(variance_map.evened)


def linearise(
    plain: Floats, curve: Floats, slopes: Floats, step: Step, expected: Floats | None = None
) -> tuple[Floats, Floats]:
    stable, sigma = arrays.empty(plain.shape, "float32"), arrays.empty(plain.shape, "float32")
    if expected is None:
        expected = resident(np.zeros((1, 1, plain.shape[2]), np.float32))
    else:
        plain, expected = plain - expected, arrays.ascontiguousarray(expected)
    tables = resident(curve), resident(slopes)
    launch_each(_linearise, plain.size, plain, expected, *tables, step, stable, sigma)
    return stable, sigma


@kernel
def _linearise(
    count: int,
    changes: Floats,
    expected: Floats,
    curve: Floats,
    slopes: Floats,
    step: Step,
    stable: Floats,
    sigma: Floats,
) -> None:
    if cuda.grid(1) < count:
        plane, y, x = unravel(cuda.grid(1), changes.shape)
        near = wide = ZERO
        for down in range(-PILOT_RADIUS, PILOT_RADIUS + 1):
            row = changes[plane, _mirror(y + down * step[0], changes.shape[1])]
            for across in range(-PILOT_RADIUS, PILOT_RADIUS + 1):
                value = row[_mirror(x + across * step[1], changes.shape[2])]
                wide += float32((4 - abs(down)) * (4 - abs(across))) * value
                if abs(down) < 2 and abs(across) < 2:
                    near += float32((2 - abs(down)) * (2 - abs(across))) * value
        base = expected[plane % len(expected), y % expected.shape[1], x]
        pixel, pilot = _bounded(base + changes[plane, y, x]), _bounded(base + wide * PER_WIDE)
        pilot = _drawn_to(_bounded(base + near * PER_NEAR), pilot, _look_up(slopes, pilot), NEAR_LIMIT)
        slope = _look_up(slopes, pilot)
        if abs(pixel - pilot) * slope > PIXEL_LIMIT:
            stable[plane, y, x], sigma[plane, y, x] = _for_outlier(pixel, pilot, curve, slopes)
        else:
            stable[plane, y, x] = _on_tangent(pixel, pilot, _look_up(curve, pilot), slope)
            sigma[plane, y, x] = ONE / slope


def measure_cells(stable: Floats, step: Step) -> tuple[Floats, Floats]:
    means, energies = (arrays.empty(cell_grid(stable.shape), "float32") for _ in range(2))
    launch_each(_measure_cells, means.size, stable, step, means, energies)
    return means, energies


@kernel
def _measure_cells(count: int, stable: Floats, step: Step, means: Floats, energies: Floats) -> None:
    if cuda.grid(1) < count:
        plane, row, column = unravel(cuda.grid(1), means.shape)
        total = energy = counted = ZERO
        for y in range(CELL * row, min(CELL * (row + 1), stable.shape[1])):
            for x in range(CELL * column, min(CELL * (column + 1), stable.shape[2])):
                detail = _fine_detail(stable[plane], y, x, step)
                total += stable[plane, y, x]
                energy += detail * detail
                counted += ONE
        means[plane, row, column], energies[plane, row, column] = total / counted, energy / counted


def even_out(
    stable: Floats, maps: Floats, terrain: Array, step: Step, per_energy: float
) -> tuple[Floats, Floats]:
    even, levels = stable.copy(), arrays.ones(stable.shape, "float32")
    launch_each(_even_out, stable.size, stable, maps, terrain, step, np.float32(per_energy), even, levels)
    return even, levels


@kernel
def _even_out(
    count: int,
    stable: Floats,
    maps: Floats,
    terrain: Array,
    step: Step,
    per_energy: Number,
    even: Floats,
    levels: Floats,
) -> None:
    if cuda.grid(1) < count:
        plane, y, x = unravel(cuda.grid(1), stable.shape)
        kind = terrain[plane, y // CELL, x // CELL]
        if kind != AS_MODELLED:
            even[plane, y, x], levels[plane, y, x] = _evened(
                stable[plane], maps[plane], kind, y, x, step, per_energy
            )
