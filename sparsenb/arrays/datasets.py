"""Datasets and DataTrees: their images, of which those on one grid are denoised together."""

import logging
import posixpath
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import xarray as xr

from sparsenb.arrays import dispatch, labelled
from sparsenb.engine.calm_region import CalmRegion
from sparsenb.engine.plan import Plan
from sparsenb.engine.settings import Settings, unknown_name
from sparsenb.engine.variables import Candidate, check_one_grid, choose, stacks, variable_plan
from sparsenb.labels import xarrays
from sparsenb.labels.masks import NamedMask
from sparsenb.labels.roles import NO_PLANE
from sparsenb.noise import NoiseModel
from sparsenb.support.array_types import AnyArray, is_dask

logger = logging.getLogger(__name__)

Collection: TypeAlias = xr.Dataset | xr.DataTree
_Arrays: TypeAlias = dict[Hashable, tuple[xr.DataArray, Candidate]]


class _Stack(NamedTuple):
    """Images by name or, in a tree, by path. The run has them as its bands, if there are several."""

    images: dict[Hashable, labelled.Prepared]
    run: dispatch.Run


def denoise(data: Collection, settings: Settings, mask: AnyArray) -> Collection:
    found, copied = _stacks_in(data, _arrays_in(data, settings), settings, mask)
    updated: Any = data.copy(deep=False)
    records: list[dict[str, Any]] = [{"name": str(name), "copied": why} for name, why in copied.items()]
    for stack, (values, plan) in zip(found, dispatch.denoise_all([one.run for one in found]), strict=True):
        for name, result, record in _results(stack, values, plan):
            records.append(record)
            # A variable that is known to be unchanged stays as it is, type and all.
            if not (isinstance(result.data, np.ndarray) and result.variable.equals(updated[name].variable)):
                updated[name] = result.variable
    labelled.add_record(updated, records)
    return updated


def _results(
    stack: _Stack, values: AnyArray, plan: Plan | None
) -> Iterator[tuple[Hashable, xr.DataArray, dict[str, Any]]]:
    for place, (name, image) in enumerate(stack.images.items()):
        if len(stack.images) == 1:
            own, record = values, image.record(str(name), plan)
        else:
            job, array, _ = image.run
            own = values[place].astype(job.result_dtype, copy=False)
            own = own.rechunk(array.chunks) if is_dask(array) else own
            record = image.record(str(name), plan and variable_plan(plan, place, job))
            record["together"] = list(stack.run.job.band_names)
        yield name, image.result(own, record), record


def estimate_noise(data: Collection, settings: Settings, mask: AnyArray) -> dict[Hashable, Any]:
    arrays, models = _arrays_in(data, settings), {}
    for images, run in _stacks_in(data, arrays, settings, mask)[0]:
        model = dispatch.plan_of(run).noise
        for place, name in enumerate(images):
            models[name] = model if len(images) == 1 else _one_of(model, place)
    return {name: models[name] for name in arrays if name in models}


def _one_of(model: Any, place: int) -> Any:
    if is_dask(model):
        from dask.delayed import delayed  # slow to import, and only a lazy model needs it

        return delayed(_one_of, pure=True)(model, place)
    return NoiseModel((model.channels[place],), maps=model.maps[place : place + 1])


def images_in(data: Collection, settings: Settings) -> list[Hashable]:
    return [name for name, (_, candidate) in _arrays_in(data, settings).items() if not candidate.copied]


def _stacks_in(
    data: Collection, arrays: _Arrays, settings: Settings, mask: AnyArray
) -> tuple[list[_Stack], dict[Hashable, str]]:
    """What is denoised, and why each other array is copied."""
    masks = _masks(arrays, mask)
    if isinstance(mask, str):
        settings = replace(settings, mask_name=NamedMask.of(mask))
    images, copied = {}, {}
    for name, own in zip(arrays, choose([one for _, one in arrays.values()], settings), strict=True):
        array = arrays[name][0]
        if isinstance(own, str):
            logger.info("%s is copied as it is: it is %s", name, own)
            copied[name] = own
        else:
            own = replace(own, calm=_calm_for(array, own, data))
            images[name] = labelled.prepare_chosen(array, own, masks[name], repr(name))
    places = {name: _place(name, image.array) for name, image in images.items()}
    jobs, found = {name: image.run.job for name, image in images.items()}, []
    if isinstance(settings.calm, CalmRegion):
        check_one_grid(jobs.values())
    for names in stacks(jobs, places):
        runs = [images[name].run for name in names]
        run = runs[0] if len(runs) == 1 else dispatch.stacked(runs, list(map(str, names)))
        found.append(_Stack({name: images[name] for name in names}, run))
    return found, copied


def _place(name: Hashable, array: xr.DataArray) -> tuple[str, Hashable]:
    return array.encoding.get(xarrays.PATH_KEY, str(name)), array.dims


def _arrays_in(data: Collection, settings: Settings) -> _Arrays:
    """By name or, in a tree, by path. Any `axes` pick those of their length."""
    if isinstance(data, xr.Dataset):
        groups = {"": data}
    else:
        groups = {"" if node is data else node.relative_to(data): node.to_dataset() for node in data.subtree}
    roles, arrays, axes = xarrays.roles_in(groups), {}, settings.axes
    for group, dataset in groups.items():
        for name, array in dataset.data_vars.items():
            path = posixpath.join(group, str(name))
            if (role := roles.get(path.lstrip("/"))) is None:
                continue
            copied, key = role.copied, path if group else name
            if axes is not None and copied in (None, NO_PLANE):
                copied = None if array.ndim == len(axes) else f"an array whose axes are not {axes}"
            arrays[key] = array, labelled.candidate(array, key, copied, settings)
    return arrays


def _masks(arrays: _Arrays, mask: AnyArray) -> dict[Hashable, AnyArray]:
    """Each array's mask. A name that is no variable's stays, for a band or a coordinate to have."""

    def looked_up(mask: AnyArray) -> AnyArray:
        if isinstance(mask, str):
            named = NamedMask.of(mask)
            for array, candidate in arrays.values():
                if candidate.is_called(named.name):
                    return named.hides(array)
            if not any(named.name in (*array.coords, *one.band_names) for array, one in arrays.values()):
                raise unknown_name("mask", named.name, map(str, arrays))
        return mask

    if not isinstance(mask, Mapping):
        return dict.fromkeys(arrays, looked_up(mask))
    for name in mask.keys() - arrays.keys():
        raise unknown_name("mask", name, map(str, arrays))
    return {name: looked_up(mask.get(name)) for name in arrays}


def _calm_for(array: xr.DataArray, settings: Settings, data: Collection) -> Any:
    """Without the dimensions that only other variables have. There is none for a variable on another grid."""
    calm = settings.calm
    if not isinstance(calm, Mapping):
        return calm
    nodes = data.subtree if isinstance(data, xr.DataTree) else [data]
    elsewhere = {dim for node in nodes for dim in node.dims} - set(array.dims)
    own = {dim: labels for dim, labels in calm.items() if dim not in elsewhere}
    plane = {
        dim
        for dim, letter in zip(array.dims, labelled.axes_of(array, settings), strict=True)
        if letter in "YX"
    }
    return own if len(own) == len(calm) or plane & own.keys() else None
