"""Statistics of 8×8 blocks, for the estimate of the noise. A block is four vectors of two rows each.

Blocks are read in place from C-contiguous planes: `starts` counts pixels up to each one's first.
"""

from typing import NamedTuple

import numpy as np

from sparsenb.kernels.cpu.reductions import greatest, total
from sparsenb.kernels.cpu.simd import (
    LANES,
    aligned_copy,
    aligned_empty,
    load,
    load_halves,
    load_square,
    splat,
    store,
)
from sparsenb.kernels.jit import kernel
from sparsenb.support.array_types import Doubles, Floats, Integers

TINY = np.float32(1e-30)


def _cosines(side: int) -> Doubles:
    waves = np.cos(np.outer(np.arange(side), np.arange(side) + 0.5) * np.pi / side)
    return waves / np.linalg.norm(waves, axis=1, keepdims=True)


COSINES, CENTRE_COSINES = _cosines(8), _cosines(4)
POLYNOMIALS = np.linalg.qr(np.vander(np.arange(8) - 3.5, increasing=True))[0].T[4:]  # of degree 4 to 7

# The three bases have 16 rows together, so one vector holds a line of pixels in all of them.
_BASES = COSINES, np.pad(CENTRE_COSINES, [(0, 0), (2, 2)]), POLYNOMIALS
_ACROSS = aligned_copy(np.vstack(_BASES).T)  # (X, lanes)
_DOWN = aligned_copy(  # (frequency, Y, lanes): each lane goes on in its own basis
    np.dstack([np.pad(basis, [(0, 8 - len(basis)), (0, 0)]) for basis in _BASES]).repeat([8, 4, 4], 2)
)


def block_starts(shape: tuple[int, ...], stride: int) -> Integers:
    """Of blocks `stride` apart in (planes, Y, X) pixels, as (planes, rows, columns)."""
    planes, height, width = shape
    rows = np.arange(planes)[:, None] * height + np.arange(0, height - 7, stride)
    return width * rows[..., None] + np.arange(0, width - 7, stride)


class Levels(NamedTuple):
    mean: Floats
    centre_mean: Floats  # of the middle 4×4
    darkest: Floats
    brightest: Floats


def levels_of(planes: Floats, starts: Integers) -> Levels:
    levels = np.empty((4, len(starts)), np.float32)
    _levels(planes.reshape(-1), planes.shape[-1], starts, levels)
    return Levels(*levels)


@kernel
def _levels(pixels: Floats, width: int, starts: Integers, out: Floats) -> None:
    for block in range(len(starts)):
        sums = least = most = load_halves(pixels, starts[block], width)
        for y in range(2, 8, 2):
            rows = load_halves(pixels, starts[block] + y * width, width)
            sums, least, most = sums + rows, min(least, rows), max(most, rows)
        out[0, block] = total(sums) / 64
        out[1, block] = total(load_square(pixels, starts[block] + 2 * width + 2, width)) / 16
        out[2, block] = -greatest(-least)
        out[3, block] = greatest(most)


class Details(NamedTuple):
    """Of each block's pixels less their mean. An energy is a squared coefficient, and they run along X."""

    energy: Floats  # (blocks, 64), in `COSINES`
    centre_energy: Floats  # (blocks, 16), of the middle 4×4 in `CENTRE_COSINES`
    polynomial_energy: Floats  # (blocks, 16), in `POLYNOMIALS`
    variance: Floats
    skewness: Floats
    spikiness: Floats  # the share of the variance that the oddest pixel holds


def details_of(planes: Floats, starts: Integers, places: Integers | None = None) -> Details:
    """Each block goes to its place among the results, so that the planes can be read in their own order."""
    count = len(starts)
    energies = aligned_empty(count, 64), aligned_empty(count, 16), aligned_empty(count, 16)
    moments = np.empty((3, count), np.float32)
    work = aligned_empty(3, 8 * LANES)
    places = np.arange(count) if places is None else places
    _details(planes.reshape(-1), planes.shape[-1], starts, places, _ACROSS, _DOWN, work, *energies, moments)
    return Details(*energies, *moments)


@kernel
def _details(
    pixels: Floats,
    width: int,
    starts: Integers,
    places: Integers,
    across: Floats,
    down: Floats,
    work: Floats,
    energy: Floats,
    centre_energy: Floats,
    polynomial_energy: Floats,
    moments: Floats,
) -> None:
    deviations, lines, squared = work[0], work[1], work[2]
    for at in range(len(starts)):
        start, block = starts[at], places[at]
        sums = squares = cubes = oddest = splat(0)
        for y in range(0, 8, 2):
            sums += load_halves(pixels, start + y * width, width)
        mean = total(sums) / 64
        for y in range(0, 8, 2):
            rows = load_halves(pixels, start + y * width, width) - mean
            store(deviations, 8 * y, rows)
            square = rows * rows
            squares, cubes, oddest = squares + square, cubes + square * rows, max(oddest, square)
        moments[0, block], power = total(squares) / 64, total(squares) + TINY
        moments[1, block] = 8 * (total(cubes) / power) / np.sqrt(power)
        moments[2, block] = greatest(oddest) / power

        for y in range(8):
            line = splat(0)
            for x in range(8):
                line += deviations[8 * y + x] * load(across, LANES * x)
            store(lines, LANES * y, line)
        for frequency in range(8):
            waves = splat(0)
            for y in range(8):
                waves += load(down, LANES * (8 * frequency + y)) * load(lines, LANES * y)
            store(squared, LANES * frequency, waves * waves)
        for frequency in range(0, 8, 2):
            store(energy, 64 * block + 8 * frequency, load_halves(squared, LANES * frequency, LANES))
        store(centre_energy, 16 * block, load_square(squared, 8, LANES))
        store(polynomial_energy, 16 * block, load_square(squared, 12, LANES))


_INNER = aligned_copy(np.tile([0, 1, 1, 1, 1, 1, 1, 0], 2) / 36)  # weights for the mean of the inner 6×6


def shapes_of(blocks: Floats, mean: Floats, spread: Floats) -> Floats:
    """Four traits of each of (blocks, 8, 8) pixels, less their `mean` and over their `spread`.

    They are the skew of the peaks, which are what a pixel has above the four beside it; how far the slopes
    and how far the peaks grow with the level; and the kurtosis.
    """
    traits = np.empty((4, len(blocks)), np.float32)
    _shapes(blocks.reshape(-1), mean, spread, _INNER, traits)
    return traits


@kernel
def _shapes(pixels: Floats, mean: Floats, spread: Floats, inner: Floats, out: Floats) -> None:
    weights = load(inner, 0)
    for block in range(len(mean)):
        factor = 1 / spread[block]
        levels = slopes = squares = cubes = levels_by_slopes = levels_by_squares = fourths = splat(0)
        for at in range(64 * block + 8, 64 * block + 56, LANES):
            here, above, below = load(pixels, at), load(pixels, at - 8), load(pixels, at + 8)
            left, right = load(pixels, at - 1), load(pixels, at + 1)
            around = ((above - here) + (below - here) + (left - here) + (right - here)) * factor
            down, across = (above - below) * factor, (left - right) * factor
            peak, level = around * -0.25, (here - mean[block]) * factor + around * 0.2
            slope, square = (down * down + across * across) * weights, peak * peak * weights
            levels, slopes = levels + level * weights, slopes + slope
            squares, cubes = squares + square, cubes + square * peak
            levels_by_slopes += level * slope
            levels_by_squares += level * square
        for at in range(64 * block, 64 * block + 64, LANES):
            deviation = (load(pixels, at) - mean[block]) * factor
            fourths += (deviation * deviation) * (deviation * deviation)
        usual_level, usual_square = total(levels), total(squares) + TINY
        out[0, block] = total(cubes) / usual_square / np.sqrt(usual_square)
        out[1, block] = total(levels_by_slopes - usual_level * slopes) / (total(slopes) + TINY)
        out[2, block] = total(levels_by_squares - usual_level * squares) / usual_square
        out[3, block] = total(fourths) / 64
