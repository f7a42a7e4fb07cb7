"""Whether a sample shows offsets beyond doubt, and how large they are.

The upper and lower halves of a tile share its columns' offsets, and not its noise. They also share whatever
the scene has along the columns. But only offsets are in every tile, in every column and at every frequency.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sparsenb.noise.estimate.sample import Sample
from sparsenb.support.array_types import Doubles

ALONG = {"row": 2, "column": 1}  # the axis of (planes, Y, X) along which each runs
_SIDE, _SHORTEST = 96, 24  # of a tile
_STRIPS = 6  # in a tile
_SEGMENT = 16  # columns over which a strip has one weight
_FEWEST_COLUMNS = 45  # in all tiles together
_SUSPECT, _SURE = 3.0, 6.0  # standard errors: to look closer, and to believe
_BANDS, _LOWEST = 3, 1 / 8  # of frequencies, and where they start in cycles per pixel. Below, the scene rules
_UNEVEN = 4  # the most that two ways to measure the variance may differ, as a ratio
_MOST_BARE = 0.2  # the share of the tiles that may plainly lack the offsets
_FAINTEST = 0.8  # of the variance that noise leaves in a tile's mean: offsets of 0.09 of the noise's sigma
_ROUNDS = 8


class Lines(NamedTuple):
    """Of one axis."""

    sigma: float
    fringes: tuple[float, ...] = ()  # in cycles per pixel: what the scene has along that axis everywhere


class _Law(NamedTuple):
    """How squared Gaussian values scatter about their mean."""

    cut: float  # times the mean, beyond which one is an outlier
    kept: float  # the mean of the others


_REAL, _COMPLEX = _Law(9, 0.973), _Law(6, 0.985)


def lines_in(sample: Sample, stated: Mapping[str, float]) -> dict[str, Lines]:
    """The offsets that are `stated`, as by `ChannelNoise.lines`, or else those that are beyond doubt."""
    found = {kind: Lines(sigma) for kind, sigma in stated.items()}
    unit = sample.quantile(0.9) - sample.quantile(0.1) or sample.quantile(1) - sample.quantile(0)
    if min(sample.pixels.shape[1:]) < _SHORTEST or not 1e-140 < unit < 1e140:
        return found
    for kind in stated or ALONG:
        tiles = _Tiles(sample, ALONG[kind], unit)
        if tiles.are_suspect() and (sigma := stated.get(kind) or unit * tiles.variance() ** 0.5):
            found[kind] = Lines(sigma, tiles.fringes())
    return found


class _Tiles:
    """Arrays are (tiles, columns) or (tiles, frequencies), for the lines that run `along` an axis."""

    def __init__(self, sample: Sample, along: int, unit: float) -> None:
        if sample.missing is None:
            means = _strip_means(sample.pixels, along)
        else:
            sums = _strip_means(np.where(sample.missing, 0, sample.pixels), along)
            means = sums / _strip_means(sample.valid, along)
        upper, lower = _steps_in_halves((means / unit).clip(-1e30, 1e30))
        known = np.isfinite(upper + lower)
        usable = known.mean(1) > 0.5
        self._upper, self._lower, self._known = upper[usable], lower[usable], known[usable]
        self._lefts, self._breadth = sample.corners[:, 2 - along], sample.pixels.shape[3 - along]

    def are_suspect(self) -> bool:
        """A quick test of the signs alone, which clears nearly every image."""
        agreement = np.nansum(np.sign(np.diff(self._upper) * np.diff(self._lower)))
        count = self._known.sum()
        return bool(count >= _FEWEST_COLUMNS and agreement > _SUSPECT * (1.5 * count) ** 0.5)

    def variance(self) -> float:
        """Of the offsets, or 0."""
        power, noise = self._spectra
        power = np.where(self._is_fringe, np.inf, power)
        variance = _level(power, noise, _COMPLEX)
        by_chance = 2 * np.median(noise) / power.size**0.5
        if variance < max(_SURE * by_chance, _FAINTEST * np.quantile(noise, 0.25)):
            return 0.0
        bands = zip(*(np.array_split(values, _BANDS, 1) for values in (power, noise)), strict=True)
        shared, differing = (np.square(steps) / 2 for steps in self._steps)
        in_space = _level(
            np.where(self._known, shared, np.inf),
            differing.sum(1, keepdims=True) / self._known.sum(1, keepdims=True),
            _REAL,
        )
        least = min(in_space, *(_level(*band, _COMPLEX) for band in bands))
        is_bare = np.median(power / (noise + variance), 1) < np.log(2) / _UNEVEN
        if _UNEVEN * least < variance or is_bare.mean() > _MOST_BARE:
            return 0.0
        return (variance + in_space) / 2 if in_space < 1.4 * variance else variance  # fringes raise that one

    def fringes(self) -> tuple[float, ...]:
        """The middle of each run of frequencies that stand out."""
        starts = np.flatnonzero(np.diff(self._is_fringe, prepend=False, append=False))
        runs = (slice(*ends) for ends in starts.reshape(-1, 2))
        return tuple(float(np.average(self._frequencies[run], weights=self._spectrum[run])) for run in runs)

    @cached_property
    def _steps(self) -> list[Doubles]:
        """Half the sum of the two halves, and half their difference."""
        return [np.where(self._known, self._upper + sign * self._lower, 0) / 2 for sign in (1, -1)]

    @cached_property
    def _frequencies(self) -> Doubles:
        frequencies = np.fft.rfftfreq(self._known.shape[1])
        return frequencies[frequencies >= _LOWEST]

    @cached_property
    def _spectra(self) -> tuple[Doubles, Doubles]:
        """The power of each tile's profile, and that of its noise, which is taken as even in each band."""
        width = self._known.shape[1]
        taper = np.sin((np.arange(width) + 0.5) * np.pi / width) ** 2 * self._known
        gain = np.square(2 * np.sin(np.pi * self._frequencies)) * np.square(taper).sum(1, keepdims=True)
        power, noise = (
            np.square(abs(np.fft.rfft(steps * taper)[:, -gain.shape[1] :])) / gain for steps in self._steps
        )
        for band in np.array_split(noise, _BANDS, 1):
            band[...] = band.mean(1, keepdims=True)
        return power, noise

    @cached_property
    def _spectrum(self) -> Doubles:
        """The mean over the tiles, among which one with a road counts no more than another."""
        power = self._spectra[0]
        return (power / (np.median(power, 1, keepdims=True) + 1e-100)).mean(0)

    @cached_property
    def _is_fringe(self) -> np.ndarray:
        # Tiles on the same columns have the same offsets, and so the same peaks by chance.
        count = len(np.unique(self._lefts // _SIDE)) * max(self._breadth // _SIDE, 1)
        by_chance = 1 + 3.7 / count**0.5 + 4.5 / count  # once in 10,000, for a mean of exponentials
        return self._spectrum * np.log(2) > by_chance


def _strip_means(values: np.ndarray, along: int) -> Doubles:
    """From (windows, Y, X) to (strips, tiles, columns)."""
    count, length, breadth = (turned := values.swapaxes(1, along)).shape
    down, across = max(length // _SIDE, 1), max(breadth // _SIDE, 1)
    depth, width = length // down // _STRIPS, min(breadth, _SIDE) // _SEGMENT * _SEGMENT
    strips = turned[:, : down * _STRIPS * depth, : across * width].reshape(count, down, _STRIPS, depth, -1)
    sums = np.einsum("ntsyx->sntx", strips, dtype=float, casting="unsafe")
    return sums.reshape(_STRIPS, -1, width) / depth


def _steps_in_halves(means: Doubles) -> Doubles:
    """From column to column in each tile's upper and lower half, or NaN where it shows none."""
    steps = np.diff(means, append=np.nan)
    known = np.isfinite(steps)
    steps[~known] = 0
    segments = (2, _STRIPS // 2, len(steps[0]), -1, _SEGMENT)
    steps, known = steps.reshape(segments), known.reshape(segments)
    energy = np.square(steps).sum(-1, keepdims=True) / known.sum(-1, keepdims=True)
    weights = known * np.where(energy > 0, 1 / energy, 0)  # flat places count most, clipped ones not at all
    return ((weights * steps).sum(1) / weights.sum(1)).reshape(2, len(means[0]), -1)


def _level(power: Doubles, noise: Doubles, law: _Law) -> float:
    """The variance that the usual `power` has beyond its `noise`. Outliers and infinities do not count."""
    known = np.isfinite(power)
    if not known.any():
        return 0.0
    power, noise = power[known], np.broadcast_to(noise, known.shape)[known]
    noise = noise + 1e-12 * np.median(power) + 1e-100
    variance = max(float(np.median(power - noise)), 0)
    for _ in range(_ROUNDS):
        weights = (power < law.cut * (noise + variance)) / (noise + variance) ** 2
        variance = max(float((weights * (power / law.kept - noise)).sum() / (weights.sum() + 1e-300)), 0)
    return variance
