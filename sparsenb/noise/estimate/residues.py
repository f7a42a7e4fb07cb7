"""Cancels the scene with other views of it. Texture is shared and noise is not, so noise is what is left."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sparsenb.noise.estimate.sample import Sample
from sparsenb.support.array_types import Doubles, Mask
from sparsenb.support.blas import one_blas_thread

_FEWEST_PER_BAND, _ENOUGH_PER_BAND, _ENOUGH = 10, 40, 8000  # differences between neighbours
_KEPT_BY_PREDICTORS = 0.8  # of the fullest band's pixels
_COPY = 1e-9  # a band that leaves less of its detail unexplained is made from the others
_UNMIXING_STEPS = 12
MANY_BANDS = 20  # from so many on, the others explain all of a band but its noise
_NEIGHBOURS = 2  # on each side, in a cube. Resampling along the spectrum gives them a share of a band's noise


class Regression(NamedTuple):
    """A band's *residue* is what its regression on the others leaves: its noise, and some of theirs."""

    weights: Doubles  # (residues, bands): each band's part in each residue
    predicted: Mask  # (bands,): those that have a residue
    valid: Mask  # the pixels that all predicting bands have

    def residues(self, samples: Sequence[Sample], wanted: Iterable[int]) -> dict[int, Sample]:
        """Of the `wanted` bands that have one."""
        bands = [band for band in wanted if self.predicted[band]]
        if not bands:
            return {}
        centred = np.empty((len(samples), *self.valid.shape))
        for target, sample in zip(centred, samples, strict=True):
            np.subtract(sample.pixels, sample.quantile(0.5), out=target, dtype=float)
            if sample.missing is not None:
                target[sample.missing] = 0
        with one_blas_thread():
            residues = np.tensordot(self.weights[bands], centred, 1)
        return {
            band: _with_residue(samples[band], residue, self.valid)
            for band, residue in zip(bands, residues, strict=True)
        }


def own_shares(weights: Doubles, variances: Doubles) -> Doubles:
    """From the variance of each residue's noise, the share that is the band's own.

    Two bands that only predict each other cannot say whose noise it is. These multiplicative steps
    (Richardson and Lucy) then split it evenly, and never make a variance negative.
    """
    known = variances > 0
    mixing = weights[np.ix_(known, known)] ** 2 * variances[known] / variances[known, None]
    shares, totals = 1 / mixing.sum(1), mixing.sum(0)
    for _ in range(_UNMIXING_STEPS):  # einsum, since the bits of a BLAS product may follow the thread count
        shares *= np.einsum("rb,r->b", mixing, 1 / np.einsum("rb,b->r", mixing, shares)) / totals
    result = np.ones(len(variances))
    result[known] = shares.clip(max=1)
    return result


def against_next_plane(sample: Sample, following: Sample) -> Sample:
    residue = (sample.pixels.astype(float) - following.pixels) / 2**0.5
    return _with_residue(sample, residue, following.valid)


def _with_residue(sample: Sample, residue: Doubles, valid: Mask) -> Sample:
    missing = ~(valid & sample.valid)
    return replace(sample, missing=missing if missing.any() else None, residue=residue)


def against_other_bands(samples: Sequence[Sample]) -> Regression:
    """For bands on one grid. Those with many holes are predicted, but predict no other."""
    predictors, valid = _predictors(samples)
    weights, predicted = np.eye(len(samples)), np.zeros(len(samples), bool)
    has_pair = np.zeros_like(valid)
    has_pair[:, :-1, :-1] = valid[:, 1:, 1:] & valid[:, :-1, :-1]
    if len(samples) < 2 or np.count_nonzero(has_pair) < _FEWEST_PER_BAND * len(samples):
        return Regression(weights, predicted, valid)
    details, complete, scale = _details(samples, has_pair)
    others = sorted(set(range(len(samples))) - set(predictors))
    with one_blas_thread():
        details *= _calmness(details[predictors] if others else details)
        covariance = _covariance(details[predictors] if others else details)
        rows = _regressions(_inverse(covariance))
        weights[np.ix_(predictors, predictors)] = rows
        predicted[predictors] = (rows @ covariance * rows).sum(1) > _COPY
        for index in others:
            if complete[index].sum() >= _FEWEST_PER_BAND * len(predictors):
                row = _inverse(_covariance(details[[index, *predictors]][:, complete[index]]))[0]
                weights[index, predictors], predicted[index] = row[1:] / row[0], True
    return Regression(weights * (scale[:, None] / scale), predicted, valid)


def _predictors(samples: Sequence[Sample]) -> tuple[list[int], Mask]:
    """The fullest bands, and the pixels that they all have."""
    fullest, *others = sorted(range(len(samples)), key=lambda index: -len(samples[index].values))
    chosen, valid = [fullest], samples[fullest].valid
    for index in others:
        shared = valid if samples[index].missing is None else valid & samples[index].valid
        if np.count_nonzero(shared) >= _KEPT_BY_PREDICTORS * len(samples[fullest].values):
            chosen.append(index)
            valid = shared
    return sorted(chosen), valid


def _details(samples: Sequence[Sample], has_pair: Mask) -> tuple[Doubles, Mask, Doubles]:
    """Differences as (bands, pairs of pixels), over each band's scale; which it has; and those scales.

    A few bands can cancel only one thing, so they get diagonal neighbours: fine texture is what hides noise.
    A cube's can cancel everything, and pixels far apart show that most clearly.
    """
    here = np.flatnonzero(has_pair)
    here = here[:: len(here) // max(_ENOUGH_PER_BAND * len(samples), _ENOUGH) + 1].copy()
    there = here + has_pair.shape[2] + 1
    if len(samples) >= MANY_BANDS:
        there = np.roll(there, len(there) // 3)
    details = np.empty((len(samples), len(here)))
    complete, scale = np.ones(details.shape, bool), np.empty(len(samples))
    for band, (steps, sample) in enumerate(zip(details, samples, strict=True)):
        np.subtract(sample.pixels.take(here), sample.pixels.take(there), out=steps, dtype=float)
        if sample.missing is not None:
            complete[band] = sample.valid.take(here) & sample.valid.take(there)
            steps[~complete[band]] = 0
        scale[band] = (np.einsum("p,p->", steps, steps) / len(steps)) ** 0.5 or 1  # or the band is constant
        steps *= 1 / scale[band]
    return details, complete, scale


def _calmness(details: Doubles) -> Doubles:
    """A weight for each pair, so that a few clouds and edges do not decide the regression."""
    energy = np.einsum("bp,bp->p", details, details) / len(details)
    return np.sqrt(1 / (energy + np.quantile(energy, 0.75) + 1e-12))


def _covariance(details: Doubles) -> Doubles:
    return details @ details.T / details.shape[1]


def _inverse(covariance: Doubles) -> Doubles:
    return np.linalg.inv(covariance + 1e-12 * np.eye(len(covariance)))


def _regressions(precision: Doubles) -> Doubles:
    """Rows of weights that take from each band what the others predict, but for a cube's nearest bands."""
    count = len(precision)
    reach = _NEIGHBOURS if count >= MANY_BANDS else 0
    padded = np.eye(count + 2 * reach)  # with unrelated bands beyond both ends
    padded[reach : reach + count, reach : reach + count] = precision
    near = np.arange(count)[:, None] + np.arange(2 * reach + 1)
    factors = np.linalg.inv(padded[near[:, :, None], near[:, None]])[:, reach]
    return np.einsum("bn,bno->bo", factors, padded[near, reach : reach + count])
