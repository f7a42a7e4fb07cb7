"""Where finished tiles wait."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sparsenb.geometry.tiling import Window, shape_of, tiles
from sparsenb.io.location import Location
from sparsenb.io.pixels import Array, Pixels, Shape, gridded, raw
from sparsenb.io.writer import Target
from sparsenb.support.atomic import replacing


@dataclass(frozen=True)
class TileStore:
    """An array that is written tile by tile, with one file for each finished tile.

    The file holds the tile's pixels, or is empty if they went to a `target`. No two tasks share a file, which
    network file systems would not keep intact.
    """

    folder: Path
    shape: Shape
    dtype: np.dtype
    tile: Shape
    target: Target | None = None

    def _name(self, core: Window) -> str:
        return "_".join(str(part.start // side) for part, side in zip(core, self.tile, strict=True))

    def pending(self) -> Iterator[Window]:
        # After a power cut, a file may be there and be short.
        sizes = {path.name: path.stat().st_size for path in self.folder.glob("[0-9]*")}
        item = 0 if self.target else self.dtype.itemsize
        cores = tiles(self.shape, self.tile)
        return (core for core in cores if sizes.get(self._name(core)) != item * math.prod(shape_of(core)))

    def save(self, core: Window, values: Array) -> None:
        self.folder.mkdir(exist_ok=True)
        marker = self.folder / self._name(core)
        if self.target:
            self.target.write(core, values)
            marker.touch()
            return
        with replacing(marker) as draft:
            draft.write_bytes(np.ascontiguousarray(values, self.dtype).data)

    def pixels(self) -> Pixels:
        if self.target:
            return self.target.pixels()

        def read_tile(index: Shape, window: Window) -> Array:
            sides = zip(index, self.tile, self.shape, strict=True)
            shape = tuple(min(side, size - at * side) for at, side, size in sides)
            return raw(Location.of(self.folder / "_".join(map(str, index))), 0, shape, self.dtype).read(
                window
            )

        return gridded(self.shape, self.dtype, self.tile, read_tile, (1,) * len(self.shape))
