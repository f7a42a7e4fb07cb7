"""How the variance follows the signal: the simplest curve that the measured points allow."""

from typing import NamedTuple

import numpy as np

from sparsenb.support.array_types import Doubles, Floats

_KNOTS = (1, 2, 3, 5, 8)
_TOLERANCE = 0.04  # relative differences in variance that are not worth a more elaborate curve
_PRICE = 7.0  # the fall in misfit that earns another knot: chi-square's at 1%
_STEEP = 2.5  # a ratio of variances
_SHARED_ERROR = 0.5
# Student's t, with few degrees of freedom above the curve, since texture can only raise a point.
_FREEDOM_ABOVE, _FREEDOM_BELOW = 2.0, 12.0


class Points(NamedTuple):
    """Measured variances, in order of signal."""

    signal: Doubles
    variance: Doubles
    error: Doubles  # relative
    most: Doubles  # an upper bound
    bound: Doubles  # all the fine detail of the flatter blocks, noise or not


class Curve(NamedTuple):
    signal: Doubles
    variance: Doubles
    misfit: float  # with the price of its knots

    def at(self, signal: Floats | Doubles) -> Floats:
        """Held level beyond the ends."""
        return np.maximum(np.interp(signal, self.signal, self.variance), 1e-30).astype(np.float32)


def fit_constant(points: Points) -> Curve:
    (variance,), misfit = _fit(points, np.ones((len(points.signal), 1)))
    return Curve(np.zeros(1), np.array([variance]), misfit + _PRICE)


def fit_curve(points: Points) -> Curve:
    """A constant, a line, or a few lines joined at their ends."""
    distinct = np.unique(points.signal)
    curves = [fit_constant(points)]
    # Over less than a sigma, only sparse counts change their variance enough for a slope to be trusted.
    is_narrow = np.ptp(distinct) ** 2 < curves[0].variance[0]
    if is_narrow and points.variance.max() < _STEEP * points.variance.min():
        return curves[0]
    for count in _KNOTS[1:]:
        if count > len(distinct) or min(curve.misfit for curve in curves) < count * _PRICE:
            break
        knots = np.quantile(distinct, np.linspace(0, 1, count))
        variance, misfit = _fit(
            points, np.transpose([np.interp(points.signal, knots, one) for one in np.eye(count)])
        )
        curves.append(Curve(knots, variance, misfit + count * _PRICE))
    return min(curves, key=lambda curve: curve.misfit)


def is_proportional(points: Points, curve: Curve, zero: float) -> bool:
    """Whether a standard deviation in proportion to the signal above `zero` might do better than `curve`."""
    bent = len(curve.signal) > 2
    return bent and _fit(points, (points.signal[:, None] - zero) ** 2)[1] < 2 * curve.misfit


def _fit(points: Points, design: Doubles) -> tuple[Doubles, float]:
    """The positive factors on the columns of `design` that fit the points best, and the misfit."""
    # Unsure points err together, on one texture, so that many of them count for little more than one.
    error = np.hypot(points.error, _TOLERANCE) * (1 + (points.error / _SHARED_ERROR) ** 4)
    fitted, weight = points.variance, error**-2
    least = np.array([points.variance[column > 0].min() / column.max() for column in design.T]) / 20
    for _ in range(10):
        weighted = design.T * (weight / fitted**2)
        factors = np.linalg.lstsq(
            np.einsum("ip,pj->ij", weighted, design), (weighted * points.variance).sum(1)
        )[0]
        factors = np.maximum(factors, least)
        fitted = (design * factors).sum(1)
        residual = np.log(points.variance / fitted) / error
        freedom = np.where(residual > 0, _FREEDOM_ABOVE, _FREEDOM_BELOW)
        # However unsure a point is, a curve above its bound is wrong.
        excess = np.log(fitted / points.most).clip(0) / (3 * _TOLERANCE)
        weight = 1 / (1 + residual**2 / freedom) / error**2 + excess**2 / ((residual * error) ** 2 + 1e-9)
    return factors, float((freedom * np.log1p(residual**2 / freedom) + excess**2).sum())
