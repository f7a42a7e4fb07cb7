"""Masks and calm regions that are given by xarray's labels, as pixels."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from sparsenb.engine.calm_region import CalmRegion
from sparsenb.engine.settings import unknown_name
from sparsenb.errors import InputError
from sparsenb.labels.masks import NamedMask
from sparsenb.labels.xarrays import band_dimension
from sparsenb.support.array_types import AnyArray


def masks_on(array: xr.DataArray, axes: str, names: Sequence[str], mask: AnyArray) -> list[AnyArray]:
    """The user's mask, as any number that broadcast against the array. `names` are those of its bands."""
    dim = band_dimension(array, axes)
    names = names[:: len(names) // array.sizes.get(dim, 1)]
    if isinstance(mask, str):
        named = NamedMask.of(mask)
        if named.name in array.coords:
            return [_in_order(named.hides(array[named.name]), array)]
        if named.name not in names or dim is None:
            raise unknown_name("mask", named.name, names)
        return [named.hides(array.isel({dim: [names.index(named.name)]}).data)]
    if not isinstance(mask, Mapping):
        return [] if mask is None else [_in_order(mask, array)]
    masks = []
    for name, own in mask.items():
        if name not in names:
            raise unknown_name("mask", name, names)
        is_band = np.reshape([name == other for other in names], [-1 if d == dim else 1 for d in array.dims])
        masks += [(each != 0) & is_band for each in masks_on(array, axes, names, own)]
    return masks


def _in_order(mask: AnyArray, array: xr.DataArray) -> AnyArray:
    if not isinstance(mask, xr.DataArray):
        return mask
    mask = mask.squeeze(
        [dim for dim, size in mask.sizes.items() if size == 1 != array.sizes.get(dim)], drop=True
    )
    image = "the image" if array.name is None else repr(array.name)
    if not set(mask.dims) <= set(array.dims):
        raise InputError(f"the mask's dimensions {mask.dims} are not among those of {image}, {array.dims}")
    try:
        xr.align(mask, array, join="exact", copy=False)
    except ValueError:
        raise InputError(f"the mask lies on another grid than {image}") from None
    return mask.variable.set_dims(array.dims).data


def calm_in(array: xr.DataArray, axes: str, calm: Any) -> CalmRegion | None:
    if isinstance(calm, xr.DataArray):
        others = tuple(axis for axis, letter in enumerate(axes) if letter not in "YX")
        mask = _in_order(calm, array)
        if mask.dtype != bool or any(mask.shape[axis] > 1 for axis in others):
            raise InputError("a mask for calm must be boolean, and have only the plane's two dimensions")
        return CalmRegion.of(mask.squeeze(others))
    if not isinstance(calm, Mapping):
        return calm
    if unknown := calm.keys() - set(array.dims):
        raise InputError(f"calm names {unknown.pop()!r}, which is not among the dimensions {array.dims}")
    return CalmRegion.of([_span(array, dim, calm[dim]) if dim in calm else slice(None) for dim in array.dims])


def _span(array: xr.DataArray, dim: Hashable, labels: Any) -> slice:
    """A slice may run either way, since the y of a map usually falls."""
    places = array[dim].copy(data=np.arange(array.sizes[dim])).to_dataset(name="places")["places"]
    ways = [labels, slice(labels.stop, labels.start)] if isinstance(labels, slice) else [labels]
    for way in ways:
        try:
            found = places.sel({dim: way}).values
        except (KeyError, TypeError, ValueError):
            continue
        if found.size:
            return slice(int(found.min()), int(found.max()) + 1)
    first, last = array[dim].values[[0, -1]]
    raise InputError(f"the calm region has {dim}={labels}, and the image's {dim} runs from {first} to {last}")
