"""Pixels that are computed a tile at a time, and the pyramids that napari needs to show a part of them."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from cachetools import LRUCache

from sparsenb.files.values import halved, window_to_halve
from sparsenb.geometry.tiling import Window, grow, round_up, shape_of, split
from sparsenb.io.dither import Dither
from sparsenb.io.model import Image
from sparsenb.io.pixels import Array, Pixels, paste
from sparsenb.io.writer import level_shape
from sparsenb.support.array_types import Shape

WHOLE_SIDE = 3200  # a camera's frame is shown whole, and anything wider through a pyramid
_SMALLEST_LEVEL_SIDE = 1024
_READ_SIDE = 2048
_KEPT_BYTES = 2**27

Corner = tuple[int, ...]


class Tiles:
    """Reads whole chunks of `pixels`, one at a time, and keeps the latest."""

    def __init__(self, pixels: Pixels, kept_bytes: int = _KEPT_BYTES) -> None:
        self._source = pixels
        self._kept: LRUCache[Corner, Array] = LRUCache(kept_bytes, getsizeof=lambda tile: tile.nbytes)
        self._looking, self._computing = threading.Lock(), threading.Lock()

    @property
    def pixels(self) -> Pixels:
        """The same pixels, through the cache."""
        return replace(self._source, read=self._read)

    def cores_under(self, window: Window) -> Iterator[Window]:
        chunks = self._source.chunks
        return split(grow(window, (0,) * len(window), chunks, self._source.shape), chunks, chunks)

    def kept(self, core: Window) -> Array | None:
        with self._looking:
            return self._kept.get(_corner(core))

    def computed(self, core: Window, is_wanted: Callable[[], bool] = lambda: True) -> Array | None:
        """None only if the tile is no longer wanted when its turn comes."""
        with self._computing:
            if (tile := self.kept(core)) is None and is_wanted():
                tile = self._source.read(core)
                with self._looking, suppress(ValueError):  # larger than the cache
                    self._kept[_corner(core)] = tile
            return tile

    def _read(self, window: Window) -> Array:
        values = np.empty(shape_of(window), self._source.dtype)
        for core in self.cores_under(window):
            paste(values, window, np.asarray(self.computed(core)).__getitem__, core)
        return values


def _corner(core: Window) -> Corner:
    return tuple(part.start for part in core)


def longest_side(shape: Shape, axes: str) -> int:
    return max(shape[axes.index(letter)] for letter in "YX")


def plane_tile(image: Image, height: int, width: int) -> Shape:
    """A tile of one plane, with all its colours."""
    sides = {"Y": height, "X": width} | ({"S": image.size("S")} if image.rgb else {})
    return tuple(
        min(sides.get(letter, 1), size) for letter, size in zip(image.axes, image.shape, strict=True)
    )


def stored_tiles(image: Image) -> Tiles:
    """Tiles as wide as the stored strips, which would otherwise be decoded again and again."""
    width = round_up(_READ_SIDE, image.pixels.chunks[image.axes.index("X")])
    height = round_up(_READ_SIDE**2 // width + 1, 256) if width > 2 * _READ_SIDE else _READ_SIDE
    return Tiles(replace(image.pixels, chunks=plane_tile(image, height, width)))


def halvings(image: Image, tiles: Tiles, down_to: int = _SMALLEST_LEVEL_SIDE) -> Iterator[Tiles]:
    """Ever smaller levels of `tiles`, until one is so narrow. `image` gives their axes and nodata."""
    while longest_side(tiles.pixels.shape, image.axes) > down_to:
        tiles = _halved(replace(image, pixels=tiles.pixels))
        yield tiles


def _halved(larger: Image) -> Tiles:
    def read(core: Window) -> Array:
        window = window_to_halve(core, larger.axes, larger.shape)
        return halved(larger.pixels.read(window), core, larger.axes, larger.nodata, None, Dither.of(larger))

    height, width = (-(-larger.pixels.chunks[larger.axes.index(letter)] // 2) for letter in "YX")
    smaller = replace(larger, pixels=replace(larger.pixels, shape=level_shape(larger, 1), read=read))
    return Tiles(replace(smaller.pixels, chunks=plane_tile(smaller, height, width)))


def pyramid(image: Image, stored: Sequence[Pixels]) -> list[Tiles]:
    """The levels that there are, largest first, and as many more as it takes to fit on a screen."""
    levels = [stored_tiles(replace(image, pixels=pixels)) for pixels in stored]
    return [*levels, *halvings(image, levels[-1])]


class Canvas:
    """A window that has at once whatever tiles are kept, and gets the others from a thread of its own."""

    def __init__(self, tiles: Tiles, window: Window) -> None:
        self.tiles, self.window = tiles, window
        dtype = tiles.pixels.dtype
        self.values = np.full(shape_of(window), np.nan if dtype.kind == "f" else 0, dtype)
        cores = list(tiles.cores_under(window))
        self.count = len(cores)
        self.missing = [core for core in cores if not self._paint(core, tiles.kept(core))]
        self.error: Exception | None = None
        self._is_wanted = True

    def fill(self, patience: float) -> None:
        """Work from the middle outwards. Wait for so many seconds, so that quick tiles do not flicker."""
        if self.missing:
            self.missing.sort(key=lambda core: -math.dist(_middle(core), _middle(self.window)))
            thread = threading.Thread(target=self._fill, daemon=True)
            thread.start()
            thread.join(patience)

    def abandon(self) -> None:
        self._is_wanted = False

    def _fill(self) -> None:
        try:
            while self.missing and self._is_wanted:
                core = self.missing[-1]
                if self._paint(core, self.tiles.computed(core, lambda: self._is_wanted)):
                    self.missing.pop()
        except Exception as error:
            self.error = error

    def _paint(self, core: Window, tile: Array | None) -> bool:
        if tile is not None:
            paste(self.values, self.window, tile.__getitem__, core)
        return tile is not None


def _middle(window: Window) -> list[float]:
    return [(part.start + part.stop) / 2 for part in window]
