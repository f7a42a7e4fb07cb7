"""Gives each pixel its own noise level, on C-contiguous float32 arrays of shape (planes, Y, X)."""

import numpy as np

from sparsenb.kernels.cells import CELL, cell_grid
from sparsenb.kernels.cpu.reductions import any_nonzero
from sparsenb.kernels.cpu.simd import LANES, load
from sparsenb.kernels.cpu.tables import Places, find_places, look_up_at, room_for_places
from sparsenb.kernels.formulas.cascade import mirror
from sparsenb.kernels.formulas.pixels import bounded
from sparsenb.kernels.formulas.variance_map import (
    NEAR_LIMIT,
    PER_NEAR,
    PER_WIDE,
    PILOT_RADIUS,
    PIXEL_LIMIT,
    Step,
    drawn_to,
    for_outlier,
    on_tangent,
    second_difference,
)
from sparsenb.kernels.jit import formula, helper, kernel
from sparsenb.support.array_types import Floats

_ONE, _TWO, _THREE, _FOUR = np.array([1, 2, 3, 4], np.float32)


def linearise(
    plain: Floats, curve: Floats, slopes: Floats, step: Step, expected: Floats | None = None
) -> tuple[Floats, Floats]:
    """Values with unit noise, and the sigma of each. `curve` and `slopes` tabulate ∫ dx/σ and 1/σ.

    The pilot blurs only what differs from `expected`, which may have one plane for all.
    """
    stable, sigma = np.empty_like(plain), np.empty_like(plain)
    lines = np.zeros((4, plain.shape[2] + 2 * PILOT_RADIUS * step[1] + LANES), np.float32)
    if expected is None:
        expected = np.zeros((1, 1, plain.shape[2]), np.float32)
    else:
        plain, expected = plain - expected, np.ascontiguousarray(expected)
    places = room_for_places(plain.shape[2])
    _linearise(plain, expected, curve, slopes, step, lines, places, stable, sigma)
    return stable, sigma


@formula
def _mirror_ends(line: Floats, margin: int, width: int) -> None:
    for beyond in range(1, margin + 1):
        line[margin - beyond] = line[margin + mirror(-beyond, width)]
        line[margin + width - 1 + beyond] = line[margin + mirror(width - 1 + beyond, width)]


@formula
def _blur(taps: tuple, near: Floats, wide: Floats, width: int) -> None:
    """Weigh seven lines by 1 2 3 4 3 2 1 into `wide`, and the last three by 1 2 1 into `near`."""
    a, b, c, d, e, f, g, before, here, after = taps
    for x in range(width):
        wide[x] = (a[x] + g[x]) + _TWO * (b[x] + f[x]) + _THREE * (c[x] + e[x]) + _FOUR * d[x]
    for x in range(width):
        near[x] = (before[x] + after[x]) + _TWO * here[x]


@kernel
def _linearise(
    changes: Floats,
    expected: Floats,
    curve: Floats,
    slopes: Floats,
    step: Step,
    lines: Floats,
    places: Places,
    stable: Floats,
    sigma: Floats,
) -> None:
    planes, height, width = changes.shape
    down, across = step
    margin = PILOT_RADIUS * across
    near_columns, wide_columns, near, wide = lines[0], lines[1], lines[2], lines[3]
    for plane in range(planes):
        image = changes[plane]
        for y in range(height):
            above, pixels, below = image[mirror(y - down, height)], image[y], image[mirror(y + down, height)]
            rows = (
                image[mirror(y - 3 * down, height)],
                image[mirror(y - 2 * down, height)],
                above,
                pixels,
                below,
                image[mirror(y + 2 * down, height)],
                image[mirror(y + 3 * down, height)],
            )
            _blur((*rows, above, pixels, below), near_columns[margin:], wide_columns[margin:], width)
            _mirror_ends(near_columns, margin, width)
            _mirror_ends(wide_columns, margin, width)
            columns = (
                wide_columns,
                wide_columns[across:],
                wide_columns[2 * across :],
                wide_columns[3 * across :],
                wide_columns[4 * across :],
                wide_columns[5 * across :],
                wide_columns[6 * across :],
                near_columns[2 * across :],
                near_columns[3 * across :],
                near_columns[4 * across :],
            )
            _blur(columns, near, wide, width)
            base = expected[plane % len(expected), y % expected.shape[1]]
            _linearise_row(pixels, base, curve, slopes, lines, places, stable[plane, y], sigma[plane, y])


@helper
def _linearise_row(
    changes: Floats,
    base: Floats,
    curve: Floats,
    slopes: Floats,
    lines: Floats,
    places: Places,
    stable: Floats,
    sigma: Floats,
) -> None:
    """The last two `lines` bring the blurs' sums. The loops are apart, so that they use vectors."""
    width = len(changes)
    pixels, is_outlier, near, pilots = lines[0], lines[1], lines[2], lines[3, :width]
    values, row_slopes = stable, sigma  # until the results take their place
    for x in range(width):
        pixels[x] = bounded(base[x] + changes[x])
    for x in range(width):
        pilots[x] = bounded(base[x] + pilots[x] * PER_WIDE)
    find_places(pilots, places)
    look_up_at(slopes, places, row_slopes)
    for x in range(width):
        pilots[x] = drawn_to(bounded(base[x] + near[x] * PER_NEAR), pilots[x], row_slopes[x], NEAR_LIMIT)
    find_places(pilots, places)
    look_up_at(slopes, places, row_slopes)
    look_up_at(curve, places, values)
    for x in range(width):
        pixel, pilot, slope = pixels[x], pilots[x], row_slopes[x]
        is_outlier[x] = abs(pixel - pilot) * slope > PIXEL_LIMIT
        values[x], row_slopes[x] = on_tangent(pixel, pilot, values[x], slope), _ONE / slope
    for start in range(0, width, LANES):
        if any_nonzero(load(is_outlier, start)):
            for x in range(np.uintp(start), np.uintp(min(start + LANES, width))):
                if is_outlier[x]:
                    stable[x], sigma[x] = for_outlier(pixels[x], pilots[x], curve, slopes)


def measure_cells(stable: Floats, step: Step) -> tuple[Floats, Floats]:
    """Each cell's mean, and the mean square of its `fine_detail`."""
    means, energies = np.empty((2, *cell_grid(stable.shape)), np.float32)
    _measure_cells(stable, step, np.empty((3, stable.shape[2] + 2 * step[1]), np.float32), means, energies)
    return means, energies


@kernel
def _measure_cells(stable: Floats, step: Step, lines: Floats, means: Floats, energies: Floats) -> None:
    planes, height, width = stable.shape
    down, across = step
    left, middle, right, sums, squares = (
        lines[0],
        lines[0, across:],
        lines[0, 2 * across :],
        lines[1],
        lines[2],
    )
    for plane in range(planes):
        image = stable[plane]
        for row in range(means.shape[1]):
            sums.fill(0)
            squares.fill(0)
            rows = range(CELL * row, min(CELL * (row + 1), height))
            for y in rows:
                above, here, below = (
                    image[mirror(y - down, height)],
                    image[y],
                    image[mirror(y + down, height)],
                )
                for x in range(width):
                    middle[x] = second_difference(above[x], here[x], below[x])
                    sums[x] += here[x]
                _mirror_ends(left, across, width)
                for x in range(width):
                    detail = second_difference(left[x], middle[x], right[x])
                    squares[x] += detail * detail
            for column in range(means.shape[2]):
                count = min(CELL, width - CELL * column)
                total = energy = np.float32(0)
                for x in range(count):
                    total += sums[np.uintp(CELL * column + x)]
                    energy += squares[np.uintp(CELL * column + x)]
                pixels = np.float32(len(rows) * count)
                means[plane, row, column], energies[plane, row, column] = total / pixels, energy / pixels
