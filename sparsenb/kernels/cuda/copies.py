"""Copies between the host and the GPU, on CuPy's current stream."""

import math
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import lru_cache

import numpy as np

from sparsenb.kernels.cuda.runtime import arrays
from sparsenb.kernels.cuda.streams import current_stream
from sparsenb.support.array_types import Array, Shape

_STRIP_BYTES = 32 << 20  # CuPy keeps pinned memory for reuse, so an image never gets its own size of it
_LARGEST_RESIDENT_BYTES = 256 << 10


def upload(values: np.ndarray) -> Array:
    """A copy. This does not wait for the GPU, yet `values` may change at once."""
    order = _order_in_memory(values)
    return _upload(values.transpose(order)).transpose(_inverse(order))


def _upload(values: np.ndarray) -> Array:
    dtype, strips = values.dtype.newbyteorder("="), _strips(values)

    def uploaded(part: np.ndarray) -> Array:
        staged = _pinned(part.shape, dtype)
        staged[...] = part
        return arrays.asarray(staged)  # CuPy holds on to it until the copy is done

    if len(strips) == 1:
        return uploaded(values)
    result = arrays.empty(values.shape, dtype)
    for strip in strips:
        result[strip] = uploaded(values[strip])
    return result


@contextmanager
def bound_for(out: np.ndarray) -> Iterator[Array]:
    """An array to fill on the GPU. Leaving the block waits for its values, and writes them to `out`."""
    order = _order_in_memory(out)
    out = out.transpose(order)
    values = arrays.empty(out.shape, out.dtype)
    yield values.transpose(_inverse(order))
    for strip in _strips(values):
        part = values[strip]
        out[strip] = part.get(out=_pinned(part.shape, part.dtype))


def resident(table: np.ndarray) -> Array:
    """A small array that kernels only read. It is uploaded the first time that a stream meets these values.

    Each stream has its own copy, since CuPy reuses freed memory without waiting for other streams.
    """
    if table.nbytes > _LARGEST_RESIDENT_BYTES:
        return upload(table)
    return _resident(current_stream(), table.tobytes(), table.dtype, table.shape)


@lru_cache(maxsize=2048)  # each band of a cube has its own
def _resident(stream: Hashable, values: bytes, dtype: np.dtype, shape: Shape) -> Array:
    return upload(np.frombuffer(values, dtype).reshape(shape))


def _order_in_memory(values: np.ndarray) -> list[int]:
    """Of its axes. Copies keep it, since the host is slow to sort interleaved bands."""
    return sorted(range(values.ndim), key=lambda axis: -abs(values.strides[axis]))


def _inverse(order: list[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def _pinned(shape: Shape, dtype: np.dtype) -> np.ndarray:
    """Only such memory is copied at full speed, and while kernels run."""
    memory = arrays.cuda.alloc_pinned_memory(max(math.prod(shape), 1) * dtype.itemsize)
    return np.ndarray(shape, dtype, memory)


def _strips(values: Array) -> list[tuple]:
    """Indices of consecutive parts, of at most `_STRIP_BYTES` each."""
    if values.nbytes <= _STRIP_BYTES:
        return [(...,)]
    shape, most = values.shape, _STRIP_BYTES // values.itemsize
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= most)
    step = most // math.prod(shape[axis + 1 :])
    starts = range(0, shape[axis], step)
    return [(*outer, slice(start, start + step)) for outer in np.ndindex(shape[:axis]) for start in starts]
