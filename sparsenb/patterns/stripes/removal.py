"""Divides the stripes out of a band's planes."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from sparsenb.geometry.tiling import round_up
from sparsenb.kernels import Kernels
from sparsenb.kernels.cells import CELL
from sparsenb.patterns.correction import Margin, Slab
from sparsenb.patterns.stripes.evidence import EVIDENCE_REACH, RUN, evidence_of, run_means
from sparsenb.patterns.stripes.network import GRID, NETWORK_REACH, log_gains
from sparsenb.support.array_types import Array, ArrayModule, Doubles, Floats, Mask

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
        xp, result = slab.ops.xp, slab.as_floats()
        turn = (0, 1) if self.axis == "Y" else (1, 0)
        top, left = (slab.window[1 + axis].start for axis in turn)
        for index, plane in enumerate(result):
            pixels = plane.transpose(turn)
            missing = None if slab.missing is None else slab.missing[index].transpose(turn)
            if self.ceiling is not None:
                saturated = pixels == self.ceiling
                missing = saturated if missing is None else missing | saturated
            light = pixels - self.dark
            runs, known = run_means(light, missing, self.dim, xp)
            logs = self._log_gains(runs, known, top, left, slab.ops).clip(*_LOG_GAINS)
            _brighten(pixels, light, xp.expm1(-logs), known, missing, xp)
        return result

    def _log_gains(self, runs: Floats, known: Floats, top: int, left: int, ops: Kernels) -> Floats:
        """For each two runs. The network sees them straightened, on a grid that is anchored to the image."""
        xp, (rows, columns) = ops.xp, known.shape
        drift = self.tilt * (top + RUN * (np.arange(2 * rows) + 0.5))  # of a stripe, at each run
        first = (
            math.floor(left - drift.max() - 1) // GRID[1] * GRID[1]
            if self.tilt
            else left // GRID[1] * GRID[1]
        )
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
    total, weight = (
        sum(weights[:, tap, None] * each[:, tap : tap + width] for tap in range(4))
        for each in (values, known)
    )
    is_known = weight > 0.1
    return xp.where(is_known, total / weight, np.float32(0)), is_known.astype(np.float32)


def _brighten(
    pixels: Array, light: Array, lacking: Floats, known: Floats, missing: Mask | None, xp: ArrayModule
) -> None:
    """Add to each pixel its light times what is `lacking`, interpolated between the centres of cells."""
    steps = xp.pad((lacking[1:] - lacking[:-1]) * (known[1:] * known[:-1]), [(1, 1), (0, 0)])
    for row in range(CELL):
        place = (row + 0.5) / CELL - 0.5
        factor = lacking + np.float32(place) * (steps[:-1] if place < 0 else steps[1:])
        light[row::CELL] *= factor[: len(range(row, len(light), CELL))]
    if missing is not None:
        light[missing] = 0
    pixels += light
