"""Fills the gaps in a sample of spectra, so that every band and pixel can count in their covariance."""

import numpy as np

from sparsenb.engine.spectral.gaps import GapModel
from sparsenb.kernels.cpu import ops
from sparsenb.learn.covariance import principal_axes
from sparsenb.support.array_types import Doubles, Floats, Mask

_MOST_ROUNDS, _SETTLED = 12, 0.1  # the change in the gaps, in sigmas, at which refining stops


def covariance_of(centred: Floats) -> Doubles:
    precise = centred.astype(float)
    return precise @ precise.T / centred.shape[1]


def fill_gaps(spectra: Floats, missing: Mask, most_components: int) -> None:
    """In place, in (bands, pixels) with unit noise. The gaps start with any rough guess.

    Each gets what the pixel's other bands predict, and as much noise as they leave unexplained elsewhere.
    """
    present = 1 - missing.mean(1)
    sparse = 2 * present < present.max()  # refining would hardly move these from the guess
    spectra[~sparse], components = _refined(spectra[~sparse], missing[~sparse], most_components)
    predictors = np.vstack([components, np.ones(components.shape[1])])
    for band, gaps in zip(np.flatnonzero(sparse), missing[sparse], strict=True):
        weights = np.linalg.lstsq(predictors[:, ~gaps].T, spectra[band, ~gaps], None)[0]
        spectra[band, gaps] = weights @ predictors[:, gaps]

    covariance = covariance_of(spectra - spectra.mean(1, keepdims=True))
    ridge = (1e-3 + 1e-13 * covariance.trace()) * np.eye(len(spectra))
    unexplained = 1 / np.linalg.inv(covariance + ridge).diagonal() / present
    draws = np.random.default_rng(0)
    for values, gaps, variance in zip(spectra, missing, unexplained, strict=True):
        values[gaps] += variance**0.5 * draws.standard_normal(np.count_nonzero(gaps), np.float32)


def _refined(spectra: Floats, missing: Mask, most_components: int) -> tuple[Floats, Floats]:
    """The spectra and their leading components, once fitting those and filling the gaps from them agree."""
    lacking = missing.any(0)
    gaps = missing[:, lacking]
    for _ in range(_MOST_ROUNDS):
        mean = spectra.mean(1, keepdims=True)
        variances, axes = (each[:most_components] for each in principal_axes(covariance_of(spectra - mean)))
        model, before = GapModel.of(axes, variances, axes), spectra[:, lacking]
        components = axes.astype(np.float32) @ np.where(gaps, 0, before - mean)
        model.correct(components, [each if each.any() else None for each in gaps], ops)
        likeliest = mean + model.loadings.T @ model.inward @ components
        spectra[:, lacking] = after = np.where(gaps, likeliest, before)
        if np.square(after - before).sum() <= _SETTLED**2 * gaps.sum():
            break
    return spectra, axes @ (spectra - mean)
