"""The pixels of one band that a plan has read."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsenb.noise.channel import MAX_COPIES
from sparsenb.support.quantiles import median

_ENOUGH = 2**14  # pixels for a median or a count of distinct values
_MEDIAN_STEP = 0.954  # between two values of unit noise
_FEWEST_RUNS, _LONGEST_RUN = 24, 2 * MAX_COPIES - 1
_CUT_SHORT, _USUAL_RUNS, _IN_LINE = 0.12, 0.4, 0.6  # shares of the runs


@dataclass(frozen=True)
class Sample:
    """(windows, Y, X) pixels, which of them are missing (None if none), and each window's global (y, x).

    `residue`, if given, is the pixels with their scene cancelled and their noise at its full strength.
    """

    pixels: NDArray[Any]
    missing: NDArray[np.bool_] | None
    corners: NDArray[np.intp]
    residue: NDArray[np.float64] | None = None

    @cached_property
    def valid(self) -> NDArray[np.bool_]:
        return np.ones(self.pixels.shape, bool) if self.missing is None else ~self.missing

    @cached_property
    def values(self) -> NDArray[Any]:
        """The valid pixels."""
        return self.pixels.reshape(-1) if self.missing is None else self.pixels[self.valid]

    @cached_property
    def sorted_few(self) -> NDArray[np.float64]:
        few = self.values[:: len(self.values) // _ENOUGH | 1]
        few = few.astype(np.float32 if np.can_cast(few.dtype, np.float32) else float)  # which sorts faster
        few.sort()
        return few.astype(float, copy=False)

    @cached_property
    def histogram(self) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
        """The distinct values among the `sorted_few`, and how often each occurs."""
        few = self.sorted_few
        is_edge = np.ones(len(few) + 1, bool)
        is_edge[1:-1] = few[1:] != few[:-1]
        (edges,) = is_edge.nonzero()
        return few[edges[:-1]], edges[1:] - edges[:-1]

    @cached_property
    def extremes(self) -> tuple[float, float]:
        """The least and the greatest of the `values`, of which there must be some."""
        return float(self.values.min()), float(self.values.max())

    @property
    def ceiling(self) -> float | None:
        """The greatest value, if pixels pile up at it as they do where a sensor saturates."""
        few = self.sorted_few
        return float(few[-1]) if len(few) > 100 and few[-1] == few[-10 - len(few) // 500] else None

    @property
    def roughness(self) -> float:
        """The sigma that noise would need to explain the usual difference between neighbours."""
        is_short = self.pixels.dtype.kind in "iu" and self.pixels.itemsize <= 2  # so float32 is exact
        steps = abs(np.diff(self.pixels.astype(np.float32 if is_short else float)))
        steps = steps.ravel() if self.missing is None else steps[self.valid[..., 1:] & self.valid[..., :-1]]
        if not len(steps):
            return 1.0
        return float(np.clip(float(median(steps)) / _MEDIAN_STEP or steps.mean(dtype=float), 1e-100, 1e100))

    @property
    def spread(self) -> float:
        """The range of most values, or of the `sorted_few` if most are the same."""
        return self.quantile(0.9) - self.quantile(0.1) or self.quantile(1) - self.quantile(0)

    def quantile(self, share: float) -> float:
        """One of the valid pixels, or 0 if there is none."""
        return float(self.sorted_few[int(share * (len(self.sorted_few) - 1))]) if len(self.values) else 0.0


def scaled(pixels: NDArray[Any], origin: float, unit: float, farthest: float) -> NDArray[np.float32]:
    """`(pixels - origin) / unit` in C order, clipped at `farthest` either way. `unit` is a power of two."""
    is_single = np.can_cast(pixels.dtype, np.float32) and 1e-20 < unit < 1e20
    values = np.subtract(pixels, origin, dtype=np.float32 if is_single else float, order="C")
    values *= values.dtype.type(1 / unit)
    return values.clip(-farthest, farthest, out=values).astype(np.float32, copy=False)


def before_enlarging(sample: Sample) -> tuple[Sample, tuple[int, ...]]:
    """If each pixel was copied into a small rectangle, the original pixels and `ChannelNoise.replication`."""
    (tall, top), (wide, left) = (_copies_along(sample, axis) for axis in (1, 2))
    if tall == wide == 1:
        return sample, ()
    _, height, width = sample.pixels.shape
    picks = np.s_[: height // tall * tall : tall, : width // wide * wide : wide]
    missing = None if sample.missing is None else sample.missing[:, *picks]
    return Sample(sample.pixels[:, *picks], missing, sample.corners), (tall, wide, top, left)


def _copies_along(sample: Sample, axis: int) -> tuple[int, int]:
    """The shortest usual run of equal values, and where one starts.

    A nearest-neighbour reprojection makes runs of two lengths, and cuts a few short since it turns the grid.
    """
    pixels, valid = (array.swapaxes(axis, 2) for array in (sample.pixels, sample.valid))

    def changes_in(lines: slice) -> NDArray[np.bool_]:
        values, known = pixels[:, lines], valid[:, lines]
        changes = values[..., 1:] != values[..., :-1]
        return changes if sample.missing is None else changes & known[..., 1:] & known[..., :-1]

    changes = changes_in(np.s_[:-3:7])
    if np.count_nonzero(changes) >= 0.6 * np.count_nonzero(valid[:, :-3:7]):  # nearly every image leaves here
        return 1, 0
    window, line, place = np.nonzero(changes)
    starts = sample.corners[window, axis - 1] + place + 1
    distinct = np.unique(starts)
    spacing = int(np.gcd.reduce(np.diff(distinct))) if len(distinct) >= 8 else 1
    if 1 < spacing <= MAX_COPIES:  # even copies show so in sparse counts too
        return spacing, int(distinct[0]) % spacing
    # The contours of a smooth image with few levels wander from line to line, and the edges of copies do not.
    if (changes & changes_in(np.s_[3::7])).sum() < _IN_LINE * changes.sum():
        return 1, 0
    runs = np.diff(place)[(np.diff(line) == 0) & (np.diff(window) == 0)]
    if len(runs) < _FEWEST_RUNS:
        return 1, 0
    shortest = int(np.quantile(runs, _CUT_SHORT, method="lower"))
    if not 1 < shortest <= _LONGEST_RUN or np.mean((runs == shortest) | (runs == shortest + 1)) < _USUAL_RUNS:
        return 1, 0
    spacing = min(shortest, MAX_COPIES)
    return spacing, int(np.bincount(starts % spacing).argmax())
