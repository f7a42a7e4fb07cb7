"""What the local check works out for one cell, shared by every device. Variances are over the model's."""

import math

import numpy as np

from sparsenb.kernels.formulas.cascade import mirror
from sparsenb.kernels.formulas.shrinkage import ONE, ZERO, Number
from sparsenb.kernels.formulas.variance_map import (
    AS_MODELLED,
    BACKGROUND,
    EDGE,
    GENTLE,
    LEAST,
    LIFT,
    MOST,
    SEAM,
    VARIANCE,
)
from sparsenb.kernels.jit import formula
from sparsenb.support.array_types import Floats

# The lowest and the highest variance; what a cell must show to be surely lower, or higher, than the model;
# and the means between which there is a highest.
Limits = tuple[Number, ...]

LEAN_LOUD = np.float32(1.15)  # too low a level leaves all the noise, which is worse than a little blur
_STEEPLY = np.float32(4)  # beyond what is sure, the model gives way at this slope, and not in a jump
_SEAM, _EDGE = np.float32(3), np.float32(16)  # ratios of variances between neighbouring cells
# Steps in brightness, in sigmas of the louder side and of a cell's own.
_STEP, _OTHER_SIDE = np.float32(6), np.float32(30)
_PER_CELL_NEARBY = np.float32(1 / 25)


@formula
def median_of_five(a: Number, b: Number, c: Number, d: Number, e: Number) -> Number:
    low, high = max(min(a, b), min(c, d)), min(max(a, b), max(c, d))
    return max(min(low, high), min(max(low, high), e))


@formula
def median_around(line: Floats, x: int) -> Number:
    """Of five cells, mirrored at the ends."""
    size = len(line)
    before, after = line[mirror(x - 1, size)], line[mirror(x + 1, size)]
    return median_of_five(line[mirror(x - 2, size)], before, line[x], after, line[mirror(x + 2, size)])


@formula
def judged(shown: Number, mean: Number, limits: Limits) -> tuple:
    """A cell's variance, up to the model's, and how much more it may have if its detail is noise."""
    lowest, highest, lower, higher, darkest, brightest = limits
    lowered = max(LEAN_LOUD * shown, ONE + _STEEPLY * (shown - lower))
    loudest = min(LEAN_LOUD * shown, highest) if darkest <= mean <= brightest else LEAN_LOUD * shown
    return min(max(lowered, lowest), ONE), max(min(loudest - ONE, _STEEPLY * (shown - higher)), ZERO)


@formula
def map_background(means: Floats, median: Number, variance: Number, y: int, x: int, maps: Floats) -> None:
    """From the means of those of the 5×5 cells around that are near their `median`."""
    far, total = _OTHER_SIDE * np.float32(math.sqrt(variance)), ZERO
    for down in range(-2, 3):
        row = mirror(y + down, means.shape[0])
        for across in range(-2, 3):
            deviation = means[row, mirror(x + across, means.shape[1])] - median
            total += deviation if abs(deviation) < far else ZERO
    background = median + total * _PER_CELL_NEARBY
    maps[VARIANCE, y, x], maps[BACKGROUND, y, x] = variance, background
    # Beside much smaller detail, the background's own slight unevenness would stand out.
    maps[LIFT, y, x] = background * (ONE / max(variance, ONE) - ONE)


@formula
def map_terrain(maps: Floats, y: int, x: int) -> int:
    """What the 3×3 cells around are like, once they have their backgrounds. It also maps their extremes."""
    least = most = maps[VARIANCE, y, x]
    darkest = brightest = maps[BACKGROUND, y, x]
    for row in range(max(y - 1, 0), min(y + 2, maps.shape[1])):
        for column in range(max(x - 1, 0), min(x + 2, maps.shape[2])):
            variance, background = maps[VARIANCE, row, column], maps[BACKGROUND, row, column]
            least, most = min(least, variance), max(most, variance)
            darkest, brightest = min(darkest, background), max(brightest, background)
    maps[LEAST, y, x], maps[MOST, y, x] = least, most
    if most > _EDGE * least and brightest - darkest > _STEP * np.float32(math.sqrt(most)):
        return EDGE
    if most > _SEAM * least:
        return SEAM
    return AS_MODELLED if least == ONE and most == ONE else GENTLE
