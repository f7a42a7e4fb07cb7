"""How heavy the tails of coefficients are."""

from typing import NamedTuple

import numpy as np

from sparsenb.dictionaries.base import AnyAtoms
from sparsenb.errors import InputError
from sparsenb.learn.coefficients import fold_coefficients
from sparsenb.support.array_types import AnyArray, Doubles


def excess_kurtosis(values: AnyArray, *, dictionary: AnyAtoms | None = None) -> float:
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
    moments = fold_coefficients(values, dictionary, _moments, _merge_moments)
    if not moments.second:
        raise InputError("kurtosis needs two or more different values")
    return float(moments.size * moments.fourth / moments.second**2 - 3)


class _Moments(NamedTuple):
    """Sums of powers about the mean."""

    size: int
    mean: float
    second: float
    third: float
    fourth: float

    def about(self, centre: float) -> Doubles:
        d = self.mean - centre
        third = self.third + 3 * d * self.second + self.size * d**3
        fourth = self.fourth + 4 * d * self.third + 6 * d**2 * self.second + self.size * d**4
        return np.array([self.second + self.size * d**2, third, fourth])


def _moments(values: Doubles) -> _Moments:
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
