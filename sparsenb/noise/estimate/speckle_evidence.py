"""What a sample shows if it is read as radar power: a noise floor, and how like speckle it is."""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sparsenb.kernels.cpu import ops
from sparsenb.noise.channel import power_of_decibels
from sparsenb.noise.estimate.blocks import COSINES, FREQUENCY, TINY, group_means, mixed
from sparsenb.noise.estimate.sample import Sample
from sparsenb.noise.logarithm import log_power
from sparsenb.support.array_types import Doubles, Floats

FEWEST_CELLS = 8
_CELLS_TO_JUDGE = 512
_SKEWS = slice(5, 9)  # among the traits
_BASIS = np.kron(COSINES, COSINES)[1:]
_BANDS = np.array([np.digitize(FREQUENCY[1:], [2, 3, 5, 8]) == band for band in range(5)])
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

    power: Floats  # (64, cells)
    unit: float

    @classmethod
    def of(cls, sample: Sample, scale: str, most: int) -> "Cells | None":
        """Up to `most` cells that are mostly there, and not constant. None if there are too few."""
        stride = 8 if len(sample.values) >= 64 * most else 4
        pixels, valid = (
            sliding_window_view(planes, (8, 8), (1, 2))[:, ::stride, ::stride]
            for planes in (sample.pixels, sample.valid)
        )
        places = np.flatnonzero(valid[..., 3, 3] | valid[..., 4, 5])
        picks = np.unravel_index(places[:: len(places) // most + 1], pixels.shape[:3])
        power, valid = power_of(pixels[picks], scale), valid[picks]
        unit = float(np.median(abs(power[:, ::3, ::3][valid[:, ::3, ::3]]))) if valid.any() else 0.0
        unit = unit or float(abs(power[valid]).sum()) / max(valid.sum(), 1) or 1.0
        cells = (power / unit).clip(-1e12, 1e12).astype(np.float32)
        if sample.missing is not None:
            ops.fill_holes(cells, valid, 0)
        cells = cells.reshape(-1, 64)
        cells = cells[(valid.mean((1, 2)) > 0.4) & ((cells == cells[:, :1]).mean(1) < 0.9)]
        if len(cells) < FEWEST_CELLS:
            return None
        return cls(np.ascontiguousarray(cells.T), unit)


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
    energy = _band_energies(power)
    flat = np.argsort(energy[:2].sum(0) / energy.sum(0), kind="stable")[: power.shape[1] // 2]
    # Clipping raises a cell's mean and calms its detail, by about this much for the share that it took.
    least = float(power.min())
    clipped = (power == least).mean(0)[flat].clip(0, 0.8)
    means = power.mean(0)[flat] - clipped * np.sqrt(energy.sum(0)[flat] / (1 - clipped)) / 2
    roughness = np.log(energy[2:].sum(0)[flat] / (1 - clipped)) / 2

    def misfits(expected: Doubles) -> Doubles:
        errors = roughness - np.log(np.maximum(expected, 1e-12))
        return abs(errors - np.median(errors, 1, keepdims=True)).mean(1) + 1e-6

    deepest = int(_PILED_UP * power.size)
    lowest = float(np.partition(power, deepest, None)[deepest])
    steps = np.r_[0, np.geomspace(*_FLOORS, 12 + len(flat) // 16)]  # finer where more cells tell them apart
    floors = max(-lowest, 0) + steps
    fits = misfits(means + floors[:, None])
    best = int(np.argmin(fits * (1 + _PRICE / len(flat) * (steps > 0))))
    dark, bright = np.maximum(np.sort(means)[[len(flat) // 200, -1 - len(flat) // 10]], 1e-12)
    effect = (1 + floors[best] / dark) / (1 + floors[best] / bright)
    if (effect < _LEAST_EFFECT or bright < _LEAST_CONTRAST * dark) and lowest > max(least, 0):
        best = 0
    above_darkest = (means - means.min()) / (np.ptp(means) + 1e-30)
    return Floor(float(floors[best]), fits[best], misfits(np.sqrt(above_darkest + _OFFSETS[:, None])).min())


def _band_energies(cells: Floats) -> Floats:
    """(5, cells): from the coarsest frequencies to the finest."""
    return mixed(_BANDS / 64, np.square(mixed(_BASIS, cells - cells.mean(0)))) + TINY


def features_of(sample: Sample, decibels: bool) -> Doubles | None:
    """What the network sees. No factor on the power changes it. None if it cannot be speckle."""
    if (cells := Cells.of(sample, "db" if decibels else "intensity", _CELLS_TO_JUDGE)) is None:
        return None
    floor, count = fit_floor(cells), cells.power.shape[1]
    if floor.power >= _FLOORS[1]:  # the noise does not grow with the power
        return None
    logs = log_power(cells.power, max(floor.power, 1e-4))
    brightness, energy = logs.mean(0), _band_energies(logs)
    traits = _traits(logs - brightness, energy)
    rankings = (
        (energy[:2].sum(0) / energy.sum(0), (0.25, 0.7)),
        (energy.sum(0), (0.2, 0.5, 0.85)),
        (brightness, (0.1, 0.4, 0.8)),
    )
    groups = np.hstack([group_means(traits, ranks, [0, count], shares)[:, 0] for ranks, shares in rankings])
    # Speckle's skew is in a fixed ratio to its spread, which is twice as high for amplitude.
    skew_ratios = 3 * np.tanh(groups[_SKEWS].mean(0) / np.exp(groups[0]) / 3)
    dark, middle, bright = np.sort(brightness)[[count // 50, count // 2, -1 - count // 50]]
    values, steps = sample.sorted_few, np.diff(sample.sorted_few)
    spread = sample.quantile(0.9) - sample.quantile(0.1) or values[-1] - values[0]
    others = [
        *np.log([middle - dark + 0.01, bright - middle + 0.01]) / 2,
        *np.log(traits[:5].std(1) + 0.01),
        math.log(floor.power + 0.003) / 2,
        math.log(floor.misfit),
        3 * math.log(floor.camera_misfit / floor.misfit),
        math.log(count / 100),
        math.log(min(len(sample.values) / count, 64) / 32),
        math.log(steps[steps > 0].min(initial=spread) / (spread + 1e-300) + 0.002) / 2,  # are they counts?
        np.mean(cells.power == cells.power.min()) ** 0.5 * 3,
        np.mean(cells.power < 0) ** 0.5 * 2,
        2 * decibels - 1,
    ]
    return np.nan_to_num(np.r_[groups.ravel(), skew_ratios, others]).clip(-6, 6)


def _traits(deviations: Floats, energy: Floats) -> Floats:
    """Each cell's spread, four steps of its spectrum, four kinds of skew, and its tails."""
    spread = np.sqrt(energy.sum(0))
    squares = (deviations / spread).reshape(8, 8, -1)
    centre = squares[1:-1, 1:-1]
    around = squares[:-2, 1:-1], squares[2:, 1:-1], squares[1:-1, :-2], squares[1:-1, 2:]
    peaks, slopes = centre - sum(around) / 4, (around[0] - around[1]) ** 2 + (around[2] - around[3]) ** 2
    peaks /= np.sqrt(np.square(peaks).mean((0, 1))) + TINY
    level = (centre + sum(around)) / 5
    level -= level.mean((0, 1))
    skews = [
        (squares * squares * squares).mean((0, 1)),
        (peaks * peaks * peaks).mean((0, 1)),
        3 * (level * slopes).mean((0, 1)) / (slopes.mean((0, 1)) + TINY),
        3 * (level * peaks * peaks).mean((0, 1)),
    ]
    share = np.log(energy[1:] / energy[:-1] + np.float32(1e-4))
    tails = np.log(np.square(np.square(squares)).mean((0, 1)) / 2.7 + np.float32(0.01))
    return np.vstack([np.log(3 * spread + np.float32(0.003)), share, 5 * np.tanh(skews), 4 * tails])
