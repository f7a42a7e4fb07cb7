"""Planes as strips of 8 rows. A strip's mean has all of each column's offset, and little of the noise."""

from typing import NamedTuple

import numpy as np

from sparsenb.kernels import Kernels
from sparsenb.kernels.cells import CELL
from sparsenb.support.array_types import ArrayModule, Floats

_LIT = 3  # standard deviations


class Strips(NamedTuple):
    """(planes, strips, X) values, and the variance of their noise. Where that is infinite, they are 0."""

    values: Floats
    noise: Floats

    def logarithm(self, sigma: float, xp: ArrayModule) -> "Strips":
        """In units of the gains' `sigma`. Places that are dark within their noise show no gain."""
        is_lit = self.values > _LIT * xp.sqrt(self.noise)
        relative = xp.where(is_lit, self.values * sigma, np.float32(1))
        return Strips(
            xp.log(relative) / sigma, xp.where(is_lit, self.noise / relative**2, np.float32(np.inf))
        )


def strips_of(values: Floats, factor: float, ops: Kernels) -> Strips:
    """Of (planes, Y, X) values times a factor. Unknown ones are NaN."""
    planes, height, width = values.shape
    whole = ops.xp.empty((planes, height + -height % CELL, 1 + width), np.float32)
    whole[:, height:] = whole[..., 0] = np.nan
    ops.xp.multiply(values, np.float32(factor), out=whole[:, :height, 1:])
    measured = ops.measure_strips(whole.reshape(-1, CELL, 1 + width))
    return Strips(*(each.reshape(planes, -1, width) for each in measured))
