"""The exact Lasso by coordinate-wise shrinkage, with the rest of the support following each move.

A pass finds the atoms that most violate their optimality conditions. Each in turn grows from zero while the
atoms in use adjust so as to stay optimal, and any that reaches zero on the way leaves. That takes the inverse
of the support's Gram matrix, which rank-one updates keep current. Signs are folded into the atoms, so that
sizes are positive.

A small ridge keeps the inverse finite for dependent atoms. It only damps steps, so the optimum is unchanged.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsenb.kernels.cpu.matmul import multiply
from sparsenb.kernels.cpu.reductions import largest, peak, total, where_greater
from sparsenb.kernels.cpu.simd import LANES, Vector, aligned_zeros, load, splat, store
from sparsenb.kernels.formulas.shrinkage import HALF, INFINITY, ONE, TWO, ZERO, Number, resolution
from sparsenb.kernels.jit import formula, helper
from sparsenb.kernels.operands import ATOM_GROUP, BATCH, Frame, Penalty, Solver, rounded_up
from sparsenb.support.array_types import Floats, Integers

_ENTRIES_PER_PASS = 4
_FIRST_RIDGE, _RIDGE_GROWTH = np.array([1e-6, 4], np.float32)
_TINY = np.float32(1e-37)


class Support(NamedTuple):
    """The atoms in use. The first six arrays have a slot for each, and zeros after the last."""

    atoms: NDArray[np.uintp]
    signs: Floats
    sizes: Floats
    inverse: Floats
    push: Floats
    response: Floats  # inverse @ push
    limits: Floats  # for every atom, the correlation at which it enters
    residual: Floats  # for every atom, its correlation with the residual
    correlations: Floats  # of each signal of the batch, with every atom


def make_supports(frame: Frame, penalty: Penalty, workers: int) -> Support:
    """An empty support for each worker, along a first axis of every array."""
    count, size = frame.atoms.shape
    slots = rounded_up(min(count, 2 * size) + 2, LANES)
    atoms, inverse = np.zeros((workers, slots), np.uintp), aligned_zeros(workers, slots, slots)
    signs, sizes, push, response = aligned_zeros(4, workers, slots)
    limits, residual = aligned_zeros(2, workers, count)
    limits[:] = penalty.weights
    correlations = aligned_zeros(workers, BATCH, count)
    return Support(atoms, signs, sizes, inverse, push, response, limits, residual, correlations)


@formula
def _add_outer(support: Support, used: int, scale: Number) -> None:
    inverse, response = support.inverse, support.response
    for column in range(0, used, LANES):
        factor = load(response, column) * scale
        for row in range(used):
            at = row * len(inverse) + column
            store(inverse, at, load(inverse, at) + factor * response[np.uintp(row)])


@formula
def _respond(support: Support, used: int) -> tuple[Number, Number, int]:
    """Fill `response`. Returns push·response, and the rate and slot of the fastest falling size."""
    inverse, push = support.inverse, support.push
    explained = rates = starts = splat(0)
    for column in range(0, used, LANES):
        even = odd = splat(0)
        for row in range(0, used, 2):
            at = row * len(inverse) + column
            even += push[np.uintp(row)] * load(inverse, at)
            odd += push[np.uintp(row + 1)] * load(inverse, at + len(inverse))
        response = even + odd
        store(support.response, column, response)
        explained += response * load(push, column)
        rate = response / max(load(support.sizes, column), _TINY)
        starts = where_greater(rate, rates, splat(column), starts)
        rates = max(rate, rates)
    rate, slot = largest(rates, starts)
    return total(explained), rate, slot


@formula
def _drop(support: Support, used: int, slot: int, weights: Floats) -> None:
    """Take an atom out, and move the last one into its slot."""
    inverse, last = support.inverse, used - 1
    support.limits[support.atoms[slot]] = weights[support.atoms[slot]]
    for column in range(used):
        support.response[column] = inverse[slot, column]
    _add_outer(support, used, -ONE / max(inverse[slot, slot], _FIRST_RIDGE))
    for column in range(used):
        inverse[slot, column], inverse[last, column] = inverse[last, column], ZERO
    for row in range(last):
        inverse[row, slot], inverse[row, last] = inverse[row, last], ZERO
    support.atoms[slot], support.signs[slot] = support.atoms[last], support.signs[last]
    support.sizes[slot], support.push[slot] = support.sizes[last], support.push[last]
    support.sizes[last] = support.push[last] = support.response[last] = ZERO


@formula
def _overlaps(support: Support, used: int, gram: Floats, atom: np.uintp) -> Number:
    """Set `push` to the atom's row of the Gram matrix. Returns its correlation with the current synthesis."""
    for slot in range(used):
        support.push[slot] = gram[atom, support.atoms[slot]] * support.signs[slot]
    fitted = splat(0)
    for at in range(0, used, LANES):
        fitted += load(support.push, at) * load(support.sizes, at)
    return total(fitted)


@formula
def _slide(
    support: Support, used: int, weights: Floats, slope: Number, ridge: Number, entering: bool
) -> tuple[int, Number, Number]:
    """Move the sizes against the response to `push` until `slope` is used up, dropping those that reach zero.

    Returns the atoms still used, the distance moved, and the curvature along the last stretch.
    """
    distance = ZERO
    while True:
        explained, rate, slot = _respond(support, used)
        curvature = ONE + ridge - explained if entering else ONE
        if not curvature > -ridge:  # rounding has spoilt the inverse
            return used, distance, -ONE
        curvature = max(curvature, ridge)
        stretch = slope / curvature
        blocked = rate * stretch > ONE
        stretch = ONE / rate if blocked else stretch
        for at in range(0, used, LANES):
            store(
                support.sizes, at, max(load(support.sizes, at) - stretch * load(support.response, at), ZERO)
            )
        distance += stretch
        if not blocked:
            return used, distance, curvature
        slope -= stretch * curvature
        _drop(support, used, slot, weights)
        used -= 1


@formula
def _price(
    support: Support, used: int, gram: Floats, correlations: Floats, start: int, flip: Number
) -> tuple[Vector, Vector]:
    """Fill `residual`. Returns each lane's worst violation, and the start of the vector that holds it."""
    worst = starts = here = splat(0)
    for column in range(0, len(gram), ATOM_GROUP):
        at = start + column
        a, b = load(correlations, at), load(correlations, at + LANES)
        c, d = load(correlations, at + 2 * LANES), load(correlations, at + 3 * LANES)
        for slot in range(used):
            code = support.sizes[slot] * support.signs[slot]
            at = int(np.intp(support.atoms[slot])) * len(gram) + column
            a, b = a - code * load(gram, at), b - code * load(gram, at + LANES)
            c, d = c - code * load(gram, at + 2 * LANES), d - code * load(gram, at + 3 * LANES)
        at = column
        for residual in (a, b, c, d):
            store(support.residual, at, residual)
            violation = max(residual, flip * residual) - load(support.limits, at)
            starts = where_greater(violation, worst, here, starts)
            worst = max(violation, worst)
            here += LANES
            at += LANES
    return worst, starts


@formula
def _enter(
    support: Support,
    used: int,
    weights: Floats,
    atom: np.uintp,
    sign: Number,
    size: Number,
    slope: Number,
    ridge: Number,
) -> tuple[int, bool]:
    """Add the atom whose overlaps are in `push`. Returns the atoms used, and whether the inverse is sound."""
    for at in range(0, used, LANES):
        store(support.push, at, load(support.push, at) * sign)
    used, distance, curvature = _slide(support, used, weights, slope, ridge, True)
    support.atoms[used], support.signs[used], support.sizes[used] = atom, sign, size + distance
    support.limits[atom] = INFINITY  # it cannot enter twice
    support.response[used] = -ONE
    _add_outer(support, used + 1, ONE / curvature)
    return used + 1, curvature > ZERO


@formula
def _release(support: Support, used: int, weights: Floats, code: Floats) -> None:
    """Write the support into `code`, and empty it."""
    for slot in range(used):
        atom = support.atoms[slot]
        code[atom] = support.sizes[slot] * support.signs[slot]
        support.limits[atom] = weights[atom]
        support.sizes[slot] = support.push[slot] = support.response[slot] = ZERO
        for at in range(0, used, LANES):
            store(support.inverse, slot * len(support.inverse) + at, splat(0))


@helper
def _run(
    support: Support,
    gram: Floats,
    correlations: Floats,
    weights: Floats,
    flip: Number,
    code: Floats,
    ridge: Number,
    tolerance: Number,
    max_passes: int,
) -> tuple[int, bool]:
    """Returns the passes taken, and whether the inverse stayed sound. Either way, `code` is updated."""
    room = len(support.sizes) - 2
    used, passes, sound = 0, 0, True
    if peak(code, 0, len(code)) > ZERO:
        for known in range(len(code)):
            size, sign, atom = abs(code[known]), np.copysign(ONE, code[known]), np.uintp(known)
            if size > ZERO and sound:
                code[atom] = ZERO
                if used < room:
                    _overlaps(support, used, gram, atom)
                    used, sound = _enter(support, used, weights, atom, sign, size, ZERO, ridge)
    settled, last_drift = used == 0, INFINITY
    while sound:
        worst, starts = _price(support, used, gram, correlations, 0, flip)
        violation, index = largest(worst, starts)
        drift = ZERO
        if not settled or violation <= tolerance or used == room:
            for slot in range(used):
                atom = support.atoms[slot]
                support.push[slot] = weights[atom] - support.residual[atom] * support.signs[slot]
                drift = max(drift, abs(support.push[slot]))
        if max(drift, violation) <= tolerance:
            break
        passes += 1
        if passes > max_passes:
            break
        if drift > max(tolerance, HALF * violation) or used == room:
            left = _slide(support, used, weights, ONE, ridge, False)[0]
            sound = drift < TWO * last_drift
            last_drift = min(drift, last_drift) if left == used else INFINITY
            used = left
            continue
        settled = ridge == _FIRST_RIDGE  # a larger ridge damps each entry, which leaves the others adrift
        last_drift = INFINITY
        bar = HALF * max(tolerance, violation)
        for entry in range(_ENTRIES_PER_PASS):
            atom = np.uintp(index)
            residual = correlations[atom] - _overlaps(support, used, gram, atom)
            residual = residual if entry else support.residual[atom]
            slope = max(residual, flip * residual) - weights[atom]
            if slope > bar:
                used, sound = _enter(
                    support, used, weights, atom, np.copysign(ONE, residual), ZERO, slope, ridge
                )
            worst = where_greater(splat(violation), worst, worst, splat(0))
            violation, index = largest(worst, starts)
            if violation <= bar or used == room or not sound:
                break
    _release(support, used, weights, code)
    return passes, sound


@formula
def solve(
    signals: Floats,
    frame: Frame,
    penalty: Penalty,
    solver: Solver,
    codes: Floats,
    steps: Integers,
    supports: Support,
    worker: int,
) -> None:
    """Improve the codes of at most `BATCH` signals."""
    support = Support(
        supports.atoms[worker],
        supports.signs[worker],
        supports.sizes[worker],
        supports.inverse[worker],
        supports.push[worker],
        supports.response[worker],
        supports.limits[worker],
        supports.residual[worker],
        supports.correlations[worker],
    )
    size, gram, weights = signals.shape[1], frame.gram, penalty.weights
    flip = -ONE if penalty.floor < ZERO else ZERO  # what a negative correlation counts for
    multiply(signals, len(signals), frame.transposed, support.correlations)
    for row in range(len(signals)):
        tolerance = max(solver.tolerance, resolution(peak(signals, row * size, size), size))
        ridge, done = _FIRST_RIDGE, False
        steps[row] = 0
        while not done and steps[row] <= solver.max_steps:
            # Rounding builds up in the inverse, so a long run starts again from where it got to.
            allowed = min(solver.max_steps - steps[row], 2 * len(support.sizes))
            correlations, code = support.correlations[row], codes[row]
            passes, sound = _run(support, gram, correlations, weights, flip, code, ridge, tolerance, allowed)
            steps[row] += passes
            ridge = max(HALF * ridge, _FIRST_RIDGE) if sound else ridge * _RIDGE_GROWTH
            done = sound and passes <= allowed
