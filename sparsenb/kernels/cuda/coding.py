"""The Lasso for the rows of a matrix."""

from sparsenb.kernels.cuda.copies import resident
from sparsenb.kernels.cuda.runtime import cuda, kernel
from sparsenb.kernels.cuda.solvers import GROUP, THREADS, group_arrays, launch_groups, own_signal, solve
from sparsenb.kernels.formulas.shrinkage import ZERO, Rule
from sparsenb.kernels.operands import Frame, Penalty, Solver
from sparsenb.support.array_types import Array

CODES_PER_THREAD = 1 << 26  # in one call, from one of the host's threads


def encode(
    signals: Array,
    frame: Frame,
    penalty: Penalty,
    solver: Solver,
    warm: bool,
    codes: Array,
    steps: Array,
    threads: int,
) -> None:
    """As on the CPU, whose `threads` play no part."""
    if not warm:
        codes.fill(0)
    penalties = penalty.weights, penalty.weights  # under an ℓ1 penalty, they are the dead zones too
    rule, norms = Rule(floor=penalty.floor), resident(penalty.norms)
    launch_groups(_encode, len(signals), frame, penalties, rule, solver, signals, norms, codes, steps)


@kernel
def _encode(
    atoms: Array,
    transposed: Array,
    gram: Array,
    weights: Array,
    dead_zones: Array,
    rule: Rule,
    solver: Solver,
    overflow: Array,
    first: int,
    signals: Array,
    norms: Array,
    codes: Array,
    steps: Array,
) -> None:
    group = group_arrays(overflow, atoms.shape[0], atoms.shape[1])
    own_signals, own_codes, thread = group[0], group[2], cuda.threadIdx.x
    row = own_signal(first)
    real = row < len(signals)
    size, count = signals.shape[1], codes.shape[1]  # without the frame's padding
    for at in range(thread, len(own_signals), THREADS):
        own_signals[at] = signals[row, at // GROUP] if real and at < GROUP * size else ZERO
    warm = False
    for at in range(thread, len(own_codes), THREADS):
        own_codes[at] = codes[row, at // GROUP] if real and at < GROUP * count else ZERO
        warm |= own_codes[at] != ZERO
    warm = cuda.syncthreads_or(1 if warm else 0) != 0
    taken = solve((atoms, transposed, gram, weights, dead_zones), rule, solver, warm, group)
    if real:
        steps[row] = taken
        for at in range(thread, GROUP * count, THREADS):
            codes[row, at // GROUP] = own_codes[at] / norms[at // GROUP]
