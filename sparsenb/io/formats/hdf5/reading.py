"""The datasets of an HDF5 file as images."""

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from sparsenb.errors import InputError
from sparsenb.geometry.tiling import Window
from sparsenb.io import containers
from sparsenb.io.formats.hdf5.links import entries, files_of, identity, library, opened
from sparsenb.io.location import Location
from sparsenb.io.model import PALETTE, Family, Source
from sparsenb.io.pixels import Array, Pixels
from sparsenb.io.writer import RECORD_KEY
from sparsenb.labels.attributes import text
from sparsenb.labels.roles import COPIED_KEY, Variable, dimension_name, is_array, roles

if TYPE_CHECKING:
    from h5py import Dataset, HLObject

FILE = "other HDF5 datasets and attributes"
# The HDF5 image specification's names for where the colours lie.
_INTERLACED_DIMS = {"INTERLACE_PIXEL": ("y", "x", "band"), "INTERLACE_PLANE": ("band", "y", "x")}


def is_netcdf(location: Location) -> bool:
    with opened(location) as file:
        return "_NCProperties" in file.attrs


def read(location: Location) -> Source:
    files, variables, stored = files_of(location), {}, {}
    with opened(location) as file:
        first_names, other_names = {identity(file): ""}, {}
        for path, node, _, _ in entries(file):
            if node is not None:
                first_names[identity(node)] = path[1:]
            elif (target := file.get(path)) is not None:
                other_names[path[1:]] = identity(target)
            if isinstance(node, library().Dataset) and is_array(node.shape or (), node.dtype):
                variables[path[1:]] = _variable(node)
                stored[path[1:]] = dataset_pixels(location, path, node), fill_of(node)
        record = file.attrs.get(RECORD_KEY)
    images = []
    for name, role in sorted(roles(variables).items(), key=lambda item: item[0].split("/")):
        pixels, fill = stored[name]
        images.append(containers.array_image(name, pixels, role, variables[name].attrs, fill))
    links = {name: first_names[target] for name, target in other_names.items()}
    return Source("HDF5", files, images, {FILE: location}, record, "hdf5", Family.DATASET, links)


def attributes(node: "HLObject") -> dict:
    """Those of a type that NumPy has."""
    readable = {}
    for key in node.attrs:
        with suppress(OSError, TypeError):
            readable[key] = node.attrs[key]
    return readable


def fill_of(dataset: "Dataset") -> float | None:
    """What unwritten pixels hold, unless that is the 0 that every dataset gets by default."""
    return (dataset.fillvalue.item() or None) if dataset.dtype.kind in "iuf" else None


def _variable(dataset: "Dataset") -> Variable:
    attrs, dims = attributes(dataset), []
    for dim in dataset.dims:
        scale = dim[0] if len(dim) else None
        name = dim.label or (scale is not None and scale.name.rpartition("/")[2]) or None
        dims.append(name and dimension_name(name, {} if scale is None else attributes(scale)))
    if dataset.ndim == 3:
        dims = list(_INTERLACED_DIMS.get(text(attrs, "INTERLACE_MODE"), dims))
    if text(attrs, "CLASS") == "PALETTE" or text(attrs, "IMAGE_SUBCLASS") == "IMAGE_INDEXED":
        attrs[COPIED_KEY] = PALETTE
    return Variable(dims, dataset.shape, dataset.dtype, attrs, dataset.is_scale)


def dataset_pixels(location: Location, path: str, dataset: "Dataset") -> Pixels:
    pixels, layout = containers.stored_pixels(dataset, dataset.chunks), dataset.id.get_create_plist()
    filters = [layout.get_filter(at)[0] for at in range(layout.get_nfilters())]

    def read_window(window: Window) -> Array:
        try:
            with opened(location) as file:
                return file[path][window].astype(pixels.dtype, copy=False)
        except OSError:
            if absent := [number for number in filters if not library().h5z.filter_avail(number)]:
                raise InputError(
                    f"{path} in {location.name} needs the HDF5 filter {absent[0]}: "
                    "install hdf5plugin, and set HDF5_PLUGIN_PATH to its plugins folder"
                ) from None
            raise

    return replace(pixels, read=read_window)
