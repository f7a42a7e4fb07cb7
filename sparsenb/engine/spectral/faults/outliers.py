"""Pixels and lines that hold no measurement of the scene. A *size* is a misfit's magnitude, in sigmas."""

import numpy as np

from sparsenb.kernels.cells import shifted
from sparsenb.support.array_types import Array, ArrayModule, Floats, Mask

FAR, PLAIN = 4.0, 8.0  # sigmas: off enough to be repaired, and to be beyond doubt
SHORTEST_LINE = 24
FEWEST_IMPULSES = 0.0015  # the share of a band's pixels. Rarer ones may be small targets
PLAIN_SHARE = 0.3  # of impulses that are plain, as in no noise's tail
_OVER_NEIGHBOURS = 4.5  # a spot with a standard deviation of 0.6 pixels is 4 times its nearest
MEDIAN_SIZE = 0.674  # of unit noise
_OVER_BANDS = FAR / MEDIAN_SIZE
_MOSTLY, _SELDOM = 0.5, 0.25  # shares of a line's pixels that equal the next
_WIDEST = 5  # neighbouring lines. More are an area, such as a saturated one
PIXELS_AROUND = [(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x]
LINES_AROUND = {1: [(0, x) for x in range(-4, 5) if x], 2: [(y, 0) for y in range(-4, 5) if y]}


def repeats_in(values: Array, missing: Mask, along: int) -> Floats:
    """For each band and line, the share of its pixels that equal the next one."""
    values, missing = values.swapaxes(along, 1), missing.swapaxes(along, 1)
    same = (values[:, 1:] == values[:, :-1]) & ~missing[:, 1:]
    return same.view(np.uint8).sum(1, np.uint32).astype(np.float32) / max(same.shape[1], 1)


def is_discrete(repeats: Floats) -> Mask:
    """The bands with so few levels, or counts, that a repeated value or a lone one is nothing odd."""
    return repeats.mean(1) > _SELDOM


def stuck_lines(repeats: Floats, xp: ArrayModule) -> Mask:
    """Of (bands, lines), those that give one value while the lines around them vary."""
    stuck = repeats > _MOSTLY
    if not stuck.any():
        return stuck
    around = sum(shifted((repeats > _SELDOM).astype(np.uint8), _WIDEST, 1, xp))
    stuck &= (around <= _WIDEST) & ~is_discrete(repeats)[:, None]
    return stuck & (3 * stuck.sum(0) <= 2 * len(stuck))  # or too few bands are left to tell what lies there


def stuck_in(values: Array, missing: Mask, along: int, xp: ArrayModule) -> Mask:
    """As (bands, 1, X) or (bands, Y, 1)."""
    stuck = stuck_lines(repeats_in(values, missing, along), xp)
    return xp.expand_dims(stuck, along) & (values.shape[along] >= SHORTEST_LINE)


def likely_faults(
    sizes: Floats, suspects: Mask, known: Mask, steps: list[tuple[int, int]], xp: ArrayModule
) -> Mask:
    """Where suspect bands stand out from their neighbours at these `steps`, among those not `known` before.

    A fault spoils the predictions of its pixel's other bands, so only the largest are taken at first.
    """
    if not suspects.any():
        return xp.zeros(sizes.shape, bool)
    others = sizes.copy()
    others[known] = 0
    loudness = xp.sqrt(xp.einsum("byx,byx->yx", others, others) / len(others))
    found = sizes >= xp.minimum(0.7 * others.max(0), 3 * loudness).clip(FAR, None)
    found &= xp.asarray(suspects)[:, None, None]
    places = places_of(found, xp)
    typical = neighbours_of(others, places, steps, xp)[len(steps) // 2]
    found[places] = sizes[places] > _OVER_NEIGHBOURS * typical
    return found


def places_of(found: Mask, xp: ArrayModule) -> tuple[Array, ...]:
    """As `nonzero`, which is far slower on several axes."""
    return tuple(xp.unravel_index(xp.flatnonzero(found), found.shape))


def confirmed(sizes: Floats, found: Mask, xp: ArrayModule) -> Mask:
    """Less those where the other bands are odd too, as they are at a rare material."""
    rows, columns = xp.nonzero(found.any(0))
    there, sure = sizes[:, rows, columns], xp.zeros_like(found)
    typical = xp.sort(there, 0)[(len(sizes) - 1) // 2]
    sure[:, rows, columns] = found[:, rows, columns] & (there > (_OVER_BANDS * typical).clip(FAR, None))
    return sure


def neighbours_of(
    sizes: Floats, places: tuple[Array, ...], steps: list[tuple[int, int]], xp: ArrayModule
) -> Floats:
    """The sizes around each place, rising along the first axis. Beyond an edge they are mirrored."""
    bands, *position = places
    around = []
    for step in steps:
        moved = (
            xp.where((at + by < 0) | (at + by >= side), at - by, at + by).clip(0, side - 1) if by else at
            for at, by, side in zip(position, step, sizes.shape[1:], strict=True)
        )
        around.append(sizes[(bands, *moved)])
    return xp.sort(xp.stack(around), 0)
