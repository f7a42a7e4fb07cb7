"""Which pixels of which file a layer shows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sparsenb.engine.intensity import intensity
from sparsenb.geometry.tiling import Window, tiles
from sparsenb.io.model import UNNAMED, Image
from sparsenb.io.pixels import Array, Pixels, native
from sparsenb.io.reading import Reference
from sparsenb.support.array_types import Shape

ORIGIN_KEY = "sparsenb"  # in a layer's metadata
_MOST_CHANNELS = 4


@dataclass(frozen=True)
class Origin:
    """`order` lists the image's axes that the layer has, and `channel` is an axis and an index along it."""

    path: str
    series: int
    order: tuple[int, ...]
    channel: tuple[int, int] | None = None

    def picked(self, pixels: Pixels) -> Pixels:
        """The layer's part of the image, or of anything with the image's axes."""
        if self.channel:
            axis, index = self.channel
            pixels = pixels.crop(axis, slice(index, index + 1))
        return pixels.select(self.order)

    def letters(self, axes: str) -> str:
        return "".join(axes[axis] for axis in self.order)


def showable(reference: Reference, series: int) -> Image:
    """An image with real values and a letter for every axis."""
    image = reference.open().images[series]
    if image.dtype.kind == "c":
        stored, nodata = image.pixels, image.validity.nodata
        real = np.finfo(stored.dtype).dtype
        pixels = replace(stored, dtype=real, read=lambda window: intensity(stored.read(window), nodata))
        image = replace(image, pixels=pixels)
    return replace(image, axes=guessed_axes(image.shape, image.axes))


def guessed_axes(shape: Shape, known: str) -> str:
    """Letters for the `UNNAMED` axes: the plane comes last, a short axis holds channels, and then Z and T."""
    letters = list(known)

    def name(axis: int, *choices: str) -> None:
        if letters[axis] == UNNAMED:
            letters[axis] = next((letter for letter in choices if letter not in letters), UNNAMED)

    is_short = [1 < size <= _MOST_CHANNELS for size in shape]
    if len(shape) > 2 and shape[-1] <= _MOST_CHANNELS:
        name(-1, "S" if shape[-1] > 2 else "C")
    for axis in reversed(range(len(shape))):
        name(axis, *"XY", *"C" * is_short[axis], *"ZT" * (shape[axis] > 1), *"NOPQRUVW")
    return "".join(letters)


def pixels_of(data: Any) -> Pixels:
    """Whatever array a layer holds."""
    array = data.data if hasattr(data, "dims") and data.chunks else data
    chunks = getattr(array, "chunksize", None) or getattr(array, "chunks", None) or (1,) * len(data.shape)
    dtype = native(getattr(data.dtype, "numpy_dtype", data.dtype))  # as tensorstore has it

    def read(window: Window) -> Array:
        return np.asarray(data[window], dtype)

    return Pixels(tuple(data.shape), dtype, tuple(chunks), read)


def holds(stored: Pixels, data: Any) -> bool:
    """Whether a layer still has a file's values. Only an array in memory can have been edited in places."""
    shown = pixels_of(data)
    if (shown.shape, shown.dtype) != (stored.shape, stored.dtype):
        return False
    middle = tuple(
        slice(size // 2, min(size // 2 + (256 if size > 256 else 2), size)) for size in shown.shape
    )
    windows = tiles(stored.shape, stored.block_shape()) if type(data) is np.ndarray else [middle]
    return all(np.array_equal(stored.read(window), shown.read(window), equal_nan=True) for window in windows)
