"""Finds the pixels that are hot or dead in every frame.

Light always spills into a pixel's neighbours, and a fault does not. The frames' mean shows even a little.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sparsenb.noise.frame_sums import FrameSums
from sparsenb.patterns.fixed.grain import Grain
from sparsenb.patterns.neighbours import ACROSS, DISTANCE, DOWN, places_around
from sparsenb.support.array_types import Doubles, Floats, Integers, Mask

_BESIDE, _TOUCHING, _NEXT, _OUTER = DISTANCE == 1, DISTANCE < 2, DISTANCE == 2, DISTANCE >= 2

# In sigmas of the mean: the least height of a likely bad pixel, of a sure one, and of a lone one.
_STANDS_OUT, _PLAINLY, _ALONE = 6.0, 8.0, 12.0
# Shares of a peak's height. A spot of s.d. 0.6 px spills 0.25 or more, and one of 0.4 px 0.04.
_BEADS_SPILL, _MOST_SPILL, _NO_SPILL = 0.2, 0.125, 0.03
_FLAT, _LEVEL = 0.06, 0.12  # by which the ground around a point scatters, and any one neighbour differs
_HIGHEST_NEIGHBOUR = 0.6
_ALIKE = 1.25  # a pixel's variance over its neighbours'
FEWEST_SURE, _SURE_SHARE = 4, 0.1
_MOST_BAD = 0.02  # of all pixels. More are a scene


@dataclass(frozen=True)
class _Peaks:
    """Pixels that stand out of every frame, either way. `around` is turned so that each is a height."""

    places: Integers  # in the flattened plane
    neighbours: Integers
    height: Floats  # above the four pixels beside it
    around: Floats  # (peaks, 24), above those too, and without the ground's slope
    noise: Doubles

    @classmethod
    def of(cls, sums: FrameSums, mean: Floats, grain: Grain) -> Self:
        places = _standing_out(mean, _STANDS_OUT * float(grain.total.min()) ** 0.5)
        rows, columns = places_around(places // mean.shape[1], places % mean.shape[1], mean.shape)
        neighbours = (rows * mean.shape[1] + columns).T
        around = np.where(neighbours == places[:, None], np.float32(np.nan), mean.take(neighbours))
        ground = _middle(around[:, _BESIDE])
        rise = mean.take(places) - ground
        own, beside = (sums.squares.take(at) / sums.count.take(at) for at in (places, neighbours[:, _BESIDE]))
        usual = _middle(beside)
        # What shows in only some frames varies by as much as it adds to the mean.
        kept = (own - _ALIKE * usual < rise**2 / 2) & (np.isfinite(around[:, _BESIDE]).sum(1) > 1)
        variance = np.fmax(np.interp(ground, grain.brightness, grain.total), usual / sums.count.max())
        around = np.nan_to_num(around - ground[:, None]) * np.sign(rise)[:, None]
        for steps in (DOWN, ACROSS):
            slope = (around * steps)[:, _OUTER].sum(1, keepdims=True) / (steps**2)[_OUTER].sum()
            around -= slope * steps
        return cls(places[kept], neighbours[kept], abs(rise[kept]), around[kept], np.sqrt(variance[kept]))

    def sure(self) -> Mask:
        """The points on flat ground that spill nothing; none, if the others show optics that are as sharp."""
        height, noise, outer = self.height, self.noise, self.around[:, _OUTER]
        inner, roughness = self.around - np.median(outer, 1, keepdims=True), outer.std(1)
        spill = inner[:, _BESIDE].mean(1)
        # The multiples of the noise are those that nine bad pixels in ten, or more, stay within.
        points = (height > _PLAINLY * noise) & (spill < _BEADS_SPILL * height)
        points &= roughness < np.maximum(_FLAT * height, 1.4 * noise)
        spills = abs(spill) > np.maximum(_NO_SPILL * height, 1.2 * np.maximum(noise, roughness))
        sure = points & ~spills & (abs(inner[:, _TOUCHING]).max(1) < np.maximum(_LEVEL * height, 3.3 * noise))
        # Uneven ground looks like a spill as often as like its opposite.
        by_optics = np.sign(spill)[points & spills].sum()
        return sure & (by_optics <= points.sum() / 3 < sure.sum())

    def likely(self) -> Mask:
        """Those that are sharper than a bead, on any ground."""
        height, touching = self.height, self.around[:, _TOUCHING]
        *_, second, highest = np.sort(touching, 1).T
        likely = (height > _STANDS_OUT * self.noise) & (second < _HIGHEST_NEIGHBOUR * height)
        most_spill = np.maximum(_BEADS_SPILL * height - self.noise, _MOST_SPILL * height)
        likely &= -_middle(self.around[:, _NEXT]) < most_spill
        # Two bad pixels may touch, but the end of a thin line is not one.
        partner = self.neighbours[:, _TOUCHING][np.arange(len(height)), touching.argmax(1)]
        return likely & (np.isin(partner, self.places[likely]) | (highest < _HIGHEST_NEIGHBOUR * height))


def bad_pixels(sums: FrameSums, mean: Floats, grain: Grain) -> Mask | None:
    """`mean` is that of the sums, with NaN where it is unknown.

    If some pixels are surely bad, then the likely ones of about their height count too.
    """
    peaks = _Peaks.of(sums, mean, grain)
    chosen = peaks.sure()
    if chosen.sum() >= FEWEST_SURE:
        as_high = peaks.likely() & (peaks.height > np.quantile(peaks.height[chosen], 0.1) / 2)
        if chosen.sum() >= _SURE_SHARE * as_high.sum():
            chosen |= as_high
    else:
        chosen &= peaks.height > _ALONE * peaks.noise
    if not 0 < chosen.sum() <= _MOST_BAD * mean.size:
        return None
    bad = np.zeros(mean.shape, bool)
    bad.put(peaks.places[chosen], True)
    return bad


def _standing_out(mean: Floats, least: float) -> Integers:
    """The pixels that lie well above, or below, all four lines through them. Broken lines do not count."""
    padded, (height, width) = np.pad(mean, 1, "reflect"), mean.shape
    lowest, highest = np.full((2, height, width), np.nan, np.float32)
    for y, x in ((0, 1), (1, 0), (0, 0), (0, 2)):
        sides = padded[y : y + height, x : x + width] + padded[2 - y :, 2 - x :][:height, :width]
        np.fmin(lowest, sides, out=lowest)
        np.fmax(highest, sides, out=highest)
    # Four times the height above the nearest line, less about the range of the lines.
    outside = abs(4 * mean - (lowest + highest)) - 1.5 * (highest - lowest)
    return np.flatnonzero(outside > 2 * least)


def _middle(values: Floats) -> Floats:
    """The median of each row's known values. NumPy's `nanmedian` is ten times slower."""
    ordered, count = np.sort(values, 1), np.isfinite(values).sum(1)
    each = np.arange(len(values))
    return (ordered[each, (count - 1) // 2] + ordered[each, count // 2]) / 2
