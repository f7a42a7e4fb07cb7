"""A robust fit of a curve to a few measured variances."""

import numpy as np

from sparsenb.kernels.jit import helper, kernel
from sparsenb.support.array_types import Doubles

_ROUNDS = 10
_LEAST_SHARE = 1 / 20  # of the quietest point that a shape reaches
_TOLERANCE = 0.04  # relative differences in variance that are not worth a more elaborate curve
_SHARED_ERROR = 0.5
# Student's t, with few degrees of freedom above the curve, since texture can only raise a point.
_FREEDOM_ABOVE, _FREEDOM_BELOW = 2.0, 12.0


def fit_shapes(shapes: Doubles, variance: Doubles, error: Doubles, most: Doubles) -> tuple[Doubles, float]:
    """The positive factors on the (shapes, points) whose sum fits the variances best, and the misfit.

    Each point has a relative `error`, and an upper bound.
    """
    count, points = shapes.shape
    factors, equations = np.empty(count), np.empty((count, count + 1))
    misfit = _fit(shapes, np.array([variance, error, most]), equations, np.empty(points), factors)
    return factors, misfit


@kernel
def _fit(shapes: Doubles, points: Doubles, equations: Doubles, weight: Doubles, factors: Doubles) -> float:
    """Least squares, weighted anew in each round."""
    variance, errors, most = points[0], points[1], points[2]
    for at in range(len(weight)):
        weight[at] = 1 / (_widened(errors[at]) * variance[at]) ** 2.0
    for _ in range(_ROUNDS):
        _least_squares(shapes, variance, weight, equations, factors)
        misfit = 0.0
        for at in range(len(weight)):
            fitted, error = 0.0, _widened(errors[at])
            for shape in range(len(shapes)):
                fitted += shapes[shape, at] * factors[shape]
            deviation = np.log(variance[at] / fitted)
            freedom = _FREEDOM_ABOVE if deviation > 0 else _FREEDOM_BELOW
            surprise = 1 + (deviation / error) ** 2.0 / freedom
            # However unsure a point is, a curve above its bound is wrong.
            excess = (np.log(fitted / most[at]) / (3 * _TOLERANCE)) ** 2.0 if fitted > most[at] else 0.0
            weight[at] = (1 / (surprise * error**2.0) + excess / (deviation**2.0 + 1e-9)) / fitted**2.0
            misfit += freedom * np.log(surprise) + excess
    return misfit


@helper
def _widened(error: float) -> float:
    """Unsure points err together, on one texture, so that many of them count for little more than one."""
    shared = (error / _SHARED_ERROR) ** 2.0
    return np.sqrt(error**2.0 + _TOLERANCE**2.0) * (1 + shared**2.0)


@helper
def _least_squares(
    shapes: Doubles, variance: Doubles, weight: Doubles, equations: Doubles, factors: Doubles
) -> None:
    """By Gauss and Jordan, since Numba's `solve` would load SciPy. No factor is let fall near zero."""
    count, points = shapes.shape
    for row in range(count):
        for column in range(count + 1):
            summed = 0.0
            for at in range(points):
                other = shapes[column, at] if column < count else variance[at]
                summed += weight[at] * shapes[row, at] * other
            equations[row, column] = summed
    for pivot in range(count):
        for row in range(count):
            if row != pivot and equations[pivot, pivot] > 0:
                share = equations[row, pivot] / equations[pivot, pivot]
                for column in range(count + 1):
                    equations[row, column] -= share * equations[pivot, column]
    for row in range(count):
        quietest, peak = np.inf, 0.0
        for at in range(points):
            if shapes[row, at] > 0:
                quietest, peak = min(quietest, variance[at]), max(peak, shapes[row, at])
        solved = equations[row, count] / equations[row, row] if equations[row, row] > 0 else 0.0
        factors[row] = max(solved, _LEAST_SHARE * quietest / peak)
