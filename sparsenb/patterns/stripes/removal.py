"""Divides the stripes out of a band's planes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from sparsenb.geometry.tiling import Window, round_up
from sparsenb.kernels import Kernels
from sparsenb.kernels.cells import CELL
from sparsenb.patterns.correction import Margin, Slab, corrected_dtype
from sparsenb.patterns.stripes.evidence import EVIDENCE_REACH, RUN, evidence_of, run_means
from sparsenb.patterns.stripes.network import GRID, NETWORK_REACH, log_gains
from sparsenb.support.array_types import Array, ArrayModule, Doubles, Floats

MOST_TILT = math.tan(math.radians(4))
_ALONG = CELL * (NETWORK_REACH[0] + 1)
_ACROSS = round_up(NETWORK_REACH[1] + EVIDENCE_REACH + math.ceil(MOST_TILT * _ALONG) + 6, CELL)
_LOG_GAINS = (-2.5, 1.0)  # beyond those that the network has seen
_CUBIC = np.array([[0, 2, 0, 0], [-1, 0, 1, 0], [2, -5, 4, -1], [-1, 3, -3, 1]]) / 2  # Catmull and Rom's


def stripes_reach(axis: str) -> Margin:
    return (_ALONG, _ACROSS) if axis == "Y" else (_ACROSS, _ALONG)


@dataclass(frozen=True)
class Stripes:
    """A `Correction`."""

    name: ClassVar[str] = "stripes"
    axis: str  # that they run along
    tilt: float  # pixels across for each pixel along
    dark: float  # the value of a pixel with no light
    dim: float  # above `dark`, the light that is too faint to tell its ratios
    ceiling: float | None  # the value of saturated pixels, which stay

    def __str__(self) -> str:
        off = f", {abs(math.degrees(math.atan(self.tilt))):.1f}° off it," if self.tilt else ""
        return f"stripes along {self.axis}{off}"

    @property
    def reach(self) -> Margin:
        return stripes_reach(self.axis)

    def corrected(self, slab: Slab) -> Array:
        result = slab.as_floats()
        for plane, pixels in enumerate(result):
            self.brighten(pixels, self.lacking(slab, plane), slab.ops.xp)
        return result

    def lacking(self, slab: Slab, plane: int) -> Floats:
        """The light that stripes take from one plane, over what they leave; NaN where no pixel tells.

        It has one value for each 8 pixels along the stripes, and one more before and after them.
        """
        xp, pixels = slab.ops.xp, self._turned(slab.pixels[plane])
        missing = None if slab.missing is None else self._turned(slab.missing[plane])
        if self.ceiling is not None:
            missing = pixels == self.ceiling if missing is None else missing | (pixels == self.ceiling)
        light = xp.subtract(pixels, self.dark, dtype=corrected_dtype(pixels.dtype))
        top, left = (part.start for part in slab.window[1:][:: 1 if self.axis == "Y" else -1])
        runs, known = run_means(light, missing, self.dim, xp)
        logs = self._log_gains(runs, known, top, left, slab.ops).clip(*_LOG_GAINS)
        lacking = xp.where(known, xp.expm1(-logs), np.float32("nan"))
        return self._turned(xp.pad(lacking, [(1, 1), (0, 0)], constant_values=np.nan))

    def place_of(self, area: Sequence[slice]) -> Window:
        """Where a (Y, X) window that starts on a cell's corner lies in what is `lacking`."""
        return tuple(
            slice(part.start // CELL, -(-part.stop // CELL) + 2) if axis == self.axis else part
            for axis, part in zip("YX", area, strict=True)
        )

    def brighten(self, pixels: Array, lacking: Floats, xp: ArrayModule) -> None:
        """In place, in (Y, X) floats. What is `lacking` is interpolated between the centres of its pixels."""
        pixels, lacking = self._turned(pixels), self._turned(lacking)
        steps = lacking[1:] - lacking[:-1]
        steps, lacking = (xp.where(xp.isnan(each), np.float32(0), each) for each in (steps, lacking[1:-1]))
        for row in range(CELL):
            place, part = (row + 0.5) / CELL - 0.5, pixels[row::CELL]
            factor = lacking + np.float32(place) * (steps[:-1] if place < 0 else steps[1:])
            more = (part - self.dark) * factor[: len(part)]
            part += more if self.ceiling is None else xp.where(part == self.ceiling, 0, more)

    def _turned(self, plane: Array) -> Array:
        return plane if self.axis == "Y" else plane.T

    def _log_gains(self, runs: Floats, known: Floats, top: int, left: int, ops: Kernels) -> Floats:
        """For each two runs. The network sees them straightened, on a grid that is anchored to the image."""
        xp, (rows, columns) = ops.xp, known.shape
        drift = self.tilt * (top + RUN * (np.arange(2 * rows) + 0.5))  # of a stripe, at each run
        first = (math.floor(left - drift.max()) - 1 - EVIDENCE_REACH) // GRID[1] * GRID[1]
        width = round_up(math.ceil(left + columns - drift.min()) - first + 1, GRID[1]) + GRID[1]
        above = top // CELL % GRID[0]
        below = -(above + rows) % GRID[0] + GRID[0]
        runs, seen = _moved(runs, known.repeat(2, 0), drift, first - left, width, xp)
        seen = seen[::2] * seen[1::2]
        runs, seen = xp.pad(runs, [(2 * above, 2 * below), (0, 0)]), xp.pad(seen, [(above, below), (0, 0)])
        logs = log_gains(evidence_of(runs, seen, xp), ops)[above : above + rows]
        back = -(drift[::2] + drift[1::2]) / 2
        return _moved(logs, seen[above : above + rows], back, left - first, columns, xp)[0]


def _moved(
    values: Floats, known: Floats, shifts: Doubles, start: int, width: int, xp: ArrayModule
) -> tuple[Floats, Floats]:
    """Each row and what is known of it, at `width` columns from `start` plus its shift."""
    whole = np.floor(shifts)
    origins = whole.astype(int) + start - 1
    margins = max(-int(origins.min()), 0), max(int(origins.max()) + width + 3 - values.shape[1], 0)
    values, known = (xp.pad(each, [(0, 0), margins]) for each in (values * known, known))
    if not shifts.any():
        part = np.s_[:, margins[0] + start : margins[0] + start + width]
        return values[part], known[part]
    places = xp.asarray(origins + margins[0] + values.shape[1] * np.arange(len(values)))[:, None] + xp.arange(
        width + 3
    )
    values, known = values.ravel()[places], known.ravel()[places]
    fraction = (shifts - whole)[:, None]
    weights = xp.asarray(
        ((_CUBIC[3] * fraction + _CUBIC[2]) * fraction + _CUBIC[1]) * fraction + _CUBIC[0], np.float32
    )

    def interpolated(rows: Floats) -> Array:
        return sum(weights[:, tap, None] * rows[:, tap : tap + width] for tap in range(4))

    total, weight = interpolated(values), interpolated(known)
    is_known = weight > 0.1
    return xp.where(is_known, total / weight.clip(0.1, None), np.float32(0)), is_known.astype(np.float32)
