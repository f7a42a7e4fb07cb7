"""Finds the pixels that hold no measurement."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from sparsenb.kernels.cells import CELL, cell_view, nearby
from sparsenb.noise.channel import ChannelNoise
from sparsenb.support.array_types import Array, ArrayModule, Mask

_PROBES = (5, 3), (2, 6), (7, 1), (4, 7)  # places in a cell. Small counts are often equal by chance
_GROWTH = 2  # cells
FILL_REACH = CELL * (1 + _GROWTH)
_SCATTERED = 0.05  # borders with a value, per other pixel, above which that value is part of the noise
LINE = FILL_REACH + 1  # pixels
_FEW_LOOKS = 2.5
_DARKEST_DECIBELS = (-200, -20)  # where software puts a power of zero


@dataclass(frozen=True)
class MissingRule:
    """What counts as missing in one band, beyond NaN, infinity and masks."""

    values: tuple[float, ...] = ()  # missing wherever they occur
    guess_fill: bool = False  # squares of one value are fill, with that value's pixels nearby...
    never_fill: tuple[float, ...] = ()  # ...unless it is one of these, as zero is among sparse counts
    in_lines: tuple[float, ...] = ()  # fill only along a row or column of it, and data elsewhere

    def find(self, pixels: Array, mask: Mask | None, xp: ArrayModule) -> Any:
        """True where a (planes, Y, X) window is missing, or None. It starts on a cell's corner."""
        found = [equal_to(pixels, value) for value in self.values]
        if mask is not None:
            found.append(mask)
        if pixels.dtype.kind == "f" and not xp.isfinite(pixels).all():
            found.append(~xp.isfinite(pixels))
        if self.guess_fill:
            found.append(_fill_in(pixels, self.never_fill + self.in_lines, xp))
            found += (_lines_of(pixels, value, axis) for value in self.in_lines for axis in (1, 2))
        missing = None
        for more in found:
            if more is not None and more.any():
                missing = more if missing is None else missing | more
        return missing

    def under(self, noise: ChannelNoise, nodata: float | None) -> Self:
        """Radar's darkest pixels can equal the fill beside its swath, but only fill runs on in lines."""
        if noise.looks is None or not self.guess_fill:
            return self
        reaches_zero = noise.floor > 0 or noise.looks < _FEW_LOOKS
        darkest, brightest = _DARKEST_DECIBELS if noise.scale == "db" else (0, 0)
        guessed = [value for value in self.values if value != nodata and darkest <= value <= brightest]
        freed = guessed if reaches_zero else []
        values = tuple(value for value in self.values if value not in freed)
        in_lines = tuple(sorted({0.0, *self.never_fill, *freed} - set(values)))
        return replace(self, values=values, never_fill=(), in_lines=in_lines)


def equal_to(pixels: Array, value: float) -> Any:
    """Compares in the pixels' own precision, since a nodata tag may be written with more or fewer digits."""
    with np.errstate(over="ignore"):
        return pixels == (pixels.dtype.type(value) if pixels.dtype.kind == "f" else value)


def _lines_of(pixels: Array, value: float, axis: int) -> Any:
    """The pixels in runs of `LINE` or more of one value along an axis, or None."""
    starts, length, steps = equal_to(pixels, value).swapaxes(axis, 2), 1, []
    found = starts
    while length < LINE and starts.any():
        steps.append(step := min(length, LINE - length))
        starts, length = starts[..., :-step] & starts[..., step:], length + step
    if not starts.any():
        return None
    found[...] = False
    found[..., : starts.shape[2]] = starts
    for step in steps:
        found[..., step:] = found[..., step:] | found[..., :-step]
    return found.swapaxes(axis, 2)


def _fill_in(pixels: Array, never_fill: tuple[float, ...], xp: ArrayModule) -> Any:
    _, height, width = pixels.shape
    rows, columns = height // CELL * CELL, width // CELL * CELL

    def seeds(flat: Mask) -> Any:
        """The first of each 2×2 flat cells that share a value."""
        pairs = flat[:, :-1] & flat[:, 1:] & (corner[:, :-1] == corner[:, 1:])
        return pairs[..., :-1] & pairs[..., 1:] & (corner[:, :-1, :-1] == corner[:, :-1, 1:])

    corner = pixels[:, :rows:CELL, :columns:CELL].copy()
    flat = xp.ones(corner.shape, bool)
    for value in never_fill:
        flat &= corner != value
    for y, x in _PROBES:
        flat &= corner == pixels[:, y:rows:CELL, x:columns:CELL]
        if not seeds(flat).any():  # noisy data leaves here, having read a few of its pixels
            return None
    flat &= (cell_view(pixels[:, :rows, :columns]) == corner[:, :, None, :, None]).all((2, 4))
    seeded, grid = seeds(flat), (len(pixels), -(-height // CELL), -(-width // CELL))
    values = xp.full(grid, np.nan)
    for y, x in np.ndindex(2, 2):
        part = values[:, y : y + seeded.shape[1], x : x + seeded.shape[2]]
        part[seeded] = corner[:, :-1, :-1][seeded]
    found = xp.zeros(pixels.shape, bool)
    lowest, highest = (nearby(values, _GROWTH, pick, xp) for pick in (xp.fmin, xp.fmax))
    for candidates in (
        (lowest,) if xp.array_equal(lowest, highest, equal_nan=True) else (lowest, highest, values)
    ):
        across = candidates.repeat(CELL, 2)[..., :width]
        for y in range(CELL):
            found[:, y::CELL] |= pixels[:, y::CELL] == across[:, : len(range(y, height, CELL))]
    return found


def guess_rule(windows: np.ndarray, masks: np.ndarray, rule: MissingRule) -> MissingRule:
    """Extend `rule` from a (windows, Y, X) sample: tell fill from true zeros, and name its value."""
    declared = rule.find(windows, masks, np)
    present = windows if declared is None else windows[~declared]
    if not present.size:
        return MissingRule(rule.values, True)
    fill, never_fill, values = _fill_in(windows, (), np), [], list(rule.values)
    for extreme in {present.min().item(), present.max().item()}:
        there = windows == extreme
        count = np.count_nonzero(there)
        others = present.size - count
        many = _SCATTERED * others
        if 2 * count > many and np.count_nonzero(there[..., 1:] != there[..., :-1]) > many:  # borders
            never_fill.append(extreme)
        elif fill is not None and others and (there & fill).any():
            values.append(extreme)
    return MissingRule(tuple(values), True, tuple(never_fill))
