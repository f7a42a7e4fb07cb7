"""The cascade's arithmetic on one coefficient, in units of its noise. Serves scalars and vectors alike."""

import numpy as np

from sparsenb.kernels.formulas.shrinkage import Number
from sparsenb.kernels.jit import formula

PATCH, STRIDE, COEFFICIENTS = 8, 4, 64
FADE_RATE = np.float32(1 / 12**2)
_ZERO, _QUARTER, _HALF, _THREE_QUARTERS, _ONE, _TWO = map(np.float32, (0, 0.25, 0.5, 0.75, 1, 2))


@formula
def squash(x: Number) -> Number:
    """A coefficient's size, as a feature in [0, 1)."""
    return abs(x) / (abs(x) + _TWO)


@formula
def fade(x: Number) -> Number:
    """Nearly x while it could be noise, and 0 beyond 12σ: at high contrast the cascade is the identity."""
    return x * max(_ONE - x * x * FADE_RATE, _ZERO)


@formula
def gate(x: Number) -> Number:
    """A smooth step from 0 at x = -1 to 1 at x = 1."""
    x = min(max(x, -_ONE), _ONE)
    return _HALF + x * (_THREE_QUARTERS - _QUARTER * x * x)


@formula
def noise_step(
    drive: Number, code: Number, removed: Number, of_code: Number, of_removed: Number, restored: Number
) -> Number:
    """The change to a coefficient of the noise estimate. The last three arguments are learned per atom."""
    return (_ONE - gate(drive)) * (of_code * fade(code) + of_removed * removed) - restored * removed


@formula
def mirror(index: int, size: int) -> int:
    """Where an index falls when an axis is reflected again and again about its end elements."""
    if 0 <= index < size:  # nearly always, and a remainder is slow
        return index
    period = max(2 * size - 2, 1)
    index = abs(index) % period
    return min(index, period - index)
