"""Selection and reduction across the lanes of a vector."""

from collections.abc import Sequence

from llvmlite import ir
from numba.core import types
from numba.core.typing import Signature
from numba.extending import intrinsic

from sparsenb.kernels.cpu.simd import LANES, Context, Lowering, emit_lanes, emit_splat, load, splat, vector
from sparsenb.kernels.formulas.shrinkage import Number
from sparsenb.kernels.jit import Function, formula
from sparsenb.support.array_types import Floats


def _emit_fold(builder: ir.IRBuilder, value: ir.Value, combine: Function) -> ir.Value:
    """Combine halves until one number is left, in an order that no compiler may change."""
    lanes = LANES
    while lanes > 1:
        lanes //= 2
        halves = range(lanes), range(lanes, 2 * lanes)
        value = combine(*(emit_lanes(builder, value, value, half) for half in halves))
    return builder.extract_element(value, ir.IntType(32)(0))


def _emit_greatest(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    return _emit_fold(builder, value, lambda a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@intrinsic
def greatest(_: Context, values: types.Type) -> Lowering:
    """The largest of the lanes."""

    def emit(
        context: Context, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        return _emit_greatest(builder, args[0])

    return types.float32(vector), emit


@intrinsic
def total(_: Context, values: types.Type) -> Lowering:
    """The sum of the lanes."""

    def emit(
        context: Context, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        return _emit_fold(builder, args[0], builder.fadd)

    return types.float32(vector), emit


@intrinsic
def where_greater(_: Context, a: types.Type, b: types.Type, yes: types.Type, no: types.Type) -> Lowering:
    """`yes` in the lanes where a > b, and `no` in the others."""

    def emit(
        context: Context, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        return builder.select(builder.fcmp_ordered(">", args[0], args[1]), args[2], args[3])

    return vector(vector, vector, vector, vector), emit


@intrinsic
def largest(_: Context, values: types.Type, starts: types.Type) -> Lowering:
    """The largest of `values`, and its lane's number plus that lane of `starts`."""

    def emit(
        context: Context, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        top = _emit_greatest(builder, args[0])
        # Unordered, so that some lane matches even if one holds NaN.
        hits = builder.fcmp_unordered("==", args[0], emit_splat(builder, top))
        index = context.get_value_type(types.intp)
        lane = builder.cttz(builder.zext(builder.bitcast(hits, ir.IntType(LANES)), index), ir.IntType(1)(1))
        start = builder.fptosi(builder.extract_element(args[1], lane), index)
        return context.make_tuple(builder, signature.return_type, (top, builder.add(start, lane)))

    return types.Tuple((types.float32, types.intp))(vector, vector), emit


@intrinsic
def any_nonzero(_: Context, values: types.Type) -> Lowering:
    def emit(
        context: Context, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        hits = builder.bitcast(builder.fcmp_ordered("!=", args[0], args[0].type(None)), ir.IntType(LANES))
        return builder.icmp_unsigned("!=", hits, hits.type(0))

    return types.boolean(vector), emit


@formula
def peak(values: Floats, start: int, size: int) -> Number:
    """The largest magnitude among `size` values, a multiple of `LANES`."""
    best = splat(0)
    for at in range(start, start + size, LANES):
        best = max(abs(load(values, at)), best)
    return greatest(best)
