"""Finds which bands of a sample have faults. The faults and the model of the spectra are fitted in turn."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from sparsenb.engine.spectral.completion import moments_of
from sparsenb.engine.spectral.faults import outliers
from sparsenb.engine.spectral.faults.examining import Findings, less_line_means
from sparsenb.engine.spectral.faults.model import AXES, FEWEST_BANDS, BandFaults, squares_of
from sparsenb.engine.spectral.faults.prediction import Predictor
from sparsenb.engine.spectral.faults.screening import may_have_faults
from sparsenb.engine.spectral.faults.verdicts import Square, faults_revealed, mean_over
from sparsenb.noise.estimate.sample import Sample
from sparsenb.noise.estimate.scaled import Scaled
from sparsenb.support.array_types import Doubles, Floats, Mask
from sparsenb.support.blas import one_blas_thread

_ROUNDS = 4
_PIXELS_PER_BAND = 5  # that the sample needs
_MOST_VALUES = 2**21  # that are searched
# A striped band helps as if its stripes were noise of so many times their variance, since no mean along a
# line lessens them. The second is for one whose place sound bands can take.
_DISTRUST, _MOST_DISTRUST = 4, 200
_NARROWEST = 8  # pixels


def find_faults(samples: Mapping[int, Sample]) -> BandFaults | None:
    """Among the samples of one channel, by their `S` index."""
    fullest = max((len(sample.values) for sample in samples.values()), default=0)
    samples = {band: sample for band, sample in samples.items() if 2 * len(sample.values) > fullest}
    if len(samples) < FEWEST_BANDS or fullest < _PIXELS_PER_BAND * len(samples):
        return None
    compared = list(samples.values())
    if min(compared[0].pixels.shape[1:]) < _NARROWEST:
        return None
    with one_blas_thread():
        if not may_have_faults(compared):
            return None
        values, missing, origins, units = Scaled.of(compared)
        faults = _search(tuple(samples), _squares(values, missing))
    if faults is None:
        return None
    scaled = faults.predictor
    in_data_units = replace(scaled, mean=origins + units * scaled.mean, unit=units * scaled.unit)
    return replace(faults, predictor=in_data_units)


def _squares(values: Floats, missing: Mask) -> list[Square]:
    """As many as can be afforded, spread over those that hold data, and first those with stuck lines."""
    squares = []
    for window, holes_in_window in zip(values.swapaxes(0, 1), missing.swapaxes(0, 1), strict=True):
        for rows, columns in squares_of(values.shape[2:]):
            pixels, holes = window[:, rows, columns], holes_in_window[:, rows, columns]
            if holes.mean() < 0.9:
                gaps = (
                    holes | outliers.stuck_in(pixels, holes, 1, np) | outliers.stuck_in(pixels, holes, 2, np)
                )
                squares.append(Square(pixels, holes, gaps, _without_line_means(pixels, ~gaps)))
    squares = [squares[at] for at in np.random.default_rng(0).permutation(len(squares))]
    squares.sort(key=lambda square: np.array_equal(square.gaps, square.missing))
    return squares[: max(_MOST_VALUES // squares[0].pixels.size, 2)] if squares else []


def _without_line_means(values: Floats, counted: Mask) -> Floats:
    for along in AXES:
        values = less_line_means(values, counted, along)[1]
    return values


def _search(bands: tuple[int, ...], squares: list[Square]) -> BandFaults | None:
    """The first round's spectra lack their lines' means, so that stripes which bands share show too."""
    used = [2 * square.missing.sum(0) < len(bands) for square in squares]
    if sum(map(np.count_nonzero, used)) < _PIXELS_PER_BAND * len(bands):
        return None
    first_mean = mean_over([square.pixels for square in squares], [~square.gaps for square in squares])
    faults, distrust, draws = None, np.zeros(len(bands)), np.random.default_rng(0)
    for done in range(_ROUNDS):
        spectra = [
            square.filled.reshape(len(bands), -1).compress(there.ravel(), 1)
            for square, there in zip(squares, used, strict=True)
        ]
        mean, covariance = moments_of(np.concatenate(spectra, 1))
        predictor = Predictor.of(
            (mean[:, 0] if done else first_mean).astype(float), covariance + np.diag(distrust)
        )
        before, (faults, findings) = faults, faults_revealed(bands, predictor, squares)
        if not any(map(faults.kinds_in, bands)):
            return None
        if before and _is_settled(before, faults):
            break
        distrust = _distrust_of(faults)
        # Until the predictor has seen the lines' means once, it would take a road or a fringe for stripes.
        squares = [
            _refilled(*pair, faults, draws, destripe=done > 0) for pair in zip(squares, findings, strict=True)
        ]
    return faults


def _is_settled(before: BandFaults, after: BandFaults) -> bool:
    """Whether two rounds predict equally well, and any stripes are too faint to have misled them."""
    old, new = (each.sigmas * each.predictor.unit for each in (before, after))
    return bool(_stripe_variances(after).max() < 1) and np.allclose(old, new, 0.1, 0)


def _stripe_variances(faults: BandFaults) -> Floats:
    errors = [each for lines in faults.lines.values() for each in (lines.offsets, lines.gains)]
    return np.sum([each.variances * each.own_shares for each in errors], 0)


def _distrust_of(faults: BandFaults) -> Doubles:
    """The variance of the noise that each band is taken to have beyond its own, when it predicts others."""
    stripes = _stripe_variances(faults)
    worse_than_most = (stripes / (np.median(stripes) + 0.01)).clip(1, _MOST_DISTRUST / _DISTRUST)
    noise = (faults.sigmas * faults.predictor.unit) ** 2
    return noise * (_DISTRUST * worse_than_most * stripes + faults.impulses)


def _refilled(
    square: Square, findings: Findings, faults: BandFaults, draws: np.random.Generator, destripe: bool
) -> Square:
    gaps = square.missing | findings.broken.impulses & faults.impulses[:, None, None]
    for along, lines in faults.lines.items():
        gaps = gaps | findings.broken.dead[along] & lines.dead[:, None, None]
    filled, bands, predictor = square.pixels.copy(), outliers.places_of(gaps, np)[0], faults.predictor
    for offset, gain in findings.errors.values() if destripe else ():
        filled -= (offset + gain * findings.predicted) * predictor.unit[:, None, None].astype(np.float32)
    likely = findings.predicted[gaps] + faults.sigmas[bands] * draws.standard_normal(len(bands))
    filled[gaps] = predictor.mean[bands] + predictor.unit[bands] * likely
    return square._replace(gaps=gaps, filled=filled)
