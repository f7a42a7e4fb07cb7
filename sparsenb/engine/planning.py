"""Settles everything global about a run, once, from a bounded sample."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sparsenb.engine.grouping import groups_among
from sparsenb.engine.job import Job
from sparsenb.engine.missing import MissingRule, guess_rule
from sparsenb.engine.plan import BandPlan, Plan, ReadWindow
from sparsenb.engine.sampling import sample_windows
from sparsenb.kernels.devices import CPU
from sparsenb.noise import ChannelNoise, NoiseModel
from sparsenb.noise.estimate.band import Band, estimate_bands
from sparsenb.noise.estimate.classes import holds_classes
from sparsenb.noise.estimate.sample import Sample
from sparsenb.support.array_types import Array


def make_plan(job: Job, read_window: ReadWindow) -> Plan:
    """Read the job's sample, one window at a time, and plan from it."""
    return plan_from_sample(job, [read_window(window) for window in sample_windows(job.layout)])


def plan_from_sample(job: Job, windows: Sequence[Array]) -> Plan:
    """Plan from the pixels of `sample_windows`."""
    channels, count = job.layout.canonical_shape[-5:-3]
    channel_indices = [range(channel * count, (channel + 1) * count) for channel in range(channels)]
    with np.errstate(all="ignore"):
        sampled = _sample_bands(job, windows)
        if isinstance(job.settings.noise, NoiseModel):
            noises = job.settings.noise.for_channels(len(sampled))
        else:
            noises = [noise for indices in channel_indices for noise in _estimate(job, sampled, indices)]
        bands = tuple(_plan_band(job, band, noise) for band, noise in zip(sampled, noises, strict=True))
        samples = [band.sample for band in sampled]
        groups = tuple(groups_among(job, bands, samples, indices) for indices in channel_indices)
    return Plan(job, bands, groups)


class _SampledBand(NamedTuple):
    sample: Sample
    following: list[Sample]  # the next plane, in a stack
    rule: MissingRule
    classes: bool


def _sample_bands(job: Job, windows: Sequence[Array]) -> list[_SampledBand]:
    """Sort the windows by band, and find what is missing in each."""

    def by_band(arrays: Iterable[np.ndarray]) -> np.ndarray:
        views = map(job.layout.view, arrays)
        return np.stack([view.reshape(-1, *view.shape[-3:]) for view in views], 2)

    masked = any(isinstance(window, np.ma.MaskedArray) for window in windows)
    pixels = by_band(map(np.ma.getdata if masked else CPU.put, windows))
    masks = by_band(map(np.ma.getmaskarray, windows)) if masked else np.full(pixels.shape[:2], None)
    y, x = map(job.axes.index, "YX")
    corners = np.array([(window[y].start, window[x].start) for window in sample_windows(job.layout)])
    nodata = job.settings.nodata
    declared = MissingRule(() if nodata is None else (nodata,))

    def sample_band(planes: np.ndarray, hidden: np.ndarray) -> _SampledBand:
        rule = guess_rule(planes[0], hidden[0], declared) if job.settings.guess_fill else declared
        first, *following = (
            Sample(plane, rule.find(plane, mask, np), corners)
            for plane, mask in zip(planes, hidden, strict=True)
        )
        with_fill = first  # a class covers areas with one value, just as fill does
        if first.missing is not None:
            with_fill = Sample(planes[0], declared.find(planes[0], hidden[0], np), corners)
        return _SampledBand(first, following, rule, holds_classes(with_fill))

    return list(map(sample_band, pixels, masks))


def _estimate(job: Job, sampled: Sequence[_SampledBand], indices: range) -> list[ChannelNoise]:
    """The noise of one channel's bands."""
    bands = [
        Band(sampled[i].sample, sampled[i].following, job.label(i))
        if job.is_chosen(i) and not sampled[i].classes
        else None
        for i in indices
    ]
    stated = job.settings.noise
    return estimate_bands(bands, stated if isinstance(stated, str) else None)


def _plan_band(job: Job, band: _SampledBand, noise: ChannelNoise) -> BandPlan:
    sample, _, rule, classes = band
    if noise.kind == "speckle":
        rule = rule.under(noise, job.settings.nodata)
        if (fill := rule.find(sample.pixels, sample.missing, np)) is not None:
            sample = replace(sample, missing=fill)
    roughness = sample.roughness if job.settings.hot_pixels else 0.0
    return BandPlan(noise, rule, sample.quantile(0.5), sample.ceiling, classes, roughness)
