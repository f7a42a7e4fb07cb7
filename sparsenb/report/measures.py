"""The numbers of a report. All but its totals come from a bounded set of crops."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from sparsenb.engine import footprint, sizing
from sparsenb.engine.job import Job
from sparsenb.engine.pattern import corrected_bands
from sparsenb.engine.plan import Plan
from sparsenb.files.marks import Mark
from sparsenb.files.preview import Comparison, Preview, Values
from sparsenb.geometry.tiling import Window
from sparsenb.kernels.cpu import ops
from sparsenb.report.result import Result
from sparsenb.report.totals import Totals, is_read_whole, totals_of, whole_channel
from sparsenb.support.array_types import Doubles

MOST_CHANNELS = 6
_SIDE = 256
_PIXELS = 16 * _SIDE**2
_MOST_CROPS = 64
_MOST_CROPS_OF_RUNS = 6  # each of a movie's frames reads hundreds of others
_REACH = 7  # of a noise model's table of lags
_ROUNDING = 1 / 6  # the most variance that rounding with a dither adds


@dataclass(frozen=True)
class Crop:
    core: Window
    pixels: Comparison  # as (Y, X)
    pattern: Values | None


@dataclass(frozen=True)
class Measures:
    """One channel's crops that hold any valid pixel, and what was removed from them, less any pattern."""

    crops: list[Crop]
    totals: Totals
    signal_range: tuple[float, float]
    removed_sigmas: float  # the root mean square, in standard deviations of the noise at each pixel
    correlation: Doubles  # of what was removed, at lags of -7 to 7

    @property
    def pixel_count(self) -> int:
        return sum(int((crop.pixels.marks == 0).sum()) for crop in self.crops)

    @property
    def marks(self) -> set[Mark]:
        return {Mark(mark) for crop in self.crops for mark in np.unique(crop.pixels.marks) if mark}

    @property
    def has_little_removed(self) -> bool:
        return all(crop.pixels.has_little_removed() for crop in self.crops)


def shown_channels(plan: Plan) -> list[int]:
    """Those that are not copied, or an even choice of them."""
    kept = [index for index in range(len(plan.bands)) if index not in plan.copied_bands]
    return [kept[at] for at in np.linspace(0, len(kept) - 1, min(len(kept), MOST_CHANNELS)).astype(int)]


def measure(result: Result, channel: int) -> Measures | None:
    """None if every pixel of the crops is missing or fill."""
    plan = result.preview.plan
    crops = [
        _crop(result, core, channel in corrected_bands(plan)) for core in _cores(result.preview, channel)
    ]
    crops = [crop for crop in crops if not crop.pixels.marks.all()]
    if not crops:
        return None
    parts = whole_channel(result, channel) if is_read_whole(result) else (crop.pixels for crop in crops)
    totals = totals_of(result, channel, parts)
    products, counts = np.zeros((2, 2 * _REACH + 1, 2 * _REACH + 1))
    for crop in crops:
        scaled = _removed_in_sigmas(result, channel, crop, totals.is_decibels)
        products += _lagged_products(np.nan_to_num(scaled))
        counts += _lagged_products(np.isfinite(scaled))
    covariance = products / np.maximum(counts, 1)
    variance = covariance[_REACH, _REACH]
    after = np.concatenate([crop.pixels.denoised[crop.pixels.marks == 0] for crop in crops], dtype=float)
    signal_range = tuple(np.percentile(after, (0.1, 99.9)))
    return Measures(crops, totals, signal_range, math.sqrt(variance), covariance / (variance or 1))


def _crop(result: Result, core: Window, has_pattern: bool) -> Crop:
    preview = result.preview
    pattern = preview.plane_of(preview.pattern(preview.plan, core)) if has_pattern else None
    return Crop(core, Comparison(*map(preview.plane_of, result.compare(core))), pattern)


def measuring_bytes(job: Job) -> int:
    """About the peak memory of `measure`. A crop of one band is denoised with all the others."""
    bands, _, height, width = job.layout.canonical_shape[-4:]
    crop = job.layout.from_canonical((bands, 1, min(height, _SIDE), min(width, _SIDE)), 1)
    return footprint.planning_bytes(job) + sizing.task_bytes(job, crop)


def _cores(preview: Preview, channel: int) -> list[Window]:
    """Crops that do not overlap: all of a small image, and a reproducible draw from a large one."""
    job = preview.job
    sides = [1 if letter in "CS" else side for letter, side in zip(job.axes, job.shape, strict=True)]
    grid = [
        -(-side // _SIDE) if letter in "YX" else side for letter, side in zip(job.axes, sides, strict=True)
    ]
    most = _MOST_CROPS_OF_RUNS if job.runs else _MOST_CROPS
    count = min(math.prod(grid), _PIXELS * math.prod(grid) // math.prod(sides), most)
    numbers = np.sort(np.random.default_rng(0).choice(math.prod(grid), count, replace=False))
    cores = (
        tuple(
            slice(at * side // parts, (at + 1) * side // parts)
            for at, parts, side in zip(place, grid, sides, strict=True)
        )
        for place in np.transpose(np.unravel_index(numbers, grid)).tolist()
    )
    return [preview.in_channel(core, channel) for core in cores]


def _removed_in_sigmas(result: Result, channel: int, crop: Crop, is_decibels: bool) -> Doubles:
    """NaN where there is no measurement, or no noise."""
    noisy, denoised = crop.pixels.blanked()
    corrected = noisy.astype(float) - (0 if crop.pattern is None else crop.pattern)
    sigma = _sigma_at_each_pixel(result.preview.plan, channel, corrected, denoised)
    removed = corrected - denoised
    if is_decibels:  # speckle darkens the mean of a logarithm, and denoising undoes that
        removed -= np.nanmean(removed)
    spread = np.sqrt(sigma**2 + _ROUNDING * (result.dtype.kind != "f"))
    return np.divide(removed, spread, out=np.full(noisy.shape, np.nan), where=sigma > 0)


def _sigma_at_each_pixel(plan: Plan, channel: int, noisy: Doubles, denoised: Values) -> Doubles:
    """As a run of strength 1 takes it: where the noise is uneven, each place may raise the model."""
    band, job = plan.bands[channel], replace(plan.job, settings=replace(plan.job.settings, strength=1))
    sigma = band.noise.sigma_at(denoised)
    if band.noise.kind == "none":
        return sigma
    stabiliser = band.stabiliser(job)
    sigma = np.hypot(sigma, stabiliser.least_variance**0.5 * stabiliser.unit)
    if (check := band.local_check(job)) is None:
        return sigma
    pixels = np.ascontiguousarray(noisy[None])
    missing = np.isnan(pixels)
    with np.errstate(all="ignore"):
        level = check.even_out(*stabiliser.stabilise(pixels, missing, ops), missing, ops, None)[1]
    return sigma if level is None else sigma * np.maximum(level[0], 1)


def _lagged_products(values: NDArray[np.number | np.bool_]) -> NDArray[np.float64]:
    """Their sum at each lag. Importing scipy.signal for this would cost time and memory."""
    padded = np.pad(values, _REACH)
    sums = np.fft.irfft2(abs(np.fft.rfft2(padded)) ** 2, padded.shape)
    lags = np.arange(-_REACH, _REACH + 1)
    return sums[np.ix_(lags, lags)]
