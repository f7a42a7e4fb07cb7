"""Cancels the scene with other views of it. Texture is shared and noise is not, so noise is what is left."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from sparsenb.noise.estimate.sample import Sample
from sparsenb.support.array_types import Doubles, Integers, Mask

_FEWEST_PER_BAND, _ENOUGH_PER_BAND, _ENOUGH = 10, 60, 8000  # differences between neighbours
_KEPT_BY_PREDICTORS = 0.8  # of the fullest band's pixels
_COPY = 1e-9  # a band that leaves less of its detail unexplained is made from the others
_UNMIXING_STEPS = 12
MANY_BANDS = 20  # from so many on, the others explain all of a band but its noise
_NEIGHBOURS = 2  # on each side, in a cube. Resampling along the spectrum gives them a share of a band's noise


class Residues(NamedTuple):
    """Each band less its regression on the others, which leaves some of their noise beside its own."""

    samples: list[Sample | None]  # None where that cannot be had
    weights: Doubles  # (residues, bands): each band's part in each residue

    def own_shares(self, variances: Doubles) -> Doubles:
        """From the variance of each residue's noise, the share that is the band's own.

        Two bands that only predict each other cannot say whose noise it is. These multiplicative steps
        (Richardson and Lucy) then split it evenly, and never make a variance negative.
        """
        known = variances > 0
        mixing = self.weights[np.ix_(known, known)] ** 2 * variances[known] / variances[known, None]
        shares = 1 / mixing.sum(1)
        for _ in range(_UNMIXING_STEPS):
            shares *= (mixing / (mixing * shares).sum(1, keepdims=True)).sum(0) / mixing.sum(0)
        result = np.ones(len(variances))
        result[known] = shares.clip(max=1)
        return result


def against_next_plane(sample: Sample, following: Sample) -> Sample:
    residue = (sample.pixels.astype(float) - following.pixels) / 2**0.5
    return replace(sample, missing=~(sample.valid & following.valid), residue=residue)


def against_other_bands(samples: Sequence[Sample]) -> Residues:
    """For bands on one grid. Those with many holes are predicted, but predict no other."""
    found = Residues([None] * len(samples), np.eye(len(samples)))
    predictors, valid = _predictors(samples)
    usable = (valid[:, 1:, 1:] & valid[:, :-1, :-1]).sum()
    if len(samples) < 2 or usable < _FEWEST_PER_BAND * len(samples):
        return found
    details, complete = _details(samples, valid)
    scale = np.sqrt(np.mean(details**2, 1))
    scale[scale == 0] = 1  # a constant band
    details /= scale[:, None]
    with threadpool_limits(1, "blas"):  # a threaded product's bits follow the thread count
        details *= _calmness(details[predictors])
        rows = _regressions(_precision(details[predictors]))
        found.weights[np.ix_(predictors, predictors)] = rows
        predicted = np.zeros(len(samples), bool)
        predicted[predictors] = np.mean((rows @ details[predictors]) ** 2, 1) > _COPY
        for index in sorted(set(range(len(samples))) - set(predictors)):
            if complete[index].sum() >= _FEWEST_PER_BAND * len(predictors):
                row = _precision(details[[index, *predictors]][:, complete[index]])[0]
                found.weights[index, predictors], predicted[index] = row[1:] / row[0], True
        found.weights[...] *= scale[:, None] / scale
        centred = np.array([np.where(s.valid, s.pixels - s.quantile(0.5), 0).ravel() for s in samples], float)
        left = (found.weights @ centred).reshape(-1, *valid.shape)
    for index in np.flatnonzero(predicted).tolist():
        missing = ~(valid & samples[index].valid)
        found.samples[index] = replace(
            samples[index], missing=missing if missing.any() else None, residue=left[index]
        )
    return found


def _predictors(samples: Sequence[Sample]) -> tuple[list[int], Mask]:
    """The fullest bands, and the pixels that they all have."""
    fullest, *others = sorted(range(len(samples)), key=lambda index: -len(samples[index].values))
    chosen, valid = [fullest], samples[fullest].valid
    for index in others:
        shared = valid & samples[index].valid
        if np.count_nonzero(shared) >= _KEPT_BY_PREDICTORS * len(samples[fullest].values):
            chosen.append(index)
            valid = shared
    return sorted(chosen), valid


def _details(samples: Sequence[Sample], valid: Mask) -> tuple[Doubles, Mask]:
    """Differences as (bands, pairs of pixels), and which of them each band has.

    A few bands can cancel only one thing, so they get diagonal neighbours: fine texture is what hides noise.
    A cube's can cancel everything, and pixels far apart show that most clearly.
    """
    window, y, x = np.nonzero(valid[:, 1:, 1:] & valid[:, :-1, :-1])
    spread = np.s_[:: len(y) // max(_ENOUGH_PER_BAND * len(samples), _ENOUGH) + 1]
    here = window[spread], y[spread], x[spread]
    there: tuple[Integers, ...] = window[spread], y[spread] + 1, x[spread] + 1
    if len(samples) >= MANY_BANDS:
        there = tuple(np.roll(places, len(places) // 3) for places in there)
    complete = np.array([sample.valid[here] & sample.valid[there] for sample in samples])
    steps = np.array(
        [np.subtract(sample.pixels[here], sample.pixels[there], dtype=float) for sample in samples]
    )
    return np.where(complete, steps, 0), complete


def _calmness(details: Doubles) -> Doubles:
    """A weight for each pair, so that a few clouds and edges do not decide the regression."""
    energy = np.mean(details**2, 0)
    return np.sqrt(1 / (energy + np.quantile(energy, 0.75) + 1e-12))


def _precision(details: Doubles) -> Doubles:
    return np.linalg.inv(details @ details.T / details.shape[1] + 1e-12 * np.eye(len(details)))


def _regressions(precision: Doubles) -> Doubles:
    """Rows of weights that take from each band what the others predict, but for a cube's nearest bands."""
    reach = _NEIGHBOURS if len(precision) >= MANY_BANDS else 0
    rows = np.empty_like(precision)
    for band in range(len(precision)):
        near = slice(max(band - reach, 0), band + reach + 1)
        rows[band] = np.linalg.inv(precision[near, near])[band - near.start] @ precision[near]
    return rows
