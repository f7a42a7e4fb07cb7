"""A task for each tile of a Dask array, and those that a movie's tiles wait for."""

from collections import defaultdict

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.task_spec import Task, TaskRef

from sparsenb.arrays.chunked.graph import Index, Layer, cross_often, rechunked, windows_of
from sparsenb.arrays.chunked.mosaic import Mosaic
from sparsenb.arrays.chunked.reloading import loaded_after
from sparsenb.arrays.chunked.tiles import tile_chunks
from sparsenb.engine.job import Job
from sparsenb.engine.movies.means import needs_means, stretch_means
from sparsenb.engine.plan import Plan
from sparsenb.engine.tile import denoise_tile, window_to_read
from sparsenb.geometry import tiling
from sparsenb.geometry.runs import Runs
from sparsenb.geometry.tiling import Window
from sparsenb.support import allocation
from sparsenb.support.array_types import Array


def denoise_array(job: Job, array: da.Array, plan: Delayed) -> da.Array:
    chunks = tile_chunks(job, array.chunks, allocation.dask_threads() if job.device == "cpu" else 1)
    token = dask.base.tokenize(plan.key, array.name, chunks)
    name, planned = f"sparsenb-denoise-{token}", TaskRef(plan.key)
    source = loaded_after(array, plan)
    layer = Layer(name, source.rechunk(chunks) if cross_often(source.chunks, chunks) else source)
    tiles = {
        index: (planned, layer.mosaic(job.window(core)), core) for index, core in windows_of(chunks).items()
    }
    means = _add_means(layer, token, job.runs, tiles) if job.runs else {}
    for index, tile in tiles.items():
        layer.add((name, *index), _denoised, *tile, means.get(index))
    meta = da.utils.meta_from_array(array).astype(job.result_dtype)
    return rechunked(layer.as_array(chunks, meta, [plan]), array.chunks, f"sparsenb-result-{token}")


def _denoised(plan: Plan, held: Mosaic, core: Window, means: np.ndarray | None) -> Array:
    def read_means(window: Window) -> np.ndarray:
        runs = plan.job.runs
        assert runs is not None and means is not None
        of_run = runs.during(runs.run_at(core[runs.axis].start), window_to_read(plan, core))
        return means[tiling.within(window, of_run)]

    return denoise_tile(plan, held.read, core, read_means=read_means)


def _add_means(
    layer: Layer, token: str, runs: Runs, tiles: dict[Index, tuple[TaskRef, Task, Window]]
) -> dict[Index, TaskRef]:
    """For each tile, the means of its run on its window. Every tile of that run adds its own stretches."""
    sharing: dict[Index, list[Index]] = defaultdict(list)
    for index, (*_, core) in tiles.items():
        run = runs.run_at(core[runs.axis].start)
        sharing[*index[: runs.axis], run.start, *index[runs.axis + 1 :]].append(index)
    means = {}
    for place, indices in sharing.items():
        parts = [layer.add((f"sparsenb-means-{token}", *index), _means, *tiles[index]) for index in indices]
        joined = layer.add((f"sparsenb-run-{token}", *place), _joined, runs.axis, *parts)
        means.update(dict.fromkeys(indices, joined))
    return means


def _means(plan: Plan, held: Mosaic, core: Window) -> np.ndarray | None:
    runs = plan.job.runs
    if runs is None or not needs_means(plan):
        return None
    stretches = runs.stretches_in(core[runs.axis])
    return stretch_means(plan, held.read, runs.during(stretches, window_to_read(plan, core)))


def _joined(axis: int, *means: np.ndarray | None) -> np.ndarray | None:
    made = [part for part in means if part is not None]
    return np.concatenate(made, axis) if made else None
