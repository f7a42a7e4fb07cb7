"""xarray objects: reads the axes and nodata from their labels, and puts the labels back on the result."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from sparsenb.errors import InputError
from sparsenb.geometry.axes import axes_from_dims
from sparsenb.labels import invalid_pixels, nodata_values

_FLAG_KEYS = ("flag_values", "flag_masks", "flag_meanings")
_PACKING_KEYS = (
    "dtype",
    "scale_factor",
    "add_offset",
    "_Unsigned",
    "least_significant_digit",
    "rasterio_dtype",
)


def options_for(array: xr.DataArray, options: dict[str, Any]) -> dict[str, Any]:
    """`options` with what the labels say filled in, and a labelled mask put in the array's order."""
    options = dict(options)
    if options.get("axes") is None:
        axes = axes_from_dims(array.dims)
        if axes is not None and not {"Y", "X"} <= set(axes):
            raise InputError(f"cannot tell which of the dimensions {array.dims} are Y and X: pass axes")
        if axes is not None and options.get("channel_axis") is not None:
            letters = list(axes)
            letters[options["channel_axis"]] = "C"
            axes = "".join(letters)
        options["axes"] = axes
    declared = [value for value in nodata_values(array) if value != options.get("nodata")]
    if options.get("nodata") is None and declared:
        options["nodata"] = declared.pop(0)
    given, labelled = (
        _in_order(mask, array) for mask in (options.get("mask"), invalid_pixels(array, declared))
    )
    options["mask"] = (
        given if labelled is None else labelled if given is None else np.logical_or(given, labelled)
    )
    return options


def _in_order(mask: Any, array: xr.DataArray) -> Any:
    if not isinstance(mask, xr.DataArray):
        return mask
    if not set(mask.dims) <= set(array.dims):
        raise InputError(f"the mask's dimensions {mask.dims} are not among the image's {array.dims}")
    return xr.align(mask, array, join="exact", copy=False)[0].variable.set_dims(array.dims).data


def relabel(array: xr.DataArray, values: Any) -> xr.DataArray:
    result = array.copy(data=values)
    # Saving with the input's packing would round the result back to the input's steps.
    result.encoding = {key: value for key, value in array.encoding.items() if key not in _PACKING_KEYS}
    return result


def map_images(dataset: xr.Dataset, apply: Callable[[xr.DataArray], Any], axes: str | None) -> dict[Any, Any]:
    """`apply` on each variable that holds measurements on a plane."""
    labelled = any({"Y", "X"} <= set(axes_from_dims(v.dims) or "") for v in dataset.data_vars.values())
    bounds = {variable.attrs.get("bounds") for variable in dataset.variables.values()}

    def is_image(array: xr.DataArray) -> bool:
        if (
            array.dtype.kind not in "iuf"
            or array.name in bounds
            or any(key in array.attrs for key in _FLAG_KEYS)
        ):
            return False
        if axes is not None:
            return array.ndim == len(axes)
        letters = axes_from_dims(array.dims)
        return array.ndim >= 2 and not labelled if letters is None else {"Y", "X"} <= set(letters)

    return {name: apply(array) for name, array in dataset.data_vars.items() if is_image(array)}
