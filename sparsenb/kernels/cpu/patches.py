"""Code the patches of an image a few at a time, and add up what the codes leave unexplained."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsenb.kernels.cpu.greedy import Bounds, descend, list_support, make_bounds
from sparsenb.kernels.cpu.matmul import multiply
from sparsenb.kernels.cpu.proximal import Scratch, iterate, make_scratch
from sparsenb.kernels.cpu.reductions import peak, total
from sparsenb.kernels.cpu.simd import LANES, aligned_zeros, load, splat, store
from sparsenb.kernels.formulas.shrinkage import ZERO, Number, patch_weight, resolution
from sparsenb.kernels.jit import formula, kernel
from sparsenb.kernels.operands import BATCH, COORDINATE, Frame, PatchCoder, PatchGrid, padded, rounded_up
from sparsenb.support.array_types import Floats, Integers, Shape

MARGIN = LANES  # spare columns that an image needs after its last patch, for whole vectors
KEEPS_RESIDUALS = False


class _PatchRuns(NamedTuple):
    """A patch as runs of up to `LANES` pixels of a row."""

    in_image: Integers  # where each run starts, from the patch's corner
    in_signal: Integers
    windows: Floats  # zero beyond the run's end
    ones: Floats  # one for each pixel of a signal, and zero for its padding


class _Batch(NamedTuple):
    signals: Floats
    correlations: Floats
    codes: Floats  # zeros, for patches whose codes are not kept
    steps: Integers
    atoms_used: Integers
    support: NDArray[np.uintp]


def sum_residuals(
    image: Floats, grid: PatchGrid, coder: PatchCoder, codes: Floats, corner: Shape
) -> tuple[Floats, Floats]:
    """The weighted sum of the patches' residuals at each pixel of `image`, and the sum of the weights.

    `codes` is (planes, Y, X, atoms), with the grid's first patch at `corner`: the coding starts from it and
    updates it. If it is empty, the coding starts from zero.
    """
    runs, batch = _patch_runs(image.shape, grid.patch, coder), _empty_batch(coder.frame)
    bounds, scratch = make_bounds(coder.dead_zones, coder.rule.floor), make_scratch(coder.frame, workers=1)
    sums, weights = np.zeros((2, *image.shape), np.float32)
    _sum_residuals(image, grid, coder, codes, corner, sums, weights, runs, batch, bounds, scratch)
    return sums, weights


def _patch_runs(image_shape: Shape, patch: Shape, coder: PatchCoder) -> _PatchRuns:
    planes, rows, width = patch
    starts = tuple(np.mgrid[:planes, :rows, :width:LANES].reshape(3, -1))
    return _PatchRuns(
        in_image=np.ravel_multi_index(starts, image_shape),
        in_signal=np.ravel_multi_index(starts, patch),
        windows=padded(coder.window, planes, rows, rounded_up(width, LANES)).reshape(-1, LANES),
        ones=padded(np.ones(coder.window.size), coder.frame.atoms.shape[1]),
    )


def _empty_batch(frame: Frame) -> _Batch:
    count, size = frame.atoms.shape
    return _Batch(
        signals=aligned_zeros(BATCH + 1, size),  # the last patch's last run spills over
        correlations=aligned_zeros(BATCH, count),
        codes=aligned_zeros(BATCH, count),
        steps=np.zeros(BATCH, np.intp),
        atoms_used=np.zeros(BATCH, np.intp),
        support=np.zeros(count + 1, np.uintp),
    )


@formula
def _centre(signals: Floats, start: int, ones: Floats, pixels: Number) -> Number:
    """Subtract a signal's mean and return it, and clear the padding."""
    sums = splat(0)
    for at in range(0, len(ones), LANES):
        sums += load(signals, start + at) * load(ones, at)
    mean = total(sums) / pixels
    for at in range(0, len(ones), LANES):
        store(signals, start + at, (load(signals, start + at) - mean) * load(ones, at))
    return mean


@formula
def _lift(signals: Floats, start: int, ones: Floats, level: Number) -> None:
    for at in range(0, len(ones), LANES):
        store(signals, start + at, load(signals, start + at) + level * load(ones, at))


@formula
def _read(image: Floats, corner: int, runs: _PatchRuns, signals: Floats, start: int, base: Number) -> None:
    """Copy a patch, less `base`. Each run spills into the place of the next, which then overwrites it."""
    for run in range(len(runs.in_image)):
        store(signals, start + runs.in_signal[run], load(image, corner + runs.in_image[run]) - base)


@formula
def _subtract_synthesis(
    signals: Floats, start: int, atoms: Floats, code: Floats, support: NDArray[np.uintp], used: int
) -> None:
    size = atoms.shape[1]
    for slot in range(used):
        value, row = code[support[slot]], np.intp(support[slot]) * size
        for at in range(0, size, LANES):
            store(signals, start + at, load(signals, start + at) - value * load(atoms, row + at))


@formula
def _add(
    signals: Floats, start: int, weight: Number, runs: _PatchRuns, corner: int, sums: Floats, weights: Floats
) -> None:
    for run in range(len(runs.in_image)):
        window, at = weight * load(runs.windows, run * LANES), corner + runs.in_image[run]
        store(sums, at, load(sums, at) + window * load(signals, start + runs.in_signal[run]))
        store(weights, at, load(weights, at) + window)


@kernel
def _sum_residuals(
    image: Floats,
    grid: PatchGrid,
    coder: PatchCoder,
    codes: Floats,
    corner: Shape,
    sums: Floats,
    weights: Floats,
    runs: _PatchRuns,
    batch: _Batch,
    bounds: Bounds,
    scratch: Scratch,
) -> None:
    frame, solver = coder.frame, coder.solver
    signals, correlations, blank, steps, atoms_used, support = batch
    size, pixels, step = signals.shape[1], np.float32(coder.window.size), grid.stride[2]
    warm = codes.size > 0
    greedy = solver.kind == COORDINATE
    worker = np.intp(0)
    for line in range(grid.counts[0] * grid.counts[1]):
        plane, row = divmod(line, grid.counts[1])
        z, y = grid.first[0] + plane * grid.stride[0], grid.first[1] + row * grid.stride[1]
        for column in range(0, grid.counts[2], BATCH):
            patches = min(BATCH, grid.counts[2] - column)
            start = (z * image.shape[1] + y) * image.shape[2] + grid.first[2] + column * step
            own = codes[corner[0] + plane, corner[1] + row, corner[2] + column :] if warm else blank
            for patch in range(patches):
                at = start + patch * step
                _read(image, at, runs, signals, patch * size, image.flat[at])
            for patch in range(patches):
                mean = _centre(signals, patch * size, runs.ones, pixels)
                if coder.codes_mean and peak(signals, patch * size, size) > ZERO:  # a flat patch has no noise
                    _lift(signals, patch * size, runs.ones, mean + image.flat[start + patch * step])
            if greedy:
                multiply(signals, patches, frame.transposed, correlations)
            else:
                iterate(
                    signals[:patches], frame, coder.weights, coder.rule, solver, own, steps, scratch, worker
                )
            for patch in range(patches):
                code = own[patch]
                used = list_support(code, support) if warm or not greedy else 0
                if greedy:
                    finest = resolution(peak(signals, patch * size, size), size)
                    tolerance = max(solver.tolerance, finest)
                    residual = correlations[patch]
                    _subtract_synthesis(residual, 0, frame.gram, code, support, used)
                    used = descend(
                        residual, frame.gram, coder.weights, coder.rule, tolerance, solver.max_steps,
                        code, support, used, bounds,
                    )  # fmt: skip
                _subtract_synthesis(signals, patch * size, frame.atoms, code, support, used)
                atoms_used[patch] = used
                if not warm:  # leave it blank for the next batch
                    for slot in range(used):
                        code[support[slot]] = ZERO
            for patch in range(patches):
                if coder.codes_mean:
                    _centre(signals, patch * size, runs.ones, pixels)
                weight = patch_weight(atoms_used[patch], coder.crowding)
                _add(signals, patch * size, weight, runs, start + patch * step, sums, weights)
