"""The removal of column offsets. Each function does what its namesake on the CPU does."""

import math

import numpy as np

from sparsenb.kernels.cuda.boxes import unravel
from sparsenb.kernels.cuda.runtime import arrays, cuda, device_function, from_formula, kernel, launch_each
from sparsenb.kernels.formulas import lines
from sparsenb.kernels.formulas.lines import (
    CHECK_WIDTH,
    COUNT,
    ENERGY,
    ENERGY_WIDTHS,
    FINE_SCALES,
    GRAIN_WIDTH,
    MARGIN,
    MEAN,
    RUN,
    SAMPLES,
    SCALES,
    STILL,
    STRAYING_WIDTHS,
    TINY,
)
from sparsenb.kernels.formulas.shrinkage import HALF, INFINITY, ONE, ZERO, Number
from sparsenb.support.array_types import Floats, Shape

_tally, _noise_of_mean, _unless_stuck = map(
    from_formula, (lines.tally, lines.noise_of_mean, lines.unless_stuck)
)
_haar_mean, _haar_detail = map(from_formula, (lines.haar_mean, lines.haar_detail))
_members_of, _scene_in = map(from_formula, (lines.members_of, lines.scene_in))
_sketched, _shrunk, _finer = map(from_formula, (lines.sketched, lines.shrunk, lines.finer))
_between_runs, _blended = map(from_formula, (lines.between_runs, lines.blended))
_products, _share_shown = map(from_formula, (lines.products, lines.share_shown))


@device_function
def _box_sum(line: Floats, x: int, width: int) -> Number:
    total = ZERO
    for at in range(max(x - width // 2, 0), min(x + width // 2, len(line))):
        total += line[at]
    return total


def measure_strips(pixels: Floats) -> tuple[Floats, Floats]:
    count, width = len(pixels), pixels.shape[2] - 1
    tallies = arrays.zeros((count, 5, 1 + width + 1), "float32")
    means, noise = arrays.empty((2, count, width), "float32")
    launch_each(_tally_strips, means.size, pixels, tallies)
    launch_each(_measure_strips, means.size, tallies, means, noise)
    return means, noise


@kernel
def _tally_strips(count: int, pixels: Floats, tallies: Floats) -> None:
    if cuda.grid(1) < count:
        strip, x = divmod(cuda.grid(1), pixels.shape[2] - 1)
        own = tallies[strip, :, x + 1]
        own[MEAN], own[COUNT], own[STILL], own[ENERGY], own[SAMPLES] = _tally(pixels[strip], x)


@kernel
def _measure_strips(count: int, tallies: Floats, means: Floats, noise: Floats) -> None:
    if cuda.grid(1) < count:
        strip, x = divmod(cuda.grid(1), means.shape[1])
        own = tallies[strip]
        energy, samples = (
            _box_sum(own[ENERGY], x + 1, GRAIN_WIDTH),
            _box_sum(own[SAMPLES], x + 1, GRAIN_WIDTH),
        )
        variance = (
            _noise_of_mean(energy, samples, own[COUNT, x + 1]) if own[COUNT, x + 1] > ZERO else INFINITY
        )
        means[strip, x], noise[strip, x] = _unless_stuck(own[MEAN], own[STILL], x, variance)


def haar_details(values: Floats, noise: Floats) -> Floats:
    count, width = values.shape
    details = arrays.empty((SCALES, 2, count, width), "float32")
    fine, coarse = arrays.zeros((2, 2, count, MARGIN + width + MARGIN), "float32")
    fine[1] = np.inf
    fine[0, :, MARGIN:-MARGIN], fine[1, :, MARGIN:-MARGIN] = values, noise
    for scale in range(SCALES):
        launch_each(_haar_step, fine[0].size, fine, 2**scale, coarse, details[scale])
        fine, coarse = coarse, fine
    return details


@kernel
def _haar_step(count: int, fine: Floats, gap: int, coarse: Floats, details: Floats) -> None:
    """The ends of the margins are unknown, so they can stand for what lies beyond."""
    if cuda.grid(1) < count:
        strip, x = divmod(cuda.grid(1), fine.shape[2])
        left, right = max(x - gap // 2, 0), min(x + gap - gap // 2, fine.shape[2] - 1)
        sides = fine[0, strip, left], fine[1, strip, left], fine[0, strip, right], fine[1, strip, right]
        coarse[0, strip, x], coarse[1, strip, x] = _haar_mean(*sides)
        if 0 <= x - MARGIN < details.shape[2]:
            details[0, strip, x - MARGIN], details[1, strip, x - MARGIN] = _haar_detail(*sides)


def run_means(details: Floats, phase: int, means: Floats, precision: Floats) -> None:
    (_, planes, runs, _), width = means.shape, means.shape[3] - 2 * MARGIN
    scene, strayed = arrays.zeros((2, planes, runs, RUN, width), "float32")
    shape = planes, runs, width
    for scale in range(SCALES):
        shared = math.prod(shape), shape, details[scale], phase, scene, strayed
        launch_each(_stray_from_runs, *shared)
        launch_each(_weigh_runs, *shared, STRAYING_WIDTHS[scale], means[scale], precision[scale])


@kernel
def _stray_from_runs(
    count: int, shape: Shape, details: Floats, phase: int, scene: Floats, strayed: Floats
) -> None:
    if cuda.grid(1) < count:
        (plane, run, x), strips = unravel(cuda.grid(1), shape), details.shape[1] // shape[0]
        first, last = _members_of(run, phase, strips)
        top, total, weights = plane * strips + first, ZERO, TINY
        for member in range(last - first):
            weight = ONE / (details[1, top + member, x] + scene[plane, run, member, x])
            total, weights = total + weight * details[0, top + member, x], weights + weight
        for member in range(last - first):
            error = details[0, top + member, x] - total / weights
            strayed[plane, run, member, x] = error * error


@kernel
def _weigh_runs(
    count: int,
    shape: Shape,
    details: Floats,
    phase: int,
    scene: Floats,
    strayed: Floats,
    box: int,
    means: Floats,
    precision: Floats,
) -> None:
    if cuda.grid(1) < count:
        (plane, run, x), strips = unravel(cuda.grid(1), shape), details.shape[1] // shape[0]
        first, last = _members_of(run, phase, strips)
        top, total, weights = plane * strips + first, ZERO, TINY
        for member in range(last - first):
            noise = details[1, top + member, x]
            own = _scene_in(_box_sum(strayed[plane, run, member], x, box) / np.float32(box), noise)
            weight = ONE / (noise + scene[plane, run, member, x] + own)
            total, weights = total + weight * details[0, top + member, x], weights + weight
            scene[plane, run, member, x] = own
        means[plane, run, MARGIN + x], precision[plane, run, MARGIN + x] = total / weights, weights


def running_median(values: Floats, side: int) -> Floats:
    neighbours = arrays.arange(values.shape[-1] - side + 1)[:, None] + arrays.arange(side)
    return arrays.sort(values[..., neighbours])[..., side // 2]


@device_function
def _fine_detail(profile: Floats, x: int, scale: int) -> Number:
    step = ZERO
    for away in range(1 << scale if scale < FINE_SCALES else 0):
        step += profile[x + 1 + away] - profile[x - away]
    return step * (HALF / np.float32(1 << scale))


def shrink_details(means: Floats, precision: Floats, fringes: Floats, edges: Floats, roads: Floats) -> Floats:
    details, shape = arrays.zeros(means.shape, "float32"), (*means.shape[:2], means.shape[2] - 2 * MARGIN)
    launch_each(_shrink_details, math.prod(shape), shape, means, precision, fringes, edges, roads, details)
    return details


@kernel
def _shrink_details(
    count: int,
    shape: Shape,
    means: Floats,
    precision: Floats,
    fringes: Floats,
    edges: Floats,
    roads: Floats,
    details: Floats,
) -> None:
    if cuda.grid(1) < count:
        scale, run, x = unravel(cuda.grid(1), shape)
        x, box, energy = MARGIN + x, ENERGY_WIDTHS[scale], ZERO
        for at in range(x - box // 2, x + box // 2):
            nearby = means[scale, run, at] - _fine_detail(fringes[run], at, scale)
            energy += nearby * nearby / np.float32(box)
        detail = means[scale, run, x] - _fine_detail(fringes[run], x, scale)
        scene = _sketched(_fine_detail(edges[run], x, scale), _fine_detail(roads[run], x, scale))
        details[scale, run, x] = _shrunk(detail, precision[scale, run, x], energy, scene, scale)


def haar_profile(details: Floats) -> Floats:
    coarse, fine = arrays.zeros((2, *details.shape[1:]), "float32")
    for scale in reversed(range(len(details))):
        launch_each(_haar_step_back, fine.size, coarse, details[scale], 2**scale, fine)
        coarse, fine = fine, coarse
    return coarse


@kernel
def _haar_step_back(count: int, coarse: Floats, details: Floats, gap: int, fine: Floats) -> None:
    """Nothing has spread to the ends of the margins yet, so they can stand for what lies beyond."""
    if cuda.grid(1) < count:
        run, x = divmod(cuda.grid(1), fine.shape[1])
        left, right = max(x + gap // 2 - gap, 0), min(x + gap // 2, fine.shape[1] - 1)
        fine[run, x] = _finer(coarse[run, left], details[run, left], coarse[run, right], details[run, right])


def strip_offsets(profiles: Floats, steps: Floats, phase: int, details: Floats, noise: Floats) -> Floats:
    offsets, terms = arrays.empty(noise.shape, "float32"), arrays.empty((3, *noise.shape), "float32")
    launch_each(_compare_strips, noise.size, steps, phase, details[0], terms)
    launch_each(_strip_offsets, noise.size, profiles, phase, terms, noise, offsets)
    return offsets


@kernel
def _compare_strips(count: int, steps: Floats, phase: int, finest: Floats, terms: Floats) -> None:
    if cuda.grid(1) < count:
        plane, strip, x = unravel(cuda.grid(1), terms.shape[1:])
        (run, share), row = _between_runs(strip, phase), plane * terms.shape[2] + strip
        expected, own = _blended(steps[plane, run:], x, share, finest[1, row, x]), terms[:, plane, strip, x]
        own[0], own[1], own[2] = _products(finest[0, row, x], expected)


@kernel
def _strip_offsets(
    count: int, profiles: Floats, phase: int, terms: Floats, noise: Floats, offsets: Floats
) -> None:
    if cuda.grid(1) < count:
        plane, strip, x = unravel(cuda.grid(1), noise.shape)
        (run, share), own = _between_runs(strip, phase), terms[:, plane, strip]
        power, agreement = _box_sum(own[0], x, CHECK_WIDTH), _box_sum(own[1], x, CHECK_WIDTH)
        shown = _share_shown(power, agreement, _box_sum(own[2], x, CHECK_WIDTH))
        offsets[plane, strip, x] = shown * _blended(profiles[plane, run:], x, share, noise[plane, strip, x])
