"""The Lasso for the rows of a matrix: one serial kernel, which `prange` starts on every thread.

Signals differ widely in the steps that they need, and cores in their speed. So the rows are not shared out
beforehand: each worker takes the next batch as it finishes the last.
"""

from collections.abc import Sequence

import numba
import numpy as np
from llvmlite import ir
from numba.core import types
from numba.core.typing import Signature
from numba.extending import intrinsic

from sparsenb.kernels.cpu import active_set, proximal
from sparsenb.kernels.cpu.simd import Context, Lowering, aligned_zeros, emit_data
from sparsenb.kernels.formulas.shrinkage import ONE, ZERO, Rule
from sparsenb.kernels.jit import claim_threads, kernel, parallel_kernel
from sparsenb.kernels.operands import BATCH, COORDINATE, Frame, Penalty, Solver
from sparsenb.support.array_types import Floats, Integers

CODES_PER_THREAD = 1 << 21  # in one call, which cannot be interrupted
_FEWEST_FOR_THREADS = 1 << 17  # codes


def encode(
    signals: Floats,
    frame: Frame,
    penalty: Penalty,
    solver: Solver,
    warm: bool,
    codes: Floats,
    steps: Integers,
    threads: int,
) -> None:
    """Fill `codes`, and `steps` with the steps taken, or `max_steps + 1` if those were too few.

    If `warm`, `codes` holds a start, for the frame's unit atoms. Neither it nor `signals` is padded.
    """
    count, size = frame.atoms.shape
    workers = min(threads, -(-len(signals) // BATCH))
    worthwhile = workers > 1 and len(signals) * max(count, size) > _FEWEST_FOR_THREADS
    exact = solver.kind == COORDINATE
    with claim_threads(worthwhile) as parallel:
        workers = workers if parallel else 1
        batches = aligned_zeros(workers, BATCH, size), aligned_zeros(workers, BATCH, count)
        supports = active_set.make_supports(frame, penalty, workers) if exact else None
        scratch = None if exact else proximal.make_scratch(frame, workers)
        tickets = np.zeros(1, np.intp)
        arguments = signals, frame, penalty, solver, warm, codes, steps, tickets, *batches, supports, scratch
        if parallel:
            _encode_in_parallel(*arguments)
        else:
            _encode(*arguments, 0)


@intrinsic
def _take_ticket(_: Context, counter: types.Type) -> Lowering:
    """Return `counter[0]` and add one to it, so that no two threads get the same number."""

    def emit(
        context: Context, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        data = emit_data(context, builder, signature.args[0], args[0])
        return builder.atomic_rmw("add", data, context.get_constant(types.intp, 1), "monotonic")

    return types.intp(counter), emit


@kernel
def _encode(
    signals: Floats,
    frame: Frame,
    penalty: Penalty,
    solver: Solver,
    warm: bool,
    codes: Floats,
    steps: Integers,
    tickets: Integers,
    padded_signals: Floats,
    padded_codes: Floats,
    supports: active_set.Support | None,
    scratch: proximal.Scratch | None,
    worker: int,
) -> None:
    """Code batches until none is left. The arrays after `tickets` have a part for each worker.

    One of `supports` and `scratch` is None, so that Numba compiles only the other's solver.
    """
    own_signals, own_codes, norms = padded_signals[worker], padded_codes[worker], penalty.norms
    while True:
        first = BATCH * _take_ticket(tickets)
        rows = min(BATCH, len(signals) - first)
        if rows <= 0:
            break
        for row in range(rows):
            signal, start = signals[first + row], codes[first + row]
            for at in range(len(signal)):
                own_signals[row, at] = signal[at]
            for atom in range(own_codes.shape[1]):
                own_codes[row, atom] = ZERO
            if warm:
                for atom in range(len(start)):
                    own_codes[row, atom] = start[atom]
        batch, taken = own_signals[:rows], steps[first:]
        if supports is not None:
            active_set.solve(batch, frame, penalty, solver, own_codes, taken, supports, worker)
        if scratch is not None:
            rule = Rule(ONE, ONE, penalty.floor)
            proximal.iterate(batch, frame, penalty.weights, rule, solver, own_codes, taken, scratch, worker)
        for row in range(rows):
            code = codes[first + row]
            for atom in range(len(code)):
                code[atom] = own_codes[row, atom] / norms[atom]


@parallel_kernel
def _encode_in_parallel(
    signals: Floats,
    frame: Frame,
    penalty: Penalty,
    solver: Solver,
    warm: bool,
    codes: Floats,
    steps: Integers,
    tickets: Integers,
    padded_signals: Floats,
    padded_codes: Floats,
    supports: active_set.Support | None,
    scratch: proximal.Scratch | None,
) -> None:
    for worker in numba.prange(len(padded_signals)):
        _encode(
            signals, frame, penalty, solver, warm, codes, steps,
            tickets, padded_signals, padded_codes, supports, scratch, np.intp(worker),
        )  # fmt: skip
