"""The tiles of a pyramid's smaller levels."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from sparsenb.files.passes import Halve
from sparsenb.files.tile_store import TileStore
from sparsenb.geometry.tiling import round_up
from sparsenb.io.dither import CARRY_LENGTH, Dither
from sparsenb.io.model import Image
from sparsenb.io.pixels import Array
from sparsenb.io.writer import Writer, level_shape
from sparsenb.support.array_types import Shape

_HALVED_BYTES = 2**21
_SMALLEST_SHARD = 2**20  # samples


class Level(NamedTuple):
    tile: Shape
    piece: Shape  # what is halved at once
    is_in_step: bool  # whether its tiles are halves of the full ones, and made along with them


def levels_of(image: Image, writer: Writer, tile: Shape) -> list[Level]:
    """From the full size down. Shards halved again and again would be many small files, so they are not."""
    unit = list(writer.chunks(image) or (512 if letter in "YX" else 1 for letter in image.axes))
    if unit[x := image.axes.find("X")] < image.size("X"):
        unit[x] = math.lcm(unit[x], CARRY_LENGTH)
    levels = [Level(tile, tile, is_in_step=True)]
    for level in range(1, writer.resolutions(image)):
        half = _half_tile(levels[-1].tile, level_shape(image, level - 1), image.axes, tuple(unit))
        is_small_shard = level > 1 or math.prod(half or ()) < _SMALLEST_SHARD
        if half and levels[-1].is_in_step and not (writer.is_sharded and is_small_shard):
            levels.append(Level(half, half, is_in_step=True))
            continue
        pixels = replace(image.pixels, shape=level_shape(image, level))
        shard = tuple(map(min, map(round_up, tile, unit), pixels.shape))
        pixels = replace(pixels, shape=shard) if writer.is_sharded else pixels
        piece = pixels.block_shape(_HALVED_BYTES, tuple(unit))
        levels.append(Level(shard if writer.is_sharded else piece, piece, is_in_step=False))
    return levels


def halvings_of(
    full: TileStore,
    image: Image,
    writer: Writer,
    copied: Array | None,
    store: Callable[[int, Shape], TileStore],
) -> tuple[list[Halve], list[Halve]]:
    """The first levels, whose tiles are halves of those of `full`, and the rest, with tiles of their own."""
    in_step: list[Halve] = []
    later: list[Halve] = []
    larger = full
    for number, level in enumerate(levels_of(image, writer, full.tile)[1:], 1):
        smaller = store(number, level.tile)
        halving = Halve(
            smaller, larger, level.piece, image.axes, image.nodata, copied, Dither.of(image, number)
        )
        (in_step if level.is_in_step else later).append(halving)
        larger = smaller
    return in_step, later


def _half_tile(tile: Shape, shape: Shape, axes: str, unit: Shape) -> Shape | None:
    """What a tile shrinks to at the next level, if that is whole `unit`s."""
    half = []
    for letter, side, size, step in zip(axes, tile, shape, unit, strict=True):
        factor = 2 if letter in "YX" else 1
        if side < size and side % (factor * step):
            return None
        half.append(-(-side // factor))
    return tuple(half)
