"""The cascade's stages and pyramid. A stage sweeps down the plane, holding three rows of patches."""

from typing import Any, NamedTuple

import numpy as np

from sparsenb.kernels.cascade_stage import Span, StageWeights
from sparsenb.kernels.cpu.matmul import multiply, multiply_runs
from sparsenb.kernels.cpu.simd import LANES, aligned_empty, load, splat, store, store_square
from sparsenb.kernels.formulas.cascade import (
    COEFFICIENTS,
    PATCH,
    STRIDE,
    fade,
    gate,
    mirror,
    noise_step,
    squash,
)
from sparsenb.kernels.jit import formula, helper, kernel
from sparsenb.support.array_types import Floats

_GROUP = 24  # patches whose intermediate values stay in the first-level cache
_NOT_MEAN = np.float32(np.arange(COEFFICIENTS) > 0)


class _Scratch(NamedTuple):
    lines: Floats  # the pixels under a row of patches: image, noise and bend
    coefficients: Floats  # of a group: image, noise and bend
    features: Floats
    hidden: Floats
    drives: Floats
    steps: Floats
    patches: Floats
    waiting: (
        Floats  # for two rows of patches: code, removed, direct drive; for stacks also bend and its drive
    )
    own: Floats  # hidden values before their context, for three rows, with a margin of one patch
    lower: Floats  # what the row above adds to each 4×4 cell
    cells: Floats


def run_stage(
    image: Floats,
    noise: Floats,
    bend: Floats,
    carried: Floats,
    new_noise: Floats,
    hidden: Floats,
    weights: StageWeights,
    planes: range,
    spans: tuple[Span, Span],
) -> None:
    """Refine `noise` into `new_noise` on `planes`.

    Only a stage for stacks reads `bend`. `carried` is `hidden` itself, or the coarser level's.
    """
    count, width = spans[1].last - spans[1].first + 2, len(weights.bias)
    kinds, pitch = len(weights.direct), (STRIDE * count + 2 * LANES) // LANES * LANES
    shapes = [
        (kinds // 2 + 1, PATCH, pitch),
        (3, _GROUP, COEFFICIENTS),
        (_GROUP, kinds * COEFFICIENTS),
        (_GROUP, width),
        (_GROUP, kinds // 2 * COEFFICIENTS),
        (_GROUP, COEFFICIENTS),
        (_GROUP + 1, COEFFICIENTS),
        (2, count, (kinds + 1) * COEFFICIENTS),
        (3, count + 2, width),
        (count, LANES),
        (STRIDE, pitch),
    ]
    scratch = _Scratch(*(aligned_empty(*shape) for shape in shapes))
    coarser = int(carried is not hidden)
    arrays = image, noise, bend, carried, coarser, new_noise, hidden
    _sweep(*arrays, weights, planes.start, planes.stop, *spans, scratch)


@kernel
def _sweep(
    image: Floats,
    noise: Floats,
    bend: Floats,
    carried: Floats,
    coarser: int,
    new_noise: Floats,
    hidden: Floats,
    w: StageWeights,
    first_plane: int,
    last_plane: int,
    ys: Span,
    xs: Span,
    s: _Scratch,
) -> None:
    left, right = max(xs.first - 1, 0), min(xs.last + 1, hidden.shape[2])
    for plane in range(first_plane, last_plane):
        _clear(s.own.reshape(-1))
        sources = image[plane % len(image)], noise[plane % len(noise)], bend[plane % len(bend)]
        for row in range(max(ys.first - 1, 0), ys.last + 1):
            if row < hidden.shape[1]:
                top, start = STRIDE * (row - 1) - ys.shift, STRIDE * (left - 1) - xs.shift
                for kind in range(len(s.lines)):
                    _gather(sources[kind], top, start, STRIDE * (right - left + 1), s.lines[kind])
                above = carried[plane % len(carried), (row + coarser) >> coarser]
                _analyse(row, left, right, above, coarser, w, s)
            else:
                _clear(s.own[row % 3].reshape(-1))
            if row > ys.first:
                _synthesise(row - 1, left, xs, hidden[plane % len(hidden), row - 1], w, s)
                top, start = STRIDE * (row - 2) - ys.shift, STRIDE * (xs.first - 1) - xs.shift
                for y in range(max(top, ys.start), min(top + STRIDE, ys.stop)):
                    before = noise[plane % len(noise), y, xs.start : xs.stop]
                    after = new_noise[plane % len(new_noise), y, xs.start : xs.stop]
                    change = s.cells[y - top, xs.start - start :]
                    for x in range(len(after)):
                        after[x] = before[x] + change[x]


@formula
def _clear(values: Floats) -> None:
    for at in range(0, len(values), LANES):
        store(values, at, splat(0))


@helper
def _gather(plane: Floats, top: int, start: int, length: int, lines: Floats) -> None:
    """Copy the pixels under a row of patches."""
    height, width = plane.shape
    low, high = max(start, 0), min(start + length, width)
    for line in range(PATCH):
        source, target = plane[mirror(top + line, height), low:], lines[line, low - start :]
        for x in range(high - low):
            target[x] = source[x]
    for x in range(length - (high - low)):
        to = x if x < low - start else x + high - low
        column = mirror(start + to, width) - start
        for line in range(PATCH):
            lines[line, to] = lines[line, column]


@helper
def _analyse(
    row: int, left: int, right: int, carried: Floats, coarser: int, w: StageWeights, s: _Scratch
) -> None:
    """From pixels to each patch's own hidden values, keeping what `_synthesise` needs."""
    width, kinds, pitch, n = len(w.bias), len(w.direct), s.lines.shape[2], COEFFICIENTS
    coefficients, features, direct, waiting, own = s.coefficients, s.features, w.direct, s.waiting, s.own
    for group in range(0, right - left, _GROUP):
        count = min(_GROUP, right - left - group)
        for source in range(kinds // 2 + 1):
            at, to = source * PATCH * pitch + STRIDE * group, source * _GROUP * n
            multiply_runs(
                s.lines, at, np.intp(STRIDE), count, np.intp(PATCH), pitch, w.analysis, coefficients, to
            )
        for k in range(0, n, LANES):
            for patch in range(count):
                at, to = n * patch + k, kinds * n * patch + k
                kept = (row % 2 * waiting.shape[1] + group + patch) * waiting.shape[2] + k
                data, removed = (
                    load(coefficients, at) * load(_NOT_MEAN, k),
                    load(coefficients, _GROUP * n + at),
                )
                code = data - removed
                of_code, of_data = squash(code), squash(data)
                drive = load(w.head_bias, k) + load(direct, k) * of_code + load(direct, n + k) * of_data
                if kinds > 2:
                    bend = load(coefficients, 2 * _GROUP * n + at)
                    of_blend, of_bend = squash(code + load(w.blend, k) * bend), squash(bend)
                    drive += load(direct, 2 * n + k) * of_blend
                    store(features, to + 2 * n, of_blend)
                    store(features, to + 3 * n, of_bend)
                    store(waiting, kept + 3 * n, fade(bend))
                    store(waiting, kept + 4 * n, load(w.head_bias, n + k) + load(direct, 3 * n + k) * of_bend)
                store(features, to, of_code)
                store(features, to + n, of_data)
                store(waiting, kept, code)
                store(waiting, kept + n, removed)
                store(waiting, kept + 2 * n, drive)
        multiply(features, count, w.mix, s.hidden)
        for k in range(0, width, LANES):
            bias, carry = load(w.bias, k), load(w.carry, k)
            for patch in range(count):
                before = load(carried, ((left + group + patch + coarser) >> coarser) * width + k)
                to = (row % 3 * own.shape[1] + group + patch + 1) * width + k
                store(own, to, max(load(s.hidden, width * patch + k) + bias + carry * before, 0))


@formula
def _across(own: Floats, at: int, width: int, context: Floats, tap: int) -> Any:
    """One row of the 3×3 context."""
    total = load(own, at) * load(context, tap) + load(own, at + width) * load(context, tap + width)
    return total + load(own, at + 2 * width) * load(context, tap + 2 * width)


@helper
def _synthesise(row: int, left: int, xs: Span, hidden: Floats, w: StageWeights, s: _Scratch) -> None:
    """From a row's hidden values in context to the finished change of a row of 4×4 cells."""
    width, kinds, n = len(w.bias), len(w.direct), COEFFICIENTS
    own, waiting, drives, patches, blends = s.own, s.waiting, s.drives, s.patches, w.blends
    above, level, below = (row + 2) % 3 * own.shape[1], row % 3 * own.shape[1], (row + 1) % 3 * own.shape[1]
    upper_right = lower_right = splat(0)
    for group in range(xs.first - left, xs.last - left, _GROUP):
        count = min(_GROUP, xs.last - left - group)
        for patch in range(group, group + count):
            for k in range(0, width, LANES):
                total = load(w.context_bias, k) + _across(
                    own, (above + patch) * width + k, width, w.context, k
                )
                total += _across(own, (level + patch) * width + k, width, w.context, 3 * width + k)
                total += _across(own, (below + patch) * width + k, width, w.context, 6 * width + k)
                store(hidden, (left + patch) * width + k, max(total, 0))
        multiply(hidden[left + group :], count, w.heads, drives)
        for k in range(0, n, LANES):
            of_code, of_removed, restored = load(blends, k), load(blends, n + k), load(blends, 2 * n + k)
            for patch in range(count):
                at, pulled = drives.shape[1] * patch + k, splat(0)
                kept = (row % 2 * waiting.shape[1] + group + patch) * waiting.shape[2] + k
                code, drive = load(waiting, kept), load(drives, at) + load(waiting, kept + 2 * n)
                if kinds > 2:
                    pulled = gate(load(drives, at + n) + load(waiting, kept + 4 * n)) * load(
                        waiting, kept + 3 * n
                    )
                    code += pulled * load(_NOT_MEAN, k)
                step = noise_step(drive, code, load(waiting, kept + n), of_code, of_removed, restored)
                store(s.steps, n * patch + k, step - pulled)
        multiply(s.steps, count, w.synthesis, patches)
        for patch in range(count):
            at, cell = n * patch, left + group + patch - xs.first
            whole = load(s.lower, LANES * cell) + (load(patches, at) + upper_right)
            store_square(s.cells, STRIDE * cell, s.cells.shape[1], whole)
            store(s.lower, LANES * cell, load(patches, at + 2 * LANES) + lower_right)
            upper_right, lower_right = load(patches, at + LANES), load(patches, at + 3 * LANES)


def halve(image: Floats) -> Floats:
    """The mean of each 2×2 square. An odd side repeats its last pixel."""
    planes, height, width = image.shape
    half = np.empty((planes, (height + 1) // 2, (width + 1) // 2), np.float32)
    _halve(image, half)
    return half


@kernel
def _halve(image: Floats, half: Floats) -> None:
    planes, height, width = image.shape
    for plane in range(planes):
        for y in range(half.shape[1]):
            upper, lower, out = image[plane, 2 * y], image[plane, min(2 * y + 1, height - 1)], half[plane, y]
            for x in range(width // 2):
                out[x] = ((upper[2 * x] + lower[2 * x]) + (upper[2 * x + 1] + lower[2 * x + 1])) * np.float32(
                    0.25
                )
            if width % 2:
                out[-1] = (upper[-1] + lower[-1]) * np.float32(0.5)


def double(coarse: Floats, fine: Floats, planes: range, rows: range, columns: range) -> None:
    """Interpolate `coarse` bilinearly into part of `fine`."""
    line = np.empty(coarse.shape[2] + 2, np.float32)
    _double(coarse, fine, planes.start, planes.stop, rows.start, rows.stop, columns.start, columns.stop, line)


@kernel
def _double(
    coarse: Floats,
    fine: Floats,
    first: int,
    last: int,
    top: int,
    bottom: int,
    left: int,
    right: int,
    line: Floats,
) -> None:
    _, height, width = coarse.shape
    far = np.float32(0.25)
    start, stop = max(left // 2 - 1, 0), min(right // 2 + 2, width)
    for plane in range(first, last):
        source = coarse[plane % len(coarse)]
        for y in range(top, bottom):
            own, other = (
                source[y // 2, start:],
                source[min(max(y // 2 + 2 * (y % 2) - 1, 0), height - 1), start:],
            )
            mixed = line[start + 1 :]
            for x in range(stop - start):
                mixed[x] = own[x] + far * (other[x] - own[x])
            line[0], line[-1] = line[1], line[-2]
            out, mixed = fine[plane % len(fine), y, left // 2 * 2 :], line[left // 2 :]
            pairs = min((right + 1) // 2 - left // 2, len(out) // 2)
            for x in range(pairs):
                out[2 * x] = mixed[x + 1] + far * (mixed[x] - mixed[x + 1])
                out[2 * x + 1] = mixed[x + 1] + far * (mixed[x + 2] - mixed[x + 1])
            if 2 * pairs < len(out):
                out[2 * pairs] = mixed[pairs + 1] + far * (mixed[pairs] - mixed[pairs + 1])
