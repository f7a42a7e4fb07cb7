"""Finds the pixels that are hot or dead in every frame.

Light always spills into a pixel's neighbours, and a fault does not. The frames' mean shows even a little.
"""

import numpy as np

from sparsenb.noise.frame_sums import FrameSums
from sparsenb.patterns.fixed.grain import Grain
from sparsenb.support.array_types import Floats, Integers, Mask

_DOWN, _ACROSS = np.delete(np.indices((5, 5)).reshape(2, -1) - 2, 12, 1)
_DISTANCE = np.hypot(_DOWN, _ACROSS)
_BESIDE, _TOUCHING, _BEYOND = _DISTANCE == 1, _DISTANCE < 2, _DISTANCE == 2

_STANDS_OUT = 6.0  # sigmas of the mean
# Shares of a pixel's height. A spot of s.d. 0.6 px spills 0.25 or more, and one of 0.4 px 0.04.
_MOST_SPILL, _NO_SPILL = 0.125, 0.03
_CLEAR = 0.4  # by which it must top all its neighbours but one
_FEWEST_SURE, _SURE_SHARE = 4, 0.1
_MOST_BAD = 0.02  # of all pixels. More are a scene


def bad_pixels(sums: FrameSums, mean: Floats, grain: Grain) -> Mask | None:
    """`mean` is that of the sums, with NaN where it is unknown.

    A lone pixel amid flat ones is surely bad. If the sensor has some such, then those amid detail count too.
    """
    rows, columns = _peaks(mean, _STANDS_OUT * float(grain.total.min()) ** 0.5)
    around = _around(mean, rows, columns)
    surrounded = np.isfinite(around[:, _BESIDE]).sum(1) >= 2
    if not surrounded.any():
        return None
    rows, columns, around = rows[surrounded], columns[surrounded], around[surrounded]
    ground = _middle(around[:, _BESIDE])
    rise = mean[rows, columns] - ground
    height = abs(rise)
    around = np.nan_to_num(around - ground[:, None]) * np.sign(rise)[:, None]

    variances = _around(sums.squares, rows, columns)[:, _BESIDE] / sums.count[rows, columns, None]
    own_variance = sums.squares[rows, columns] / sums.count[rows, columns]
    always = own_variance - np.fmax.reduce(variances, 1) < height**2 / 2
    noise = np.sqrt(
        np.maximum(np.interp(ground, grain.brightness, grain.total), _middle(variances) / sums.count.max())
    )
    spill = -_middle(around[:, _BEYOND])
    *_, second, highest = np.sort(around[:, _TOUCHING], 1).T
    likely = always & (height > _STANDS_OUT * noise) & (spill < _MOST_SPILL * height)
    likely &= second < (1 - _CLEAR) * height
    # Two bad pixels may touch, but the end of a thin line is not one.
    partner = np.flatnonzero(_TOUCHING)[around[:, _TOUCHING].argmax(1)]
    places = rows * mean.shape[1] + columns
    has_partner = np.isin(places + _DOWN[partner] * mean.shape[1] + _ACROSS[partner], places[likely])
    likely &= has_partner | (highest < (1 - _CLEAR) * height)

    sure = likely & (abs(around[:, _DISTANCE <= 2]).max(1) < np.maximum(_NO_SPILL * height, 3.5 * noise))
    sure &= spill < np.maximum(_NO_SPILL * height, noise)
    chosen = sure
    if np.count_nonzero(sure) >= _FEWEST_SURE:
        as_high = likely & (height > np.quantile(height[sure], 0.1) / 2)
        if np.count_nonzero(sure) >= _SURE_SHARE * np.count_nonzero(as_high):
            chosen = sure | as_high
    if not 0 < np.count_nonzero(chosen) <= _MOST_BAD * mean.size:
        return None
    bad = np.zeros(mean.shape, bool)
    bad[rows[chosen], columns[chosen]] = True
    return bad


def _peaks(mean: Floats, least: float) -> tuple[Integers, Integers]:
    """The pixels that lie well above, or below, the lines through them. Missing neighbours do not count."""
    padded, (height, width) = np.pad(mean, 1, "reflect"), mean.shape
    lowest, highest = np.full((2, height, width), np.nan, np.float32)
    for y, x in ((0, 1), (1, 0), (0, 0), (0, 2)):
        sides = padded[y : y + height, x : x + width] + padded[2 - y :, 2 - x :][:height, :width]
        np.fmin(lowest, sides, out=lowest)
        np.fmax(highest, sides, out=highest)
    # The pixel must lie further outside the lines' levels than about half their range.
    outside = abs(4 * mean - (lowest + highest)) - 1.5 * (highest - lowest)
    rows, columns = np.nonzero(outside > least)
    return rows, columns


def _around(values: Floats, rows: Integers, columns: Integers) -> Floats:
    """Each pixel's 24 neighbours, with NaN beyond the edges."""
    y, x = rows[:, None] + _DOWN, columns[:, None] + _ACROSS
    inside = (y >= 0) & (y < values.shape[0]) & (x >= 0) & (x < values.shape[1])
    return np.where(inside, values[y * inside, x * inside], np.float32(np.nan))


def _middle(values: Floats) -> Floats:
    """The median of each row's known values. NumPy's `nanmedian` is ten times slower."""
    ordered, count = np.sort(values, 1), np.isfinite(values).sum(1)
    each = np.arange(len(values))
    return (ordered[each, (count - 1) // 2] + ordered[each, count // 2]) / 2
