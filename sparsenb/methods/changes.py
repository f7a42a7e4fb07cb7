"""Keeps small changes between radar dates, which a method would average away with the speckle."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsenb.geometry import tiling
from sparsenb.kernels.cells import nearby, shifted
from sparsenb.kernels.devices import choose
from sparsenb.kernels.formulas.motion import REGION
from sparsenb.methods.base import Block, Method, Planes, Reach
from sparsenb.methods.learned import motion
from sparsenb.methods.learned.presets import Learned
from sparsenb.support.array_types import ArrayModule, Doubles, Floats

_DATES = 2  # on either side, that a date is compared with
_SIDE = 5  # of a spot, whose contrast is to the 3×3 such squares around it
_RIM = 3  # pixels around a changed spot's centre that share in it
_HALO = 3 * _SIDE // 2 + _RIM + 1
_SQUARE = 16  # pixels a side. Every core that a method is asked for starts on one's corner
_MAYBE, _SURELY = 2.75, 3.5  # sigmas. Lower ones keep fainter changes, and more blotches on still ground


@dataclass(frozen=True)
class KeepingChanges(Method):
    """Where a spot differs from the dates around it, what is removed there loses its local mean."""

    method: Method

    def describe(self) -> dict[str, Any]:
        return self.method.describe()

    def reach(self, stacked: bool) -> Reach:
        (planes, *in_plane), alignment = self.method.reach(stacked)
        rows, columns = (max(halo, _HALO) for halo in in_plane)
        return Reach((planes, rows, columns), alignment)

    def noise_in(self, block: Block) -> NDArray[np.float32]:
        noises, xp = self.method.noise_in(block), choose(block.device).arrays
        dates = min(_DATES, self.method.reach(block.stacked).halo[0])
        if not dates or block.bands[0].shape[0] == 1:
            return noises
        for image, lags, noise in zip(block.bands, block.autocovariance, noises, strict=True):
            for share, removed in zip(self._shares(block, image, lags, dates), noise, strict=True):
                removed -= share * _local_mean(_local_mean(removed, xp), xp)
        return noises

    def _shares(self, block: Block, image: Planes, lags: Doubles, dates: int) -> Iterator[Floats]:
        """For each date of the core, how surely each pixel lies in a changed spot.

        A date is compared with what the method mixed it with, so motion is no change if that follows it.
        """
        ops, follows = choose(block.device).kernels("ops"), isinstance(self.method, Learned)
        halo, step = (REGION + motion.REACH, REGION) if follows else (_HALO, 1)
        window = tiling.grow(block.core, (dates, halo, halo), (1, step, step), image.shape)
        (planes, *core), (depth, height, width) = tiling.within(block.core, window), tiling.shape_of(window)
        pixels, spots = ops.empty(2, 2 * dates + 1, height, width)
        nothing, change = ops.zeros(1, height, width), ops.empty(1, height, width)
        moves, xp, admitted = motion.Motion(pixels, depth, lags, ops), ops.xp, 0
        taps, sigma = np.ones(dates, np.float32), _sigma_of_spots(lags)
        for date in range(planes.start, planes.stop):
            stop = min(date + dates + 1, depth)
            for later in range(admitted, stop):
                plane = image[window[0].start + later : window[0].start + later + 1][:, *window[1:]]
                pixels[later % len(pixels)], spots[later % len(spots)] = plane[0], _spots(plane, xp)[0]
                if follows:
                    moves.extend(range(later, later + 1))
            admitted, others = stop, stop - max(date - dates, 0) - 1
            box = range(date, date + 1), range(height), range(width)
            ops.find_bend(spots, nothing, taps, 0, box, depth, moves.shifts, 0, change)
            sigmas = abs(change) * np.float32((others / (others + 1)) ** 0.5 / sigma)
            share = ((sigmas - _MAYBE) / (_SURELY - _MAYBE)).clip(0, 1)
            share = nearby(nearby(share, _RIM, xp.maximum, xp), 1, xp.add, xp) / 9
            is_alone = moves.unmatched(box[0], tuple(core))  # and so hardly mixed with other dates
            yield share[0, *core] if is_alone is None else share[0, *core] * ~is_alone[0]


def _spots(planes: Floats, xp: ArrayModule) -> Floats:
    """The sum over each spot, less the mean of such sums around it."""
    spots = wide = nearby(planes, _SIDE // 2, xp.add, xp)
    for axis in (1, 2):
        wide = sum(shifted(wide, _SIDE, axis, xp)[::_SIDE]) / 3
    return spots - wide


def _sigma_of_spots(lags: Doubles) -> float:
    narrow, wide = np.pad(np.ones(_SIDE), _SIDE), np.full(3 * _SIDE, 1 / 3)

    def covariance(first: Doubles, second: Doubles) -> float:
        overlaps = np.correlate(np.pad(first, 7), second)
        return float(np.einsum("y,yx,x", overlaps, lags, overlaps))

    return max(covariance(narrow, narrow) - 2 * covariance(narrow, wide) + covariance(wide, wide), 1) ** 0.5


def _local_mean(plane: Floats, xp: ArrayModule) -> Floats:
    """Over 3×3 pixels. It stays inside its square, so it needs no margin."""
    for axis in (0, 1):
        place = xp.arange(plane.shape[axis])
        before, after = place - (place % _SQUARE > 0), xp.minimum(place + (~place % _SQUARE > 0), place[-1])
        plane = (plane.take(before, axis) + plane + plane.take(after, axis)) / 3
    return plane
