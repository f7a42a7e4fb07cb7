"""A dataset laid out like the input, or one made from images of another format."""

import json
import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace

import dask.array
import numpy as np
import xarray

from sparsenb.errors import InputError, require
from sparsenb.io import containers, zarr_writing
from sparsenb.io.cf.reading import ZARR_FILL, Groups, netcdf4_library, variable_at
from sparsenb.io.formats.hdf5.writing import GuardedFile
from sparsenb.io.labelled import as_dataarray, lazy_array
from sparsenb.io.model import Feature, Image, Source
from sparsenb.io.writer import DATASETS, RECORD_KEY, Pyramid, Writer
from sparsenb.labels.attributes import MARKER_KEYS, Attributes
from sparsenb.labels.roles import is_enumeration
from sparsenb.labels.validity import NETCDF_FILL, held
from sparsenb.labels.xarrays import stored_dtype
from sparsenb.support.array_types import AnyArray, Shape, is_dask

_KEPT_ENCODING = ("coordinates", "zlib", "char_dim_name")


class _DatasetWriter(Writer):
    holds = (
        *(Feature.AXES, Feature.PIXEL_SIZE, Feature.STACK_SPACING, Feature.ORIGIN, Feature.NAMES),
        *(Feature.GEO, Feature.NODATA, Feature.VALIDITY, Feature.ALPHA, Feature.SCALING, Feature.UNITS),
    )
    holds_several = True

    @classmethod
    def mirrors(cls, source: Source) -> bool:
        return DATASETS in source.extras

    def keeps(self, feature: str) -> bool:
        if feature == Feature.MASK and not self.mirrors(self.source):
            return all(self.marked(image) for image in self.source.images if image.mask)
        return self.mirrors(self.source) or super().keeps(feature)

    def marked(self, image: Image) -> Image | None:
        """The image with nodata where it is masked, since CF has no masks. None if it needs no change."""
        beyond_attributes = replace(image, also_missing=(), valid_range=None, user_nodata=None)
        if self.mirrors(self.source) or not beyond_attributes.has_mask:
            return None
        return image.with_one_marker()

    def paths(self) -> list[str]:
        """Where each image goes. Series may differ in size, so each gets a group."""
        if self.mirrors(self.source):
            return [image.name for image in self.source.images]
        names = [re.sub(r"[^\w.-]", "_", image.name).strip(".") or "image" for image in self.source.images]
        return names if len(names) == 1 else [f"series{number}/{name}" for number, name in enumerate(names)]

    def implied_fill(self, variable: xarray.Variable) -> float | None:
        """The value that marks a variable's missing pixels in this output with no attribute."""
        return None

    def groups(self, arrays: list[dask.array.Array]) -> Groups:
        """The output by group, with these arrays as the images."""
        placed = zip(self.paths(), self.source.images, arrays, strict=True)
        if self.mirrors(self.source):
            groups = self._mirrored({f"/{path}": (image, array) for path, image, array in placed})
        else:
            groups = {"/": xarray.Dataset()}
            for path, image, array in placed:
                parent, name = posixpath.split(f"/{path}")
                groups[parent] = as_dataarray(self.marked(image) or image, array).to_dataset(name=name)
        for group in groups.values():
            for variable in group.variables.values():
                variable.encoding = self.encoding(variable)
        return groups

    def _mirrored(self, images: dict[str, tuple[Image, dask.array.Array]]) -> Groups:
        groups = {}
        for path, group in self.source.extras[DATASETS].items():
            replaced = {}
            for name, old in group.variables.items():
                if found := images.get(posixpath.join(path, name)):
                    image, array = found
                    attrs = containers.output_attributes(old.attrs, old.dtype, image, self.implied_fill(old))
                    replaced[name] = xarray.Variable(old.dims, array, attrs, old.encoding)
            groups[path] = group.assign(replaced)
        return groups

    def encoding(self, variable: xarray.Variable) -> dict:
        encoding = {key: value for key, value in variable.encoding.items() if key in _KEPT_ENCODING}
        if variable.dtype.kind == "f" and "_FillValue" not in variable.attrs:
            encoding["_FillValue"] = None  # or xarray would add one
        return encoding


class NetcdfWriter(_DatasetWriter):
    title = "NetCDF"

    def check(self, image: Image) -> None:
        netcdf4_library()
        if image.dtype == np.float16:
            raise InputError(f"NetCDF cannot hold {image.name} as float16: choose another format or dtype")

    def encoding(self, variable: xarray.Variable) -> dict:
        stored = stored_dtype(variable)
        return super().encoding(variable) | ({"dtype": stored} if is_enumeration(stored) else {})

    def finish(self, results: list[Pyramid], record: str) -> None:
        images = [
            replace(image, pixels=pixels)
            for image, (pixels,) in zip(self.source.images, results, strict=True)
        ]
        chunks = list(map(zarr_writing.viewing_chunks, images))
        marked = [(self.marked(image) or image).pixels for image in images]
        groups = self.groups(
            [lazy_array(p, p.block_shape(unit=c)) for p, c in zip(marked, chunks, strict=True)]
        )
        groups["/"].attrs[RECORD_KEY] = record
        by_default = []
        for path, image, shape in zip(self.paths(), images, chunks, strict=True):
            variable = variable_at(groups, path)
            if variable.encoding.get("zlib"):
                variable.encoding |= {"chunksizes": shape, "complevel": 1, "shuffle": True}
            may_have_holes = image.nodata == NETCDF_FILL or image.valid_range
            if may_have_holes and not variable.attrs.keys() & set(MARKER_KEYS):
                variable.attrs["_FillValue"] = _default_fill(image.dtype)
                variable.encoding.pop("_FillValue", None)
                by_default.append(path)
        with GuardedFile(self.path, "w+") as stream, netcdf4_library().File(stream, "w") as file:
            for path, group in sorted(groups.items()):
                group.attrs = _storable(group.attrs)
                for variable in group.variables.values():
                    variable.attrs = _storable(variable.attrs)
                store = xarray.backends.H5NetCDFStore(file, group=path, mode="w")
                group.dump_to_store(
                    store, writer=_InThisThread(), unlimited_dims=group.encoding.get("unlimited_dims")
                )
            # GDAL masks nothing in an array with no fill value, and xarray sets one only with the attribute.
            for path in by_default:
                del file[path].attrs["_FillValue"]


class _InThisThread:
    """Takes xarray's arrays, which it would give to the user's Dask scheduler, where the file is not open."""

    def add(self, source: AnyArray, target: AnyArray) -> None:
        if is_dask(source):
            dask.array.store(source, target, lock=False, scheduler="synchronous")
        else:
            target[...] = source


def _default_fill(dtype: np.dtype) -> np.generic:
    fills = require("h5netcdf.legacyapi", extra="hdf5", purpose="NetCDF-4").default_fillvals
    return dtype.type(fills.get(dtype.str[1:], np.nan))


def _storable(attrs: Attributes) -> dict:
    """Zarr's attributes may be any JSON, of which NetCDF holds text and flat lists. The rest becomes text."""

    def is_storable(value: object) -> bool:
        if isinstance(value, list):
            kinds = set(map(type, value))
            return kinds <= {str} or kinds <= {int, float}
        return not isinstance(value, dict | bool | None)

    return {key: value if is_storable(value) else json.dumps(value) for key, value in attrs.items()}


class ZarrDatasetWriter(_DatasetWriter, zarr_writing.StoreWriter):
    title = "Zarr"

    def implied_fill(self, variable: xarray.Variable) -> float | None:
        return variable.encoding.get(ZARR_FILL)

    def encoding(self, variable: xarray.Variable) -> dict:
        """An array keeps its fill_value, whether or not that marks missing pixels."""
        encoding = super().encoding(variable)
        fill = variable.encoding.get(ZARR_FILL, variable.attrs.get("_FillValue"))
        if fill is None or variable.dtype.kind not in "iuf" or held(fill, variable.dtype) is None:
            return encoding
        if self.zarr_version == 3:
            return encoding | {ZARR_FILL: variable.dtype.type(fill.real)}
        return encoding if "_FillValue" in variable.attrs else encoding | {"_FillValue": fill}

    def create_arrays(self, tiles: Sequence[Sequence[Shape]]) -> None:
        version = self.zarr_version
        groups = self.groups([lazy_array(image.pixels, image.shape) for image in self.source.images])
        for path, image, (tile,) in zip(self.paths(), self.source.images, tiles, strict=True):
            variable = variable_at(groups, path)
            variable.encoding |= {**self.grid(image, tile), "compressors": [zarr_writing.compressor(version)]}
            if version == 3 and image.nodata == NETCDF_FILL:  # which only NetCDF implies
                variable.encoding[ZARR_FILL] = image.dtype.type(NETCDF_FILL)
            if version == 2 and image.nodata == 0 and not image.copied:
                variable.attrs["nodata"] = 0  # a fill_value of 0 does not say so
        for path, group in sorted(groups.items()):
            group.to_zarr(
                self.path,
                mode="a",
                group=path,
                zarr_format=version,
                compute=False,
                safe_chunks=False,
                consolidated=False,
            )

    def array_path(self, index: int, level: int) -> str:
        return self.paths()[index]

    def target(self, index: int, level: int) -> zarr_writing.ZarrTarget:
        has_one_marker = self.marked(self.source.images[index]) is not None
        return replace(super().target(index, level), has_one_marker=has_one_marker)

    def finish(self, results: list[Pyramid], record: str) -> None:
        zarr_writing.seal(self.path, record, consolidate=True)
