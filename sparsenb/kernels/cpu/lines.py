"""The removal of column offsets, on C-contiguous float32 arrays. A strip is 8 rows of a plane."""

import numpy as np

from sparsenb.kernels.cpu.simd import LANES, Vector, aligned_empty, aligned_zeros, load, splat, store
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
    between_runs,
    blended,
    finer,
    haar_detail,
    haar_mean,
    members_of,
    noise_of_mean,
    products,
    scene_in,
    share_shown,
    shrunk,
    sketched,
    tally,
    unless_stuck,
)
from sparsenb.kernels.formulas.shrinkage import HALF, ONE, ZERO
from sparsenb.kernels.jit import formula, kernel
from sparsenb.support.array_types import Floats

_PAD = 16  # zeros on each side of a line whose boxes are summed
_BLOCK = 8 * LANES  # medians that are sought together, so that no step waits for the one before


def _pitch(width: int) -> int:
    """Whole vectors. An odd number keeps the rows of an array from competing for one place in the cache."""
    return (-(-width // LANES) | 1) * LANES


def _padded_lines(count: int, width: int) -> Floats:
    return aligned_zeros(count, _PAD + _pitch(width) + _PAD)


@formula
def _box_sum(lines: Floats, line: int, x: int, width: int) -> Vector:
    """Over the `width` columns around each of a vector's, in `_padded_lines`."""
    start, total = line * lines.shape[1] + _PAD + x - width // 2, splat(ZERO)
    for part in range(width // 8):
        at = start + 8 * part
        first = (load(lines, at) + load(lines, at + 1)) + (load(lines, at + 2) + load(lines, at + 3))
        second = (load(lines, at + 4) + load(lines, at + 5)) + (load(lines, at + 6) + load(lines, at + 7))
        total += first + second
    return total


def measure_strips(pixels: Floats) -> tuple[Floats, Floats]:
    """The means of (strips, 8, 1 + X) pixels, and the variance of their noise, from each place's own grain.

    Unknown pixels are NaN, as is the extra column on the left.
    """
    count, width = len(pixels), pixels.shape[2] - 1
    means, noise = np.empty((2, count, width), np.float32)
    _measure_strips(pixels, _padded_lines(5, width), aligned_empty(_pitch(width)), means, noise)
    return means, noise


@kernel
def _measure_strips(pixels: Floats, tallies: Floats, variance: Floats, means: Floats, noise: Floats) -> None:
    count, width = means.shape
    for strip in range(count):
        rows = pixels[strip]
        for x in range(width):
            for kind, value in enumerate(tally(rows, x)):
                tallies[kind, _PAD + x] = value
        for x in range(0, width, LANES):
            energy, samples = (
                _box_sum(tallies, ENERGY, x, GRAIN_WIDTH),
                _box_sum(tallies, SAMPLES, x, GRAIN_WIDTH),
            )
            store(
                variance,
                x,
                noise_of_mean(energy, samples, load(tallies, COUNT * tallies.shape[1] + _PAD + x)),
            )
        levels, still = tallies[MEAN, _PAD - 1 :], tallies[STILL, _PAD - 1 :]
        for x in range(width):
            means[strip, x], noise[strip, x] = unless_stuck(levels, still, x, variance[x])


def haar_details(values: Floats, noise: Floats) -> Floats:
    """Of (strips, X) values, as (scales, 2, strips, X or more): the details, and their noise."""
    count, width = values.shape
    details = aligned_empty(SCALES, 2, count, _pitch(width))
    means = aligned_zeros(SCALES + 1, 2, MARGIN + _pitch(width) + MARGIN)
    means[:, 1] = np.inf
    _haar_details(values, noise, means, details)
    return details


@kernel
def _haar_details(values: Floats, noise: Floats, means: Floats, details: Floats) -> None:
    (count, width), pitch = values.shape, details.shape[3]
    for strip in range(count):
        for x in range(width):
            means[0, 0, MARGIN + x], means[0, 1, MARGIN + x] = values[strip, x], noise[strip, x]
        for scale in range(SCALES):
            # Knowing that no index is negative lets the loops use vectors.
            left = max(MARGIN // 2 - (1 << scale) // 2, 0)
            right = max(left + (1 << scale), 0)
            for x in range(pitch):
                a, b = left + MARGIN // 2 + x, right + MARGIN // 2 + x
                details[scale, 0, strip, x], details[scale, 1, strip, x] = haar_detail(
                    means[scale, 0, a], means[scale, 1, a], means[scale, 0, b], means[scale, 1, b]
                )
            for x in range(pitch + MARGIN if scale + 1 < SCALES else 0):
                a, b, at = left + x, right + x, MARGIN // 2 + x
                means[scale + 1, 0, at], means[scale + 1, 1, at] = haar_mean(
                    means[scale, 0, a], means[scale, 1, a], means[scale, 0, b], means[scale, 1, b]
                )


def run_means(details: Floats, phase: int, means: Floats, precision: Floats) -> None:
    """Write the weighted means of `haar_details` over each run, and their precision.

    Those are (scales, planes, runs, X between margins), and the margins stay 0 and `TINY`. A strip counts
    less by how far it strays from the others, at this scale and at the finer one before.
    """
    scene = aligned_empty(RUN, details.shape[3])
    _run_means(details, phase, scene, _padded_lines(RUN, details.shape[3]), means, precision)


@kernel
def _run_means(
    details: Floats, phase: int, scene: Floats, strayed: Floats, means: Floats, precision: Floats
) -> None:
    _, planes, runs, wide = means.shape
    strips, pitch, width = details.shape[2] // planes, details.shape[3], wide - 2 * MARGIN
    to_noise = planes * strips * pitch
    for number in range(planes * runs):
        first, last = members_of(number % runs, phase, strips)
        scene.fill(0)
        for scale in range(SCALES):
            start = 2 * scale * to_noise + (number // runs * strips + first) * pitch
            for x in range(0, width, LANES):
                total, weights = splat(ZERO), splat(TINY)
                for member in range(last - first):
                    at = member * pitch + x
                    weight = ONE / (load(details, start + to_noise + at) + load(scene, at))
                    total, weights = total + weight * load(details, start + at), weights + weight
                rough = total / weights
                for member in range(last - first):
                    error = load(details, start + member * pitch + x) - rough
                    store(strayed, member * strayed.shape[1] + _PAD + x, error * error)

            box, out = STRAYING_WIDTHS[scale], (scale * planes * runs + number) * wide + MARGIN
            per_column = ONE / np.float32(box)
            for x in range(0, width, LANES):
                total, weights = splat(ZERO), splat(TINY)
                for member in range(last - first):
                    at = member * pitch + x
                    noise = load(details, start + to_noise + at)
                    own = scene_in(_box_sum(strayed, member, x, box) * per_column, noise)
                    weight = ONE / (noise + load(scene, at) + own)
                    total, weights = total + weight * load(details, start + at), weights + weight
                    store(scene, at, own)
                store(means, out + x, total / weights)
                store(precision, out + x, weights)


def running_median(values: Floats, side: int) -> Floats:
    """Of each `side` neighbours along the last axis, which gets shorter. `side` is odd."""
    flat, medians = np.zeros((2, values.size + _BLOCK + side), np.float32)
    flat[: values.size] = values.ravel()
    _running_median(flat, values.size, side, aligned_empty(side // 2 + 2, _BLOCK), medians)
    return medians[: values.size].reshape(values.shape)[..., : 1 - side]


@kernel
def _running_median(values: Floats, count: int, side: int, least: Floats, medians: Floats) -> None:
    """Each neighbour is sorted into the `least` so far, from their last row. The median ends before that."""
    middle, sinking = side // 2, (side // 2 + 1) * _BLOCK
    for start in range(0, count, _BLOCK):
        least.fill(np.inf)
        for neighbour in range(side):
            for x in range(0, _BLOCK, LANES):
                store(least, sinking + x, load(values, start + neighbour + x))
            # What lies below more than half of all can no longer be the median.
            for rank in range(max(neighbour - middle - 1, 0), min(neighbour, middle) + 1):
                for x in range(0, _BLOCK, LANES):
                    value, other = load(least, sinking + x), load(least, rank * _BLOCK + x)
                    store(least, rank * _BLOCK + x, min(value, other))
                    store(least, sinking + x, max(value, other))
        for x in range(0, _BLOCK, LANES):
            store(medians, start + x, load(least, middle * _BLOCK + x))


@formula
def _sum_from(values: Floats, start: int, count: int) -> Vector:
    total = splat(ZERO)
    for at in range(start, start + count):
        total += load(values, at)
    return total


@formula
def _fine_detail(profile: Floats, at: int, scale: int) -> Vector:
    """Half the step between the means on each side. At coarse scales, 0."""
    side = 1 << scale if scale < FINE_SCALES else 0
    step = _sum_from(profile, at + 1, side) - _sum_from(profile, at + 1 - side, side)
    return step * (HALF / np.float32(1 << scale))


def shrink_details(means: Floats, precision: Floats, fringes: Floats, edges: Floats, roads: Floats) -> Floats:
    """The offsets' part of `run_means`, as (scales, runs, X between margins). The others are profiles."""
    details = np.zeros_like(means)
    _shrink_details(means, precision, fringes, edges, roads, aligned_zeros(means.shape[2] + LANES), details)
    details[..., -MARGIN:] = 0  # into which the last vector reaches
    return details


@kernel
def _shrink_details(
    means: Floats,
    precision: Floats,
    fringes: Floats,
    edges: Floats,
    roads: Floats,
    squares: Floats,
    details: Floats,
) -> None:
    _, runs, wide = means.shape
    for run in range(runs):
        for scale in range(SCALES):
            line, start, box = run * wide, (scale * runs + run) * wide, ENERGY_WIDTHS[scale]
            for x in range(MARGIN - LANES, wide - MARGIN + box // 2, LANES):
                detail = load(means, start + x) - _fine_detail(fringes, line + x, scale)
                store(squares, x, detail * detail)
            for x in range(MARGIN, wide - MARGIN, LANES):
                detail = load(means, start + x) - _fine_detail(fringes, line + x, scale)
                energy = _sum_from(squares, x - box // 2, box) * (ONE / np.float32(box))
                scene = sketched(_fine_detail(edges, line + x, scale), _fine_detail(roads, line + x, scale))
                store(details, start + x, shrunk(detail, load(precision, start + x), energy, scene, scale))


def haar_profile(details: Floats) -> Floats:
    """The profiles that have these (scales, runs, X between margins) details, and nothing coarser."""
    profiles = np.empty(details.shape[1:], np.float32)
    _haar_profile(details, _padded_lines(len(details) + 2, details.shape[2]), profiles)
    return profiles


@kernel
def _haar_profile(details: Floats, lines: Floats, profiles: Floats) -> None:
    """`lines` has the profile down to each scale, zeros for that above all, and one scale's details."""
    (scales, runs, wide), pitch = details.shape, lines.shape[1]
    for run in range(runs):
        for scale in range(scales - 1, -1, -1):
            for x in range(wide):
                lines[scales + 1, _PAD + x] = details[scale, run, x]
            coarser, own = (scale + 1) * pitch + _PAD, (scales + 1) * pitch + _PAD
            for x in range(0, wide, LANES):
                right = x + (1 << scale) // 2
                left = right - (1 << scale)
                profile = finer(
                    load(lines, coarser + left),
                    load(lines, own + left),
                    load(lines, coarser + right),
                    load(lines, own + right),
                )
                store(lines, coarser - pitch + x, profile)
        for x in range(wide):
            profiles[run, x] = lines[0, _PAD + x]


def strip_offsets(profiles: Floats, steps: Floats, phase: int, details: Floats, noise: Floats) -> Floats:
    """Each strip's share of the `profiles` of the runs around it, whose finest details are `steps`.

    Both are (planes, runs, X). `details` are the strips' own, and `noise` is theirs as (planes, strips, X).
    """
    offsets, width = np.empty_like(noise), noise.shape[2]
    scratch = _padded_lines(3, width), aligned_empty(_pitch(width))
    _strip_offsets(profiles, steps, phase, details, noise, *scratch, offsets)
    return offsets


@kernel
def _strip_offsets(
    profiles: Floats,
    steps: Floats,
    phase: int,
    details: Floats,
    noise: Floats,
    terms: Floats,
    shown: Floats,
    offsets: Floats,
) -> None:
    planes, strips, width = noise.shape
    for plane in range(planes):
        for strip in range(strips):
            (run, share), row = between_runs(strip, phase), plane * strips + strip
            own_profiles, own_steps = profiles[plane, run:], steps[plane, run:]
            for x in range(width):
                expected = blended(own_steps, x, share, details[0, 1, row, x])
                at = _PAD + x
                terms[0, at], terms[1, at], terms[2, at] = products(details[0, 0, row, x], expected)
            for x in range(0, width, LANES):
                power, agreement = _box_sum(terms, 0, x, CHECK_WIDTH), _box_sum(terms, 1, x, CHECK_WIDTH)
                store(shown, x, share_shown(power, agreement, _box_sum(terms, 2, x, CHECK_WIDTH)))
            for x in range(width):
                offsets[plane, strip, x] = shown[x] * blended(own_profiles, x, share, noise[plane, strip, x])
