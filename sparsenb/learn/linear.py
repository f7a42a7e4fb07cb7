"""What PCA, whitening and ICA share: an affine map of the feature axis, in scikit-learn's style."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import KW_ONLY, asdict, dataclass
from functools import partial
from typing import Any, Self

import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from sparsenb.errors import InputError
from sparsenb.learn.rows import Reals, Samples, batches, feature_axis, features_last
from sparsenb.support.array_types import AnyArray, Doubles

MAX_FEATURES = 16_384  # a covariance of 2 GiB


@dataclass(eq=False)
class LinearModel(ABC):
    """`transform(x) = (x - mean_) @ components_.T`, and `inverse_transform(s) = s @ mixing_.T + mean_`."""

    n_components: int | float | None = None
    _: KW_ONLY
    axis: int | str = -1

    @abstractmethod
    def _fit(self, array: Samples) -> None:
        """Call `_set_map` with the model of an array whose features come last."""

    def _set_map(self, mean: Doubles, components: Doubles, mixing: Doubles) -> None:
        self.mean_, self.components_, self.mixing_ = mean, components, mixing
        self.n_components_, self.n_features_in_ = components.shape

    @property
    def _keeps_features(self) -> bool:
        """Whether the outputs still are the input's features, and so keep their labels."""
        return False

    def fit(self, data: AnyArray, y: object = None) -> Self:
        """Fit the model, and return it. Rows with a missing value are left out, and `y` is ignored."""
        array = features_last(data, self.axis)
        if not 1 <= array.shape[-1] <= MAX_FEATURES:
            raise InputError(
                f"axis={self.axis!r} has {array.shape[-1]:,} features; the limits are 1 and {MAX_FEATURES:,}"
            )
        self._labels = None
        if isinstance(data, xr.DataArray):
            name = data.dims[feature_axis(data, self.axis)]
            coords = {key: coord.variable for key, coord in data.coords.items() if coord.dims == (name,)}
            self._labels = name, coords
        self._fit(array)
        return self

    def transform(self, data: AnyArray) -> AnyArray:
        """The components, in place of the features: lazy if `data` is, and NaN where a feature is missing."""
        self._require_fit()
        axis = feature_axis(data, self.axis)
        result = _project(data, axis, self.mean_, self.components_.T, 0.0)
        if not isinstance(data, xr.DataArray):
            return result
        if self._keeps_features:
            return _relabel(data, result, axis, data.dims[axis], data.coords)
        return _relabel(data, result, axis, "component", {"component": np.arange(self.n_components_)})

    def inverse_transform(self, data: AnyArray) -> AnyArray:
        """The features that the components stand for."""
        self._require_fit()
        axis = feature_axis(data, "component" if "component" in getattr(data, "dims", ()) else self.axis)
        result = _project(data, axis, np.zeros(self.n_components_), self.mixing_.T, self.mean_)
        if not isinstance(data, xr.DataArray):
            return result
        return _relabel(data, result, axis, *(self._labels or ("feature", {})))

    def fit_transform(self, data: AnyArray, y: object = None) -> AnyArray:
        """`fit`, then `transform`."""
        return self.fit(data).transform(data)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments, for scikit-learn's `clone` and searches."""
        return asdict(self)

    def set_params(self, **params: object) -> Self:
        """Change the constructor's arguments, for scikit-learn's searches."""
        if unknown := params.keys() - self.get_params().keys():
            raise InputError(f"{type(self).__name__} has no parameter {min(unknown)!r}")
        vars(self).update(params)
        return self

    def _require_fit(self) -> None:
        if not hasattr(self, "components_"):
            raise InputError(f"this {type(self).__name__} is not fitted yet: call fit first")


def _project(data: AnyArray, axis: int, centre: Doubles, matrix: Doubles, offset: Doubles | float) -> Samples:
    array = features_last(data, axis)
    if array.shape[-1] != len(matrix):
        raise InputError(f"the model takes {len(matrix)} values along axis {axis}, not {array.shape[-1]}")
    dtype = np.float32 if array.dtype.itemsize <= 4 else np.float64
    project = partial(_project_block, centre=centre, matrix=matrix, offset=offset, precision=dtype)
    if isinstance(array, da.Array):
        chunks = (*array.chunks[:-1], (matrix.shape[1],))
        result = array.map_blocks(project, chunks=chunks, meta=np.empty((0,) * array.ndim, dtype))
    else:
        result = project(array)
    return np.moveaxis(result, -1, axis)


def _project_block(
    block: Samples, centre: Doubles, matrix: Doubles, offset: Doubles | float, precision: DTypeLike
) -> Reals:
    result = np.empty((*block.shape[:-1], matrix.shape[1]), precision)
    rows = result.reshape(-1, matrix.shape[1])
    done = 0
    with np.errstate(invalid="ignore"):
        for batch in batches(block, matrix.shape[1]):
            np.add((batch - centre) @ matrix, offset, out=rows[done : done + len(batch)])
            done += len(batch)
    return result


def _relabel(
    data: xr.DataArray, values: Samples, axis: int, name: Hashable, labels: Mapping[Hashable, object]
) -> xr.DataArray:
    """`values` with the coordinates of `data`, but for one axis. Attributes, such as units, are dropped."""
    coords = {key: c for key, c in data.coords.items() if data.dims[axis] not in c.dims}
    dims = (*data.dims[:axis], name, *data.dims[axis + 1 :])
    return xr.DataArray(values, {**coords, **labels}, dims).rename(data.name)
