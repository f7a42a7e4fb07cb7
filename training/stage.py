"""One stage of the cascade with its gradient, in Numba: several times faster on a CPU than autograd.

Arrays hold one row per patch. `p` is a `Weights`, and the gradient is added to another of the same shapes.
"""

from typing import NamedTuple

import numpy as np

from sparsenb.kernels.cpu.matmul import multiply, multiply_runs
from sparsenb.kernels.cpu.simd import LANES, load, splat, store
from sparsenb.kernels.formulas.cascade import FADE_RATE, fade, gate, noise_step, squash
from sparsenb.kernels.jit import formula, helper, kernel

_NOT_MEAN = np.float32(np.arange(64) > 0)


class Weights(NamedTuple):
    analysis: np.ndarray  # (pixel, atom), divided by each atom's sigma
    synthesis: np.ndarray  # (atom, pixel), times sigma
    bias: np.ndarray
    mix: np.ndarray
    carry: np.ndarray
    context: np.ndarray
    context_bias: np.ndarray
    heads: np.ndarray
    head_bias: np.ndarray
    direct: np.ndarray
    blends: np.ndarray
    blend: np.ndarray


@kernel
def cut(padded):
    count, rows, columns = len(padded), padded.shape[1] // 4 - 1, padded.shape[2] // 4 - 1
    patches = np.empty((count, rows, columns, 64), np.float32)
    for n, row, column in np.ndindex(count, rows, columns):
        for y in range(8):
            for x in range(8):
                patches[n, row, column, 8 * y + x] = padded[n, 4 * row + y, np.uintp(4 * column + x)]
    return patches


@kernel
def paste(patches):
    count, rows, columns, _ = patches.shape
    padded = np.zeros((count, 4 * rows + 4, 4 * columns + 4), np.float32)
    for n, row, column in np.ndindex(count, rows, columns):
        for y in range(8):
            for x in range(8):
                padded[n, 4 * row + y, np.uintp(4 * column + x)] += patches[n, row, column, 8 * y + x]
    return padded


@helper
def _times(left, right):
    out = np.empty((len(left), right.shape[1]), np.float32)
    multiply(left, len(left), right, out)
    return out


@helper
def _times_transposed(left, right):
    return _times(left, np.ascontiguousarray(right.T))


@helper
def _add_outer(total, left, right):
    """total += left.T @ right"""
    part = np.empty_like(total)
    for start in range(0, len(left), 96):
        rows, width = right[start : start + 96], left.shape[1]
        multiply_runs(left, start * width, 1, width, len(rows), width, rows, part, 0)
        for at in range(0, total.size, LANES):
            _add(total, at, load(part, at))


@formula
def _add(array, at, value):
    store(array, at, load(array, at) + value)


@formula
def _positive(x):
    return min(max(x * 1e30, 0), 1)


@formula
def _squash_slope(x):
    return min(max(x * 1e30, -2), 2) / ((abs(x) + 2) * (abs(x) + 2))


@formula
def _fade_slope(x):
    return (1 - 3 * FADE_RATE * x * x) * _positive(1 - FADE_RATE * x * x)


@formula
def _gate_slope(x):
    return 0.75 * max(1 - x * x, 0)


@helper
def _neighbours(planes, rows, columns):
    """For each patch, the index of each of its 3×3 neighbours, or -1 beyond the grid."""
    table = np.full((planes * rows * columns, 9), -1)
    for patch in range(len(table)):
        row, column = patch // columns % rows, patch % columns
        for i in range(max(0, 1 - row), min(3, rows + 1 - row)):
            for j in range(max(0, 1 - column), min(3, columns + 1 - column)):
                table[patch, 3 * i + j] = patch + (i - 1) * columns + j - 1
    return table


@kernel
def forward(noisy, noise, bends, carried, grid, p):
    """The change to each patch of the noise estimate, the hidden values, and what `backward` needs."""
    count, width, kinds, stacked = len(noisy), len(p.bias), len(p.direct), len(bends) > 0
    data, removed, bend = _times(noisy, p.analysis), _times(noise, p.analysis), _times(bends, p.analysis)
    features = np.empty((count, 64 * kinds), np.float32)
    for patch in range(count):
        for k in range(0, 64, LANES):
            at, to = 64 * patch + k, 64 * kinds * patch + k
            store(data, at, load(data, at) * load(_NOT_MEAN, k))
            code = load(data, at) - load(removed, at)
            store(features, to, squash(code))
            store(features, to + 64, squash(load(data, at)))
            if stacked:
                store(features, to + 128, squash(code + load(p.blend, k) * load(bend, at)))
                store(features, to + 192, squash(load(bend, at)))
    own, hidden, around = _times(features, p.mix), np.empty_like(carried), _neighbours(*grid)
    for patch in range(count):
        for k in range(0, width, LANES):
            at = width * patch + k
            store(own, at, max(load(own, at) + load(p.bias, k) + load(p.carry, k) * load(carried, at), 0))
    for patch in range(count):
        for k in range(0, width, LANES):
            total = load(p.context_bias, k)
            for tap in range(9):
                if around[patch, tap] >= 0:
                    total += load(p.context, width * tap + k) * load(own, width * around[patch, tap] + k)
            store(hidden, width * patch + k, max(total, 0))
    drives, step = _times(hidden, p.heads), np.empty_like(data)
    for patch in range(count):
        for k in range(0, 64, LANES):
            at, of, to = 64 * patch + k, 64 * kinds * patch + k, 32 * kinds * patch + k
            drive, pulled = load(drives, to) + load(p.head_bias, k), splat(0)
            for kind in range(min(kinds, 3)):
                drive += load(p.direct, 64 * kind + k) * load(features, of + 64 * kind)
            store(drives, to, drive)
            if stacked:
                _add(
                    drives,
                    to + 64,
                    load(p.head_bias, 64 + k) + load(p.direct, 192 + k) * load(features, of + 192),
                )
                pulled = gate(load(drives, to + 64)) * fade(load(bend, at))
            code = load(data, at) - load(removed, at) + pulled * load(_NOT_MEAN, k)
            blends = load(p.blends, k), load(p.blends, 64 + k), load(p.blends, 128 + k)
            store(step, at, noise_step(drive, code, load(removed, at), *blends) - pulled)
    return _times(step, p.synthesis), hidden, (data, removed, bend, features, own, drives, step)


@kernel
def backward(d_out, d_hidden, noisy, noise, bends, carried, grid, hidden, saved, p, d_p):
    """The gradients of `noise`, `bends` and `carried`."""
    data, removed, bend, features, own, drives, step = saved
    count, width, kinds, stacked = len(noisy), len(p.bias), len(p.direct), len(bends) > 0
    _add_outer(d_p.synthesis, step, d_out)
    d_step, d_drives = _times_transposed(d_out, p.synthesis), np.empty_like(drives)
    d_code, d_removed, d_bend = np.empty_like(data), np.empty_like(data), np.empty_like(bend)
    for patch in range(count):
        for k in range(0, 64, LANES):
            at, to = 64 * patch + k, 32 * kinds * patch + k
            d, r, drive = load(d_step, at), load(removed, at), load(drives, to)
            pulled = gate(load(drives, to + 64)) * fade(load(bend, at)) if stacked else splat(0)
            code, d_cut = load(data, at) - r + pulled * load(_NOT_MEAN, k), d * (1 - gate(drive))
            of_code, of_removed = load(p.blends, k), load(p.blends, 64 + k)
            store(d_drives, to, -d * _gate_slope(drive) * (of_code * fade(code) + of_removed * r))
            _add(d_p.blends, k, d_cut * fade(code))
            _add(d_p.blends, 64 + k, d_cut * r)
            _add(d_p.blends, 128 + k, -d * r)
            store(d_code, at, d_cut * of_code * _fade_slope(code))
            store(d_removed, at, d_cut * of_removed - d * load(p.blends, 128 + k))
            if stacked:
                d_pulled, pull = load(d_code, at) * load(_NOT_MEAN, k) - d, load(drives, to + 64)
                store(d_drives, to + 64, d_pulled * _gate_slope(pull) * fade(load(bend, at)))
                store(d_bend, at, d_pulled * gate(pull) * _fade_slope(load(bend, at)))
        for k in range(0, 32 * kinds, LANES):
            _add(d_p.head_bias, k, load(d_drives, 32 * kinds * patch + k))
    _add_outer(d_p.heads, hidden, d_drives)
    d_total, around = _times_transposed(d_drives, p.heads), _neighbours(*grid)
    for at in range(0, hidden.size, LANES):
        store(d_total, at, (load(d_total, at) + load(d_hidden, at)) * _positive(load(hidden, at)))
    d_own, d_carried = np.empty_like(own), np.empty_like(own)
    for patch in range(count):
        for k in range(0, width, LANES):
            at, d = width * patch + k, splat(0)
            for tap in range(9):
                if around[patch, 8 - tap] >= 0:
                    d_other = load(d_total, width * around[patch, 8 - tap] + k)
                    d += load(p.context, width * tap + k) * d_other
                    _add(d_p.context, width * tap + k, load(own, at) * d_other)
            d *= _positive(load(own, at))
            store(d_own, at, d)
            store(d_carried, at, d * load(p.carry, k))
            _add(d_p.context_bias, k, load(d_total, at))
            _add(d_p.bias, k, d)
            _add(d_p.carry, k, d * load(carried, at))
    _add_outer(d_p.mix, features, d_own)
    d_features, d_data = _times_transposed(d_own, p.mix), d_step
    for patch in range(count):
        for k in range(0, 64, LANES):
            at, of = 64 * patch + k, 64 * kinds * patch + k
            for kind in range(kinds):
                d_drive = load(d_drives, 32 * kinds * patch + 64 * (kind // 3) + k)
                _add(d_features, of + 64 * kind, d_drive * load(p.direct, 64 * kind + k))
                _add(d_p.direct, 64 * kind + k, d_drive * load(features, of + 64 * kind))
            code = load(data, at) - load(removed, at)
            d = load(d_code, at) + load(d_features, of) * _squash_slope(code)
            if stacked:
                b, blend = load(bend, at), load(p.blend, k)
                d_blended = load(d_features, of + 128) * _squash_slope(code + blend * b)
                d += d_blended
                _add(d_p.blend, k, d_blended * b)
                _add(d_bend, at, d_blended * blend + load(d_features, of + 192) * _squash_slope(b))
            store(
                d_data,
                at,
                (d + load(d_features, of + 64) * _squash_slope(load(data, at))) * load(_NOT_MEAN, k),
            )
            _add(d_removed, at, -d)
    _add_outer(d_p.analysis, noisy, d_data)
    _add_outer(d_p.analysis, noise, d_removed)
    _add_outer(d_p.analysis, bends, d_bend)
    return _times_transposed(d_removed, p.analysis), _times_transposed(d_bend, p.analysis), d_carried
