"""Measures the noise's spectrum, and decides whether it is that of correlated noise or of texture."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsenb.noise.blocks import ACROSS, COSINES, DOWN, FREQUENCY, Blocks, mixed
from sparsenb.noise.channel import WHITE, lowest_power
from sparsenb.support.array_types import Floats

LOW, MIDDLE = (FREQUENCY >= 1) & (FREQUENCY <= 4), (FREQUENCY >= 5) & (FREQUENCY <= 7)
HIGH, TOP = FREQUENCY >= 7, FREQUENCY >= 10

Spectrum = NDArray[np.float64]

# What a unit covariance at each lag adds to each cosine's variance, and to the power at 9×9 frequencies.
_SIDES = np.array([1, 2, 2, 2, 2, 2, 2, 2])
_ALONG = _SIDES * np.array([(COSINES[:, lag:] * COSINES[:, : 8 - lag]).sum(1) for lag in range(8)]).T
_WAVES = _SIDES * np.cos(np.outer(np.linspace(0, np.pi, 9), range(8)))
_SPECTRUM_BY_LAG, _POWER_BY_LAG = np.kron(_ALONG, _ALONG), np.kron(_WAVES, _WAVES)
_BLOTCHES = (
    (1 - DOWN / 8) * (1 - ACROSS / 8)
) ** 2  # the faint, wide correlation that colour processing leaves
_MOST_BLOTCHES = 0.45  # of the variance
_MOST_AT_REACH_ONE = 0.4  # the limit is 0.5, and a fit that comes near it is straining
_NEGLIGIBLE = 0.03  # neighbour correlation
_LONGEST = (
    0.42  # correlation two pixels apart. Optics blur detail more than this; electronics blur noise less
)


class Colour(NamedTuple):
    variance: float  # of a pixel, in the spectrum's units
    high: float  # its mean power at high frequencies
    correlation: tuple[tuple[float, ...], ...]
    explains: bool  # whether it accounts for the whole spectrum, and is not just the floor under it


def without_peaks(energy: Floats) -> NDArray[np.bool_]:
    """The frequencies that no stripes or colour mosaic stand out in."""
    typical = np.median(energy[:, :: energy.shape[1] // 300 + 1], 1).reshape(8, 8)
    padded = np.pad(typical, 1, "reflect")
    down, across = padded[:-2, 1:-1] * padded[2:, 1:-1], padded[1:-1, :-2] * padded[1:-1, 2:]
    clear = ((typical**2 <= 6 * down) & (typical**2 <= 6 * across)).ravel()
    return clear if min((clear & band).sum() for band in (LOW, MIDDLE, TOP)) >= 3 else np.ones(64, bool)


def is_mosaic(blocks: Blocks) -> bool:
    """Whether alternate rows or columns differ, as under a colour filter, where the scene aliases."""
    alternating, beside = np.median(
        blocks.energy[[7, 56, 63, 6, 48, 54], :: len(blocks) // 300 + 1], 1
    ).reshape(2, 3)
    return bool((alternating > 6 * beside).any())


def flattest_spectrum(energy: Floats, share: float) -> Spectrum:
    """Each frequency's variance in the blocks that the other low frequencies call flattest.

    Letting a frequency choose its own blocks would bias it low.
    """
    judges, spectrum = np.flatnonzero((FREQUENCY >= 1) & (FREQUENCY <= 5)), np.ones(64)
    for _ in range(2):
        votes = energy[judges] / spectrum[judges, None].astype(np.float32)
        total = votes.sum(0)
        limit = np.quantile(total, share, method="higher")
        spectrum = energy.compress(total <= limit, 1).mean(1, dtype=float)
        chosen = total - votes <= limit
        spectrum[judges] = (energy[judges] * chosen).sum(1) / chosen.sum(1)
        spectrum = np.maximum(spectrum, 1e-9 * spectrum.max() + 1e-30)
    return spectrum


def band_means(energy: Floats, spectrum: Spectrum, *bands: Any) -> Floats:
    """For each band, every block's mean energy relative to `spectrum`."""
    return mixed([band / spectrum / band.sum() for band in bands], energy)


def colour_of(
    spectrum: Spectrum, clear: NDArray[np.bool_], error: float, plain: bool, trusting: bool
) -> Colour:
    """Correlated noise if a short reach explains `spectrum`, and otherwise the white floor under it.

    `error` is the spectrum's relative error, and `plain` says that its low frequencies show no texture.
    """
    middle, top = _middle_and_top(spectrum, clear)
    steep = middle > 2 * top
    for reach in (2,) if trusting else (1, 2, 3, 5) if steep else (1,):
        lags, fitted = _fit_lags(spectrum, reach, blotchy=plain and reach > 1 and not trusting)
        down, across = abs(lags[[1, 0], [0, 1]] / lags[0, 0])
        straining = steep and reach == 1 and max(down, across) > _MOST_AT_REACH_ONE
        # White noise on texture passes for a weak correlation, alike both ways. A strong one is surer.
        sureness = 5 * max(abs(down - across) - 0.08, 0) + 3 * max(down + across - 0.35, 0)
        scatter = 0.06 + 0.03 * min(reach, 2) + 0.07 * (plain and reach > 1) + 1.3 * error
        excess = 0.45 + min(sureness, 0.3 if steep else 1) + error
        if not trusting and (straining or not _agree(spectrum, fitted, scatter, excess)):
            continue
        if max(down, across) < _NEGLIGIBLE + error / 2:
            break
        if trusting or max(lags[0, 2], lags[2, 0]) < _LONGEST * lags[0, 0]:
            # Where a model has almost no power, any misfit would come through as invented fine detail.
            lags[0, 0] *= 1.12 if lags[0, -1] else 1.005 if reach > 1 else 1
            size = np.count_nonzero(lags[0])
            correlation = (lags[:size, :size] / lags[0, 0]).round(4).tolist()
            return Colour(lags[0, 0], fitted[HIGH].mean(), tuple(map(tuple, correlation)), True)
    return white_floor(spectrum, clear, error)


def _agree(spectrum: Spectrum, fitted: Spectrum, scatter: float, excess: float) -> bool:
    """Whether the log misfit is within `scatter`, and within `excess` at the lowest frequencies."""
    misfit = np.log((spectrum + _slack(spectrum)) / (fitted + _slack(spectrum)))
    lowest = (FREQUENCY >= 1) & (FREQUENCY <= 2)
    return bool(np.mean(misfit[FREQUENCY >= 3] ** 2) < scatter**2 and misfit[lowest].mean() < excess)


def white_floor(spectrum: Spectrum, clear: NDArray[np.bool_], error: float) -> Colour:
    """The strongest white noise that `spectrum` has room for."""
    high, (middle, top) = spectrum[HIGH & clear], _middle_and_top(spectrum, clear)
    floor = min(high.mean(), min(middle, top) * (1.01 + error / 3), np.quantile(high, 0.25) * (1.1 + error))
    return Colour(floor, floor, WHITE, bool(middle < 1.5 * top))


def _middle_and_top(spectrum: Spectrum, clear: NDArray[np.bool_]) -> tuple[float, float]:
    return spectrum[MIDDLE & clear].mean(), spectrum[TOP & clear].mean()


def _slack(spectrum: Spectrum) -> float:
    """Frequencies far weaker than this hold too little of the noise for their misfit to matter."""
    return 0.15 * float(spectrum[MIDDLE].mean())


def _fit_lags(spectrum: Spectrum, reach: int, blotchy: bool) -> tuple[Any, Spectrum]:
    """The 8×8 autocovariance that fits best, and its own spectrum. Beyond `reach` it has blotches, if any."""
    shapes = np.eye(64)[np.maximum(DOWN, ACROSS) <= reach]
    shapes = np.r_[shapes, [_BLOTCHES]] if blotchy else shapes
    # The scene is strongest at low frequencies, so these count least.
    weight = np.interp(FREQUENCY, [0, 1, 2, 4], [0, 0.15, 0.4, 1]) ** (1 if reach > 1 else 2) / (
        spectrum + _slack(spectrum)
    )
    rows, power = _SPECTRUM_BY_LAG @ shapes.T * weight[:, None], _POWER_BY_LAG @ shapes.T * weight.max()
    pinned = np.zeros(len(power), bool)
    for _ in range(6):  # no noise has negative power: pin the worst places to zero, and fit again
        amounts = np.linalg.lstsq(
            np.r_[rows, power[pinned]], np.r_[spectrum * weight, np.zeros(pinned.sum())]
        )[0]
        fitted = power @ amounts
        if fitted.min() > -0.02:
            break
        pinned |= fitted < 0.7 * fitted.min()
    lags = (amounts @ shapes).reshape(8, 8)
    interpolated = min(lags[0, 1], lags[1, 0]) > 0.5 * lags[0, 0]  # as all colour-processed noise is
    if blotchy and not (interpolated and 0.05 < amounts[-1] / lags[0, 0] < _MOST_BLOTCHES):
        return _fit_lags(spectrum, reach, blotchy=False)
    lags[0, 0] -= min(lowest_power(lags), 0)
    return lags, np.maximum(_SPECTRUM_BY_LAG @ lags.ravel(), 1e-30)
