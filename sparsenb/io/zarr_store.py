"""What every kind of Zarr shares."""

import itertools
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sparsenb.geometry.tiling import Window, shape_of
from sparsenb.io import containers
from sparsenb.io.location import Location
from sparsenb.io.logs import ignoring
from sparsenb.io.model import Image, Source
from sparsenb.io.pixels import Array, Pixels, Shape
from sparsenb.io.writer import RECORD_KEY, Writer
from sparsenb.io.zarr_reading import OME_DOCUMENT, is_zarr, library, open_root, store_of, stored_files  # noqa: F401

_METADATA_FILES = ("zarr.json", ".zgroup", ".zarray", ".zattrs", ".zmetadata")
_CHUNK_KEY = re.compile(r"c|(c[./])?\d+([./]\d+)*")


def record_of(root: Any) -> str | None:
    return root.attrs.get(RECORD_KEY)


def version_like(source: Source) -> int:
    """The Zarr format of the input, which the user's other tools are known to read, or else 3."""
    return 2 if any((source.files[0] / name).is_offered() for name in (".zgroup", ".zarray")) else 3


def viewing_chunks(image: Image) -> Shape:
    """Squares of one plane, or several planes where they are small."""
    if not {"Y", "X"} <= set(image.axes):
        return image.pixels.block_shape(2**20, (1,) * len(image.shape))
    side = 512 if image.size("S") <= 32 else 256  # a task holds all bands of a chunk
    sizes = {letter: min(side, image.size(letter)) for letter in "YX"}
    stack = "Z" if image.size("Z") > 1 else "T"
    sizes[stack] = min(image.size(stack), max(1, 2**16 // (sizes["Y"] * sizes["X"])))
    return tuple(sizes.get(letter, 1) for letter in image.axes)


def compressor(version: int) -> Any:
    if version == 2:
        return {"id": "blosc", "cname": "lz4", "clevel": 5, "shuffle": 1}
    return library().codecs.BloscCodec(cname="lz4", clevel=5, shuffle="shuffle")


def create(path: Path, image: Image, version: int, dims: list[Any], **options: Any) -> None:
    if version == 3 and any(dims):
        options["dimension_names"] = dims
    library().create_array(
        path,
        shape=image.shape,
        dtype=image.dtype,
        compressors=compressor(version),
        zarr_format=version,
        **options,
    )


@dataclass(frozen=True)
class ZarrTarget:
    """A stored array, seen with the axes of the image."""

    path: Path
    # For each axis of the image, the stored one; None for one of length 1 that is not stored.
    order: tuple[int | None, ...]

    @classmethod
    def of(cls, path: Path, image: Image) -> "ZarrTarget":
        return cls(path, tuple(range(len(image.shape))))

    def _array(self, mode: str) -> Any:
        # Testing every chunk for being empty costs more than writing it, which compresses to almost nothing.
        return library().open_array(self.path, mode=mode).with_config({"write_empty_chunks": True})

    def _stored_axes(self) -> list[int]:
        return [self.order.index(axis) for axis in sorted(axis for axis in self.order if axis is not None)]

    def is_written(self, window: Window) -> bool:
        array, place = self._array("r"), [window[axis] for axis in self._stored_axes()]
        spans = [range(w.start // n, -(-w.stop // n)) for w, n in zip(place, array.chunks, strict=True)]
        keys = map(array.metadata.encode_chunk_key, itertools.product(*spans))
        return all((self.path / key).is_file() for key in keys)

    def write(self, window: Window, values: Array) -> None:
        kept = self._stored_axes()
        place = tuple(window[axis] for axis in kept)
        self._array("r+")[place] = np.moveaxis(values, kept, range(len(kept))).reshape(shape_of(place))

    def pixels(self) -> Pixels:
        array = self._array("r")
        return containers.stored_pixels(array, array.chunks).select(self.order)


def copy_store(location: Location, path: Path, leave_out: set[str]) -> None:
    """Copy every file of a store, but for those in the named folders."""
    for key, content in stored_files(location, leave_out):
        (path / key).parent.mkdir(parents=True, exist_ok=True)
        (path / key).write_bytes(content)


def seal(path: Path, record: str, *, consolidate: bool = False) -> None:
    """The last step of writing any store."""
    zarr = library()
    for leftover in list(path.rglob("*.partial")):  # of a worker that was killed while it wrote
        leftover.unlink()
    root = zarr.open(path, mode="r+")
    root.attrs[RECORD_KEY] = record
    if consolidate or getattr(root.metadata, "consolidated_metadata", None):
        with ignoring(UserWarning):  # that Zarr 3 has no standard for it yet
            zarr.consolidate_metadata(path)


class StoreWriter(Writer):
    """Any kind of Zarr."""

    holds_several = True

    @classmethod
    def chunks(cls, image: Image) -> Shape:
        return viewing_chunks(image)

    @classmethod
    def files_at(cls, path: Path) -> list[Path]:
        """The metadata and chunks of a store, without whatever else a user keeps in its folders."""
        if not is_zarr(Location.of(path)):
            return super().files_at(path)
        files = [file for file in path.rglob("*") if file.is_file()]
        metadata = {file for file in files if file.name in _METADATA_FILES or file == path / OME_DOCUMENT}
        arrays = {file.parent for file in metadata if _describes_array(file)}

        def is_chunk(file: Path) -> bool:
            array = next((folder for folder in file.parents if folder in arrays), None)
            return array is not None and bool(_CHUNK_KEY.fullmatch(file.relative_to(array).as_posix()))

        return [file for file in files if file in metadata or is_chunk(file)]

    def check(self, image: Image) -> None:
        library()


def _describes_array(file: Path) -> bool:
    if file.name == "zarr.json":
        return bool(re.search(rb'"node_type"\s*:\s*"array"', file.read_bytes()))
    return file.name == ".zarray"
