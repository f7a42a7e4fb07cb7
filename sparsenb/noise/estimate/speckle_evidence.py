"""What a sample shows if it is read as radar power: a noise floor, and how like speckle it is."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from sparsenb.kernels.cpu import ops
from sparsenb.kernels.cpu.blocks import TINY, Details, block_starts, details_of, levels_of, shapes_of
from sparsenb.kernels.cpu.statistics import ranked, weighed
from sparsenb.noise.channel import power_of_decibels
from sparsenb.noise.estimate.blocks import FREQUENCY, group_means
from sparsenb.noise.estimate.sample import Sample
from sparsenb.noise.logarithm import log_power
from sparsenb.support.array_types import Array, Doubles, Floats
from sparsenb.support.quantiles import median

FEWEST_CELLS = 8
_CELLS_TO_JUDGE = 512
_SKEWS = slice(5, 9)  # among the traits
_BANDS = np.array([np.digitize(FREQUENCY, [1, 2, 3, 5, 8]) == band for band in range(1, 6)], np.float32) / 64
_FLOORS = 1e-3, 16  # the least and the greatest, over the typical power
_OFFSETS = np.geomspace(1e-4, 100, 10)  # of a camera's line, over the range of brightness
_PRICE = 3.0  # the fall in misfit, in cells' worth, that earns a floor
_LEAST_EFFECT = 1.1  # of a floor on the darkest cells' roughness
_LEAST_CONTRAST = (
    3  # below this, cells differ by their speckle alone, which mimics a floor if it is correlated
)
_PILED_UP = 0.003  # the share of pixels at or below zero that shows a floor was subtracted


class Cells(NamedTuple):
    """8×8 pixels each, with their power over `unit`."""

    power: Floats  # (cells, 8, 8)
    unit: float

    @classmethod
    def of(cls, sample: Sample, scale: str, most: int) -> "Cells | None":
        """Up to `most` cells that are mostly there, and not constant. None if there are too few."""
        stride = 8 if len(sample.values) >= 64 * most else 4
        starts, width = block_starts(sample.pixels.shape, stride).ravel(), sample.pixels.shape[2]
        within = width * np.arange(8)[:, None] + np.arange(8)
        if sample.missing is not None:
            starts = starts[sample.valid.take(starts[:, None] + within[[3, 4], [3, 5]]).any(1)]
        places = np.add.outer(starts[:: len(starts) // most + 1], within.ravel()).reshape(-1, 8, 8)
        power = power_of(sample.pixels.take(places), scale)
        valid = np.ones(places.shape, bool) if sample.missing is None else sample.valid.take(places)
        few = abs(power[:, ::3, ::3][valid[:, ::3, ::3]])
        unit = float(median(few)) if len(few) else 0.0
        unit = unit or float(abs(power[valid]).sum()) / max(valid.sum(), 1) or 1.0
        power /= unit
        cells = power.clip(-1e12, 1e12, out=power).astype(np.float32)
        if sample.missing is not None:
            ops.fill_holes(cells, valid, 0)
            cells = cells[means_of(valid) > 0.4]
        cells = cells.compress(means_of(cells == cells[:, :1, :1]) < 0.9, 0)
        return cls(cells, unit) if len(cells) >= FEWEST_CELLS else None


def means_of(cells: Array) -> Floats:
    return levels_of(cells.astype(np.float32, copy=False), np.arange(0, cells.size, 64)).mean


def _details(cells: Floats) -> tuple[Details, Floats]:
    """Also each cell's energy in 5 bands, from the coarsest frequencies to the finest."""
    details = details_of(cells, np.arange(0, cells.size, 64))
    return details._replace(variance=details.variance + TINY), weighed(_BANDS, details.energy) + TINY


def power_of(pixels: Doubles, scale: str) -> Doubles:
    if scale == "db":
        return power_of_decibels(pixels, np)
    values = pixels.astype(float)
    return values * abs(values) if scale == "amplitude" else values


class Floor(NamedTuple):
    power: float  # over the cells' unit
    misfit: float  # of the logarithm of a flat cell's roughness
    camera_misfit: float  # the same, if the variance is a straight line in the signal, as a camera's is


def fit_floor(cells: Cells) -> Floor:
    """The floor with which the flatter cells' finer detail is most nearly in proportion to their power."""
    power = cells.power
    details, energy = _details(power)
    flat = ranked((energy[0] + energy[1]) / details.variance)[: len(power) // 2]
    # Clipping raises a cell's mean and calms its detail, by about this much for the share that it took.
    least = float(power.min())
    clipped = np.minimum(means_of(power == least)[flat], 0.8)
    means = means_of(power)[flat] - clipped * np.sqrt(details.variance[flat] / (1 - clipped)) / 2
    roughness = np.log(energy[2:].sum(0)[flat] / (1 - clipped)) / 2

    def misfits(expected: Doubles) -> Doubles:
        errors = roughness - np.log(np.maximum(expected, 1e-12).astype(np.float32))
        errors.sort()
        half = len(flat) // 2  # the mean distance from the median is that between the halves' sums
        return (errors[:, -half:] - errors[:, :half]).sum(1).astype(float) / len(flat) + 1e-6

    deepest = int(_PILED_UP * power.size)
    lowest = float(np.partition(power, deepest, None)[deepest])
    steps = _floors_to_try(12 + len(flat) // 16)  # finer where more cells tell them apart
    floors = max(-lowest, 0) + steps
    fits = misfits(means + floors[:, None])
    best = int(np.argmin(fits * (1 + _PRICE / len(flat) * (steps > 0))))
    dark, bright = np.maximum(np.sort(means)[[len(flat) // 200, -1 - len(flat) // 10]], 1e-12)
    effect = (1 + floors[best] / dark) / (1 + floors[best] / bright)
    if (effect < _LEAST_EFFECT or bright < _LEAST_CONTRAST * dark) and lowest > max(least, 0):
        best = 0
    above_darkest = (means - means.min()) / (np.ptp(means) + 1e-30)
    return Floor(float(floors[best]), fits[best], misfits(np.sqrt(above_darkest + _OFFSETS[:, None])).min())


@cache
def _floors_to_try(count: int) -> Doubles:
    return np.r_[0, np.geomspace(*_FLOORS, count)]


def features_of(sample: Sample, decibels: bool) -> Doubles | None:
    """What the network sees. No factor on the power changes it. None if it cannot be speckle."""
    if (cells := Cells.of(sample, "db" if decibels else "intensity", _CELLS_TO_JUDGE)) is None:
        return None
    floor, count = fit_floor(cells), len(cells.power)
    if floor.power >= _FLOORS[1]:  # the noise does not grow with the power
        return None
    logs = log_power(cells.power, max(floor.power, 1e-4))
    brightness, (details, energy) = means_of(logs), _details(logs)
    traits = _traits(logs, brightness, details, energy)
    rankings = (
        ((energy[0] + energy[1]) / details.variance, (0.25, 0.7)),
        (details.variance, (0.2, 0.5, 0.85)),
        (brightness, (0.1, 0.4, 0.8)),
    )
    groups = np.concatenate([group_means(traits, ranks, shares)[:, 0] for ranks, shares in rankings], 1)
    # Speckle's skew is in a fixed ratio to its spread, which is twice as high for amplitude.
    skew_ratios = 3 * np.tanh(groups[_SKEWS].mean(0) / np.exp(groups[0]) / 3)
    dark, middle, bright = np.sort(brightness)[[count // 50, count // 2, -1 - count // 50]]
    steps, spread = np.diff(sample.histogram[0]), sample.spread
    others = [
        *np.log([middle - dark + 0.01, bright - middle + 0.01]) / 2,
        *np.log(traits[:5].std(1) + 0.01),
        math.log(floor.power + 0.003) / 2,
        math.log(floor.misfit),
        3 * math.log(floor.camera_misfit / floor.misfit),
        math.log(count / 100),
        math.log(min(len(sample.values) / count, 64) / 32),
        math.log(steps.min(initial=spread) / (spread + 1e-300) + 0.002) / 2,  # are they counts?
        (np.count_nonzero(cells.power == cells.power.min()) / cells.power.size) ** 0.5 * 3,
        (np.count_nonzero(cells.power < 0) / cells.power.size) ** 0.5 * 2,
        2 * decibels - 1,
    ]
    features = np.concatenate([groups.ravel(), skew_ratios, others])
    return np.where(np.isnan(features), 0, features).clip(-6, 6)


def _traits(logs: Floats, brightness: Floats, details: Details, energy: Floats) -> Floats:
    """Each cell's spread, four steps of its spectrum, four kinds of skew, and its tails."""
    spread = np.sqrt(details.variance)
    of_peaks, with_slopes, with_peaks, kurtosis = shapes_of(logs, brightness, spread)
    skews = np.tanh([details.skewness, of_peaks, 3 * with_slopes, 3 * with_peaks])
    shares = np.log(energy[1:] / energy[:-1] + 1e-4)
    return np.array([np.log(3 * spread + 0.003), *shares, *5 * skews, 4 * np.log(kurtosis / 2.7 + 0.01)])
