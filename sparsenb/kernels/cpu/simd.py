"""A vector of 16 float32 for kernels. LLVM splits it into whatever registers the host has.

`+ - * /`, unary `-`, `abs`, `min` and `max` work on vectors, or on a vector and a number, so one formula
serves scalars too. Offsets count elements from the start of an array's data, and nothing checks them.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

LANES = 16
_CACHE_LINE = 64


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(f"float32x{LANES}")


vector = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, llvm_vector(LANES))


def aligned_empty(*shape: int) -> NDArray[np.float32]:
    """A float32 array that starts on a cache line, so that no vector load straddles two."""
    size = math.prod(shape)
    buffer = np.empty(size + LANES, np.float32)
    start = -buffer.ctypes.data % _CACHE_LINE // buffer.itemsize
    return buffer[start : start + size].reshape(shape)


def aligned_zeros(*shape: int) -> NDArray[np.float32]:
    """Zeros that start on a cache line."""
    zeros = aligned_empty(*shape)
    zeros.fill(0)
    return zeros


def aligned_copy(values: NDArray[Any]) -> NDArray[np.float32]:
    """`values` as float32, starting on a cache line."""
    copy = aligned_empty(*values.shape)
    copy[...] = values
    return copy


def llvm_vector(lanes: int) -> ir.VectorType:
    return ir.VectorType(ir.FloatType(), lanes)


def emit_data(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    return context.make_array(array_type)(context, builder, array).data


def emit_load(builder: Any, data: Any, offset: Any, lanes: int = LANES) -> Any:
    address = builder.bitcast(builder.gep(data, [offset]), llvm_vector(lanes).as_pointer())
    return builder.load(address, align=4)


def emit_store(builder: Any, data: Any, offset: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(builder.gep(data, [offset]), value.type.as_pointer()), align=4)


def emit_splat(builder: Any, scalar: Any, lanes: int = LANES) -> Any:
    blank = ir.Constant(llvm_vector(lanes), ir.Undefined)
    first = builder.insert_element(blank, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(ir.IntType(32), lanes), None))


def emit_call(builder: Any, name: str, *operands: Any) -> Any:
    """Call the LLVM intrinsic `name` on vectors of one type."""
    kind = operands[0].type
    shape = ir.FunctionType(kind, [kind] * len(operands))
    function = cgutils.get_or_insert_function(builder.module, shape, f"llvm.{name}.v{kind.count}f32")
    return builder.call(function, operands)


def _as_vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    return value if kind == vector else emit_splat(builder, context.cast(builder, value, kind, types.float32))


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """The 16 values at `offset`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit_load(builder, emit_data(context, builder, signature.args[0], args[0]), args[1])

    return vector(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """Write a vector at `offset`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        emit_store(builder, emit_data(context, builder, signature.args[0], args[0]), args[1], args[2])

    return types.void(array, types.intp, vector), emit


@intrinsic
def store_square(_: Any, array: Any, offset: Any, pitch: Any, value: Any) -> Any:
    """Write a vector as a 4×4 square, whose rows are `pitch` apart."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = emit_data(context, builder, signature.args[0], args[0])
        for row in range(4):
            lanes = ir.Constant(ir.VectorType(ir.IntType(32), 4), list(range(4 * row, 4 * row + 4)))
            start = builder.add(args[1], builder.mul(args[2], args[2].type(row)))
            emit_store(builder, data, start, builder.shuffle_vector(args[3], args[3], lanes))

    return types.void(array, types.intp, types.intp, vector), emit


@intrinsic
def splat(_: Any, number: Any) -> Any:
    """A number in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _as_vector(context, builder, args[0], signature.args[0])

    return vector(number), emit


def _define(function: Any, arity: int, emit: Callable[..., Any]) -> None:
    """Teach Numba `function` on vectors. Lowering it directly, unlike `overload`, compiles nothing."""

    def result(*kinds: Any) -> Any:
        numeric = all(kind == vector or isinstance(kind, types.Number) for kind in kinds)
        return vector if numeric and vector in kinds else None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args, signature.args, strict=True)
        return emit(builder, *(_as_vector(context, builder, value, kind) for value, kind in pairs))

    if arity == 1:
        type_callable(function)(lambda _: lambda a: result(a))
        lower_builtin(function, _VectorType)(lower)
    else:
        type_callable(function)(lambda _: lambda a, b: result(a, b))
        for kinds in ((_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)):
            lower_builtin(function, *kinds)(lower)


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=("contract",))


def _pick(comparison: str) -> Callable[..., Any]:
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
