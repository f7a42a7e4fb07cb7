"""NumPy and CuPy arrays."""

import warnings

from sparsenb.engine.job import Job
from sparsenb.engine.notes import log_doubts, name_bands
from sparsenb.engine.plan import Plan
from sparsenb.engine.planning import make_plan
from sparsenb.engine.tile import denoise_tile
from sparsenb.geometry import tiling
from sparsenb.kernels.jit import thread_count
from sparsenb.support.array_types import Array


def plan_for(job: Job, array: Array) -> Plan:
    return make_plan(job, array.__getitem__)


def denoise_array(job: Job, array: Array, name: str) -> Array:
    plan = announce(plan_for(job, array), name)
    threads = thread_count() if job.device == "cpu" else 1
    return denoise_tile(plan, array.__getitem__, tiling.whole(job.shape), threads=threads)


def announce(plan: Plan, name: str) -> Plan:
    """Name what will come back unchanged though nobody asked for that."""
    if classes := [index for index, band in enumerate(plan.bands) if band.classes]:
        warnings.warn(
            f"{name_bands(plan, classes, name)} holds flags or classes, so it is copied exactly", stacklevel=2
        )
    log_doubts(plan, name)
    return plan
