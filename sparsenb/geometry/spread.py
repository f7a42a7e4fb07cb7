"""A few places that stand for many."""

import math
from functools import lru_cache

import numpy as np

from sparsenb.support.array_types import Integers, Shape


@lru_cache(maxsize=16)  # every band asks for the same
def spread_over(shape: Shape, count: int) -> tuple[Integers, ...]:
    """So many evenly spread indices into `shape`, with an array for each axis."""
    return np.unravel_index((2 * np.arange(count) + 1) * math.prod(shape) // (2 * count), shape)
