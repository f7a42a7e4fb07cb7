"""A sample as the cosine spectra of 8×8 blocks, on which all evidence about noise is weighed."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from sparsenb.kernels.cpu import ops
from sparsenb.noise.estimate.sample import Sample
from sparsenb.support.array_types import Array, Doubles, Floats, Integers


def _cosines(side: int) -> Doubles:
    waves = np.cos(np.outer(np.arange(side), np.arange(side) + 0.5) * np.pi / side)
    return waves / np.linalg.norm(waves, axis=1, keepdims=True)


COSINES, CENTRE_COSINES = _cosines(8), _cosines(4)
FREQUENCY, CENTRE_FREQUENCY = (np.add(*np.indices((side, side))).ravel() for side in (8, 4))
TINY = np.float32(1e-30)

_BASIS, _CENTRE_BASIS = np.kron(COSINES, COSINES), np.kron(CENTRE_COSINES, CENTRE_COSINES)
_CENTRE = np.arange(64).reshape(8, 8)[2:6, 2:6].ravel()
_FEWEST, _ENOUGH = 12, 6000  # blocks. They overlap where a sample would otherwise have too few
_MOST_BINS, _SMALLEST_BIN = 20, 24
_REGION = 32  # pixels a side
_MOST_HOLES, _MOST_CENTRE_HOLES = 32, 4  # where holes are so scattered that few blocks have none


@dataclass(frozen=True)
class Blocks:
    """Blocks in order of brightness. Values are `(pixel - offset) / unit`, so that any data fits float32."""

    deviations: Floats  # (64, blocks): the pixels less their mean
    mean: Floats
    energy: Floats  # (64, blocks): each frequency's squared coefficient
    centre_energy: Floats  # (16, blocks): the same of the middle 4×4, which fits in narrower flat places
    region: Integers  # the same for blocks that lie near one another
    overlap: float  # how many blocks hold each pixel
    holes: float  # the share of the pixels that were patched
    cancelled: bool  # whether other views have taken most of the scene away
    darkest: float
    offset: float
    unit: float

    def __len__(self) -> int:
        return len(self.mean)

    @cached_property
    def spikiness(self) -> Floats:
        """The share of each block's variance that its oddest pixel holds."""
        squares = np.square(self.deviations)
        return squares.max(0) / (squares.sum(0) + TINY)

    @cached_property
    def regions(self) -> tuple[Integers, Integers]:
        """Each block's region, counted from 0, and the number of blocks in each."""
        return np.unique(self.region, return_inverse=True, return_counts=True)[1:]

    def skewness(self, chosen: Integers) -> float:
        """Of the pixels within a block. The median over blocks ignores edges and bright targets."""
        deviations = self.deviations[:, chosen[:: len(chosen) // 1000 + 1]].astype(float)
        squares = deviations * deviations
        return float(np.median((squares * deviations).mean(0) / (squares.mean(0) ** 1.5 + 1e-100)))

    @cached_property
    def bins(self) -> Integers:
        """The edges of runs of like brightness.

        They lie between equal counts and equal widths, so that rare bright parts get their own.
        """
        count = len(self)
        lowest, highest = float(self.mean[count // 500]), float(self.mean[-1 - count // 500])
        by_width = ((self.mean - lowest) / (highest - lowest + TINY)).clip(0, 1)
        place = (np.linspace(0, 1, count) + by_width) / 2
        wanted = np.searchsorted(place, np.linspace(0, 1, min(_MOST_BINS, count // 100 + 1) + 1)[1:-1])
        edges, smallest = [0], _SMALLEST_BIN * self.overlap**0.5
        for edge in wanted.tolist():
            if min(edge - edges[-1], count - edge) >= smallest:
                edges.append(edge)
        return np.array([*edges, count])

    def bin_means(self, values: Floats | Doubles) -> Doubles:
        return np.add.reduceat(values, self.bins[:-1], -1, float) / np.diff(self.bins)

    def along_brightness(self, of_bins: Doubles) -> Floats:
        """One value for each bin, interpolated to each block."""
        return np.interp(self.mean, self.bin_means(self.mean), of_bins).astype(np.float32)


def group_means(values: Floats, ranks: Floats, edges: ArrayLike, shares: ArrayLike) -> Doubles:
    """Sort each run between `edges` by `ranks`, cut it after these `shares`, and average each part.

    From (rows, blocks) values to (rows, runs, parts).
    """
    starts, sizes = np.asarray(edges)[:-1], np.diff(edges)
    order = np.concatenate(
        [start + np.argsort(ranks[start : start + size]) for start, size in zip(starts, sizes, strict=True)]
    )
    parts = np.arange(np.size(shares) + 1)
    cuts = parts + (np.r_[0, shares] * (sizes[:, None] - len(parts))).astype(int)  # none is empty
    cuts = (starts[:, None] + cuts).ravel()
    means = np.add.reduceat(values.take(order, 1), cuts, 1) / np.diff(cuts, append=len(order))
    return means.reshape(len(values), len(starts), len(parts))


def mixed(weights: ArrayLike, rows: Floats) -> Floats:
    """`weights @ rows`, with bits that do not follow the thread count as a BLAS product's may."""
    matrix = np.asarray(weights, np.float32)
    result = np.zeros((len(matrix), rows.shape[1]), np.float32)
    ops.add_mixture(matrix, np.ascontiguousarray(rows), result)
    return result


def blocks_of(sample: Sample) -> Blocks | None:
    """The blocks that can show noise: not constant, saturated or missing. None if there are too few."""
    count, height, width = sample.pixels.shape
    if min(height, width) < 8 or not len(sample.values):
        return None
    offset, lowest, highest = sample.quantile(0.5), float(sample.values.min()), float(sample.values.max())
    spread = sample.quantile(0.9) - sample.quantile(0.1) or highest - lowest
    if not 1e-150 < spread < 1e150:
        return None
    unit = 2.0 ** np.frexp(spread)[1]
    stride = min(
        max(math.ceil((len(sample.values) / _ENOUGH) ** 0.5), 4 if len(sample.values) > 4096 else 2), 8
    )

    def scaled(planes: Doubles) -> Floats:
        values = (planes / unit).clip(-1e12, 1e12).astype(np.float32)
        if sample.missing is not None:
            ops.fill_holes(values, sample.valid, 0)
        return values

    def cut(planes: Array) -> Array:
        windows = sliding_window_view(planes, (8, 8), (1, 2))[:, ::stride, ::stride]
        return windows.transpose(3, 4, 0, 1, 2).reshape(64, -1)

    patched = np.zeros((64, 1), bool) if sample.missing is None else cut(sample.missing)
    holes, centre_holes = patched.sum(0), patched[_CENTRE].sum(0)
    pixels = cut(scaled(np.subtract(sample.pixels, offset, dtype=float)))
    brightest = pixels.max(0)
    usable = (brightest > pixels.min(0)) & (holes <= _MOST_HOLES) & (centre_holes <= _MOST_CENTRE_HOLES)
    for better in (centre_holes == 0, holes == 0, brightest < np.float32((highest - offset) / unit)):
        if np.count_nonzero(usable & better) > 0.4 * np.count_nonzero(usable):
            usable &= better
    mean = pixels.mean(0)
    order = np.flatnonzero(usable)[np.argsort(mean[usable], kind="stable")]
    if len(order) < _FEWEST:
        return None
    if sample.residue is not None:
        pixels = cut(scaled(sample.residue))
    deviations = pixels.take(order, 1)
    deviations -= deviations.mean(0)
    energy = np.square(mixed(_BASIS, deviations))
    centre_energy = np.square(mixed(_CENTRE_BASIS, deviations[_CENTRE]))
    if sample.missing is not None:  # a patched hole is smoother than noise
        holes = holes[order]
        energy /= np.float32(1 - holes / 64)
        centre_energy /= np.float32(1 - centre_holes[order] / 16)
    grid = count, (height - 8) // stride + 1, (width - 8) // stride + 1
    window, row, column = np.unravel_index(order, grid)
    region = (window * height + row * stride // _REGION) * width + column * stride // _REGION
    return Blocks(
        deviations,
        mean[order],
        energy,
        centre_energy,
        region,
        overlap=(8 / stride) ** 2,
        holes=float(holes.mean() / 64),
        cancelled=sample.residue is not None,
        darkest=(lowest - offset) / unit,
        offset=offset,
        unit=unit,
    )
