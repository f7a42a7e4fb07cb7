"""Arrays without labels, of any kind: their jobs, and the modules that run them."""

import importlib
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from sparsenb.arrays import in_memory
from sparsenb.arrays.in_memory import is_masked
from sparsenb.arrays.messages import announce
from sparsenb.engine import variables
from sparsenb.engine.intensity import for_intensity, intensity
from sparsenb.engine.job import Job
from sparsenb.engine.plan import Plan
from sparsenb.engine.settings import Settings
from sparsenb.errors import InputError
from sparsenb.kernels.devices import choose
from sparsenb.support.array_types import AnyArray, is_dask, on_gpu


class Run(NamedTuple):
    job: Job
    array: AnyArray  # with any mask applied
    name: str  # for messages


def run_for(array: AnyArray, settings: Settings, mask: AnyArray, name: str = "the image") -> Run:
    if isinstance(mask, str | dict):
        raise InputError("mask can be a name or a dict only if the image is an xarray object")
    if not is_dask(array):
        settings = settings.with_computed_noise()
        if not (on_gpu(array) or is_masked(array)):
            array = np.asarray(array)
    if array.dtype.kind == "c":
        settings, array = for_intensity(settings), intensity(array, settings.nodata)
    device = choose(settings.device, array).name
    if on_gpu(array) and (device != "cuda" or mask is not None):
        raise InputError('an array on a GPU needs device="cuda" and no mask: mark missing pixels with NaN')
    job = Job.create(array.shape, array.dtype, replace(settings, device=device))
    return Run(job, array if mask is None else _with_mask(array, mask), name)


def stacked(runs: Sequence[Run], names: Sequence[str]) -> Run:
    """One run, with these as its bands."""
    arrays = [run.array for run in runs]
    stack = _chunked().stacked if any(map(is_dask, arrays)) else variables.stacked_pixels
    return Run(variables.stacked_job([run.job for run in runs], names), stack(arrays), "")


def plan_of(run: Run) -> Any:
    """A Delayed plan for a Dask array."""
    return _runner(run.array).plan_for(run.job, run.array)


def denoise_array(array: AnyArray, settings: Settings, mask: AnyArray) -> AnyArray:
    """The same kind of array."""
    ((result, _),) = denoise_all([run_for(array, settings, mask)])
    return result if is_masked(array) else unmasked(result)


def denoise_all(runs: Sequence[Run]) -> Iterator[tuple[AnyArray, Plan | None]]:
    """Each result, with its plan unless it is lazy. The runs share their messages."""
    plans: dict[int, Any] = {}
    for is_lazy in {is_dask(run.array) for run in runs}:
        alike = {at: run for at, run in enumerate(runs) if is_dask(run.array) == is_lazy}
        found, names = [plan_of(run) for run in alike.values()], [run.name for run in alike.values()]
        plans.update(zip(alike, (_chunked().announced if is_lazy else announce)(found, names), strict=True))
    for at, (job, array, _) in enumerate(runs):
        yield _runner(array).denoise_array(job, array, plans[at]), None if is_dask(array) else plans[at]


def unmasked(array: AnyArray) -> AnyArray:
    return _masking(array).getdata(array) if is_masked(array) else array


def _chunked() -> ModuleType:
    # Importing dask.array takes longer than denoising a small image.
    return importlib.import_module("sparsenb.arrays.chunked")


def _runner(array: AnyArray) -> ModuleType:
    return _chunked() if is_dask(array) else in_memory


def _with_mask(array: AnyArray, mask: AnyArray) -> AnyArray:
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
