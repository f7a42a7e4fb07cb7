"""Pixels that have been read, with their place in the image."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from sparsenb.geometry.axes import Layout
from sparsenb.geometry.tiling import Window, within
from sparsenb.support.array_types import Array, Mask


class HeldPixels(NamedTuple):
    """All three in the canonical order, or its last axes."""

    pixels: Array
    mask: Mask | None
    window: Window

    @classmethod
    def of(cls, layout: Layout, pixels: Array, window: Window) -> Self:
        """From a window of the image, which may be a masked array."""
        place = layout.to_canonical(window, slice(0, 1))
        if not isinstance(pixels, np.ma.MaskedArray):
            return cls(layout.view(pixels), None, place)
        return cls(
            layout.view(pixels.data), None if pixels.mask is np.ma.nomask else layout.view(pixels.mask), place
        )

    def at(self, index: tuple[int, ...]) -> Self:
        """What lies at a global index of the leading axes."""
        own = tuple(at - part.start for at, part in zip(index, self.window, strict=False))
        return type(self)(
            self.pixels[own], None if self.mask is None else self.mask[own], self.window[len(own) :]
        )

    def cut(self, band: int, window: Window) -> tuple[Array, Mask | None]:
        """From (bands, planes, Y, X)."""
        held = self.at((band,))
        place = within(window, held.window)
        return held.pixels[place], None if held.mask is None else held.mask[place]


def indices_in(window: Window) -> Iterator[tuple[int, ...]]:
    return itertools.product(*(range(part.start, part.stop) for part in window))
