"""Sums over a plan's sample, each in one order. The bits of a BLAS product may follow the thread count."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparsenb.kernels.cpu.matmul import multiply
from sparsenb.kernels.cpu.reductions import total
from sparsenb.kernels.cpu.simd import LANES, load, splat, store
from sparsenb.kernels.jit import kernel
from sparsenb.support.array_types import Doubles, Floats, Integers

_PLACE_BITS = 24  # of a key. Above them are the rank's 32, and then the run's


def product(rows: Floats, matrix: Floats) -> Floats:
    """`rows @ matrix`, for C-contiguous arrays and a multiple of `LANES` columns."""
    result = np.empty((len(rows), matrix.shape[1]), np.float32)
    _product(rows, matrix, result)
    return result


@kernel
def _product(rows: Floats, matrix: Floats, out: Floats) -> None:
    multiply(rows, len(rows), matrix, out)


def weighed(weights: ArrayLike, rows: Floats) -> Floats:
    """`weights @ rows.T`, for a few weights and C-contiguous rows of a multiple of `LANES` values."""
    matrix = np.ascontiguousarray(weights, np.float32)
    sums = np.empty((len(matrix), len(rows)), np.float32)
    _weighed(matrix, rows, sums)
    return sums


@kernel
def _weighed(weights: Floats, rows: Floats, out: Floats) -> None:
    count, size = weights.shape
    for row in range(len(rows)):
        for first in range(0, count, 2):
            second = min(first + 1, count - 1)
            of_first = of_second = splat(0)
            for at in range(size // LANES):
                values = load(rows, row * size + at * LANES)
                of_first += load(weights, first * size + at * LANES) * values
                of_second += load(weights, second * size + at * LANES) * values
            out[first, row], out[second, row] = total(of_first), total(of_second)


def ranked(ranks: Floats, edges: Integers | None = None) -> Integers:
    """A stable `argsort` of each run between `edges`, or of all. There may be 127 runs.

    NumPy sorts whole numbers several times as fast as it finds an order, so each key carries its place.
    """
    keys = np.empty(len(ranks), np.int64)
    bits = np.ascontiguousarray(ranks, np.float32).view(np.int32)
    _keys(bits, np.array([0, len(ranks)]) if edges is None else edges, keys)
    keys.sort()
    keys &= 2**_PLACE_BITS - 1
    return keys


@kernel
def _keys(bits: NDArray[np.int32], edges: Integers, keys: Integers) -> None:
    for run in range(len(edges) - 1):
        for at in range(np.uint64(edges[run]), np.uint64(edges[run + 1])):  # unsigned, to be vectorised
            rising = -(2**31) - bits[at] if bits[at] < 0 else bits[at]  # a float has a sign and a magnitude
            keys[at] = (((run << 32) + 2**31 + rising) << _PLACE_BITS) + np.int64(at)


def cuts_of(edges: Integers, shares: tuple[float, ...]) -> Integers:
    """The edges of the parts, if each run between `edges` is cut after these `shares`. None is empty."""
    cuts = np.empty((len(edges) - 1) * (len(shares) + 1) + 1, np.intp)
    _cuts(edges, np.array((0.0, *shares)), cuts)
    return cuts


@kernel
def _cuts(edges: Integers, shares: Doubles, cuts: Integers) -> None:
    for run in range(len(edges) - 1):
        spare = edges[run + 1] - edges[run] - len(shares)
        for part in range(len(shares)):
            cuts[run * len(shares) + part] = edges[run] + part + int(shares[part] * spare)
    cuts[-1] = edges[-1]


def part_means(values: Floats, order: Integers, cuts: Integers) -> Doubles:
    """From (rows, items) to (rows, parts): the means of the items in `order`, from each cut to the next."""
    means = np.empty((len(values), len(cuts) - 1))
    _part_means(values, order, cuts, means)
    return means


@kernel
def _part_means(values: Floats, order: Integers, cuts: Integers, out: Doubles) -> None:
    for row in range(len(values)):
        for part in range(len(cuts) - 1):
            summed = 0.0
            for at in range(np.uint64(cuts[part]), np.uint64(cuts[part + 1])):
                summed += values[row, np.uint64(order[at])]
            out[row, part] = summed / (cuts[part + 1] - cuts[part])


def part_spectra(rows: Floats, factors: Floats, order: Integers, cuts: Integers) -> Floats:
    """`part_means((rows.T * factors), order, cuts).T`, for rows like those of `weighed`."""
    means = np.empty((len(cuts) - 1, rows.shape[1]), np.float32)
    _part_spectra(rows, factors, order, cuts, means)
    return means


@kernel
def _part_spectra(rows: Floats, factors: Floats, order: Integers, cuts: Integers, out: Floats) -> None:
    size = rows.shape[1]
    for part in range(len(cuts) - 1):
        for first in range(0, size, LANES):
            sums = splat(0)
            for at in range(np.uint64(cuts[part]), np.uint64(cuts[part + 1])):
                sums += load(rows, order[at] * size + first) * factors[np.uint64(order[at])]
            store(out, part * size + first, sums / (cuts[part + 1] - cuts[part]))


def label_sums(values: Floats, labels: Integers, count: int) -> Floats:
    """From (rows, items) to (rows, count): the sums of the items that have each label."""
    sums = np.zeros((len(values), count), np.float32)
    _label_sums(values, labels, sums)
    return sums


@kernel
def _label_sums(values: Floats, labels: Integers, sums: Floats) -> None:
    for row in range(len(values)):
        for at in range(len(labels)):
            sums[row, np.uint64(labels[at])] += values[row, at]


@kernel
def add_frame(frame: Floats, count: Floats, mean: Floats, squares: Floats) -> None:
    """Update each finite value's sums by Welford's rule, which loses no precision to a large mean."""
    zero, one = np.float32(0), np.float32(1)
    for at in range(len(frame)):
        is_known = np.isfinite(frame[at])
        step = frame[at] - mean[at] if is_known else zero
        count[at] += one if is_known else zero
        moved = step / max(count[at], one)
        mean[at] += moved
        squares[at] += step * (step - moved)
