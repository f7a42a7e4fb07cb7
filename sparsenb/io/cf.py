"""Datasets as xarray stores them: NetCDF, and Zarr with named dimensions."""

import posixpath
import re
from dataclasses import replace
from typing import Any

import dask
import numpy as np
import xarray

from sparsenb.errors import require
from sparsenb.io import containers, zarr_store
from sparsenb.io.formats.hdf5 import GuardedFile
from sparsenb.io.labelled import as_dataarray, lazy_array
from sparsenb.io.location import Location
from sparsenb.io.model import Family, Feature, Geo, Image, Source
from sparsenb.io.units import calibration
from sparsenb.io.writer import DATASETS, RECORD_KEY, Pyramid, Target, Writer

_AS_STORED: dict[str, Any] = {
    "mask_and_scale": False,
    "decode_times": False,
    "decode_timedelta": False,
    "cache": False,
}
_WGS84 = "EPSG:4326"


def _require_netcdf4() -> None:
    require("h5py", extra="hdf5", purpose="NetCDF-4")
    require("h5netcdf", extra="hdf5", purpose="NetCDF-4")


def read_netcdf3(location: Location) -> Source:
    dataset = xarray.open_dataset(location.path_or_file(), engine="scipy", **_AS_STORED)
    return _source("NetCDF", "netcdf", location, {"/": dataset})


def read_netcdf4(location: Location) -> Source:
    _require_netcdf4()
    groups = xarray.open_groups(location.path_or_file(), engine="h5netcdf", phony_dims="sort", **_AS_STORED)
    return _source("NetCDF", "netcdf", location, groups)


def read_zarr(location: Location) -> Source:
    store = zarr_store.store_of(location)
    return _source(
        "Zarr dataset",
        "zarr",
        location,
        xarray.open_groups(store, engine="zarr", consolidated=False, **_AS_STORED),
    )


def _source(title: str, output: str, location: Location, groups: dict[str, xarray.Dataset]) -> Source:
    images = [
        _image(posixpath.join(path, str(name)).lstrip("/"), dataset, str(name), output == "netcdf")
        for path, dataset in groups.items()
        for name, variable in dataset.variables.items()
        if containers.is_array(variable.shape, variable.dtype)
    ]
    if output == "zarr":  # a store lists its arrays in no fixed order
        images.sort(key=lambda image: image.name)
    record = groups["/"].attrs.get(RECORD_KEY)
    return Source(
        title,
        [location],
        containers.without_tables(images),
        {DATASETS: groups},
        record,
        output,
        Family.DATASET,
    )


def _image(path: str, dataset: xarray.Dataset, name: str, is_netcdf: bool) -> Image:
    variable = dataset.variables[name]
    coords = [dataset.variables.get(dim) for dim in variable.dims]
    dims = [
        str(dim if c is None else c.attrs.get("axis", dim))
        for dim, c in zip(variable.dims, coords, strict=True)
    ]
    chunks = variable.encoding.get("chunksizes") or variable.encoding.get("chunks")
    image = containers.array_image(path, containers.stored_pixels(variable, chunks), dims, variable.attrs)
    if is_netcdf:
        image = containers.with_default_fill(image, variable.attrs)
    by_letter = {letter: coord for letter, coord in zip(image.axes, coords, strict=True) if coord is not None}
    steps = {
        a: (_step(c.values), c.attrs.get("units"), c.values[0]) for a, c in by_letter.items() if a in "TZYX"
    }
    spacing = calibration(steps)
    geo = _geo(dataset, variable, spacing)
    bands = None if image.band_axis is None else coords[image.band_axis]
    return replace(
        image,
        spacing={letter: step for letter, step in spacing.items() if not (geo and letter in "YX")},
        geo=geo,
        names=() if bands is None else tuple(map(str, bands.values)),
        copied="an array of positions" if name in dataset.coords else image.copied,
    )


def _step(values: np.ndarray) -> float | None:
    """None unless the values are evenly spaced, as far as their precision shows."""
    if values.dtype.kind not in "iuf" or len(values) < 2:
        return None
    even, step = np.linspace(float(values[0]), float(values[-1]), len(values), retstep=True)
    slack = 0.01 * abs(step) + 2 * np.spacing(np.abs(values).max())
    return float(step) if np.abs(values - even).max() <= slack else None


def _geo(dataset: xarray.Dataset, variable: xarray.Variable, spacing: dict[str, Any]) -> Geo | None:
    mapping = dataset.variables.get(variable.attrs.get("grid_mapping"))
    attrs = {} if mapping is None else mapping.attrs
    crs = attrs.get("crs_wkt") or attrs.get("spatial_ref") or variable.attrs.get("crs")
    x, y = spacing.get("X"), spacing.get("Y")
    if not crs and mapping is None and x and re.match("degrees?_?e", x.unit or "", re.IGNORECASE):
        crs = _WGS84
    if not crs and "GeoTransform" not in attrs:
        return None
    transform = tuple(map(float, attrs["GeoTransform"].split())) if "GeoTransform" in attrs else None
    if x and y:
        # The attribute is exact, but goes stale when a dataset is cut.
        derived = (x.origin - x.size / 2, x.size, 0.0, y.origin - y.size / 2, 0.0, y.size)
        if not transform or not np.allclose(transform, derived, rtol=1e-9, atol=0):
            transform = derived
    return Geo(crs=str(crs) if crs else None, transform=transform)


class _DatasetWriter(Writer):
    holds = (
        *(Feature.AXES, Feature.PIXEL_SIZE, Feature.STACK_SPACING, Feature.ORIGIN, Feature.NAMES),
        *(Feature.GEO, Feature.NODATA, Feature.SCALING, Feature.UNITS),
    )
    holds_several = True

    @classmethod
    def mirrors(cls, source: Source) -> bool:
        return DATASETS in source.extras

    def keeps(self, feature: str) -> bool:
        return DATASETS in self.source.extras or super().keeps(feature)

    def paths(self) -> list[str]:
        """Where each image goes. Series may differ in size, so each gets a group."""
        if DATASETS in self.source.extras:
            return [image.name for image in self.source.images]
        names = [re.sub(r"[^\w.-]", "_", image.name).strip(".") or "image" for image in self.source.images]
        return names if len(names) == 1 else [f"series{number}/{name}" for number, name in enumerate(names)]

    def groups(self, arrays: list[Any]) -> dict[str, xarray.Dataset]:
        """The output by group, with these arrays as the images."""
        groups = {path: group.copy() for path, group in self.source.extras.get(DATASETS, {}).items()}
        groups.setdefault("/", xarray.Dataset())
        for path, image, array in zip(self.paths(), self.source.images, arrays, strict=True):
            parent, name = posixpath.split(f"/{path}")
            if DATASETS not in self.source.extras:
                groups[parent] = as_dataarray(image, array).to_dataset(name=name)
                continue
            old = groups[parent].variables[name]
            attrs = (
                old.attrs
                if image.copied and old.dtype == image.dtype
                else old.attrs | containers.value_attrs(old.attrs, image)
            )
            groups[parent][name] = (old.dims, array, {k: v for k, v in attrs.items() if v is not None})
            groups[parent].variables[name].encoding = old.encoding
        for group in groups.values():
            for variable in group.variables.values():
                kept = ("coordinates", "zlib", "char_dim_name")
                variable.encoding = {key: value for key, value in variable.encoding.items() if key in kept}
                if variable.dtype.kind == "f" and "_FillValue" not in variable.attrs:
                    variable.encoding["_FillValue"] = None  # or xarray would add one
        return groups


class NetcdfWriter(_DatasetWriter):
    title = "NetCDF"

    def check(self, image: Image) -> None:
        _require_netcdf4()

    def finish(self, results: list[Pyramid], record: str) -> None:
        chunks = [zarr_store.viewing_chunks(image) for image in self.source.images]
        groups = self.groups(
            [lazy_array(p, p.block_shape(unit=c)) for (p,), c in zip(results, chunks, strict=True)]
        )
        groups["/"].attrs[RECORD_KEY] = record
        for path, shape in zip(self.paths(), chunks, strict=True):
            parent, name = posixpath.split(f"/{path}")
            encoding = groups[parent].variables[name].encoding
            encoding |= {"chunksizes": shape, "complevel": 1, "shuffle": True} if encoding.get("zlib") else {}
        with dask.config.set(scheduler="synchronous"):
            for path, group in sorted(groups.items()):
                with GuardedFile(self.path, "w+" if path == "/" else "r+") as stream:
                    group.to_netcdf(stream, "w" if path == "/" else "a", group=path, engine="h5netcdf")  # type: ignore[call-overload]


class ZarrDatasetWriter(_DatasetWriter, zarr_store.StoreWriter):
    title = "Zarr"

    def prepare(self) -> None:
        version = zarr_store.version_like(self.source)
        groups = self.groups([lazy_array(image.pixels, image.shape) for image in self.source.images])
        for path, image in zip(self.paths(), self.source.images, strict=True):
            parent, name = posixpath.split(f"/{path}")
            storage = {"chunks": self.chunks(image), "compressors": [zarr_store.compressor(version)]}
            groups[parent].variables[name].encoding |= storage
        options: dict[str, Any] = {"compute": False, "safe_chunks": False, "consolidated": False}
        for path, group in sorted(groups.items()):
            group.to_zarr(self.path, mode="a", group=path, zarr_format=version, **options)

    def target(self, index: int, level: int) -> Target:
        return zarr_store.ZarrTarget.of(self.path / self.paths()[index], self.source.images[index])

    def finish(self, results: list[Pyramid], record: str) -> None:
        zarr_store.seal(self.path, record, consolidate=True)
