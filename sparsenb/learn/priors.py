"""How heavy the tails of coefficients are: their excess kurtosis, and an exponential-power fit."""

import math
import operator
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp

from sparsenb.dictionaries.frames import unit_norm
from sparsenb.errors import InputError
from sparsenb.learn.rows import as_array, features_last, fold, sample_rows

_EXPONENT_RANGE = (0.1, 50.0)
_SAMPLE_VALUES = 1 << 22
_DROPPED_BITS = 44  # of a float64's 52, which leaves bins 0.4% wide


@dataclass(frozen=True)
class Prior:
    """The exponential-power density ∝ exp(−|αc|ᵖ): Laplace at p = 1, and Gaussian at p = 2."""

    alpha: float
    p: float

    def __post_init__(self) -> None:
        if not (0 < self.alpha < math.inf and 0 < self.p < math.inf):
            raise InputError(f"a prior needs a positive alpha and p, not {self.alpha} and {self.p}")

    def density(self, values: ArrayLike) -> NDArray[np.float64]:
        """The probability density at `values`."""
        peak = self.alpha / (2 * math.gamma(1 + 1 / self.p))
        return peak * np.exp(-(np.abs(self.alpha * np.asarray(values, float)) ** self.p))


def excess_kurtosis(values: Any, *, dictionary: Any = None) -> float:
    """The fourth standardised moment minus 3: 0 for a Gaussian, 3 for Laplace, and more for sparser data.

    Parameters
    ----------
    values
        A NumPy, Dask or xarray array of any shape and size, read once. Missing values are left out.
    dictionary
        If given, the last axis of `values` holds signals, such as `sample_patches` returns, and the result is
        that of their correlations with the atoms.

    Examples
    --------
    >>> round(excess_kurtosis(np.random.default_rng(0).laplace(size=1_000_000)))
    3
    """
    moments = _fold_coefficients(values, dictionary, _moments, _merge_moments)
    if not moments.second:
        raise InputError("kurtosis needs two or more different values")
    return float(moments.size * moments.fourth / moments.second**2 - 3)


def fit_prior(values: Any, *, dictionary: Any = None) -> Prior:
    """The exponential-power density about zero that makes `values` most likely.

    Parameters
    ----------
    values, dictionary
        As for `excess_kurtosis`. Any chunking gives the same fit.

    Returns
    -------
    Prior
        With `.alpha`, in the inverse of the data's units, and `.p`, from 0.1 to 50.

    Examples
    --------
    >>> prior = fit_prior(np.random.default_rng(0).laplace(scale=2, size=100_000))
    >>> round(prior.alpha, 1), round(prior.p, 1)
    (0.5, 1.0)
    """
    histogram = _fold_coefficients(values, dictionary, _histogram, operator.add)
    zeros = histogram.pop(0, 0)
    if histogram.total() < 2:
        raise InputError(f"a prior needs two or more values that are not zero, not {histogram.total()}")
    bins, counts = np.array(sorted(histogram.items())).T
    logs = np.log(((bins << _DROPPED_BITS) + (1 << _DROPPED_BITS - 1)).view(np.float64))
    # Exact zeros would make the likelihood unbounded. Take them as rounded: below half the smallest value.
    logs, counts = np.append(logs, logs[0] - math.log(4)), np.append(counts, zeros)

    def log_alpha(p: float) -> float:
        return -(math.log(p) + logsumexp(p * logs, b=counts / counts.sum())) / p

    def cost(log_p: float) -> float:
        p = math.exp(log_p)
        return math.lgamma(1 + 1 / p) + 1 / p - log_alpha(p)

    p = math.exp(minimize_scalar(cost, bounds=np.log(_EXPONENT_RANGE)).x)
    return Prior(math.exp(log_alpha(p)), p)


def sample_coefficients(values: Any, dictionary: Any = None) -> NDArray[np.float64]:
    """Up to a few million of the numbers that `fit_prior` would see."""
    array, atoms = _rows_and_atoms(values, dictionary)
    limit = _SAMPLE_VALUES // (1 if atoms is None else len(atoms))
    return _coefficients(sample_rows(array, limit, np.random.default_rng(0)).astype(float), atoms)


def _coefficients(rows: NDArray[Any], atoms: NDArray[Any] | None) -> NDArray[np.float64]:
    with np.errstate(invalid="ignore"):
        values = (rows if atoms is None else rows @ atoms.T).ravel()
    return values[np.isfinite(values)]


def _rows_and_atoms(values: Any, dictionary: Any) -> tuple[Any, NDArray[np.float64] | None]:
    """The atoms come at unit length, without any constant one: a patch's mean is not sparse."""
    if dictionary is None:
        return as_array(values)[None, ..., None], None
    array, atoms = features_last(values), unit_norm(dictionary).atoms
    if atoms.shape[1] != (length := array.shape[-1]):
        raise InputError(
            f"signals of length {length} need atoms of shape (k, {length}), not {atoms.shape}:"
            " for an image, pass its sample_patches"
        )
    varies = np.ptp(atoms, axis=1) > 1e-6
    if not varies.any():
        raise InputError("the dictionary has only constant atoms")
    return array, atoms[varies]


def _fold_coefficients(values: Any, dictionary: Any, summarise: Any, merge: Any) -> Any:
    array, atoms = _rows_and_atoms(values, dictionary)
    return fold(array, lambda rows: summarise(_coefficients(rows, atoms)), merge)


class _Moments(NamedTuple):
    """Sums of powers about the mean."""

    size: int
    mean: float
    second: float
    third: float
    fourth: float

    def about(self, centre: float) -> NDArray[np.float64]:
        d = self.mean - centre
        third = self.third + 3 * d * self.second + self.size * d**3
        fourth = self.fourth + 4 * d * self.third + 6 * d**2 * self.second + self.size * d**4
        return np.array([self.second + self.size * d**2, third, fourth])


def _moments(values: NDArray[np.float64]) -> _Moments:
    if not len(values):
        return _Moments(0, 0.0, 0.0, 0.0, 0.0)
    mean = values[0] + np.mean(values - values[0])  # exact for a constant
    centred = values - mean
    squares = centred * centred
    return _Moments(len(values), mean, squares.sum(), squares @ centred, squares @ squares)


def _merge_moments(a: _Moments, b: _Moments) -> _Moments:
    size = a.size + b.size
    mean = a.mean + (b.mean - a.mean) * (b.size / max(size, 1))
    return _Moments(size, mean, *(a.about(mean) + b.about(mean)))


def _histogram(values: NDArray[np.float64]) -> Counter[int]:
    """Counts of the magnitudes' leading bits: logarithmic bins, whatever the scale, and exact to add up."""
    counts = np.bincount(np.abs(values).view(np.int64) >> _DROPPED_BITS)
    bins = np.flatnonzero(counts)
    return Counter(dict(zip(bins.tolist(), counts[bins].tolist(), strict=True)))
