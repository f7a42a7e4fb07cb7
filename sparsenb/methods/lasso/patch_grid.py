"""Boxes of an image, in global coordinates, and the patches that cover them."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from sparsenb.kernels.operands import PatchGrid
from sparsenb.support.array_types import Array, Integers, Shape


class Box(NamedTuple):
    """Corners along (planes, Y, X), as integer arrays. `stop` is exclusive."""

    start: Integers
    stop: Integers

    @property
    def shape(self) -> Shape:
        return tuple((self.stop - self.start).tolist())

    def grown(self, halo: Integers | int, image_shape: Integers | None = None) -> "Box":
        """The box with a halo, cut at the edges of the image if its shape is given."""
        start, stop = self.start - halo, self.stop + halo
        return Box(start, stop) if image_shape is None else Box(start.clip(0), stop.clip(0, image_shape))

    def slices(self, origin: Integers) -> tuple[slice, ...]:
        """The box in an array that starts at `origin`."""
        return tuple(map(slice, (self.start - origin).tolist(), (self.stop - origin).tolist()))

    def parts(self, halo: Integers, fits: Callable[["Box"], bool]) -> Iterator["Box"]:
        """Halves of halves, until each fits or is no larger than the halo."""
        lengths = (self.stop - self.start) / (halo + 1)
        # Cuts along an axis with no halo cost nothing.
        axis = int(np.argmax(np.where((halo == 0) & (lengths > 1), np.inf, lengths)))
        if lengths[axis] <= 1 or fits(self):
            yield self
            return
        along = np.arange(3) == axis
        middle = (self.start + self.stop) // 2
        yield from Box(self.start, np.where(along, middle, self.stop)).parts(halo, fits)
        yield from Box(np.where(along, middle, self.start), self.stop).parts(halo, fits)


def covering_patches(box: Box, patch: Integers, stride: Integers) -> Box:
    """The numbers of the patches that touch `box`. Patch n starts at n·stride."""
    return Box((box.start - patch) // stride + 1, (box.stop - 1) // stride + 1)


def grid_around(box: Box, patch: Integers, stride: Integers) -> PatchGrid:
    """The patches that touch `box`, in an array that holds it with a halo of one less than a patch."""
    numbers = covering_patches(box, patch, stride)
    first = numbers.start * stride - (box.start - patch + 1)
    return PatchGrid(tuple(patch.tolist()), tuple(stride.tolist()), tuple(first.tolist()), numbers.shape)


def mirrored(positions: Integers, side: int) -> Integers:
    """Positions outside an axis, reflected into it as often as it takes."""
    folded = positions % (2 * side)
    return np.minimum(folded, 2 * side - 1 - folded)


def read_mirrored(source: Array, origin: Integers, box: Box, image_shape: Integers, margin: int) -> Array:
    """`box` of a `source` that starts at `origin`, mirrored at the image's edges, plus `margin` columns."""
    inside = box.grown(0, image_shape)
    values = source[inside.slices(origin)]
    for axis in range(3):
        wanted = np.arange(box.start[axis], box.stop[axis])
        positions = mirrored(wanted, image_shape[axis]) - inside.start[axis]
        if axis == 2:
            values = values.take(np.pad(positions, (0, margin)), axis)
        elif len(positions) > values.shape[axis]:
            values = values.take(positions, axis)
    return values
