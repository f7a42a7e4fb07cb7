"""Repairs pixels that are sharper than optics allow."""

import numpy as np

from sparsenb.kernels.cells import shifted
from sparsenb.support.array_types import Array, ArrayModule, Floats, Mask

HOT_PIXEL_REACH = 2
_HOT = 6.0  # sigmas
_LINES = ((0, 1), (1, 0), (1, 1), (1, -1))


def repair_hot_pixels(pixels: Array, stable: Floats, missing: Mask | None, xp: ArrayModule) -> Array | None:
    """A copy in which hot pixels take their neighbours' median; None if none is hot."""

    def neighbours(values: Array) -> dict[tuple[int, int], Array]:
        rows = shifted(values, HOT_PIXEL_REACH, 1, xp)
        grid = [shifted(moved, HOT_PIXEL_REACH, 2, xp) for moved in rows]
        return {
            (y - HOT_PIXEL_REACH, x - HOT_PIXEL_REACH): grid[y][x]
            for y, x in np.ndindex(len(rows), len(rows))
        }

    around = neighbours(stable)
    hot = xp.ones(stable.shape, bool) if missing is None else ~missing
    for y, x in _LINES:
        near = (around[y, x] + around[-y, -x]) / 2
        far = (around[2 * y, 2 * x] + around[-2 * y, -2 * x]) / 2
        leading_up = 1.2 * xp.maximum(near - far - 2, 0)  # as a real peak's slopes do
        hot &= stable - near - leading_up > _HOT
    if not hot.any():
        return None
    around = neighbours(pixels if missing is None else xp.where(missing, np.nan, pixels))
    beside = xp.stack([around[side * y, side * x][hot] for y, x in _LINES for side in (1, -1)]).astype(float)
    repaired = pixels.astype(np.result_type(pixels.dtype, np.float32))
    hot[hot] = usable = ~xp.isnan(beside).all(0)
    repaired[hot] = xp.nanmedian(beside[:, usable], 0)
    return repaired
