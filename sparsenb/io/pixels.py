"""Arrays that are read a window at a time."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from io import BufferedIOBase
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from sparsenb.errors import InputError
from sparsenb.geometry.tiling import Window, shape_of, shared, tiles, whole, within
from sparsenb.io.location import Location
from sparsenb.io.remote.threads import AT_ONCE, concurrently
from sparsenb.support.array_types import Shape

Array = NDArray[Any]  # NumPy's alone: files are never read onto a GPU

BLOCK_BYTES = 2**24


@dataclass(frozen=True)
class Pixels:
    """An array in storage. `read` may be called from any thread.

    `chunks` is the shape of the pieces that can only be read whole: all ones where any window costs no more
    than its size. `shards` is that of a stored file, where each holds many chunks.
    """

    shape: Shape
    dtype: np.dtype
    chunks: Shape
    read: Callable[[Window], Array]
    shards: Shape | None = None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def chunk_bytes(self) -> int:
        return math.prod(map(min, self.chunks, self.shape)) * self.dtype.itemsize

    @property
    def has_small_chunks(self) -> bool:
        """Whether many may be fetched and decoded at once. Larger ones would add to a task's memory."""
        return self.chunk_bytes <= 2**22

    def read_all(self) -> Array:
        return self.read(whole(self.shape))

    def block_shape(self, max_bytes: int = BLOCK_BYTES, unit: Shape | None = None) -> Shape:
        """Whole chunks, or whole `unit`s, gathered from the last axis to the first up to `max_bytes`."""
        block = [min(step, size) for step, size in zip(unit or self.chunks, self.shape, strict=True)]
        for axis in reversed(range(len(block))):
            room = max(1, max_bytes // (math.prod(block) * self.dtype.itemsize))
            block[axis] = min(self.shape[axis], block[axis] * room)
        return tuple(block)

    def in_order(self) -> Iterator[Array]:
        """Contiguous blocks that follow each other in C order."""
        for window in tiles(self.shape, self.block_shape(unit=(1,) * len(self.shape))):
            yield np.ascontiguousarray(self.read(window))

    def select(self, order: Sequence[int | None]) -> "Pixels":
        """These axes, with a new one of length 1 for each None. Axes left out must have length 1."""
        kept = [axis for axis in order if axis is not None]
        dropped = [axis for axis in range(len(self.shape)) if axis not in kept]

        def read(window: Window) -> Array:
            parts = dict(zip(order, window, strict=True))
            stored = self.read(tuple(parts.get(axis, slice(0, 1)) for axis in range(len(self.shape))))
            return stored.transpose(kept + dropped).reshape(shape_of(window))

        def pick(sizes: Shape) -> Shape:
            return tuple(1 if axis is None else sizes[axis] for axis in order)

        return Pixels(
            pick(self.shape), self.dtype, pick(self.chunks), read, self.shards and pick(self.shards)
        )

    def crop(self, axis: int, span: slice) -> "Pixels":
        """A span of one axis."""

        def read(window: Window) -> Array:
            moved = slice(window[axis].start + span.start, window[axis].stop + span.start)
            return self.read((*window[:axis], moved, *window[axis + 1 :]))

        shape = (*self.shape[:axis], span.stop - span.start, *self.shape[axis + 1 :])
        return Pixels(shape, self.dtype, self.chunks, read)

    def reshape(self, shape: Shape) -> "Pixels":
        """The same pixels with axes of length 1 added or removed."""
        if [size for size in shape if size != 1] != [size for size in self.shape if size != 1]:
            raise InputError(f"pixels stored as {self.shape} do not match the declared shape {shape}")
        long_axes = (axis for axis, size in enumerate(self.shape) if size != 1)
        return self.select([None if size == 1 else next(long_axes) for size in shape])


def read_in_parts(pixels: Pixels) -> Pixels:
    """For a URL: a window is cut between chunks, and its parts wait for the server together."""

    def read(window: Window) -> Array:
        parts = _parts(window, pixels.chunks)
        if len(parts) <= 1:
            return pixels.read(window)
        target = np.empty(shape_of(window), pixels.dtype)
        concurrently(lambda part: np.copyto(target[within(part, window)], pixels.read(part)), parts)
        return target

    return replace(pixels, read=read) if pixels.has_small_chunks else pixels


def _parts(window: Window, chunks: Shape) -> list[Window]:
    spans, room = [], AT_ONCE
    for part, step in zip(window, chunks, strict=True):
        first, last = part.start // step, -(-part.stop // step)
        count = max(min(last - first, room), 1)
        cuts = [(first + (last - first) * number // count) * step for number in range(1, count)]
        spans.append(list(itertools.starmap(slice, itertools.pairwise([part.start, *cuts, part.stop]))))
        room //= count
    return list(itertools.product(*spans))


def broadcast_window(shape: Shape, window: Window) -> Window:
    """The window in an array whose axes of length 1 stand for any index."""
    return tuple(slice(0, 1) if size == 1 else part for size, part in zip(shape, window, strict=True))


def native(dtype: DTypeLike) -> np.dtype:
    return np.dtype(dtype).newbyteorder("=")


def in_memory(array: Array) -> Pixels:
    return Pixels(array.shape, array.dtype, (1,) * array.ndim, array.__getitem__)


def paste(target: Array, window: Window, read: Callable[[Window], Array], place: Window) -> None:
    """Fill in what `target`, which covers `window`, shares with a piece that covers `place`."""
    common = shared(window, place)
    target[within(common, window)] = read(within(common, place))


def gridded(
    shape: Shape, dtype: DTypeLike, cell: Shape, read_cell: Callable[[Shape, Window], Array], chunks: Shape
) -> Pixels:
    """An array made of equal cells. `read_cell` gets a cell's index on the grid and a window within it."""

    def read(window: Window) -> Array:
        spans = [range(w.start // n, -(-w.stop // n)) for w, n in zip(window, cell, strict=True)]
        places = {
            index: tuple(slice(i * n, (i + 1) * n) for i, n in zip(index, cell, strict=True))
            for index in itertools.product(*spans)
        }
        if len(places) == 1:  # no copy, since a cell may be a whole image
            index, place = places.popitem()
            return np.asarray(read_cell(index, within(window, place)), native(dtype)).reshape(
                shape_of(window)
            )
        target = np.empty(shape_of(window), native(dtype))
        for index, place in places.items():
            paste(target, window, functools.partial(read_cell, index), place)
        return target

    return Pixels(shape, native(dtype), chunks, read)


def stacked(counts: Shape, first: Pixels, member: Callable[[int], Pixels]) -> Pixels:
    """Arrays like `first`, numbered in C order along new leading axes."""
    lead = len(counts)

    def read_member(index: Shape, window: Window) -> Array:
        return member(int(np.ravel_multi_index(index[:lead], counts)) if lead else 0).read(window[lead:])

    ones = (1,) * lead
    return gridded(counts + first.shape, first.dtype, ones + first.shape, read_member, ones + first.chunks)


@functools.lru_cache(maxsize=2)
def _decoded(decode: Callable[[Shape], Array], index: Shape) -> Array:
    """Windows often come from one chunk in a row. The second place is for a mask."""
    chunk = decode(index)
    chunk.flags.writeable = False
    return chunk


forget_chunks = _decoded.cache_clear


def chunked(shape: Shape, dtype: DTypeLike, chunks: Shape, decode: Callable[[Shape], Array]) -> Pixels:
    """An array whose chunks `decode` returns whole, given their index on the grid."""
    return gridded(shape, dtype, chunks, lambda index, window: _decoded(decode, index)[window], chunks)


def raw(location: Location, offset: int, shape: Shape, dtype: DTypeLike) -> Pixels:
    """Uncompressed pixels in C order. A memory map would count as memory used, and crash on a short file."""
    stored = np.dtype(dtype)
    # Gaps shorter than this cost less to read than to skip.
    gap = 2**14 if location.is_local else 2**23
    at_once = 2**19 if location.is_local else 2**22  # with their gaps: what stays in the cache, or a request

    def read_into(file: BufferedIOBase, position: int, target: Array) -> None:
        file.seek(position)
        if file.readinto(target.reshape(-1).view(np.uint8).data) < target.nbytes:
            raise InputError(f"{location.name} is truncated")

    def fill(file: BufferedIOBase, start: int, shape: Shape, window: Window, target: Array) -> None:
        stride = math.prod(shape[1:]) * stored.itemsize
        start += window[0].start * stride
        unwanted = stride - target.nbytes // len(target)
        if not unwanted:
            read_into(file, start, target)
        elif unwanted <= gap and stride <= BLOCK_BYTES:
            whole_rows = np.empty((min(at_once // stride + 1, len(target)), *shape[1:]), stored)
            for first in range(0, len(target), len(whole_rows)):
                rows = whole_rows[: len(target) - first]
                read_into(file, start + first * stride, rows)
                target[first : first + len(rows)] = rows[(slice(None), *window[1:])]
        elif target.ndim == 2:
            start += window[1].start * stored.itemsize
            for at, row in enumerate(target):
                read_into(file, start + at * stride, row)
        else:
            for at, part in enumerate(target):
                fill(file, start + at * stride, shape[1:], window[1:], part)

    def read(window: Window) -> Array:
        target = np.empty(shape_of(window), stored)
        if target.size:
            with location.open() as file:
                fill(cast(BufferedIOBase, file), offset, shape, window, target)
        return target if stored.isnative else target.byteswap(inplace=True).view(native(stored))

    pixels = Pixels(shape, native(stored), (1,) * len(shape), read)
    return pixels if location.is_local else Pixels(shape, pixels.dtype, pixels.block_shape(2**18), read)


def check_length(location: Location, needed: int) -> None:
    size = location.size()
    if needed > size:
        raise InputError(
            f"{location.name} is truncated, or its header is wrong: it has {size:,} of {needed:,} bytes"
        )
