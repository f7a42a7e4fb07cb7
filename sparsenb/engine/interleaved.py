"""Sorts the bands of a cube that stores each pixel's spectrum together, as `YXS` does, into planes and back.

Going through one such band alone would fetch all its neighbours from memory too, so they are moved together.
Arrays are (bands, planes, Y, X).
"""

import math

import numpy as np

from sparsenb.engine.held import HeldPixels
from sparsenb.geometry.tiling import Window, shape_of, shared, within
from sparsenb.support.array_types import Array

_CACHE_LINE = 64
_WIDE_PIXEL = 24  # bytes. The few bands of a colour image are as quickly read where they are
_MOST_BYTES = 64 << 20  # of bands that are sorted at once, so that a small cube is sorted only once
_IN_CACHE = 256 << 10  # bytes


def _is_interleaved(values: Array) -> bool:
    if not isinstance(values, np.ndarray):  # a GPU's threads read them side by side
        return False
    between_bands, _, _, between_pixels = map(abs, values.strides)
    return between_pixels >= max(_WIDE_PIXEL, 2 * between_bands)


def _copy(source: np.ndarray, target: np.ndarray) -> None:
    bands, planes, height, width = source.shape
    step = max(_IN_CACHE // (bands * width * source.itemsize), 1)
    for plane in range(planes):
        for top in range(0, height, step):
            target[:, plane, top : top + step] = source[:, plane, top : top + step]


class BandReader:
    """For one thread, which asks for the bands about in order."""

    def __init__(self, held: HeldPixels) -> None:
        self._held = held
        self._sorted: HeldPixels | None = None
        self._last_band: int | None = None

    def pixels_in(self, band: int, planes: slice, window: Window) -> Array:
        """A (planes, Y, X) window, not to be changed. The band's other `planes` may be asked for next."""
        if not _is_interleaved(self._held.pixels):
            return self._held.cut(band, window)[0]
        wanted = slice(band, band + 1), *window
        if self._sorted is None or shared(wanted, self._sorted.window) != wanted:
            self._sorted = None  # its memory is needed
            goes_by_planes = band == self._last_band
            self._sorted = self._sorted_around(band, (planes, *window[1:]) if goes_by_planes else window)
        self._last_band = band
        return self._sorted.cut(band, window)[0]

    def _sorted_around(self, band: int, area: Window) -> HeldPixels:
        bands, dtype = self._held.window[0], self._held.pixels.dtype
        count = max(_CACHE_LINE, _MOST_BYTES // math.prod(shape_of(area))) // dtype.itemsize
        first = band - (band - bands.start) % count
        part = slice(first, min(first + count, bands.stop)), *area
        pixels = np.empty(shape_of(part), dtype)
        _copy(self._held.pixels[within(part, self._held.window)], pixels)
        return HeldPixels(pixels, None, part)


class BandWriter:
    """Fills `out` band by band. Call `flush` last."""

    def __init__(self, out: Array) -> None:
        count = min(_CACHE_LINE // out.dtype.itemsize, len(out))
        self._out, self._waiting = out, range(0)
        self._planes = np.empty((count, *out.shape[1:]), out.dtype) if _is_interleaved(out) else None

    def target(self, band: int) -> Array:
        """To be filled before the next is asked for."""
        if self._planes is None:
            return self._out[band]
        if band != self._waiting.stop or len(self._waiting) == len(self._planes):
            self.flush()
        self._waiting = range(band - len(self._waiting), band + 1)
        return self._planes[len(self._waiting) - 1]

    def flush(self) -> None:
        if self._planes is not None and (bands := self._waiting):
            _copy(self._planes[: len(bands)], self._out[bands.start : bands.stop])
        self._waiting = range(0)
