"""The exponential-power density, and its fit to coefficients."""

import math
import operator
from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp

from sparsenb.dictionaries.base import AnyAtoms
from sparsenb.errors import InputError
from sparsenb.learn.coefficients import fold_coefficients
from sparsenb.support.array_types import AnyArray, Doubles

_EXPONENT_RANGE = (0.1, 50.0)
_DROPPED_BITS = 44  # of a float64's 52, which leaves bins 0.4% wide


@dataclass(frozen=True)
class Prior:
    """The exponential-power density ∝ exp(−|αc|ᵖ): Laplace at p = 1, and Gaussian at p = 2."""

    alpha: float
    p: float

    def __post_init__(self) -> None:
        if not (0 < self.alpha < math.inf and 0 < self.p < math.inf):
            raise InputError(f"a prior needs a positive alpha and p, not {self.alpha} and {self.p}")

    def density(self, values: ArrayLike) -> Doubles:
        """The probability density at `values`."""
        peak = self.alpha / (2 * math.gamma(1 + 1 / self.p))
        return peak * np.exp(-(np.abs(self.alpha * np.asarray(values, float)) ** self.p))


def fit_prior(values: AnyArray, *, dictionary: AnyAtoms | None = None) -> Prior:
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
    histogram = fold_coefficients(values, dictionary, _histogram, operator.add)
    zeros = histogram.pop(0, 0)
    if histogram.total() < 2:
        raise InputError(f"a prior needs two or more values that are not zero, not {histogram.total()}")
    bins, counts = np.array(sorted(histogram.items())).T
    half_a_bin = 1 << (_DROPPED_BITS - 1)
    centres = ((bins << _DROPPED_BITS) + half_a_bin).view(np.float64)
    logs = np.log(centres)
    # Exact zeros would make the likelihood unbounded. Take them as rounded: below half the smallest value.
    logs, counts = np.append(logs, logs[0] - math.log(4)), np.append(counts, zeros)

    def log_alpha(p: float) -> float:
        return -(math.log(p) + logsumexp(p * logs, b=counts / counts.sum())) / p

    def cost(log_p: float) -> float:
        p = math.exp(log_p)
        return math.lgamma(1 + 1 / p) + 1 / p - log_alpha(p)

    p = math.exp(minimize_scalar(cost, bounds=np.log(_EXPONENT_RANGE)).x)
    return Prior(math.exp(log_alpha(p)), p)


def _histogram(values: Doubles) -> Counter[int]:
    """Counts of the magnitudes' leading bits: logarithmic bins, whatever the scale, and exact to add up."""
    counts = np.bincount(np.abs(values).view(np.int64) >> _DROPPED_BITS)
    bins = np.flatnonzero(counts)
    return Counter(dict(zip(bins.tolist(), counts[bins].tolist(), strict=True)))
