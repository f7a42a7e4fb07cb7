"""The numbers of a report, from a bounded set of crops."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sparsenb.engine import sizing
from sparsenb.engine.job import Job
from sparsenb.files.preview import Pair, Preview
from sparsenb.geometry.tiling import Window
from sparsenb.noise import ChannelNoise

MOST_CHANNELS = 6
_SIDE = 256
_PIXELS = 16 * _SIDE**2
_MOST_CROPS = 64
_REACH = 7  # of a noise model's table of lags


@dataclass(frozen=True)
class Crop:
    core: Window
    pixels: Pair


@dataclass(frozen=True)
class Measures:
    """One channel's crops that hold any valid pixel, and what was removed from them."""

    crops: list[Crop]
    pixel_count: int
    signal_range: tuple[float, float]
    flux_kept: float | None  # None where the sum is too near zero to divide by
    mean_change: float
    removed_sigmas: float  # the root mean square, in the model's standard deviations
    correlation: NDArray[np.float64]  # of what was removed, at lags of -7 to 7


def shown_channels(preview: Preview) -> list[int]:
    """The denoised channels, or an even choice of them."""
    plan = preview.plan
    kept = [index for index in range(len(plan.bands)) if index not in plan.copied_bands]
    return [kept[at] for at in np.linspace(0, len(kept) - 1, min(len(kept), MOST_CHANNELS)).astype(int)]


def measure(preview: Preview, channel: int) -> Measures | None:
    """None if every crop is missing."""
    crops = [Crop(core, preview.compare(preview.plan, core)) for core in _cores(preview, channel)]
    crops = [crop for crop in crops if np.isfinite(crop.pixels.noisy).any()]
    if not crops:
        return None
    before, after = np.concatenate([np.reshape(crop.pixels, (2, -1)) for crop in crops], axis=1, dtype=float)
    before, after = before[np.isfinite(before)], after[np.isfinite(before)]
    covariance = _removed_covariance([crop.pixels for crop in crops], preview.plan.bands[channel].noise)
    variance = covariance[_REACH, _REACH]
    return Measures(
        crops,
        len(before),
        tuple(np.percentile(after, (0.1, 99.9))),
        after.sum() / before.sum() if before.sum() > np.abs(before).sum() / 2 else None,
        np.mean(after - before),
        math.sqrt(variance),
        covariance / (variance or 1),
    )


def measuring_bytes(job: Job) -> int:
    """About the peak memory of `measure`. A crop of one band is denoised with all the others."""
    bands, _, height, width = job.layout.canonical_shape[-4:]
    crop = job.layout.from_canonical((bands, 1, min(height, _SIDE), min(width, _SIDE)), 1)
    return sizing.planning_bytes(job) + sizing.task_bytes(job, crop)


def _cores(preview: Preview, channel: int) -> list[Window]:
    """Crops that do not overlap: all of a small image, and a reproducible draw from a large one."""
    layout = preview.job.layout
    *others, _, bands, planes, height, width = layout.canonical_shape
    rows, columns = -(-height // _SIDE), -(-width // _SIDE)
    grid = (*others, planes, rows, columns)
    count = min(math.prod(grid), _PIXELS * rows * columns // (height * width), _MOST_CROPS)
    numbers = np.sort(np.random.default_rng(0).choice(math.prod(grid), count, replace=False))
    cores = []
    for *outer, plane, row, column in np.transpose(np.unravel_index(numbers, grid)).tolist():
        points = [slice(at, at + 1) for at in (*outer, *divmod(channel, bands), plane)]
        spans = (row, rows, height), (column, columns, width)
        box = [slice(at * side // parts, (at + 1) * side // parts) for at, parts, side in spans]
        cores.append(layout.from_canonical((*points, *box), slice(0, 1)))
    return cores


def _removed_covariance(pairs: list[Pair], noise: ChannelNoise) -> NDArray[np.float64]:
    """The autocovariance of what was removed, in units of the model's variance at each pixel."""
    products, counts = np.zeros((2, 2 * _REACH + 1, 2 * _REACH + 1))
    for noisy, denoised in pairs:
        sigma = noise.sigma_at(denoised)
        valid = np.isfinite(noisy) & (sigma > 0)
        scaled = np.divide(noisy - denoised, sigma, out=np.zeros(noisy.shape), where=valid)
        products += _lagged_products(scaled)
        counts += _lagged_products(valid)
    return products / np.maximum(counts, 1)


def _lagged_products(values: NDArray[np.number | np.bool_]) -> NDArray[np.float64]:
    """Their sum at each lag. Importing scipy.signal for this would cost time and memory."""
    padded = np.pad(values, _REACH)
    sums = np.fft.irfft2(abs(np.fft.rfft2(padded)) ** 2, padded.shape)
    lags = np.arange(-_REACH, _REACH + 1)
    return sums[np.ix_(lags, lags)]
