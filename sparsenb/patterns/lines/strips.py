"""Planes as strips of 8 rows. A strip's mean has all of each column's offset, and little of the noise."""

from typing import NamedTuple

import numpy as np

from sparsenb.kernels.cells import CELL
from sparsenb.patterns.lines.haar import box_sums, padded, sides
from sparsenb.support.array_types import Array, ArrayModule, Floats, Mask

_GRAIN_WIDTH = 16  # columns over which a place's noise is measured
_LIT = 3  # standard deviations


class Strips(NamedTuple):
    """(planes, strips, X) values, and the variance of their noise. Where that is infinite, they are 0."""

    values: Floats
    noise: Floats

    def split(self, gap: int, xp: ArrayModule) -> tuple["Strips", "Strips"]:
        """One step of `details_of`: the means, and the details. Beside a hole, one side stands for both."""
        left, right = sides(self.values, gap, xp)
        left_noise, right_noise = sides(self.noise, gap, xp, np.inf)
        noise, total = (left_noise + right_noise) / 4, left + right
        both = noise < np.inf
        means = Strips(
            xp.where(both, total / 2, total), xp.where(both, noise, xp.minimum(left_noise, right_noise))
        )
        return means, Strips((right - left) / 2 * both, noise)

    def logarithm(self, sigma: float, xp: ArrayModule) -> "Strips":
        """In units of the gains' `sigma`. Places that are dark within their noise show no gain."""
        is_lit = self.values > _LIT * xp.sqrt(self.noise)
        relative = xp.where(is_lit, self.values * sigma, np.float32(1))
        return Strips(
            xp.log(relative) / sigma, xp.where(is_lit, self.noise / relative**2, np.float32(np.inf))
        )

    def with_margin(self, width: int, xp: ArrayModule) -> "Strips":
        return Strips(padded(self.values, width, width, xp), padded(self.noise, width, width, xp, np.inf))


def strips_of(values: Floats, valid: Mask, xp: ArrayModule) -> Strips:
    """Of (planes, Y, X) values that are 0 where not valid. Each place's own grain gives its noise."""
    rows, known = rows_of(values, xp), rows_of(valid, xp)
    count = sum(row.astype(np.float32) for row in known)
    means = sum(rows) / xp.maximum(count, 1)

    # Steps along Y, and the steps of those along X, hold no offset of any row or column.
    energy, samples, moves = xp.zeros_like(means), xp.zeros_like(means), xp.zeros(means.shape, bool)
    for y in range(0, CELL, 2):
        step, is_known = rows[y + 1] - rows[y], known[y + 1] & known[y]
        moves |= (step != 0) | ~is_known
        grain, is_known = step[..., 1:] - step[..., :-1], is_known[..., 1:] & is_known[..., :-1]
        energy[..., 1:] += grain * grain * is_known
        samples[..., 1:] += is_known
    # One more sample, as loud as the offsets, keeps a place with few from counting as free of noise.
    variance = (box_sums(energy, _GRAIN_WIDTH, xp) / 4 + 1) / (box_sums(samples, _GRAIN_WIDTH, xp) + 1)

    # Neighbours that are clipped to one value show no offset, and must not be given one.
    stuck = ~moves[..., 1:] & ~moves[..., :-1] & (means[..., 1:] == means[..., :-1])
    shows = (count > 0) & ~padded(stuck, 1, 0, xp) & ~padded(stuck, 0, 1, xp)
    return Strips(means * shows, xp.where(shows, variance / xp.maximum(count, 1), np.float32(np.inf)))


def rows_of(values: Array, xp: ArrayModule) -> list[Array]:
    """The first row of each strip, the second, and so on. Zeros complete the last strip."""
    if short := -values.shape[1] % CELL:
        values = xp.pad(values, [(0, 0), (0, short), (0, 0)])
    return [values[:, y::CELL] for y in range(CELL)]
