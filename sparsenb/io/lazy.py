"""Files as lazy xarray objects."""

import contextlib
import functools
import posixpath
import re
from dataclasses import replace

import dask.array
import numpy as np
import xarray
from dask.base import tokenize

from sparsenb.errors import InputError
from sparsenb.geometry.tiling import Window
from sparsenb.io.cf.reading import Groups, array_at, unpacked
from sparsenb.io.labelled import as_dataarray, lazy_array
from sparsenb.io.location import PathLike
from sparsenb.io.model import Image, Source
from sparsenb.io.pixels import Array, native
from sparsenb.io.reading import Reference, with_axes
from sparsenb.io.writer import DATASETS, RECORD_KEY
from sparsenb.labels.attributes import MARKER_KEYS, RANGE_KEYS, attributes_as, without
from sparsenb.labels.roles import COPIED_KEY
from sparsenb.labels.xarrays import PACKING_KEYS, PATH_KEY, VALID, invalid_pixels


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
    indices = range(len(source.images)) if series is None else [source.index_of(series)]
    groups = _lazy_groups(reference, source)
    chosen = [at for at in indices if groups or not source.images[at].copied] or indices
    if len(chosen) == 1:
        return _alone(reference, groups, chosen[0], decode)
    if len(groups) == 1:
        return _dataset(source, groups["/"], decode)
    nodes = {}
    for at in chosen:
        name = re.sub("[/.]", "_", source.images[at].name)
        array = _alone(reference, groups, at, decode)
        nodes[f"{name}_{at}" if name in nodes else name] = array.to_dataset(name="image")
    return xarray.DataTree.from_dict(nodes)


def _read_values(reference: Reference, index: int, window: Window) -> Array:
    return reference.open().images[index].pixels.read(window)


def _read_valid(reference: Reference, index: int, window: Window) -> Array:
    return ~np.ma.getmaskarray(reference.open().images[index].read_masked(window))


def _lazy(reference: Reference, index: int, *, valid: bool = False) -> dask.array.Array:
    """Tasks hold the path and not the open file, so that they can go to other processes."""
    pixels = reference.open().images[index].pixels
    chunks = dask.array.core.normalize_chunks("auto", pixels.shape, 2**26, np.float32, pixels.chunks)
    read = functools.partial(_read_valid if valid else _read_values, reference, index)
    dtype = np.dtype(bool) if valid else pixels.dtype
    return lazy_array(replace(pixels, read=read, dtype=dtype), chunks, tokenize(reference, index, valid))


def _lazy_groups(reference: Reference, source: Source) -> Groups:
    """A dataset's groups with lazy arrays, and all else in memory. Other formats have none."""
    indices = {f"/{image.name}": at for at, image in enumerate(source.images)}

    def opened(path: str, stored: xarray.Variable) -> xarray.Variable:
        if path not in indices:
            return _with_dates(xarray.Variable(stored.dims, stored.values, stored.attrs))
        image = source.images[indices[path]]
        nodata = image.nodata if image.declares_nodata else None  # which the format may only imply
        attrs = attributes_as(stored.attrs, native(stored.dtype), image.dtype, nodata)
        return xarray.Variable(stored.dims, _lazy(reference, indices[path]), attrs, {"dtype": image.dtype})

    return {
        path: group.drop_encoding().assign(
            {name: opened(posixpath.join(path, name), stored) for name, stored in group.variables.items()}
        )
        for path, group in source.extras.get(DATASETS, {}).items()
    }


def _with_dates(variable: xarray.Variable) -> xarray.Variable:
    """Times that no calendar explains, such as "months since", stay numbers."""
    with contextlib.suppress(ValueError, OverflowError):
        return xarray.coders.CFDatetimeCoder().decode(variable).compute()
    return variable


def _dataset(source: Source, dataset: xarray.Dataset, decode: bool) -> xarray.Dataset:
    images = [image for image in source.images if image.name in dataset.data_vars]
    for image in images if source.record else ():
        dataset.variables[image.name].attrs[RECORD_KEY] = source.record
    if not decode:
        return dataset
    decoded = dataset.assign({image.name: _decoded(dataset[image.name], image).variable for image in images})
    return xarray.decode_cf(decoded, decode_times=False, decode_timedelta=False)


def _alone(reference: Reference, groups: Groups, index: int, decode: bool) -> xarray.DataArray:
    """One image, with what the rest of its file says about it."""
    source = reference.open()
    image = source.images[index]
    if groups:
        array = array_at(groups, image.name).copy(deep=False)
        array.encoding = {**array.encoding, PATH_KEY: image.name} if len(groups) > 1 else array.encoding
    else:
        with contextlib.suppress(InputError):  # ambiguous axes stay unnamed, for the user to settle
            image = with_axes(image)
        array = as_dataarray(image, _lazy(reference, index))
        if image.geo and (image.geo.gcps or image.geo.rpcs):
            array.attrs |= {key: value for key, value in vars(image.geo).items() if value}
    if source.record:
        array.attrs[RECORD_KEY] = source.record
    if image.copied:
        array.attrs[COPIED_KEY] = image.copied
    if image.has_mask:
        array.coords[VALID] = (array.dims, _lazy(reference, index, valid=True))
    return _decoded(array, image).drop_vars(VALID, errors="ignore") if decode else array


def _decoded(array: xarray.DataArray, image: Image) -> xarray.DataArray:
    """xarray applies one scale and offset, but knows neither ranges nor masks."""
    if image.scales and array.attrs.keys() & {"scale_factor", "add_offset"}:
        values = unpacked(array.variable).data
    elif image.scales:
        shape = [len(image.scales) if axis == image.band_axis else 1 for axis in range(array.ndim)]
        values = array.data * np.reshape(image.scales, shape) + np.reshape(image.offsets, shape)
    else:
        values = array.data if image.copied else array.data.astype(np.result_type(image.dtype, np.float32))
    decoded = array.copy(deep=False, data=values).drop_encoding()
    if (invalid := invalid_pixels(array)) is not None:
        decoded = decoded.where(~invalid)
    decoded.attrs = without(array.attrs, (*MARKER_KEYS, *RANGE_KEYS, *PACKING_KEYS, "scales", "offsets"))
    return decoded
