"""The noise of one channel: how it follows the signal, and how neighbours correlate."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparsenb.errors import InputError

MAX_COPIES = 6
SPECKLE_SCALES = ("intensity", "amplitude", "db")
WHITE = ((1.0,),)


def needs(condition: Any, requirement: str) -> None:
    if not condition:
        raise InputError(f"a noise model needs {requirement}")


def finite_numbers(values: Any, name: str, ndim: int = 1) -> NDArray[np.float64]:
    try:
        numbers = np.array(values, float, ndmin=ndim)
    except (TypeError, ValueError, OverflowError):
        numbers = np.array(np.nan)
    needs(numbers.ndim == ndim and np.isfinite(numbers).all(), f"finite numbers for {name}")
    return numbers


def autocovariance_of(correlation: ArrayLike) -> NDArray[np.float64]:
    """The 15×15 table of lags, with lag 0 at the centre, from its quadrant of non-negative lags."""
    quadrant = np.asarray(correlation, float)
    quadrant = np.pad(quadrant, [(0, 8 - side) for side in quadrant.shape])
    return np.pad(quadrant, [(7, 0), (7, 0)], "reflect")


def lowest_power(correlation: ArrayLike) -> float:
    """The minimum of the noise's spectrum, which no real noise has below zero."""
    waves = np.cos(np.outer(np.linspace(0, np.pi, 17), np.arange(-7, 8)))
    return float((waves @ autocovariance_of(correlation) @ waves.T).min())


@dataclass(frozen=True)
class ChannelNoise:
    """The noise of one channel or band, in the data's units.

    Attributes
    ----------
    signal, variance
        Points of the curve of variance against signal, joined by straight lines and continued beyond the
        ends. One point is Gaussian noise, and two are Poisson plus Gaussian. Speckle has none.
    most_variance
        Where the curve stops rising, if it must not be continued far beyond what was measured.
    looks, scale
        For speckle and other noise in proportion to the signal: the equivalent number of looks, and whether
        the values are "intensity", "amplitude" or "db".
    correlation
        `correlation[i][j]` is that of pixels i rows and j columns apart, up to 7 each way.
    levels
        If the noise varies from place to place, the least and greatest factor on its standard deviation.
    replication
        If each pixel was copied to enlarge the image: (rows, columns) of a copy, then (y, x) of a corner.
    note
        What the estimate could not be sure of.
    """

    signal: tuple[float, ...] = ()
    variance: tuple[float, ...] = ()
    most_variance: float | None = None
    looks: float | None = None
    scale: str = "intensity"
    correlation: tuple[tuple[float, ...], ...] = WHITE
    levels: tuple[float, ...] = ()
    replication: tuple[int, ...] = ()
    note: str = ""

    def __post_init__(self) -> None:
        signal, variance, levels, replication = (
            finite_numbers(getattr(self, name), name)
            for name in ("signal", "variance", "levels", "replication")
        )
        if self.looks is None:
            needs(len(signal) == len(variance) > 0, "one variance for each signal")
            needs(
                (np.diff(signal) > 0).all() and variance.min() >= 0, "rising signals and no negative variance"
            )
        else:
            needs(
                finite_numbers(self.looks, "looks", 0) >= 0.1 and not len(signal),
                "at least 0.1 looks, and no curve",
            )
        needs(
            self.most_variance is None or finite_numbers(self.most_variance, "most_variance", 0) > 0,
            "a positive most_variance",
        )
        needs(self.scale in SPECKLE_SCALES, f"a scale among {SPECKLE_SCALES}")
        correlation = finite_numbers(self.correlation, "correlation", 2)
        needs(correlation.size > 0 and max(correlation.shape) <= 8, "correlations of 0 to 7 pixels")
        needs(correlation[0, 0] == 1, "a correlation of 1 at lag 0")
        needs(correlation.size == 1 or lowest_power(correlation) > -0.05, "a positive definite correlation")
        needs(
            len(levels) == 0 or (len(levels) == 2 and 0 < levels[0] <= levels[1]),
            "two rising positive levels",
        )
        copies = len(replication) == 4 and replication[:2].min() >= 1 and replication[:2].max() <= MAX_COPIES
        needs(len(replication) == 0 or copies, f"copies of 1 to {MAX_COPIES} pixels a side, and a corner")
        needs(not (len(levels) and len(replication)), "levels or replication, not both")
        plain = {
            "signal": tuple(signal.tolist()),
            "variance": tuple(variance.tolist()),
            "most_variance": None if self.most_variance is None else float(self.most_variance),
            "looks": None if self.looks is None else float(self.looks),
            "correlation": tuple(map(tuple, correlation.tolist())),
            "levels": tuple(levels.tolist()),
            "replication": tuple(replication.astype(int).tolist()),
            "note": str(self.note),
        }
        for name, value in plain.items():
            object.__setattr__(self, name, value)

    @property
    def kind(self) -> str:
        """One of "none", "gaussian", "poisson-gaussian", "curve" and "speckle"."""
        if self.looks is not None:
            return "speckle"
        if not any(self.variance):
            return "none"
        if len(set(self.variance)) == 1:
            return "gaussian"
        return "poisson-gaussian" if len(self.signal) == 2 else "curve"

    @property
    def gain(self) -> float:
        """The variance's mean slope: for photon noise, the data's units per photon."""
        if len(self.signal) < 2:
            return 0.0
        return (self.variance[-1] - self.variance[0]) / (self.signal[-1] - self.signal[0])

    @property
    def sigma(self) -> float:
        """The standard deviation: for a curve, halfway along it, and for speckle, at a signal of 1."""
        return float(self.sigma_at((self.signal[0] + self.signal[-1]) / 2 if self.signal else 1))

    @property
    def autocovariance(self) -> NDArray[np.float64]:
        """The correlation at lags -7 to 7 along Y and X."""
        return autocovariance_of(self.correlation)

    def variance_at(self, signal: ArrayLike) -> NDArray[np.float64]:
        """The noise's variance where the true value is `signal`."""
        x = np.asarray(signal, float)
        if self.looks is not None:
            return self._speckle_variance(x, self.looks)
        inside = np.interp(x, self.signal, self.variance)
        if len(self.signal) > 1:
            slopes = np.diff(self.variance) / np.diff(self.signal)
            inside += slopes[0] * np.minimum(x - self.signal[0], 0) + slopes[-1] * np.maximum(
                x - self.signal[-1], 0
            )
        return inside.clip(0, self.most_variance)

    def _speckle_variance(self, x: NDArray[np.float64], looks: float) -> NDArray[np.float64]:
        if self.scale == "db":
            return np.full_like(x, (10 / math.log(10)) ** 2 * log_gamma_moments(looks)[1])
        if self.scale == "amplitude":
            return x**2 * (looks * math.exp(2 * (math.lgamma(looks) - math.lgamma(looks + 0.5))) - 1)
        return x**2 / looks

    def sigma_at(self, signal: ArrayLike) -> NDArray[np.float64]:
        """The noise's standard deviation where the true value is `signal`."""
        return np.sqrt(self.variance_at(signal))

    def __str__(self) -> str:
        parts = [self._curve_text()]
        if self.kind != "none":
            lags = self.autocovariance
            correlated = f"neighbours correlate by {lags[8, 7]:.2f} along Y and {lags[7, 8]:.2f} along X"
            parts.append("white" if self.correlation == WHITE else correlated)
        if self.levels:
            parts.append(f"varies from place to place, up to {self.levels[1]:.2g} times that")
        if self.replication:
            parts.append(f"each pixel copied {self.replication[0]}×{self.replication[1]} times")
        return "; ".join(parts) + (f" ({self.note})" if self.note else "")

    def _curve_text(self) -> str:
        if self.kind == "none":
            return "no noise found"
        if self.kind == "speckle":
            return f"speckle of {self.looks:.3g} looks, as {self.scale.replace('db', 'dB')}"
        if self.kind == "gaussian":
            return f"Gaussian, sigma {self.variance[0] ** 0.5:.4g}"
        if self.kind == "poisson-gaussian":
            floor = self.variance[0] - self.gain * self.signal[0]
            return (
                f"Poisson-Gaussian, variance = {self.gain:.4g} × signal {'-+'[floor >= 0]} {abs(floor):.4g}"
            )
        shown = sorted({0, len(self.signal) // 2, len(self.signal) - 1})
        return "sigma " + ", ".join(f"{self.variance[i] ** 0.5:.3g} at {self.signal[i]:.4g}" for i in shown)


NO_NOISE = ChannelNoise((0,), (0,))


def log_gamma_moments(looks: float) -> tuple[float, float, float]:
    """The mean, variance and third central moment of the log of unit-mean speckle."""
    from scipy.special import polygamma  # slow to import, and only speckle needs it

    mean, variance, third = polygamma([0, 1, 2], looks).tolist()
    return mean - math.log(looks), variance, third
