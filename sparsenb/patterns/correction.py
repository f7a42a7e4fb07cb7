"""The form of every correction that a band's pixels get before they are denoised."""

from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np

from sparsenb.geometry.tiling import Window
from sparsenb.kernels import Kernels
from sparsenb.support.array_types import Array, Mask

Margin: TypeAlias = tuple[int, int]  # pixels along Y and X, in whole cells


@dataclass(frozen=True)
class Slab:
    """A few planes of one band, on the device. They start on a cell's corner."""

    pixels: Array  # (planes, Y, X) in the data's units, of any real dtype. Missing ones may hold anything
    missing: Mask | None
    window: Window  # where they lie in the band's (planes, Y, X)
    ops: Kernels

    def as_floats(self) -> Array:
        """A copy of the pixels, in a type that holds them and their corrections."""
        return self.pixels.astype(corrected_dtype(self.pixels.dtype), order="C")


class Correction(Protocol):
    """A pixel's correction depends only on its place, and on pixels of its plane within `reach`."""

    @property
    def name(self) -> str:
        """What it removes, in a few words for users, such as "column offsets"."""

    @property
    def reach(self) -> Margin: ...

    def corrected(self, slab: Slab) -> Array | None:
        """New pixels of the slab's shape, or None if none changes. The slab itself stays as it is.

        Missing pixels may come back as anything, and so may those within `reach` of an edge of the slab that
        is not an edge of the image.
        """


def corrected_dtype(dtype: np.dtype) -> np.dtype:
    return np.result_type(dtype, np.float32)
