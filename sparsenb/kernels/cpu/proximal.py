"""ISTA and FISTA, on a batch of signals that each stop in their own time."""

from typing import Any, NamedTuple

import numpy as np

from sparsenb.kernels.cpu.matmul import ROWS, multiply
from sparsenb.kernels.cpu.reductions import largest, peak, total
from sparsenb.kernels.cpu.simd import LANES, aligned_zeros, load, splat, store
from sparsenb.kernels.formulas.shrinkage import ONE, ZERO, Rule, momentum, resolution, shrunk, stepped_slope
from sparsenb.kernels.jit import formula, helper, kernel
from sparsenb.kernels.operands import FISTA, Frame, Solver

BATCH = 4 * ROWS


class Scratch(NamedTuple):
    """A row for each signal that is still iterating."""

    rows: Any  # which signal it is
    ages: Any  # its steps since the momentum was last reset
    points: Any
    residuals: Any
    gradients: Any


def make_scratch(frame: Frame) -> Scratch:
    count, size = frame.atoms.shape
    rows, ages = np.zeros((2, BATCH), np.intp)
    return Scratch(
        rows, ages, aligned_zeros(BATCH, count), aligned_zeros(BATCH, size), aligned_zeros(BATCH, count)
    )


def encode(
    signals: Any, frame: Frame, weights: Any, floor: Any, solver: Solver, codes: Any, steps: Any
) -> None:
    _encode(signals, frame, weights, Rule(floor=floor), solver, codes, steps, make_scratch(frame))


@kernel
def _encode(
    signals: Any, frame: Any, weights: Any, rule: Any, solver: Any, codes: Any, steps: Any, scratch: Any
) -> None:
    for row in range(0, len(signals), BATCH):
        iterate(signals[row : row + BATCH], frame, weights, rule, solver, codes[row:], steps[row:], scratch)


@formula
def _shrink_step(
    point: Any, gradient: Any, weights: Any, step: Any, slope: Any, power: Any, floor: Any
) -> None:
    """Overwrite `gradient` with the next code."""
    for atom in range(len(point)):
        gradient[atom] = shrunk(
            point[atom] + step * gradient[atom], step * weights[atom], slope, power, floor
        )


@helper
def iterate(
    signals: Any, frame: Any, weights: Any, rule: Any, solver: Any, codes: Any, steps: Any, scratch: Any
) -> None:
    """Improve the codes of at most `BATCH` signals, under any `Rule`."""
    (count, size), live = frame.atoms.shape, len(signals)
    rows, ages, points, residuals, gradients = scratch
    slope = stepped_slope(rule.slope, solver.step)
    for row in range(live):
        rows[row], ages[row], steps[row] = row, 0, solver.max_steps + 1
        for at in range(0, count, LANES):
            store(points, row * count + at, load(codes, row * count + at))
    for taken in range(1, solver.max_steps + 1):
        multiply(points, live, frame.atoms, residuals)
        for slot in range(live):
            for at in range(0, size, LANES):
                fitted = load(residuals, slot * size + at)
                store(residuals, slot * size + at, load(signals, rows[slot] * size + at) - fitted)
        multiply(residuals, live, frame.transposed, gradients)
        kept = 0
        for slot in range(live):
            row, point, update = rows[slot], points[slot], gradients[slot]
            if rule.power == ONE:  # a constant power lets the loop vectorise
                _shrink_step(point, update, weights, solver.step, slope, ONE, rule.floor)
            else:
                _shrink_step(point, update, weights, solver.step, slope, rule.power, rule.floor)
            moves = agreement = splat(0)
            for at in range(0, count, LANES):
                move = load(update, at) - load(point, at)
                moves = max(abs(move), moves)
                agreement += move * (load(update, at) - load(codes, row * count + at))
            age = ages[slot] + 1 if solver.kind == FISTA and total(agreement) > ZERO else 0
            inertia = momentum(age)
            for at in range(0, count, LANES):
                code = load(update, at)
                store(points, kept * count + at, code + inertia * (code - load(codes, row * count + at)))
                store(codes, row * count + at, code)
            finest = resolution(peak(signals, row * size, size), size)
            if largest(moves, splat(0))[0] <= max(solver.step * solver.tolerance, finest):
                steps[row] = taken
            else:
                rows[kept], ages[kept] = row, age
                kept += 1
        live = kept
        if not live:
            break
