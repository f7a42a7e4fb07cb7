"""Settles everything global about a run, once, from a bounded sample."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from sparsenb.engine.job import Job
from sparsenb.engine.missing import MissingRule, guess_rule
from sparsenb.engine.plan import BandPlan, Group, Plan, ReadWindow
from sparsenb.engine.sampling import sample_windows
from sparsenb.engine.spectral import fit_basis
from sparsenb.kernels.cpu import ops
from sparsenb.kernels.devices import CPU
from sparsenb.noise import ChannelNoise, NoiseModel
from sparsenb.noise.channel import NO_NOISE
from sparsenb.noise.estimate import estimate_channel
from sparsenb.noise.residues import against_next_plane, against_other_bands
from sparsenb.noise.sample import Sample, holds_classes
from sparsenb.support.array_types import Array


def make_plan(job: Job, read_window: ReadWindow) -> Plan:
    """Read the job's sample, one window at a time, and plan from it."""
    return plan_from_sample(job, [read_window(window) for window in sample_windows(job.layout)])


def plan_from_sample(job: Job, windows: Sequence[Array]) -> Plan:
    """Plan from the pixels of `sample_windows`."""
    channels, count = job.layout.canonical_shape[-5:-3]
    known: Sequence[ChannelNoise | None] = [
        None if job.is_chosen(i) else NO_NOISE for i in range(channels * count)
    ]
    if isinstance(job.settings.noise, NoiseModel):
        known = job.settings.noise.for_channels(channels * count)
    with np.errstate(all="ignore"):
        sampled = _sample_bands(job, windows)
        samples = [band.sample for band in sampled]

        @cache
        def regressed(channel: int) -> list[Sample | None]:
            return against_other_bands(samples[channel * count : (channel + 1) * count])

        def residues(index: int) -> Iterator[Sample | None]:
            yield regressed(index // count)[index % count]
            yield from (against_next_plane(samples[index], plane) for plane in sampled[index].following)

        bands = tuple(_plan_band(job, sampled[i], noise, residues(i)) for i, noise in enumerate(known))
        groups = tuple(
            _group(job, bands, samples, range(c * count, (c + 1) * count)) for c in range(channels)
        )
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


def _plan_band(
    job: Job, band: _SampledBand, noise: ChannelNoise | None, residues: Iterable[Sample | None]
) -> BandPlan:
    sample, _, rule, classes = band
    if noise is None:
        noise = NO_NOISE if classes else estimate_channel(sample, job.settings.noise == "speckle", residues)
    if noise.looks is not None and noise.scale != "db":
        rule, sample = replace(rule, positive_only=True), sample.positive()
    repair_only = job.settings.hot_pixels and noise.kind == "none" and not classes
    stand_in = ChannelNoise((0,), (sample.roughness**2,)) if repair_only else None
    return BandPlan(noise, rule, sample.quantile(0.5), sample.ceiling, classes, stand_in)


def _group(
    job: Job, bands: Sequence[BandPlan], samples: Sequence[Sample], indices: range
) -> tuple[Group, ...]:
    noisy = [
        i for i in indices if job.is_chosen(i) and bands[i].noise.kind != "none" and not bands[i].classes
    ]
    if not job.settings.strength:
        return ()
    # A band with its own grid or levels, or with little in the sample, would only spoil the others' basis.
    fullest = max((len(samples[i].values) for i in noisy), default=0)
    joint = [
        i
        for i in noisy
        if not (bands[i].noise.replication or bands[i].noise.levels) and 2 * len(samples[i].values) > fullest
    ]
    basis = None
    if len(joint) > 1 and not job.method.keeps_zero:
        valid = np.logical_and.reduce(
            [(samples[i].positive() if bands[i].missing.positive_only else samples[i]).valid for i in joint]
        )
        maps = [bands[i].stabiliser(job) for i in joint]
        plain = [each.plain(samples[i].pixels[valid], np) for i, each in zip(joint, maps, strict=True)]
        basis = fit_basis(
            np.array(
                [ops.apply_curve(values, each.forward) for values, each in zip(plain, maps, strict=True)]
            )
        )
    alone = [i for i in noisy if not (basis and i in joint)]
    alone += [i for i in indices if job.is_chosen(i) and bands[i].stand_in]
    together = [Group(tuple(i - indices.start for i in joint), basis)] if basis else []
    return (*together, *(Group((i - indices.start,)) for i in alone))
