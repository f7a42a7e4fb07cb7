"""One array without labels, of any kind: its job, and the module that runs it."""

import importlib
import sys
from dataclasses import replace
from types import ModuleType

import numpy as np

from sparsenb.arrays import in_memory
from sparsenb.engine.job import Job
from sparsenb.engine.settings import Settings
from sparsenb.errors import InputError
from sparsenb.kernels.devices import choose
from sparsenb.noise import NoiseModel
from sparsenb.support.array_types import AnyArray, is_dask, on_gpu


def denoise_array(array: AnyArray, settings: Settings, mask: AnyArray, name: str) -> AnyArray:
    """The same kind of array. `name` is what messages call it."""
    job, readable = job_for_array(array, settings, mask)
    result = _runner(array).denoise_array(job, readable, name)
    was_masked = isinstance(getattr(array, "_meta", array), np.ma.MaskedArray)
    return result if mask is None or was_masked else _masking(result).getdata(result)


def noise_of_array(array: AnyArray, settings: Settings, mask: AnyArray) -> NoiseModel:
    """A Delayed model for a Dask array."""
    return _runner(array).plan_for(*job_for_array(array, settings, mask)).noise


def job_for_array(array: AnyArray, settings: Settings, mask: AnyArray) -> tuple[Job, AnyArray]:
    """The job, and the array that it reads, with `mask` applied."""
    if not is_dask(array):
        settings = settings.with_computed_noise()
        if not (on_gpu(array) or isinstance(array, np.ma.MaskedArray)):
            array = np.asarray(array)
    device = choose(settings.device, array).name
    if on_gpu(array) and (device != "cuda" or mask is not None):
        raise InputError('an array on a GPU needs device="cuda" and no mask: mark missing pixels with NaN')
    job = Job.create(array.shape, array.dtype, replace(settings, device=device))
    return job, array if mask is None else with_mask(array, mask)


def _runner(array: AnyArray) -> ModuleType:
    # Importing dask.array takes longer than denoising a small image.
    return importlib.import_module("sparsenb.arrays.chunked") if is_dask(array) else in_memory


def with_mask(array: AnyArray, mask: AnyArray) -> AnyArray:
    mask = mask if is_dask(mask) and is_dask(array) else np.asarray(mask)
    try:
        mask = np.broadcast_to(mask != 0, array.shape)
    except ValueError:
        raise InputError(
            f"a mask of shape {mask.shape} does not fit an image of shape {array.shape}"
        ) from None
    return _masking(array).masked_array(array, mask)


def _masking(array: AnyArray) -> ModuleType:
    return sys.modules["dask.array"].ma if is_dask(array) else np.ma
