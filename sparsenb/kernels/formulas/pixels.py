"""Per-pixel arithmetic of the steps around a method, shared by every device."""

import numpy as np

from sparsenb.kernels.formulas.shrinkage import Number
from sparsenb.kernels.jit import formula
from sparsenb.support.array_types import Floats, Mask

# A curve is tabulated where |x| + 1 is a float32 with 7 bits of mantissa, so x's own bits are its index.
STEPS_PER_OCTAVE, OCTAVES = 128, 48
TABLE_CENTRE = STEPS_PER_OCTAVE * OCTAVES
LARGEST = np.float32(2.0 ** (OCTAVES - 1))
FILL_DEPTH = 8
_ONE, _ONE_AS_BITS, _PER_LOW_BIT = np.float32(1), 0x3F800000, np.float32(2.0**-16)


def table_points() -> np.ndarray:
    """The rising x at which `look_up` expects a curve's values."""
    octave, step = np.divmod(np.arange(TABLE_CENTRE + 1), STEPS_PER_OCTAVE)
    positive = np.ldexp(1 + step / STEPS_PER_OCTAVE, octave) - 1
    return np.concatenate([-positive[:0:-1], positive])


@formula
def bounded(x: Number) -> Number:
    """x within the tables' range, and 0 for NaN."""
    return min(max(x, -LARGEST), LARGEST) if x == x else np.float32(0)


@formula
def place_in_table(x: Number) -> tuple:
    """The entry below a bounded x, and how far x lies towards the next."""
    bits = np.int32(np.float32(abs(x) + _ONE).view(np.int32) - _ONE_AS_BITS)
    place = np.int32(bits if x >= 0 else -bits)
    return np.uint32(TABLE_CENTRE + (place >> 16)), np.float32(np.int32(place & 0xFFFF)) * _PER_LOW_BIT


@formula
def between(below: Number, above: Number, share: Number) -> Number:
    return below + share * (above - below)


@formula
def look_up(table: Floats, x: Number) -> Number:
    """A tabulated curve at a bounded x, interpolated linearly."""
    entry, share = place_in_table(x)
    return between(table[entry], table[entry + np.uint32(1)], share)


@formula
def mirrored(plane: Floats, valid: Mask, y: int, x: int, elsewhere: Number) -> Number:
    """A stand-in for a missing pixel: its mirror images in the nearest valid pixel of eight directions.

    Beside a wide hole that continues both the scene and the noise. Across a narrow one it interpolates.
    """
    height, width = valid.shape
    total, weight = np.float32(0), np.float32(0)
    for direction in range(9):
        down, across = direction // 3 - 1, direction % 3 - 1
        for steps in range(1, FILL_DEPTH + 1):
            row, column = y + steps * down, x + steps * across
            if 0 <= row < height and 0 <= column < width and valid[row, column]:
                far_row, far_column = row + (steps - 1) * down, column + (steps - 1) * across
                if 0 <= far_row < height and 0 <= far_column < width and valid[far_row, far_column]:
                    row, column = far_row, far_column
                squared = np.float32(steps * steps * (down * down + across * across))
                share = _ONE / (squared * squared)
                total, weight = total + share * plane[row, column], weight + share
                break
    return total / weight if weight > 0 else elsewhere
