"""The memory that a conversion takes, and the tiles that keep it within a pool's."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

from sparsenb.engine import sizing
from sparsenb.files.conversion import Conversion
from sparsenb.files.part import Part
from sparsenb.files.pools import Pool
from sparsenb.geometry.tiling import divisions, round_up
from sparsenb.io.writer import Writer
from sparsenb.support.array_types import Shape

_SMALLEST_TASK_BYTES = 2**25  # which also covers a tile of a pyramid
_REMOTE_PLANNERS = 4
_COPIES_FOR_A_SHARD = 4  # the tile, and up to three while zarr encodes it
_UPLOADING_BYTES = 2**26  # for a bucket's library, and its copy of what is being sent


class Needs(NamedTuple):
    """In bytes, at the peak of each phase."""

    unpacking: int  # for one task
    tile: int  # for one task
    between_tasks: int  # for planning, and for finishing the output

    @classmethod
    def of(cls, conversion: Conversion, tiles: Sequence[Shape]) -> Self:
        unpacking, tile_bytes, planning = [_SMALLEST_TASK_BYTES], [_SMALLEST_TASK_BYTES], [0]
        writer = conversion.writer()
        for index, (part, tile) in enumerate(zip(conversion.parts, tiles, strict=True)):
            tile_bytes.append(_tile_bytes(part, tile, writer, index))
            planning.append(part.planning_bytes())
            if part.needs_unpacking(tile):
                unpacking.append(part.copying_bytes(part.image.pixels.block_shape()))
        between_tasks = max(planners_for(conversion) * max(planning), writer.bytes_to_finish())
        peaks = (max(unpacking), max(tile_bytes), between_tasks)
        return cls(*(peak + _uploading_bytes(conversion) for peak in peaks))


def _uploading_bytes(conversion: Conversion) -> int:
    return 0 if conversion.output.is_local else _UPLOADING_BYTES


def _tile_bytes(part: Part, tile: Shape, writer: Writer, index: int) -> int:
    making = part.task_bytes(type(writer), tile)
    shard_bytes = math.prod(tile) * writer.source.images[index].dtype.itemsize if writer.is_sharded else 0
    return max(making, _COPIES_FOR_A_SHARD * shard_bytes)


def _as_shard(part: Part, tile: Shape, writer: Writer, index: int, task_bytes: int) -> Shape:
    """The tile, grown to cover one of the input's shards and then cut until it fits in memory."""
    shape, chunk = part.image.shape, part.written_chunk(type(writer))
    assert chunk is not None
    wanted = map(round_up, map(max, tile, part.image.pixels.shards or tile), chunk)
    least = part.tile(type(writer), 0, 1) if part.job else chunk
    for shard in divisions(tuple(map(min, wanted, shape)), part.job.halo if part.job else chunk, least):
        if _tile_bytes(part, shard, writer, index) <= task_bytes:
            break
    return shard


def planners_for(conversion: Conversion) -> int:
    """Planning holds the GIL, so more than one at a time only pays while they wait for a network."""
    return 1 if conversion.source.files[0].is_local else min(_REMOTE_PLANNERS, len(conversion.parts))


def choose_tiles(conversion: Conversion, pool: Pool) -> list[Shape]:
    """One for each part. If not even the smallest fit the pool's memory, the refusal says what would."""
    writer = conversion.writer()
    leaders = {at: part for at, part in enumerate(conversion.parts) if not part.follows}

    def tiles_for(task_bytes: int, threads: int) -> list[Shape]:
        tiles: dict[int, Shape] = {}
        for at, part in leaders.items():
            tile = part.tile(conversion.kind, task_bytes, threads)
            tile = _as_shard(part, tile, writer, at, task_bytes) if writer.is_sharded else tile
            tiles |= dict.fromkeys(part.stack.indices if part.stack else [part.input.index], tile)
        return [tiles[part.input.index] for part in conversion.parts]

    least = Needs.of(conversion, tiles_for(0, 1))
    pool.holding(max(least.unpacking, least.tile), least.between_tasks)
    pool = pool.holding(least.tile)
    threads = -(-pool.threads // sum(bool(part.job) for part in leaders.values()))
    usual = max(
        (sizing.usual_task_bytes(part.work, part.storage()) for part in leaders.values() if part.job),
        default=0,
    )
    return tiles_for(pool.task_bytes(usual) - _uploading_bytes(conversion), threads)
