"""Dask arrays. Nothing here computes."""

import itertools
import math
from dataclasses import replace
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.graph_manipulation import bind
from dask.highlevelgraph import HighLevelGraph
from dask.system import CPU_COUNT

from sparsenb.arrays.in_memory import announce
from sparsenb.engine import sizing
from sparsenb.engine.job import Job
from sparsenb.engine.plan import Plan
from sparsenb.engine.planning import plan_from_sample
from sparsenb.engine.sampling import sample_windows
from sparsenb.engine.tile import denoise_tile
from sparsenb.geometry import tiling
from sparsenb.noise import NoiseModel

_SMALLEST_SIDE = 1024  # below this, a third or more of a task's time goes to its halo
_SMALLEST_TILE = 2**18  # elements
_LARGEST_SIDE = 2048
_LARGEST_TILE = 2**26


def plan_for(job: Job, array: da.Array) -> Delayed:
    """One task, fed by the sample's windows and by any noise model that is still to be computed."""
    windows = [array[window].rechunk(-1) for window in sample_windows(job.layout)]
    models: list[Any] = []
    if isinstance(job.settings.noise, Delayed):
        models.append(job.settings.noise)
        job = job.with_settings(replace(job.settings, noise=None))
    name = f"sparsenb-plan-{dask.base.tokenize(job, array, models)}"
    task = (_plan, job, [(window.name, *[0] * window.ndim) for window in windows], *(m.key for m in models))
    return Delayed(name, HighLevelGraph.from_collections(name, {name: task}, [*windows, *models]))


def _plan(job: Job, windows: list[np.ndarray], noise: NoiseModel | None = None) -> Plan:
    if noise is not None:
        job = job.with_settings(replace(job.settings, noise=noise))
    return plan_from_sample(job, windows)


def denoise_array(job: Job, array: da.Array, name: str) -> da.Array:
    plan = dask.delayed(announce, pure=True)(plan_for(job, array), name)
    # Chunks that were loaded before the plan was ready would all wait in memory, so load them after it.
    tiles = bind(array, plan, seed=plan.key).rechunk(_tile_chunks(job, array.chunks))
    depths = [
        reach if len(chunks) > 1 else 0 for reach, chunks in zip(_depths(job), tiles.chunks, strict=True)
    ]
    padded = da.overlap.overlap(tiles, dict(enumerate(depths)), "none", allow_rechunk=False)
    edges = [(0, *itertools.accumulate(chunks)) for chunks in tiles.chunks]
    meta = da.utils.meta_from_array(array).astype(job.result_dtype)
    result = padded.map_blocks(
        _denoise_chunk, plan, _TileEdges(edges, depths), chunks=tiles.chunks, meta=meta
    )
    return result.rechunk(array.chunks)


def _depths(job: Job) -> list[int]:
    return [reach + step - 1 for reach, step in zip(job.halo, job.alignment, strict=True)]


def _tile_chunks(job: Job, chunks: tuple[tuple[int, ...], ...]) -> tuple[tuple[int, ...], ...]:
    """Chunks merged until each is larger than the halo, holds all bands, and is worth a task."""
    depths, (bands, planes), (y, x) = _depths(job), job.layout.order[-4:-2], map(job.axes.index, "YX")
    merged = [tiling.merge_chunks(sizes, max(depth, 1)) for sizes, depth in zip(chunks, depths, strict=True)]
    if bands is not None:
        merged[bands] = (job.shape[bands],)
    for axis, side in ((x, _SMALLEST_SIDE), (y, _SMALLEST_SIDE), (planes, 0)):
        if axis is not None:
            across = math.prod(max(sizes) for other, sizes in enumerate(merged) if other != axis)
            side = side or max(4 * depths[axis], _SMALLEST_TILE // across)
            merged[axis] = tiling.merge_chunks(
                chunks[axis], max(min(side, _LARGEST_TILE // across), depths[axis], 1)
            )
    if math.prod(map(max, merged)) > 4 * _LARGEST_TILE:  # as when each chunk is a whole, huge plane
        for axis in (y, x):
            merged[axis] = tiling.split_chunks(merged[axis], _LARGEST_SIDE)
    return _shared_out(job, merged)


def _shared_out(job: Job, chunks: list[tuple[int, ...]]) -> tuple[tuple[int, ...], ...]:
    """A task has one thread, so a few large chunks, as Dask makes by default, would leave cores idle."""
    largest = [max(sizes) for sizes in chunks]
    cores = CPU_COUNT * math.prod(largest) / math.prod(job.shape)  # that such a chunk should keep busy
    if cores <= 1 / 2 or job.device != "cpu":
        return tuple(chunks)
    piece = sizing.work_shape(job, largest, math.ceil(cores))
    # Every tile's halo is copied, so four tiles a core are enough.
    growth = max(math.isqrt(math.prod(job.shape) // (4 * CPU_COUNT * math.prod(piece))), 1)
    sides = [side * growth if letter in "YX" else side for letter, side in zip(job.axes, piece, strict=True)]
    return tuple(
        tiling.split_chunks(sizes, max(side, 2 * depth))
        for sizes, side, depth in zip(chunks, sides, _depths(job), strict=True)
    )


class _TileEdges:
    """Where each tile and its halo lie. Dask would search a tuple for keys in every task."""

    def __init__(self, edges: list[tuple[int, ...]], depths: list[int]) -> None:
        self.edges, self.depths = edges, depths


def _denoise_chunk(padded: np.ndarray, plan: Plan, places: _TileEdges, block_id: Any = None) -> np.ndarray:
    core = tuple(
        slice(*edges[index : index + 2]) for edges, index in zip(places.edges, block_id, strict=True)
    )
    held = tiling.grow(core, places.depths, [1] * len(core), plan.job.shape)
    return denoise_tile(plan, lambda window: padded[tiling.within(window, held)], core)
