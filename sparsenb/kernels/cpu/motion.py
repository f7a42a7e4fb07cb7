"""Finds the motion between planes, and averages a plane's neighbours along it."""

from typing import NamedTuple

import numpy as np

from sparsenb.kernels.cpu.simd import LANES, aligned_empty, load, prefetch, splat, store
from sparsenb.kernels.formulas.motion import (
    BEFORE,
    LANCZOS,
    NEAR,
    PHASES,
    REGION,
    SEARCH,
    SHIFTS,
    STEP,
    TAPS,
    WIDE,
    blur,
    choose_shift,
    compared,
    follow,
    survey,
    weigh,
)
from sparsenb.kernels.jit import formula, helper, kernel
from sparsenb.support.array_types import Array, Floats

_MATCH = REGION * REGION
_SPAN = REGION + TAPS - 1  # the pixels that a shifted region is interpolated from
_PITCH = 2 * LANES
_AHEAD = 3 * LANES  # so many rows are read at once that the processor does not foresee them
_LANE = np.arange(LANES, dtype=np.float32)
_NO_MOTION = np.zeros((0, 0, 0, 3), np.int16)


class _Stack(NamedTuple):
    """A plane and its neighbours."""

    image: Floats
    noise: Floats
    taps: Floats
    trust: np.float32
    plane: int
    first: int
    stop: int


class _Scratch(NamedTuple):
    totals: Floats  # of the neighbours, under a row of regions
    weights: Floats
    window: Floats  # one neighbour's estimate around one region
    lines: Floats  # the same, interpolated along X


def find_motion(image: Floats, planes: range, variance: float, area: float, motion: Array) -> None:
    """Write how each of `planes` moved from the one before. Both arrays are rings.

    The numbers describe the blurred noise.
    """
    (_, height, width), (_, rows, columns, _) = image.shape, motion.shape
    blurred, line = aligned_empty(2, height, width), aligned_empty(width)
    matches, strips, windows = (
        aligned_empty(*grid, REGION, REGION) for grid in ((rows, columns), (2, columns), (2,))
    )
    for plane in range(planes.start - 1, planes.stop):
        _blur(image[plane % len(image)], line, blurred[plane % 2])
        if plane in planes:
            _match(blurred[1 - plane % 2], blurred[plane % 2], np.float32(variance), matches)
            _choose(matches, np.float32(area), strips, windows, motion[plane % len(motion)])


@kernel
def _blur(plane: Floats, line: Floats, blurred: Floats) -> None:
    """All but the two pixels at each edge."""
    height, width = plane.shape
    for y in range(height - 4):
        a, b, c, d, e = plane[y], plane[y + 1], plane[y + 2], plane[y + 3], plane[y + 4]
        for x in range(width):
            line[x] = blur(a[x], b[x], c[x], d[x], e[x])
        out = blurred[y + 2, 2:]
        for x in range(width - 4):
            out[x] = blur(line[x], line[x + 1], line[x + 2], line[x + 3], line[x + 4])


@kernel
def _match(before: Floats, after: Floats, variance: float, matches: Floats) -> None:
    """A cost is the sum of squared differences about their mean. The lanes are the shifts along X."""
    height, width = before.shape
    for row in range(matches.shape[0]):
        top, bottom = compared(row, height)
        for column in range(matches.shape[1]):
            (left, right), match = compared(column, width), matches[row, column]
            count = len(range(top, bottom, STEP)) * len(range(left, right, STEP))
            share = np.float32(1 / max(count, 1))
            for down in range(0, SHIFTS, 3):  # three at once, so that no sum waits for itself
                sum_0 = sum_1 = sum_2 = squares_0 = squares_1 = squares_2 = splat(0)
                for y in range(top, bottom, STEP):
                    for x in range(left, right, STEP):
                        at, value = (y + down - SEARCH) * width + x - SEARCH, before[np.uintp(y), np.uintp(x)]
                        change_0 = load(after, at) - value
                        change_1 = load(after, at + width) - value
                        change_2 = load(after, at + 2 * width) - value
                        sum_0, squares_0 = sum_0 + change_0, squares_0 + change_0 * change_0
                        sum_1, squares_1 = sum_1 + change_1, squares_1 + change_1 * change_1
                        sum_2, squares_2 = sum_2 + change_2, squares_2 + change_2 * change_2
                store(match, LANES * down, squares_0 - share * sum_0 * sum_0)
                store(match, LANES * (down + 1), squares_1 - share * sum_1 * sum_1)
                store(match, LANES * (down + 2), squares_2 - share * sum_2 * sum_2)
            weigh(before, after, row, column, variance, match)


@formula
def _add_up(
    values: Floats, start: int, pitch: int, centre: int, radius: int, count: int, out: Floats, to: int
) -> None:
    """The sum of the matches within `radius` of `centre`, among `count` that lie `pitch` apart."""
    for k in range(0, _MATCH, LANES):
        total = splat(0)
        for index in range(max(centre - radius, 0), min(centre + radius + 1, count)):
            total += load(values, _MATCH * (start + pitch * index) + k)
        store(out, _MATCH * to + k, total)


@kernel
def _choose(matches: Floats, area: float, strips: Floats, windows: Floats, motion: Array) -> None:
    rows, columns = matches.shape[:2]
    for row in range(rows):
        for column in range(columns):
            for index, radius in enumerate((WIDE, NEAR)):
                _add_up(matches, column, columns, row, radius, rows, strips, index * columns + column)
        for column in range(columns):
            for index, radius in enumerate((WIDE, NEAR)):
                _add_up(strips, index * columns, 1, column, radius, columns, windows, index)
            choose_shift(windows[0], windows[1], area, motion[row, column])


def find_bend(
    image: Floats,
    noise: Floats,
    taps: Floats,
    trust: float,
    box: tuple[range, range, range],
    depth: int,
    motion: Array | None,
    level: int,
    bend: Floats,
) -> None:
    """Write the neighbours' estimate less each plane's own, in a `box` of planes, rows and columns.

    The neighbours are weighted by `taps`, and lose the share `trust` of their noise. They are taken from
    where `motion` says that the scene was. All arrays are rings, and `depth` is the stack's.
    """
    planes, rows, columns = box
    strips = aligned_empty(2, REGION, (image.shape[2] // LANES + 3) * LANES)
    scratch = _Scratch(*strips, *aligned_empty(2, _SPAN, _PITCH))
    shifts, area = (
        _NO_MOTION if motion is None else motion,
        (rows.start, rows.stop, columns.start, columns.stop),
    )
    for plane in planes:
        around = max(plane - len(taps), 0), min(plane + len(taps) + 1, depth)
        stack = _Stack(image, noise, taps, np.float32(trust), plane, *around)
        _find_bend(stack, shifts, level, *area, scratch, bend[plane % len(bend)])


@kernel
def _find_bend(
    stack: _Stack,
    motion: Array,
    level: int,
    top: int,
    bottom: int,
    left: int,
    right: int,
    s: _Scratch,
    bend: Floats,
) -> None:
    """A row of regions at a time. A pixel that is found in no neighbour is taken to be at rest."""
    side, pixels, removed = (
        REGION >> level,
        stack.image[stack.plane % len(stack.image)],
        stack.noise[stack.plane % len(stack.noise)],
    )
    columns = range(left // side, (right - 1) // side + 1)
    for row in range(top // side, (bottom - 1) // side + 1):
        is_followed = False
        for column in columns if len(motion) else range(0):
            is_followed |= survey(motion, stack.first, stack.stop, row, column) != (False, False)
        if is_followed:
            for column in columns:
                _add_neighbours(stack, motion, level, row, column, s)
        for y in range(max(side * row, top), min(side * (row + 1), bottom)):
            if not is_followed:
                _bend_at_rest(stack, y, left, right, bend)
                continue
            totals, weights = s.totals[y - side * row, left:right], s.weights[y - side * row, left:right]
            out, own, own_noise, at_rest = bend[y, left:], pixels[y, left:], removed[y, left:], 0
            for x in range(right - left):
                at_rest += weights[x] == 0
            if at_rest:
                _bend_at_rest(stack, y, left, right, bend)
            for x in range(right - left):
                moved = totals[x] / weights[x] - own[x] + own_noise[x]
                out[x] = moved if weights[x] > 0 else out[x]


@formula
def _bend_at_rest(stack: _Stack, y: int, left: int, right: int, bend: Floats) -> None:
    image, noise, taps, trust, plane, first, stop = stack
    total = np.float32(0)
    for other in range(first, stop):
        if other != plane:
            total += taps[abs(other - plane) - 1]
    out, pixels, removed = (
        bend[y, left:],
        image[plane % len(image), y, left:],
        noise[plane % len(noise), y, left:],
    )
    for x in range(right - left):
        out[x] = removed[x]
    for other in range(first, stop):
        if other != plane:
            share = taps[abs(other - plane) - 1] / total
            source, estimate = image[other % len(image), y, left:], noise[other % len(noise), y, left:]
            for x in range(right - left):
                out[x] += share * (source[x] - pixels[x] - trust * estimate[x])


@helper
def _add_neighbours(stack: _Stack, motion: Array, level: int, row: int, column: int, s: _Scratch) -> None:
    """Sum a region's neighbours and their weights. A narrow region spills into the next, still to come."""
    image, noise, taps, trust, plane, first, stop = stack
    (_, height, width), side, pitch = image.shape, REGION >> level, s.totals.shape[1]
    for line in range(side):
        store(s.totals, pitch * line + side * column, splat(0))
        store(s.weights, pitch * line + side * column, splat(0))
    moves, is_cut = survey(motion, first, stop, row, column)
    for other in range(first, stop if moves or is_cut else first):
        is_found, dy, dx = follow(motion, plane, other, row, column, moves, len(taps), level)
        if other == plane or not is_found:
            continue
        y, x = PHASES * side * row + dy, PHASES * side * column + dx
        _shift_across(image, noise, other, trust, y // PHASES - BEFORE, x, side + TAPS - 1, s)
        top, columns = (y + PHASES // 2) // PHASES, load(_LANE, 0) + (x + PHASES // 2) // PHASES
        weight = taps[abs(other - plane) - 1] * min(max(min(columns + 1, width - columns), 0), 1)
        down = _taps_of(y)
        for line in range(max(-top, 0), min(height - top, side)):
            total, at = splat(0), pitch * line + side * column
            for k in range(TAPS):
                total += down[k] * load(s.lines, _PITCH * (line + k))
            store(s.totals, at, load(s.totals, at) + weight * total)
            store(s.weights, at, load(s.weights, at) + weight)


@formula
def _taps_of(place: int) -> tuple[float, ...]:
    """As a tuple, which stays in registers."""
    taps = LANCZOS[place % PHASES]
    return taps[0], taps[1], taps[2], taps[3], taps[4], taps[5]


@formula
def _shift_across(
    image: Floats, noise: Floats, plane: int, trust: float, top: int, x: int, count: int, s: _Scratch
) -> None:
    """Interpolate `count` lines of a plane's estimate, from `x` in phases. The edge's pixels repeat."""
    (_, height, width), left, across = image.shape, x // PHASES - BEFORE, _taps_of(x)
    of_image, of_noise = plane % len(image) * height * width, plane % len(noise) * height * width
    for line in range(count):
        at, to = min(max(top + line, 0), height - 1) * width, _PITCH * line
        prefetch(image, of_image + at + left + _AHEAD)
        prefetch(noise, of_noise + at + left + _AHEAD)
        if 0 <= left <= width - _PITCH:
            for k in (0, LANES):
                estimate = load(image, of_image + at + left + k) - trust * load(
                    noise, of_noise + at + left + k
                )
                store(s.window, to + k, estimate)
        else:
            for k in range(_SPAN):
                place = at + min(max(left + k, 0), width - 1)
                s.window[line, k] = image.flat[of_image + place] - trust * noise.flat[of_noise + place]
    for line in range(count):
        total = splat(0)
        for k in range(TAPS):
            total += across[k] * load(s.window, _PITCH * line + k)
        store(s.lines, _PITCH * line, total)
