"""Whether a sample shows offsets beyond doubt, and how large they are.

The halves of a tile share its offsets, and whatever the scene has along its columns. But only offsets are in
every tile, in every column and at every frequency.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sparsenb.noise.estimate.sample import Sample
from sparsenb.patterns.lines import tiles
from sparsenb.support.array_types import Doubles, Mask
from sparsenb.support.quantiles import median, quantile

_ALONG = {"row": 2, "column": 1}  # the axis of (planes, Y, X) along which each runs
_SURE = 9  # standard errors. Fewer would do for noise, but not for a small piece of a colonnade
_BANDS, _LOWEST = 3, 1 / 8  # of frequencies, and where they start in cycles per pixel. Below, the scene rules
_UNEVEN = 4  # the most that two ways to measure the variance may differ, as a ratio
_AGREEING = 1.4  # and the ratio within which they differ by chance
_MOST_BARE = 0.2  # the share of the tiles that may plainly lack the offsets
_FAINTEST = 0.8  # of the variance that noise leaves in a tile's mean: offsets of 0.09 of the noise's sigma
_EDGE, _FEW_EDGES = 5, 0.07  # standard deviations of the steps between columns; a share of them
_MORE_EVEN = 0.7  # how much less the tiles must scatter as gains than as offsets
_ROUNDS = 8


class Lines(NamedTuple):
    name: str  # among `channel.LINES`
    sigma: float
    fringes: tuple[float, ...] = ()  # in cycles per pixel: what the scene has along that axis everywhere

    @property
    def along(self) -> int:
        return _ALONG[self.name.partition("_")[0]]

    @property
    def are_gains(self) -> bool:
        return self.name.endswith("gains")


class _Law(NamedTuple):
    """How squared Gaussian values scatter about their mean of 1."""

    median: float
    cut: float  # beyond which one is an outlier
    kept: float  # the mean of the others


_REAL, _COMPLEX = _Law(0.455, 9, 0.973), _Law(0.693, 6, 0.985)


def lines_in(sample: Sample, stated: Mapping[str, float]) -> tuple[Lines, ...]:
    """Those that are `stated`, as by `ChannelNoise.lines`, or else those that are beyond doubt."""
    given = tuple(Lines(*each) for each in stated.items())
    unit = sample.spread
    if min(sample.pixels.shape[1:]) < tiles.SHORTEST or not 1e-140 < unit < 1e140:
        return given
    if given:
        return tuple(_with_fringes(sample, lines, unit) for lines in given)
    suspects = (kind for kind, along in _ALONG.items() if tiles.is_suspect(sample, along))
    return tuple(lines for kind in suspects if (lines := _measured(sample, kind, unit)).sigma)


def _with_fringes(sample: Sample, lines: Lines, unit: float) -> Lines:
    means = tiles.strip_means(sample, lines.along)
    return lines._replace(fringes=_Evidence(sample, means, lines, unit).fringes())


def _measured(sample: Sample, kind: str, unit: float) -> Lines:
    """Gains are offsets of the logarithm. Whichever is more even from tile to tile counts."""
    offsets, gains = Lines(f"{kind}_offsets", 0), Lines(f"{kind}_gains", 0)
    means = tiles.strip_means(sample, offsets.along)
    plain, logs = (_Evidence(sample, means, lines, unit) for lines in (offsets, gains))
    if not plain.count or tiles.is_drawn(sample, offsets.along):
        return offsets
    if logs.count > 0.9 * plain.count and logs.scatter() < _MORE_EVEN * plain.scatter():
        return gains._replace(sigma=logs.variance() ** 0.5, fringes=logs.fringes())
    return offsets._replace(sigma=unit * plain.variance() ** 0.5, fringes=plain.fringes())


class _Evidence:
    """Arrays are (tiles, columns) or (tiles, frequencies). `means` are the sample's `strip_means`."""

    def __init__(self, sample: Sample, means: Doubles, lines: Lines, unit: float) -> None:
        means = np.log(np.where(means > 0, means, np.nan)) if lines.are_gains else means / unit
        upper, lower = tiles.steps_in_halves(means)
        usable = np.isfinite(upper + lower).mean(1) > 0.5
        shared, differing = ((upper + sign * lower)[usable] / 2 for sign in (1, -1))
        self._known = np.isfinite(shared) & ~_lone_edges(shared)
        self._shared, self._differing = (np.where(self._known, steps, 0) for steps in (shared, differing))
        self._places, self.count = tiles.places_across(sample, lines.along), int(self._known.sum())

    def scatter(self) -> float:
        """How far the tiles differ in the variance that they show, with a margin for chance."""
        power, noise = (median(values) for values in self._spectra)
        shown = np.maximum(power / _COMPLEX.median - noise, 0)
        usual = median(shown) + 1e-100
        return float(abs(np.log((shown + noise + 1e-100) / (usual + noise))).mean()) + 1 / self._places

    def variance(self) -> float:
        """Of the offsets, or 0."""
        power, noise = self._spectra
        power = np.where(self._is_fringe, np.inf, power)
        variance = _level(power, noise, _COMPLEX)
        by_chance = 2 * median(noise.ravel()) / power.size**0.5
        if variance <= max(_SURE * by_chance, _FAINTEST * quantile(noise.ravel(), 0.25)):
            return 0.0
        bands = zip(*(np.array_split(values, _BANDS, 1) for values in (power, noise)), strict=True)
        shared, differing = (np.square(steps) / 2 for steps in (self._shared, self._differing))
        in_space = _level(
            np.where(self._known, shared, np.inf),
            differing.sum(1, keepdims=True) / self._known.sum(1, keepdims=True),
            _REAL,
        )
        in_bands = [_level(its_power, its_noise, _COMPLEX) for its_power, its_noise in bands]
        is_bare = median(power / (noise + variance)) < _COMPLEX.median / _UNEVEN
        if _UNEVEN * min(in_space, *in_bands) < variance or is_bare.mean() > _MOST_BARE:
            return 0.0
        if in_space < _AGREEING * variance:  # unless fringes have raised it, it halves the error
            variance = (variance + in_space) / 2
        # Neighbours' offsets may correlate a little. But a grid's many lines raise the spectrum too.
        return min(max(variance, in_bands[0] / _AGREEING), _AGREEING * in_space)

    def fringes(self) -> tuple[float, ...]:
        """The middle of each run of frequencies that stand out."""
        if not self.count:
            return ()
        starts = np.flatnonzero(np.diff(self._is_fringe, prepend=False, append=False))
        runs = (slice(*ends) for ends in starts.reshape(-1, 2))
        return tuple(float(np.average(self._frequencies[run], weights=self._spectrum[run])) for run in runs)

    @cached_property
    def _frequencies(self) -> Doubles:
        frequencies = np.arange(self._known.shape[1] // 2 + 1) / self._known.shape[1]
        return frequencies[frequencies >= _LOWEST]

    @cached_property
    def _spectra(self) -> tuple[Doubles, Doubles]:
        """The power of each tile's profile, and that of its noise, which is taken as even in each band."""
        width = self._known.shape[1]
        taper = np.sin((np.arange(width) + 0.5) * np.pi / width) ** 2 * self._known
        gain = np.square(2 * np.sin(np.pi * self._frequencies)) * np.square(taper).sum(1, keepdims=True)
        power, noise = (
            np.square(abs(np.fft.rfft(steps * taper)[:, -gain.shape[1] :])) / gain
            for steps in (self._shared, self._differing)
        )
        for band in np.array_split(noise, _BANDS, 1):
            band[...] = band.mean(1, keepdims=True)
        return power, noise

    @cached_property
    def _spectrum(self) -> Doubles:
        """The mean over the tiles, among which one with a road counts no more than another."""
        power = self._spectra[0]
        usual = median(power)[:, None].clip(median(power.ravel()) + 1e-100)
        return (power / usual).mean(0)

    @cached_property
    def _is_fringe(self) -> Mask:
        by_chance = 1 + 3.7 / self._places**0.5 + 4.5 / self._places  # once in 10,000, for exponentials
        return self._spectrum * _COMPLEX.median > by_chance


def _lone_edges(steps: Doubles) -> Mask:
    """A bright road would fill its tile's spectrum. A grating's many edges stay, and make peaks there."""
    power, count = np.square(steps), np.isfinite(steps).sum(1, keepdims=True)
    usual = np.take_along_axis(np.sort(power), count // 2, 1) / _REAL.median
    is_edge = power > _EDGE**2 * usual
    return is_edge & (is_edge.sum(1, keepdims=True) <= _FEW_EDGES * count)


def _level(power: Doubles, noise: Doubles, law: _Law) -> float:
    """The variance that the usual `power` has beyond its `noise`. Outliers and infinities do not count."""
    known = np.isfinite(power)
    if not known.any():
        return 0.0
    power, noise = power[known], np.broadcast_to(noise, known.shape)[known]
    noise = noise + 1e-12 * median(power) + 1e-100
    variance, excess = max(float(median(power - noise)), 0), power / law.kept - noise
    for _ in range(_ROUNDS):
        expected = noise + variance
        weights = (power < law.cut * expected) / (expected * expected)
        variance = max(float((weights * excess).sum()) / (float(weights.sum()) + 1e-300), 0)
    return variance
