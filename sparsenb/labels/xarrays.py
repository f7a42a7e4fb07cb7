"""The same questions, asked of xarray objects, which xarray may already have decoded."""

import posixpath
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from sparsenb.labels.attributes import RANGE_KEYS, Meaning, attributes_as, range_attributes, without
from sparsenb.labels.bands import WAVELENGTH_KEYS
from sparsenb.labels.roles import Role, Variable, dimension_name, roles
from sparsenb.labels.validity import NETCDF_FILL, Validity

if TYPE_CHECKING:
    import xarray as xr

# Coordinates of `sparsenb.open`: False at pixels that the file masks, and True at the alpha band.
VALID, ALPHA = "valid", "alpha"
# In the encoding of an array that `sparsenb.open` took out of its group: the path that it has in its file.
PATH_KEY = "sparsenb_path"
PACKING_KEYS = ("scale_factor", "add_offset", "_Unsigned")


def dimension_names(array: "xr.DataArray") -> list[str]:
    coordinates = array.coords.variables
    return [dimension_name(str(dim), getattr(coordinates.get(dim), "attrs", {})) for dim in array.dims]


def own_name(array: "xr.DataArray") -> str:
    return posixpath.basename(array.encoding.get(PATH_KEY, "" if array.name is None else str(array.name)))


def band_dimension(array: "xr.DataArray", axes: str) -> Hashable | None:
    """The one that bands' names run along: C, or else S."""
    dims = dict(zip(axes, array.dims, strict=True))
    return dims.get("C", dims.get("S"))


def band_names(array: "xr.DataArray", axes: str) -> tuple[str, ...]:
    dim = band_dimension(array, axes)
    if dim not in array.coords:
        return ()
    names = array[dim].values.tolist()
    return tuple(name.decode(errors="replace") if isinstance(name, bytes) else str(name) for name in names)


def band_attributes(array: "xr.DataArray", axes: str) -> dict[Hashable, Any]:
    """The attributes, with any that decoding has moved, and with wavelengths that are coordinates."""
    along = (band_dimension(array, axes),)
    wavelengths = {
        key: [value if isinstance(value, int | float) else 0 for value in array[key].values.tolist()]
        for key in WAVELENGTH_KEYS
        if key in array.coords and array[key].dims == along
    }
    return {**array.encoding, **array.attrs, **wavelengths}


def stored_dtype(variable: "xr.Variable") -> np.dtype:
    """The type of numbers before they were decoded, which turns many integers into floats."""
    is_number = variable.dtype.kind in "iuf"
    return np.dtype(variable.encoding.get("dtype", variable.dtype)) if is_number else variable.dtype


def roles_in(groups: Mapping[str, "xr.Dataset"]) -> dict[str, Role]:
    """By path, without a leading slash."""
    variables = {}
    for group, dataset in groups.items():
        for name, variable in dataset.variables.items():
            dims = dimension_names(dataset[name]) if variable.ndim > 1 else [None] * variable.ndim
            attrs = {**variable.encoding, **variable.attrs}  # decoding moves some into the encoding
            path = posixpath.join(group, str(name)).lstrip("/")
            variables[path] = Variable(
                dims, variable.shape, stored_dtype(variable), attrs, name in dataset.coords
            )
    return roles(variables)


def as_meant(array: "xr.DataArray") -> "xr.DataArray":
    """The array in the type that it stands for, with attributes in the units of the values that it has."""
    dtype = Meaning.of(array.attrs, array.dtype).dtype
    result = array.copy(deep=False, data=array.data.astype(dtype, copy=False))
    if dtype != array.dtype:
        result.attrs = attributes_as(array.attrs, array.dtype, dtype)
    elif any(key in array.encoding for key in PACKING_KEYS):
        result.attrs = without(array.attrs, RANGE_KEYS) | _decoded_range(array)
    elif dtype.kind == "f" and "dtype" not in array.encoding and _has_range_of_short_integers(array):
        # Arithmetic has dropped the packing, without which the range means nothing.
        result.attrs = without(array.attrs, RANGE_KEYS)
    return result


def _decoded_range(array: "xr.DataArray") -> dict:
    """xarray decodes the values, but leaves their range as it is stored."""
    valid_range = Meaning.of({**array.attrs, **array.encoding}, stored_dtype(array.variable)).valid_range
    if valid_range is None or array.dtype.kind != "f":
        return range_attributes(valid_range, array.dtype)
    ends = np.array(valid_range, array.dtype)
    ends *= array.encoding.get("scale_factor", 1)  # in place, as xarray does it, for the same rounding
    ends += array.encoding.get("add_offset", 0)
    return range_attributes((ends.min(), ends.max()), array.dtype)


def _has_range_of_short_integers(array: "xr.DataArray") -> bool:
    types = [np.asarray(array.attrs[key]).dtype for key in RANGE_KEYS if key in array.attrs]
    return any(dtype.kind in "iu" and dtype.itemsize <= 2 for dtype in types)


def validity_of(array: "xr.DataArray", nodata: float | None = None) -> Validity:
    """For an array `as_meant`, with the user's `nodata` added."""
    meaning = Meaning.of(array.attrs, array.dtype)
    has_no_fill = not meaning.markers and array.encoding.get("_FillValue") is None
    may_be_unwritten = has_no_fill and array.dtype.kind == "f" and "dtype" in array.encoding
    markers = (*meaning.markers, nodata, NETCDF_FILL if may_be_unwritten else None)
    return Validity.of(array.dtype, markers, meaning.valid_range)


def flag_coordinate(array: "xr.DataArray", name: str) -> "xr.Variable | None":
    coordinate = array.coords.variables.get(name)
    return coordinate if coordinate is not None and coordinate.dtype == bool else None


def alpha_band(array: "xr.DataArray") -> int | None:
    flags = flag_coordinate(array, ALPHA)
    return int(flags.values.argmax()) if flags is not None and flags.ndim == 1 and flags.any() else None


def invalid_pixels(array: "xr.DataArray") -> "xr.Variable | None":
    """True where the labels of an array `as_meant` say that a pixel is missing. None if they never do."""
    validity, valid = validity_of(array), flag_coordinate(array, VALID)
    by_value = None if validity == Validity() else validity.missing(array.variable)
    if valid is None:
        return by_value
    return ~valid if by_value is None else by_value | ~valid


def holes_as_nan(array: "xr.DataArray") -> "xr.DataArray":
    array = as_meant(array)
    invalid = invalid_pixels(array)
    return array if invalid is None else array.where(~invalid)
