"""What the other bands of a pixel say that each of its values should be."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from sparsenb.engine.spectral.basis import MAX_COMPONENTS
from sparsenb.engine.spectral.gaps import GapModel
from sparsenb.kernels import Kernels
from sparsenb.learn.covariance import principal_axes
from sparsenb.support.array_types import Array, ArrayModule, Doubles, Floats, Mask

_FARTHEST = 1e8  # standard values, whose squares must not overflow
_RIDGE = 1e-9  # of each band's variance, so that copies of a band can be solved for


def precision_of(covariance: Doubles) -> Doubles:
    spread = np.sqrt(covariance.diagonal())
    spread[spread == 0] = 1
    units = np.outer(spread, spread)
    return np.linalg.inv(covariance / units + _RIDGE * np.eye(len(spread))) / units


@dataclass(frozen=True)
class Predictor:
    """Works on *standard* values, in which what the other bands cannot tell of a band is about 1."""

    mean: Doubles  # (bands,), in the data's units
    unit: Doubles
    axes: Floats  # (components, bands)
    gap_model: GapModel

    @classmethod
    def of(cls, mean: Doubles, covariance: Doubles) -> Self:
        unit = precision_of(covariance).diagonal() ** -0.5
        variances, axes = principal_axes(covariance / np.outer(unit, unit))
        count = min(len(mean) - 1, MAX_COMPONENTS)
        rest = max(variances[count:].mean(), 0.1)
        variances, axes = variances[:count] / rest, axes[:count]
        return cls(mean, unit * rest**0.5, axes.astype(np.float32), GapModel.of(axes, variances, axes))

    def standard(self, bands: Sequence[Array], missing: Mask, xp: ArrayModule) -> Floats:
        """Zero where missing."""
        values = xp.empty(missing.shape, np.float32)
        for target, pixels, mean, unit in zip(values, bands, self.mean, self.unit, strict=True):
            centred = xp.subtract(pixels, float(mean), dtype=float)
            centred *= 1 / float(unit)
            target[...] = centred
        values[missing] = 0
        return values.clip(-_FARTHEST, _FARTHEST, out=values)

    def predict(self, values: Floats, gaps: Mask, ops: Kernels) -> Floats:
        """Each value as the pixel's other bands tell it, but for those in its gaps."""
        xp, model = ops.xp, self.gap_model
        known = values.copy()
        known[gaps] = 0
        components, predicted = ops.zeros(len(self.axes), *values.shape[1:]), ops.zeros(*values.shape)
        ops.add_mixture(self.axes, known, components)
        has_gaps = gaps.any((1, 2)).tolist()
        model.correct(
            components, [each if some else None for each, some in zip(gaps, has_gaps, strict=True)], ops
        )
        ops.add_mixture(
            (model.loadings * np.linalg.norm(model.loadings, axis=1)[:, None]).T, components, predicted
        )
        own = np.square(model.loadings).sum(0)[:, None, None]  # the weight of a value in what it predicts
        known -= predicted
        known *= xp.asarray(own / (1 - own))
        known[gaps] = 0
        predicted -= known
        return predicted

    @property
    def weights(self) -> Doubles:
        """(bands, bands): each standard value's part in each misfit."""
        loadings = self.gap_model.loadings.astype(float)
        precision = np.eye(len(self.mean)) - loadings.T @ loadings
        return precision / precision.diagonal()[:, None]
