"""The exact Lasso by coordinate-wise shrinkage, with the rest of the support following each move.

A pass finds the atoms that most violate their optimality conditions. Each in turn grows from zero while the
atoms in use adjust so as to stay optimal, and any that reaches zero on the way leaves. That takes the inverse
of the support's Gram matrix, which rank-one updates keep current. Signs are folded into the atoms, so that
sizes are positive.

A small ridge keeps the inverse finite for dependent atoms. It only damps steps, so the optimum is unchanged.
"""

from typing import Any, NamedTuple

import numpy as np

from sparsenb.kernels.cpu.matmul import ROWS, multiply
from sparsenb.kernels.cpu.reductions import largest, peak, total, where_greater
from sparsenb.kernels.cpu.simd import LANES, aligned_zeros, load, splat, store
from sparsenb.kernels.formulas.shrinkage import HALF, INFINITY, ONE, TWO, ZERO, resolution
from sparsenb.kernels.jit import formula, helper, kernel
from sparsenb.kernels.operands import ATOM_GROUP, Frame, Solver, rounded_up

_BATCH = 4 * ROWS
_ENTRIES_PER_PASS = 4
_FIRST_RIDGE, _RIDGE_GROWTH = np.array([1e-6, 4], np.float32)
_TINY = np.float32(1e-37)


class _Support(NamedTuple):
    """The atoms in use. The first six arrays have a slot for each, and zeros after the last."""

    atoms: Any
    signs: Any
    sizes: Any
    inverse: Any
    push: Any
    response: Any  # inverse @ push
    limits: Any  # for every atom, the correlation at which it enters
    residual: Any  # for every atom, its correlation with the residual


def encode(
    signals: Any, frame: Frame, weights: Any, floor: Any, solver: Solver, codes: Any, steps: Any
) -> None:
    count, size = frame.atoms.shape
    slots = rounded_up(min(count, 2 * size) + 2, LANES)
    signs, sizes, push, response = aligned_zeros(4, slots)
    limits, residual = aligned_zeros(2, count)
    limits[:] = weights
    inverse = aligned_zeros(slots, slots)
    support = _Support(np.zeros(slots, np.uintp), signs, sizes, inverse, push, response, limits, residual)
    _encode(signals, frame, weights, floor, solver, codes, steps, support, aligned_zeros(_BATCH, count))


@formula
def _add_outer(support: Any, used: int, scale: Any) -> None:
    inverse, response = support.inverse, support.response
    for column in range(0, used, LANES):
        factor = load(response, column) * scale
        for row in range(used):
            at = row * len(inverse) + column
            store(inverse, at, load(inverse, at) + factor * response[np.uintp(row)])


@formula
def _respond(support: Any, used: int) -> Any:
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
def _drop(support: Any, used: int, slot: int, weights: Any) -> None:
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
def _overlaps(support: Any, used: int, gram: Any, atom: Any) -> Any:
    """Set `push` to the atom's row of the Gram matrix. Returns its correlation with the current synthesis."""
    for slot in range(used):
        support.push[slot] = gram[atom, support.atoms[slot]] * support.signs[slot]
    fitted = splat(0)
    for at in range(0, used, LANES):
        fitted += load(support.push, at) * load(support.sizes, at)
    return total(fitted)


@formula
def _slide(support: Any, used: int, weights: Any, slope: Any, ridge: Any, entering: bool) -> Any:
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
def _price(support: Any, used: int, gram: Any, correlations: Any, start: int, flip: Any) -> Any:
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
    support: Any, used: int, weights: Any, atom: Any, sign: Any, size: Any, slope: Any, ridge: Any
) -> Any:
    """Add the atom whose overlaps are in `push`. Returns the atoms used, and whether the inverse is sound."""
    for at in range(0, used, LANES):
        store(support.push, at, load(support.push, at) * sign)
    used, distance, curvature = _slide(support, used, weights, slope, ridge, True)
    support.atoms[used], support.signs[used], support.sizes[used] = atom, sign, size + distance
    support.limits[atom], support.response[used] = INFINITY, -ONE
    _add_outer(support, used + 1, ONE / curvature)
    return used + 1, curvature > ZERO


@formula
def _release(support: Any, used: int, weights: Any, code: Any) -> None:
    """Write the support into `code`, and empty it."""
    for slot in range(used):
        atom = support.atoms[slot]
        code[atom], support.limits[atom] = support.sizes[slot] * support.signs[slot], weights[atom]
        support.sizes[slot] = support.push[slot] = support.response[slot] = ZERO
        for at in range(0, used, LANES):
            store(support.inverse, slot * len(support.inverse) + at, splat(0))


@helper
def _solve(
    support: Any, gram: Any, correlations: Any, weights: Any, flip: Any, code: Any, ridge: Any, stop: Any
) -> tuple[int, bool]:
    """Returns the passes taken, and whether the inverse stayed sound. Either way, `code` is updated."""
    (tolerance, max_passes), room = stop, len(support.sizes) - 2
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
            used, last_drift = left, min(drift, last_drift) if left == used else INFINITY
            continue
        settled, last_drift, bar = ridge == _FIRST_RIDGE, INFINITY, HALF * max(tolerance, violation)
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


@kernel
def _encode(
    signals: Any,
    frame: Any,
    weights: Any,
    floor: Any,
    solver: Any,
    codes: Any,
    steps: Any,
    support: Any,
    batch: Any,
) -> None:
    size = signals.shape[1]
    flip = -ONE if floor < ZERO else ZERO
    for row in range(len(signals)):
        if row % _BATCH == 0:
            multiply(signals[row:], min(_BATCH, len(signals) - row), frame.transposed, batch)
        finest = resolution(peak(signals, row * size, size), size)
        tolerance, ridge, sound = max(solver.tolerance, finest), _FIRST_RIDGE, False
        steps[row] = 0
        while not sound and steps[row] <= solver.max_steps:
            # Rounding builds up in the inverse, so a long run starts again from where it got to.
            allowed = min(solver.max_steps - steps[row], 2 * len(support.sizes))
            correlations, stop = batch[row % _BATCH], (tolerance, allowed)
            passes, sound = _solve(support, frame.gram, correlations, weights, flip, codes[row], ridge, stop)
            steps[row] += passes
            ridge = max(HALF * ridge, _FIRST_RIDGE) if sound else ridge * _RIDGE_GROWTH
            sound = sound and passes <= allowed
