"""Operands of the cascade's products: whole numbers in 16 bits, or the same unrounded in float32.

A product of 16-bit operands is exact, and cannot overflow: `scaled` sees to that.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.core.typing import Signature
from numba.extending import intrinsic

from sparsenb.kernels.cpu.simd import (
    LANES,
    Context,
    Lowering,
    aligned_copy,
    aligned_empty,
    emit_data,
    emit_load,
    emit_store,
    llvm_vector,
    vector,
)
from sparsenb.support.array_types import Array, Floats

LARGEST_OPERAND = 2**15 - 1
_LARGEST_SUM = 2**31 - 2**16  # a little short of what 32 bits hold, since it is worked out in floats
_ROUNDER = 1.5 * 2**23  # adding this leaves the nearest whole number in a float's low bits


class Matrix(NamedTuple):
    """`x @ matrix` is `multiply` of x's operands and these, times `units`."""

    operands: Array
    units: Floats  # of each column


def scaled(
    matrix: Floats, per_unit: float, largest: int, dtype: type[np.number], one_unit: bool = False
) -> Matrix:
    """For rows whose operands are `per_unit` times their values, and no larger than `largest`."""
    depth, columns = matrix.shape
    sizes = abs(matrix)
    room = _LARGEST_SUM // largest - depth  # rounding may enlarge every weight
    steps = np.maximum(sizes.max(0) / LARGEST_OPERAND, sizes.sum(0) / room) + 1e-30
    if one_unit:
        steps.fill(steps.max())
    operands = aligned_empty(depth, columns, dtype=dtype)
    if dtype == np.int16:  # two rows are multiplied at once, so they lie interleaved
        whole, pairs = np.rint(matrix / steps), operands.reshape(-1, columns, 2)
        pairs[..., 0], pairs[..., 1] = whole[::2], whole[1::2]
    else:
        np.divide(matrix, steps, out=operands)
    return Matrix(operands, aligned_copy(steps / per_unit))


def _integers(bits: int) -> ir.VectorType:
    return ir.VectorType(ir.IntType(bits), LANES)


@intrinsic
def store_operands(_: Context, array: types.Type, offset: types.Type, value: types.Type) -> Lowering:
    """Write a vector, which must lie within ±`LARGEST_OPERAND`, at `offset`."""

    def emit(context: Context, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]) -> None:
        values = args[2]
        if array.dtype == types.int16:
            rounded = builder.fadd(values, values.type([_ROUNDER] * LANES), flags=("contract",))
            values = builder.trunc(builder.bitcast(rounded, _integers(32)), _integers(16))
        emit_store(builder, emit_data(context, builder, array, args[0]), args[1], values)

    return types.void(array, types.intp, vector), emit


@intrinsic
def load_operands(_: Context, array: types.Type, offset: types.Type) -> Lowering:
    """The 16 operands at `offset`, as floats."""

    def emit(
        context: Context, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        data = emit_data(context, builder, array, args[0])
        if array.dtype == types.int16:
            return builder.sitofp(emit_load(builder, data, args[1], _integers(16)), llvm_vector(LANES))
        return emit_load(builder, data, args[1])

    return vector(array, types.intp), emit
