"""The Lasso solvers. A block of threads takes a group of signals through their whole iteration.

The group's arrays interleave its signals, so value i of signal s is at i·GROUP + s. A thread that strides
through them by `THREADS` thus stays with one signal, and no two threads meet in a bank of shared memory.
"""

from typing import TypeAlias

from numba import float32, int32

from sparsenb.kernels.cuda.copies import resident
from sparsenb.kernels.cuda.runtime import arrays, cuda, device_function, from_formula, launch
from sparsenb.kernels.formulas import shrinkage as formulas
from sparsenb.kernels.formulas.shrinkage import INFINITY, ZERO, Number, Rule
from sparsenb.kernels.jit import Compiled
from sparsenb.kernels.operands import COORDINATE, FISTA, Frame, Solver
from sparsenb.support.array_types import Array, Floats

# Named tuples reach a kernel as plain ones.
Model: TypeAlias = tuple[
    Array, Array, Array, Array, Array
]  # a `Frame`, then the atoms' weights and dead zones
Group: TypeAlias = tuple[Array, Array, Array, Array, Array]  # as from `group_arrays`

GROUP, THREADS = 4, 32
_MOST_SHARED_FLOATS = 11_000  # under the 48 KiB that every GPU grants
_MOST_OVERFLOWING_BLOCKS = 1024
_MAILBOXES = 7  # arrays at the start of shared memory, with a value for each thread

_shrunk, _momentum = from_formula(formulas.shrunk), from_formula(formulas.momentum)
_resolution, _stepped_slope = from_formula(formulas.resolution), from_formula(formulas.stepped_slope)


def launch_groups(
    function: Compiled,
    signals: int,
    frame: Frame,
    penalties: tuple[Floats, Floats],
    rule: Rule,
    solver: Solver,
    *arguments: object,
) -> None:
    """Launch a kernel that calls `solve`. `penalties` are the atoms' weights and dead zones."""
    count, size = frame.atoms.shape
    groups = -(-signals // GROUP)
    group_floats = GROUP * (2 * size + 3 * count)
    shared_floats = _MAILBOXES * THREADS
    if group_floats <= _MOST_SHARED_FLOATS:
        shared_floats += group_floats
        most_blocks = groups
        overflow = arrays.empty(1, "float32")
    else:
        most_blocks = min(groups, _MOST_OVERFLOWING_BLOCKS)
        overflow = arrays.empty(most_blocks * group_floats, "float32")
    gram = frame.gram if solver.kind == COORDINATE else frame.atoms  # unused, but no array may be empty
    model = [resident(values) for values in (frame.atoms, frame.transposed, gram, *penalties)]
    common = *model, tuple(rule), tuple(solver), overflow
    for first in range(0, groups, most_blocks):
        blocks = min(most_blocks, groups - first)
        launch(function, blocks, THREADS, *common, first, *arguments, shared_floats=shared_floats)


@device_function
def own_signal(first_group: int) -> int:
    return (first_group + cuda.blockIdx.x) * GROUP + cuda.threadIdx.x % GROUP


@device_function
def group_arrays(overflow: Array, count: int, size: int) -> Group:
    """Signals, residuals, codes, correlations and a spare. In shared memory, unless they overflow it."""
    pixels, atoms = GROUP * size, GROUP * count
    memory = cuda.shared.array(0, float32)[_MAILBOXES * THREADS :]
    if len(overflow) > 1:
        memory = overflow[cuda.blockIdx.x * (2 * pixels + 3 * atoms) :]
    codes = memory[2 * pixels :]
    return (
        memory[:pixels],
        memory[pixels : 2 * pixels],
        codes[:atoms],
        codes[atoms : 2 * atoms],
        codes[2 * atoms :],
    )


@device_function
def _post(value: Number, mail: Array) -> None:
    cuda.syncthreads()
    mail[cuda.threadIdx.x] = value
    cuda.syncthreads()


@device_function
def signal_sum(value: Number) -> Number:
    """The sum of `value` over the threads of this thread's signal."""
    mail, result = cuda.shared.array(0, float32), ZERO
    _post(value, mail)
    for at in range(0, THREADS, GROUP):
        result += mail[at + cuda.threadIdx.x % GROUP]
    return result


@device_function
def signal_max(value: Number) -> Number:
    mail, result = cuda.shared.array(0, float32), ZERO
    _post(value, mail)
    for at in range(0, THREADS, GROUP):
        result = max(result, mail[at + cuda.threadIdx.x % GROUP])
    return result


@device_function
def _multiply(left: Array, matrix: Array, out: Array) -> None:
    """`out = left @ matrix`. A thread keeps two columns of every signal in registers."""
    depth, columns = matrix.shape
    sums = cuda.local.array((2, GROUP), float32)
    cuda.syncthreads()
    for first in range(cuda.threadIdx.x, columns, 2 * THREADS):
        second = min(first + THREADS, columns - 1)
        for signal in range(GROUP):
            sums[0, signal] = sums[1, signal] = ZERO
        for row in range(depth):
            a, b = matrix[row, first], matrix[row, second]
            for signal in range(GROUP):
                value = left[row * GROUP + signal]
                sums[0, signal] += a * value
                sums[1, signal] += b * value
        for signal in range(GROUP):
            out[first * GROUP + signal] = sums[0, signal]
            if first + THREADS < columns:
                out[second * GROUP + signal] = sums[1, signal]
    cuda.syncthreads()


@device_function
def _find_residuals(codes: Array, atoms: Array, signals: Array, residuals: Array) -> None:
    _multiply(codes, atoms, residuals)
    for at in range(cuda.threadIdx.x, len(signals), THREADS):
        residuals[at] = signals[at] - residuals[at]


@device_function
def _descend(model: Model, rule: Rule, tolerance: Number, max_steps: int, group: Group) -> int:
    """Each step shrinks the coefficient that is furthest from its optimum."""
    atoms, transposed, gram, weights, dead_zones = model
    _, residuals, codes, correlations, settled = group  # settled: where a coefficient's correlation rests
    slope, power, floor = rule
    # Two sets of offers, used in turn, make one barrier a step enough.
    mail = cuda.shared.array(0, float32)
    violations, moves, movers = mail[THREADS:], mail[3 * THREADS :], mail[5 * THREADS :]
    thread = cuda.threadIdx.x
    _multiply(residuals, transposed, correlations)
    for at in range(thread, len(codes), THREADS):
        settled[at] = INFINITY
    atom, move, taken = 0, ZERO, 0
    for step in range(max_steps + 1):
        worst, own = ZERO, 0
        turn = step % 2 * THREADS
        for at in range(thread, len(codes), THREADS):
            value = correlations[at] - move * gram[atom, at // GROUP]
            correlations[at] = value
            idle = abs(max(value, floor)) - dead_zones[at // GROUP]
            violation = idle if codes[at] == ZERO else abs(value - settled[at])
            if violation > worst:
                worst, own = violation, at
        new = ZERO
        if worst > tolerance:
            new = _shrunk(codes[own] + correlations[own], weights[own // GROUP], slope, power, floor)
            moves[turn + thread], movers[turn + thread] = new - codes[own], float32(own // GROUP)
        violations[turn + thread] = worst
        if not cuda.syncthreads_or(int32(worst > tolerance)):
            break
        worst, winner, move = tolerance, -1, ZERO
        for other in range(thread % GROUP, THREADS, GROUP):
            if violations[turn + other] > worst:
                worst, winner = violations[turn + other], other
        if winner >= 0:
            taken += 1
        if winner >= 0 and step < max_steps:
            atom, move = int32(movers[turn + winner]), moves[turn + winner]
            if winner == thread:
                codes[own], settled[own] = new, correlations[own] - move
            for at in range(thread, len(residuals), THREADS):
                residuals[at] -= move * atoms[atom, at // GROUP]
    return taken


@device_function
def _iterate(model: Model, rule: Rule, solver: Solver, tolerance: Number, group: Group) -> int:
    """ISTA or FISTA. A signal that is done waits for the others of its group."""
    atoms, transposed, _, weights, _ = model
    signals, residuals, codes, updates, points = group
    slope, power, floor = rule
    kind, step, _, max_steps = solver
    thread, slope = cuda.threadIdx.x, _stepped_slope(slope, step)
    for at in range(thread, len(codes), THREADS):
        points[at] = codes[at]
    age, taken = 0, max_steps + 1
    for number in range(1, max_steps + 1):
        _find_residuals(points, atoms, signals, residuals)
        _multiply(residuals, transposed, updates)
        largest_move = agreement = ZERO
        for at in range(thread, len(codes), THREADS):
            code = _shrunk(points[at] + step * updates[at], step * weights[at // GROUP], slope, power, floor)
            largest_move = max(largest_move, abs(code - points[at]))
            agreement += (code - points[at]) * (code - codes[at])
            updates[at] = code
        if kind == FISTA:
            age = age + 1 if signal_sum(agreement) > ZERO else 0
        done = signal_max(largest_move) <= tolerance
        if taken > max_steps:
            inertia = _momentum(age)
            for at in range(thread, len(codes), THREADS):
                points[at] = updates[at] + inertia * (updates[at] - codes[at])
                codes[at] = updates[at]
            taken = number if done else taken
        if not cuda.syncthreads_or(int32(taken > max_steps)):
            break
    _find_residuals(codes, atoms, signals, residuals)
    return taken


@device_function
def solve(model: Model, rule: Rule, solver: Solver, warm: bool, group: Group) -> int:
    """Improve the group's codes, and leave its residuals. Returns the steps that this thread's signal took.

    Before and after, a thread may touch only its own values. Unless `warm`, the codes must be zeros.
    """
    kind, step, tolerance, max_steps = solver
    signals, residuals = group[0], group[1]
    peak = ZERO
    for at in range(cuda.threadIdx.x, len(signals), THREADS):
        peak = max(peak, abs(signals[at]))
        residuals[at] = signals[at]
    finest = _resolution(signal_max(peak), len(signals) // GROUP)
    if kind != COORDINATE:
        return _iterate(model, rule, solver, max(step * tolerance, finest), group)
    if warm:
        _find_residuals(group[2], model[0], signals, residuals)
    return _descend(model, rule, max(tolerance, finest), max_steps, group)
