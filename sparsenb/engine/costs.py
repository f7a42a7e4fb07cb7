"""About how long a piece or a tile takes, in pixels, and which of several shapes ends soonest."""

import heapq
import math
from collections.abc import Callable, Iterable, Sequence

from sparsenb.engine.job import Job
from sparsenb.geometry import tiling
from sparsenb.support.array_types import Shape

# Of a method's halo. The rest is only read, or worked on at a coarse scale or by the first stages.
_COSTLY_IN_PLANE, _COSTLY_ACROSS_PLANES = 1 / 3, 1 / 2
_STILL_PART = 0.4  # frames or volumes on each side that take as long as the still part of a piece
_SMALLEST_TO_SHARE = 2**16  # elements that are worth a thread
_NO_GAIN = 0.98
_MANY_ROUNDS = 8


def costly_halo(job: Job) -> tuple[float, ...]:
    """Along each axis, the pixels that take as long as a piece's edge does."""
    planes, margin, _ = job.margins(job.layout.size_of("S"))
    planes_halo, halo, _ = job.reach.halo
    in_plane = job.flux_spacing + margin + _COSTLY_IN_PLANE * halo
    costly = job.layout.from_canonical((planes + _COSTLY_ACROSS_PLANES * planes_halo, in_plane, in_plane), 0)
    still = _STILL_PART if job.runs else 0
    return tuple(side + still * (letter in "TZ") for letter, side in zip(job.axes, costly, strict=True))


def work_cost(job: Job, piece: Sequence[int]) -> float:
    def along(side: int, halo: float, size: int) -> float:
        neighbours = 2 * (1 - 1 / -(-size // side))  # on average
        return side + halo * neighbours

    return math.prod(map(along, piece, costly_halo(job), job.shape))


def soonest(
    shape: Sequence[int], tiles: Iterable[Shape], threads: int, cost: Callable[[Shape], float]
) -> Shape:
    """Of ever smaller tiles that divide `shape`, the one with which so many threads end first."""
    times = times_with(shape, tiles, threads, cost, _NO_GAIN)
    return min(times, key=times.__getitem__)


def times_with(
    shape: Sequence[int], tiles: Iterable[Shape], threads: int, cost: Callable[[Shape], float], until: float
) -> dict[Shape, float]:
    """When the threads end with each of ever smaller tiles, which add ever more work.

    The last is the first whose work would take `until` times the best time, even with no thread idle.
    """
    times = {}
    for tile in tiles:
        each = cost(tile)
        times[tile] = _rounds(shape, tile, threads) * each
        if_never_idle = math.prod(shape) / math.prod(tile) / threads * each
        if if_never_idle >= until * min(times.values()) or math.prod(tile) < _SMALLEST_TO_SHARE:
            break
    return times


def _rounds(shape: Sequence[int], tile: Shape, threads: int) -> float:
    """The time in whole tiles, if the smaller ones at the edges come last."""
    count = tiling.tile_count(shape, tile)
    if count > _MANY_ROUNDS * threads:
        return -(-count // threads) * math.prod(shape) / math.prod(tile) / count
    ends = [0.0] * threads
    sizes = (math.prod(tiling.shape_of(part)) for part in tiling.tiles(shape, tile))
    for size in sorted(sizes, reverse=True):
        heapq.heapreplace(ends, ends[0] + size)
    return max(ends) / math.prod(tile)
