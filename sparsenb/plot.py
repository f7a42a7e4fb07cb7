"""Matplotlib plots. Each draws on the axes it is given, or on a new pyplot figure, and returns the axes."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from sparsenb.dictionaries.base import AnyAtoms, as_dictionary
from sparsenb.errors import InputError, require
from sparsenb.learn.coefficients import sample_coefficients
from sparsenb.learn.kurtosis import excess_kurtosis
from sparsenb.learn.priors import Prior, fit_prior
from sparsenb.learn.rows import as_array, as_floats
from sparsenb.noise import ChannelNoise, NoiseModel
from sparsenb.support.array_types import AnyArray, Doubles

Axes: TypeAlias = Any  # Matplotlib's, which is optional
AxesRow: TypeAlias = Any  # a sequence of them

MOST_PIXELS = 1 << 26
MISSING_COLOUR = "#3b6ea5"
_MOST_CHANNELS = 10
_SPECTRUM_SIDE = 32


def comparison(
    noisy: AnyArray, denoised: AnyArray, *, pattern: AnyArray | None = None, axs: AxesRow | None = None
) -> AxesRow:
    """One plane before and after, on the same grey scale, and what was removed. Missing pixels are blue.

    `pattern`, the part of what was removed that the detector added, gets a fourth picture.

    Examples
    --------
    >>> import sparsenb
    >>> noisy = np.random.default_rng(0).normal(size=(64, 64))
    >>> [ax.get_title() for ax in comparison(noisy, sparsenb.denoise(noisy))]
    ['Noisy', 'Denoised', 'Removed']
    """
    before, after = _plane(noisy), _plane(denoised)
    if before.shape != after.shape:
        raise InputError(f"the two images differ in shape: {before.shape} and {after.shape}")
    aspect = np.clip(before.shape[0] / before.shape[1], 0.3, 1.5)
    shown = {"Noisy": before, "Denoised": after, "Removed": before - after}
    if pattern is not None:
        shown["Of that, pattern"] = _plane(pattern)
    ranges = [grey_limits(before, after)] * 2 + list(map(limits_around_zero, list(shown.values())[2:]))
    if axs is None:
        axs = _new_axes(len(shown), (4 * len(shown), 0.5 + 3.4 * aspect), sharex=True, sharey=True)
    greys = require("matplotlib", extra="plot", purpose="Plotting").colormaps["gray"]
    for ax, (title, values), limits in zip(axs, shown.items(), ranges, strict=True):
        picture = ax.imshow(values, greys.with_extremes(bad=MISSING_COLOUR), clim=limits)
        ax.set(title=title, xticks=[], yticks=[])
        if title != "Noisy":
            ax.figure.colorbar(picture, cax=ax.inset_axes((1.02, 0, 0.04, 1)))
    return axs


def grey_limits(noisy: NDArray[np.number], denoised: NDArray[np.number]) -> tuple[float, float]:
    """Black and white for both."""
    before, after = _some_of(noisy), _some_of(denoised)
    valid = np.isfinite(before) & np.isfinite(after)
    if not valid.any():
        return 0, 1
    low, high = np.percentile(after[valid], (1, 99.8)).tolist()
    spread = _rms(before[valid] - after[valid]) or (high - low) / 1000 or 1.0
    return low - spread, high + spread  # a flat result must not be stretched into a texture


def limits_around_zero(removed: NDArray[np.number]) -> tuple[float, float]:
    spread = 3 * _rms(removed[np.isfinite(removed)]) or 1.0
    return -spread, spread


def _some_of(plane: NDArray[np.number]) -> Doubles:
    step = math.isqrt(plane.size >> 16) | 1  # odd, so as to meet every colour of a mosaic
    return plane[::step, ::step].astype(float)


def _rms(values: NDArray[np.number]) -> float:
    return math.sqrt(np.square(values, dtype=float).sum() / max(values.size, 1))


def noise(
    model: NoiseModel, *, signal_range: tuple[float, float] | None = None, axs: AxesRow | None = None
) -> AxesRow:
    """The noise's standard deviation against the signal, and its power spectrum, for up to ten channels.

    Examples
    --------
    >>> curve, spectrum = noise(NoiseModel.camera(gain=2, read_noise=3), signal_range=(0, 500))
    """
    curve, spectrum = axs = _new_axes(2, (9, 3.2)) if axs is None else axs
    count = len(model.channels)
    for index in np.linspace(0, count - 1, min(count, _MOST_CHANNELS)).astype(int):
        channel = model.channels[index]
        signal = np.linspace(*signal_range or _signal_range(channel), 200)
        curve.plot(signal, channel.sigma_at(signal), label=f"channel {index}" if count > 1 else None)
        spectrum.plot(*radial_spectrum(channel.autocovariance))
    curve.set(xlabel="Signal", ylabel="Standard deviation", title="Noise curve")
    spectrum.set(xlabel="Cycles per pixel", ylabel="Power (white noise: 1)", title="Noise spectrum")
    for ax in axs:
        ax.set_ylim(0, 1.2 * ax.get_ylim()[1])
    if count > 1:
        curve.legend(fontsize="small")
    return axs


def radial_spectrum(autocovariance: Doubles) -> tuple[Doubles, Doubles]:
    """Frequencies, and the mean power at each, from a square table of lags with lag 0 at its centre."""
    power = np.abs(np.fft.fft2(autocovariance, (_SPECTRUM_SIDE, _SPECTRUM_SIDE)))
    steps = np.fft.fftfreq(_SPECTRUM_SIDE) * _SPECTRUM_SIDE
    rings = np.arange(_SPECTRUM_SIDE // 2 + 1)
    ring_of = np.hypot(steps[:, None], steps).round().astype(int)
    return rings / _SPECTRUM_SIDE, ndimage.mean(power, ring_of, rings)


def atoms(dictionary: ArrayLike, *, count: int = 256, ax: Axes | None = None) -> Axes:
    """Up to `count` atoms, taken evenly, each at full contrast. An atom's planes lie side by side.

    Examples
    --------
    >>> from sparsenb.dictionaries import ridgelet
    >>> atoms(ridgelet(16), count=64).get_title()
    'ridgelet: 64 of 875 atoms'
    """
    source = as_dictionary(dictionary)
    count = int(np.clip(count, 1, len(source)))
    chosen = source.atoms[np.linspace(0, len(source) - 1, count).astype(int)]
    chosen = chosen / np.abs(chosen).max(axis=1, keepdims=True).clip(1e-300)
    height, width = (1, *source.patch_shape)[-2:]
    tiles = chosen.reshape(count, -1, height, width).swapaxes(1, 2).reshape(count, height, -1)
    columns = math.ceil(math.sqrt(count * height / tiles.shape[2]))
    tiles = np.pad(tiles, ((0, -count % columns), (0, 1), (0, 1)), constant_values=np.nan)
    mosaic = np.vstack([np.hstack(list(row)) for row in tiles.reshape(-1, columns, *tiles.shape[1:])])
    ax = _new_axes(1, (5, 5.2)) if ax is None else ax
    ax.imshow(mosaic[:-1, :-1], "gray", clim=(-1, 1), interpolation="nearest")
    share = "" if count == len(source) else f"{count} of "
    ax.set_title(f"{source.name}: {share}{len(source)} atoms", fontsize="medium", parse_math=False)
    ax.set_axis_off()
    return ax


def coefficients(
    values: AnyArray,
    *,
    dictionary: AnyAtoms | None = None,
    prior: Prior | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A histogram on a log scale, with the fitted prior and a Gaussian of the same variance.

    `values` and `dictionary` are as for `fit_prior`. Large inputs are sampled.

    Examples
    --------
    >>> coefficients(np.random.default_rng(0).laplace(size=10_000)).get_yscale()
    'log'
    """
    sample = sample_coefficients(values, dictionary)
    prior, kurtosis = prior or fit_prior(sample), excess_kurtosis(sample)
    edges = np.linspace(-1, 1, 122) * (np.percentile(np.abs(sample), 99.95) or np.abs(sample).max())
    density = np.histogram(sample, edges)[0] / (len(sample) * np.diff(edges))
    centres = (edges[1:] + edges[:-1]) / 2
    gaussian = Prior(1 / math.sqrt(2 * np.mean(sample**2)), 2)
    ax = _new_axes(1, (5.5, 3.6)) if ax is None else ax
    ax.stairs(density, edges, fill=True, color="0.8")
    ax.plot(centres, prior.density(centres), label=f"α = {prior.alpha:.3g}, p = {prior.p:.2f}")
    ax.plot(centres, gaussian.density(centres), "--", label="Gaussian")
    ax.set(yscale="log", ylim=(density[density > 0].min() / 2, 4 * density.max()))
    ax.set(xlabel="Coefficient", ylabel="Density", title=f"Excess kurtosis {kurtosis:.1f}")
    ax.legend(loc="upper right", fontsize="small")
    return ax


def _new_axes(count: int, size: tuple[float, float], **options: object) -> Axes | AxesRow:
    pyplot = require("matplotlib.pyplot", extra="plot", purpose="Plotting")
    return pyplot.subplots(1, count, figsize=size, layout="constrained", **options)[1]


def _plane(image: AnyArray) -> Doubles:
    array = as_array(image)
    if array.ndim != 2 or not 0 < array.size <= MOST_PIXELS:
        raise InputError(
            f"select one plane, or a crop, of up to {MOST_PIXELS:,} pixels, not shape {array.shape}"
        )
    return as_floats(array.compute() if hasattr(array, "dask") else array)


def _signal_range(channel: ChannelNoise) -> tuple[float, float]:
    return (channel.signal[0], channel.signal[-1]) if len(channel.signal) > 1 else (0, 1)
