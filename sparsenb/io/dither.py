"""Rounding to whole numbers that keeps local sums. Plain rounding would turn counts of 0.3 into zeros."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sparsenb.geometry.tiling import Window
from sparsenb.io.model import Image
from sparsenb.io.pixels import Array

# The threshold moves by one of these for each pixel along an axis. Multiples of a quadratic irrational spread
# evenly modulo 1 over any stretch, and neighbours in this list also do so over small squares.
_INCREMENTS = (
    (1 + 13**0.5) / 2,
    3**0.5,
    (1 + 5**0.5) / 2,
    2**0.5,
    (1 + 41**0.5) / 2,
    61**0.5,
    7**0.5,
    11**0.5,
)
_FIRST_LETTERS = "YXTZCS"
CARRY_LENGTH = 32  # pixels


@dataclass(frozen=True)
class Dither:
    """An ordered dither. Thresholds follow from a pixel's place in the whole image, so tiles do not show."""

    increments: tuple[int, ...]  # per axis, in units of 2⁻³²

    @classmethod
    def of(cls, image: Image, level: int = 0) -> Self:
        """Each level of a pyramid has its own pattern, since one that echoed the last would add a bias."""
        letters = list(dict.fromkeys(_FIRST_LETTERS + image.axes))

        def increment(letter: str) -> int:
            if letter == "S" and image.rgb:  # grey stays grey
                return 0
            return round(_INCREMENTS[(letters.index(letter) + level) % len(_INCREMENTS)] % 1 * 2**32)

        return cls(tuple(map(increment, image.axes)))

    def rounded(self, values: Array, window: Window) -> Array:
        """The floats of a window, each moved to the whole number below or above. Whole numbers stay."""
        below = np.floor(values)
        return below + (values - below > self._thresholds(window))

    def rounded_with_carry(self, values: Array, window: Window, axis: int) -> Array:
        """The same for values that jump from pixel to pixel, whose errors would otherwise add up by chance.

        Fractions are carried along `axis` for `CARRY_LENGTH` pixels. The window starts at a multiple of that.
        """
        stretches = slice(window[axis].start // CARRY_LENGTH, -(-window[axis].stop // CARRY_LENGTH))
        thresholds = np.moveaxis(self._thresholds((*window[:axis], stretches, *window[axis + 1 :])), axis, 0)
        whole = np.floor(values)
        fractions, carried = np.moveaxis(values - whole, axis, 0), -thresholds
        for step in range(min(CARRY_LENGTH, len(fractions))):
            reached = fractions[step::CARRY_LENGTH]
            carried = carried[: len(reached)] + reached
            goes_up = (carried > 0) & (reached > 0)
            np.moveaxis(whole, axis, 0)[step::CARRY_LENGTH] += goes_up
            carried -= goes_up
        return whole

    def _thresholds(self, window: Window) -> Array:
        along_axes = (
            (np.arange(part.start, part.stop, dtype=np.uint64) * np.uint64(increment)).astype(np.uint32)
            for part, increment in zip(window, self.increments, strict=True)
        )
        phase = np.asarray(sum(np.ix_(*along_axes), np.uint32(2**31)))  # wraps around
        return (phase >> 8).astype(np.float32) * np.float32(2**-24)
