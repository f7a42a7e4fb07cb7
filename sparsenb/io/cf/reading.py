"""The variables of a dataset as images."""

import posixpath
from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePosixPath
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray

from sparsenb.errors import require
from sparsenb.io import containers, zarr_reading
from sparsenb.io.formats.hdf5.links import files_of
from sparsenb.io.formats.zarr import missing_fill
from sparsenb.io.grid_mapping import mapping_name, read_geo
from sparsenb.io.location import Location
from sparsenb.io.model import Family, Image, Source
from sparsenb.io.pixels import Pixels
from sparsenb.io.units import calibration
from sparsenb.io.writer import DATASETS, RECORD_KEY
from sparsenb.labels.attributes import MARKER_KEYS, text
from sparsenb.labels.roles import BY_LABELS, COMPLEX, Role, is_enumeration
from sparsenb.labels.validity import NETCDF_FILL
from sparsenb.labels.xarrays import (
    ALPHA,
    PACKING_KEYS,
    VALID,
    alpha_band,
    band_attributes,
    band_names,
    flag_coordinate,
    roles_in,
    stored_dtype,
)

if TYPE_CHECKING:
    import zarr

Groups = dict[str, xarray.Dataset]

# Where a variable's encoding has the `fill_value` of its Zarr array.
ZARR_FILL = "fill_value"
_AS_STORED: dict[str, Any] = {
    "mask_and_scale": False,
    "decode_times": False,
    "decode_timedelta": False,
    "cache": False,
}


def netcdf4_library() -> ModuleType:
    require("h5py", extra="hdf5", purpose="NetCDF-4")
    return require("h5netcdf", extra="hdf5", purpose="NetCDF-4")


def read_netcdf3(location: Location) -> Source:
    dataset = xarray.open_dataset(location.path_or_file(), engine="scipy", **_AS_STORED)
    return _netcdf([location], {"/": dataset})


def read_netcdf4(location: Location) -> Source:
    netcdf4_library()
    files = files_of(location)
    groups = xarray.open_groups(location.path_or_file(), engine="h5netcdf", phony_dims="sort", **_AS_STORED)
    return _netcdf(files, groups)


def _netcdf(files: list[Location], groups: Groups) -> Source:
    fills = {
        posixpath.join(path, str(name)).lstrip("/"): NETCDF_FILL
        for path, dataset in groups.items()
        for name, variable in dataset.variables.items()
        if variable.dtype.kind == "f" and not variable.attrs.keys() & set(MARKER_KEYS)
    }
    record = groups["/"].attrs.get(RECORD_KEY)
    return Source(
        "NetCDF", files, _images(groups, fills), {DATASETS: groups}, record, "netcdf", Family.DATASET
    )


def read_zarr(location: Location, arrays: Mapping[str, "zarr.Array"]) -> Source:
    """`arrays` are those that may be images, by path."""
    store, consolidated = zarr_reading.store_of(location), zarr_reading.is_consolidated(location)
    groups = xarray.open_groups(store, engine="zarr", consolidated=consolidated, **_AS_STORED)
    fills = {path: missing_fill(array) for path, array in arrays.items()}
    for path, array in arrays.items():
        variable = variable_at(groups, path)
        variable.encoding[ZARR_FILL] = array.fill_value
        if fills[path] is None and array.metadata.zarr_format == 2:
            variable.attrs.pop("_FillValue", None)  # as which xarray shows any fill_value
    images = sorted(_images(groups, fills), key=lambda image: image.name)  # a store has no fixed order
    record = groups["/"].attrs.get(RECORD_KEY)
    return Source("Zarr dataset", [location], images, {DATASETS: groups}, record, "zarr", Family.DATASET)


def variable_at(groups: Groups, path: str) -> xarray.Variable:
    parent, name = posixpath.split(f"/{path}")
    return groups[parent].variables[name]


def array_at(groups: Groups, path: str) -> xarray.DataArray:
    """A variable with its grid mapping and coordinates, which may lie in the groups around its own."""
    parent, name = posixpath.split(f"/{path}")
    array = groups[parent][name]
    mapping = posixpath.basename(mapping_name(array.attrs, array.dims))
    for group in (PurePosixPath(parent), *PurePosixPath(parent).parents):
        variables = groups[str(group)].variables
        for key in ({mapping, *array.dims} & variables.keys()) - array.coords.keys():
            if variables[key].sizes.items() <= array.sizes.items():
                array = array.assign_coords({key: variables[key]})
    return array


def unpacked(variable: xarray.Variable) -> xarray.Variable:
    """The values with their scale and offset applied, and nothing else."""
    packing = {key: variable.attrs[key] for key in PACKING_KEYS if key in variable.attrs}
    packed = xarray.Dataset({"values": (variable.dims, variable.data, packing)})
    return xarray.decode_cf(packed).variables["values"]


def _images(groups: Groups, fills: Mapping[str, float | None]) -> list[Image]:
    return [
        _image(path, array_at(groups, path), role, fills.get(path)) for path, role in roles_in(groups).items()
    ]


def _pixels(variable: xarray.Variable) -> Pixels:
    pixels = containers.stored_pixels(
        variable, variable.encoding.get("chunksizes") or variable.encoding.get("chunks")
    )
    pixels = replace(pixels, shards=variable.encoding.get("shards"))
    stored = stored_dtype(variable)
    return replace(pixels, dtype=stored) if is_enumeration(stored) else pixels


def _image(path: str, array: xarray.DataArray, role: Role, fill: float | None) -> Image:
    image = containers.array_image(path, _pixels(array.variable), role, array.attrs, fill)
    image = replace(image, grid=tuple(map(str, array.dims)))
    if image.copied not in (None, COMPLEX, *BY_LABELS):  # the user may yet choose one of these
        return image
    along = {
        letter: array[dim].variable
        for letter, dim in zip(image.axes, array.dims, strict=True)
        if dim in array.coords
    }
    steps = {letter: _step(coordinate) for letter, coordinate in along.items() if letter in "TZYX"}
    spacing = calibration(steps)
    mapping = array.coords.get(posixpath.basename(mapping_name(array.attrs, array.dims)))
    geo = read_geo(
        {} if mapping is None else mapping.attrs,
        array.attrs,
        {letter: spacing.get(letter) for letter in "XY" if letter in steps},
        (image.size("X"), image.size("Y")),
    )
    return replace(
        image,
        spacing={letter: step for letter, step in spacing.items() if not (geo and letter in "YX")},
        geo=geo,
        names=band_names(array, image.axes),
        attributes=containers.describing(band_attributes(array, image.axes)),
        alpha=_alpha(array, image.axes),
        mask=_mask(array),
    )


def _alpha(array: xarray.DataArray, axes: str) -> int | None:
    alpha = alpha_band(array)
    return alpha if alpha is not None and axes[array.get_axis_num(array[ALPHA].dims[0])] == "S" else None


def _mask(array: xarray.DataArray) -> Pixels | None:
    """What `sparsenb.open` gave, and a user saved."""
    flags = flag_coordinate(array, VALID)
    if flags is None:
        return None
    valid = _pixels(flags).select(
        [flags.dims.index(dim) if dim in flags.dims else None for dim in array.dims]
    )
    return replace(valid, read=lambda window: ~valid.read(window))


def _step(coordinate: xarray.Variable) -> tuple[float | None, str, float]:
    """Size, unit and origin. There is no size unless the values are evenly spaced, to their precision."""
    unit = text(coordinate.attrs, "units")
    if coordinate.dtype.kind not in "iuf" or coordinate.size < 2:
        return None, unit, 0.0
    values = unpacked(coordinate).values
    even, step = np.linspace(float(values[0]), float(values[-1]), len(values), retstep=True)
    slack = 0.01 * abs(step) + 2 * np.spacing(np.abs(values).max())
    return float(step) if np.abs(values - even).max() <= slack else None, unit, values[0]
