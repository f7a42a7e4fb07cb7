"""What denoising an image would involve."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sparsenb.engine import costs, footprint, sizing
from sparsenb.engine.job import Job
from sparsenb.engine.movies.means import RecentMeans
from sparsenb.engine.plan import Plan, ReadWindow
from sparsenb.engine.tile import denoise_tile
from sparsenb.files.memory import limit_for
from sparsenb.files.part import Part
from sparsenb.files.pools import Threads
from sparsenb.files.stacks import reader
from sparsenb.geometry.tiling import Window, divisions, tile_count
from sparsenb.support.array_types import Shape

_PROBE_SAMPLES = 2**22


@dataclass(frozen=True)
class Forecast:
    plan: Plan
    tile: Shape
    tile_count: int
    seconds: float
    memory_bytes: int
    output_bytes: int


def forecast(team: Sequence[Part], pool: Threads) -> Forecast:
    """Make the plan that the parts share, and time it on a piece in the middle of the image."""
    job, read = team[0].work, reader(team)
    plan = team[0].plan_from(read)
    storage = team[0].storage()
    tile = sizing.tile_shape(
        job, pool.task_bytes(sizing.usual_task_bytes(job, storage)), pool.threads, storage
    )
    task_bytes = sizing.task_bytes(job, tile, storage)
    count = tile_count(job.shape, tile)

    seconds = _seconds_on_one_thread(plan, read, tile)
    busy = min(pool.at_once(task_bytes), count)
    output_bytes = math.prod(job.shape) * np.dtype(job.result_dtype).itemsize
    memory_bytes = limit_for(max(busy * task_bytes, footprint.planning_bytes(job)))
    return Forecast(plan, tile, count, seconds / busy, memory_bytes, output_bytes)


def _seconds_on_one_thread(plan: Plan, read: ReadWindow, tile: Shape) -> float:
    """From the time of one of the run's own pieces, or of a part of one that is large."""
    job, piece = plan.job, sizing.piece_shape(plan.job, tile)
    steps = tuple(
        size if a == "S" else step for a, size, step in zip(job.axes, job.shape, job.alignment, strict=True)
    )
    for probe in divisions(piece, costs.costly_halo(job), steps):
        if math.prod(probe) <= _PROBE_SAMPLES:
            break
    core, means = _in_the_middle(job, probe), RecentMeans().reader(plan, read)
    denoise_tile(plan, read, core, read_means=means)  # compiles, and takes the means that many pieces share
    start = time.thread_time()
    denoise_tile(plan, read, core, read_means=means)
    per_cost = (time.thread_time() - start) / costs.work_cost(job, probe)
    return per_cost * costs.work_cost(job, piece) * math.prod(job.shape) / math.prod(piece)


def _in_the_middle(job: Job, shape: Shape) -> Window:
    """On the grid of such pieces, so that it straddles no more fields than they do."""
    starts = (size // side // 2 * side for size, side in zip(job.shape, shape, strict=True))
    return tuple(slice(start, start + side) for start, side in zip(starts, shape, strict=True))
