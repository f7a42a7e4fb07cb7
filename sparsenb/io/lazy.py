"""Files as lazy xarray objects."""

import contextlib
import functools
import posixpath
import re
from dataclasses import replace
from typing import Any

import dask.array
import numpy as np
import xarray
from dask.base import tokenize

from sparsenb.errors import InputError
from sparsenb.geometry.tiling import Window
from sparsenb.io.labelled import as_dataarray, lazy_array
from sparsenb.io.location import PathLike
from sparsenb.io.model import Image, Source
from sparsenb.io.pixels import Array
from sparsenb.io.reading import Reference, with_axes
from sparsenb.io.writer import DATASETS, RECORD_KEY


def open(
    path: PathLike, *, series: int | str | None = None, decode: bool = False
) -> xarray.DataArray | xarray.Dataset | xarray.DataTree:
    """Open any file that `denoise_file` reads, without loading its pixels.

    Parameters
    ----------
    path
        A file, a folder or pattern of planes, or an fsspec URL.
    series
        The number or name of one image, in a file that has several.
    decode
        Turn missing pixels into NaN and apply any scale and offset. By default values are as stored, with
        the attributes `_FillValue`, `scale_factor` and `add_offset`, and any mask as the coordinate `valid`.

    Returns
    -------
    A DataArray, backed by Dask, for one image. Several variables on one grid give a Dataset, and other
    series a DataTree with a node for each.

    Examples
    --------
    >>> import numpy as np, sparsenb, tempfile, tifffile
    >>> path = tempfile.mkdtemp() + "/stack.ome.tif"
    >>> tifffile.imwrite(path, np.zeros((5, 64, 64), "uint16"), metadata={"axes": "ZYX", "PhysicalSizeZ": 2})
    >>> sparsenb.open(path).z.values
    array([0., 2., 4., 6., 8.])
    """
    reference = Reference.to(path)
    source = reference.open()
    if series is not None:
        return _labelled(reference, source, source.index_of(series), decode)
    groups = source.extras.get(DATASETS)
    chosen = [at for at, image in enumerate(source.images) if groups or not image.copied] or range(
        len(source.images)
    )
    arrays = {source.images[at].name: _labelled(reference, source, at, decode) for at in chosen}
    if len(chosen) == 1:
        return next(iter(arrays.values()))
    if groups and len(groups) == 1:
        rest = xarray.decode_cf(groups["/"].drop_vars(arrays), mask_and_scale=False, decode_timedelta=False)
        return rest.load().assign({name: a for name, a in arrays.items() if name not in groups["/"].coords})
    nodes = {}
    for at in chosen:
        name = re.sub("[/.]", "_", source.images[at].name)
        array = _labelled(reference, source, at, decode)
        nodes[f"{name}_{at}" if name in nodes else name] = array.to_dataset(name="image")
    return xarray.DataTree.from_dict(nodes)


def _read_values(reference: Reference, index: int, window: Window) -> Array:
    return reference.open().images[index].pixels.read(window)


def _read_valid(reference: Reference, index: int, window: Window) -> Array:
    return ~np.ma.getmaskarray(reference.open().images[index].read_masked(window))


def _lazy(reference: Reference, source: Source, index: int, *, valid: bool = False) -> dask.array.Array:
    """Tasks hold the path and not the open file, so that they can go to other processes."""
    pixels = source.images[index].pixels
    chunks = dask.array.core.normalize_chunks("auto", pixels.shape, 2**26, np.float32, pixels.chunks)
    read = functools.partial(_read_valid if valid else _read_values, reference, index)
    dtype = np.dtype(bool) if valid else pixels.dtype
    return lazy_array(replace(pixels, read=read, dtype=dtype), chunks, tokenize(reference, index, valid))


def _variable(reference: Reference, source: Source, image: Image, data: Any) -> xarray.DataArray:
    """A variable of a dataset, with the coordinates and attributes that it has there."""
    parent, name = posixpath.split(f"/{image.name}")
    dataset = source.extras[DATASETS][parent]
    array = dataset[name].copy(deep=False, data=data)
    for at, other in enumerate(source.images):
        if (
            posixpath.dirname(f"/{other.name}") == parent
            and (key := posixpath.basename(other.name)) in array.coords
        ):
            array.coords[key] = array.coords[key].variable.copy(deep=False, data=_lazy(reference, source, at))
    times = xarray.decode_cf(array.coords.to_dataset(), mask_and_scale=False, decode_timedelta=False)
    return array.assign_coords(
        {key: times[key].variable for key in array.dims if key in times.coords}
    ).drop_encoding()


def _labelled(reference: Reference, source: Source, index: int, decode: bool) -> xarray.DataArray:
    image, data = source.images[index], _lazy(reference, source, index)
    if DATASETS in source.extras:
        array = _variable(reference, source, image, data)
    else:
        with contextlib.suppress(InputError):  # ambiguous axes stay unnamed, for the user to settle
            image = with_axes(image)
        array = as_dataarray(image, data)
        if image.geo and (image.geo.gcps or image.geo.rpcs):
            array.attrs |= {key: value for key, value in vars(image.geo).items() if value}
    if source.record:
        array.attrs[RECORD_KEY] = source.record
    if image.has_mask:
        array.coords["valid"] = (array.dims, _lazy(reference, source, index, valid=True))
    return _decoded(array, image) if decode else array


def _decoded(array: xarray.DataArray, image: Image) -> xarray.DataArray:
    values = array.data.astype(np.result_type(image.dtype, np.float32))
    if image.nodata is not None:
        values = np.where(array.data == image.nodata, np.nan, values)
    if image.has_mask:
        values = np.where(array.coords["valid"].data, values, np.nan)
    if image.scales:
        shape = [len(image.scales) if axis == image.band_axis else 1 for axis in range(array.ndim)]
        values = values * np.reshape(image.scales, shape) + np.reshape(image.offsets, shape)
    decoded = array.copy(deep=False, data=values).drop_vars("valid", errors="ignore")
    packing = (
        "_FillValue",
        "missing_value",
        "nodata",
        "scale_factor",
        "add_offset",
        "scales",
        "offsets",
        "_Unsigned",
    )
    decoded.attrs = {k: v for k, v in array.attrs.items() if k not in packing and not k.startswith("valid_")}
    return decoded
