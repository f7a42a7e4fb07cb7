"""What the writers of every kind of Zarr share.

A store is made in two parts. Its metadata stays in a local folder until the end, and tasks put the chunks
into another, which may be in a bucket. So no task can change the metadata, and unfinished work does not open.
"""

import itertools
import math
import posixpath
import re
from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from sparsenb.geometry.tiling import Window, round_up, shape_of, whole
from sparsenb.io import containers
from sparsenb.io.coroutines import run_here
from sparsenb.io.location import Location
from sparsenb.io.logs import ignoring
from sparsenb.io.model import Image
from sparsenb.io.output_path import OutputPath
from sparsenb.io.pixels import Array, Pixels
from sparsenb.io.writer import RECORD_KEY, Writer, level_shape
from sparsenb.io.zarr_reading import OME_DOCUMENT, library, open_root, store_of, stored_files
from sparsenb.support.array_types import Shape

NODE_FILES = (".zarray", ".zgroup", "zarr.json")
METADATA_FILES = (".zattrs", ".zmetadata", *NODE_FILES)  # those that make a node open come last
# Smaller outputs have few files anyway, and some readers of Zarr 3 know no shards.
SHARDED_SAMPLES = 2**25

_CHUNK_KEY = re.compile(r"c|(c[./])?\d+([./]\d+)*")

# For each axis of an image, the stored one; None for one of length 1 that is not stored.
Order = tuple[int | None, ...]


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
    """The files of an array's pixels, seen with the axes of the image."""

    folder: OutputPath
    metadata: dict[str, Any]
    order: Order
    has_one_marker: bool = False

    @classmethod
    def of(cls, described_in: OutputPath, folder: OutputPath, order: Order) -> Self:
        with described_in.reaching("read"):
            return cls(
                folder, open_root(described_in.location).metadata.to_dict() | {"attributes": {}}, order
            )

    def _array(self, store: Any) -> Any:
        zarr = library()
        return zarr.Array.from_dict(zarr.storage.StorePath(store), self.metadata)

    def _stored_axes(self) -> list[int]:
        return [self.order.index(axis) for axis in sorted(axis for axis in self.order if axis is not None)]

    def is_written(self, window: Window) -> bool:
        array, place = (
            self._array(library().storage.MemoryStore()),
            [window[at] for at in self._stored_axes()],
        )
        sides = array.shards or array.chunks
        spans = [range(w.start // n, -(-w.stop // n)) for w, n in zip(place, sides, strict=True)]
        return self.folder.has_all(list(map(array.metadata.encode_chunk_key, itertools.product(*spans))))

    def write(self, window: Window, values: Array) -> None:
        """The files are encoded in memory, where zarr finds no damaged or earlier one to merge with."""
        encoded: dict[str, Any] = {}
        array, kept = self._array(library().storage.MemoryStore(encoded)), self._stored_axes()
        place = tuple(window[axis] for axis in kept)
        for part, side, size in zip(place, array.shards or array.chunks, array.shape, strict=True):
            assert part.start % side == 0 and (part.stop % side == 0 or part.stop == size), "not whole files"
        # Testing every chunk for being empty costs more than writing it, which compresses to almost nothing.
        array = array.with_config({"write_empty_chunks": True})
        stored = np.moveaxis(values, kept, range(len(kept))).reshape(shape_of(place))
        run_here(array.async_array.setitem(place, stored))
        self.folder.write_all({key: buffer.as_numpy_array().data for key, buffer in encoded.items()})

    def pixels(self) -> Pixels:
        store = store_of(self.folder.location)
        array = self._array(library().storage.LocalStore(store) if self.folder.is_local else store)
        stored = containers.stored_pixels(array, array.chunks)

        def read(window: Window) -> Array:
            with self.folder.reaching("read"):
                return stored.read(window)

        return Pixels(stored.shape, stored.dtype, stored.chunks, read).select(self.order)


def copy_store(location: Location, path: Path, leave_out: set[str]) -> None:
    """Copy every file of a store, but for those in the named folders."""
    for key, content in stored_files(location, leave_out):
        (path / key).parent.mkdir(parents=True, exist_ok=True)
        (path / key).write_bytes(content)


def seal(path: Path, record: str, *, consolidate: bool = False) -> None:
    """The last step of writing any store."""
    zarr = library()
    root = zarr.open(path, mode="r+")
    root.attrs[RECORD_KEY] = record
    if consolidate or getattr(root.metadata, "consolidated_metadata", None):
        with ignoring(UserWarning):  # that Zarr 3 has no standard for it yet
            zarr.consolidate_metadata(path)


class StoreWriter(Writer):
    """Any kind of Zarr."""

    holds_several = True
    _chunks_in: OutputPath

    @classmethod
    def chunks(cls, image: Image) -> Shape:
        return viewing_chunks(image)

    @cached_property
    def zarr_version(self) -> int:
        """That of the input, which the user's other tools are known to read, or else 3."""
        return 2 if any((self.source.files[0] / name).is_offered() for name in (".zgroup", ".zarray")) else 3

    @cached_property
    def is_sharded(self) -> bool:
        images = self.source.images
        is_large = sum(math.prod(image.shape) for image in images) >= SHARDED_SAMPLES
        return (is_large or any(image.pixels.shards for image in images)) and self.zarr_version == 3

    @classmethod
    def own_files(cls, folder: OutputPath, names: Collection[str]) -> set[str]:
        """The metadata and chunks of a store, without whatever else a user keeps in its folders."""
        if not any(name in names for name in NODE_FILES):
            return set()
        metadata = [name for name in names if posixpath.basename(name) in METADATA_FILES]
        are_arrays = folder.location.for_each(_describes_array, [folder / name for name in metadata])
        arrays = set(map(posixpath.dirname, itertools.compress(metadata, are_arrays)))

        def is_chunk(name: str) -> bool:
            array = posixpath.dirname(name)
            while array and array not in arrays:
                array = posixpath.dirname(array)
            return array in arrays and bool(_CHUNK_KEY.fullmatch(name[len(array) :].lstrip("/")))

        return {*metadata, *(name for name in names if name == OME_DOCUMENT or is_chunk(name))}

    def check(self, image: Image) -> None:
        library()

    @abstractmethod
    def array_path(self, index: int, level: int) -> str:
        """Where in the store a level of an image goes."""

    def stored_order(self, index: int) -> Order:
        return tuple(range(len(self.source.images[index].shape)))

    @abstractmethod
    def create_arrays(self, tiles: Sequence[Sequence[Shape]]) -> None:
        """Write the metadata of the arrays that tasks fill."""

    def grid(self, image: Image, tile: Shape, shape: Shape | None = None) -> dict[str, Shape]:
        """An array's chunks and, if it has them, its shards: one for each tile, so that no tasks share one.

        `shape` is that of a smaller level.
        """
        chunks = tuple(map(min, self.chunks(image), shape or image.shape))
        shards = tuple(map(round_up, map(min, tile, shape or image.shape), chunks))
        return {"chunks": chunks} | ({"shards": shards} if shards != chunks and self.is_sharded else {})

    def prepare(self, chunks_in: OutputPath, tiles: Sequence[Sequence[Shape]]) -> None:
        self._chunks_in = chunks_in
        self.create_arrays(tiles)

    def target(self, index: int, level: int) -> ZarrTarget:
        return self.target_at(self.array_path(index, level), self.stored_order(index))

    def target_at(self, path: str, order: Order) -> ZarrTarget:
        return ZarrTarget.of(OutputPath.of(self.path) / path, self._chunks_in / path, order)

    def is_whole(self, output: OutputPath) -> bool:
        for index, image in enumerate(self.source.images):
            for level in range(self.resolutions(image)):
                array = output / self.array_path(index, level)
                if set(NODE_FILES).isdisjoint(array.names()):
                    return False
                target = ZarrTarget.of(array, array, self.stored_order(index))
                if not target.is_written(whole(level_shape(image, level))):
                    return False
        return True


def _describes_array(file: OutputPath) -> bool:
    if file.name == "zarr.json":
        return bool(re.search(rb'"node_type"\s*:\s*"array"', file.read() or b""))
    return file.name == ".zarray"
