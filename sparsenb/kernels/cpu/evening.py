"""Divides detail by the local noise level, on C-contiguous float32 arrays of shape (planes, Y, X)."""

import numpy as np

from sparsenb.kernels.cells import CELL
from sparsenb.kernels.formulas.pixels import between
from sparsenb.kernels.formulas.shrinkage import ONE, Number
from sparsenb.kernels.formulas.variance_map import (
    AS_MODELLED,
    BACKGROUND,
    GENTLE,
    LIFT,
    VARIANCE,
    Step,
    at_level,
    between_centres,
    evened,
)
from sparsenb.kernels.jit import helper, kernel
from sparsenb.support.array_types import Array, Floats, Mask


def even_out(
    stable: Floats, maps: Floats, terrain: Array, step: Step, per_energy: float
) -> tuple[Floats, Floats]:
    """Each pixel `evened`, and its level. `maps` is (planes, 5, rows, columns)."""
    even, levels = np.empty_like(stable), np.empty_like(stable)
    lines, is_gentle = np.empty((3, 3, stable.shape[2]), np.float32), np.empty(stable.shape[2], bool)
    _even_out(stable, maps, terrain, step, np.float32(per_energy), lines, is_gentle, even, levels)
    return even, levels


@kernel
def _even_out(
    stable: Floats,
    maps: Floats,
    terrain: Array,
    step: Step,
    per_energy: Number,
    lines: Floats,
    is_gentle: Mask,
    even: Floats,
    levels: Floats,
) -> None:
    """Most cells are gentle or as modelled, and go a line at a time. `lines` is a ring of widened maps."""
    (planes, rows, columns), (_, height, width) = terrain.shape, stable.shape
    for plane in range(planes):
        image, its_maps = stable[plane], maps[plane]
        _widen(its_maps, 0, lines[0])
        for row in range(rows):
            _widen(its_maps, min(row + 1, rows - 1), lines[(row + 1) % 3])
            kinds, ys = terrain[plane, row], range(CELL * row, min(CELL * (row + 1), height))
            for x in range(width):
                is_gentle[x] = kinds[np.uintp(x // CELL)] == GENTLE
            for y in ys:
                top, bottom, down = between_centres(y, rows)
                around = lines[top % 3], lines[bottom % 3], down
                _even_gently(image[y], is_gentle, *around, even[plane, y], levels[plane, y])
            for column in range(columns):
                kind = kinds[column]
                for y in ys if kind != AS_MODELLED and kind != GENTLE else range(0):
                    for x in range(CELL * column, min(CELL * (column + 1), width)):
                        found = evened(image, its_maps, kind, y, x, step, per_energy)
                        even[plane, y, x], levels[plane, y, x] = found


@helper
def _widen(maps: Floats, row: int, lines: Floats) -> None:
    """A row of cells of each map that is interpolated, at every pixel along X."""
    for x in range(lines.shape[1]):
        left, right, across = between_centres(x, maps.shape[2])
        for kind in (VARIANCE, BACKGROUND, LIFT):
            lines[kind, x] = between(
                maps[kind, row, np.uintp(left)], maps[kind, row, np.uintp(right)], across
            )


@helper
def _even_gently(
    pixels: Floats, is_gentle: Mask, upper: Floats, lower: Floats, down: Number, even: Floats, levels: Floats
) -> None:
    for x in range(len(pixels)):
        variance = between(upper[VARIANCE, x], lower[VARIANCE, x], down)
        background = between(upper[BACKGROUND, x], lower[BACKGROUND, x], down)
        value, level = at_level(
            pixels[x], variance, background, between(upper[LIFT, x], lower[LIFT, x], down)
        )
        even[x], levels[x] = value if is_gentle[x] else pixels[x], level if is_gentle[x] else ONE
