"""A stage of the cascade. It sweeps down the plane, holding three rows of patches."""

from typing import NamedTuple

import numpy as np

from sparsenb.kernels.cascade_stage import Span
from sparsenb.kernels.cpu.fixed_point import LARGEST_OPERAND, load_operands, store_operands
from sparsenb.kernels.cpu.matmul import multiply
from sparsenb.kernels.cpu.reductions import greatest
from sparsenb.kernels.cpu.simd import (
    LANES,
    Vector,
    empty_together,
    load,
    load_halves,
    splat,
    store,
    store_square,
)
from sparsenb.kernels.cpu.stage_weights import PER_FEATURE, PER_PEAK, PER_STEP, PackedWeights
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
from sparsenb.support.array_types import Array, Floats

_GROUP = 24  # patches whose intermediate values stay in the first-level cache
_NOT_MEAN = np.float32(np.arange(COEFFICIENTS) > 0)
_LEAST_PEAK = np.float32(1e-20)


class _Scratch(NamedTuple):
    lines: Floats  # the pixels under a row of patches: image, noise and, in a stack, bend
    pixels: Array  # the operands of a group's patches, in the same order
    peaks: Floats  # what each of those was divided by
    coefficients: Floats
    features: Array
    steps: Array
    sums: Floats  # of the latest product, if it is not the coefficients
    waiting: Floats  # for two rows of patches: code, removed and its drive; in a stack, bend and its drive
    own: Floats  # hidden values before their context, for three rows, with a margin of one patch
    lower: Floats  # what the row above adds to each 4×4 cell
    cells: Floats


def run_stage(
    image: Floats,
    noise: Floats,
    bend: Floats,
    carried: Array,
    new_noise: Floats,
    hidden: Array,
    weights: PackedWeights,
    planes: range,
    spans: tuple[Span, Span],
) -> None:
    """Refine `noise` into `new_noise` on `planes`.

    Only a stage for stacks reads `bend`. `carried` is `hidden` itself, or the coarser level's.
    """
    count, width, kinds = spans[1].last - spans[1].first + 2, len(weights.bias), len(weights.direct)
    sources, pitch = kinds // 2 + 1, (STRIDE * count + 2 * LANES) // LANES * LANES
    floats, operands = np.float32, hidden.dtype.type
    wanted = {
        "lines": ((sources, PATCH, pitch), floats),
        "pixels": ((sources * _GROUP, COEFFICIENTS), operands),
        "peaks": ((sources * _GROUP,), floats),
        "coefficients": ((sources * _GROUP, COEFFICIENTS), floats),
        "features": ((_GROUP, kinds * COEFFICIENTS), operands),
        "steps": ((_GROUP, COEFFICIENTS), operands),
        "sums": ((_GROUP, max(2 * COEFFICIENTS, width)), floats),
        "waiting": ((2, count, (kinds + 1) * COEFFICIENTS), floats),
        "own": ((3, count + 2, width), floats),
        "lower": ((count, LANES), floats),
        "cells": ((STRIDE, pitch), floats),
    }
    scratch = _Scratch(*empty_together([wanted[name] for name in _Scratch._fields]))
    coarser = int(carried is not hidden)
    arrays = image, noise, bend, carried, coarser, new_noise, hidden
    _sweep(*arrays, weights, planes.start, planes.stop, *spans, scratch)


@kernel
def _sweep(
    image: Floats,
    noise: Floats,
    bend: Floats,
    carried: Array,
    coarser: int,
    new_noise: Floats,
    hidden: Array,
    w: PackedWeights,
    first_plane: int,
    last_plane: int,
    ys: Span,
    xs: Span,
    s: _Scratch,
) -> None:
    left, right = max(xs.first - 1, 0), min(xs.last + 1, hidden.shape[2])
    unit = w.synthesis.units[0]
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
                        after[x] = before[x] + unit * change[x]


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
def _cut_patches(first: int, count: int, s: _Scratch) -> None:
    """Each patch has a scale of its own, and the image's loses its offset, so that any contrast fits."""
    lines, pixels, peaks, (sources, _, pitch) = s.lines, s.pixels, s.peaks, s.lines.shape
    for source in range(sources):
        for patch in range(count):
            at, to = source * PATCH * pitch + STRIDE * (first + patch), source * count + patch
            offset = lines[0, 0, np.uintp(at)] if source == 0 else np.float32(0)
            a = load_halves(lines, at, pitch) - offset
            b = load_halves(lines, at + 2 * pitch, pitch) - offset
            c = load_halves(lines, at + 4 * pitch, pitch) - offset
            d = load_halves(lines, at + 6 * pitch, pitch) - offset
            peak = greatest(max(max(abs(a), abs(b)), max(abs(c), abs(d)))) + _LEAST_PEAK
            peaks[np.uintp(to)], factor = peak, np.float32(PER_PEAK) / peak
            store_operands(pixels, COEFFICIENTS * to, a * factor)
            store_operands(pixels, COEFFICIENTS * to + LANES, b * factor)
            store_operands(pixels, COEFFICIENTS * to + 2 * LANES, c * factor)
            store_operands(pixels, COEFFICIENTS * to + 3 * LANES, d * factor)


@formula
def _coefficients(coefficients: Floats, peaks: Floats, patch: int, k: int, units: Vector) -> Vector:
    return load(coefficients, COEFFICIENTS * patch + k) * (units * peaks[np.uintp(patch)])


@helper
def _find_features(kept: int, count: int, w: PackedWeights, s: _Scratch) -> None:
    """From a group's coefficients to its features, leaving what `_find_steps` needs at `kept`."""
    coefficients, peaks, features, waiting = s.coefficients, s.peaks, s.features, s.waiting
    direct, kinds, n = w.direct, len(w.direct), COEFFICIENTS
    for k in range(0, n, LANES):
        units, bias = load(w.analysis.units, k), load(w.head_bias, k)
        units_of_data = units * load(_NOT_MEAN, k)
        by_code, by_data = load(direct, k), load(direct, n + k)
        for patch in range(count):
            to, at = kinds * n * patch + k, (kept + patch) * waiting.shape[2] + k
            data = _coefficients(coefficients, peaks, patch, k, units_of_data)
            removed = _coefficients(coefficients, peaks, count + patch, k, units)
            code = data - removed
            of_code, of_data = squash(code), squash(data)
            drive = bias + by_code * of_code + by_data * of_data
            if kinds > 2:
                bend = _coefficients(coefficients, peaks, 2 * count + patch, k, units)
                of_blend, of_bend = squash(code + load(w.blend, k) * bend), squash(bend)
                drive += load(direct, 2 * n + k) * of_blend
                store_operands(features, to + 2 * n, of_blend * PER_FEATURE)
                store_operands(features, to + 3 * n, of_bend * PER_FEATURE)
                store(waiting, at + 3 * n, fade(bend))
                store(waiting, at + 4 * n, load(w.head_bias, n + k) + load(direct, 3 * n + k) * of_bend)
            store_operands(features, to, of_code * PER_FEATURE)
            store_operands(features, to + n, of_data * PER_FEATURE)
            store(waiting, at, code)
            store(waiting, at + n, removed)
            store(waiting, at + 2 * n, drive)


@helper
def _analyse(
    row: int, left: int, right: int, carried: Array, coarser: int, w: PackedWeights, s: _Scratch
) -> None:
    """From pixels to each patch's own hidden values."""
    width, sums, own = len(w.bias), s.sums, s.own
    for group in range(0, right - left, _GROUP):
        count = min(_GROUP, right - left - group)
        _cut_patches(group, count, s)
        multiply(s.pixels, len(s.lines) * count, w.analysis.operands, s.coefficients)
        _find_features(row % 2 * s.waiting.shape[1] + group, count, w, s)
        multiply(s.features, count, w.mix.operands, sums)
        for k in range(0, width, LANES):
            units, bias, carry = load(w.mix.units, k), load(w.bias, k), load(w.carry, k)
            for patch in range(count):
                before = load_operands(carried, ((left + group + patch + coarser) >> coarser) * width + k)
                to = (row % 3 * own.shape[1] + group + patch + 1) * width + k
                store(own, to, max(load(sums, width * patch + k) * units + bias + carry * before, 0))


@formula
def _three(values: Floats, at: int, step: int) -> tuple[Vector, Vector, Vector]:
    return load(values, at), load(values, at + step), load(values, at + 2 * step)


@formula
def _add_three(total: Vector, values: tuple, weights: tuple) -> Vector:
    return total + values[0] * weights[0] + values[1] * weights[1] + values[2] * weights[2]


@helper
def _put_in_context(row: int, first: int, count: int, hidden: Array, w: PackedWeights, own: Floats) -> None:
    """A group's hidden values, from the own ones of the 3×3 patches around each."""
    width, context = len(w.bias), w.context
    above, level, below = (row + 2) % 3 * own.shape[1], row % 3 * own.shape[1], (row + 1) % 3 * own.shape[1]
    for k in range(0, width, LANES):
        bias, upper = load(w.context_bias, k), _three(context, k, width)
        middle, lower = _three(context, 3 * width + k, width), _three(context, 6 * width + k, width)
        for patch in range(count):
            at = (first + patch) * width + k
            total = _add_three(bias, _three(own, above * width + at, width), upper)
            total = _add_three(total, _three(own, level * width + at, width), middle)
            total = _add_three(total, _three(own, below * width + at, width), lower)
            store_operands(hidden, patch * width + k, min(max(total, 0), LARGEST_OPERAND))


@helper
def _find_steps(kept: int, count: int, w: PackedWeights, s: _Scratch) -> None:
    """From what the heads give to the change of each coefficient of a group."""
    drives, waiting, steps, kinds, n = s.sums, s.waiting, s.steps, len(w.direct), COEFFICIENTS
    for k in range(0, n, LANES):
        (of_code, of_removed, restored), units = _three(w.blends, k, n), load(w.heads.units, k)
        for patch in range(count):
            at, pulled = (kept + patch) * waiting.shape[2] + k, splat(0)
            head = kinds // 2 * n * patch + k
            code, removed, drive = _three(waiting, at, n)
            drive += load(drives, head) * units
            if kinds > 2:
                pull = load(drives, head + n) * load(w.heads.units, n + k) + load(waiting, at + 4 * n)
                pulled = gate(pull) * load(waiting, at + 3 * n)
                code += pulled * load(_NOT_MEAN, k)
            step = (noise_step(drive, code, removed, of_code, of_removed, restored) - pulled) * PER_STEP
            store_operands(steps, n * patch + k, min(max(step, -LARGEST_OPERAND), LARGEST_OPERAND))


@helper
def _synthesise(row: int, left: int, xs: Span, hidden: Array, w: PackedWeights, s: _Scratch) -> None:
    """From a row's own hidden values to the finished change of a row of 4×4 cells."""
    patches, lower, cells = s.sums, s.lower, s.cells
    upper_right = lower_right = splat(0)
    for group in range(xs.first - left, xs.last - left, _GROUP):
        count, in_context = min(_GROUP, xs.last - left - group), hidden[left + group :]
        _put_in_context(row, group, count, in_context, w, s.own)
        multiply(in_context, count, w.heads.operands, s.sums)
        _find_steps(row % 2 * s.waiting.shape[1] + group, count, w, s)
        multiply(s.steps, count, w.synthesis.operands, patches)
        for patch in range(count):
            at, cell = COEFFICIENTS * patch, left + group + patch - xs.first
            whole = load(lower, LANES * cell) + (load(patches, at) + upper_right)
            store_square(cells, STRIDE * cell, cells.shape[1], whole)
            store(lower, LANES * cell, load(patches, at + 2 * LANES) + lower_right)
            upper_right, lower_right = load(patches, at + LANES), load(patches, at + 3 * LANES)
