"""Which faults one predictor reveals beyond doubt, in the squares of a sample."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sparsenb.engine.spectral.faults import outliers
from sparsenb.engine.spectral.faults.examining import Findings, count_along, examine, less_line_means
from sparsenb.engine.spectral.faults.line_errors import LineErrors
from sparsenb.engine.spectral.faults.model import AXES, BandFaults, Lines
from sparsenb.engine.spectral.faults.prediction import Predictor
from sparsenb.kernels.cpu import ops
from sparsenb.support.array_types import Array, Floats, Mask

_LAG = 3  # pixels, over which noise is no longer shared
_FEWEST_PLAIN = 8
_SPILL = 0.04  # the share of a peak that its neighbours get on average, if it has passed through optics
_CROWDED = 0.02  # the share of far neighbours, beyond twice the band's own, that shows a cause in the scene
_LOUDEST_PAIRS = 0.995, 1.8  # a quantile of the lesser of two sizes, and its value in unit noise


class Square(NamedTuple):
    """Of the sample."""

    pixels: Floats  # scaled, and 0 where missing
    missing: Mask
    gaps: Mask  # those, and the pixels that are known to be faulty
    filled: Floats  # with likely values in the gaps


def faults_revealed(
    bands: tuple[int, ...], predictor: Predictor, squares: Sequence[Square]
) -> tuple[BandFaults, list[Findings]]:
    """Also all that is suspected in each square."""
    values = [predictor.standard(list(square.pixels), square.missing, np) for square in squares]
    suspicious = _suspicions(bands, predictor, values, squares)
    findings = [
        examine(suspicious, each, square.missing, ops) for each, square in zip(values, squares, strict=True)
    ]
    seen = list(zip(values, findings, (~square.missing for square in squares), strict=True))
    lines = {
        along: each._replace(dead=np.any([_has_dead_lines(*square, along) for square in seen], 0))
        for along, each in suspicious.lines.items()
    }
    impulses = _has_impulses(findings, [~square.missing for square in squares])
    # Where the bands tell little of each other, lone values may be all the light there is.
    is_cube = np.median(suspicious.contrasts / suspicious.sigmas) > 1
    return replace(suspicious, lines=lines, impulses=impulses & is_cube), findings


def _suspicions(
    bands: tuple[int, ...], predictor: Predictor, values: Sequence[Floats], squares: Sequence[Square]
) -> BandFaults:
    """The stripes, and the bands that are worth examining for dead lines and impulses."""
    counted, valid = [~square.gaps for square in squares], [~square.missing for square in squares]
    predicted = [predictor.predict(each, ~ok, ops) for each, ok in zip(values, counted, strict=True)]
    misfits = list(map(np.subtract, values, predicted))
    sigmas = _sigmas_of(misfits, counted)
    for misfit, ok in zip(misfits, valid, strict=True):
        misfit *= ok / sigmas[:, None, None]
    contrasts = np.sqrt(mean_over(list(map(np.square, predicted)), counted)).clip(1e-3)
    mixing, lines = predictor.weights * sigmas / sigmas[:, None], {}
    scenes, ones = (
        [each / contrasts[:, None, None] for each in predicted],
        [ok.astype(np.float32) for ok in counted],
    )
    are_far = [abs(misfit) > outliers.FAR for misfit in misfits]
    for along in AXES:
        shapes = [less_line_means(*pair, along)[1] for pair in zip(scenes, counted, strict=True)]
        offsets, gains = (LineErrors.measured(misfits, each, along, mixing) for each in (ones, shapes))
        far_lines = [
            (count_along(far, along) > count_along(ok, along) // 3).any((1, 2))
            for far, ok in zip(are_far, valid, strict=True)
        ]
        lines[along] = Lines(offsets, gains, np.any(far_lines, 0))
    repeats = np.concatenate([outliers.repeats_in(square.pixels, square.missing, 1) for square in squares], 1)
    impulses = (mean_over(are_far, valid) >= outliers.FEWEST_IMPULSES) & ~outliers.is_discrete(repeats)
    return BandFaults(bands, predictor, sigmas, contrasts, lines, impulses)


def mean_over(values: Sequence[Floats | Mask], counted: Sequence[Mask]) -> Floats:
    """Each band's, over all squares."""
    totals = sum(_totals(each * ok) for each, ok in zip(values, counted, strict=True))
    return (totals / np.maximum(sum(map(_totals, counted)), 1)).astype(np.float32)


def _totals(values: Floats | Mask) -> Array:
    return np.array(list(map(np.count_nonzero, values))) if values.dtype == bool else values.sum((1, 2))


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
    dead = findings.broken.dead[along]
    has_dead, bands = outliers.stuck_in(values, ~valid, along, np).any((1, 2)), dead.any((1, 2))
    own, scene = (
        less_line_means(each[bands], valid[bands], along)[1] for each in (values, findings.predicted)
    )
    energy, shared, size = (
        (a * b).sum(along, keepdims=True) for a, b in ((scene, scene), (scene, own), (own, own))
    )
    ignores_scene = (2 * shared < energy) & (size < energy)
    has_dead[bands] |= (dead[bands] & ignores_scene).any((1, 2))
    return has_dead


def _has_impulses(findings: Sequence[Findings], counted: Sequence[Mask]) -> Mask:
    """For each band. Impulses are far beyond its loudest noise, alone, and scattered whatever the scene."""
    count, parts = len(counted[0]), []
    for each in findings:
        places = outliers.places_of(each.broken.impulses, np)
        around = outliers.neighbours_of(each.misfit, places, outliers.PIXELS_AROUND, np)
        parts.append((places[0], each.misfit[places], around))
    bands, peaks, around = (np.concatenate(each, -1) for each in zip(*parts, strict=True))
    likeness = np.sort(abs(around / peaks), 0)[-2]  # a pixel of a thin line has two like neighbours
    is_plain = (abs(peaks) > outliers.PLAIN * _loudest_sigmas(findings)[bands]) & (likeness < 1 / 4)
    plain, alone = (np.bincount(bands, chosen, count) for chosen in (is_plain, likeness < 1 / 2))
    fewest = outliers.FEWEST_IMPULSES * sum(map(_totals, counted))
    are_many = plain >= np.maximum(np.maximum(fewest, outliers.PLAIN_SHARE * alone), _FEWEST_PLAIN)

    are_spots = np.bincount(bands, (around / peaks)[1:-1].mean(0) * is_plain, count) > _SPILL * plain
    far_share = mean_over([abs(each.misfit) > outliers.FAR for each in findings], counted)
    far_around = np.bincount(bands, (abs(around) > outliers.FAR).mean(0), count) / np.bincount(
        bands, None, count
    ).clip(1)
    return are_many & ~are_spots & (far_around < 2 * far_share + _CROWDED)


def _loudest_sigmas(findings: Sequence[Findings]) -> Floats:
    """The lesser of two neighbours shows where noise is loud, and does not show missed impulses."""
    rest = (np.where(each.broken.pixels, 0, abs(each.misfit))[:, ::2] for each in findings)
    pairs = np.concatenate(
        [np.minimum(each[..., 1:], each[..., :-1]).reshape(len(each), -1) for each in rest], 1
    )
    share, of_unit_noise = _LOUDEST_PAIRS
    return (np.sort(pairs, 1)[:, int(share * pairs.shape[1])] / of_unit_noise).clip(1)
