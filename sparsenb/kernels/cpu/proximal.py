"""ISTA and FISTA, on a batch of signals that each stop in their own time."""

from typing import NamedTuple

import numpy as np

from sparsenb.kernels.cpu.matmul import multiply
from sparsenb.kernels.cpu.reductions import largest, peak, total
from sparsenb.kernels.cpu.simd import LANES, aligned_zeros, load, splat, store
from sparsenb.kernels.formulas.shrinkage import (
    ONE,
    ZERO,
    Number,
    Rule,
    momentum,
    resolution,
    shrunk,
    stepped_slope,
)
from sparsenb.kernels.jit import formula, helper
from sparsenb.kernels.operands import BATCH, FISTA, Frame, Solver
from sparsenb.support.array_types import Floats, Integers


class Scratch(NamedTuple):
    """For each worker, a row for each signal that is still iterating."""

    rows: Integers  # which signal it is
    ages: Integers  # its steps since the momentum was last reset
    points: Floats
    residuals: Floats
    gradients: Floats


def make_scratch(frame: Frame, workers: int) -> Scratch:
    count, size = frame.atoms.shape
    rows, ages = np.zeros((2, workers, BATCH), np.intp)
    points, gradients = aligned_zeros(2, workers, BATCH, count)
    return Scratch(rows, ages, points, aligned_zeros(workers, BATCH, size), gradients)


@formula
def _shrink_step(
    point: Floats,
    gradient: Floats,
    weights: Floats,
    step: Number,
    slope: Number,
    power: Number,
    floor: Number,
) -> None:
    """Overwrite `gradient` with the next code."""
    for atom in range(len(point)):
        gradient[atom] = shrunk(
            point[atom] + step * gradient[atom], step * weights[atom], slope, power, floor
        )


@helper
def iterate(
    signals: Floats,
    frame: Frame,
    weights: Floats,
    rule: Rule,
    solver: Solver,
    codes: Floats,
    steps: Integers,
    scratch: Scratch,
    worker: int,
) -> None:
    """Improve the codes of at most `BATCH` signals, under any `Rule`."""
    count, size = frame.atoms.shape
    live = len(signals)
    rows, ages, points = scratch.rows[worker], scratch.ages[worker], scratch.points[worker]
    residuals, gradients = scratch.residuals[worker], scratch.gradients[worker]
    slope = stepped_slope(rule.slope, solver.step)
    for row in range(live):
        rows[row], ages[row] = row, 0
        steps[row] = solver.max_steps + 1  # unless it converges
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
            keeps_momentum = solver.kind == FISTA and total(agreement) > ZERO
            age = ages[slot] + 1 if keeps_momentum else 0
            inertia = momentum(age)
            for at in range(0, count, LANES):
                code = load(update, at)
                store(points, kept * count + at, code + inertia * (code - load(codes, row * count + at)))
                store(codes, row * count + at, code)
            finest = resolution(peak(signals, row * size, size), size)
            largest_move = largest(moves, splat(0))[0]
            if largest_move <= max(solver.step * solver.tolerance, finest):
                steps[row] = taken
            else:
                rows[kept], ages[kept] = row, age
                kept += 1
        live = kept
        if not live:
            break
