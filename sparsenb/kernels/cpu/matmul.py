"""Matrix products near the machine's peak, whose bits do not depend on how many rows are multiplied at once.

BLAS gives no such promise, so it must not touch a tile's pixels.
"""

from collections.abc import Sequence

from llvmlite import ir
from numba.core import cgutils, config, types
from numba.core.codegen import get_host_cpu_features
from numba.core.typing import Signature
from numba.extending import intrinsic

from sparsenb.kernels.cpu.simd import (
    LANES,
    Context,
    Lowering,
    emit_call,
    emit_data,
    emit_load,
    emit_splat,
    emit_store,
    llvm_vector,
)
from sparsenb.kernels.jit import formula, helper
from sparsenb.support.array_types import Floats

ROWS = 6
_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
# Six rows of sums must stay in registers: 24 of AVX-512's 32, or 12 of AVX2's 16.
_WIDTHS = (64, 48, 32, 16) if "+avx512f" in _FEATURES.split(",") else (16,)
_WIDEST = _WIDTHS[0]


def _emit_tile(
    builder: ir.IRBuilder,
    width: int,
    sources: Sequence[ir.Value],
    targets: Sequence[ir.Value],
    weights: ir.Value,
    sizes: Sequence[ir.Value],
) -> None:
    runs, run_length, run_step, columns = sizes
    starts = [columns.type(start) for start in range(0, width, LANES)]
    zero = ir.Constant(llvm_vector(LANES), None)
    sums = [[cgutils.alloca_once_value(builder, zero) for _ in starts] for _ in sources]
    with cgutils.for_range(builder, runs) as run, cgutils.for_range(builder, run_length) as step:
        depth = builder.add(builder.mul(run.index, run_length), step.index)
        offset = builder.add(builder.mul(run.index, run_step), step.index)
        row = builder.gep(weights, [builder.mul(depth, columns)])
        factors = [emit_load(builder, row, start) for start in starts]
        for source, totals in zip(sources, sums, strict=True):
            value = emit_splat(builder, builder.load(builder.gep(source, [offset])))
            for factor, total in zip(factors, totals, strict=True):
                builder.store(emit_call(builder, "fmuladd", value, factor, builder.load(total)), total)
    for target, totals in zip(targets, sums, strict=True):
        for start, total in zip(starts, totals, strict=True):
            emit_store(builder, target, start, builder.load(total))


@intrinsic
def _tile(
    _: Context, x: types.Type, weights: types.Type, out: types.Type, place: types.Type, sizes: types.Type
) -> Lowering:
    """Up to six rows by `width` columns. Rows past the last repeat it, so nothing needs padding."""

    def emit(context: Context, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]) -> None:
        x, weights, out = (emit_data(context, builder, signature.args[i], args[i]) for i in range(3))
        x_at, x_step, out_at, last_row, column, width = cgutils.unpack_tuple(builder, args[3])
        sizes = cgutils.unpack_tuple(builder, args[4])
        numbers = [last_row.type(row) for row in range(ROWS)]
        rows = [builder.select(builder.icmp_signed("<", row, last_row), row, last_row) for row in numbers]
        sources = [builder.gep(x, [builder.add(x_at, builder.mul(row, x_step))]) for row in rows]
        targets = [builder.gep(out, [builder.add(out_at, builder.mul(row, sizes[3]))]) for row in rows]
        for lanes in _WIDTHS:
            with builder.if_then(builder.icmp_signed("==", width, width.type(lanes))):
                _emit_tile(builder, lanes, sources, targets, builder.gep(weights, [column]), sizes)

    return types.void(x, weights, out, types.UniTuple(types.intp, 6), types.UniTuple(types.intp, 4)), emit


@helper
def multiply_runs(
    x: Floats,
    x_at: int,
    x_step: int,
    rows: int,
    runs: int,
    run_step: int,
    weights: Floats,
    out: Floats,
    out_at: int,
) -> None:
    """Multiply `rows` rows that lie scattered in `x` by `weights`, into consecutive rows at `out_at`.

    Row i starts at `x_at + i * x_step` and is `runs` equal runs, `run_step` apart: an image's patches are
    read in place. All arrays are C-contiguous float32, and `weights` has a multiple of `LANES` columns.
    """
    depth, columns = weights.shape
    sizes = (runs, depth // runs, run_step, columns)
    for column in range(0, columns, _WIDEST):
        width = min(_WIDEST, columns - column) // LANES * LANES
        for row in range(0, rows, ROWS):
            target = out_at + row * columns + column
            _tile(
                x, weights, out, (x_at + row * x_step, x_step, target, rows - 1 - row, column, width), sizes
            )


@formula
def multiply(x: Floats, rows: int, weights: Floats, out: Floats) -> None:
    """`out[:rows] = x[:rows] @ weights`, under the conditions of `multiply_runs`."""
    zero, one = types.intp(0), types.intp(1)  # literals would compile another copy
    multiply_runs(x, zero, weights.shape[0], rows, one, zero, weights, out, zero)
