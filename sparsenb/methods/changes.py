"""Keeps small changes between radar dates, which a method would average away with the speckle."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsenb.geometry import tiling
from sparsenb.kernels.cells import nearby, shifted
from sparsenb.kernels.devices import choose
from sparsenb.methods.base import Block, Method, Planes, Reach, slabs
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
        window = tiling.grow(block.core, (dates, _HALO, _HALO), (1, 1, 1), block.bands[0].shape)
        planes, *core = tiling.within(block.core, window)
        for image, lags, noise in zip(block.bands, block.autocovariance, noises, strict=True):
            spots = _spots(image, window, block.device) * np.float32(1 / _sigma_of_spots(lags))
            for date, removed in zip(range(planes.start, planes.stop), noise, strict=True):
                around = spots[max(date - dates, 0) : date + dates + 1]
                count = len(around)
                if count > 1:
                    change = abs(spots[date] - sum(around) / count) * np.float32((count / (count - 1)) ** 0.5)
                    share = ((change[None] - _MAYBE) / (_SURELY - _MAYBE)).clip(0, 1)
                    share = nearby(nearby(share, _RIM, xp.maximum, xp), 1, xp.add, xp) / 9
                    removed -= share[0, *core] * _local_mean(_local_mean(removed, xp), xp)
        return noises


def _spots(image: Planes, window: tiling.Window, device: str) -> Floats:
    """The sum over each spot, less the mean of such sums around it."""
    xp = choose(device).arrays
    spots = xp.empty(tiling.shape_of(window), np.float32)
    for planes in slabs(spots.shape, device):
        pixels = image[window[0].start + planes.start : window[0].start + planes.stop][:, *window[1:]]
        wide = spots[planes] = nearby(pixels, _SIDE // 2, xp.add, xp)
        for axis in (1, 2):
            wide = sum(shifted(wide, _SIDE, axis, xp)[::_SIDE]) / 3
        spots[planes] -= wide
    return spots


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
