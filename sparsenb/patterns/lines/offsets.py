"""Estimates each column's offset from the rows around it.

At each Haar scale across the columns, a run of strips shares one detail of the offsets, and each strip adds
its own scene and noise. The strips are averaged with weights that favour flat places, and the mean is shrunk
as a Wiener filter would. So offsets are found up to a period of about 100 px, if some rows are flat that far.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparsenb.kernels import Kernels
from sparsenb.kernels.cells import CELL
from sparsenb.patterns.lines.haar import box_sums, details_of, profile_of
from sparsenb.patterns.lines.scene import edges_and_roads_in, fringes_in, total
from sparsenb.patterns.lines.strips import Strips
from sparsenb.support.array_types import ArrayModule, Floats, Integers

_RUN, _SPACING = 24, 4  # strips: in a run, and from one run to the next
_BLEND = np.array([0, 0.25, 0.75, 1], np.float32)  # the later run's share in each strip between two
REACH = CELL * (_RUN // 2 + 2)  # along the columns. Across them, the widths below come to no more
_SCALES, _FINE_SCALES = 6, 4
_MARGIN = 2 ** (_SCALES - 1)  # how far the means spread beyond a plane's edge
_CHANCE = 1.5  # times the noise, which a few columns of a flat strip may stray by
_TOO_LOUD = 8  # times the energy that offsets and noise would give
_SPARED = 4  # times their energy, since a sketch of edges and roads falls short of them
_MEDIAN_JITTER = 0.25  # the energy that offsets alone may give the edges' details
_CHECK_WIDTH, _SURELY_OTHER = 32, 4.5  # columns; standard errors
_MOST_SHARE = 4
_TINY = np.float32(1e-12)


class _Mean(NamedTuple):
    """Of one scale's details over each run, as (runs, X)."""

    detail: Floats
    precision: Floats


def column_offsets(strips: Strips, top: int, left: int, spared: Sequence[float], ops: Kernels) -> Floats:
    """One for each strip and column, with none at the `spared` frequencies.

    `top` and `left` are the global Y and X of the first pixel.
    """
    xp, (planes, count, _) = ops.xp, strips.values.shape
    coarse, scales = strips.with_margin(_MARGIN, xp), []
    for scale in range(_SCALES):
        coarse, details = coarse.split(2**scale, xp)
        scales.append(details)

    # Runs are centred on the image's own grid, and each strip lies between two of them.
    earlier, place = np.divmod(np.arange(count) + top // CELL % _SPACING, _SPACING)
    centres = np.arange(earlier[-1] + 2) * _SPACING - place[0]
    members = np.arange(-_RUN // 2, _RUN // 2)[:, None] + np.tile(centres, planes)
    plane = np.arange(planes).repeat(len(centres))
    at_once = max(ops.SLAB_PIXELS // (_RUN * coarse.values.shape[2]), 1)
    groups = [
        _means_over(scales, plane[at : at + at_once], members[:, at : at + at_once], ops)
        for at in range(0, len(plane), at_once)
    ]
    means = [_Mean(*map(xp.concatenate, zip(*parts, strict=True))) for parts in zip(*groups, strict=True)]

    def for_strips(of_runs: Floats) -> Floats:
        of_runs, share = of_runs.reshape(planes, len(centres), -1), xp.asarray(_BLEND[place, None])
        return of_runs[:, xp.asarray(earlier)] * (1 - share) + of_runs[:, xp.asarray(earlier + 1)] * share

    of_offsets = _details_of_offsets(means, left - _MARGIN, spared, ops)
    offsets = for_strips(profile_of(of_offsets, xp)) * _share_shown(scales[0], for_strips(of_offsets[0]), xp)
    return offsets[..., _MARGIN:-_MARGIN] * (strips.noise < np.inf)


def _means_over(scales: Sequence[Strips], plane: Integers, members: Integers, ops: Kernels) -> list[_Mean]:
    """A strip counts less by how far it strays from the others, at this scale and at the finer one before."""
    xp, count = ops.xp, scales[0].values.shape[1]
    chosen = xp.asarray(plane), xp.asarray(members.clip(0, count - 1))
    absent = xp.asarray(np.where((members < 0) | (members >= count), np.inf, 0)[..., None], np.float32)
    means, scene = [], xp.zeros_like(absent)
    for scale, strips in enumerate(scales):
        details, noise = strips.values[chosen], strips.noise[chosen] + absent
        expected, width = noise + scene, max(2**scale, 8)
        strayed = details - _weighted_mean(details, expected, ops).detail
        strayed *= strayed
        scene = xp.maximum(box_sums(strayed, width, xp) / width - _CHANCE * noise, 0)
        means.append(_weighted_mean(details, expected + scene, ops))
    return means


def _weighted_mean(details: Floats, variance: Floats, ops: Kernels) -> _Mean:
    weights = ops.xp.reciprocal(variance)
    precision = total(weights, ops) + _TINY
    weights *= details
    return _Mean(total(weights, ops) / precision, precision)


def _details_of_offsets(
    means: Sequence[_Mean], left: int, spared: Sequence[float], ops: Kernels
) -> list[Floats]:
    """The part of what each run shares that is not the scene's."""
    xp, details = ops.xp, [mean.detail for mean in means]
    fringes = fringes_in(means[0].detail, means[0].precision, left, spared, ops)
    profile = profile_of(details[: _FINE_SCALES + 1], xp) - fringes
    sketches = edges_and_roads_in(profile, 1 + 2 * xp.reciprocal(means[0].precision), xp)
    for scale, detail in enumerate(details_of(fringes, _FINE_SCALES, xp)):
        details[scale] = details[scale] - detail
    edges, roads = (details_of(sketch, _FINE_SCALES, xp) for sketch in sketches)

    shrunk = []
    for scale, (detail, mean) in enumerate(zip(details, means, strict=True)):
        power, width = 2.0 ** -(scale + 1), min(2 ** (scale + 1), _MARGIN)
        doubt = 2 ** (scale / 4) / mean.precision  # at coarse scales, neighbouring strips err together
        energy = box_sums(detail * detail, width, xp) / width
        doubt += xp.maximum(energy - _TOO_LOUD * (power + doubt), 0)
        if scale < _FINE_SCALES:
            doubt += _SPARED * (roads[scale] ** 2 + xp.maximum(edges[scale] ** 2 - _MEDIAN_JITTER, 0))
        shrunk.append(detail * power / (power + doubt))
    return shrunk


def _share_shown(finest: Strips, of_offsets: Floats, xp: ArrayModule) -> Floats:
    """1, unless a place plainly has less of its run's offsets, or more, as in a mosaic."""
    expected = of_offsets * (finest.noise < np.inf)
    left_over = finest.values - expected
    power, agreement, energy = (
        box_sums(first * second, _CHECK_WIDTH, xp)
        for first, second in ((expected, expected), (expected, left_over), (left_over, left_over))
    )
    explained = agreement * agreement / (power + _TINY)
    by_chance = _SURELY_OTHER**2 * xp.maximum(energy - explained, 0) / _CHECK_WIDTH
    sureness = xp.maximum(1 - by_chance / (explained + _TINY), 0)
    return (1 + sureness * agreement / (power + _TINY)).clip(0, _MOST_SHARE)
