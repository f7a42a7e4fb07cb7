"""How the variance follows the signal: measured per brightness, and described as simply as possible."""

import itertools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsenb.support.array_types import Floats

_BINS, _SMALLEST_BIN = 20, 40
_TOLERANCE = 0.04  # relative differences in variance that are not worth a more elaborate curve
_PRICE_OF_SLOPE, _PRICE_OF_POINT = 8.0, 1.0


class Points(NamedTuple):
    """Measured variances, in order of signal, with their relative errors."""

    signal: NDArray[np.float64]
    variance: NDArray[np.float64]
    error: NDArray[np.float64]
    sure: NDArray[np.bool_]  # the others may be texture, and only bound the noise from above

    def only(self, chosen: NDArray[np.bool_]) -> "Points":
        return Points._make(values[chosen] for values in self)


class Curve(NamedTuple):
    signal: NDArray[np.float64]
    variance: NDArray[np.float64]
    proportional: bool = False  # whether a standard deviation in proportion to the signal would do as well

    def at(self, signal: NDArray[Any]) -> Floats:
        """Held level beyond the ends, and above zero, so that it is safe to divide by."""
        return np.maximum(np.interp(signal, self.signal, self.variance), 1e-30).astype(np.float32)


def brightness_bins(mean: Floats) -> list[slice]:
    """Runs of the sorted `mean`, between equal counts and equal widths: rare bright parts get theirs."""
    count = len(mean)
    lowest, highest = float(mean[count // 500]), float(mean[-1 - count // 500])
    place = np.linspace(0, 0.6, count) + 0.4 * ((mean - lowest) / (highest - lowest + 1e-30)).clip(0, 1)
    edges = [0]
    for edge in np.searchsorted(place, np.linspace(0, 1, min(_BINS, count // 100 + 1) + 1)[1:-1]).tolist():
        if min(edge - edges[-1], count - edge) >= _SMALLEST_BIN:
            edges.append(edge)
    return [slice(start, stop) for start, stop in itertools.pairwise([*edges, count])]


def fit_flat(points: Points) -> tuple[Curve, float]:
    points = points.only(points.sure)
    (level,), cost = _fit(points, np.ones((len(points.signal), 1)))
    return Curve(np.zeros(1), np.array([level])), cost


def fit_curve(points: Points, span: tuple[float, float], zero: float) -> Curve:
    """A constant, a line or the points themselves. `span` is that of the blocks, and `zero` the data's 0."""
    # Noise that is quieter at both a lower and a higher signal is no louder in between: that is texture.
    most = points.variance * (1 + _TOLERANCE + 2 * points.error)
    ceiling = np.maximum(np.minimum.accumulate(most), np.minimum.accumulate(most[::-1])[::-1])
    points = points._replace(variance=np.minimum(points.variance, ceiling))
    curve = _simplest(points.only(points.sure), span, zero)
    too_high = ~points.sure & (curve.at(points.signal) > (1 + 3 * _TOLERANCE) * points.variance)
    if not too_high.any():
        return curve
    points = points._replace(error=np.where(too_high, 0, points.error), sure=points.sure | too_high)
    return _simplest(points.only(points.sure), span, zero)


def _simplest(points: Points, span: tuple[float, float], zero: float) -> Curve:
    flat, flat_cost = fit_flat(points)
    signal, count = points.signal, len(points.signal)
    if count < 3 or signal[-1] <= signal[0]:
        return flat
    along = (signal - signal[0]) / (signal[-1] - signal[0])
    ends, line_cost = _fit(points, np.c_[1 - along, along])
    options = [
        (flat_cost, flat),
        (line_cost + _PRICE_OF_SLOPE, _continued(signal[[0, -1]], np.maximum(ends, 0), span)),
        (_PRICE_OF_SLOPE + _PRICE_OF_POINT * count, _smoothed(points, span)),
    ]
    cost, curve = min(options, key=lambda option: option[0])
    proportional = (
        span[0] > zero and _fit(points, (signal[:, None] - zero) ** 2)[1] + _PRICE_OF_SLOPE / 2 < cost
    )
    return curve._replace(proportional=proportional)


def _fit(points: Points, design: Any) -> tuple[NDArray[np.float64], float]:
    """Texture can only raise a point, so those above the fit stop counting sooner than those below."""
    error, fitted, trust = np.hypot(points.error, _TOLERANCE), points.variance, 1.0
    for _ in range(12):
        weighted = design.T * (trust / (error * fitted) ** 2)
        factors = np.linalg.lstsq(weighted @ design, weighted @ points.variance)[0]
        fitted = np.maximum(design @ factors, 0.05 * points.variance)
        residual = np.log(points.variance / fitted) / error
        softness = np.where(residual > 0, 2.0, 12.0)
        trust = 1 / (1 + residual**2 / softness)
    return factors, float(-(softness * np.log(trust)).sum())


def _continued(signal: Any, variance: Any, span: tuple[float, float]) -> Curve:
    """A line through two points, carried out to the span's ends or to where it would reach zero."""
    slope = (variance[1] - variance[0]) / (signal[1] - signal[0])
    ends = np.array(span)
    values = np.maximum(variance[0] + slope * (ends - signal[0]), 0.1 * variance)
    return Curve(signal[0] + (values - variance[0]) / slope if slope else ends, values)


def _smoothed(points: Points, span: tuple[float, float]) -> Curve:
    """The points, each drawn towards the line between its neighbours as far as its error allows."""
    signal, first = np.unique(points.signal, return_index=True)
    variance, error = points.variance[first].copy(), points.error[first]
    share = (signal[1:-1] - signal[:-2]) / (signal[2:] - signal[:-2])
    between = variance[:-2] + share * (variance[2:] - variance[:-2])
    variance[1:-1] *= np.exp(
        (np.log(between / variance[1:-1]) / 2).clip(-2 * error[1:-1] - 0.1, 2 * error[1:-1])
    )
    # The last segment's slope is too uncertain to continue, so each end gets that of the outer quarter.
    ends, inner = [], max(len(signal) // 4, 1)
    for end, other, outwards in ((0, inner, -1), (-1, -1 - inner, 1)):
        slope = (variance[end] - variance[other]) / (signal[end] - signal[other])
        distance = max(abs(span[end] - signal[end]), 0.01 * (signal[-1] - signal[0]))
        if slope * outwards < 0:
            distance = min(distance, 0.5 * variance[end] / abs(slope))
        ends.append((signal[end] + outwards * distance, variance[end] + slope * outwards * distance))
    return Curve(np.r_[ends[0][0], signal, ends[1][0]], np.r_[ends[0][1], variance, ends[1][1]])
