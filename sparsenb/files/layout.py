"""The size of tiles, from the memory allowed and the way that the files are stored."""

import math

from sparsenb.io.pixels import Pixels, Shape, extent
from sparsenb.job import Job

# Larger tiles are no faster, as long as their halo is a small part of them.
TASK_BYTES = 256 * 2**20
_SMALLEST_TASK_BYTES = 8 * 2**20


def tile_count(shape: Shape, tile: Shape) -> int:
    return math.prod(-(-size // side) for size, side in zip(shape, tile, strict=True))


def window_shape(job: Job, tile: Shape) -> Shape:
    """What a tile in the middle of the image reads."""
    starts = [(size - side) // 2 // side * side for size, side in zip(job.shape, tile, strict=True)]
    starts = [
        side if size > 2 * side and not at else at
        for at, size, side in zip(starts, job.shape, tile, strict=True)
    ]
    return extent(job.window(tuple(slice(at, at + side) for at, side in zip(starts, tile, strict=True))))


def choose_tile(
    job: Job, stored: Pixels, written: Shape | None, most_bytes: int, fewest: int
) -> tuple[Shape, int]:
    """A tile and the memory that its task needs.

    It is a multiple of the `written` chunks, and there are at least `fewest` if that leaves them a useful size.
    """
    small_chunks = math.prod(stored.chunks) <= 2**22 and max(stored.chunks) <= 1024

    def within(budget: int) -> Shape:
        tile = job.tile_shape(budget, multiple_of=written or (stored.chunks if small_chunks else None))
        steps = written or (1,) * len(tile)
        return tuple(
            size if side >= size else min(size, max(step, side // step * step))
            for side, step, size in zip(tile, steps, job.shape, strict=True)
        )

    def halo_cost(tile: Shape) -> float:
        return math.prod(window_shape(job, tile)) / math.prod(tile)

    budget = min(TASK_BYTES, most_bytes)
    while 2 * budget <= most_bytes and halo_cost(within(budget)) > 3:  # as with hundreds of bands
        budget *= 2
    tile = within(budget)
    while tile_count(job.shape, tile) < fewest and budget > _SMALLEST_TASK_BYTES:
        if halo_cost(smaller := within(budget * 2 // 3)) > 2.5:
            break
        tile, budget = smaller, budget * 2 // 3
    return tile, budget


def needs_unpacking(job: Job, stored: Pixels, tile: Shape) -> bool:
    """Whether tiles would decode the same chunks so often that it pays to decode each once, to disk."""
    window = window_shape(job, tile)
    decoded = [
        min(size, max(chunk, side + chunk - 1)) if side > 1 else min(size, chunk)
        for size, side, chunk in zip(stored.shape, window, stored.chunks, strict=True)
    ]
    return stored.nbytes > 2**24 and math.prod(decoded) > 3 * math.prod(window)
