"""Where the regions of a stack's planes move from one plane to the next."""

import numpy as np

from sparsenb.geometry.tiling import Window
from sparsenb.kernels import Kernels
from sparsenb.kernels.formulas.motion import BLUR, LOST, REGION, TAPS, WIDE, farthest
from sparsenb.support.array_types import Doubles, Floats, Mask

REACH = (WIDE + 1) * REGION  # beyond a region, the pixels that decide its shift
_BLUR_TWICE = np.linalg.matrix_power([np.convolve(lag, BLUR, "same") for lag in np.eye(15)], 2)


def margin(radius: int, level: int) -> int:
    """How far aside neighbours up to `radius` planes away are read, in pixels of a pyramid level."""
    return -(-farthest.py_func(radius) >> level) + TAPS // 2


class Motion:
    """The shifts in a ring of planes, from a stack of `depth` whose noise has the autocovariance `lags`."""

    def __init__(self, image: Floats, depth: int, lags: Doubles, ops: Kernels) -> None:
        self._image, self._depth, self._ops, self._has_planes = image, depth, ops, False
        planes, *sides = image.shape
        self.shifts = ops.xp.zeros((planes, *(-(-side // REGION) for side in sides), 3), np.int16)
        lags = _BLUR_TWICE @ lags @ _BLUR_TWICE
        self._variance, self._area = lags[7, 7], (lags**2).sum() / lags[7, 7] ** 2

    def extend(self, planes: range) -> None:
        """Take in the next planes, which have just entered the ring."""
        with_one_before = planes if self._has_planes else planes[1:]
        self._ops.find_motion(self._image, with_one_before, self._variance, self._area, self.shifts)
        self._has_planes = True

    def unmatched(self, planes: range, window: Window) -> Mask | None:
        """The pixels of a (Y, X) window that match neither neighbouring plane, if there are any."""
        xp, (rows, columns) = self._ops.xp, window
        later = xp.arange(planes.start, planes.stop + 1)
        is_lost = self.shifts[later % len(self.shifts), :, :, 2] == LOST
        is_lost |= ((later == 0) | (later == self._depth))[:, None, None]
        is_alone = is_lost[:-1] & is_lost[1:]
        if not is_alone.any():  # as usual, and far fewer values than the pixels
            return None
        is_alone = is_alone.repeat(REGION, 1)[:, rows].repeat(REGION, 2)[:, :, columns]
        return is_alone if is_alone.any() else None
