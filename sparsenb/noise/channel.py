"""The noise of one channel: how it follows the signal, and how neighbours correlate."""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sparsenb.errors import InputError
from sparsenb.support.array_types import Array, ArrayModule, Doubles

MAX_COPIES = 6
SPECKLE_SCALES = ("intensity", "amplitude", "db")
Correlation = tuple[tuple[float, ...], ...]
WHITE = ((1.0,),)
DECIBEL = math.log(10) / 10
LINES = ("row_offsets", "column_offsets", "row_gains", "column_gains")
_MOST_DECIBELS = 1000  # far beyond any radar, and its power is still finite
_MOST_RADAR_LOOKS = 64  # fainter noise in proportion to the signal is not what people call speckle
_PLACE_IN_QUADRANT = np.add.outer(8 * abs(np.arange(-7, 8)), abs(np.arange(-7, 8)))
_LAG_IN_PATCH = np.ravel_multi_index([at[:, None] - at + 7 for at in np.divmod(np.arange(64), 8)], (15, 15))


def needs(condition: object, requirement: str) -> None:
    if not condition:
        raise InputError(f"a noise model needs {requirement}")


def finite_numbers(values: object, name: str, ndim: int = 1) -> Doubles:
    try:
        numbers = np.array(values, float, ndmin=ndim)
    except (TypeError, ValueError, OverflowError):
        numbers = np.array(np.nan)
    needs(numbers.ndim == ndim and all(map(math.isfinite, numbers.flat)), f"finite numbers for {name}")
    return numbers


def _finite_number(value: Any, name: str) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    needs(math.isfinite(number), f"finite numbers for {name}")
    return number


def autocovariance_of(correlation: ArrayLike) -> Doubles:
    """The 15×15 table of lags, with lag 0 at the centre, from its quadrant of non-negative lags."""
    given, quadrant = np.asarray(correlation, float), np.zeros((8, 8))
    quadrant[: len(given), : given.shape[1]] = given
    return quadrant.take(_PLACE_IN_QUADRANT)


def smoothness_of(correlation: Correlation) -> float:
    """How far neighbours correlate along the axis along which they do so less."""
    lags = autocovariance_of(correlation)
    return float(min(lags[7, 8], lags[8, 7]))


def patch_covariance(autocovariance: Doubles) -> Doubles:
    """The covariance between the 64 pixels of an 8×8 patch."""
    return autocovariance.take(_LAG_IN_PATCH)


def least_patch_variance(correlation: ArrayLike) -> float:
    """The variance of the quietest pattern in an 8×8 patch, which no real noise has below zero."""
    return float(np.linalg.eigvalsh(patch_covariance(autocovariance_of(correlation)))[0])


@lru_cache(maxsize=64)  # every `replace` of a model checks its correlation again
def _checked_correlation(lags: Correlation) -> Correlation:
    needs(0 < len(lags) <= 8 and 0 < len(lags[0]) <= 8, "correlations of 0 to 7 pixels")
    needs(lags[0][0] == 1, "a correlation of 1 at lag 0")
    try:  # whether the `least_patch_variance` is above -0.05, in a tenth of the time
        np.linalg.cholesky(patch_covariance(autocovariance_of(lags)) + 0.05 * np.eye(64))
    except np.linalg.LinAlgError:
        needs(False, "a positive definite correlation")
    return lags


@dataclass(frozen=True)
class ChannelNoise:
    """The noise of one channel or band, in the data's units.

    Attributes
    ----------
    signal, variance
        Points of the curve of variance against signal, joined by straight lines and continued beyond the
        ends. One point is Gaussian noise, and two are Poisson plus Gaussian. Speckle has none.
    least_variance, most_variance
        Where the curve stops falling, as it does at a camera's read noise, and where it stops rising.
    looks, scale
        For speckle and other noise in proportion to the signal: the equivalent number of looks, and whether
        the values are "intensity", "amplitude" or "db".
    floor, clipped
        For speckle: the thermal noise's power that was subtracted, so that the power's variance is
        (power + floor)² / looks; and whether intensities that then fell below zero were raised to it.
    correlation
        `correlation[i][j]` is that of pixels i rows and j columns apart, up to 7 each way.
    levels
        If every place is to check the model against its own pixels, the least and greatest factor that it may
        put on the standard deviation.
    measured
        The darkest and brightest signal that the noise was measured at. Beyond them a place may raise the
        standard deviation as far as its pixels bear out.
    replication
        If each pixel was copied to enlarge the image: (rows, columns) of the smallest copy, then (y, x) of
        a corner.
    note
        What the estimate could not be sure of.
    plausible_sigma
        Where texture hides the noise, the most that its standard deviation may be.
    row_offsets, column_offsets, row_gains, column_gains
        The standard deviation of what is added to whole rows or columns, and of the factors on them.
    """

    signal: tuple[float, ...] = ()
    variance: tuple[float, ...] = ()
    most_variance: float | None = None
    looks: float | None = None
    scale: str = "intensity"
    correlation: Correlation = WHITE
    levels: tuple[float, ...] = ()
    replication: tuple[int, ...] = ()
    note: str = ""
    least_variance: float = 0.0
    measured: tuple[float, ...] = ()
    floor: float = 0.0
    clipped: bool = False
    plausible_sigma: float | None = None
    row_offsets: float = 0.0
    column_offsets: float = 0.0
    row_gains: float = 0.0
    column_gains: float = 0.0

    def __post_init__(self) -> None:
        plain: dict[str, Any] = {}
        for name in ("signal", "variance", "levels", "replication", "measured"):
            plain[name] = tuple(finite_numbers(getattr(self, name), name).tolist())
        for name in ("least_variance", "floor", *LINES):
            plain[name] = _finite_number(getattr(self, name), name)
        for name in ("looks", "most_variance", "plausible_sigma"):
            plain[name] = None if (value := getattr(self, name)) is None else _finite_number(value, name)
        lags = finite_numbers(self.correlation, "correlation", 2).tolist()
        plain["correlation"] = _checked_correlation(tuple(map(tuple, lags)))
        plain["replication"] = tuple(map(int, plain["replication"]))
        needs(self.clipped in (False, True), "true or false for clipped")
        vars(self).update(plain, note=str(self.note), clipped=bool(self.clipped))
        self._check_curve()
        self._check_places()

    def _check_curve(self) -> None:
        if self.looks is None:
            needs(len(self.signal) == len(self.variance) > 0, "one variance for each signal")
            is_rising = all(lower < higher for lower, higher in pairwise(self.signal))
            needs(is_rising and min(self.variance) >= 0, "rising signals and no negative variance")
        else:
            needs(self.looks >= 0.1 and not self.signal, "at least 0.1 looks, and no curve")
        needs(self.most_variance is None or self.most_variance > 0, "a positive most_variance")
        needs(self.plausible_sigma is None or self.plausible_sigma > 0, "a positive plausible_sigma")
        most = self.most_variance or math.inf
        needs(0 <= self.least_variance <= most, "a least_variance from 0 to most_variance")
        needs(self.floor >= 0, "a floor of 0 or more, as power and not in dB")
        needs(self.looks is not None or not self.floor, "looks to go with its floor")
        needs(self.scale in SPECKLE_SCALES, f"a scale among {SPECKLE_SCALES}")

    def _check_places(self) -> None:
        for name, sigma in self.lines.items():
            needs(1e-150 < sigma < 1e150, f"{name} of 0, or of 1e-150 to 1e150")
        if measured := self.measured:
            needs(len(measured) == 2 and measured[0] <= measured[1], "two rising measured signals")
        if levels := self.levels:
            needs(len(levels) == 2 and 0 < levels[0] <= levels[1], "two rising positive levels")
        if copies := self.replication:
            is_whole = len(copies) == 4 and min(copies[:2]) >= 1 and max(copies[:2]) <= MAX_COPIES
            needs(is_whole, f"copies of 1 to {MAX_COPIES} pixels a side, and a corner")
            needs(not levels, "levels or replication, not both")

    @property
    def kind(self) -> str:
        """One of "none", "gaussian", "poisson-gaussian", "curve" and "speckle"."""
        if self.looks is not None:
            return "speckle"
        if not any(self.variance):
            return "none"
        if len(set(self.variance)) == 1:
            return "gaussian"
        return "poisson-gaussian" if len(self.signal) == 2 and self.gain > 0 else "curve"

    @property
    def is_radar(self) -> bool:
        """Whether it is speckle, and not some fainter noise in proportion to the signal."""
        return self.looks is not None and self.looks <= _MOST_RADAR_LOOKS

    @property
    def lines(self) -> dict[str, float]:
        """Those of the `LINES` that there are."""
        return {name: getattr(self, name) for name in LINES if getattr(self, name)}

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
    def autocovariance(self) -> Doubles:
        """The correlation at lags -7 to 7 along Y and X."""
        return autocovariance_of(self.correlation)

    def variance_at(self, signal: ArrayLike) -> Doubles:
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
        return inside.clip(self.least_variance, self.most_variance)

    def _speckle_variance(self, x: Doubles, looks: float) -> Doubles:
        if self.scale == "intensity":
            return (x + self.floor) ** 2 / looks
        if self.scale == "db":
            power = power_of_decibels(x, np)
            variance = np.full_like(x, log_gamma_moments(looks)[1] / DECIBEL**2)
        else:
            power = x**2
            variance = power * (looks * math.exp(2 * (math.lgamma(looks) - math.lgamma(looks + 0.5))) - 1)
        # A first-order factor, held where the noise outgrows the power and most values are clipped.
        return variance * (1 + self.floor / np.maximum(power, self.floor / looks**0.5 or 1)) ** 2

    def sigma_at(self, signal: ArrayLike) -> Doubles:
        """The noise's standard deviation where the true value is `signal`."""
        return np.sqrt(self.variance_at(signal))

    def __str__(self) -> str:
        parts = [self._curve_text()]
        if self.kind != "none":
            lags = self.autocovariance
            correlated = f"neighbours correlate by {lags[8, 7]:.2f} along Y and {lags[7, 8]:.2f} along X"
            parts.append("white" if self.correlation == WHITE else correlated)
        for name, sigma in self.lines.items():
            size = f"{100 * sigma:.3g}%" if name.endswith("gains") else f"{sigma:.3g}"
            parts.append(f"{name.replace('_', ' ')} of sigma {size}")
        if self.levels and self.levels[1] > 1:
            parts.append("louder than that in some places")
        if self.replication:
            parts.append(f"each pixel copied {self.replication[0]}×{self.replication[1]} times")
        return "; ".join(parts) + (f" ({self.note})" if self.note else "")

    def _curve_text(self) -> str:
        if self.kind == "none":
            return "no noise found"
        if self.is_radar:
            text = f"speckle of {self.looks:.3g} looks, as {self.scale.replace('db', 'dB')}"
            if self.floor:
                text += f", noise floor {self.floor:.2g} ({math.log(self.floor) / DECIBEL:.1f} dB)"
            return text
        if self.looks is not None:
            size = f"{self.sigma:.2g} dB" if self.scale == "db" else f"{100 * self.sigma:.2g}% of it"
            return f"in proportion to the signal, sigma {size}"
        if self.kind == "gaussian":
            return f"Gaussian, sigma {self.variance[0] ** 0.5:.4g}"
        if self.kind == "poisson-gaussian":
            floor = self.variance[0] - self.gain * self.signal[0]
            sign = "+" if floor >= 0 else "-"
            return f"Poisson-Gaussian, variance = {self.gain:.4g} × signal {sign} {abs(floor):.4g}"
        shown = sorted({0, len(self.signal) // 2, len(self.signal) - 1})
        points = ", ".join(f"{self.variance[i] ** 0.5:.3g} at {self.signal[i]:.4g}" for i in shown)
        return f"changes with the signal, sigma {points}"


NO_NOISE = ChannelNoise((0,), (0,))


def power_of_decibels(decibels: Array, xp: ArrayModule) -> Array:
    return xp.exp(DECIBEL * decibels.astype(np.float64, order="C").clip(-_MOST_DECIBELS, _MOST_DECIBELS))


def log_gamma_moments(looks: float) -> tuple[float, float, float]:
    """The mean, variance and third central moment of the log of unit-mean speckle."""
    from scipy.special import polygamma  # slow to import, and only speckle needs it

    mean, variance, third = polygamma([0, 1, 2], looks).tolist()
    return mean - math.log(looks), variance, third
