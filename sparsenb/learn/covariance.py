"""The eigendecomposition of a covariance, in one fixed form."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def peak_signs(rows: NDArray[Any]) -> NDArray[np.float64]:
    """A column of ±1 that makes the largest entry of each row positive."""
    return np.copysign(1.0, np.take_along_axis(rows, np.abs(rows).argmax(axis=1)[:, None], axis=1))


def principal_axes(covariance: NDArray[Any]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Variances, falling and never negative, and their axes as rows with the largest entry positive."""
    variances, columns = np.linalg.eigh(np.asarray(covariance, np.float64))
    axes = columns.T[::-1]
    return np.maximum(variances[::-1], 0), np.ascontiguousarray(axes * peak_signs(axes))
