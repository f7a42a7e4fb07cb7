"""A vector of 16 float32 for kernels. LLVM splits it into whatever registers the host has.

`+ - * /`, unary `-`, `abs`, `min` and `max` work on vectors, or on a vector and a number, so one formula
serves scalars too. Offsets count elements from the start of an array's data, and nothing checks them.
"""

import math
import operator
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.datamodel import DataModelManager
from numba.core.typing import Signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

from sparsenb.kernels.jit import Function
from sparsenb.support.array_types import Array, ShapeAndType

Vector: TypeAlias = Any  # a value of the type `vector`, inside a kernel
Context: TypeAlias = Any  # Numba's, for typing or for lowering
Lowering: TypeAlias = tuple[
    Signature, Function
]  # what an intrinsic returns: its types, and what emits its code

LANES = 16
_CACHE_LINE = 64


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(f"float32x{LANES}")


vector = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, numba_type: types.Type) -> None:
        super().__init__(manager, numba_type, llvm_vector(LANES))


def aligned_empty(*shape: int, dtype: type[np.number] = np.float32) -> Array:
    """An array that starts on a cache line, so that no vector load straddles two."""
    buffer = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, buffer, -buffer.ctypes.data % _CACHE_LINE)


def empty_together(wanted: Sequence[ShapeAndType]) -> list[Array]:
    """Aligned arrays in one allocation. Many smaller ones would be paged in anew, a small page at a time."""
    sizes = (math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in wanted)
    *starts, end = accumulate((size + -size % _CACHE_LINE for size in sizes), initial=0)
    buffer = aligned_empty(end, dtype=np.uint8)
    return [np.ndarray(*each, buffer, start) for each, start in zip(wanted, starts, strict=True)]


def aligned_zeros(*shape: int, dtype: type[np.number] = np.float32) -> Array:
    """Zeros that start on a cache line."""
    zeros = aligned_empty(*shape, dtype=dtype)
    zeros.fill(0)
    return zeros


def aligned_copy(values: NDArray[np.number], dtype: type[np.number] = np.float32) -> Array:
    """`values` as `dtype`, starting on a cache line."""
    copy = aligned_empty(*values.shape, dtype=dtype)
    copy[...] = values
    return copy


def llvm_vector(lanes: int) -> ir.VectorType:
    return ir.VectorType(ir.FloatType(), lanes)


def emit_data(context: Context, builder: ir.IRBuilder, array_type: types.Type, array: ir.Value) -> ir.Value:
    return context.make_array(array_type)(context, builder, array).data


def emit_load(
    builder: ir.IRBuilder, data: ir.Value, offset: ir.Value, kind: ir.Type | None = None
) -> ir.Value:
    """A vector, or a value of another `kind`, from `offset` elements into an array's data."""
    address = builder.bitcast(builder.gep(data, [offset]), (kind or llvm_vector(LANES)).as_pointer())
    return builder.load(address, align=2)


def emit_store(builder: ir.IRBuilder, data: ir.Value, offset: ir.Value, value: ir.Value) -> None:
    builder.store(value, builder.bitcast(builder.gep(data, [offset]), value.type.as_pointer()), align=2)


def emit_splat(builder: ir.IRBuilder, scalar: ir.Value, lanes: int = LANES) -> ir.Value:
    blank = ir.Constant(ir.VectorType(scalar.type, lanes), ir.Undefined)
    first = builder.insert_element(blank, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(ir.IntType(32), lanes), None))


def emit_lanes(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, lanes: range) -> ir.Value:
    """Some lanes of two vectors, counted through both."""
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(lanes))(list(lanes)))


def emit_call(builder: ir.IRBuilder, name: str, *operands: ir.Value) -> ir.Value:
    """Call the LLVM intrinsic `name` on vectors of one type."""
    kind = operands[0].type
    shape = ir.FunctionType(kind, [kind] * len(operands))
    function = cgutils.get_or_insert_function(builder.module, shape, f"llvm.{name}.v{kind.count}f32")
    return builder.call(function, operands)


def _as_vector(context: Context, builder: ir.IRBuilder, value: ir.Value, kind: types.Type) -> ir.Value:
    return value if kind == vector else emit_splat(builder, context.cast(builder, value, kind, types.float32))


@intrinsic
def load(_: Context, array: types.Type, offset: types.Type) -> Lowering:
    """The 16 values at `offset`."""

    def emit(
        context: Context, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        return emit_load(builder, emit_data(context, builder, signature.args[0], args[0]), args[1])

    return vector(array, types.intp), emit


@intrinsic
def load_halves(_: Context, array: types.Type, offset: types.Type, pitch: types.Type) -> Lowering:
    """The 8 values at `offset`, and the 8 that are `pitch` further on."""

    def emit(
        context: Context, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        data, half = emit_data(context, builder, signature.args[0], args[0]), llvm_vector(LANES // 2)
        halves = (emit_load(builder, data, at, half) for at in (args[1], builder.add(args[1], args[2])))
        return emit_lanes(builder, next(halves), next(halves), range(LANES))

    return vector(array, types.intp, types.intp), emit


@intrinsic
def load_square(_: Context, array: types.Type, offset: types.Type, pitch: types.Type) -> Lowering:
    """The 4×4 square at `offset`, whose rows are `pitch` apart."""

    def emit(
        context: Context, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        data = emit_data(context, builder, signature.args[0], args[0])
        starts = (builder.add(args[1], builder.mul(args[2], args[2].type(row))) for row in range(4))
        rows = [emit_load(builder, data, start, llvm_vector(4)) for start in starts]
        upper, lower = (emit_lanes(builder, rows[at], rows[at + 1], range(8)) for at in (0, 2))
        return emit_lanes(builder, upper, lower, range(LANES))

    return vector(array, types.intp, types.intp), emit


@intrinsic
def store(_: Context, array: types.Type, offset: types.Type, value: types.Type) -> Lowering:
    """Write a vector at `offset`."""

    def emit(context: Context, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]) -> None:
        emit_store(builder, emit_data(context, builder, signature.args[0], args[0]), args[1], args[2])

    return types.void(array, types.intp, vector), emit


@intrinsic
def store_square(
    _: Context, array: types.Type, offset: types.Type, pitch: types.Type, value: types.Type
) -> Lowering:
    """Write a vector as a 4×4 square, whose rows are `pitch` apart."""

    def emit(context: Context, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]) -> None:
        data = emit_data(context, builder, signature.args[0], args[0])
        for row in range(4):
            start = builder.add(args[1], builder.mul(args[2], args[2].type(row)))
            emit_store(
                builder, data, start, emit_lanes(builder, args[3], args[3], range(4 * row, 4 * row + 4))
            )

    return types.void(array, types.intp, types.intp, vector), emit


@intrinsic
def prefetch(_: Context, array: types.Type, offset: types.Type) -> Lowering:
    """Start to bring the cache line at `offset` nearer. It may lie outside the array."""

    def emit(context: Context, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]) -> None:
        address = builder.gep(emit_data(context, builder, signature.args[0], args[0]), [args[1]])
        options = [ir.IntType(32)(option) for option in (0, 2, 1)]  # to read, into the second level, data
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *(option.type for option in options)])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(function, [builder.bitcast(address, cgutils.voidptr_t), *options])

    return types.void(array, types.intp), emit


@intrinsic
def splat(_: Context, number: types.Type) -> Lowering:
    """A number in every lane."""

    def emit(
        context: Context, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        return _as_vector(context, builder, args[0], signature.args[0])

    return vector(number), emit


def _define(function: Function, arity: int, emit: Function) -> None:
    """Teach Numba `function` on vectors. Lowering it directly, unlike `overload`, compiles nothing."""

    def result(*kinds: types.Type) -> types.Type | None:
        numeric = all(kind == vector or isinstance(kind, types.Number) for kind in kinds)
        return vector if numeric and vector in kinds else None

    def lower(
        context: Context, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        pairs = zip(args, signature.args, strict=True)
        return emit(builder, *(_as_vector(context, builder, value, kind) for value, kind in pairs))

    if arity == 1:
        type_callable(function)(lambda _: lambda a: result(a))
        lower_builtin(function, _VectorType)(lower)
    else:
        type_callable(function)(lambda _: lambda a, b: result(a, b))
        for kinds in ((_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)):
            lower_builtin(function, *kinds)(lower)


def _arithmetic(name: str) -> Function:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=("contract",))


def _pick(comparison: str) -> Function:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


for _name, _plain, _in_place in (
    ("fadd", operator.add, operator.iadd),
    ("fsub", operator.sub, operator.isub),
    ("fmul", operator.mul, operator.imul),
    ("fdiv", operator.truediv, operator.itruediv),
):
    _define(_plain, 2, _arithmetic(_name))
    _define(_in_place, 2, _arithmetic(_name))
_define(min, 2, _pick("<"))
_define(max, 2, _pick(">"))
_define(abs, 1, lambda builder, a: emit_call(builder, "fabs", a))
_define(operator.neg, 1, lambda builder, a: builder.fneg(a))
