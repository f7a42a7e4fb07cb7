"""Matrix products near the machine's peak, whose bits do not depend on how many rows are multiplied at once.

BLAS gives no such promise, so it must not touch a tile's pixels.
"""

from collections.abc import Sequence

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing import Signature
from numba.extending import intrinsic

from sparsenb.kernels.cpu.host import HAS_AVX512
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
from sparsenb.support.array_types import Array, Floats

ROWS = 6
# Six rows of sums must stay in registers: 24 of AVX-512's 32, 12 of AVX2's 16, or 24 of NEON's 32.
_WIDTHS = (64, 48, 32, 16) if HAS_AVX512 else (16,)
_WIDEST = _WIDTHS[0]


class _Floats:
    """A step multiplies one element of a row by one row of the weights."""

    depth, element, sums = 1, ir.FloatType(), llvm_vector(LANES)

    def add_product(self, builder: ir.IRBuilder, a: ir.Value, b: ir.Value, total: ir.Value) -> ir.Value:
        return emit_call(builder, "fmuladd", a, b, total)

    def as_floats(self, builder: ir.IRBuilder, total: ir.Value) -> ir.Value:
        return total


class _Pairs:
    """A step multiplies two 16-bit elements of a row by two interleaved rows. LLVM uses VNNI if it can."""

    depth, element = 2, ir.IntType(32)
    sums = ir.VectorType(element, LANES if HAS_AVX512 else LANES // 2)
    _instruction = "llvm.x86.avx512.pmaddw.d.512" if HAS_AVX512 else "llvm.x86.avx2.pmadd.wd"

    def add_product(self, builder: ir.IRBuilder, a: ir.Value, b: ir.Value, total: ir.Value) -> ir.Value:
        halves = ir.VectorType(ir.IntType(16), 2 * self.sums.count)
        shape = ir.FunctionType(self.sums, [halves, halves])
        function = cgutils.get_or_insert_function(builder.module, shape, self._instruction)
        return builder.add(total, builder.call(function, [builder.bitcast(each, halves) for each in (a, b)]))

    def as_floats(self, builder: ir.IRBuilder, total: ir.Value) -> ir.Value:
        return builder.sitofp(total, llvm_vector(self.sums.count))


def _emit_tile(
    builder: ir.IRBuilder,
    kind: _Floats | _Pairs,
    width: int,
    sources: Sequence[ir.Value],
    targets: Sequence[ir.Value],
    weights: ir.Value,
    sizes: Sequence[ir.Value],
) -> None:
    runs, run_length, run_step, columns = sizes
    number, lanes = columns.type, kind.sums.count
    starts = range(0, width, lanes)
    sums = [[cgutils.alloca_once_value(builder, kind.sums(None)) for _ in starts] for _ in sources]
    steps = cgutils.for_range_slice(builder, number(0), run_length, number(kind.depth))
    with cgutils.for_range(builder, runs) as run, steps as (step, _):
        depth = builder.add(builder.mul(run.index, run_length), step)
        offset = builder.add(builder.mul(run.index, run_step), step)
        row = builder.gep(weights, [builder.mul(depth, columns)])
        factors = [emit_load(builder, row, number(kind.depth * start), kind.sums) for start in starts]
        for source, totals in zip(sources, sums, strict=True):
            value = emit_splat(builder, emit_load(builder, source, offset, kind.element), lanes)
            for factor, total in zip(factors, totals, strict=True):
                builder.store(kind.add_product(builder, value, factor, builder.load(total)), total)
    for target, totals in zip(targets, sums, strict=True):
        for start, total in zip(starts, totals, strict=True):
            emit_store(builder, target, number(start), kind.as_floats(builder, builder.load(total)))


@intrinsic
def _tile(
    _: Context, x: types.Type, weights: types.Type, out: types.Type, place: types.Type, sizes: types.Type
) -> Lowering:
    """Up to six rows by `width` columns. Rows past the last repeat it, so nothing needs padding."""
    kind = _Pairs() if weights.dtype == types.int16 else _Floats()

    def emit(context: Context, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]) -> None:
        x, weights, out = (emit_data(context, builder, signature.args[i], args[i]) for i in range(3))
        x_at, x_step, out_at, last_row, column, width = cgutils.unpack_tuple(builder, args[3])
        sizes = cgutils.unpack_tuple(builder, args[4])
        numbers = [last_row.type(row) for row in range(ROWS)]
        rows = [builder.select(builder.icmp_signed("<", row, last_row), row, last_row) for row in numbers]
        sources = [builder.gep(x, [builder.add(x_at, builder.mul(row, x_step))]) for row in rows]
        targets = [builder.gep(out, [builder.add(out_at, builder.mul(row, sizes[3]))]) for row in rows]
        weights = builder.gep(weights, [builder.mul(column, column.type(kind.depth))])
        for lanes in _WIDTHS:
            with builder.if_then(builder.icmp_signed("==", width, width.type(lanes))):
                _emit_tile(builder, kind, lanes, sources, targets, weights, sizes)

    return types.void(x, weights, out, types.UniTuple(types.intp, 6), types.UniTuple(types.intp, 4)), emit


@helper
def multiply_runs(
    x: Array,
    x_at: int,
    x_step: int,
    rows: int,
    runs: int,
    run_step: int,
    weights: Array,
    out: Floats,
    out_at: int,
) -> None:
    """Multiply `rows` rows that lie scattered in `x` by `weights`, into consecutive rows at `out_at`.

    Row i starts at `x_at + i * x_step` and is `runs` equal runs, `run_step` apart: an image's patches are
    read in place. All arrays are C-contiguous, and `weights` has a multiple of `LANES` columns.
    `x` and `weights` are both float32, or both the int16 of `fixed_point`.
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
def multiply(x: Array, rows: int, weights: Array, out: Floats) -> None:
    """`out[:rows] = x[:rows] @ weights`, under the conditions of `multiply_runs`."""
    zero, one = types.intp(0), types.intp(1)  # literals would compile another copy
    multiply_runs(x, zero, weights.shape[0], rows, one, zero, weights, out, zero)
