"""NumPy's median and quantile of values that are not NaN, in a fraction of the time that it takes on few."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def median(values: NDArray[np.floating]) -> Any:
    """Along the last axis."""
    ordered, count = np.sort(values).T, values.shape[-1]
    return ((ordered[(count - 1) // 2] + ordered[count // 2]) / 2).T


def quantile(values: NDArray[np.floating], share: float) -> float:
    """Of a 1-D array."""
    ordered, place = np.sort(values), share * (len(values) - 1)
    below, above = float(ordered[int(place)]), float(ordered[min(int(place) + 1, len(values) - 1)])
    return below + (above - below) * (place % 1)
