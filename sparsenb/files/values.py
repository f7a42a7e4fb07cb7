"""Storing denoised values in the output's dtype, and at half the size."""

import math
from dataclasses import replace

import numpy as np

from sparsenb.errors import InputError
from sparsenb.files.dither import Dither
from sparsenb.geometry.tiling import Window, split, within
from sparsenb.io.model import Image
from sparsenb.io.pixels import Array, broadcast_window

_AT_ONCE_BYTES = 2**19  # so that the temporary arrays of rounding stay in the cache


def nodata_as(nodata: float | None, dtype: np.dtype) -> float | None:
    """The value that marks missing pixels once they are stored as `dtype`."""
    if nodata is None or (math.isnan(nodata) and dtype.kind != "f"):
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        stored = float(np.array(nodata, float).astype(dtype))
    if not (math.isinf(stored) == math.isinf(nodata) if dtype.kind == "f" else stored == nodata):
        raise InputError(f"{dtype} cannot hold the nodata value {nodata:g}: choose another dtype")
    return stored


def stored_as(
    result: Array, original: Array, core: Window, image: Image, dtype: np.dtype, copied: Array | None
) -> Array:
    """Round and clip the result on `core`, such that valid pixels stay valid and missing ones missing.

    `original` is the input there, and `copied` marks the bands that passed through.
    """
    may_lose_bits = copied is not None and _exceeds_float64(image.dtype)
    if result.dtype == dtype and not (image.also_missing or image.valid_range or may_lose_bits):
        return np.ma.getdata(result)
    stored, dither = np.empty(result.shape, dtype), Dither.of(image)
    rows = replace(image.pixels, shape=result.shape).block_shape(_AT_ONCE_BYTES, (1,) * result.ndim)
    for window in split(core, rows, (1,) * result.ndim):
        at = within(window, core)
        is_copied = np.False_ if copied is None else copied[broadcast_window(copied.shape, window)]
        stored[at] = _stored(result[at], np.ma.getdata(original[at]), window, image, dtype, is_copied, dither)
    return stored


def _exceeds_float64(dtype: np.dtype) -> bool:
    return dtype.kind in "iu" and dtype.itemsize > 4


def _stored(
    result: Array,
    original: Array,
    window: Window,
    image: Image,
    dtype: np.dtype,
    copied: Array | np.bool_,
    dither: Dither,
) -> Array:
    values = np.ma.getdata(result)
    missing = np.ma.getmaskarray(result) | ~np.isfinite(values)
    if image.nodata is not None:
        missing |= values == values.dtype.type(image.nodata)
    untouched = missing | copied
    low, high = _limits(dtype, image.valid_range)
    values = np.where(untouched, values, np.clip(values, np.float64(low), np.float64(high)))
    if dtype.kind == "f":
        stored = values.astype(dtype)
    else:
        whole = dither.rounded(_without_nan(values, image.nodata, dtype), window)
        stored = np.clip(whole, *_limits(dtype)).astype(dtype)
    if dtype == original.dtype and _exceeds_float64(dtype):
        stored = np.where(np.ma.getdata(result) == original, original, stored)  # compares as floats
    with np.errstate(invalid="ignore"):
        if (copied & ~missing & (stored.astype(original.dtype) != original)).any():
            raise InputError(
                f"{dtype} cannot hold the bands of {image.name} that are copied exactly: pass --dtype same"
            )
    for marker in (image.nodata, *image.also_missing):
        if marker is not None and (stored_marker := nodata_as(marker, dtype)) is not None:
            _avoid(stored, values, (stored == stored_marker) & ~untouched, stored_marker, low, high)
    return stored


def _limits(dtype: np.dtype, valid_range: tuple[float, float] | None = None) -> tuple[float, float]:
    """The least and the greatest float that can be stored."""
    low, high = valid_range or (-math.inf, math.inf)
    if dtype.kind == "f":
        return max(low, float(np.finfo(dtype).min)), min(high, float(np.finfo(dtype).max))
    greatest = math.nextafter(np.iinfo(dtype).max + 1, 0)  # a 64-bit one would itself round upwards
    return float(math.ceil(max(low, np.iinfo(dtype).min))), float(math.floor(min(high, greatest)))


def _without_nan(values: Array, nodata: float | None, dtype: np.dtype) -> Array:
    finite = np.isfinite(values)
    if finite.all():
        return values
    if (marker := nodata_as(nodata, dtype)) is None:
        raise InputError(f"{dtype} cannot hold the NaN or infinite pixels: give a nodata value for them")
    return np.where(finite, values, marker)


def _avoid(stored: Array, values: Array, clash: Array, marker: float, low: float, high: float) -> None:
    """Move pixels off a marker, to the side on which their unrounded value lies, if there is room."""
    upwards = ((values[clash] >= marker) & (marker < high)) | (marker <= low)
    if stored.dtype.kind == "f":
        stored[clash] = np.nextafter(stored[clash], np.where(upwards, np.inf, -np.inf).astype(stored.dtype))
    else:
        stored[clash] = np.where(upwards, marker + 1, marker - 1)


def halved(
    values: Array, core: Window, axes: str, nodata: float | None, copied: Array | None, dither: Dither
) -> Array:
    """The `core` of a pyramid's next level: the mean of each 2x2 square's valid pixels.

    `copied` bands must not be mixed, and get the square's first pixel.
    """
    exact = None if copied is None else copied[broadcast_window(copied.shape, core)]
    y, x = axes.index("Y"), axes.index("X")
    odd = [(0, size % 2 if axis in (y, x) else 0) for axis, size in enumerate(values.shape)]
    even = np.moveaxis(np.pad(values, odd, "edge") if np.any(odd) else values, (y, x), (0, 1))
    corners = [np.moveaxis(even[i::2, j::2], (0, 1), (y, x)) for i in (0, 1) for j in (0, 1)]
    if exact is not None and exact.all():
        return corners[0]
    precise = np.result_type(values.dtype, np.float32)
    with np.errstate(invalid="ignore", over="ignore"):
        mean = np.add(corners[0], corners[1], dtype=precise)
        mean += corners[2]
        mean += corners[3]
        mean /= 4
        holes = ~np.isfinite(mean)
        for corner in corners if nodata is not None else ():
            holes |= corner == nodata
    is_missing = np.zeros(mean.shape, bool)
    if holes.any():
        squares = np.ma.masked_invalid(np.stack([corner[holes] for corner in corners]).astype(float))
        valid = squares if nodata is None else np.ma.masked_equal(squares, nodata)
        mean[holes] = valid.mean(axis=0).filled(0)
        is_missing[holes] = valid.count(axis=0) == 0
    stored = (mean if values.dtype.kind == "f" else dither.rounded_in_runs(mean, core, x)).astype(
        values.dtype, copy=False
    )
    if nodata is not None:
        _avoid(stored, mean, stored == nodata, nodata, *_limits(values.dtype))
    np.copyto(stored, corners[0], where=is_missing if exact is None else is_missing | exact)
    return stored
