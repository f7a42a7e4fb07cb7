"""Looks up a whole line of values in a curve's table.

The steps are separate loops, so that all are vectorised but the one that fetches entries.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.core.typing import Signature
from numba.extending import intrinsic

from sparsenb.kernels.cpu.simd import Context, Lowering, emit_data, emit_load, emit_store
from sparsenb.kernels.formulas.pixels import between, place_in_table
from sparsenb.kernels.jit import helper
from sparsenb.support.array_types import Array, Floats


class Places(NamedTuple):
    """Where a line's values lie in any table, and room for the entries on either side."""

    entries: Array
    shares: Floats
    pairs: Floats


def room_for_places(count: int) -> Places:
    return Places(np.empty(count, np.uint32), np.empty(count, np.float32), np.empty(2 * count, np.float32))


@intrinsic
def _copy_pair(
    _: Context, source: types.Type, at: types.Type, target: types.Type, to: types.Type
) -> Lowering:
    """Copy two floats as one integer."""

    def emit(context: Context, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]) -> None:
        pair = emit_load(builder, emit_data(context, builder, source, args[0]), args[1], ir.IntType(64))
        emit_store(builder, emit_data(context, builder, target, args[2]), args[3], pair)

    return types.void(source, types.intp, target, types.intp), emit


@helper
def find_places(values: Floats, places: Places) -> None:
    """The values are bounded."""
    entries, shares, _ = places
    for x in range(len(values)):
        entries[x], shares[x] = place_in_table(values[x])


@helper
def look_up_at(table: Floats, places: Places, out: Floats) -> None:
    entries, shares, pairs = places
    for x in range(len(out)):
        _copy_pair(table, entries[x], pairs, 2 * x)
    for x in range(len(out)):
        out[x] = between(pairs[2 * x], pairs[2 * x + 1], shares[x])
