"""Finding where each region of a plane went in the next, and following it. A region is 16×16 pixels.

Both planes are blurred. A region's *match* is 16×16 numbers: the cost of each whole shift, from -7 to 7 along
both axes, and in the last row what noise alone would give. Matches add up, so a sum of them is a window's.

`motion` is a ring of (plane, row, column, 3) integers: the shift from the plane before along Y and X, in
`PHASES` to a pixel, and the evidence for it. The thresholds come from drawn movies and volumes.
"""

import math

import numpy as np

from sparsenb.kernels.formulas.shrinkage import HALF, ONE, TWO, ZERO, Number
from sparsenb.kernels.jit import formula
from sparsenb.support.array_types import Array, Floats

Shift = tuple[Number, Number]  # pixels along Y and X

REGION = 16
SEARCH = 7  # pixels each way
SHIFTS = 2 * SEARCH + 1
STEP = 2  # between the pixels that are compared
BORDER = 10  # pixels at the plane's edges that are not compared, so that no shift or blur leaves it
NEAR, WIDE = 1, 3  # regions each way in the two windows
BLUR = np.array([1, 4, 6, 4, 1], np.float32) / 16

# The evidence. A stage follows a region where it adds up to `CLEAR` over the planes that the stage reads.
# The near window alone makes a move only likely: what blinks may look like one, but seldom twice in a row.
# With no move, a region may have changed beyond its noise, or be lost altogether.
LOST, CHANGED, UNCLEAR, LIKELY, CLEAR = -2, -1, 0, 1, 2

PHASES, TAPS = 32, 6
BEFORE = TAPS // 2 - 1  # taps that come before the pixel at or below a place
_DISTANCES = np.arange(TAPS) - BEFORE - np.arange(PHASES)[:, None] / PHASES
_WINDOWED = np.sinc(_DISTANCES) * np.sinc(_DISTANCES / (TAPS // 2))
LANCZOS = (_WINDOWED / _WINDOWED.sum(1, keepdims=True)).astype(np.float32)  # (phase, tap)

# A match's last row: how many pixels were compared, and how many of them differ at rest; the earlier plane's
# energy beyond its noise; the cost of noise alone; the least cost; and that cost's variance.
_COUNT, _APART, _DETAIL, _FLOOR, _LEFT, _SCATTER = range(6)

_QUARTER = np.float32(0.25)
_VOTE = np.float32(0.03)  # no region weighs more than one whose contrast has 1 / 0.03 of the noise's energy
_STIFFNESS = np.float32(0.05)  # the price of a shift of 1 px, in sigmas. It stops sliding along edges
_LARGEST_FRACTION = np.float32(0.75)
_CLEAR_SIGMAS, _LIKELY_SIGMAS = np.float32(3.5), np.float32(2.6)
_OWN_SIGMAS = np.float32(1.8)  # for a moving region to keep its own shift, and not the wide window's
_FOUND_BELOW, _LOST_ABOVE = map(np.float32, (0.5, 0.9))  # shares of a window's detail that stay unexplained
_APART_VARIANCES = np.float32(2 * 3**2)  # a difference of 3 sigmas
_MOST_APART = np.float32(
    1 / 3
)  # noise alone sets a ninth of the pixels apart, and crowded blinking a quarter
_CORRELATION_SPAN = np.float32(4 / math.pi)  # times the area: the squared shift at which costs decorrelate


@formula
def blur(a: float, b: float, c: float, d: float, e: float) -> float:
    return BLUR[0] * ((a + e) + BLUR[1] / BLUR[0] * (b + d) + BLUR[2] / BLUR[0] * c)


@formula
def compared(region: int, side: int) -> tuple[int, int]:
    """The start and stop of a region's compared pixels along an axis."""
    return max(REGION * region, BORDER), min(REGION * (region + 1), side - BORDER)


@formula
def weigh(before: Floats, after: Floats, row: int, column: int, variance: float, match: Floats) -> None:
    """Finish a match whose costs are in place, given the blurred planes and their noise's variance.

    Dividing by the least cost gives little weight to a region that matches nowhere, such as a flash.
    """
    (top, bottom), (left, right) = compared(row, before.shape[0]), compared(column, before.shape[1])
    count = total = squares = apart = ZERO
    for y in range(top, bottom, STEP):
        for x in range(left, right, STEP):
            value, change = before[y, x] - before[top, left], after[y, x] - before[y, x]
            count, total, squares = count + ONE, total + value, squares + value * value
            apart += min(change * change / (_APART_VARIANCES * variance), ONE)
    for index in range(REGION):
        match[SHIFTS, index] = ZERO
    freedom = max(count - ONE, ONE)
    floor, least, mean = TWO * variance * freedom, match[0, 0], ZERO
    for down in range(SHIFTS):
        row_least, row_sum = match[down, 0], ZERO
        for across in range(SHIFTS):
            row_least, row_sum = min(row_least, match[down, across]), row_sum + match[down, across]
        least, mean = min(least, row_least), mean + row_sum / np.float32(SHIFTS**2)
    least = max(least, floor)
    weight = freedom / (least + _VOTE * max(mean - least, ZERO)) if count > ONE else ZERO
    for down in range(SHIFTS):
        for across in range(REGION):
            match[down, across] *= weight
    match[SHIFTS, _COUNT], match[SHIFTS, _APART] = count, apart
    match[SHIFTS, _DETAIL] = weight * (squares - total * total / max(count, ONE) - HALF * floor)
    match[SHIFTS, _FLOOR], match[SHIFTS, _LEFT] = weight * floor, weight * least
    match[SHIFTS, _SCATTER] = weight * least * weight * least / freedom


@formula
def _parabola(costs: Floats, y: int, x: int) -> tuple[float, float, float, float, float]:
    """The slopes and the second derivatives at an entry: y, x, yy, xx and xy."""
    corners = costs[y + 1, x + 1] + costs[y - 1, x - 1] - costs[y + 1, x - 1] - costs[y - 1, x + 1]
    return (
        HALF * (costs[y + 1, x] - costs[y - 1, x]),
        HALF * (costs[y, x + 1] - costs[y, x - 1]),
        costs[y + 1, x] + costs[y - 1, x] - TWO * costs[y, x],
        costs[y, x + 1] + costs[y, x - 1] - TWO * costs[y, x],
        _QUARTER * corners,
    )


@formula
def _cost_at(costs: Floats, shift: Shift) -> float:
    dy, dx = shift
    y = min(max(int(dy + np.float32(SEARCH) + HALF), 1), SHIFTS - 2)
    x = min(max(int(dx + np.float32(SEARCH) + HALF), 1), SHIFTS - 2)
    slope_y, slope_x, yy, xx, xy = _parabola(costs, y, x)
    u, v = dy - np.float32(y - SEARCH), dx - np.float32(x - SEARCH)
    return costs[y, x] + u * (slope_y + HALF * yy * u + xy * v) + v * (slope_x + HALF * xx * v)


@formula
def _spread(match: Floats, area: float) -> Number:
    """The standard deviation that noise gives to the difference of two unrelated costs."""
    return np.float32(math.sqrt(TWO * match[SHIFTS, _SCATTER] * area / np.float32(STEP**2)))


@formula
def _best_shift(match: Floats, start: Shift, area: float) -> Shift:
    """The cheapest whole shift, with a price on the distance from `start`, and then the best fraction."""
    (dy, dx), price = start, _STIFFNESS * _spread(match, area)
    least, y, x = match[SEARCH, SEARCH] + price * (dy * dy + dx * dx), SEARCH, SEARCH
    for down in range(1, SHIFTS - 1):
        u = np.float32(down - SEARCH) - dy
        for across in range(1, SHIFTS - 1):
            v = np.float32(across - SEARCH) - dx
            cost = match[down, across] + price * (u * u + v * v)
            if cost < least:
                least, y, x = cost, down, across
    whole_y, whole_x = np.float32(y - SEARCH), np.float32(x - SEARCH)
    slope_y, slope_x, yy, xx, xy = _parabola(match, y, x)
    yy, xx = yy + TWO * price, xx + TWO * price  # a pull to `start` would add up over a drift
    determinant = yy * xx - xy * xy
    if not (determinant > ZERO and yy > ZERO):
        return whole_y, whole_x
    u, v = (xy * slope_x - xx * slope_y) / determinant, (xy * slope_y - yy * slope_x) / determinant
    most = _LARGEST_FRACTION
    return whole_y + min(max(u, -most), most), whole_x + min(max(v, -most), most)


@formula
def _sigmas_gained(match: Floats, new: Shift, old: Shift, area: float, from_rest: bool) -> Number:
    """How far the new shift beats the old beyond chance, or 0 if it leaves most of the detail unexplained.

    A move from rest must also explain most of what changed, which it does not in a volume.
    """
    cost = _cost_at(match, new)
    gain, unexplained = _cost_at(match, old) - cost, cost - match[SHIFTS, _FLOOR]
    if (
        gain <= max(unexplained if from_rest else ZERO, ZERO)
        or unexplained >= _FOUND_BELOW * match[SHIFTS, _DETAIL]
    ):
        return ZERO
    squared = (new[0] - old[0]) * (new[0] - old[0]) + (new[1] - old[1]) * (new[1] - old[1])
    apart = squared / (squared + _CORRELATION_SPAN * area)
    # Noise meets noise, which counts double for a far shift, the best of many. It also meets the scene.
    chance = apart * (ONE + apart) + gain / match[SHIFTS, _LEFT]
    return gain / (_spread(match, area) * np.float32(math.sqrt(chance)))


@formula
def _state_at_rest(match: Floats) -> int:
    """A region is lost if neither plane predicts the other, and many pixels differ."""
    unexplained = match[SEARCH, SEARCH] - match[SHIFTS, _FLOOR]
    if not unexplained > HALF * match[SHIFTS, _FLOOR]:
        return UNCLEAR
    are_apart = match[SHIFTS, _APART] > _MOST_APART * match[SHIFTS, _COUNT]
    return LOST if are_apart and unexplained > _LOST_ABOVE * match[SHIFTS, _DETAIL] else CHANGED


@formula
def choose_shift(wide: Floats, near: Floats, area: float, motion: Array) -> None:
    """Write a region's shift and evidence, from the matches of its two windows.

    `area` is the number of pixels over which the blurred noise is alike.
    """
    rest = ZERO, ZERO
    shift = _best_shift(wide, rest, area)
    sigmas = _sigmas_gained(wide, shift, rest, area, True)
    evidence = CLEAR if sigmas > _CLEAR_SIGMAS else LIKELY if sigmas > _LIKELY_SIGMAS else UNCLEAR
    start = shift if evidence else rest
    own = _best_shift(near, start, area)
    if _sigmas_gained(near, own, start, area, not evidence) > (_OWN_SIGMAS if evidence else _CLEAR_SIGMAS):
        shift, evidence = own, max(evidence, LIKELY)
    evidence = evidence or _state_at_rest(wide)
    motion[0] = math.floor(shift[0] * np.float32(PHASES) + HALF)
    motion[1] = math.floor(shift[1] * np.float32(PHASES) + HALF)
    motion[2] = evidence


@formula
def survey(motion: Array, first: int, stop: int, row: int, column: int) -> tuple[bool, bool]:
    """Whether a region moves among these planes, and whether a cut parts ones that are otherwise alike.

    If they all differ, as in a coarse volume, the neighbours on both sides are better than those on one.
    """
    total, is_lost, changes = 0, False, False
    for plane in range(first + 1, stop):
        evidence = motion[plane % len(motion), row, column, 2]
        total += max(evidence, UNCLEAR)
        is_lost, changes = is_lost or evidence == LOST, changes or evidence == CHANGED
    return total >= CLEAR, is_lost and not changes


@formula
def farthest(radius: int) -> int:
    """The pixels that a region is followed for, over so many planes: 3 a plane, and any single shift."""
    return max(SEARCH, 3 * radius + 1)


@formula
def follow(
    motion: Array, plane: int, other: int, row: int, column: int, moves: bool, radius: int, level: int
) -> tuple[bool, int, int]:
    """Whether a region of `plane` is found in `other`, and how far away, in phases of that pyramid level."""
    is_found, dy, dx, sign = True, 0, 0, int(moves) if other > plane else -int(moves)
    for later in range(min(plane, other) + 1, max(plane, other) + 1):
        step = motion[later % len(motion), row, column]
        is_found, dy, dx = is_found and step[2] != LOST, dy + sign * int(step[0]), dx + sign * int(step[1])
    return is_found and max(abs(dy), abs(dx)) <= PHASES * farthest(radius), dy >> level, dx >> level
