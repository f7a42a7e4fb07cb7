"""Principal components and whitening, from a covariance streamed over all the data."""

from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Literal, NamedTuple

import numpy as np

from sparsenb.errors import InputError
from sparsenb.learn.covariance import principal_axes
from sparsenb.learn.linear import LinearModel
from sparsenb.learn.rows import Reals, Samples, complete_rows, fold
from sparsenb.support.array_types import Doubles


class _Scatter(NamedTuple):
    rows: int
    mean: Doubles
    products: Doubles  # about the mean


def _scatter(rows: Reals) -> _Scatter:
    rows = complete_rows(rows)
    # Sums about one of the rows stay accurate under any offset, and are exact for a constant feature.
    pivot = rows[:1].sum(axis=0)
    shifted = rows - pivot
    shift = np.ones(len(rows)) @ shifted / max(len(rows), 1)
    return _Scatter(len(rows), pivot + shift, shifted.T @ shifted - len(rows) * np.outer(shift, shift))


def _merge(a: _Scatter, b: _Scatter) -> _Scatter:
    rows, step = a.rows + b.rows, b.mean - a.mean
    share = b.rows / max(rows, 1)
    products = a.products + b.products + np.outer(a.rows * share * step, step)
    return _Scatter(rows, a.mean + share * step, products)


def _count_components(wanted: object, ratios: Doubles, most: int) -> int:
    if wanted is None:
        return most
    if isinstance(wanted, Integral) and 1 <= int(wanted) <= most:
        return int(wanted)
    if isinstance(wanted, Real) and 0 < float(wanted) < 1:
        return min(int(np.searchsorted(np.cumsum(ratios), float(wanted), side="right")) + 1, most)
    raise InputError(
        f"n_components={wanted!r} must be a share of the variance below 1, or a whole number from 1 to {most}"
        " (the fewer of the samples and the features)"
    )


@dataclass(eq=False)
class PCA(LinearModel):
    """Principal component analysis, in one pass over NumPy, Dask or xarray data of any size.

    Parameters
    ----------
    n_components
        How many to keep; or, below 1, the share of the variance to keep. All by default.
    axis
        The axis, or xarray dimension, of the features. Every other axis counts samples.

    Attributes
    ----------
    components_
        Orthonormal rows, by falling variance, each with its largest entry positive.
    mean_, explained_variance_, explained_variance_ratio_, n_components_, n_samples_
        As in scikit-learn.

    Examples
    --------
    >>> cube = np.random.default_rng(0).normal(size=(5, 40, 30))
    >>> PCA(2, axis=0).fit(cube).transform(cube).shape
    (2, 40, 30)
    """

    def _fit(self, array: Samples) -> None:
        self.n_samples_, mean, products = fold(array, _scatter, _merge)
        if self.n_samples_ < 2:
            raise InputError(f"a covariance needs 2 samples with no missing value, not {self.n_samples_}")
        variances, axes = principal_axes(products / (self.n_samples_ - 1))
        ratios = variances / (variances.sum() or 1)
        count = _count_components(self.n_components, ratios, min(self.n_samples_, len(mean)))
        self.explained_variance_, self.explained_variance_ratio_ = variances[:count], ratios[:count]
        self._set_map(mean, axes[:count], axes[:count].T)


@dataclass(eq=False)
class Whitening(LinearModel):
    """A linear map to unit covariance, in one pass over NumPy, Dask or xarray data of any size.

    Directions in which the data does not vary, such as the difference of two equal bands, map to zero.

    Parameters
    ----------
    n_components
        How many principal directions to keep, as in `PCA`.
    method
        "pca" scales the principal components. "zca" rotates them back, which stays closest to the input.
    axis
        The axis, or xarray dimension, of the features.

    Attributes
    ----------
    components_, mixing_
        The whitening matrix and its pseudo-inverse.
    rank_
        How many of the directions kept have any variance.

    Examples
    --------
    >>> data = np.random.default_rng(0).normal(size=(500, 2)) @ [[3, 1], [0, 2]]
    >>> np.allclose(np.cov(Whitening(method="zca").fit_transform(data).T), np.eye(2))
    True
    """

    _: KW_ONLY
    method: Literal["pca", "zca"] = "pca"

    @property
    def _keeps_features(self) -> bool:
        return self.method == "zca"

    def _fit(self, array: Samples) -> None:
        if self.method not in ("pca", "zca"):
            raise InputError(f'method must be "pca" or "zca", not {self.method!r}')
        pca = PCA(self.n_components).fit(array)
        spreads = np.sqrt(pca.explained_variance_)
        varies = spreads > _rounding_error(pca, array.dtype)
        gains = np.divide(1, spreads, out=np.zeros_like(spreads), where=varies)
        forward = gains[:, None] * pca.components_
        backward = pca.mixing_ * np.where(varies, spreads, 0)
        if self.method == "zca":
            forward, backward = pca.mixing_ @ forward, backward @ pca.components_
        self.rank_, self.n_samples_ = int(varies.sum()), pca.n_samples_
        self._set_map(pca.mean_, forward, backward)


def _rounding_error(pca: PCA, dtype: np.dtype) -> Doubles:
    """The spread that rounding alone gives each component: of the stored values, and in the covariance."""
    stored = np.finfo(dtype).eps if dtype.kind == "f" else 0
    mean_squares = pca.mean_**2 + pca.explained_variance_ @ pca.components_**2
    computed = pca.explained_variance_[0] * pca.n_features_in_ * np.finfo(float).eps
    return np.sqrt(float(stored) ** 2 / 4 * pca.components_**2 @ mean_squares + 4 * computed)
