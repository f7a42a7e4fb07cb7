"""Noise that no global model describes: levels that vary from place to place, and hot pixels."""

from typing import Any

import numpy as np

from sparsenb.kernels.cells import CELL, cell_means, nearby, shifted, spread
from sparsenb.support.array_types import Floats

_RADIUS = 2  # cells
LEVEL_REACH = CELL * (_RADIUS + 3)
HOT_PIXEL_REACH = 2
_BEND = np.convolve([1, -2, 1], [1, -2, 1])  # the autocorrelation of a second difference
_LEAN_LOUD = 1.15  # too low a level leaves all the noise, which is worse than a little blur
_HOT = 6.0


def even_out(
    stable: Floats, levels: tuple[float, ...], autocovariance: Any, xp: Any
) -> tuple[Floats, Floats]:
    """Detail divided by the local noise level, and that level. The array starts on a cell's corner."""
    bends = stable
    for axis in (1, 2):
        before, here, after = shifted(bends, 1, axis, xp)
        bends = before + after - 2 * here
    energy = bends * bends / float(_BEND @ autocovariance[5:10, 5:10] @ _BEND)
    cells = cell_means(energy, xp)
    around = [moved for rows in shifted(cells, _RADIUS, 1, xp) for moved in shifted(rows, _RADIUS, 2, xp)]
    # Unlike a mean, the median ignores edges in the scene.
    typical = xp.sort(xp.stack(around, -1))[..., len(around) // 2]
    # Near a mosaic's seam, a pixel's own surroundings tell which side it is on. Elsewhere both bounds agree.
    least, most = (
        spread(nearby(typical, 1, pick, xp), stable.shape, xp) for pick in (xp.minimum, xp.maximum)
    )
    level = xp.sqrt((nearby(energy, 3, xp.add, xp) * (_LEAN_LOUD / 49)).clip(least, most)).clip(*levels)
    # Dividing the background too would turn every step in the level into an edge.
    background = nearby(cell_means(stable, xp), _RADIUS, xp.add, xp) / len(around)
    return (stable - spread(background, stable.shape, xp)) / level, level


def repair_hot_pixels(pixels: Any, stable: Floats, missing: Any, xp: Any) -> Any:
    """A copy in which pixels sharper than optics allow take their neighbours' value; None if none is."""
    stable_grid, pixel_grid = (
        [shifted(rows, 2, 2, xp) for rows in shifted(values, 2, 1, xp)]
        for values in (stable, pixels if missing is None else xp.where(missing, np.nan, pixels))
    )
    lines = ((0, 1), (1, 0), (1, 1), (1, -1))
    hot = xp.ones(stable.shape, bool) if missing is None else ~missing
    for y, x in lines:
        near, far = (
            (stable_grid[2 + k * y][2 + k * x] + stable_grid[2 - k * y][2 - k * x]) / 2 for k in (1, 2)
        )
        # A real peak's slopes lead up to it.
        hot &= stable - near - 1.2 * xp.maximum(near - far - 2, 0) > _HOT
    if not hot.any():
        return None
    beside = xp.stack([pixel_grid[2 + k * y][2 + k * x][hot] for y, x in lines for k in (1, -1)]).astype(
        float
    )
    repaired = pixels.astype(np.result_type(pixels.dtype, np.float32))
    hot[hot] = usable = ~xp.isnan(beside).all(0)
    repaired[hot] = xp.nanmedian(beside[:, usable], 0)
    return repaired
