"""Measures the noise's spectrum, and decides whether it is that of correlated noise or of texture."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsenb.kernels.cascade_stage import Floats
from sparsenb.noise.blocks import ACROSS, COSINES, DOWN, FREQUENCY, mixed
from sparsenb.noise.model import WHITE, lowest_power

LOW, MIDDLE = (FREQUENCY >= 1) & (FREQUENCY <= 4), (FREQUENCY >= 5) & (FREQUENCY <= 7)
HIGH, TOP = FREQUENCY >= 7, FREQUENCY >= 10

Spectrum = NDArray[np.float64]

# The variance of each 1-D cosine coefficient that a unit correlation at each lag of 0 to 3 brings.
_BY_LAG = np.array([(1 + (lag > 0)) * (COSINES[:, lag:] * COSINES[:, : 8 - lag]).sum(1) for lag in range(4)])
_NEGLIGIBLE = 0.05  # neighbour correlation
_LONGEST = (
    0.42  # correlation two pixels apart. Optics blur detail more than this; electronics blur noise less
)


class Colour(NamedTuple):
    variance: float  # of a pixel, in the spectrum's units
    correlation: tuple[tuple[float, ...], ...]
    explains: bool  # whether it accounts for the whole spectrum, and is not just the floor under it


def without_peaks(energy: Floats) -> NDArray[np.bool_]:
    """The frequencies that no stripes or colour mosaic stand out in."""
    typical = np.median(energy[:, :: energy.shape[1] // 300 + 1], 1).reshape(8, 8)
    padded = np.pad(typical, 1, "reflect")
    down, across = padded[:-2, 1:-1] * padded[2:, 1:-1], padded[1:-1, :-2] * padded[1:-1, 2:]
    clear = ((typical**2 <= 6 * down) & (typical**2 <= 6 * across)).ravel()
    return clear if (clear & TOP).sum() >= 3 else np.ones(64, bool)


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


def colour_of(spectrum: Spectrum, clear: NDArray[np.bool_], error: float, trusting: bool) -> Colour:
    """Correlated noise if a short reach explains `spectrum`, whose relative `error` is given; else a white floor."""
    middle, top = (spectrum[band & clear].mean() for band in (MIDDLE | ~(MIDDLE & clear).any(), TOP))
    steep = middle > 2 * top
    for reach in (1, 2, 3) if steep or trusting else (1,):
        lags, fitted = _fit_lags(spectrum, reach)
        misfit = np.log((spectrum + _slack(spectrum)) / (fitted + _slack(spectrum)))
        typical = np.sqrt(np.mean(misfit[FREQUENCY >= 3] ** 2))
        excess = misfit[(FREQUENCY >= 1) & (FREQUENCY <= 2)].mean()  # the scene, even where it is flattest
        if (typical < 0.06 + 0.03 * reach + 1.3 * error and excess < 0.45 + 0.3 * steep + error) or (
            trusting and reach == 2
        ):
            correlation = np.pad(lags / lags[0, 0], (0, 1))
            if max(abs(correlation[0, 1]), abs(correlation[1, 0])) < _NEGLIGIBLE + error / 2:
                break
            if max(correlation[0, 2], correlation[2, 0]) < _LONGEST or trusting:
                return Colour(lags[0, 0], tuple(map(tuple, correlation[:-1, :-1].round(4).tolist())), True)
    high = spectrum[HIGH & clear]
    floor = min(high.mean(), top * (1.01 + error / 3), np.quantile(high, 0.25) * (1.1 + error))
    return Colour(floor, WHITE, bool(middle < 1.5 * top))


def _slack(spectrum: Spectrum) -> float:
    """Frequencies far weaker than this hold too little of the noise for their misfit to matter."""
    return 0.15 * float(spectrum[MIDDLE].mean())


def _fit_lags(spectrum: Spectrum, reach: int) -> tuple[Any, Spectrum]:
    """The autocovariance up to `reach` that fits best, and its own spectrum."""
    design = (_BY_LAG[: reach + 1, None, DOWN] * _BY_LAG[None, : reach + 1, ACROSS]).reshape(-1, 64).T
    # The scene is strongest at low frequencies, so these count least.
    weight = np.interp(FREQUENCY, [0, 1, 2, 4], [0, 0.15, 0.4, 1]) / (spectrum + _slack(spectrum))
    rows, values = design * weight[:, None], spectrum * weight
    waves = np.cos(np.outer(np.linspace(0, np.pi, 9), range(reach + 1))) * np.minimum(
        np.arange(1, reach + 2), 2
    )
    power, pinned = np.kron(waves, waves) * weight.max(), np.zeros(81, bool)
    for _ in range(6):  # no noise has negative power: pin the worst places to zero, and fit again
        flat = np.linalg.lstsq(np.r_[rows, power[pinned]], np.r_[values, np.zeros(pinned.sum())])[0]
        fitted = power @ flat
        if fitted.min() > -0.02:
            break
        pinned |= fitted < 0.7 * fitted.min()
    lags = flat.reshape(reach + 1, -1)
    lags[0, 0] -= min(lowest_power(lags), 0)
    return lags, np.maximum(design @ lags.ravel(), 1e-30)
