"""Any array as a stream of rows: its last axis holds the features, and the others count the samples."""

import math
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any, TypeAlias, TypeVar

import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import DTypeLike, NDArray

from sparsenb.errors import InputError
from sparsenb.labels.xarrays import holes_as_nan
from sparsenb.support.array_types import AnyArray, Doubles

Samples: TypeAlias = Any  # real numbers in a NumPy, masked or Dask array
Reals: TypeAlias = NDArray[np.floating]
Summary = TypeVar("Summary")

_BATCH_VALUES = 1 << 17  # a megabyte of float64, which stays in cache
_FAN_IN = 8


def as_array(data: AnyArray) -> Samples:
    """The NumPy or Dask array of real numbers behind `data`. Nothing lazy is computed."""
    array = holes_as_nan(data).data if isinstance(data, xr.DataArray) else data
    if not isinstance(array, da.Array):
        array = np.asanyarray(array)
    if array.dtype.kind not in "biuf":
        raise InputError(f"expected an array of real numbers, not {type(data).__name__} of {array.dtype}")
    return array


def feature_axis(data: AnyArray, axis: int | str) -> int:
    """The position of `axis`, which may name a dimension of a DataArray."""
    names, count = getattr(data, "dims", ()), np.ndim(data)
    if count < 2:
        raise InputError(f"expected samples and features on two or more axes, not shape {np.shape(data)}")
    if axis in names:
        return names.index(axis)
    if isinstance(axis, str) or not -count <= axis < count:
        raise InputError(f"axis={axis!r} is not among the data's axes, {names or tuple(range(count))}")
    return axis % count


def features_last(data: AnyArray, axis: int | str = -1) -> Samples:
    """`data` as an array whose last axis is `axis`, in one chunk along it."""
    array = np.moveaxis(as_array(data), feature_axis(data, axis), -1)
    if isinstance(array, da.Array) and array.numblocks[-1] > 1:
        return array.rechunk({**dict.fromkeys(range(array.ndim - 1), "auto"), array.ndim - 1: -1})
    return array


def as_floats(values: Samples, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """A plain floating-point array, with NaN for what was masked."""
    return np.asarray(np.ma.filled(values.astype(dtype, copy=False), np.nan))


def batches(array: Samples, width: int = 1) -> Iterator[Doubles]:
    """The rows in order, a few at a time. `width` is how wide the caller will make them."""
    limit = max(_BATCH_VALUES // max(array.shape[-1], width), 512)
    inner = math.prod(array.shape[1:-1])
    if inner > limit:
        for part in array:
            yield from batches(part, width)
    elif inner:
        for start in range(0, len(array), limit // inner):
            yield as_floats(array[start : start + limit // inner]).reshape(-1, array.shape[-1])


def complete_rows(rows: Reals) -> Reals:
    """The rows with no missing value."""
    finite = np.isfinite(rows)
    return rows if finite.all() else rows[finite.all(axis=1)]


def fold(
    array: Samples,
    summarise: Callable[[Doubles], Summary],
    merge: Callable[[Summary, Summary], Summary],
) -> Summary:
    """Summarise every row in one pass and bounded memory. `summarise` must accept zero rows."""
    if not isinstance(array, da.Array):
        return reduce(merge, map(summarise, batches(array)), summarise(np.empty((0, array.shape[-1]))))

    def of_block(block: Samples) -> NDArray[np.object_]:
        return _boxed(fold(block, summarise, merge), block.ndim)

    def of_summaries(boxes: NDArray[np.object_], axis: tuple[int], keepdims: bool) -> NDArray[np.object_]:
        return _boxed(reduce(merge, boxes), 1)

    boxes = array.map_blocks(
        of_block, chunks=(1,) * array.ndim, meta=np.empty((0,) * array.ndim, object)
    ).ravel()
    merged = da.reduction(boxes, of_summaries, of_summaries, keepdims=True, dtype=object, split_every=_FAN_IN)
    return merged.compute().item()


def _boxed(summary: object, ndim: int) -> NDArray[np.object_]:
    """An array of one element, which Dask can move and join."""
    box = np.empty((1,) * ndim, object)
    box[(0,) * ndim] = summary
    return box


def sample_rows(array: Samples, limit: int, rng: np.random.Generator) -> Reals:
    """Every complete row, or those among `limit` rows drawn at places that follow from the shape alone."""
    if isinstance(array, da.Array) and np.isnan(array.size):
        array = array.copy().compute_chunk_sizes()
    dtype = np.result_type(array.dtype, np.float32)
    if isinstance(array, da.Array):  # gathering points would drop the masks
        array = array.map_blocks(as_floats, dtype, meta=np.empty((0,) * array.ndim, dtype))
    count = math.prod(array.shape[:-1])
    if count > limit:
        places = np.unravel_index(np.sort(rng.choice(count, limit, replace=False)), array.shape[:-1])
        array = array.vindex[(*places, slice(None))] if isinstance(array, da.Array) else array[places]
    rows = as_floats(array.compute() if isinstance(array, da.Array) else array, dtype)
    return complete_rows(rows.reshape(min(count, limit), rows.shape[-1]))
