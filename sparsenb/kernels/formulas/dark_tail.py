"""How far a pixel of speckle lies above those around it, shared by every device."""

from sparsenb.kernels.formulas.shrinkage import Number
from sparsenb.kernels.jit import formula
from sparsenb.support.array_types import Floats


@formula
def middle(first: Number, second: Number, third: Number) -> Number:
    return max(min(first, second), min(max(first, second), third))


@formula
def height_at(padded: Floats, y: int, x: int, down: int, across: int) -> Number:
    """Above the median of three rows' medians. The taps start at (y, x), and the pixel is the middle one."""
    centre, right = x + across, x + 2 * across
    upper = middle(padded[y, x], padded[y, centre], padded[y, right])
    own = middle(padded[y + down, x], padded[y + down, centre], padded[y + down, right])
    lower = middle(padded[y + 2 * down, x], padded[y + 2 * down, centre], padded[y + 2 * down, right])
    return padded[y + down, centre] - middle(upper, own, lower)
