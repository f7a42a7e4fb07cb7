"""Where a user says that an image shows nothing but noise."""

import hashlib
import operator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from sparsenb.engine.sampling import sample_windows
from sparsenb.errors import InputError
from sparsenb.geometry.axes import Layout
from sparsenb.geometry.tiling import Window, shape_of, within
from sparsenb.noise.estimate.calm import FEWEST_PIXELS, SMALLEST_SIDE
from sparsenb.support.array_types import Mask

Span = tuple[int | None, int | None]

_CELL, _CELLS = 32, 8  # a mask is used within the square of this many cells that it fills best


@dataclass(frozen=True)
class CalmRegion:
    """A box, or the part of one that a mask covers. Make one with `of`."""

    spans: tuple[Span, ...]  # for the plane's two axes, or for all
    plane: tuple[int, ...] = ()  # a mask's shape
    inside: bytes = b""  # the mask within the box

    @classmethod
    def of(cls, region: Any) -> Self:
        """From slices, or from a boolean mask of the plane."""
        if getattr(region, "dtype", None) == bool:  # noqa: E721
            return cls._of_mask(np.asarray(region))
        try:
            return cls(tuple(map(_span, region)))
        except TypeError:
            raise InputError(
                "calm must be slices of pixels without steps, such as np.s_[0:50, 100:180], a boolean mask, "
                "or for xarray a dict of coordinates"
            ) from None

    @classmethod
    def _of_mask(cls, mask: Mask) -> Self:
        if mask.ndim != 2 or not mask.any():
            raise InputError("a mask for calm must have the plane's two axes, and be True somewhere")
        counts: Any = mask
        for axis in (1, 0):
            cells = np.add.reduceat(counts, range(0, mask.shape[axis], _CELL), axis, np.int32)
            runs = np.lib.stride_tricks.sliding_window_view(cells, min(_CELLS, cells.shape[axis]), axis)
            counts = runs.sum(-1)
        corner = _CELL * np.array(np.unravel_index(counts.argmax(), counts.shape))
        places = np.argwhere(mask[tuple(slice(at, at + _CELL * _CELLS) for at in corner)]) + corner
        spans = tuple(zip(places.min(0).tolist(), (places.max(0) + 1).tolist(), strict=True))
        return cls(spans, mask.shape, mask[tuple(slice(*span) for span in spans)].tobytes())

    def fitted(self, layout: Layout) -> Self:
        """With a span for each axis, inside the image. It takes in all bands."""
        plane = _plane_axes(layout)
        if len(self.spans) not in (2, len(layout.axes)):
            raise InputError(f"calm needs a slice for each of Y and X, or for each of the axes {layout.axes}")
        if self.plane not in ((), sides := tuple(layout.shape[axis] for axis in plane)):
            raise InputError(f"the mask for calm has shape {self.plane}, and the image's plane {sides}")
        given = dict(zip(plane if len(self.spans) == 2 else range(len(self.spans)), self.spans, strict=True))
        spans = tuple(
            slice(*given[axis]).indices(size)[:2] if axis in given and letter not in "CS" else (0, size)
            for axis, (letter, size) in enumerate(zip(layout.axes, layout.shape, strict=True))
        )
        found = [max(stop - start, 0) for start, stop in spans]
        height, width = (found[axis] for axis in plane)
        if not all(found):
            raise InputError(f"the calm region lies outside the image, whose shape is {layout.shape}")
        if min(height, width) < SMALLEST_SIDE or height * width < FEWEST_PIXELS:
            raise InputError(
                f"the calm region has {height}×{width} pixels in the image: "
                f"it needs {FEWEST_PIXELS}, and {SMALLEST_SIDE} along each side"
            )
        return replace(self, spans=spans)

    @property
    def _box(self) -> Window:
        return tuple(slice(*span) for span in self.spans)

    def windows(self, layout: Layout) -> list[Window]:
        """A bounded sample of a fitted region."""
        box = self._box
        return [
            tuple(
                slice(at.start + part.start, at.start + part.stop)
                for at, part in zip(box, window, strict=True)
            )
            for window in sample_windows(Layout(shape_of(box), layout.axes))
        ]

    def outside(self, layout: Layout) -> Mask | None:
        """(windows, Y, X), and True at what the mask leaves out of them."""
        if not self.inside:
            return None
        plane = _plane_axes(layout)
        inside = np.frombuffer(self.inside, bool).reshape([shape_of(self._box)[axis] for axis in plane])
        places = (within(window, self._box) for window in self.windows(layout))
        outside = ~np.array([inside[place[plane[0]], place[plane[1]]] for place in places])
        return outside if layout.axes[plane[0]] == "Y" else outside.swapaxes(1, 2)

    def describe(self) -> dict[str, Any]:
        mask = {"mask": hashlib.sha256(self.inside).hexdigest()[:32]} if self.inside else {}
        return {"pixels": [list(span) for span in self.spans], **mask}


def _plane_axes(layout: Layout) -> list[int]:
    return sorted(map(layout.axes.index, "YX"))


def _span(part: Any) -> Span:
    if not isinstance(part, slice):
        return operator.index(part), operator.index(part) + 1 or None
    if part.step not in (None, 1):
        raise TypeError
    start, stop = (None if end is None else operator.index(end) for end in (part.start, part.stop))
    return start, stop
