"""Code the patches of an image. Then each pixel gathers its residuals, in a fixed order, without atomics."""

import math

import numpy as np
from numba import float32

from sparsenb.kernels.cuda.boxes import unravel
from sparsenb.kernels.cuda.copies import resident
from sparsenb.kernels.cuda.runtime import arrays, cuda, device_function, from_formula, kernel, launch_each
from sparsenb.kernels.cuda.solvers import (
    GROUP,
    THREADS,
    group_arrays,
    launch_groups,
    own_signal,
    signal_max,
    signal_sum,
    solve,
)
from sparsenb.kernels.formulas import shrinkage as formulas
from sparsenb.kernels.formulas.shrinkage import ONE, ZERO, Number, Rule
from sparsenb.kernels.operands import PatchCoder, PatchGrid, Solver
from sparsenb.support.array_types import Array, Shape

MARGIN = 0
KEEPS_RESIDUALS = True  # of every patch, until they are gathered
_patch_weight = from_formula(formulas.patch_weight)


def sum_residuals(
    image: Array, grid: PatchGrid, coder: PatchCoder, codes: Array, corner: Shape
) -> tuple[Array, Array]:
    """As on the CPU."""
    patches = math.prod(grid.counts)
    warm = codes.size > 0
    residuals = arrays.empty((patches, coder.window.size), "float32")
    shares = arrays.empty(patches, "float32")
    codes = codes if warm else arrays.empty((1, 1, 1, 1), "float32")
    model = coder.frame, (coder.weights, coder.dead_zones), coder.rule, coder.solver
    options = int(warm), int(coder.codes_mean), coder.crowding
    offsets = resident(np.ravel_multi_index(np.indices(grid.patch), image.shape).ravel())
    launch_groups(
        _code, patches, *model, image, offsets, tuple(grid), *options, codes, corner, residuals, shares
    )
    sums, weights = arrays.empty_like(image), arrays.empty_like(image)
    launch_each(_gather, image.size, residuals, shares, resident(coder.window), tuple(grid), sums, weights)
    return sums, weights


@device_function
def _mean(values: Array, pixels: int) -> Number:
    own = ZERO
    for at in range(cuda.threadIdx.x, GROUP * pixels, THREADS):
        own += values[at]
    return signal_sum(own) / float32(pixels)


@device_function
def _read(
    image: Array, offsets: Array, grid: PatchGrid, place: Shape, codes_mean: int, signals: Array
) -> None:
    _, stride, first, _ = grid
    z = first[0] + place[0] * stride[0]
    y = first[1] + place[1] * stride[1]
    x = first[2] + place[2] * stride[2]
    start = (z * image.shape[1] + y) * image.shape[2] + x
    pixels, base, spread = len(offsets), image[z, y, x], ZERO
    for at in range(cuda.threadIdx.x, len(signals), THREADS):
        signals[at] = image.flat[start + offsets[at // GROUP]] - base if at < GROUP * pixels else ZERO
        spread = max(spread, abs(signals[at]))
    if codes_mean and signal_max(spread) == ZERO:
        base = ZERO  # a flat patch has no noise
    level = base if codes_mean else -_mean(signals, pixels)
    for at in range(cuda.threadIdx.x, GROUP * pixels, THREADS):
        signals[at] += level


@kernel
def _code(
    atoms: Array,
    transposed: Array,
    gram: Array,
    weights: Array,
    dead_zones: Array,
    rule: Rule,
    solver: Solver,
    overflow: Array,
    first: int,
    image: Array,
    offsets: Array,
    grid: PatchGrid,
    warm: int,
    codes_mean: int,
    crowding: Number,
    codes: Array,
    corner: Shape,
    residuals: Array,
    shares: Array,
) -> None:
    group = group_arrays(overflow, atoms.shape[0], atoms.shape[1])
    patches, pixels = residuals.shape
    own_residuals, own_codes, thread = group[1], group[2], cuda.threadIdx.x
    patch = own_signal(first)
    real = patch < patches  # a group's spare threads repeat the last patch, and store nothing
    place = unravel(min(patch, patches - 1), grid[3])
    plane, row, column = corner[0] + place[0], corner[1] + place[1], corner[2] + place[2]
    _read(image, offsets, grid, place, codes_mean, group[0])
    for at in range(thread, len(own_codes), THREADS):
        own_codes[at] = codes[plane, row, column, at // GROUP] if warm and real else ZERO
    solve((atoms, transposed, gram, weights, dead_zones), rule, solver, warm != 0, group)
    used = ZERO
    for at in range(thread, len(own_codes), THREADS):
        used += ONE if own_codes[at] != ZERO else ZERO
        if warm and real:
            codes[plane, row, column, at // GROUP] = own_codes[at]
    share = _patch_weight(signal_sum(used), crowding)
    mean = _mean(own_residuals, pixels) if codes_mean else ZERO
    if real:
        shares[patch] = share
        for at in range(thread, GROUP * pixels, THREADS):
            residuals[patch, at // GROUP] = own_residuals[at] - mean


@device_function
def _covering(position: int, grid: PatchGrid, axis: int) -> tuple[int, int, int]:
    """Along an axis, the range of the patches that hold `position`, and its offset from the first patch."""
    patch, stride, first, counts = grid
    offset = position - first[axis]
    start = max((offset - patch[axis]) // stride[axis] + 1, 0)
    stop = min(offset // stride[axis] + 1, counts[axis])
    return start, stop, offset


@kernel
def _gather(
    count: int, residuals: Array, shares: Array, window: Array, grid: PatchGrid, sums: Array, weights: Array
) -> None:
    if cuda.grid(1) >= count:
        return
    patch, stride, _, counts = grid
    z, y, x = unravel(cuda.grid(1), sums.shape)
    planes, rows, columns = _covering(z, grid, 0), _covering(y, grid, 1), _covering(x, grid, 2)
    total = coverage = ZERO
    for plane in range(planes[0], planes[1]):
        for row in range(rows[0], rows[1]):
            for column in range(columns[0], columns[1]):
                dz = planes[2] - plane * stride[0]
                dy = rows[2] - row * stride[1]
                dx = columns[2] - column * stride[2]
                number = (plane * counts[1] + row) * counts[2] + column
                weight = shares[number] * window[dz, dy, dx]
                total += weight * residuals[number, (dz * patch[1] + dy) * patch[2] + dx]
                coverage += weight
    sums[z, y, x], weights[z, y, x] = total, coverage
