"""Finds the dark tail of speckle, as its namesake on the CPU does."""

from sparsenb.kernels.cuda.boxes import unravel
from sparsenb.kernels.cuda.runtime import cuda, from_formula, kernel, launch_each
from sparsenb.kernels.formulas.dark_tail import height_at
from sparsenb.support.array_types import Floats

_height_at = from_formula(height_at)


def find_heights(padded: Floats, down: int, across: int, heights: Floats) -> None:
    launch_each(_find_heights, heights.size, padded, down, across, heights)


@kernel
def _find_heights(count: int, padded: Floats, down: int, across: int, heights: Floats) -> None:
    if cuda.grid(1) < count:
        plane, y, x = unravel(cuda.grid(1), heights.shape)
        heights[plane, y, x] = _height_at(padded[plane], y, x, down, across)
