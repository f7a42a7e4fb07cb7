"""The Lasso for the rows of a matrix."""

from typing import Any

from sparsenb.kernels.cuda.runtime import cuda, kernel
from sparsenb.kernels.cuda.solvers import GROUP, THREADS, group_arrays, launch_groups, own_signal, solve
from sparsenb.kernels.formulas.shrinkage import ZERO, Rule
from sparsenb.kernels.operands import Frame, Solver

CODES_PER_CALL = 1 << 26


def encode(
    signals: Any, frame: Frame, weights: Any, floor: Any, solver: Solver, codes: Any, steps: Any
) -> None:
    """As on the CPU."""
    launch_groups(
        _encode, len(signals), frame, (weights, weights), Rule(floor=floor), solver, signals, codes, steps
    )


@kernel
def _encode(  # type: ignore[no-untyped-def]
    atoms, transposed, gram, weights, dead_zones, rule, solver, overflow, first, signals, codes, steps
) -> None:
    group = group_arrays(overflow, atoms.shape[0], atoms.shape[1])
    own_signals, own_codes, thread = group[0], group[2], cuda.threadIdx.x
    row = own_signal(first)
    real = row < len(signals)
    for at in range(thread, len(own_signals), THREADS):
        own_signals[at] = signals[row, at // GROUP] if real else ZERO
    warm = False
    for at in range(thread, len(own_codes), THREADS):
        own_codes[at] = codes[row, at // GROUP] if real else ZERO
        warm |= own_codes[at] != ZERO
    warm = cuda.syncthreads_or(1 if warm else 0) != 0
    taken = solve((atoms, transposed, gram, weights, dead_zones), rule, solver, warm, group)
    if real:
        steps[row] = taken
        for at in range(thread, len(own_codes), THREADS):
            codes[row, at // GROUP] = own_codes[at]
