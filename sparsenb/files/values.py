"""Storing denoised values in the output's dtype, and at half the size."""

import math
from dataclasses import replace

import numpy as np

from sparsenb.errors import InputError
from sparsenb.geometry.tiling import Window, split, within
from sparsenb.io.dither import Dither
from sparsenb.io.model import Image
from sparsenb.io.pixels import Array, broadcast_window
from sparsenb.labels.validity import Validity, limits
from sparsenb.support.array_types import Shape

_AT_ONCE_BYTES = 2**19  # so that the temporary arrays of rounding stay in the cache


def stored_as(
    result: Array, original: Array, core: Window, image: Image, dtype: np.dtype, copied: Array | None
) -> Array:
    """Round and clip the result on `core`, such that valid pixels stay valid and missing ones missing.

    `original` is the input there, and `copied` marks the bands that passed through.
    """
    may_lose_bits = copied is not None and _exceeds_float64(image.dtype)
    if result.dtype == dtype and not (image.validity.needs_mask or may_lose_bits):
        return np.ma.getdata(result)
    stored, dither, output = np.empty(result.shape, dtype), Dither.of(image), image.stored_as(dtype)
    rows = replace(image.pixels, shape=result.shape).block_shape(_AT_ONCE_BYTES, (1,) * result.ndim)
    for window in split(core, rows, (1,) * result.ndim):
        at = within(window, core)
        is_copied = np.False_ if copied is None else copied[broadcast_window(copied.shape, window)]
        stored[at] = _stored(
            result[at], np.ma.getdata(original[at]), window, image, output, is_copied, dither
        )
    return stored


def _exceeds_float64(dtype: np.dtype) -> bool:
    return dtype.kind in "iu" and dtype.itemsize > 4


def _stored(
    result: Array,
    original: Array,
    window: Window,
    image: Image,
    output: Image,
    copied: Array | np.bool_,
    dither: Dither,
) -> Array:
    values, dtype, validity = np.ma.getdata(result), output.dtype, output.validity
    finite = np.isfinite(values)
    is_plain = image.validity == validity == Validity() and not np.any(copied) and finite.all()
    if is_plain and dtype.kind != "f" and dtype.itemsize <= 2:  # whose limits float32 holds
        return np.clip(dither.rounded(values, window), *limits(dtype)).astype(dtype)
    marked = image.validity.missing(original) | ~finite
    missing = np.ma.getmaskarray(result) | marked
    low, high = _limits(dtype)
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            stored = np.where(marked, values, np.clip(values, low, high)).astype(dtype)
    else:
        whole = dither.rounded(np.where(finite, values, 0), window)
        stored = np.clip(whole, low, high).astype(dtype)
    if dtype == original.dtype and _exceeds_float64(dtype):
        stored = np.where(np.ma.getdata(result) == original, original, stored)  # compares as floats
    with np.errstate(invalid="ignore"):
        if (copied & ~missing & (stored.astype(original.dtype) != original)).any():
            raise InputError(
                f"{dtype} cannot hold the bands of {image.name} that are copied exactly: pass --dtype same"
            )
    validity.keep_valid(stored, values, ~(missing | copied))
    still_marked = np.where(finite, validity.missing(stored), dtype.kind == "f")
    if (unmarked := marked & ~still_marked).any():
        if output.nodata is None:
            raise InputError(
                f"{dtype} cannot hold the NaN or other missing pixels: give a nodata value for them"
            )
        stored[unmarked] = output.nodata
    return stored


def _limits(dtype: np.dtype) -> Array:
    """The least and the greatest value that can be stored, as float64, since float32 would round them."""
    low, high = limits(dtype)
    if dtype.kind != "f":
        high = math.floor(math.nextafter(high + 1, 0))  # a 64-bit one would round upwards
    return np.array([low, high], np.float64)


def window_to_halve(core: Window, axes: str, larger: Shape) -> Window:
    """What shrinks to `core`, in the level before it."""
    return tuple(
        slice(2 * part.start, min(2 * part.stop, size)) if letter in "YX" else part
        for letter, part, size in zip(axes, core, larger, strict=True)
    )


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
    stored = (mean if values.dtype.kind == "f" else dither.rounded_with_carry(mean, core, x)).astype(
        values.dtype, copy=False
    )
    Validity.of(values.dtype, [nodata]).keep_valid(stored, mean, ~is_missing)
    np.copyto(stored, corners[0], where=is_missing if exact is None else is_missing | exact)
    return stored
