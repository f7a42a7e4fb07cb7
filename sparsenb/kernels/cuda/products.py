"""Matrix products in shared memory, for a block of `THREADS` threads and `PATCHES` patches.

Value k of patch p is at `memory[k * PATCHES + p]`, and the weights are staged behind the values. Each thread
sums a tile of `TILE` patches by an eighth of the columns in registers.
"""

from numpy import uintp

from sparsenb.kernels.cuda.runtime import cuda, device_function
from sparsenb.kernels.formulas.shrinkage import ZERO
from sparsenb.support.array_types import Floats

THREADS, PATCHES, TILE = 128, 64, 4
_TILES_ACROSS = PATCHES // TILE
TILES_DOWN = THREADS // _TILES_ACROSS


@device_function
def thread_number() -> int:
    return cuda.threadIdx.x & (THREADS - 1)  # shows the compiler that no index made from it is negative


@device_function
def clear(tile: Floats) -> None:
    for patch in range(TILE):
        for column in range(tile.shape[1]):
            tile[patch, column] = ZERO


@device_function
def _add_outer(memory: Floats, values: int, weights: int, tile: Floats) -> None:
    a, b = memory[uintp(values)], memory[uintp(values + 1)]
    c, d = memory[uintp(values + 2)], memory[uintp(values + 3)]
    for column in range(tile.shape[1]):
        weight = memory[uintp(weights + column)]
        tile[0, column] += a * weight
        tile[1, column] += b * weight
        tile[2, column] += c * weight
        tile[3, column] += d * weight


@device_function
def add_product(memory: Floats, depth: int, weights: Floats, part: int, patches: int, tile: Floats) -> None:
    """Add the first `depth` values of the first `patches`, times one matrix of those in flat `weights`."""
    span, staged, thread = tile.shape[1], depth * PATCHES, thread_number()
    columns = span * TILES_DOWN
    for turn in range(depth * columns // THREADS):
        at = turn * THREADS + thread
        memory[staged + at] = weights[uintp(part * depth * columns + at)]
    cuda.syncthreads()
    first_patch, first_column = thread % _TILES_ACROSS * TILE, staged + thread // _TILES_ACROSS * span
    if first_patch < patches:
        for k in range(0, depth, 4):  # unrolled by hand, since the compiler declines to
            values, factors = k * PATCHES + first_patch, k * columns + first_column
            _add_outer(memory, values, factors, tile)
            _add_outer(memory, values + PATCHES, factors + columns, tile)
            _add_outer(memory, values + 2 * PATCHES, factors + 2 * columns, tile)
            _add_outer(memory, values + 3 * PATCHES, factors + 3 * columns, tile)
    cuda.syncthreads()


@device_function
def put_back(tile: Floats, memory: Floats, first_value: int) -> None:
    """Make a product the patches' values, from `first_value` on."""
    span, thread = tile.shape[1], thread_number()
    corner = (first_value + thread // _TILES_ACROSS * span) * PATCHES + thread % _TILES_ACROSS * TILE
    for column in range(span):
        for patch in range(TILE):
            memory[corner + column * PATCHES + patch] = tile[patch, column]
    cuda.syncthreads()
