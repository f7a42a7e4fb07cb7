"""What HDF5, NetCDF and Zarr have in common: named arrays, of which some are pictures."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sparsenb.geometry.axes import axes_from_dims
from sparsenb.io.model import UNNAMED, Image, distinct
from sparsenb.io.pixels import Pixels, native
from sparsenb.io.units import calibration

_SMALLEST_SIDE = 8  # anything narrower, with no axis names, is taken for a table
_POSITIONS = {"lat", "lon", "latitude", "longitude", "nav_lat", "nav_lon", "xlat", "xlong"}
_DEFAULT_FILL = 9.969209968386869e36  # what NetCDF leaves in floats that were never written


def is_array(shape: Sequence[int], dtype: np.dtype) -> bool:
    return len(shape) >= 2 and all(shape) and dtype.kind in "biufc"


def stored_pixels(array: Any, chunks: Sequence[int] | None) -> Pixels:
    """For anything that can be sliced."""
    dtype = native(array.dtype)
    return Pixels(
        array.shape, dtype, tuple(chunks or [1] * array.ndim), lambda window: np.asarray(array[window], dtype)
    )


def axes_of(dims: Sequence[str | None]) -> str:
    """Axis letters for the names of dimensions. Unknown names at the end are the plane, as in CF."""
    axes = axes_from_dims([name or "" for name in dims])
    if axes is None:
        return UNNAMED * len(dims)
    return distinct(axes[:-2] + "YX" if axes.endswith("II") and not {"Y", "X"} & set(axes) else axes)


def array_image(name: str, pixels: Pixels, dims: Sequence[str | None], attrs: Mapping[str, Any]) -> Image:
    """An array, with what the CF conventions say about its values."""
    if str(attrs.get("_Unsigned")).lower() == "true" and pixels.dtype.kind == "i":
        signed, unsigned = pixels, np.dtype(f"u{pixels.dtype.itemsize}")
        pixels = replace(signed, dtype=unsigned, read=lambda window: signed.read(window).view(unsigned))

    def numbers(key: str) -> list[Any]:
        values = np.ravel(attrs.get(key, ()))
        if values.dtype.kind == "i" and pixels.dtype.kind == "u" and values.itemsize == pixels.dtype.itemsize:
            values = values.view(pixels.dtype)
        return values.tolist() if values.dtype.kind in "iuf" else []

    missing = list(dict.fromkeys(numbers("_FillValue") + numbers("missing_value") + numbers("nodata")))
    missing = [value for value in missing if not np.isnan(value)]
    low, high = (
        numbers("valid_range") or [*(numbers("valid_min") or [-np.inf]), *(numbers("valid_max") or [np.inf])]
    )[:2]
    # A range of floats on packed integers is in unpacked units, and says nothing of the stored values.
    unpacked = pixels.dtype.kind != "f" and any(isinstance(v, float) and np.isfinite(v) for v in (low, high))
    scales, offsets = (
        numbers("scale_factor") or numbers("scales"),
        numbers("add_offset") or numbers("offsets"),
    )
    sizes = numbers("element_size_um")[::-1]  # as Fiji and ilastik write it
    image = Image(
        name,
        pixels,
        axes_of(dims),
        spacing=calibration({letter: (size, "um") for letter, size in zip("XYZ", sizes, strict=False)}),
        nodata=missing[0] if missing else None,
        also_missing=tuple(missing[1:]),
        valid_range=None if (unpacked and scales) or (low, high) == (-np.inf, np.inf) else (low, high),
        scales=tuple(scales or [1.0] * len(offsets)),
        offsets=tuple(offsets or [0.0] * len(scales)),
        units=(attrs["units"],) if isinstance(attrs.get("units"), str) else (),
    )
    return replace(image, copied=_why_no_picture(image, attrs))


def with_default_fill(image: Image, attrs: Mapping[str, Any]) -> Image:
    if (
        image.dtype.kind != "f"
        or image.dtype.itemsize < 4
        or "_FillValue" in attrs
        or image.nodata is not None
    ):
        return image
    return replace(image, nodata=_DEFAULT_FILL)


def _why_no_picture(image: Image, attrs: Mapping[str, Any]) -> str | None:
    if image.dtype.kind == "b" or {"flag_values", "flag_masks", "flag_meanings"} & attrs.keys():
        return "an array of flags"
    if posixpath.basename(image.name).lower() in _POSITIONS or str(attrs.get("units")).startswith(
        ("degrees_north", "degrees_east")
    ):
        return "an array of positions"
    if UNNAMED not in image.axes and not {"Y", "X"} <= set(image.axes):
        return "an array with no plane"
    return "an array of complex numbers" if image.dtype.kind == "c" else None


def without_tables(images: list[Image]) -> list[Image]:
    """Mark unlabelled arrays as copies where their shape or their company says that they are no pictures."""
    if len(images) == 1:
        return images
    any_labelled = any(UNNAMED not in image.axes and not image.copied for image in images)

    def is_table(image: Image) -> bool:
        return UNNAMED in image.axes and (any_labelled or sorted(image.shape)[-2] < _SMALLEST_SIDE)

    return [replace(image, copied="an array with no plane") if is_table(image) else image for image in images]


def value_attrs(attrs: Mapping[str, Any], image: Image) -> dict[str, Any]:
    """The attributes that must change with an array's dtype. None means to remove one."""
    changed: dict[str, Any] = dict.fromkeys({"_Unsigned", "actual_range"} & attrs.keys())
    for key in ("_FillValue", "missing_value", "valid_range", "valid_min", "valid_max"):
        values = np.asarray(attrs.get(key, ""))
        if values.dtype.kind not in "iuf" or (key.startswith("valid") and not image.valid_range):
            continue
        if "_Unsigned" in attrs and values.dtype.kind == "i":
            values = values.view(f"u{values.itemsize}")
        if image.dtype.kind == "f":
            changed[key] = values.astype(image.dtype)[()]
        elif np.isnan(values).any():
            changed[key] = None if image.nodata is None else image.dtype.type(image.nodata)
        else:
            limits = np.iinfo(image.dtype)
            changed[key] = np.clip(values.astype(float), limits.min, limits.max).astype(image.dtype)[()]
    if image.nodata is not None and not {"_FillValue", "missing_value"} & attrs.keys():
        changed["_FillValue"] = image.dtype.type(image.nodata)
    return changed
