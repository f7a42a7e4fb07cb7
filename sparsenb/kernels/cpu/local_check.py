"""The local check's work on C-contiguous float32 arrays with a value for each cell."""

import numpy as np

from sparsenb.kernels.formulas.cascade import mirror
from sparsenb.kernels.formulas.local_check import (
    Limits,
    judged,
    map_background,
    map_terrain,
    median_around,
    median_of_five,
)
from sparsenb.kernels.formulas.variance_map import MOST
from sparsenb.kernels.jit import kernel
from sparsenb.support.array_types import Array, Floats


def median_nearby(cells: Floats) -> Floats:
    """The median along Y of the medians along X, of five cells each. Unlike a mean, it ignores edges."""
    medians = np.empty_like(cells)
    _median_nearby(cells, np.empty(cells.shape[1:], np.float32), medians)
    return medians


@kernel
def _median_nearby(cells: Floats, across: Floats, medians: Floats) -> None:
    planes, rows, columns = cells.shape
    for plane in range(planes):
        for y in range(rows):
            line = cells[plane, y]
            for x in range(columns):
                across[y, x] = median_around(line, x)
        for y in range(rows):
            a, b, c, d = mirror(y - 2, rows), mirror(y - 1, rows), mirror(y + 1, rows), mirror(y + 2, rows)
            for x in range(columns):
                medians[plane, y, x] = median_of_five(
                    across[a, x], across[b, x], across[y, x], across[c, x], across[d, x]
                )


def judge_cells(shown: Floats, means: Floats, limits: Limits) -> tuple[Floats | None, Floats | None]:
    """Each cell's `judged` variance and rise. Both are None if all is as modelled, and a rise of 0 is too."""
    variance, rise = np.empty_like(shown), np.empty_like(shown)
    any_lower, any_rise = _judge_cells(shown.ravel(), means.ravel(), limits, variance.ravel(), rise.ravel())
    return variance if any_lower or any_rise else None, rise if any_rise else None


@kernel
def _judge_cells(shown: Floats, means: Floats, limits: Limits, variance: Floats, rise: Floats) -> tuple:
    any_lower = any_rise = False
    for at in range(len(shown)):
        variance[at], rise[at] = judged(shown[at], means[at], limits)
        any_lower |= variance[at] < 1
        any_rise |= rise[at] > 0
    return any_lower, any_rise


def map_cells(variance: Floats, means: Floats, medians: Floats) -> tuple[Floats, Array]:
    """The maps and the terrain that `even_out` needs. `medians` are the `median_nearby` of the means."""
    planes, rows, columns = means.shape
    maps, terrain = np.empty((planes, MOST + 1, rows, columns), np.float32), np.empty(means.shape, np.uint8)
    _map_cells(variance, means, medians, maps, terrain)
    return maps, terrain


@kernel
def _map_cells(variance: Floats, means: Floats, medians: Floats, maps: Floats, terrain: Array) -> None:
    planes, rows, columns = means.shape
    for plane in range(planes):
        own_means, own_maps = means[plane], maps[plane]
        for y in range(rows):
            for x in range(columns):
                map_background(own_means, medians[plane, y, x], variance[plane, y, x], y, x, own_maps)
        for y in range(rows):
            for x in range(columns):
                terrain[plane, y, x] = map_terrain(own_maps, y, x)
