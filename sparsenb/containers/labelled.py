"""xarray objects: reads the axes and nodata from their labels, and puts the labels back on the result."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from sparsenb.axes import axes_from_dims
from sparsenb.errors import InputError

_NODATA_KEYS = ("_FillValue", "nodata", "missing_value")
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
    if options.get("nodata") is None:
        declared = (np.ravel(array.attrs.get(key, ())) for key in _NODATA_KEYS)
        options["nodata"] = next(
            (value[0] for value in declared if value.size and value.dtype.kind in "iuf"), None
        )
    if options.get("mask") is None and "valid" in array.coords and array["valid"].dtype == bool:
        options["mask"] = ~array["valid"]
    if isinstance(mask := options.get("mask"), xr.DataArray):
        if not set(mask.dims) <= set(array.dims):
            raise InputError(f"the mask's dimensions {mask.dims} are not among the image's {array.dims}")
        options["mask"] = (
            xr.align(mask, array, join="exact", copy=False)[0].variable.set_dims(array.dims).data
        )
    return options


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
