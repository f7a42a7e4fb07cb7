"""What HDF5, NetCDF and Zarr have in common: named arrays, of which some are images."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sparsenb.io.model import UNNAMED, Image, distinct
from sparsenb.io.pixels import Pixels, native
from sparsenb.io.units import calibration
from sparsenb.labels.attributes import Attributes, Meaning, attributes_as, denoised_attributes, numbers, text
from sparsenb.labels.bands import DESCRIBING_KEYS
from sparsenb.labels.roles import Role, axes_named
from sparsenb.support.array_types import AnyArray


def stored_pixels(array: AnyArray, chunks: Sequence[int] | None) -> Pixels:
    """For anything that can be sliced."""
    dtype = native(array.dtype)
    chunks, shards = tuple(chunks or [1] * array.ndim), getattr(array, "shards", None)
    return Pixels(array.shape, dtype, chunks, lambda window: np.asarray(array[window], dtype), shards)


def axes_of(dims: Sequence[str | None]) -> str:
    """An image's axes, given the names of its dimensions."""
    return _image_axes(axes_named(dims), len(dims))


def _image_axes(axes: str | None, count: int) -> str:
    return UNNAMED * count if axes is None else distinct(axes)


def array_image(name: str, stored: Pixels, role: Role, attrs: Attributes, fill: float | None) -> Image:
    """An array, with what its attributes say about its values.

    `fill` is what the format gives for pixels that were never written, if that marks them as missing.
    """
    meaning, pixels = Meaning.of(attrs, stored.dtype), stored
    if meaning.dtype != stored.dtype:
        pixels = replace(
            stored, dtype=meaning.dtype, read=lambda window: stored.read(window).view(meaning.dtype)
        )
    implied = Meaning.of({"_FillValue": fill, "_Unsigned": attrs.get("_Unsigned")}, stored.dtype).markers
    markers = [*meaning.markers, *implied]
    distinct_numbers = list(dict.fromkeys(marker for marker in markers if not math.isnan(marker)))
    sizes = numbers(attrs, "element_size_um")[::-1]  # as Fiji and ilastik write it
    image = Image(
        name,
        pixels,
        _image_axes(role.axes, len(pixels.shape)),
        spacing=calibration({letter: (size, "um") for letter, size in zip("XYZ", sizes, strict=False)}),
        nodata=next(iter(distinct_numbers or markers), None),
        also_missing=tuple(distinct_numbers[1:]),
        valid_range=meaning.valid_range,
        units=(text(attrs, "units"),) if text(attrs, "units") else (),
        attributes=describing(attrs),
        copied=role.copied,
    )
    bands = 1 if image.band_axis is None else image.shape[image.band_axis]
    is_scaled = len(meaning.scales) == len(meaning.offsets) and len(meaning.scales) in (1, bands)
    return replace(image, scales=meaning.scales, offsets=meaning.offsets) if is_scaled else image


def describing(attrs: Attributes) -> dict[str, Any]:
    """For `Image.attributes`, as values that any format can hold."""
    found = {key: text(attrs, key) or numbers(attrs, key) or attrs.get(key) for key in DESCRIBING_KEYS}
    return {key: value for key, value in found.items() if isinstance(value, str | list) and value}


def output_attributes(attrs: Attributes, stored: np.dtype, image: Image, fill: float | None) -> dict:
    """An array's attributes once it holds an output's image. A `fill` that the output has needs none."""
    if image.copied:
        return attributes_as(attrs, native(stored), image.dtype)
    is_implied = not image.declares_nodata or image.nodata == fill
    return denoised_attributes(attrs, native(stored), image.dtype, None if is_implied else image.nodata)
