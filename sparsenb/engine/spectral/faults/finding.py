"""Finds which bands of a sample have faults. The faults and the model of the spectra are fitted in turn."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from sparsenb.engine.spectral.completion import moments_of
from sparsenb.engine.spectral.faults import outliers
from sparsenb.engine.spectral.faults.line_errors import LineErrors
from sparsenb.engine.spectral.faults.model import (
    AXES,
    FEWEST_BANDS,
    BandFaults,
    Findings,
    Lines,
    scene_along,
    squares_of,
    stuck_in,
)
from sparsenb.engine.spectral.faults.prediction import Predictor
from sparsenb.engine.spectral.faults.screening import may_have_faults, without_line_means
from sparsenb.kernels.cpu import ops
from sparsenb.noise.estimate.sample import Sample
from sparsenb.support.array_types import Doubles, Floats, Mask

_ROUNDS = 4
_PIXELS_PER_BAND = 5  # that the sample needs
_MOST_VALUES = 2**22  # that are searched
# A striped band helps as if its stripes were noise of so many times their variance, since no mean along a
# line lessens them. The second is for one whose place sound bands can take.
_DISTRUST, _MOST_DISTRUST = 4, 200
_LAG = 3  # pixels, over which noise is no longer shared
_PLAIN_IMPULSES, _FEWEST_PLAIN = 0.3, 8  # the share that is twice as large as needed, unlike any noise's tail


class _Square(NamedTuple):
    """Of the sample."""

    pixels: Floats  # scaled, and 0 where missing
    missing: Mask
    gaps: Mask  # those, and the pixels that are known to be faulty
    filled: Floats  # with likely values in the gaps


def find_faults(samples: Mapping[int, Sample]) -> BandFaults | None:
    """Among the samples of one channel, by their `S` index."""
    fullest = max((len(sample.values) for sample in samples.values()), default=0)
    samples = {band: sample for band, sample in samples.items() if 2 * len(sample.values) > fullest}
    if len(samples) < FEWEST_BANDS or fullest < _PIXELS_PER_BAND * len(samples):
        return None
    missing = np.array([~sample.valid for sample in samples.values()])
    if min(missing.shape[2:]) <= 2 * _LAG + 1:
        return None
    values, origins, units = _scaled(list(samples.values()))
    with threadpool_limits(1, "blas"):  # a threaded product's bits follow the thread count
        faults = (
            _search(tuple(samples), _squares(values, missing)) if may_have_faults(values, missing) else None
        )
    if faults is None:
        return None
    found = faults.predictor
    return replace(
        faults, predictor=replace(found, mean=origins + units * found.mean, unit=units * found.unit)
    )


def _scaled(samples: Sequence[Sample]) -> tuple[Floats, Doubles, Doubles]:
    """(bands, windows, Y, X) values that float32 holds well, with each band's origin and unit."""
    few = np.sort(
        [each.values[np.linspace(0, len(each.values) - 1, 32).astype(int)] for each in samples]
    ).astype(float)
    origins, units = few[:, 16], 2.0 ** np.frexp(few[:, 28] - few[:, 3])[1]
    values = np.empty((len(samples), *samples[0].pixels.shape), np.float32)
    for target, sample, origin, unit in zip(values, samples, origins, units, strict=True):
        target[...] = ((sample.pixels - origin) / unit).clip(-1e6, 1e6)
        if sample.missing is not None:
            target[sample.missing] = 0
    return values, origins, units


def _squares(values: Floats, missing: Mask) -> list[_Square]:
    """As many as can be afforded, spread over those that hold data, and first those with stuck lines."""
    plain, with_stuck = [], []
    for window in range(values.shape[1]):
        for place in squares_of(values.shape[2:]):
            pixels, holes = values[:, window, *place], missing[:, window, *place]
            if holes.mean() < 0.9:
                stuck = stuck_in(pixels, holes, 1, True, np) | stuck_in(pixels, holes, 2, True, np)
                filled = without_line_means(pixels * ~stuck, ~(holes | stuck))
                (with_stuck if stuck.any() else plain).append(_Square(pixels, holes, holes | stuck, filled))
    squares = with_stuck + [plain[at] for at in np.random.default_rng(0).permutation(len(plain))]
    return squares[: max(_MOST_VALUES // squares[0].pixels.size, 2)] if squares else []


def _search(bands: tuple[int, ...], squares: list[_Square]) -> BandFaults | None:
    """The first round's spectra lack their lines' means, so that stripes which bands share show too."""
    used = [2 * square.missing.sum(0) < len(bands) for square in squares]
    if sum(map(np.count_nonzero, used)) < _PIXELS_PER_BAND * len(bands):
        return None
    faults, distrust, draws = None, np.zeros(len(bands)), np.random.default_rng(0)
    mean = sum((each.pixels * ~each.gaps).sum((1, 2)) for each in squares) / sum(
        (~each.gaps).sum((1, 2)) for each in squares
    ).clip(1)
    for done in range(_ROUNDS):
        spectra = np.concatenate(
            [square.filled[:, there] for square, there in zip(squares, used, strict=True)], 1
        )
        centre, covariance = moments_of(spectra)
        predictor = Predictor.of(mean if faults is None else centre[:, 0], covariance + np.diag(distrust))
        faults, findings = _fitted(bands, predictor, squares)
        if not any(map(faults.kinds_in, bands)):
            return None
        distrust = _distrust_of(faults)
        squares = [
            _refilled(*pair, faults, draws, bool(done)) for pair in zip(squares, findings, strict=True)
        ]
    return faults


def _fitted(
    bands: tuple[int, ...], predictor: Predictor, squares: Sequence[_Square]
) -> tuple[BandFaults, list[Findings]]:
    """The faults that this predictor reveals beyond doubt, and all that it suspects in each square."""
    values = [predictor.standard(list(square.pixels), square.missing, np) for square in squares]
    counted = [~square.gaps for square in squares]
    predicted = [
        predictor.predict(each, square.gaps, ops) for each, square in zip(values, squares, strict=True)
    ]
    misfits = list(map(np.subtract, values, predicted))
    sigmas = _sigmas_of(misfits, counted)
    energy = sum(np.square(each * ok).sum((1, 2)) for each, ok in zip(predicted, counted, strict=True))
    contrasts = np.sqrt(energy / sum(ok.sum((1, 2)) for ok in counted).clip(1), dtype=np.float32).clip(1e-3)
    misfits = [each / sigmas[:, None, None] for each in misfits]
    mixing = predictor.weights * sigmas / sigmas[:, None]
    suspects = ~np.any(
        [outliers.is_discrete(outliers.repeats_in(each.pixels, each.missing, 1)) for each in squares], 0
    )

    lines = {}
    for along in AXES:
        scenes = [
            scene_along(each / contrasts[:, None, None], ok, along)[1] * ok
            for each, ok in zip(predicted, counted, strict=True)
        ]
        offsets = LineErrors.measured(misfits, [ok.astype(np.float32) for ok in counted], along, mixing)
        lines[along] = Lines(offsets, LineErrors.measured(misfits, scenes, along, mixing), suspects)
    suspicious = BandFaults(bands, predictor, sigmas, contrasts, lines, suspects)
    findings = [
        suspicious.examine(each, square.missing, ops) for each, square in zip(values, squares, strict=True)
    ]
    for along in AXES:
        dead = [
            _has_dead_lines(each, found, ~square.missing, along)
            for each, found, square in zip(values, findings, squares, strict=True)
        ]
        lines[along] = lines[along]._replace(dead=suspects & np.any(dead, 0))
    return replace(suspicious, lines=lines, impulses=_has_impulses(findings, counted)), findings


def _sigmas_of(misfits: Sequence[Floats], counted: Sequence[Mask]) -> Floats:
    """From differences along both axes, which cancel stripes. A band that the others give exactly has 1."""
    near, far = np.s_[:-_LAG:2], np.s_[_LAG::2]
    sizes, valid = [], []
    for misfit, ok in zip(misfits, counted, strict=True):
        down, both = misfit[:, near] - misfit[:, far], ok[:, near] & ok[:, far]
        sizes.append(abs(down[..., near] - down[..., far]).reshape(len(ok), -1) / 2)
        valid.append((both[..., near] & both[..., far]).reshape(len(ok), -1))
    there = np.concatenate(valid, 1)
    ordered = np.sort(np.where(there, np.concatenate(sizes, 1), np.inf), 1)
    sigmas = ordered[np.arange(len(there)), there.sum(1) // 2] / np.float32(outliers.MEDIAN_SIZE)
    return np.where(np.isfinite(sigmas) & (sigmas > 1e-4), sigmas, np.float32(1))


def _has_dead_lines(values: Floats, findings: Findings, valid: Mask, along: int) -> Mask:
    """For each band. A line that is only brighter or darker than it should be still follows the scene."""
    own, scene = (scene_along(each, valid, along)[1] * valid for each in (values, findings.predicted))
    energy, shared, size = (
        (a * b).sum(along, keepdims=True) for a, b in ((scene, scene), (scene, own), (own, own))
    )
    ignores_scene = (2 * shared < energy) & (size < energy)
    is_stuck = stuck_in(values, ~valid, along, True, np)
    return (findings.dead[along] & ignores_scene | is_stuck).any((1, 2))


def _has_impulses(findings: Sequence[Findings], counted: Sequence[Mask]) -> Mask:
    """For each band. Only those count that have no like neighbour, as the pixels of a thin line have."""
    bands = len(counted[0])
    found, plain = np.zeros(bands), np.zeros(bands)
    for each in findings:
        sizes, places = abs(each.misfit), np.nonzero(each.impulses)
        second = outliers.neighbours_of(sizes, places, outliers.PIXELS_AROUND, np)[-2]
        alone = sizes[places] > 2 * second
        is_plain = sizes[places] > 2 * outliers.FAR * np.maximum(second / 2, 1)
        found += np.bincount(places[0], alone, bands)
        plain += np.bincount(places[0], is_plain, bands)
    pixels = sum(ok.sum((1, 2)) for ok in counted)
    return plain >= np.maximum(
        np.maximum(outliers.FEWEST_IMPULSES * pixels, _PLAIN_IMPULSES * found), _FEWEST_PLAIN
    )


def _distrust_of(faults: BandFaults) -> Doubles:
    """The variance of the noise that each band is taken to have beyond its own, when it predicts others."""
    stripes = sum(each.variances * each.own_shares for lines in faults.lines.values() for each in lines[:2])
    worse_than_most = (stripes / (np.median(stripes) + 0.01)).clip(1, _MOST_DISTRUST / _DISTRUST)
    return (_DISTRUST * worse_than_most * stripes + faults.impulses) * (
        faults.sigmas * faults.predictor.unit
    ) ** 2


def _refilled(
    square: _Square, findings: Findings, faults: BandFaults, draws: np.random.Generator, destripe: bool
) -> _Square:
    gaps = square.missing | findings.impulses & faults.impulses[:, None, None]
    for along, lines in faults.lines.items():
        gaps = gaps | findings.dead[along] & lines.dead[:, None, None]
    filled, bands, predictor = square.pixels.copy(), np.nonzero(gaps)[0], faults.predictor
    for offset, gain in findings.errors.values() if destripe else ():
        filled -= (offset + gain * findings.predicted) * predictor.unit[:, None, None].astype(np.float32)
    likely = findings.predicted[gaps] + faults.sigmas[bands] * draws.standard_normal(len(bands))
    filled[gaps] = predictor.mean[bands] + predictor.unit[bands] * likely
    return square._replace(gaps=gaps, filled=filled)
