"""The tiles that a Dask array is denoised in. They follow its chunks as far as that costs little."""

import itertools
import math
from bisect import bisect_left

from sparsenb.arrays.chunked.graph import Chunks, edges_of
from sparsenb.engine import sizing
from sparsenb.engine.job import Job
from sparsenb.geometry import tiling
from sparsenb.geometry.fields import FIELD

_LONG_ENOUGH = 3 / 4  # of a tile's side, for a chunk to stay as it is
_NEAR = 1 / 16  # of a tile's side, for its edge to move to a chunk's
_BUSY_SHARE = 0.93  # of the threads' time, if the last tiles leave some idle
_OWN_CHUNKS_MAY_TAKE = 3  # times the memory of a tile that is chosen here


def tile_chunks(job: Job, chunks: Chunks, threads: int) -> Chunks:
    """Chunks are joined if they are too small, and cut if they are too large or too few."""
    wanted = sizing.lazy_tile_shape(job, threads)

    def along(axis: int, may_cut: bool) -> tuple[int, ...]:
        sizes, side = chunks[axis], wanted[axis]
        usual = max(sizes)
        is_kept = usual >= _LONG_ENOUGH * side and not may_cut
        if job.axes[axis] == "S":
            return (job.shape[axis],)
        if job.runs and axis == job.runs.axis:
            return job.runs.in_whole_stretches(usual if is_kept else side)
        if job.fields.is_cut[axis]:
            side = max(usual // FIELD, 1) * FIELD if is_kept else tiling.round_up(side, FIELD)
            return _sizes([*range(0, job.shape[axis], side), job.shape[axis]])
        return tuple(filter(None, sizes)) if is_kept else _evenly(sizes, side, job.alignment[axis])

    joined = tuple(along(axis, may_cut=False) for axis in range(len(chunks)))
    largest = tuple(map(max, joined))
    most_bytes = sizing.lazy_task_bytes(job) * (_OWN_CHUNKS_MAY_TAKE if joined == chunks else 1)
    rounds = math.prod(job.shape) / math.prod(largest) / threads
    if sizing.task_bytes(job, largest) <= most_bytes and rounds >= _BUSY_SHARE * math.ceil(rounds):
        return joined
    return tuple(along(axis, may_cut=True) for axis in range(len(chunks)))


def _evenly(chunks: tuple[int, ...], side: int, step: int) -> tuple[int, ...]:
    """Parts of about `side`. Each ends with a chunk if one ends near, and else on a multiple of `step`."""
    edges = edges_of(chunks)
    length = edges[-1]
    count = -(-length // side)

    def cut_near(place: float) -> int:
        after = bisect_left(edges, place)
        edge = min(edges[after - 1 : after + 1], key=lambda edge: abs(edge - place))
        return edge if abs(edge - place) <= _NEAR * side else min(round(place / step) * step, length)

    return _sizes([0, *(cut_near(number * length / count) for number in range(1, count)), length])


def _sizes(edges: list[int]) -> tuple[int, ...]:
    return tuple(stop - start for start, stop in itertools.pairwise(sorted(set(edges))))
