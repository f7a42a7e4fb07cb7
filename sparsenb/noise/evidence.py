"""Tells noise from texture. Noise is equally strong in every block; texture comes and goes."""

import itertools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsenb.noise.blocks import Blocks
from sparsenb.noise.curve import Curve, Points, brightness_bins
from sparsenb.noise.spectrum import HIGH, LOW, MIDDLE, TOP, Spectrum, band_means
from sparsenb.support.array_types import Floats

_SHARES = (0.5, 0.25, 0.12, 0.06)
_FEWEST = 24  # blocks that can show an even level
_EVEN = 1.35  # the most that the scatter between blocks may exceed that of noise alone
_STRONG_SHARE, _STRONG_COUNT = 0.08, 80
_PLAIN = 2.45  # the median over the 5% quantile of coarse energy, which is 2.0 in noise
_WHITE = 1.25  # the most that middle frequencies may differ from the highest in white noise
_SPIKY = 0.35
_VARIED = 1.8  # the ratio of variances between regions that calls for a local level


class Energies(NamedTuple):
    """Each block's mean energy in four bands, relative to a spectrum."""

    low: Floats
    middle: Floats
    high: Floats
    top: Floats
    chance: float  # the scatter of log `high` in noise alone
    middle_chance: float
    slope: float  # that spectrum's own middle over its top

    @classmethod
    def of(cls, blocks: Blocks, spectrum: Spectrum, clear: NDArray[np.bool_]) -> "Energies":
        bands = [band & clear for band in (LOW, MIDDLE, HIGH, TOP)]
        low, middle, high, top = band_means(blocks.energy, spectrum, *bands) + np.float32(1e-30)
        slope = spectrum[bands[1]].mean() / spectrum[bands[3]].mean()
        middle_chance, chance = ((2 / (band.sum() - 0.9)) ** 0.5 for band in bands[1:3])  # of a chi-square
        return cls(low, middle, high, top, chance, middle_chance, slope)


class Findings(NamedTuple):
    points: Points
    shares: NDArray[np.float64]  # for each block, the part of its bin that looks like noise alone
    strong: bool  # whether enough of it is even enough to be noise that is not white
    plain: bool  # whether even the coarse detail is as even as noise


def rough_curve(blocks: Blocks, low: Floats, high: Floats) -> Curve:
    """The level of the flatter blocks at each brightness, whether it is noise or not."""
    signal, variance = [], []
    for run in brightness_bins(blocks.mean):
        flat = run.start + np.argsort(low[run])[: (run.stop - run.start) // 4 + 1]
        signal.append(blocks.mean[flat].mean(dtype=float))
        variance.append(np.sort(high[flat])[len(flat) // 2])
    return Curve(np.array(signal), np.array(variance, float))


def find_noise(blocks: Blocks, energies: Energies, trusting: bool, white_only: bool) -> Findings:
    """The variance at each brightness whose flattest blocks look like noise alone."""
    expected = rough_curve(blocks, energies.low, energies.high).at(blocks.mean)
    structure, logs = energies.low / expected, np.log([energies.high, energies.high / expected])
    rows, shares, confirmed, runs = [], np.zeros(len(blocks)), 0, brightness_bins(blocks.mean)
    # A lone bright pixel is as white as noise. It is a photon only if the quietest blocks are like that too.
    spiky = [np.sort(blocks.spike[run])[(run.stop - run.start) // 4] > _SPIKY for run in runs]
    counting = spiky[np.argmin([expected[run].mean() for run in runs])]
    for run in itertools.compress(runs, [counting or not each for each in spiky]):
        order = run.start + np.argsort(structure[run])
        # With a few photons to a block, chance decides how flat it is, and choosing would only add bias.
        photons = (blocks.mean[run].mean() - blocks.darkest) ** 2 / expected[run].mean()
        sparse, lumpy = np.exp(-3 * photons), np.sqrt(1 / (64 * photons + 1e-9)).clip(max=0.39)
        choices = [order[: max(int(max(share, sparse) * len(order)), _FEWEST)] for share in _SHARES]
        allowed = _EVEN * np.hypot(energies.chance, lumpy)
        flat = next((c for c in choices if _scatter(logs[:, c]) < allowed and _level_holds(logs[1, c])), None)
        if white_only and flat is not None and not _is_white(energies, flat):
            flat = None
        if flat is not None:  # a second band, which had no part in the choice, must agree
            middle = np.log([energies.middle[flat], energies.middle[flat] / expected[flat]])
            confirmed += len(flat) * (_scatter(middle) < _EVEN * np.hypot(energies.middle_chance, lumpy))
        elif not white_only and (trusting or _is_white(energies, choices[1])):
            flat = choices[1]
        shares[run] = 0 if flat is None else len(flat) / len(order)
        rows.append(
            (*_point(blocks, energies, expected, choices[1] if flat is None else flat), flat is not None)
        )
    # Much evidence will do, or some if coarse detail is no less even than noise: then there is no texture.
    quiet, typical = np.quantile(structure, [0.05, 0.5])
    plain = bool(typical < _PLAIN * quiet)
    strong = confirmed > _STRONG_SHARE * len(blocks) + _STRONG_COUNT * blocks.overlap * (not plain)
    return Findings(Points(*map(np.array, zip(*rows, strict=True))), shares, bool(strong or trusting), plain)


def _point(blocks: Blocks, energies: Energies, expected: Floats, chosen: Any) -> tuple[float, float, float]:
    """The chosen blocks' signal and variance, and an error that grows with any hint of texture."""
    relative = energies.high[chosen] / expected[chosen]
    chosen = chosen[relative < 4 * np.sort(relative)[len(chosen) // 2]]
    signal, middle, high, top = (
        values[chosen].mean(dtype=float)
        for values in (blocks.mean, energies.middle, energies.high, energies.top)
    )
    error = energies.chance * (max(blocks.overlap / 2, 1) / len(chosen)) ** 0.5
    texture = max(abs(np.log(middle / top)) - 2 * error, 0)
    return signal, min(high, min(top, middle) * (1.03 + 2 * error)), np.hypot(error, texture)


def _scatter(logs: Floats) -> float:
    """A standard deviation that ignores a few outliers, for whichever row has the least."""
    ordered, cut = np.sort(logs), logs.shape[1] // 10
    return float((ordered[:, -1 - cut] - ordered[:, cut]).min()) / 2.56


def _level_holds(logs: Floats) -> bool:
    """Whether the flatter half is as loud as the rest: in texture, fine detail follows coarse."""
    half = len(logs) // 2
    return bool(logs[half:].mean() - logs[: half or 1].mean() < 0.1 + 1 / len(logs) ** 0.5) if half else False


def _is_white(energies: Energies, chosen: Any) -> bool:
    return bool(
        1 / _WHITE < energies.slope * energies.middle[chosen].sum() / energies.top[chosen].sum() < _WHITE
    )


def regional_levels(blocks: Blocks, energies: Energies, curve: Curve) -> tuple[float, tuple[float, ...]]:
    """How unevenly noise follows `curve` within regions and, if regions differ, its range of factors."""
    _, region, sizes = np.unique(blocks.region, return_inverse=True, return_counts=True)
    expected = curve.at(blocks.mean)

    def mean(values: Any) -> Any:
        return (np.bincount(region, values) / sizes)[sizes >= 3 * blocks.overlap + 6]

    logs = np.log(energies.high / expected)
    level = mean(logs)
    if len(level) < 8:
        return 0.0, ()
    scatter = np.sqrt(np.maximum(mean(logs**2) - level**2, 0))
    same_colour = mean(energies.middle / expected) < 1.4 * mean(energies.top / expected)
    noisy = level[(scatter < _EVEN * energies.chance) & same_colour]
    enough = 0.3 if energies.slope < _WHITE else 0.5  # texture passes more easily for correlated noise
    varied = len(noisy) > enough * len(level) and np.ptp(np.quantile(noisy, [0.06, 0.94])) > np.log(_VARIED)
    # The sample may have missed the quietest part. Too low a local level is safe, and too high a one is not.
    levels = (0.3 * np.exp(noisy.min() / 2), 1.25 * np.exp(noisy.max() / 2)) if varied else ()
    return float(np.median(scatter)), levels
