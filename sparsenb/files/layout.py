"""The size of tiles, from the memory allowed and the way that the files are stored."""

import math

from sparsenb.engine.job import Job
from sparsenb.engine.sizing import tile_shape, window_shape, work_shape
from sparsenb.geometry.tiling import round_up, tile_count
from sparsenb.io.pixels import Pixels, Shape

# The most that a task gets by default. It takes less while its halo stays a small part of its tile.
TASK_BYTES = 416 * 2**20
_FIRST_TASK_BYTES = 192 * 2**20
_SMALLEST_TASK_BYTES = 8 * 2**20
_TILES_PER_THREAD = 16  # so that waiting for the last one is a small part of the run
SMALL_BYTES = 2**24  # an image that is quick to decode again and again


def choose_tile(
    job: Job, stored: Pixels, written: Shape | None, most_bytes: int, threads: int
) -> tuple[Shape, int]:
    """A tile and the memory that its task needs.

    It is a multiple of the `written` chunks, and a large one still is at half the size. Where there are few
    tiles, their number suits the threads.
    """
    small_chunks = math.prod(stored.chunks) <= 2**22 and max(stored.chunks) <= 1024

    def within(budget: int) -> Shape:
        tile = tile_shape(job, budget, multiple_of=written or (stored.chunks if small_chunks else None))
        return _in_whole_chunks(job, tile, written) if written else tile

    def halo_cost(tile: Shape) -> float:
        return math.prod(window_shape(job, tile)) / math.prod(tile)

    budget = min(_FIRST_TASK_BYTES, most_bytes)
    while budget < most_bytes and halo_cost(within(budget)) > 1.5:
        budget = min(budget * 4 // 3, most_bytes)
    tile = within(budget)
    piece = math.prod(work_shape(job, tile))  # cutting a tile down to one such piece adds no work
    while budget > _SMALLEST_TASK_BYTES:
        count, smaller = tile_count(job.shape, tile), within(budget * 7 // 8)
        free = count < _TILES_PER_THREAD * threads and math.prod(smaller) >= piece
        if not free and (_shares_out(count, threads) or halo_cost(smaller) > 2.5):
            break
        tile, budget = smaller, budget * 7 // 8
    return tile, budget


def _shares_out(count: int, threads: int) -> bool:
    """Whether few threads are idle while the last tiles are done."""
    return count >= 0.85 * round_up(count, threads)


def _in_whole_chunks(job: Job, tile: Shape, chunks: Shape) -> Shape:
    """Round a tile down to whole chunks. What a side below one chunk gains, the stack gives up."""
    growth = math.prod(
        max(1, min(step, size) / side) for side, step, size in zip(tile, chunks, job.shape, strict=True)
    )
    sides = (
        side if letter in "YXS" else int(side / growth) for letter, side in zip(job.axes, tile, strict=True)
    )
    steps = (
        2 * step if letter in "YX" and side >= 4 * step else step
        for letter, side, step in zip(job.axes, tile, chunks, strict=True)
    )
    return tuple(
        size if side >= size else min(size, max(step, side // step * step))
        for side, step, size in zip(sides, steps, job.shape, strict=True)
    )


def half_tile(tile: Shape, shape: Shape, axes: str, chunks: Shape) -> Shape | None:
    """A tile at the next level of a pyramid, if it is whole `chunks` there."""
    sides = list(zip(axes, tile, shape, chunks, strict=True))
    if any(side < size and side % (step * (1 + (a in "YX"))) for a, side, size, step in sides):
        return None
    return tuple((side + 1) // 2 if letter in "YX" else side for letter, side, *_ in sides)


def needs_unpacking(job: Job, stored: Pixels, tile: Shape) -> bool:
    """Whether tiles would decode the same chunks so often that it pays to decode each once, to disk."""
    window = window_shape(job, tile)
    decoded = [
        min(size, max(chunk, side + chunk - 1)) if side > 1 else min(size, chunk)
        for size, side, chunk in zip(stored.shape, window, stored.chunks, strict=True)
    ]
    return stored.nbytes > SMALL_BYTES and math.prod(decoded) > 3 * math.prod(window)
