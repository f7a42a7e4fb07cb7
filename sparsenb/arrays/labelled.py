"""xarray objects: their labels become settings and a mask, and go back on the result."""

import functools
import logging
import math
import posixpath
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np
import xarray as xr

from sparsenb.arrays import dispatch
from sparsenb.engine.settings import Settings
from sparsenb.errors import InputError
from sparsenb.labels import xarrays
from sparsenb.labels.attributes import denoised_attributes, without
from sparsenb.labels.bands import band_labels
from sparsenb.labels.roles import COPIED_KEY, NO_PLANE, axes_named, bands_without_alpha, has_plane
from sparsenb.labels.validity import Validity
from sparsenb.labels.xarrays import ALPHA, PACKING_KEYS, VALID, alpha_band, flag_coordinate
from sparsenb.support.array_types import AnyArray, is_dask

logger = logging.getLogger(__name__)

Collection: TypeAlias = xr.Dataset | xr.DataTree

# Saving with these would round the result back to the input's steps.
_ROUNDING_KEYS = (
    *PACKING_KEYS,
    *("dtype", "rasterio_dtype", "filters", "least_significant_digit", "significant_digits", "quantize_mode"),
)
_STORED_FILL_KEYS = ("_FillValue", "missing_value", "fill_value")


class Unlabelled(NamedTuple):
    """What `dispatch` takes."""

    array: AnyArray
    settings: Settings
    mask: AnyArray


def images_in(data: Collection, axes: str | None) -> dict[Hashable, xr.DataArray]:
    """The variables to denoise, by name or, in a tree, by path. `axes` picks those of its length."""
    if isinstance(data, xr.Dataset):
        groups = {"": data}
    else:
        groups = {_path(node, data): node.to_dataset() for node in data.subtree}
    roles, images = xarrays.roles_in(groups), {}
    for group, dataset in groups.items():
        for name, array in dataset.data_vars.items():
            path = posixpath.join(group, str(name))
            if (role := roles.get(path.lstrip("/"))) is None:
                continue
            copied = role.copied
            if axes is not None and copied in (None, NO_PLANE):
                copied = None if array.ndim == len(axes) else f"an array whose axes are not {axes}"
            if copied:
                logger.info("%s is copied as it is: it is %s", path, copied)
            else:
                images[path if group else name] = array
    return images


def _path(node: xr.DataTree, root: xr.DataTree) -> str:
    return "" if node is root else node.relative_to(root)


def with_images(data: Collection, results: Mapping[Hashable, xr.DataArray]) -> Collection:
    """A variable that is known to be unchanged stays as it is, type and all."""
    updated = data.copy(deep=False)
    for name, result in results.items():
        is_in_memory = isinstance(result.data, np.ndarray)
        if not (is_in_memory and result.variable.equals(data[name].variable)):  # type: ignore[index]
            updated[name] = result.variable  # type: ignore[index]
    return updated


def denoise(array: xr.DataArray, settings: Settings, mask: AnyArray, name: str) -> xr.DataArray:
    array = _as_asked(array, settings)
    validity = xarrays.validity_of(array, settings.nodata)
    values, settings, mask = _unlabelled(array, validity, settings, mask)
    if validity.needs_mask:
        masked = dispatch.denoise_array(dispatch.with_mask(values, mask), settings, None, name)
        restore = functools.partial(_kept_valid, validity)
        meta = np.empty((0,) * masked.ndim, masked.dtype)
        values = masked.map_blocks(restore, meta=meta) if is_dask(masked) else restore(masked)
    else:
        values = dispatch.denoise_array(values, settings, mask, name)
    result = array.copy(data=values)
    result.attrs = denoised_attributes(array.attrs, array.dtype, result.dtype)
    was_packed = any(key in array.encoding for key in PACKING_KEYS)
    result.encoding = without(array.encoding, _ROUNDING_KEYS + (_STORED_FILL_KEYS if was_packed else ()))
    return result


def _kept_valid(validity: Validity, result: np.ma.MaskedArray) -> np.ndarray:
    values = result.data.copy()
    validity.keep_valid(values, result.data, ~np.ma.getmaskarray(result) & np.isfinite(values))
    return values


def unlabelled(array: xr.DataArray, settings: Settings, mask: AnyArray) -> Unlabelled:
    array = _as_asked(array, settings)
    return _unlabelled(array, xarrays.validity_of(array, settings.nodata), settings, mask)


def _as_asked(array: xr.DataArray, settings: Settings) -> xr.DataArray:
    """The array as its labels mean it, but for what the settings overrule."""
    if COPIED_KEY in array.attrs and settings.axes is None:
        raise InputError(
            f"the array cannot be denoised unless you pass axes: it is {array.attrs[COPIED_KEY]}"
        )
    array, alpha = xarrays.as_meant(array), alpha_band(array)
    if alpha is None:
        return array
    # A fourth band that is really infrared is often flagged as alpha, and so is the fourth plane of a stack.
    axes = _axes(array, settings)
    is_named = alpha in (settings.with_band_indices(_band_names(array, axes)).bands or ())
    is_band = array[ALPHA].dims[0] in _band_dims(array, axes)
    return array if is_band and not is_named else array.drop_vars([ALPHA, VALID], errors="ignore")


def _unlabelled(array: xr.DataArray, validity: Validity, settings: Settings, mask: AnyArray) -> Unlabelled:
    axes = _axes(array, settings)
    bands = settings.with_band_indices(_band_names(array, axes)).bands
    count = math.prod(array.sizes[dim] for dim in _band_dims(array, axes))
    if bands is None and (alpha := alpha_band(array)) is not None:
        bands = bands_without_alpha(alpha, array[ALPHA].size, count)

    masks = [] if mask is None else [_in_order(mask, array)]
    if validity.needs_mask:
        masks.append(validity.missing(array.data))
    if (valid := flag_coordinate(array, VALID)) is not None:
        masks.append((~valid).set_dims(array.dims).data)
    try:
        mask = functools.reduce(np.logical_or, masks) if masks else None
    except ValueError:
        raise InputError(
            f"a mask of shape {np.shape(mask)} does not fit an image of shape {array.shape}"
        ) from None
    labels = band_labels(str(array.name or ""), array.attrs, _band_names(array, axes), count)
    is_settled = axes is not None or settings.channel_axis is None
    settings = replace(settings, axes=axes, nodata=validity.nodata, bands=bands, labels=labels * is_settled)
    return Unlabelled(array.data, settings, mask)


def _axes(array: xr.DataArray, settings: Settings) -> str | None:
    if settings.axes is not None:
        return settings.axes
    axes = axes_named(xarrays.dimension_names(array))
    if axes is None:
        return None
    if not has_plane(axes):
        raise InputError(f"cannot tell which of the dimensions {array.dims} are Y and X: pass axes")
    if settings.channel_axis is None:
        return axes
    channel = settings.channel_axis % len(axes)
    return f"{axes[:channel]}C{axes[channel + 1 :]}"


def _band_dims(array: xr.DataArray, axes: str | None) -> list[Hashable]:
    """C, and then S."""
    dims = dict(zip((axes or "").upper(), array.dims, strict=False))
    return [dims[letter] for letter in "CS" if letter in dims]


def _band_names(array: xr.DataArray, axes: str | None) -> list[str]:
    dim = next(iter(_band_dims(array, axes)), None)
    return list(map(str, array[dim].values)) if dim in array.coords else []


def _in_order(mask: AnyArray, array: xr.DataArray) -> AnyArray:
    if not isinstance(mask, xr.DataArray):
        return mask
    if not set(mask.dims) <= set(array.dims):
        raise InputError(f"the mask's dimensions {mask.dims} are not among the image's {array.dims}")
    try:
        xr.align(mask, array, join="exact", copy=False)
    except ValueError:
        raise InputError("the mask lies on another grid than the image") from None
    return mask.variable.set_dims(array.dims).data
