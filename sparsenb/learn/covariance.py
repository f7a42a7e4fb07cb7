"""The eigendecomposition of a covariance, in one fixed form."""

import numpy as np
from numpy.typing import NDArray

from sparsenb.support.array_types import Doubles


def peak_signs(rows: NDArray[np.floating]) -> Doubles:
    """A column of ±1 that makes the largest entry of each row positive."""
    return np.copysign(1.0, np.take_along_axis(rows, np.abs(rows).argmax(axis=1)[:, None], axis=1))


def principal_axes(covariance: NDArray[np.floating]) -> tuple[Doubles, Doubles]:
    """Variances, falling and never negative, and their axes as rows with the largest entry positive."""
    variances, columns = np.linalg.eigh(np.asarray(covariance, np.float64))
    axes = columns.T[::-1]
    return np.maximum(variances[::-1], 0), np.ascontiguousarray(axes * peak_signs(axes))
