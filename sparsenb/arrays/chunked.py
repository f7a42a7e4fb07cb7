"""Dask arrays. Nothing here computes."""

import itertools
from collections.abc import Sequence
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
    threads = CPU_COUNT if job.device == "cpu" else 1
    tiles = bind(array, plan, seed=plan.key).rechunk(sizing.tile_chunks(job, array.chunks, threads))
    depths = [
        reach if len(chunks) > 1 else 0
        for reach, chunks in zip(sizing.overlap_depths(job), tiles.chunks, strict=True)
    ]
    padded = da.overlap.overlap(tiles, dict(enumerate(depths)), "none", allow_rechunk=False)
    edges = [(0, *itertools.accumulate(chunks)) for chunks in tiles.chunks]
    meta = da.utils.meta_from_array(array).astype(job.result_dtype)
    result = padded.map_blocks(
        _denoise_chunk, plan, _TileEdges(edges, depths), chunks=tiles.chunks, meta=meta
    )
    return result.rechunk(array.chunks)


class _TileEdges:
    """Where each tile and its halo lie. Dask would search a tuple for keys in every task."""

    def __init__(self, edges: list[tuple[int, ...]], depths: list[int]) -> None:
        self.edges, self.depths = edges, depths


def _denoise_chunk(
    padded: np.ndarray, plan: Plan, places: _TileEdges, block_id: Sequence[int] = ()
) -> np.ndarray:
    core = tuple(
        slice(*edges[index : index + 2]) for edges, index in zip(places.edges, block_id, strict=True)
    )
    held = tiling.grow(core, places.depths, [1] * len(core), plan.job.shape)
    return denoise_tile(plan, lambda window: padded[tiling.within(window, held)], core)
