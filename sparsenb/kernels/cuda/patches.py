"""Code the patches of an image. Then each pixel gathers its residuals, in a fixed order, without atomics."""

import math
from typing import Any

import numpy as np
from numba import float32

from sparsenb.kernels.cuda.boxes import unravel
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
from sparsenb.kernels.formulas.shrinkage import ONE, ZERO
from sparsenb.kernels.operands import Grid, PatchCoder

MARGIN = 0
KEEPS_RESIDUALS = True  # of every patch, until they are gathered
_patch_weight = from_formula(formulas.patch_weight)


def sum_residuals(
    image: Any, grid: Grid, coder: PatchCoder, codes: Any, corner: tuple[int, ...]
) -> tuple[Any, Any]:
    """As on the CPU."""
    patches, warm = math.prod(grid.counts), codes.size > 0
    residuals = arrays.empty((patches, coder.window.size), "float32")
    shares = arrays.empty(patches, "float32")
    codes = codes if warm else arrays.empty((1, 1, 1, 1), "float32")
    model = coder.frame, (coder.weights, coder.dead_zones), coder.rule, coder.solver
    options = int(warm), int(coder.codes_mean), coder.crowding
    offsets = arrays.asarray(np.ravel_multi_index(np.indices(grid.patch), image.shape).ravel())
    launch_groups(
        _code, patches, *model, image, offsets, tuple(grid), options, codes, corner, residuals, shares
    )
    sums, weights = arrays.empty_like(image), arrays.empty_like(image)
    launch_each(
        _gather, image.size, residuals, shares, arrays.asarray(coder.window), tuple(grid), sums, weights
    )
    return sums, weights


@device_function
def _mean(values: Any, pixels: int) -> Any:
    own = ZERO
    for at in range(cuda.threadIdx.x, GROUP * pixels, THREADS):
        own += values[at]
    return signal_sum(own) / float32(pixels)


@device_function
def _read(image: Any, offsets: Any, grid: Any, place: Any, codes_mean: int, signals: Any) -> None:
    _, stride, first, _ = grid
    z, y, x = (
        first[0] + place[0] * stride[0],
        first[1] + place[1] * stride[1],
        first[2] + place[2] * stride[2],
    )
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
def _code(  # type: ignore[no-untyped-def]
    atoms, transposed, gram, weights, dead_zones, rule, solver, overflow, first,
    image, offsets, grid, options, codes, corner, residuals, shares,
) -> None:  # fmt: skip
    group = group_arrays(overflow, atoms.shape[0], atoms.shape[1])
    (warm, codes_mean, crowding), (patches, pixels) = options, residuals.shape
    own_residuals, own_codes, thread = group[1], group[2], cuda.threadIdx.x
    patch = own_signal(first)
    real, place = patch < patches, unravel(min(patch, patches - 1), grid[3])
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
def _covering(position: int, grid: Any, axis: int) -> Any:
    """Along an axis, the range of the patches that hold `position`, and its offset from the first patch."""
    patch, stride, offset = grid[0][axis], grid[1][axis], position - grid[2][axis]
    return max((offset - patch) // stride + 1, 0), min(offset // stride + 1, grid[3][axis]), offset


@kernel
def _gather(count: int, residuals: Any, shares: Any, window: Any, grid: Any, sums: Any, weights: Any) -> None:
    if cuda.grid(1) >= count:
        return
    patch, stride, _, counts = grid
    z, y, x = unravel(cuda.grid(1), sums.shape)
    planes, rows, columns = _covering(z, grid, 0), _covering(y, grid, 1), _covering(x, grid, 2)
    total = coverage = ZERO
    for plane in range(planes[0], planes[1]):
        for row in range(rows[0], rows[1]):
            for column in range(columns[0], columns[1]):
                dz, dy, dx = (
                    planes[2] - plane * stride[0],
                    rows[2] - row * stride[1],
                    columns[2] - column * stride[2],
                )
                number = (plane * counts[1] + row) * counts[2] + column
                weight = shares[number] * window[dz, dy, dx]
                total += weight * residuals[number, (dz * patch[1] + dy) * patch[2] + dx]
                coverage += weight
    sums[z, y, x], weights[z, y, x] = total, coverage
