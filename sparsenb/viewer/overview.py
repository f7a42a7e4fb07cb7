"""A view that is too wide to denoise: from the file's pyramid, or else from all pixels, tile by tile."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from sparsenb.files.marks import Marks, marks_in
from sparsenb.files.preview import Preview, Values
from sparsenb.geometry import tiling
from sparsenb.geometry.tiling import Window
from sparsenb.io.pixels import Pixels
from sparsenb.support.array_types import Array, Integers
from sparsenb.viewer.recent import Recent
from sparsenb.viewer.thinning import thinned

_TILE = 2048
_KEPT_BYTES = 2**26


class Reduced(NamedTuple):
    """Arrays of (bands, Y, X), but for the first two. Those of floats are NaN where nothing is read yet."""

    rows: Integers
    columns: Integers
    values: Values  # at those rows and columns
    shown: Values  # the mean of each block, or a pixel that stands out in it
    marks: Marks


class Progress(NamedTuple):
    window: Window
    reduced: Reduced
    share: float
    is_exact: bool  # and not a pyramid's means


class Overview:
    def __init__(self, preview: Preview) -> None:
        self._preview, self._recent = preview, Recent(_KEPT_BYTES)

    @cached_property
    def _levels(self) -> Sequence[Pixels]:
        return self._preview.image.smaller if self._preview.image else ()

    def fill(self, core: Window, bands: Sequence[int], scale: float) -> Iterator[Progress]:
        """The same arrays after each tile, with `scale` or more of the image's pixels along each."""
        preview, shape = self._preview, self._preview.job.shape
        step, x = 2 ** math.ceil(math.log2(max(scale, 1))), preview.plane_axes[1]
        fine_enough = [level for level in self._levels if shape[x] / level.shape[x] < 1.1 * step]
        level = fine_enough[-1] if fine_enough else None
        side = tiling.round_up(_TILE * (round(shape[x] / level.shape[x]) if level else 1), step)

        def in_plane(length: int) -> tuple[int, ...]:
            return preview.job.layout.from_canonical((length, length), 1)

        none = [0] * len(shape)
        window = tiling.grow(core, none, in_plane(step), shape)
        tiles = list(
            tiling.split(tiling.grow(core, none, in_plane(side), shape), in_plane(side), in_plane(side))
        )
        cells = self._cells(window, step)
        size = (len(bands), *tiling.shape_of(cells))
        unread, nowhere = np.full(size, np.nan, preview.job.result_dtype), np.zeros(size[1:], int)
        whole = Reduced(nowhere, nowhere.copy(), unread, unread.copy(), np.zeros(size, np.uint8))
        for done, tile in enumerate(tiles, 1):
            part = self._recent.get((tuple(bands), step), tile, partial(self._reduce, level, bands, step))
            own = self._cells(tile, step)
            common = tiling.shared(own, cells)
            arrays: Iterable[tuple[Array, Array]] = zip(whole, part, strict=True)
            for target, source in arrays:
                target[..., *tiling.within(common, cells)] = source[..., *tiling.within(common, own)]
            yield Progress(window, whole, done / len(tiles), level is None)

    def _cells(self, window: Window, step: int) -> Window:
        """A window's place in the reduced plane."""
        parts = (window[axis] for axis in self._preview.plane_axes)
        return tuple(slice(part.start // step, -(-part.stop // step)) for part in parts)

    def _reduce(self, level: Pixels | None, bands: Sequence[int], step: int, tile: Window) -> Reduced:
        preview = self._preview
        read = [self._read(level, preview.in_channel(tile, band)) for band in bands]
        values, marks = (np.stack(list(map(preview.plane_of, arrays))) for arrays in zip(*read, strict=True))
        counts = tiling.shape_of(self._cells(tile, step))
        chosen = thinned(np.where(marks, np.nan, values), values.shape[1:], counts)
        picked, means = values[:, chosen.rows, chosen.columns], np.array(chosen.means)
        places = (
            tile[axis].start + at * tiling.shape_of(tile)[axis] // size
            for axis, at, size in zip(preview.plane_axes, chosen[:2], values.shape[1:], strict=True)
        )
        shown = np.where(chosen.stands_out | np.isnan(means), picked, means)
        rows, columns = places
        return Reduced(rows, columns, picked, shown, marks[:, chosen.rows, chosen.columns])

    def _read(self, level: Pixels | None, window: Window) -> tuple[Values, Marks]:
        preview = self._preview
        if level is None:
            return preview.marked(preview.plan, window)
        scaled = []
        for part, size, full, letter in zip(
            window, level.shape, preview.job.shape, preview.job.axes, strict=True
        ):
            start = part.start * size // full
            scaled.append(
                slice(start, max(part.stop * size // full, start + 1) if letter in "YX" else start + 1)
            )
        pixels = level.read(tuple(scaled))
        return pixels.astype(preview.job.result_dtype), marks_in(preview.plan, pixels, window)
