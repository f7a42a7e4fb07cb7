"""Storing denoised values in another dtype, and at half the size."""

import math

import numpy as np

from sparsenb.errors import InputError
from sparsenb.io.model import Image
from sparsenb.io.pixels import Array


def nodata_as(nodata: float | None, dtype: np.dtype) -> float | None:
    """The value that marks missing pixels once they are stored as `dtype`."""
    if nodata is None or (math.isnan(nodata) and dtype.kind != "f"):
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        stored = float(np.array(nodata, float).astype(dtype))
    if not (math.isinf(stored) == math.isinf(nodata) if dtype.kind == "f" else stored == nodata):
        raise InputError(f"{dtype} cannot hold the nodata value {nodata:g}: choose another dtype")
    return stored


def stored_as(result: Array, image: Image, dtype: np.dtype, exact: Array | None = None) -> Array:
    """Round and clip a result, such that valid pixels stay valid and missing ones missing.

    `exact` marks the bands that were copied.
    """
    values = np.ma.getdata(result)
    if values.dtype == dtype and not image.also_missing and not image.valid_range:
        return values
    missing = np.ma.getmaskarray(result) | ~np.isfinite(values)
    if image.nodata is not None:
        missing |= values == values.dtype.type(image.nodata)
    untouched = missing if exact is None else missing | exact
    low, high = image.valid_range or (-np.inf, np.inf)
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    low, high = max(low, float(limits.min)), min(high, float(limits.max))
    if dtype.kind == "f":
        stored = np.where(untouched, values, np.clip(values, np.float64(low), np.float64(high))).astype(dtype)
    else:
        stored = _rounded(
            values, image, dtype, np.where(untouched, limits.min, low), np.where(untouched, limits.max, high)
        )
    if exact is not None and (exact & ~missing & (stored != values)).any():
        raise InputError(f"{dtype} cannot hold the bands of {image.name} that must be copied exactly")
    for marker in (image.nodata, *image.also_missing):
        if marker is not None and (stored_marker := nodata_as(marker, dtype)) is not None:
            _avoid(stored, values, (stored == stored_marker) & ~untouched, stored_marker, low, high)
    return stored


def _rounded(values: Array, image: Image, dtype: np.dtype, low: Array, high: Array) -> Array:
    not_finite = ~np.isfinite(values)
    if not_finite.any():
        if (marker := nodata_as(image.nodata, dtype)) is None:
            raise InputError(f"{dtype} cannot hold the NaN or infinite pixels: give a nodata value for them")
        values = np.where(not_finite, marker, values)
    return np.clip(np.rint(values), low, high).astype(dtype)


def _avoid(stored: Array, values: Array, clash: Array, marker: float, low: float, high: float) -> None:
    """Move pixels off a marker, to the side on which their unrounded value lies, if there is room."""
    upwards = ((values[clash] >= marker) & (marker < high)) | (marker <= low)
    if stored.dtype.kind == "f":
        stored[clash] = np.nextafter(stored[clash], np.where(upwards, np.inf, -np.inf).astype(stored.dtype))
    else:
        stored[clash] = np.where(upwards, marker + 1, marker - 1)


def halved(values: Array, axes: str, nodata: float | None, exact: Array | None) -> Array:
    """The mean of each 2x2 square's valid pixels, or its first pixel where values must not be mixed."""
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
    if holes.any():
        squares = np.ma.masked_invalid(np.stack([corner[holes] for corner in corners]).astype(float))
        valid = squares if nodata is None else np.ma.masked_equal(squares, nodata)
        mean[holes] = np.where(valid.count(axis=0), np.ma.getdata(valid.mean(axis=0)), corners[0][holes])
    mean = (mean if values.dtype.kind == "f" else np.rint(mean)).astype(values.dtype, copy=False)
    return mean if exact is None else np.where(exact, corners[0], mean)
