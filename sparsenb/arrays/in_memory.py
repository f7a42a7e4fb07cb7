"""NumPy and CuPy arrays."""

import numpy as np

from sparsenb.engine.job import Job
from sparsenb.engine.plan import Plan
from sparsenb.engine.planning import make_plan
from sparsenb.engine.tile import denoise_tile
from sparsenb.geometry import tiling
from sparsenb.kernels.jit import thread_count
from sparsenb.support.array_types import AnyArray, Array


def plan_for(job: Job, array: Array) -> Plan:
    return make_plan(job, array.__getitem__)


def denoise_array(job: Job, array: Array, plan: Plan) -> Array:
    return denoise_tile(plan, array.__getitem__, tiling.whole(job.shape), threads=thread_count())


def is_masked(array: AnyArray) -> bool:
    """Also for a Dask array of masked ones."""
    return isinstance(getattr(array, "_meta", array), np.ma.MaskedArray)
