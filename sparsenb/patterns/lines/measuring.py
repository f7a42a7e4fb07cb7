"""Whether a sample shows offsets beyond doubt, and how large they are.

The upper and lower halves of a tile share its columns' offsets, and not its noise. They also share whatever
the scene has along the columns. But only offsets are in every tile, in every column and at every frequency.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from sparsenb.noise.estimate.sample import Sample
from sparsenb.support.array_types import Doubles

_ALONG = {"row": 2, "column": 1}  # the axis of (planes, Y, X) along which each runs
_SIDE, _SHORTEST = 96, 24  # of a tile
_STRIPS = 6  # in a tile
_SEGMENT = 16  # columns over which a strip has one weight
_FEWEST_COLUMNS = 45  # in all tiles together
_SUSPECT, _SURE = 3.0, 6.0  # standard errors: to look closer, and to believe
_BANDS, _LOWEST = 3, 1 / 8  # of frequencies, and where they start in cycles per pixel. Below, the scene rules
_UNEVEN = 4  # the most that two ways to measure the variance may differ, as a ratio
_AGREEING = 1.4  # and the ratio within which they differ by chance
_MOST_BARE = 0.2  # the share of the tiles that may plainly lack the offsets
_FAINTEST = 0.8  # of the variance that noise leaves in a tile's mean: offsets of 0.09 of the noise's sigma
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
    """How squared Gaussian values scatter about their mean."""

    cut: float  # times the mean, beyond which one is an outlier
    kept: float  # the mean of the others


_REAL, _COMPLEX = _Law(9, 0.973), _Law(6, 0.985)


def lines_in(sample: Sample, stated: Mapping[str, float]) -> tuple[Lines, ...]:
    """Those that are `stated`, as by `ChannelNoise.lines`, or else those that are beyond doubt."""
    given = tuple(Lines(*each) for each in stated.items())
    unit = sample.quantile(0.9) - sample.quantile(0.1) or sample.quantile(1) - sample.quantile(0)
    if min(sample.pixels.shape[1:]) < _SHORTEST or not 1e-140 < unit < 1e140:
        return given
    if given:
        return tuple(lines._replace(fringes=_Tiles.of(sample, lines, unit).fringes()) for lines in given)
    return tuple(lines for kind in _ALONG if (lines := _measured(sample, kind, unit)))


def _measured(sample: Sample, kind: str, unit: float) -> Lines | None:
    """Gains are offsets of the logarithm. Whichever is more even from tile to tile counts."""
    offsets, gains = Lines(f"{kind}_offsets", 0), Lines(f"{kind}_gains", 0)
    if not (plain := _Tiles.of(sample, offsets, unit)).are_suspect():
        return None
    logs = _Tiles.of(sample, gains, unit)
    if logs.count > 0.9 * plain.count and logs.scatter() < _MORE_EVEN * plain.scatter():
        found = gains._replace(sigma=logs.variance() ** 0.5, fringes=logs.fringes())
    else:
        found = offsets._replace(sigma=unit * plain.variance() ** 0.5, fringes=plain.fringes())
    return found if found.sigma else None


class _Tiles:
    """Arrays are (tiles, columns) or (tiles, frequencies)."""

    def __init__(self, means: Doubles, places: int) -> None:
        """`places` is how many of the tiles lie on different columns."""
        upper, lower = _steps_in_halves(means.clip(-1e30, 1e30))
        known = np.isfinite(upper + lower)
        usable = known.mean(1) > 0.5
        self._upper, self._lower, self._known = upper[usable], lower[usable], known[usable]
        self._places, self.count = places, int(self._known.sum())

    @classmethod
    def of(cls, sample: Sample, lines: Lines, unit: float) -> Self:
        if sample.missing is None:
            means = _strip_means(sample.pixels, lines.along)
        else:
            sums = _strip_means(np.where(sample.missing, 0, sample.pixels), lines.along)
            means = sums / _strip_means(sample.valid, lines.along)
        lefts, breadth = sample.corners[:, 2 - lines.along], sample.pixels.shape[3 - lines.along]
        places = len(set(lefts // _SIDE)) * max(breadth // _SIDE, 1)
        return cls(np.log(np.where(means > 0, means, np.nan)) if lines.are_gains else means / unit, places)

    def are_suspect(self) -> bool:
        """A quick test of the signs alone, which clears nearly every image."""
        agreement = np.nansum(np.sign(np.diff(self._upper) * np.diff(self._lower)))
        return bool(self.count >= _FEWEST_COLUMNS and agreement > _SUSPECT * (1.5 * self.count) ** 0.5)

    def scatter(self) -> float:
        """How far the tiles differ in the variance that they show, with a margin for chance."""
        power, noise = (np.median(values, 1) for values in self._spectra)
        shown = np.maximum(power / np.log(2) - noise, 0)
        usual = np.median(shown) + 1e-100
        return float(abs(np.log((shown + noise + 1e-100) / (usual + noise))).mean()) + 1 / self._places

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
        in_bands = [_level(*band, _COMPLEX) for band in bands]
        is_bare = np.median(power / (noise + variance), 1) < np.log(2) / _UNEVEN
        if _UNEVEN * min(in_space, *in_bands) < variance or is_bare.mean() > _MOST_BARE:
            return 0.0
        # Fringes raise the one in space, and heavy tails lower it. If it agrees, it halves the error.
        if variance / _AGREEING < in_space < _AGREEING * variance:
            variance = (variance + in_space) / 2
        return max(variance, in_bands[0] / _AGREEING)  # neighbours' offsets may correlate a little

    def fringes(self) -> tuple[float, ...]:
        """The middle of each run of frequencies that stand out."""
        if not self.count:
            return ()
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
        by_chance = 1 + 3.7 / self._places**0.5 + 4.5 / self._places  # once in 10,000, for exponentials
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
