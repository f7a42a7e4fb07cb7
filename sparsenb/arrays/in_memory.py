"""NumPy and CuPy arrays."""

import warnings
from typing import Any

from sparsenb.engine.job import Job
from sparsenb.engine.plan import Plan, make_plan
from sparsenb.engine.tile import denoise_tile
from sparsenb.geometry import tiling
from sparsenb.kernels.jit import thread_count


def plan_for(job: Job, array: Any) -> Plan:
    return make_plan(job, array.__getitem__)


def denoise_array(job: Job, array: Any, name: str) -> Any:
    plan = announce(plan_for(job, array), name)
    threads = thread_count() if job.device == "cpu" else 1
    return denoise_tile(plan, array.__getitem__, tiling.whole(job.shape), threads=threads)


def announce(plan: Plan, name: str) -> Plan:
    """Name what will come back unchanged though nobody asked for that."""
    if classes := [index for index, band in enumerate(plan.bands) if band.classes]:
        warnings.warn(
            f"{plan.name_bands(classes, name)} holds flags or classes, so it is copied exactly", stacklevel=2
        )
    plan.log_doubts(name)
    return plan
