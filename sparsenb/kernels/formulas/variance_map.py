"""The arithmetic that gives one pixel its own noise level, shared by every device."""

import math

import numpy as np

from sparsenb.kernels.cells import CELL
from sparsenb.kernels.formulas.cascade import mirror
from sparsenb.kernels.formulas.pixels import between, look_up
from sparsenb.kernels.formulas.shrinkage import Number
from sparsenb.kernels.jit import formula
from sparsenb.support.array_types import Floats

Step = tuple[int, int]  # how many pixels lie between a filter's taps, along Y and X

# The pilot starts as a 7×7 triangular blur. It moves to a 3×3 blur, and then to the pixel, where they differ
# from it by more sigmas than noise would explain. So a bright bead does not make its dark surroundings loud.
PILOT_RADIUS = 3
PER_NEAR, PER_WIDE = np.float32(1 / 16), np.float32(1 / 256)  # over the sums of those blurs' weights
NEAR_LIMIT, PIXEL_LIMIT = np.float32(0.7), np.float32(3)

# What a cell's 3×3 neighbours are like: all as the model says; gently different; of two noise levels; or
# of two noise levels and two brightnesses.
AS_MODELLED, GENTLE, SEAM, EDGE = range(4)
# The maps that hold a value for each cell. The lift is added to the background, and the last two are the
# extremes of the variance among its neighbours.
VARIANCE, BACKGROUND, LIFT, LEAST, MOST = range(5)

SEAM_RADIUS = 3  # of the square that tells which side of a seam a pixel is on
_ZERO, _HALF, _ONE, _TINY = np.array([0, 0.5, 1, 1e-30], np.float32)
_PER_CELL, _PER_SQUARE = np.float32(1 / CELL), np.float32(1 / (2 * SEAM_RADIUS + 1) ** 2)
_CENTRE, _SPAN = np.float32((CELL - 1) / 2), np.float32(1.5 * CELL)
_PER_ALIKE = np.float32(1 / 6**2)  # a pixel within about 6 sigmas of a cell's background belongs with it


@formula
def drawn_to(sharper: Number, pilot: Number, slope: Number, limit: Number) -> Number:
    """The pilot, moved to a sharper estimate if they differ by more than `limit` sigmas. `slope` is 1/σ."""
    share = min(max(abs(sharper - pilot) * slope * (_ONE / limit) - _ONE, _ZERO), _ONE)
    return (_ONE - share) * pilot + share * sharper


@formula
def on_tangent(pixel: Number, pilot: Number, value: Number, slope: Number) -> Number:
    """A pixel on the tangent to the stabilising curve, which has this value and slope at its pilot."""
    return value + (pixel - pilot) * slope


@formula
def for_outlier(pixel: Number, pilot: Number, curve: Floats, slopes: Floats) -> tuple:
    """The stable value and the sigma of a pixel that lies so far from its pilot that it draws it.

    The tangent at a lone bright count is so flat that removing it would dig a pit. The chord leads back.
    """
    drawn = drawn_to(pixel, pilot, look_up(slopes, pilot), PIXEL_LIMIT)
    slope = look_up(slopes, drawn)
    stable = on_tangent(pixel, drawn, look_up(curve, drawn), slope)
    chord = (stable - look_up(curve, pilot)) / (pixel - pilot)
    return stable, _ONE / max(slope, chord)


@formula
def second_difference(before: Number, here: Number, after: Number) -> Number:
    return (before - here) + (after - here)


@formula
def fine_detail(plane: Floats, y: int, x: int, step: Step) -> Number:
    """The second difference along Y, of that along X. Optics pass next to none of it, and noise much."""
    height, width = plane.shape
    above, below = mirror(y - step[0], height), mirror(y + step[0], height)
    left, right = mirror(x - step[1], width), mirror(x + step[1], width)
    return second_difference(
        second_difference(plane[above, left], plane[y, left], plane[below, left]),
        second_difference(plane[above, x], plane[y, x], plane[below, x]),
        second_difference(plane[above, right], plane[y, right], plane[below, right]),
    )


@formula
def between_centres(pixel: int, cells: int) -> tuple:
    """The cells on either side of a pixel, and how far it lies towards the second."""
    past_centre = pixel - CELL // 2
    first = past_centre // CELL
    share = (np.float32(past_centre - first * CELL) + _HALF) * _PER_CELL
    return max(first, 0), min(first + 1, cells - 1), share


@formula
def interpolated(cells: Floats, y: int, x: int) -> Number:
    """One value for each cell, at a pixel."""
    top, bottom, down = between_centres(y, cells.shape[0])
    left, right, across = between_centres(x, cells.shape[1])
    upper = between(cells[top, left], cells[top, right], across)
    return between(upper, between(cells[bottom, left], cells[bottom, right], across), down)


@formula
def _from_own_side(maps: Floats, y: int, x: int, pixel: Number) -> tuple:
    """Variance, background and lift, from those of the 3×3 nearest cells that are as bright as the pixel."""
    variance = background = lift = total = _ZERO
    for row in range(max(y // CELL - 1, 0), min(y // CELL + 2, maps.shape[1])):
        for column in range(max(x // CELL - 1, 0), min(x // CELL + 2, maps.shape[2])):
            down, across = np.float32(y - CELL * row) - _CENTRE, np.float32(x - CELL * column) - _CENTRE
            unlike = pixel - maps[BACKGROUND, row, column]
            alike = _ONE / (_ONE + unlike * unlike * _PER_ALIKE / maps[VARIANCE, row, column])
            weight = (_SPAN - abs(down)) * (_SPAN - abs(across)) * (alike * alike) * (alike * alike) + _TINY
            variance += weight * maps[VARIANCE, row, column]
            background += weight * maps[BACKGROUND, row, column]
            lift += weight * maps[LIFT, row, column]
            total += weight
    return variance / total, background / total, lift / total


@formula
def _around(plane: Floats, y: int, x: int, step: Step) -> tuple:
    """How far a pixel lies above the square around it, and that square's mean energy of `fine_detail`."""
    height, width = plane.shape
    above = energy = _ZERO
    for down in range(-SEAM_RADIUS, SEAM_RADIUS + 1):
        for across in range(-SEAM_RADIUS, SEAM_RADIUS + 1):
            row, column = mirror(y + down, height), mirror(x + across, width)
            detail = fine_detail(plane, row, column, step)
            above += plane[y, x] - plane[row, column]
            energy += detail * detail
    return above * _PER_SQUARE, energy * _PER_SQUARE


@formula
def at_level(pixel: Number, variance: Number, background: Number, lift: Number) -> tuple:
    """A pixel with its detail divided by the local noise level, and that level.

    Dividing its background too would turn every change in level into an edge.
    """
    level = np.float32(math.sqrt(variance))
    return pixel + lift + (pixel - background) * (_ONE / level - _ONE), level


@formula
def evened(
    plane: Floats, maps: Floats, terrain: int, y: int, x: int, step: Step, per_energy: Number
) -> tuple:
    """`at_level`, by the maps as they hold on the pixel's own side of any seam or edge."""
    pixel = plane[y, x]
    if terrain == EDGE:
        variance, background, lift = _from_own_side(maps, y, x, pixel)
    else:
        variance, background = interpolated(maps[VARIANCE], y, x), interpolated(maps[BACKGROUND], y, x)
        lift = interpolated(maps[LIFT], y, x)
    even, level = at_level(pixel, variance, background, lift)
    if terrain != SEAM:
        return even, level
    # Its own surroundings say which side it is on. That is a rough measure, which would shake the scene,
    # so it scales only the finest detail.
    above, energy = _around(plane, y, x, step)
    least, most = maps[LEAST, y // CELL, x // CELL], maps[MOST, y // CELL, x // CELL]
    own_level = np.float32(math.sqrt(min(max(energy * per_energy, least), most)))
    return even + above * (_ONE / own_level - _ONE / level), own_level
