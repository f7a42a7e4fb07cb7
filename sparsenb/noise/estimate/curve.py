"""How the variance follows the signal: the simplest curve that the measured points allow."""

from typing import NamedTuple

import numpy as np

from sparsenb.kernels.cpu.curve_fit import fit_shapes
from sparsenb.support.array_types import Doubles, Floats

_KNOTS = (1, 2, 3, 5, 8)
_PRICE = 7.0  # the fall in misfit that earns another knot: chi-square's at 1%
_STEEP = 2.5  # a ratio of variances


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
    variance, misfit = _fit(points, np.ones((1, len(points.signal))))
    return Curve(np.zeros(1), variance, misfit + _PRICE)


def fit_curve(points: Points) -> Curve:
    """A constant, a line, or a few lines joined at their ends."""
    distinct = sorted(set(points.signal.tolist()))
    curves = [fit_constant(points)]
    # Over less than a sigma, only sparse counts change their variance enough for a slope to be trusted.
    is_narrow = (distinct[-1] - distinct[0]) ** 2 < curves[0].variance[0]
    if is_narrow and points.variance.max() < _STEEP * points.variance.min():
        return curves[0]
    for count in _KNOTS[1:]:
        if count > len(distinct) or min(curve.misfit for curve in curves) < count * _PRICE:
            break
        ranks = np.arange(count) * (len(distinct) - 1) / (count - 1)
        knots = np.interp(ranks, range(len(distinct)), distinct)
        place = np.interp(points.signal, knots, range(count))
        variance, misfit = _fit(points, np.maximum(1 - abs(place - np.arange(count)[:, None]), 0))
        curves.append(Curve(knots, variance, misfit + count * _PRICE))
    return min(curves, key=lambda curve: curve.misfit)


def is_proportional(points: Points, curve: Curve, zero: float) -> bool:
    """Whether a standard deviation in proportion to the signal above `zero` might do better than `curve`."""
    bent = len(curve.signal) > 2
    return bent and _fit(points, (points.signal[None] - zero) ** 2)[1] < 2 * curve.misfit


def _fit(points: Points, shapes: Doubles) -> tuple[Doubles, float]:
    return fit_shapes(shapes, points.variance, points.error, points.most)
