"""HDF5 files that are not NetCDF. An output is a copy of the input with its pictures replaced."""

import io
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import ModuleType
from typing import Any

from sparsenb.errors import require
from sparsenb.geometry.tiling import Window, tiles
from sparsenb.io import containers
from sparsenb.io.location import Location
from sparsenb.io.model import Family, Image, Source
from sparsenb.io.pixels import Array, Pixels
from sparsenb.io.registry import Format, Match, Output, Probe, register
from sparsenb.io.writer import RECORD_KEY, Pyramid, Writer

_SUFFIXES = (".h5", ".hdf5")
FILE = "other HDF5 datasets and attributes"


def _h5py() -> ModuleType:
    return require("h5py", extra="hdf5", purpose="HDF5 or NetCDF-4")


class GuardedFile(io.FileIO):
    """A file that keeps a failed write to itself until it is closed, since HDF5 crashes on a full disk."""

    _failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        with self._noting_failure():
            while rest:
                rest = rest[super().write(rest) :]
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        with self._noting_failure():
            super().truncate(size)
        return size or 0

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._failure = self._failure or error

    def __exit__(self, *_: object) -> None:
        self.close()
        if self._failure:
            raise self._failure


def is_netcdf(location: Location) -> bool:
    with _h5py().File(location.path_or_file()) as file:
        return "_NCProperties" in file.attrs


def read(location: Location) -> Source:
    h5py = _h5py()
    images = []

    def visit(name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset) and containers.is_array(node.shape or (), node.dtype):
            images.append(_image(location, name, node))

    with h5py.File(location.path_or_file()) as file:
        file.visititems(visit)
        record = file.attrs.get(RECORD_KEY)
    return Source(
        "HDF5",
        [location],
        containers.without_tables(images),
        {FILE: location},
        record,
        "hdf5",
        Family.DATASET,
    )


def _image(location: Location, name: str, dataset: Any) -> Image:
    pixels = containers.stored_pixels(dataset, dataset.chunks)

    def read_window(window: Window) -> Array:
        with _h5py().File(location.path_or_file()) as file:
            return file[name][window].astype(pixels.dtype, copy=False)

    dims = [dim.label or (dim[0].name.rpartition("/")[2] if len(dim) else None) for dim in dataset.dims]
    return containers.array_image(name, replace(pixels, read=read_window), dims, dataset.attrs)


class Hdf5Writer(Writer):
    title = "HDF5"
    holds_several = True

    @classmethod
    def mirrors(cls, source: Source) -> bool:
        return True

    def keeps(self, feature: str) -> bool:
        return True

    def finish(self, results: list[Pyramid], record: str) -> None:
        with self.source.extras[FILE].open() as original, self.path.open("wb") as copy:
            shutil.copyfileobj(original, copy)
        with GuardedFile(self.path, "r+") as stream, _h5py().File(stream, "r+") as file:
            for image, (pixels,) in zip(self.source.images, results, strict=True):
                if not image.copied:
                    _replace(file, image, pixels)
            file.attrs[RECORD_KEY] = record


def _replace(file: Any, image: Image, pixels: Pixels) -> None:
    old = file[image.name]
    scales = [dim.values() for dim in old.dims]
    for dim, attached in zip(old.dims, scales, strict=True):
        for scale in attached:
            dim.detach_scale(scale)
    types = {key: old.attrs.get_id(key).dtype for key in old.attrs}
    attrs, chunks = dict(old.attrs), old.chunks
    compression = "gzip" if old.compression else None
    del old, file[image.name]  # frees its space for the new one

    options = {"compression": compression, "compression_opts": 1, "shuffle": True} if compression else {}
    new = file.create_dataset(
        image.name,
        pixels.shape,
        pixels.dtype,
        chunks=chunks and tuple(map(min, chunks, pixels.shape)),
        **options,
    )
    changed = containers.value_attrs(attrs, image)
    for key, value in (attrs | changed).items():
        if value is not None:
            new.attrs.create(key, value, dtype=None if key in changed else types[key])
    for dim, attached in zip(new.dims, scales, strict=True):
        for scale in attached:
            dim.attach_scale(scale)
    for window in tiles(pixels.shape, pixels.block_shape(unit=chunks or (1,) * len(pixels.shape))):
        new[window] = pixels.read(window)


def recognise(probe: Probe) -> Match:
    if probe.head.startswith(b"\x89HDF"):
        return Match.CONTENT
    return Match.SUFFIX if probe.location.suffix in _SUFFIXES else Match.NONE  # a user block may come first


def _writer(source: Source) -> type[Writer]:
    if FILE in source.extras:
        return Hdf5Writer
    from sparsenb.io.cf import NetcdfWriter  # NetCDF-4 is HDF5 with a convention for coordinates

    return NetcdfWriter


register(
    Format(suffixes=_SUFFIXES, recognise=recognise, read=read, outputs=(Output("hdf5", _SUFFIXES, _writer),))
)
