"""A sample as the cosine spectra of 8×8 blocks, on which all evidence about noise is weighed."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sparsenb.kernels.cpu import ops
from sparsenb.kernels.cpu.blocks import TINY, Details, block_starts, details_of, levels_of
from sparsenb.kernels.cpu.statistics import cuts_of, label_sums, part_means, ranked, weighed
from sparsenb.kernels.formulas.variance_map import second_difference
from sparsenb.noise.estimate.rounding import rounding_variance
from sparsenb.noise.estimate.sample import Sample, scaled
from sparsenb.support.array_types import Array, Doubles, Floats, Integers

FREQUENCY, CENTRE_FREQUENCY = (np.add(*np.indices((side, side))).ravel() for side in (8, 4))
_COARSEST = ((FREQUENCY > 0) & (FREQUENCY <= 2)) / 5

_FEWEST, _ENOUGH = 12, 6000  # blocks. They overlap where a sample would otherwise have too few
_MOST_BINS, _SMALLEST_BIN = 20, 24
_REGION = 32  # pixels a side
_MOST_HOLES, _MOST_CENTRE_HOLES = 1 / 2, 1 / 4  # where holes are so scattered that few blocks have none
_CONSTANT_CENTRE = 0.25  # the energy that one counts as, over the variance of rounding
_FARTHEST = 1e12  # from the typical value, so that third powers fit float32


@dataclass(frozen=True)
class Blocks:
    """Blocks in order of brightness. Values are `(pixel - offset) / unit`, so that any data fits float32."""

    mean: Floats
    details: Details
    swell: Floats  # the energy of how the means bend from block to block: the variance, in white noise
    region: Integers  # counted from 0, and the same for blocks that lie near one another
    overlap: float  # how many blocks hold each pixel
    holes: float  # the share of the pixels that were patched
    rounding: float  # the variance that rounding to the sample's levels adds
    cancelled: bool  # whether other views have taken most of the scene away
    darkest: float
    offset: float
    unit: float

    def __len__(self) -> int:
        return len(self.mean)

    @cached_property
    def log_swell(self) -> Floats:
        """Over the energy of the five coarsest cosines. About -0.3 in white noise."""
        coarsest = weighed(_COARSEST[None], self.details.energy)[0] + TINY
        return np.log(self.swell.clip(coarsest / 100, 100 * coarsest) / coarsest)

    @cached_property
    def region_sizes(self) -> Integers:
        """The number of blocks in each, which may be 0."""
        return np.bincount(self.region)

    def region_sums(self, values: Floats) -> Floats:
        """From (rows, blocks) to (rows, regions)."""
        return label_sums(values, self.region, len(self.region_sizes))

    @cached_property
    def bins(self) -> Integers:
        """The edges of runs of like brightness.

        They lie between equal counts and equal widths, so that rare bright parts get their own.
        """
        count, bins = len(self), min(_MOST_BINS, len(self) // 100 + 1)
        lowest, highest = float(self.mean[count // 500]), float(self.mean[-1 - count // 500])
        by_width = ((self.mean - lowest) / (highest - lowest + TINY)).clip(0, 1)
        place = np.arange(count) * (1 / (count - 1)) + by_width
        wanted = place.searchsorted(np.arange(1, bins) * (2 / bins))
        edges, smallest = [0], _SMALLEST_BIN * self.overlap**0.5
        for edge in wanted.tolist():
            if edges[-1] + smallest <= edge <= count - smallest:
                edges.append(edge)
        return np.array([*edges, count])

    @cached_property
    def bin_sizes(self) -> Integers:
        return self.bins[1:] - self.bins[:-1]

    @cached_property
    def bin_signals(self) -> Doubles:
        return self.bin_means(self.mean.astype(float))

    def bin_means(self, values: Floats | Doubles) -> Doubles:
        return np.add.reduceat(values, self.bins[:-1], -1) / self.bin_sizes

    def less_bin_means(self, values: Floats) -> Floats:
        return values - self.bin_means(values).astype(np.float32).repeat(self.bin_sizes, 1)

    def patchiness(self, loudness: Floats) -> Doubles:
        """For each row and bin, how far a block's loudness goes with its region's, as only texture's does."""
        neighbours = np.maximum(self.region_sizes - 1, 1).astype(np.float32)[self.region]
        others = (self.region_sums(loudness).take(self.region, 1) - loudness) / neighbours
        return np.arcsinh(100 * self.bin_means(loudness * others)) / 2

    def along_brightness(self, of_bins: Doubles) -> Floats:
        """One value for each bin, interpolated to each block."""
        return np.interp(self.mean, self.bin_signals, of_bins).astype(np.float32)


def group_means(
    values: Floats, ranks: Floats, shares: tuple[float, ...], edges: Integers | None = None
) -> Doubles:
    """Sort the blocks, or each run between `edges`, by `ranks`, cut after these `shares`, and average.

    From (rows, blocks) values to (rows, runs, parts).
    """
    edges = np.array([0, len(ranks)]) if edges is None else edges
    means = part_means(values, ranked(ranks, edges), cuts_of(edges, shares))
    return means.reshape(len(values), len(edges) - 1, -1)


def blocks_of(sample: Sample) -> Blocks | None:
    """The blocks that can show noise: not constant, saturated or missing. None if there are too few."""
    if min(sample.pixels.shape[1:]) < 8 or not len(sample.values):
        return None
    offset, (lowest, highest) = sample.quantile(0.5), sample.extremes
    spread = sample.spread or highest - lowest
    if not 1e-150 < spread < 1e150:
        return None
    unit = 2.0 ** math.frexp(spread)[1]
    stride = min(
        max(math.ceil((len(sample.values) / _ENOUGH) ** 0.5), 4 if len(sample.values) > 4096 else 2), 8
    )
    grid = block_starts(sample.pixels.shape, stride)
    pixels, starts = _patched(sample.pixels, sample, offset, unit), grid.ravel()
    levels = levels_of(pixels, starts)
    usable, preferred = levels.brightest > levels.darkest, []
    if sample.missing is not None:
        holes = levels_of(sample.missing.astype(np.float32), starts)
        usable &= (holes.mean <= _MOST_HOLES) & (holes.centre_mean <= _MOST_CENTRE_HOLES)
        preferred = [holes.centre_mean == 0, holes.mean == 0]
    for better in (*preferred, levels.brightest < np.float32((highest - offset) / unit)):
        if np.count_nonzero(usable & better) > 0.4 * np.count_nonzero(usable):
            usable &= better
    (chosen,) = usable.nonzero()
    if len(chosen) < _FEWEST:
        return None
    ranking, places = ranked(levels.mean[chosen]), np.empty_like(chosen)
    order, places[ranking] = chosen[ranking], np.arange(len(chosen))
    if sample.residue is not None:
        pixels = _patched(sample.residue, sample, 0, unit)
    means = levels.mean if sample.residue is None else levels_of(pixels, starts).mean
    details = details_of(pixels, starts[chosen], places)
    if sample.missing is not None:  # a patched hole is smoother than noise
        (patched,) = holes.mean[order].nonzero()
        details.energy[patched] /= 1 - holes.mean[order[patched], None]
        details.centre_energy[patched] /= 1 - holes.centre_mean[order[patched], None]
    # Among few levels, many centres are constant. That tells nothing of how quiet their scene is.
    rounding = rounding_variance(sample) / unit**2
    if rounding:
        details.centre_energy[...] += np.float32(_CONSTANT_CENTRE * rounding)
    return Blocks(
        levels.mean[order],
        details,
        _swell(means.reshape(grid.shape), -(-8 // stride)).ravel()[order],
        _regions(grid.shape, stride)[order],
        overlap=(8 / stride) ** 2,
        holes=0.0 if sample.missing is None else float(holes.mean[order].mean()),
        rounding=rounding,
        cancelled=sample.residue is not None,
        darkest=(lowest - offset) / unit,
        offset=offset,
        unit=unit,
    )


def _patched(planes: Array, sample: Sample, offset: float, unit: float) -> Floats:
    """Scaled, and with the sample's holes patched."""
    values = scaled(planes, offset, unit, _FARTHEST)
    if sample.missing is not None:
        ops.fill_holes(values, np.ascontiguousarray(sample.valid), 0)
    return values


def _swell(means: Floats, gap: int) -> Floats:
    """From a (windows, rows, columns) grid whose blocks do not overlap when they are `gap` apart.

    A block at the edge takes the nearest second difference. An axis that is too short has none.
    """
    energy, axes = np.zeros_like(means), [axis for axis in (1, 2) if means.shape[axis] > 2 * gap]
    for axis in axes:
        along, total = means.swapaxes(0, axis), energy.swapaxes(0, axis)
        bends = second_difference.py_func(along[: -2 * gap], along[gap:-gap], along[2 * gap :]) ** 2
        total[:gap] += bends[0]
        total[gap:-gap] += bends
        total[-gap:] += bends[-1]
    return energy * np.float32(64 / 6 / max(len(axes), 1))


def _regions(grid: tuple[int, ...], stride: int) -> Integers:
    """For each block of a (windows, rows, columns) grid."""
    windows, rows, columns = grid
    down, across = (np.arange(0, count * stride, stride) // _REGION for count in (rows, columns))
    bands = np.arange(windows)[:, None] * (down[-1] + 1) + down
    return (bands[..., None] * (across[-1] + 1) + across).ravel()
