"""The memory that a conversion takes, and the tiles that keep it within a pool's."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from sparsenb.engine import sizing
from sparsenb.files.conversion import Conversion
from sparsenb.files.pools import Pool
from sparsenb.io.pixels import Shape

_SMALLEST_TASK_BYTES = 2**25  # which also covers a tile of a pyramid
_REMOTE_PLANNERS = 4


class Needs(NamedTuple):
    """In bytes, at the peak of each phase."""

    unpacking: int  # for one task
    tile: int  # for one task
    between_tasks: int  # for planning, and for finishing the output

    @classmethod
    def of(cls, conversion: Conversion, tiles: Sequence[Shape]) -> Self:
        unpacking, tile_bytes, planning = [_SMALLEST_TASK_BYTES], [_SMALLEST_TASK_BYTES], [0]
        for part, tile in zip(conversion.parts, tiles, strict=True):
            if part.job is None:
                tile_bytes.append(part.copying_bytes(tile))
                continue
            storage = part.storage(conversion.kind)
            tile_bytes.append(sizing.task_bytes(part.job, tile, storage) + part.input.mask_bytes())
            planning.append(sizing.planning_bytes(part.job))
            if part.needs_unpacking(tile):
                unpacking.append(part.copying_bytes(part.image.pixels.block_shape()))
        finishing = conversion.writer(conversion.output).bytes_to_finish()
        return cls(max(unpacking), max(tile_bytes), max(planners_for(conversion) * max(planning), finishing))


def planners_for(conversion: Conversion) -> int:
    """Planning holds the GIL, so more than one at a time only pays while they wait for a network."""
    return 1 if conversion.source.files[0].is_local else min(_REMOTE_PLANNERS, len(conversion.parts))


def choose_tiles(conversion: Conversion, pool: Pool) -> list[Shape]:
    """One for each part. If not even the smallest fit the pool's memory, the refusal says what would."""

    def tiles_for(task_bytes: int, threads: int) -> list[Shape]:
        return [part.tile(conversion.kind, task_bytes, threads) for part in conversion.parts]

    least = Needs.of(conversion, tiles_for(0, 1))
    pool.holding(max(least.unpacking, least.tile), least.between_tasks)
    pool = pool.holding(least.tile)
    return tiles_for(pool.task_bytes, -(-pool.threads // len(conversion.parts)))
