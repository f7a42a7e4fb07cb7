"""Plain Zarr arrays and groups, and datasets as xarray stores them."""

import base64
import posixpath
import struct
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sparsenb.errors import InputError
from sparsenb.io import containers, zarr_reading
from sparsenb.io.location import Location
from sparsenb.io.logs import ignoring
from sparsenb.io.model import Family, Feature, Image, Source
from sparsenb.io.registry import Format, Match, Output, Probe, register
from sparsenb.io.writer import DATASETS, Pyramid, Writer
from sparsenb.io.zarr_reading import library, open_root, record_of
from sparsenb.io.zarr_writing import StoreWriter, copy_store, create, seal
from sparsenb.labels.roles import Variable, is_array, roles
from sparsenb.labels.validity import held
from sparsenb.support.array_types import Shape

if TYPE_CHECKING:
    from zarr import Array, Group

STORE = "other Zarr arrays and attributes"
_ATTRS = "Zarr attributes"
_DIMS_KEY = "_ARRAY_DIMENSIONS"


class _Stored(NamedTuple):
    """What an output takes over from an array of the input."""

    path: str
    variable: Variable
    fill_value: Any


def _arrays_in(root: "Array | Group") -> dict[str, "Array"]:
    members: dict[str, Any] = dict(root.members(None)) if hasattr(root, "members") else {"": root}
    return {path: members[path] for path in sorted(members) if isinstance(members[path], library().Array)}


def _dims_of(array: "Array") -> list[str | None]:
    names: Any = getattr(array.metadata, "dimension_names", None) or array.attrs.get(_DIMS_KEY)
    return list(names or [None] * array.ndim)


def missing_fill(array: "Array") -> float | None:
    """The fill_value, if it marks missing pixels.

    0 is what every array gets by default. It counts only where xarray put it, in a packed or mapped variable.
    """
    if array.fill_value is None or array.dtype.kind not in "iuf":
        return None
    is_from_xarray = array.metadata.zarr_format == 2 and {"scale_factor", "grid_mapping"} & array.attrs.keys()
    return np.asarray(array.fill_value).item() if array.fill_value != 0 or is_from_xarray else None


def _variable(array: "Array") -> Variable:
    attrs = dict(array.attrs)
    if isinstance(encoded := attrs.get("_FillValue"), str):  # a float, as xarray writes it
        with suppress(ValueError, struct.error):
            (attrs["_FillValue"],) = struct.unpack("<d", base64.b64decode(encoded, validate=True))
    return Variable(_dims_of(array), array.shape, array.dtype, attrs)


def _as_json(attrs: dict[str, Any], dtype: np.dtype, version: int) -> dict[str, Any]:
    plain = {key: value.tolist() if hasattr(value, "tolist") else value for key, value in attrs.items()}
    if version == 3 and dtype.kind == "f" and isinstance(plain.get("_FillValue"), int | float):
        plain["_FillValue"] = base64.b64encode(struct.pack("<d", plain["_FillValue"])).decode()
    return plain


def _is_dataset(arrays: dict[str, "Array"]) -> bool:
    """Whether xarray can open it: all dimensions have names, and each name one size within a group."""
    sizes: dict[tuple[str, str | None], int] = {}
    return all(
        dim and sizes.setdefault((posixpath.dirname(path), dim), size) == size
        for path, array in arrays.items()
        for dim, size in zip(_dims_of(array), array.shape, strict=False)
    )


@ignoring(UserWarning)  # of the notes and other files that users keep in a store
def read(location: Location) -> Source:
    root = open_root(location)
    arrays = _arrays_in(root)
    if not arrays and not location.is_local and not location.fs.can_list(location.path):
        raise InputError(
            f"{location.name} has no consolidated metadata, and its server lists no folders: "
            "give the URL of one array in it"
        )
    if arrays and "" not in arrays and _is_dataset(arrays):
        from sparsenb.io.cf.reading import read_zarr

        return read_zarr(location, {path: a for path, a in arrays.items() if is_array(a.shape, a.dtype)})
    variables = {path: _variable(array) for path, array in arrays.items()}
    images = []
    for path, role in roles(variables).items():
        array, variable = arrays[path], variables[path]
        pixels = containers.stored_pixels(array, array.chunks)
        image = containers.array_image(path or "image", pixels, role, variable.attrs, missing_fill(array))
        is_bare = not (path or variable.attrs or image.nodata is not None)
        images.append(
            image if is_bare else replace(image, extras={_ATTRS: _Stored(path, variable, array.fill_value)})
        )
    extras = {} if "" in arrays else {STORE: location}
    return Source("Zarr", [location], images, extras, record_of(root), "zarr", Family.DATASET)


class ZarrWriter(StoreWriter):
    """One bare array, or a group laid out like the input."""

    title = "Zarr"
    holds = (Feature.AXES,)

    @classmethod
    def mirrors(cls, source: Source) -> bool:
        return STORE in source.extras

    def keeps(self, feature: str) -> bool:
        return self.source.own_output == "zarr" or super().keeps(feature)

    def _place(self, image: Image) -> str:
        return image.extras[_ATTRS].path if STORE in self.source.extras else ""

    def create_arrays(self, tiles: Sequence[Sequence[Shape]]) -> None:
        version = self.zarr_version
        for image, (tile,) in zip(self.source.images, tiles, strict=True):
            bare = _Stored("", Variable(image.dims, image.shape, image.dtype, {}), 0)
            _, variable, fill = image.extras.get(_ATTRS, bare)
            # Names in a group that had none would make it a dataset, which opens differently.
            dims = variable.dims if any(variable.dims) or self.mirrors(self.source) else image.dims
            if image.dtype.kind in "iuf" and fill is not None:
                fill = held(fill, image.dtype)
            attrs = containers.output_attributes(variable.attrs, variable.dtype, image, fill or None)
            attrs |= {_DIMS_KEY: dims} if version == 2 and any(dims) else {}
            options = {**self.grid(image, tile), "attributes": _as_json(attrs, image.dtype, version)}
            create(self.path / self._place(image), image, version, dims, fill_value=fill, **options)

    def array_path(self, index: int, level: int) -> str:
        return self._place(self.source.images[index])

    def finish(self, results: list[Pyramid], record: str) -> None:
        if STORE in self.source.extras:
            copy_store(self.source.extras[STORE], self.path, set(map(self._place, self.source.images)))
        seal(self.path, record)


def _writer(source: Source) -> type[Writer]:
    is_bare = len(source.images) == 1 and source.features() <= {Feature.AXES}
    if DATASETS not in source.extras and (is_bare or source.own_output == "zarr"):
        return ZarrWriter
    from sparsenb.io.cf.writing import ZarrDatasetWriter

    return ZarrDatasetWriter


def _recognise(probe: Probe) -> Match:
    return Match.CONTENT if not probe.head and zarr_reading.is_zarr(probe.location) else Match.NONE


register(
    Format(
        suffixes=(".zarr",), recognise=_recognise, read=read, outputs=(Output("zarr", (".zarr",), _writer),)
    )
)
