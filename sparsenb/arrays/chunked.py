"""Dask arrays. Nothing here computes."""

import itertools
from collections.abc import Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.array.core import concatenate3
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph

from sparsenb.arrays.in_memory import is_masked
from sparsenb.arrays.messages import announce
from sparsenb.arrays.reloading import loaded_after
from sparsenb.engine import sizing
from sparsenb.engine.job import Job
from sparsenb.engine.movies.means import stretch_means
from sparsenb.engine.plan import Plan, ReadWindow
from sparsenb.engine.planning import after_survey, plan_from_sample, windows_to_plan
from sparsenb.engine.survey import Survey, windows_to_survey
from sparsenb.engine.tile import denoise_tile
from sparsenb.geometry import tiling
from sparsenb.geometry.runs import Runs
from sparsenb.geometry.tiling import Window
from sparsenb.noise import NoiseModel
from sparsenb.support import allocation
from sparsenb.support.array_types import AnyArray

_AWAITED = NoiseModel.gaussian(0)  # stands in for a model that a task is still to compute
_MOST_ANNOUNCED_TOGETHER = 4


def plan_for(job: Job, array: da.Array) -> Delayed:
    """Tasks fed by the sample's windows, by any noise model that is still to be computed, and by frames."""
    windows = _cut(array, windows_to_plan(job))
    models: list[Any] = [noise for noise in job.settings.stated_noises if isinstance(noise, Delayed)]
    settings = job.settings.with_noises(lambda noise: _AWAITED if isinstance(noise, Delayed) else noise)
    awaited = [isinstance(noise, Delayed) for noise in job.settings.stated_noises]
    job = job.with_settings(settings)
    name = f"sparsenb-plan-{dask.base.tokenize(job, array, models, awaited)}"
    task = (_plan, job, _keys(windows), awaited, *(model.key for model in models))
    plan = _delayed(name, task, [*windows, *models])
    glimpse, runs = windows_to_survey(job)
    if not runs:
        return plan
    seen = _cut(array, glimpse)
    survey = _delayed(f"{name}-glimpse", (Survey.after_glimpse, name, _keys(seen)), [plan, *seen])
    # A graph cannot know if the runs are needed. They are loaded once that is known, and dropped if not.
    later, first = loaded_after(array, survey), survey
    for number, window in enumerate(runs):
        run = later[window]
        run = da.map_blocks(_if_surveyed, run, first, meta=run._meta)
        task = (_with_run, survey.key, run.__dask_keys__())
        survey = _delayed(f"{name}-run-{number}", task, [survey, run])
    task = (after_survey, name, _keys(windows), survey.key)
    return _delayed(f"{name}-surveyed", task, [plan, survey, *windows])


def _if_surveyed(chunk: np.ndarray, survey: Survey) -> np.ndarray | None:
    return chunk if survey else None


def _with_run(survey: Survey, chunks: list[Any]) -> Survey:
    return survey.with_run(concatenate3(chunks)) if survey else survey


def _cut(array: da.Array, windows: Sequence[Window]) -> list[da.Array]:
    return [array[window].rechunk(-1) for window in windows]


def _keys(windows: Sequence[da.Array]) -> list[tuple[object, ...]]:
    return [(window.name, *[0] * window.ndim) for window in windows]


def _delayed(name: str, task: tuple[object, ...], needs: Sequence[Any]) -> Delayed:
    return Delayed(name, HighLevelGraph.from_collections(name, {name: task}, needs))


def _plan(job: Job, windows: list[np.ndarray], awaited: list[bool], *models: NoiseModel) -> Plan:
    is_awaited, computed = iter(awaited), iter(models)
    settings = job.settings.with_noises(lambda noise: next(computed) if next(is_awaited) else noise)
    return plan_from_sample(job.with_settings(settings), windows)


def announced(plans: Sequence[Delayed], names: Sequence[str]) -> list[Delayed]:
    """The same plans, which come with their messages. A few share one, for which each waits for the rest."""
    if len(plans) > _MOST_ANNOUNCED_TOGETHER:
        return [announced([plan], [name])[0] for plan, name in zip(plans, names, strict=True)]
    together = dask.delayed(announce, pure=True)(list(plans), list(names))
    return [together[index] for index in range(len(plans))]


def stacked(arrays: Sequence[AnyArray]) -> da.Array:
    lazy = list(map(da.asanyarray, arrays))
    return da.stack(list(map(da.ma.masked_array, lazy)) if any(map(is_masked, lazy)) else lazy)


def denoise_array(job: Job, array: da.Array, plan: Delayed) -> da.Array:
    threads = allocation.cpu_count() if job.device == "cpu" else 1
    chunks = sizing.tile_chunks(job, array.chunks, threads)
    # Chunks that were loaded before the plan was ready would all wait in memory, so load them after it.
    tiles = loaded_after(array, plan).rechunk(chunks)
    reaches = sizing.overlap_depths(job)
    depths = [reach if len(sizes) > 1 else 0 for reach, sizes in zip(reaches, chunks, strict=True)]
    padded = da.overlap.overlap(tiles, dict(enumerate(depths)), "none", allow_rechunk=False)
    places = _TileEdges([(0, *itertools.accumulate(sizes)) for sizes in chunks], depths)
    means = [_means_for_each_tile(job, job.runs, padded, places, plan)] if job.runs else []
    meta = da.utils.meta_from_array(array).astype(job.result_dtype)
    result = da.map_blocks(_denoise_chunk, padded, plan, places, *means, chunks=chunks, meta=meta)
    return result.rechunk(array.chunks)


class _TileEdges:
    """Where each tile and its halo lie. Dask would search a tuple for keys in every task."""

    def __init__(self, edges: list[tuple[int, ...]], depths: list[int]) -> None:
        self.edges, self.depths = edges, depths

    def core(self, block_id: Sequence[int]) -> Window:
        return tuple(
            slice(*edges[index : index + 2]) for edges, index in zip(self.edges, block_id, strict=True)
        )

    def reader(self, padded: np.ndarray, block_id: Sequence[int]) -> ReadWindow:
        shape = [edges[-1] for edges in self.edges]
        held = tiling.grow(self.core(block_id), self.depths, [1] * len(shape), shape)
        return lambda window: padded[tiling.within(window, held)]


def _denoise_chunk(
    padded: np.ndarray,
    plan: Plan,
    places: _TileEdges,
    means: np.ndarray | None = None,
    block_id: Sequence[int] = (),
) -> np.ndarray:
    core = places.core(block_id)

    def read_means(window: Window) -> np.ndarray:
        runs = plan.job.runs
        assert runs is not None and means is not None
        held = runs.during(runs.run_at(core[runs.axis].start), plan.job.window(core))
        return means[tiling.within(window, held)]

    return denoise_tile(plan, places.reader(padded, block_id), core, read_means=read_means)


def _means_for_each_tile(
    job: Job, runs: Runs, padded: da.Array, places: _TileEdges, plan: Delayed
) -> da.Array:
    """A block for each tile, with the means of its run on its window. The run's tiles wait for them."""

    def sides_along(axis: int) -> tuple[int, ...]:
        ids = (
            [index * (other == axis) for other in range(padded.ndim)]
            for index in range(padded.numblocks[axis])
        )
        return tuple(tiling.shape_of(_means_window(job, runs, places.core(each)))[axis] for each in ids)

    chunks, meta = list(map(sides_along, range(padded.ndim))), np.empty((0,) * padded.ndim, job.result_dtype)
    means = da.map_blocks(_means_of_chunk, padded, plan, places, chunks=chunks, meta=meta)
    run_numbers = [runs.stretch_at(start) // runs.stretches_each for start in places.edges[runs.axis][:-1]]
    return means.rechunk({runs.axis: runs.stretches_each}).blocks[(*[slice(None)] * runs.axis, run_numbers)]


def _means_window(job: Job, runs: Runs, core: Window) -> Window:
    return runs.during(runs.stretches_in(core[runs.axis]), job.window(core))


def _means_of_chunk(
    padded: np.ndarray, plan: Plan, places: _TileEdges, block_id: Sequence[int] = ()
) -> np.ndarray:
    runs, core = plan.job.runs, places.core(block_id)
    assert runs is not None
    return stretch_means(plan, places.reader(padded, block_id), _means_window(plan.job, runs, core))
