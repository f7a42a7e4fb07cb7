"""Finds the dark tail of speckle, in C-contiguous float32 arrays of shape (planes, Y, X)."""

from sparsenb.kernels.formulas.dark_tail import height_at
from sparsenb.kernels.jit import kernel
from sparsenb.support.array_types import Floats


@kernel
def find_heights(padded: Floats, down: int, across: int, heights: Floats) -> None:
    """Write each pixel's height above the median of nine taps, as far apart as the padding is wide."""
    planes, rows, columns = heights.shape
    gap = max(across, 0)  # knowing that no index is negative lets the loop use vectors
    for plane in range(planes):
        own = padded[plane]
        for y in range(rows):
            for x in range(columns):
                heights[plane, y, x] = height_at(own, y, x, down, gap)
