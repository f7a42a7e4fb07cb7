"""The tiles of a pyramid's smaller levels."""

import math
from collections.abc import Callable
from dataclasses import replace

from sparsenb.files.passes import Halve
from sparsenb.files.tile_store import TileStore
from sparsenb.io.dither import CARRY_LENGTH, Dither
from sparsenb.io.model import Image
from sparsenb.io.pixels import Array, Shape
from sparsenb.io.writer import Writer, level_shape

_HALVED_BYTES = 2**22


def halvings_of(
    full: TileStore,
    image: Image,
    writer: Writer,
    copied: Array | None,
    store: Callable[[int, Shape], TileStore],
) -> tuple[list[Halve], list[Halve]]:
    """The first levels, whose tiles are halves of those of `full`, and the rest, with tiles of their own."""
    unit = list(writer.chunks(image) or (512 if letter in "YX" else 1 for letter in image.axes))
    if unit[x := image.axes.find("X")] < image.size("X"):
        unit[x] = math.lcm(unit[x], CARRY_LENGTH)
    in_step: list[Halve] = []
    later: list[Halve] = []
    larger = full
    for level in range(1, writer.resolutions(image)):
        half = None if later else _half_tile(larger, image.axes, tuple(unit))
        pixels = replace(image.pixels, shape=level_shape(image, level))
        smaller = store(level, half or pixels.block_shape(_HALVED_BYTES, tuple(unit)))
        halving = Halve(smaller, larger, image.axes, image.nodata, copied, Dither.of(image, level))
        (in_step if half else later).append(halving)
        larger = smaller
    return in_step, later


def _half_tile(larger: TileStore, axes: str, unit: Shape) -> Shape | None:
    """What a tile shrinks to at the next level, if that is whole `unit`s."""
    half = []
    for letter, side, size, step in zip(axes, larger.tile, larger.shape, unit, strict=True):
        factor = 2 if letter in "YX" else 1
        if side < size and side % (factor * step):
            return None
        half.append(-(-side // factor))
    return tuple(half)
