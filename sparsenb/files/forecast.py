"""What denoising an image would involve."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sparsenb.engine import footprint, sizing
from sparsenb.engine.plan import Plan
from sparsenb.engine.tile import denoise_tile
from sparsenb.files.memory import limit_for
from sparsenb.files.part import Part
from sparsenb.files.pools import Threads
from sparsenb.files.stacks import reader
from sparsenb.geometry.tiling import shape_of, tile_count
from sparsenb.support.array_types import Shape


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

    probe = tuple(map(min, tile, sizing.tile_shape(job, 2**26)))
    core = tuple(
        slice((size - side) // 2, (size + side) // 2) for size, side in zip(job.shape, probe, strict=True)
    )
    denoise_tile(plan, read, core)  # compiles
    start = time.thread_time()
    denoise_tile(plan, read, core)
    per_sample = (time.thread_time() - start) / math.prod(shape_of(job.window(core)))
    samples = math.prod(job.shape) * math.prod(footprint.window_shape(job, tile)) / math.prod(tile)

    busy = min(pool.at_once(task_bytes), count)
    output_bytes = math.prod(job.shape) * np.dtype(job.result_dtype).itemsize
    memory_bytes = limit_for(max(busy * task_bytes, footprint.planning_bytes(job)))
    return Forecast(plan, tile, count, per_sample * samples / busy, memory_bytes, output_bytes)
