"""The covariance of a sample of spectra, and its gaps filled so that every band and pixel can count in it."""

import numpy as np

from sparsenb.engine.spectral.gaps import GapModel
from sparsenb.kernels.cpu import ops
from sparsenb.learn.covariance import principal_axes
from sparsenb.support.array_types import Doubles, Floats, Mask

_IN_CACHE, _AT_ONCE = 2**18, 2**20  # values
_ENOUGH_PIXELS = 2**13  # to refine the model that fills the gaps
_MOST_ROUNDS, _SETTLED = 12, 0.1  # the change in the gaps, in sigmas, at which refining stops


def moments_of(spectra: Floats, precision: type = float) -> tuple[Floats, Doubles]:
    """The mean, as a column, and the covariance of (bands, pixels). Products are made in this `precision`."""
    mean: Floats | Doubles = spectra.mean(1, precision, keepdims=True)
    centred = (np.subtract(spectra[:, part], mean, dtype=precision) for part in _parts(spectra, _IN_CACHE))
    covariance: Doubles = sum((each @ each.T).astype(float) for each in centred) / spectra.shape[1]
    return mean.astype(np.float32), covariance


def _parts(spectra: Floats, values: int) -> list[slice]:
    step = max(values // len(spectra), 1)
    return [slice(start, start + step) for start in range(0, spectra.shape[1], step)]


def fill_gaps(spectra: Floats, missing: Mask, most_components: int) -> None:
    """In place, in (bands, pixels) with unit noise. The gaps start with any rough guess.

    Each gets what the pixel's other bands predict, and as much noise as they leave unexplained elsewhere.
    """
    present = 1 - missing.mean(1)
    is_full = 2 * present >= present.max()  # refining would hardly move the others from the guess
    some = np.random.default_rng(0).permutation(spectra.shape[1])[:_ENOUGH_PIXELS]
    model = _refined(spectra[:, some][is_full], missing[:, some][is_full], most_components)
    predictors = np.ones((len(model.axes) + 1, spectra.shape[1]), np.float32)
    for part in _parts(spectra, _AT_ONCE):
        spectra[is_full, part], predictors[1:, part] = model.fill(
            spectra[is_full, part], missing[is_full, part]
        )
    for band in np.flatnonzero(~is_full):
        gaps = missing[band]
        weights = np.linalg.lstsq(predictors[:, ~gaps].T.astype(float), spectra[band, ~gaps], None)[0]
        spectra[band, gaps] = weights.astype(np.float32) @ predictors[:, gaps]

    covariance, draws = moments_of(spectra)[1], np.random.default_rng(0)
    ridge = (1e-3 + 1e-13 * covariance.trace()) * np.eye(len(spectra))
    unexplained = 1 / np.linalg.inv(covariance + ridge).diagonal() / present
    for values, gaps, variance in zip(spectra, missing, unexplained, strict=True):
        values[gaps] += variance**0.5 * draws.standard_normal(np.count_nonzero(gaps), np.float32)


class _Filler:
    """Fills gaps from the leading principal components of some whole spectra."""

    def __init__(self, spectra: Floats, most_components: int) -> None:
        self._mean, covariance = moments_of(spectra)
        variances, axes = (each[:most_components] for each in principal_axes(covariance))
        self.axes, self._gap_model = axes.astype(np.float32), GapModel.of(axes, variances, axes)

    def fill(self, spectra: Floats, missing: Mask) -> tuple[Floats, Floats]:
        """The spectra with the likeliest values in their gaps, and their components."""
        model, components = self._gap_model, self.axes @ np.where(missing, 0, spectra - self._mean)
        model.correct(components, [gaps if gaps.any() else None for gaps in missing], ops)
        return np.where(
            missing, self._mean + model.loadings.T @ model.inward @ components, spectra
        ), components


def _refined(spectra: Floats, missing: Mask, most_components: int) -> _Filler:
    """Fit and fill in turn, until they agree."""
    for _ in range(_MOST_ROUNDS):
        filler, before = _Filler(spectra, most_components), spectra
        spectra, _ = filler.fill(before, missing)
        if np.square(spectra - before).sum() <= _SETTLED**2 * missing.sum():
            break
    return filler
