"""Repairs pixels that are sharper than optics allow."""

import numpy as np

from sparsenb.kernels.cells import shifted
from sparsenb.support.array_types import Array, ArrayModule, Floats, Integers, Mask, Shape

HOT_PIXEL_REACH = 2
_HOT = 6.0  # sigmas
_LINES = np.array([(0, 1), (1, 0), (1, 1), (1, -1)])


def repair_hot_pixels(pixels: Array, stable: Floats, missing: Mask | None, xp: ArrayModule) -> Array | None:
    """A copy in which hot pixels take their neighbours' median; None if none is hot."""
    left, _, right = shifted(stable, 1, 2, xp)
    suspect = stable - (left + right) / 2 > _HOT  # which clears nearly every pixel
    if missing is not None:
        suspect &= ~missing
    places = xp.stack(xp.unravel_index(xp.flatnonzero(suspect), stable.shape))
    near, far = (stable[_pairs_around(places, steps, stable.shape, xp)].sum(0) / 2 for steps in (1, 2))
    leading_up = 1.2 * xp.maximum(near - far - 2, 0)  # as a real peak's slopes do
    places = places[:, (stable[tuple(places)] - near - leading_up > _HOT).all(0)]
    if not places.size:
        return None
    around = _pairs_around(places, 1, stable.shape, xp)
    beside = pixels[around].astype(float)
    if missing is not None:
        beside = xp.where(missing[around], np.nan, beside)
    beside = xp.sort(beside.reshape(2 * len(_LINES), -1), 0)  # NaN last. `nanmedian` takes far longer
    known = (~xp.isnan(beside)).sum(0)
    medians = xp.take_along_axis(beside, xp.stack([(known - 1) // 2, known // 2]), 0).mean(0)
    repaired = pixels.astype(np.result_type(pixels.dtype, np.float32))
    repaired[tuple(places)] = xp.where(known > 0, medians, pixels[tuple(places)])
    return repaired


def _pairs_around(places: Integers, steps: int, shape: Shape, xp: ArrayModule) -> tuple[Integers, ...]:
    """An index of (2, lines, places): the pixels so many steps to each side, mirrored at the edges."""
    moves = xp.asarray(steps + steps * np.stack([_LINES.T, -_LINES.T], 1)[..., None])
    rows, columns = (xp.pad(xp.arange(size), steps, "reflect") for size in shape[1:])
    return places[0], rows[places[1] + moves[0]], columns[places[2] + moves[1]]
