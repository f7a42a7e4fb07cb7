"""Coordinate-wise shrinkage under any `Rule`: each step goes to the atom furthest from its optimum."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsenb.kernels.cpu.reductions import any_nonzero, largest, where_greater
from sparsenb.kernels.cpu.simd import LANES, aligned_copy, load, splat, store
from sparsenb.kernels.formulas.shrinkage import ZERO, Number, Rule, shrunk
from sparsenb.kernels.jit import formula
from sparsenb.support.array_types import Floats


class Bounds(NamedTuple):
    """For each atom, the range of its correlation with the residual in which its coefficient stays put."""

    low: Floats
    high: Floats
    idle_low: Floats  # the range while the coefficient is zero
    idle_high: Floats


def make_bounds(dead_zones: Floats, floor: float) -> Bounds:
    low = -dead_zones if floor < 0 else np.full_like(dead_zones, -np.inf)
    return Bounds(*(aligned_copy(bound) for bound in (low, dead_zones, low, dead_zones)))


@formula
def list_support(code: Floats, support: NDArray[np.uintp]) -> int:
    """Write the atoms that `code` uses into `support`, and return how many there are."""
    used = 0
    for start in range(0, len(code), LANES):
        if any_nonzero(load(code, start)):
            for atom in range(start, start + LANES):
                support[used] = atom
                used += code[np.uintp(atom)] != ZERO  # with no branch: a zero's place is written over
    return used


@formula
def _scan(correlations: Floats, gram: Floats, atom: int, move: Number, bounds: Bounds) -> tuple[Number, int]:
    """Take an atom's move out of the correlations. Returns the worst violation, and whose it is."""
    worst = starts = here = splat(0)
    for at in range(0, len(gram), LANES):
        value = load(correlations, at) - move * load(gram, atom * len(gram) + at)
        store(correlations, at, value)
        violation = max(value - load(bounds.high, at), load(bounds.low, at) - value)
        starts = where_greater(violation, worst, here, starts)
        worst = max(violation, worst)
        here += LANES
    return largest(worst, starts)


@formula
def descend(
    correlations: Floats,
    gram: Floats,
    weights: Floats,
    rule: Rule,
    tolerance: Number,
    max_steps: int,
    code: Floats,
    support: NDArray[np.uintp],
    used: int,
    bounds: Bounds,
) -> int:
    """Improve `code`, given the residual's `correlations` and the first `used` atoms of `support`.

    Returns how many atoms `support` then lists.
    """
    for slot in range(used):  # a warm start's coefficients are not known to be optimal, so each gets a visit
        bounds.low[support[slot]] = np.inf
    index, move = 0, ZERO
    for _ in range(max_steps):
        violation, index = _scan(correlations, gram, index, move, bounds)
        if not violation > tolerance:
            break
        atom = np.uintp(index)
        old = code[atom]
        new = shrunk(old + correlations[atom], weights[atom], rule.slope, rule.power, rule.floor)
        code[atom], move = new, new - old
        if new != ZERO:
            bounds.low[atom] = bounds.high[atom] = correlations[atom] - move
            support[used] = atom
            entered = old == ZERO
            used += entered
        elif old != ZERO:
            bounds.low[atom], bounds.high[atom] = bounds.idle_low[atom], bounds.idle_high[atom]
            used -= 1
            for slot in range(used):
                support[slot] = support[used] if support[slot] == atom else support[slot]
    for slot in range(used):
        atom = support[slot]
        bounds.low[atom], bounds.high[atom] = bounds.idle_low[atom], bounds.idle_high[atom]
    return used
