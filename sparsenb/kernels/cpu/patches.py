"""Code the patches of an image a few at a time, and add up what the codes leave unexplained."""

from typing import Any, NamedTuple

import numpy as np

from sparsenb.kernels.cpu.greedy import descend, list_support, make_bounds
from sparsenb.kernels.cpu.matmul import multiply
from sparsenb.kernels.cpu.proximal import BATCH, iterate, make_scratch
from sparsenb.kernels.cpu.reductions import peak, total
from sparsenb.kernels.cpu.simd import LANES, aligned_zeros, load, splat, store
from sparsenb.kernels.formulas.shrinkage import ZERO, patch_weight, resolution
from sparsenb.kernels.jit import formula, kernel
from sparsenb.kernels.operands import COORDINATE, Grid, PatchCoder, padded, rounded_up

MARGIN = LANES  # spare columns that an image needs after its last patch, for whole vectors
KEEPS_RESIDUALS = False


class _Layout(NamedTuple):
    """A patch as runs of up to `LANES` pixels of a row."""

    in_image: Any  # where each run starts, from the patch's corner
    in_signal: Any
    windows: Any  # zero beyond the run's end
    ones: Any  # one for each pixel of a signal, and zero for its padding


class _Batch(NamedTuple):
    signals: Any
    correlations: Any
    codes: Any  # zeros, for patches whose codes are not kept
    steps: Any
    support: Any


def sum_residuals(
    image: Any, grid: Grid, coder: PatchCoder, codes: Any, corner: tuple[int, ...]
) -> tuple[Any, Any]:
    """The weighted sum of the patches' residuals at each pixel of `image`, and the sum of the weights.

    `codes` is (planes, Y, X, atoms), with the grid's first patch at `corner`: the coding starts from it and
    updates it. If it is empty, the coding starts from zero.
    """
    count, size = coder.frame.atoms.shape
    width = grid.patch[2]
    z, y, x = np.mgrid[: grid.patch[0], : grid.patch[1], :width:LANES].reshape(3, -1)
    windows = padded(coder.window, *grid.patch[:2], rounded_up(width, LANES)).reshape(-1, LANES)
    ones = padded(np.ones(coder.window.size), size)
    in_image, in_signal = (np.ravel_multi_index((z, y, x), shape) for shape in (image.shape, grid.patch))
    signals, correlations = aligned_zeros(BATCH + 1, size), aligned_zeros(BATCH, count)
    steps, support = np.zeros(BATCH, np.intp), np.zeros(count + 1, np.uintp)
    batch = _Batch(signals, correlations, aligned_zeros(BATCH, count), steps, support)
    sums, weights = np.zeros((2, *image.shape), np.float32)
    tools = (
        _Layout(in_image, in_signal, windows, ones),
        batch,
        make_bounds(coder.dead_zones, coder.rule.floor),
    )
    _sum_residuals(image, grid, coder, codes, corner, sums, weights, *tools, make_scratch(coder.frame))
    return sums, weights


@formula
def _centre(signals: Any, start: int, ones: Any, pixels: Any) -> Any:
    """Subtract a signal's mean and return it, and clear the padding."""
    sums = splat(0)
    for at in range(0, len(ones), LANES):
        sums += load(signals, start + at) * load(ones, at)
    mean = total(sums) / pixels
    for at in range(0, len(ones), LANES):
        store(signals, start + at, (load(signals, start + at) - mean) * load(ones, at))
    return mean


@formula
def _lift(signals: Any, start: int, ones: Any, level: Any) -> None:
    for at in range(0, len(ones), LANES):
        store(signals, start + at, load(signals, start + at) + level * load(ones, at))


@formula
def _read(image: Any, corner: int, layout: Any, signals: Any, start: int, base: Any) -> None:
    """Copy a patch, less `base`. Each run spills into the place of the next, which then overwrites it."""
    for run in range(len(layout.in_image)):
        store(signals, start + layout.in_signal[run], load(image, corner + layout.in_image[run]) - base)


@formula
def _subtract_synthesis(signals: Any, start: int, atoms: Any, code: Any, support: Any, used: int) -> None:
    size = atoms.shape[1]
    for slot in range(used):
        value, row = code[support[slot]], np.intp(support[slot]) * size
        for at in range(0, size, LANES):
            store(signals, start + at, load(signals, start + at) - value * load(atoms, row + at))


@formula
def _add(signals: Any, start: int, weight: Any, layout: Any, corner: int, sums: Any, weights: Any) -> None:
    for run in range(len(layout.in_image)):
        window, at = weight * load(layout.windows, run * LANES), corner + layout.in_image[run]
        store(sums, at, load(sums, at) + window * load(signals, start + layout.in_signal[run]))
        store(weights, at, load(weights, at) + window)


@kernel
def _sum_residuals(
    image: Any,
    grid: Any,
    coder: Any,
    codes: Any,
    corner: Any,
    sums: Any,
    weights: Any,
    layout: Any,
    batch: Any,
    bounds: Any,
    scratch: Any,
) -> None:
    frame, solver, (signals, correlations, blank, steps, support) = coder.frame, coder.solver, batch
    size, pixels, warm = signals.shape[1], np.float32(coder.window.size), codes.size > 0
    greedy, step = solver.kind == COORDINATE, grid.stride[2]
    for line in range(grid.counts[0] * grid.counts[1]):
        plane, row = divmod(line, grid.counts[1])
        z, y = grid.first[0] + plane * grid.stride[0], grid.first[1] + row * grid.stride[1]
        for column in range(0, grid.counts[2], BATCH):
            patches = min(BATCH, grid.counts[2] - column)
            start = (z * image.shape[1] + y) * image.shape[2] + grid.first[2] + column * step
            own = codes[corner[0] + plane, corner[1] + row, corner[2] + column :] if warm else blank
            for patch in range(patches):
                at = start + patch * step
                _read(image, at, layout, signals, patch * size, image.flat[at])
            for patch in range(patches):
                mean = _centre(signals, patch * size, layout.ones, pixels)
                if coder.codes_mean and peak(signals, patch * size, size) > ZERO:  # a flat patch has no noise
                    _lift(signals, patch * size, layout.ones, mean + image.flat[start + patch * step])
            if greedy:
                multiply(signals, patches, frame.transposed, correlations)
            else:
                iterate(signals[:patches], frame, coder.weights, coder.rule, solver, own, steps, scratch)
            for patch in range(patches):
                code = own[patch]
                used = list_support(code, support) if warm or not greedy else 0
                if greedy:
                    finest = resolution(peak(signals, patch * size, size), size)
                    stop = (max(solver.tolerance, finest), solver.max_steps)
                    residual = correlations[patch]
                    _subtract_synthesis(residual, 0, frame.gram, code, support, used)
                    used = descend(
                        residual, frame.gram, coder.weights, coder.rule, stop, code, support, used, bounds
                    )
                _subtract_synthesis(signals, patch * size, frame.atoms, code, support, used)
                steps[patch] = used
                for slot in range(0 if warm else used):
                    code[support[slot]] = ZERO
            for patch in range(patches):
                if coder.codes_mean:
                    _centre(signals, patch * size, layout.ones, pixels)
                weight = patch_weight(steps[patch], coder.crowding)
                _add(signals, patch * size, weight, layout, start + patch * step, sums, weights)
