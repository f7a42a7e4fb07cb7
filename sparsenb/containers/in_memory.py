"""NumPy and CuPy arrays."""

import warnings
from typing import Any

from sparsenb import tiling
from sparsenb.job import Job
from sparsenb.kernels.jit import thread_count
from sparsenb.pipeline import denoise_tile
from sparsenb.plan import Plan, make_plan


def plan_for(job: Job, array: Any) -> Plan:
    return make_plan(job, array.__getitem__)


def denoise_array(job: Job, array: Any, name: str) -> Any:
    plan = announce(plan_for(job, array), name)
    threads = thread_count() if job.device == "cpu" else 1
    return denoise_tile(plan, array.__getitem__, tiling.whole(job.shape), threads=threads)


def announce(plan: Plan, name: str) -> Plan:
    """Name the bands that will be copied though nobody asked for that."""
    classes = [index for index, band in enumerate(plan.bands) if band.classes]
    if classes:
        which = name if len(plan.bands) == 1 else f"band {', '.join(map(str, classes))} of {name}"
        warnings.warn(f"{which} holds flags or classes, not measurements: it is copied exactly", stacklevel=2)
    return plan
