"""What denoising an image would involve."""

import math
import time
from dataclasses import dataclass

import numpy as np

from sparsenb.engine import sizing
from sparsenb.engine.plan import Plan
from sparsenb.engine.planning import make_plan
from sparsenb.engine.tile import denoise_tile
from sparsenb.files.inputs import Input
from sparsenb.files.memory import limit_for
from sparsenb.files.pools import Threads
from sparsenb.geometry.tiling import shape_of, tile_count
from sparsenb.io.model import Image
from sparsenb.io.pixels import Shape


@dataclass(frozen=True)
class Forecast:
    image: Image
    plan: Plan
    tile: Shape
    tile_count: int
    seconds: float
    memory_bytes: int
    output_bytes: int


def forecast(input: Input, pool: Threads) -> Forecast:
    """Make the plan, and time it on a part in the middle of the image."""
    image, job = input.to_denoise(), input.job()
    plan = make_plan(job, image.read_masked)
    storage = sizing.Storage(tuple(map(min, image.pixels.chunks, image.shape)))
    tile = sizing.tile_shape(job, pool.task_bytes, pool.threads, storage)
    task_bytes = sizing.task_bytes(job, tile, storage)
    count = tile_count(job.shape, tile)

    probe = tuple(map(min, tile, sizing.tile_shape(job, 2**26)))
    core = tuple(
        slice((size - side) // 2, (size + side) // 2) for size, side in zip(job.shape, probe, strict=True)
    )
    denoise_tile(plan, image.read_masked, core)  # compiles
    start = time.thread_time()
    denoise_tile(plan, image.read_masked, core)
    per_sample = (time.thread_time() - start) / math.prod(shape_of(job.window(core)))
    samples = math.prod(job.shape) * math.prod(sizing.window_shape(job, tile)) / math.prod(tile)

    busy = min(pool.at_once(task_bytes), count)
    output_bytes = math.prod(job.shape) * np.dtype(job.result_dtype).itemsize
    memory_bytes = limit_for(max(busy * task_bytes, sizing.planning_bytes(job)))
    return Forecast(image, plan, tile, count, per_sample * samples / busy, memory_bytes, output_bytes)
