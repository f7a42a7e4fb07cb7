"""A sample as tiles, whose upper and lower halves share their columns' offsets, and not their noise."""

import numpy as np

from sparsenb.geometry.spread import spread_over
from sparsenb.noise.estimate.sample import Sample
from sparsenb.support.array_types import Doubles

SHORTEST = 24  # side of a tile
_SIDE = 96
_STRIPS = 6  # in a tile
_SEGMENT = 16  # columns over which a strip has one weight
_GLANCED_AT = 8  # tiles
_FEWEST_COLUMNS = 44  # in all of them together
_FEWEST_CHANGES = 0.1  # from one pixel to the next along a line
_SUSPECT = 3  # standard errors


def is_suspect(sample: Sample, along: int) -> bool:
    """Whether the halves of a few tiles bend the same way too often. This clears nearly every image."""
    most = _GLANCED_AT * sample.pixels.size // len(sample.values)
    upper, lower = np.diff(strip_means(sample, along, 2, most), 2)
    agreement = upper * lower
    agreeing, differing = np.count_nonzero(agreement > 0), np.count_nonzero(agreement < 0)
    count = agreeing + differing
    by_chance = (1.5 * count) ** 0.5  # neighbouring bends share pixels
    return bool(count >= _FEWEST_COLUMNS and agreeing - differing > _SUSPECT * by_chance)


def is_drawn(sample: Sample, along: int) -> bool:
    """Whether the lines have no noise. The steps of a rounded ramp would then pass for offsets."""
    pixels, valid = (values.swapaxes(1, along) for values in (sample.pixels, sample.valid))
    pairs = valid[:, 1:] & valid[:, :-1]
    changes = pairs & (pixels[:, 1:] != pixels[:, :-1])
    return bool(np.count_nonzero(changes) < _FEWEST_CHANGES * np.count_nonzero(pairs))


def strip_means(sample: Sample, along: int, strips: int = _STRIPS, most: int | None = None) -> Doubles:
    """As (strips, tiles, columns), for the lines that run `along` an axis of the sample. NaN in holes."""
    count, length, breadth = sample.pixels.swapaxes(1, along).shape
    down, across = max(length // _SIDE, 1), max(breadth // _SIDE, 1)
    depth, width = length // down // strips, breadth // across // _SEGMENT * _SEGMENT
    total = count * down * across
    window, row, column = spread_over((count, down, across), min(most or total, total))

    def tiles(values: np.ndarray) -> np.ndarray:
        whole = values.swapaxes(1, along)[:, : down * strips * depth, : across * width]
        return whole.reshape(count, down, strips, depth, across, width)[window, row, :, :, column]

    pixels = tiles(sample.pixels)
    if sample.missing is None:
        return np.einsum("tsyx->stx", pixels.astype(float)) / depth
    valid = tiles(sample.valid)
    return (np.where(valid, pixels, 0).sum(2, dtype=float) / valid.sum(2)).swapaxes(0, 1)


def places_across(sample: Sample, along: int) -> int:
    """How many tiles lie on different columns. The others repeat the same offsets, if those are fixed."""
    lefts, breadth = sample.corners[:, 2 - along], sample.pixels.shape[3 - along]
    return len(set(lefts // _SIDE)) * max(breadth // _SIDE, 1)


def steps_in_halves(means: Doubles) -> Doubles:
    """From `strip_means`, the steps from column to column as (2, tiles, columns); NaN where none shows."""
    steps = np.diff(means.clip(-1e30, 1e30), append=np.nan)
    known = np.isfinite(steps)
    steps[~known] = 0
    segments = (2, _STRIPS // 2, len(steps[0]), -1, _SEGMENT)
    steps, known = steps.reshape(segments), known.reshape(segments)
    energy = np.square(steps).sum(-1, keepdims=True) / known.sum(-1, keepdims=True)
    weights = known * np.where(energy > 0, 1 / energy, 0)  # flat places count most, clipped ones not at all
    return ((weights * steps).sum(1) / weights.sum(1)).reshape(2, len(means[0]), -1)
