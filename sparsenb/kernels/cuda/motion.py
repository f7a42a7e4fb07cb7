"""Finds the motion between planes, and averages a plane's neighbours along it."""

import math

import numpy as np
from numba import float32

from sparsenb.kernels.cuda.boxes import Cuboid, box_of, place_in, unravel
from sparsenb.kernels.cuda.copies import resident
from sparsenb.kernels.cuda.runtime import arrays, cuda, device_function, from_formula, kernel, launch_each
from sparsenb.kernels.formulas import motion as motion_formulas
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
)
from sparsenb.kernels.formulas.shrinkage import ZERO, Number
from sparsenb.support.array_types import Array, Floats

_blur, _compared, _weigh, _choose_shift, _survey, _follow = (
    from_formula(getattr(motion_formulas, name))
    for name in ("blur", "compared", "weigh", "choose_shift", "survey", "follow")
)


def find_motion(image: Floats, planes: range, variance: float, area: float, motion: Array) -> None:
    """As on the CPU."""
    if not planes:
        return
    grid = len(planes), *motion.shape[1:3]
    blurred = arrays.empty((len(planes) + 1, *image.shape[1:]), "float32")
    matches, wide, near = (arrays.empty((*grid, REGION, REGION), "float32") for _ in range(3))
    launch_each(_blur_planes, blurred.size, image, planes.start - 1, blurred)
    launch_each(_find_costs, matches.size, blurred, matches)
    launch_each(_weigh_matches, math.prod(grid), blurred, np.float32(variance), matches)
    launch_each(_add_up, matches.size, matches, WIDE, wide)
    launch_each(_add_up, matches.size, matches, NEAR, near)
    launch_each(_choose, math.prod(grid), wide, near, np.float32(area), planes.start, motion)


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
    """As on the CPU."""
    pixels = box_of(*box)
    count, inputs = math.prod(pixels[1]), (image, noise, resident(taps), np.float32(trust), depth, pixels)
    launch_each(_bend_at_rest, count, *inputs, bend)
    if motion is not None:
        launch_each(_bend_in_motion, count, *inputs, motion, level, bend)


@device_function
def _down(plane: Floats, y: int, x: int) -> Number:
    return _blur(plane[y - 2, x], plane[y - 1, x], plane[y, x], plane[y + 1, x], plane[y + 2, x])


@kernel
def _blur_planes(count: int, image: Floats, first: int, blurred: Floats) -> None:
    if cuda.grid(1) < count:
        index, y, x = unravel(cuda.grid(1), blurred.shape)
        if 2 <= y < image.shape[1] - 2 and 2 <= x < image.shape[2] - 2:
            plane = image[(first + index) % len(image)]
            blurred[index, y, x] = _blur(
                _down(plane, y, x - 2),
                _down(plane, y, x - 1),
                _down(plane, y, x),
                _down(plane, y, x + 1),
                _down(plane, y, x + 2),
            )


@device_function
def _own_entry(matches: Floats) -> tuple[int, int, int, int, int]:
    pair, row, column = unravel(cuda.grid(1) // (REGION * REGION), matches.shape)
    return pair, row, column, cuda.grid(1) // REGION % REGION, cuda.grid(1) % REGION


@kernel
def _find_costs(count: int, blurred: Floats, matches: Floats) -> None:
    if cuda.grid(1) < count:
        pair, row, column, down, across = _own_entry(matches)
        (top, bottom), (left, right) = _compared(row, blurred.shape[1]), _compared(column, blurred.shape[2])
        pixels, total, squares = 0, ZERO, ZERO
        for y in range(top, bottom if down < SHIFTS else top, STEP):
            for x in range(left, right, STEP):
                change = blurred[pair + 1, y + down - SEARCH, x + across - SEARCH] - blurred[pair, y, x]
                pixels, total, squares = pixels + 1, total + change, squares + change * change
        matches[pair, row, column, down, across] = squares - total * total / float32(max(pixels, 1))


@kernel
def _weigh_matches(count: int, blurred: Floats, variance: float, matches: Floats) -> None:
    if cuda.grid(1) < count:
        pair, row, column = unravel(cuda.grid(1), matches.shape)
        _weigh(blurred[pair], blurred[pair + 1], row, column, variance, matches[pair, row, column])


@kernel
def _add_up(count: int, matches: Floats, radius: int, windows: Floats) -> None:
    if cuda.grid(1) < count:
        (pair, row, column, down, across), total = _own_entry(matches), ZERO
        for y in range(max(row - radius, 0), min(row + radius + 1, matches.shape[1])):
            for x in range(max(column - radius, 0), min(column + radius + 1, matches.shape[2])):
                total += matches[pair, y, x, down, across]
        windows[pair, row, column, down, across] = total


@kernel
def _choose(count: int, wide: Floats, near: Floats, area: float, first: int, motion: Array) -> None:
    if cuda.grid(1) < count:
        pair, row, column = unravel(cuda.grid(1), wide.shape)
        own = motion[(first + pair) % len(motion), row, column]
        _choose_shift(wide[pair, row, column], near[pair, row, column], area, own)


@kernel
def _bend_at_rest(
    count: int,
    image: Floats,
    noise: Floats,
    taps: Floats,
    trust: float,
    depth: int,
    box: Cuboid,
    bend: Floats,
) -> None:
    if cuda.grid(1) < count:
        plane, y, x = place_in(box, cuda.grid(1))
        total, pull, own = ZERO, ZERO, image[plane % len(image), y, x]
        for other in range(max(plane - len(taps), 0), min(plane + len(taps) + 1, depth)):
            if other != plane:
                tap = taps[abs(other - plane) - 1]
                pull += tap * (
                    image[other % len(image), y, x] - own - trust * noise[other % len(noise), y, x]
                )
                total += tap
        bend[plane % len(bend), y, x] = noise[plane % len(noise), y, x] + (
            pull / total if total > ZERO else ZERO
        )


@kernel
def _bend_in_motion(
    count: int,
    image: Floats,
    noise: Floats,
    taps: Floats,
    trust: float,
    depth: int,
    box: Cuboid,
    motion: Array,
    level: int,
    bend: Floats,
) -> None:
    if cuda.grid(1) >= count:
        return
    (plane, y, x), side = place_in(box, cuda.grid(1)), REGION >> level
    first, stop = max(plane - len(taps), 0), min(plane + len(taps) + 1, depth)
    moves, is_cut = _survey(motion, first, stop, y // side, x // side)
    total, weight = ZERO, ZERO
    for other in range(first, stop if moves or is_cut else first):
        is_found, dy, dx = _follow(motion, plane, other, y // side, x // side, moves, len(taps), level)
        down, across = PHASES * y + dy, PHASES * x + dx
        if (
            is_found
            and other != plane
            and _is_inside(down, image.shape[1])
            and _is_inside(across, image.shape[2])
        ):
            tap = taps[abs(other - plane) - 1]
            total += tap * _estimate_at(
                image[other % len(image)], noise[other % len(noise)], trust, down, across
            )
            weight += tap
    if weight > ZERO:
        bend[plane % len(bend), y, x] = (
            total / weight - image[plane % len(image), y, x] + noise[plane % len(noise), y, x]
        )


@device_function
def _is_inside(place: int, side: int) -> bool:
    return 0 <= place + PHASES // 2 < PHASES * side


@device_function
def _estimate_at(pixels: Floats, noise: Floats, trust: float, y: int, x: int) -> Number:
    """At a place in phases."""
    total = ZERO
    for down in range(TAPS):
        row, line = min(max(y // PHASES + down - BEFORE, 0), pixels.shape[0] - 1), ZERO
        for across in range(TAPS):
            column = min(max(x // PHASES + across - BEFORE, 0), pixels.shape[1] - 1)
            line += LANCZOS[x % PHASES, across] * (pixels[row, column] - trust * noise[row, column])
        total += LANCZOS[y % PHASES, down] * line
    return total
