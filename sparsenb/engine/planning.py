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
from sparsenb.noise.estimate.band import estimate_band
from sparsenb.noise.estimate.residues import against_next_plane, against_other_bands
from sparsenb.noise.estimate.sample import Sample, holds_classes
from sparsenb.support.array_types import Array, Floats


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
        noise = NO_NOISE if classes else estimate_band(sample, job.settings.noise == "speckle", residues)
    if noise.looks is not None and noise.scale != "db":
        rule, sample = replace(rule, positive_only=True), sample.positive()
    roughness = sample.roughness if job.settings.hot_pixels else 0.0
    return BandPlan(noise, rule, sample.quantile(0.5), sample.ceiling, classes, roughness)


def _group(
    job: Job, bands: Sequence[BandPlan], samples: Sequence[Sample], indices: range
) -> tuple[Group, ...]:
    """The groups among the bands of one channel."""
    if not job.settings.strength:
        return ()
    wanted = [i for i in indices if job.is_chosen(i) and not bands[i].classes]
    noisy = [i for i in wanted if bands[i].noise.kind != "none"]
    # A band with its own grid, or with little in the sample, would only spoil the others' basis.
    fullest = max((len(samples[i].values) for i in noisy), default=0)
    joint = [i for i in noisy if not bands[i].noise.replication and 2 * len(samples[i].values) > fullest]
    groups = []
    if len(joint) > 1 and not job.method.keeps_zero:
        spectra = _stable_spectra(job, [bands[i] for i in joint], [samples[i] for i in joint])
        members, basis = fit_basis(spectra, job.settings.strength)
        if basis is not None:
            groups.append(Group(tuple(joint[member] - indices.start for member in members), basis))
    grouped = groups[0].bands if groups else ()
    own_numbers = (i - indices.start for i in (wanted if job.settings.hot_pixels else noisy))
    return (*groups, *(Group((number,)) for number in own_numbers if number not in grouped))


def _stable_spectra(job: Job, bands: Sequence[BandPlan], samples: Sequence[Sample]) -> Floats:
    """(bands, pixels) as a method would get them, for the pixels that are valid in every band."""
    spectra, valid = [], np.ones(samples[0].pixels.shape, bool)
    for band, sample in zip(bands, samples, strict=True):
        sample = sample.positive() if band.missing.positive_only else sample
        spectra.append(band.stabiliser(job).stabilise(sample.pixels, sample.missing, ops)[0])
        valid &= sample.valid
    return np.array(spectra)[:, valid]
