"""Where finished tiles wait."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from sparsenb.errors import SparsenbError
from sparsenb.geometry.tiling import Window, tiles, whole
from sparsenb.io.output_path import OutputPath
from sparsenb.io.pixels import Array, Pixels, gridded, raw
from sparsenb.io.writer import Target
from sparsenb.support.array_types import Shape

VANISHED = "some of the output's files vanished during the run: run the same command again"

_CHECKSUM_BYTES = 8


@dataclass(frozen=True)
class TileStore:
    """An array that is written tile by tile, with one file for each finished tile.

    The file holds the tile's pixels, unless they went to a `target`, and then their checksum. No two tasks
    share a file, which network file systems would not keep intact.
    """

    folder: OutputPath
    shape: Shape
    dtype: np.dtype
    tile: Shape
    target: Target | None = None

    def _name(self, core: Window) -> str:
        return "_".join(str(part.start // side) for part, side in zip(core, self.tile, strict=True))

    def cores(self, *, finished: bool) -> list[Window]:
        """Those that have their file, or those that lack it."""
        names = set(self.folder.names())
        return [core for core in tiles(self.shape, self.tile) if (self._name(core) in names) == finished]

    def save(self, core: Window, values: Array) -> None:
        values = np.ascontiguousarray(values, self.dtype)
        if self.target:
            self.target.write(core, values)
        pixels = b"" if self.target else values.reshape(-1).view(np.uint8).data
        (self.folder / self._name(core)).write(pixels, _checksum(values))

    def forget_if_damaged(self, core: Window) -> None:
        """After a power cut or a clean-up of the disk, a finished tile may be short, blank or gone."""
        try:
            checksum = (self.folder / self._name(core)).read(-_CHECKSUM_BYTES)
            is_intact = checksum == _checksum(np.ascontiguousarray(self.pixels().read(core)))
        except MemoryError:
            raise
        except Exception:  # codecs raise every kind
            is_intact = False
        if not is_intact:
            (self.folder / self._name(core)).delete()

    def finished_pixels(self, room: Path) -> Pixels:
        """`pixels` for the writer, which reads none or all. From a bucket, all are fetched to `room`."""
        if self.target:
            self._check_written(whole(self.shape))
            return self.pixels()
        return replace(self, folder=self.folder.on_disk(room / self.folder.name)).pixels()

    def _check_written(self, window: Window) -> None:
        if self.target and not self.target.is_written(window):  # a lost chunk would read as zeros
            raise SparsenbError(VANISHED)

    def pixels(self) -> Pixels:
        if self.target:
            written = self.target.pixels()

            def read(window: Window) -> Array:
                self._check_written(window)
                return written.read(window)

            return replace(written, read=read)

        def read_tile(index: Shape, window: Window) -> Array:
            sides = zip(index, self.tile, self.shape, strict=True)
            shape = tuple(min(side, size - at * side) for at, side, size in sides)
            file = self.folder / "_".join(map(str, index))
            with file.reaching("read"):
                return raw(file.location, 0, shape, self.dtype).read(window)

        return gridded(self.shape, self.dtype, self.tile, read_tile, (1,) * len(self.shape))


def _checksum(values: Array) -> bytes:
    """A plain sum of the bits, which costs far less than a hash and notices what a failing disk does.

    It is inverted, since a file of zeros would otherwise agree with itself.
    """
    words = values.reshape(-1).view(f"u{math.gcd(values.itemsize, 8)}")
    return int(~words.sum(dtype=np.uint64)).to_bytes(_CHECKSUM_BYTES, "little")
