"""Whether a sample shows offsets beyond doubt, and how large they are.

The upper and lower halves of a tile share its columns' offsets, and not its noise. They also share whatever
the scene has along the columns. But only offsets are in every tile, in every column and at every frequency.
"""

from typing import NamedTuple

import numpy as np

from sparsenb.noise.estimate.sample import Sample
from sparsenb.support.array_types import Doubles, Mask

ALONG = {"row": 2, "column": 1}  # the axis of (planes, Y, X) along which each runs
_SIDE, _SHORTEST = 96, 24  # of a tile
_STRIPS = 6  # in a tile
_FEWEST_COLUMNS = 48  # in all tiles together
_SEGMENT = 16  # columns over which a strip has one weight
_SUSPECT, _SURE = 3.0, 6.0  # standard errors: to look closer, and to believe
_BANDS, _LOWEST = 3, 1 / 8  # of frequencies, and where they start in cycles per pixel. Below, the scene rules
_UNEVEN = 4  # the most that two ways to measure the variance may differ, as a ratio
_MOST_BARE = 0.2  # the share of the tiles that may plainly lack the offsets
_FAINTEST = 0.5  # of the variance that noise leaves in a tile's mean: offsets of 0.07 of the noise's sigma
_ROUNDS = 8


class _Law(NamedTuple):
    """How squared Gaussian values scatter about their mean."""

    cut: float  # times the mean, beyond which one is an outlier
    kept: float  # the mean of the others
    count: float  # how many independent complex values one is worth


_IN_SPACE, _IN_FREQUENCY = _Law(9, 0.973, 1 / 3), _Law(6, 0.985, 1 / 2)


class _Level(NamedTuple):
    variance: float
    chance: float  # its standard error if there were no offsets


def line_sigmas(sample: Sample) -> dict[str, float]:
    """What is beyond doubt, as `ChannelNoise.lines`."""
    if min(sample.pixels.shape[1:]) < _SHORTEST or not len(sample.values):
        return {}
    unit = sample.quantile(0.9) - sample.quantile(0.1) or sample.quantile(1) - sample.quantile(0)
    if not 1e-140 < unit < 1e140:
        return {}
    values = sample.pixels if sample.missing is None else np.where(sample.missing, 0, sample.pixels)
    variances = {kind: _variance(*_halves(values, sample.missing, ALONG[kind], unit)) for kind in ALONG}
    return {kind: unit * variance**0.5 for kind, variance in variances.items() if variance}


def _strip_means(values: np.ndarray, along: int) -> Doubles:
    """As (strips, tiles, columns), of the lines that run `along` an axis of (windows, Y, X)."""
    count, length, breadth = (turned := values.swapaxes(1, along)).shape
    down, across = max(length // _SIDE, 1), max(breadth // _SIDE, 1)
    depth, width = length // down // _STRIPS, min(breadth, _SIDE) // _SEGMENT * _SEGMENT
    strips = turned[:, : down * _STRIPS * depth, : across * width].reshape(count, down, _STRIPS, depth, -1)
    sums = np.einsum("ntsyx->sntx", strips, dtype=float, casting="unsafe")
    return sums.reshape(_STRIPS, -1, width) / depth


def _halves(values: np.ndarray, missing: Mask | None, along: int, unit: float) -> tuple[Doubles, Doubles]:
    """The steps from column to column in each tile's upper and lower half, or NaN where it shows none."""
    shares = 1 if missing is None else _strip_means(~missing, along)
    means = (_strip_means(values, along) / (shares * unit)).clip(-1e30, 1e30)
    steps = np.diff(means, append=np.nan)
    known = np.isfinite(steps)
    steps[~known] = 0
    segments = (2, _STRIPS // 2, len(steps[0]), -1, _SEGMENT)
    steps, known = steps.reshape(segments), known.reshape(segments)
    energy = np.square(steps).sum(-1, keepdims=True) / known.sum(-1, keepdims=True)
    weights = (
        np.where(energy > 0, 1 / energy, 0) * known
    )  # flat places count most, and clipped ones not at all
    upper, lower = ((weights * steps).sum(1) / weights.sum(1)).reshape(2, len(means[0]), -1)
    return upper, lower


def _variance(upper: Doubles, lower: Doubles) -> float:
    """Of the offsets, or 0."""
    known = np.isfinite(upper + lower)
    usable = known.mean(1) > 0.5
    upper, lower, known = upper[usable], lower[usable], known[usable]
    agreement = np.nan_to_num(np.sign(np.diff(upper) * np.diff(lower)))
    if known.sum() < _FEWEST_COLUMNS or agreement.sum() < _SUSPECT * (1.5 * known.sum()) ** 0.5:
        return 0.0  # nearly every image leaves here

    shared, differing = (np.where(known, upper + sign * lower, 0) / 2 for sign in (1, -1))
    bands = _powers(shared, known), _powers(differing, known)
    in_bands = [(power, noise.mean(1, keepdims=True)) for power, noise in zip(*bands, strict=True)]
    power = np.hstack([power for power, _ in in_bands])
    noise = np.hstack([np.broadcast_to(noise, power.shape) for power, noise in in_bands])
    level = _level(power, noise, _IN_FREQUENCY)
    if level.variance < max(_SURE * level.chance, _FAINTEST * np.quantile(noise, 0.25)):
        return 0.0

    noise_in_space = np.square(differing).sum(1, keepdims=True) / known.sum(1, keepdims=True) / 2
    in_space = _level(np.where(known, np.square(shared) / 2, np.inf), noise_in_space, _IN_SPACE)
    others = [in_space, *(_level(*band, _IN_FREQUENCY) for band in in_bands)]
    is_white = all(_UNEVEN * other.variance > level.variance for other in others)
    is_bare = np.median(power / (noise + level.variance), 1) < np.log(2) / _UNEVEN
    if not is_white or is_bare.mean() > _MOST_BARE:
        return 0.0
    return (level.variance + min(in_space.variance, 1.5 * level.variance)) / 2  # fringes raise the second


def _powers(steps: Doubles, known: Mask) -> list[Doubles]:
    """For each band, the (tiles, frequencies) power of the profiles that have these steps."""
    taper = np.sin((np.arange(steps.shape[1]) + 0.5) * np.pi / steps.shape[1]) ** 2 * known
    frequencies = np.fft.rfftfreq(steps.shape[1])
    chosen = (frequencies >= _LOWEST) & (frequencies < 0.5)
    power = np.square(abs(np.fft.rfft(steps * taper)[:, chosen]) / (2 * np.sin(np.pi * frequencies[chosen])))
    return np.array_split(power / np.square(taper).sum(1, keepdims=True), _BANDS, 1)


def _level(power: Doubles, noise: Doubles, law: _Law) -> _Level:
    """The variance that the usual `power` has beyond its `noise`. Lone lines and peaks do not count."""
    noise = np.broadcast_to(noise + 1e-12 * np.median(power[np.isfinite(power)]) + 1e-100, power.shape)
    variance = max(float(np.median((power - noise)[np.isfinite(power)])), 0)
    for _ in range(_ROUNDS):
        is_usual = power < law.cut * (noise + variance)
        weights = (noise + variance)[is_usual] ** -2
        excess = (power / law.kept - noise)[is_usual]
        variance = max(float((weights * excess).sum() / (weights.sum() + 1e-300)), 0)
    return _Level(variance, (2 / law.count) ** 0.5 * float(np.median(noise)) / power.size**0.5)
