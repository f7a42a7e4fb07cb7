"""Settles everything global about a run, once, from a bounded sample."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from sparsenb.engine.grouping import groups_among
from sparsenb.engine.job import Job
from sparsenb.engine.plan import BandPlan, Plan, ReadWindow
from sparsenb.engine.sampled import SampledBand, by_band, corners_of, repaired, sample_bands
from sparsenb.engine.sampling import sample_windows
from sparsenb.engine.settings import Settings
from sparsenb.engine.spectral.faults.finding import find_faults
from sparsenb.engine.spectral.faults.model import BandFaults
from sparsenb.engine.spectral.faults.repairs import repaired_samples
from sparsenb.engine.survey import Survey, windows_to_survey
from sparsenb.engine.tile import denoise_tile
from sparsenb.errors import InputError
from sparsenb.geometry.tiling import Window, whole
from sparsenb.noise.channel import NO_NOISE, ChannelNoise
from sparsenb.noise.estimate.band import Band, estimate_bands
from sparsenb.noise.estimate.calm import calm_noise
from sparsenb.noise.estimate.sample import Sample
from sparsenb.noise.model import NoiseModel
from sparsenb.noise.pixel_maps import MAPPED_LEVELS, PixelMaps
from sparsenb.patterns.lines.measuring import Lines, lines_in
from sparsenb.patterns.stripes.measuring import measure_stripes
from sparsenb.support.array_types import Array, Floats

_NOT_CHOSEN = "it was left out when the noise was measured"
_NOT_CALM = "the calm region shows no noise, so the whole image was measured"


def windows_to_plan(job: Job) -> list[Window]:
    """Those of the sample, and then those of any calm region."""
    calm = job.settings.calm
    return [*sample_windows(job.layout), *(calm.windows(job.layout) if calm else ())]


def make_plan(job: Job, read_window: ReadWindow, map_over: Callable[..., Iterable[Array]] = map) -> Plan:
    """Read the job's sample, and plan from it. `map_over` may read several windows at once."""
    windows = list(map_over(read_window, windows_to_plan(job)))
    return surveyed(plan_from_sample(job, windows), windows, read_window, map_over)


def surveyed(
    plan: Plan,
    windows: Sequence[Array],
    read_window: ReadWindow,
    map_over: Callable[..., Iterable[Array]] = map,
) -> Plan:
    """A `plan_from_sample` of these windows, with any fixed pattern that the recording shows."""
    glimpse, runs = windows_to_survey(plan.job)
    survey = Survey.after_glimpse(plan, list(map_over(read_window, glimpse)))
    return after_survey(
        plan, windows, reduce(Survey.with_run, map(read_window, runs if survey else ()), survey)
    )


def after_survey(plan: Plan, windows: Sequence[Array], survey: Survey) -> Plan:
    """Plan again if the survey has found a pattern, since the noise is less without it."""
    found = survey.maps(partial(_denoised_plane, lines="lines" in plan.job.settings.patterns))
    if not found:
        return plan
    again = plan_from_sample(plan.job, windows, found)
    # Radar's bright points are no faults. A camera's may mimic its speckle, but only until they are repaired.
    of_cameras = {index: maps for index, maps in found.items() if not again.bands[index].noise.is_radar}
    return again if len(of_cameras) == len(found) else plan_from_sample(plan.job, windows, of_cameras)


def _denoised_plane(plane: Floats, noise: ChannelNoise, *, lines: bool) -> Floats:
    patterns = ["lines"] * lines
    settings = Settings(
        noise=NoiseModel((noise,)), bands=[0], guess_fill=False, patterns=patterns, device="cpu"
    )
    plan = make_plan(Job.create(plane.shape, plane.dtype, settings), plane.__getitem__)
    return denoise_tile(plan, plane.__getitem__, whole(plane.shape))


def plan_from_sample(
    job: Job, windows: Sequence[Array], fixed_patterns: Mapping[int, PixelMaps] | None = None
) -> Plan:
    """Plan from the pixels of `windows_to_plan`, and from any `fixed_patterns` that are known by band."""
    channels, count = job.layout.canonical_shape[-5:-3]
    channel_indices = [range(channel * count, (channel + 1) * count) for channel in range(channels)]
    places = sample_windows(job.layout)
    with np.errstate(all="ignore"):
        sampled = sample_bands(job, windows[: len(places)], places)
        sampled = [
            band.with_maps(job.stated_maps(index) or (fixed_patterns or {}).get(index))
            for index, band in enumerate(sampled)
        ]
        faults = {}
        for channel, indices in enumerate(channel_indices):
            if found := _faults_among(job, sampled, indices):
                faults[channel] = found
                sampled[indices.start : indices.stop] = repaired(found, [sampled[i] for i in indices])
        sampled = [band.with_lines(_lines_in(job, index, band)) for index, band in enumerate(sampled)]
        noises = [noise for indices in channel_indices for noise in _noises(job, sampled, indices)]
        if job.settings.calm:
            noises = _measured_on_calm(job, sampled, noises, faults, windows[len(places) :])
        bands = tuple(_plan_band(job, index, sampled[index], noise) for index, noise in enumerate(noises))
        samples = [band.sample for band in sampled]
        groups = tuple(groups_among(job, bands, samples, indices) for indices in channel_indices)
    return Plan(job, bands, groups, faults)


def _faults_among(job: Job, sampled: Sequence[SampledBand], indices: range) -> BandFaults | None:
    """Of one channel. Bands with maps have their faults in those, and speckle's tail is no impulse."""
    if not (job.may_have_faults and job.settings.strength):
        return None
    compared = (
        index
        for index in indices
        if job.is_chosen(index)
        and not (sampled[index].classes or sampled[index].maps or isinstance(job.stated_noise(index), str))
    )
    return find_faults({index - indices.start: sampled[index].sample for index in compared})


def _lines_in(job: Job, index: int, band: SampledBand) -> tuple[Lines, ...]:
    stated = job.stated_noise(index)
    if "lines" not in job.settings.patterns or not job.is_chosen(index) or band.classes:
        return ()
    return lines_in(band.sample, stated.lines if isinstance(stated, ChannelNoise) else {})


def _is_estimated(job: Job, sampled: Sequence[SampledBand], index: int) -> bool:
    is_given = isinstance(job.stated_noise(index), ChannelNoise)
    return job.is_chosen(index) and not sampled[index].classes and not is_given


def _noises(job: Job, sampled: Sequence[SampledBand], indices: range) -> list[ChannelNoise]:
    """The noise of one channel's bands. Those of which the same is stated are estimated together."""
    noises = {index: job.stated_noise(index) for index in indices}
    wanted = [index for index in indices if _is_estimated(job, sampled, index)]
    for stated in dict.fromkeys(noises[index] for index in wanted):
        alike = [index for index in wanted if job.stated_noise(index) == stated]
        bands = [Band(sampled[index].sample, sampled[index].following, job.label(index)) for index in alike]
        noises.update(
            zip(alike, estimate_bands(bands, stated if isinstance(stated, str) else None), strict=True)
        )
    left_out = NO_NOISE if job.settings.bands is None else replace(NO_NOISE, note=_NOT_CHOSEN)
    return [noise if isinstance(noise, ChannelNoise) else left_out for noise in noises.values()]


def _measured_on_calm(
    job: Job,
    sampled: Sequence[SampledBand],
    found: Sequence[ChannelNoise],
    faults: Mapping[int, BandFaults],
    windows: Sequence[Array],
) -> list[ChannelNoise]:
    """A band that shows no noise there, as a dead one of a cube does, keeps what was `found`."""
    calm = job.settings.calm
    corners, outside = corners_of(job, calm.windows(job.layout)), calm.outside(job.layout)
    samples, count = [], job.layout.size_of("S")
    for index, (planes, hidden) in enumerate(by_band(job, windows)):
        mask = hidden[0] if outside is None else outside if hidden[0] is None else outside | hidden[0]
        rule = sampled[index].rule.under(found[index], job.nodata(index))
        samples.append(Sample(planes[0], rule.find(planes[0], mask, np), corners))
    for channel, of_channel in faults.items():
        bands = np.s_[channel * count : (channel + 1) * count]
        samples[bands] = repaired_samples(of_channel, samples[bands])
    measured = {
        index: calm_noise(sampled[index].corrected(sample), found[index])
        for index, sample in enumerate(samples)
        if _is_estimated(job, sampled, index)
    }
    if measured and not any(measured.values()):
        raise InputError("the calm region shows no noise: its pixels are missing, masked or all the same")
    return [measured.get(index, noise) or replace(noise, note=_NOT_CALM) for index, noise in enumerate(found)]


def _plan_band(job: Job, index: int, band: SampledBand, noise: ChannelNoise) -> BandPlan:
    sample, rule, ceiling = band.sample, band.rule, band.ceiling
    if noise.kind == "speckle":
        rule = rule.under(noise, job.nodata(index))
        if (fill := rule.find(sample.pixels, sample.missing, np)) is not None:
            sample = replace(sample, missing=fill)
            ceiling = sample.ceiling
    if noise.replication:  # a few equal pixels make such a square, once they are enlarged
        rule = replace(rule, guess_fill=False)
    if band.maps and band.maps.is_uneven and not (noise.levels or noise.replication):
        noise = replace(noise, levels=MAPPED_LEVELS)
    lines = None if noise.is_radar or noise.kind == "none" else band.lines
    noise = lines.added_to(noise) if lines else noise
    axis = job.settings.stripes if job.is_chosen(index) and not band.classes else None
    stripes = measure_stripes(sample, noise, axis, ceiling) if axis else None
    roughness = sample.roughness if job.settings.hot_pixels or stripes or band.faults else 0.0
    typical = sample.quantile(0.5)
    return BandPlan(
        noise, rule, typical, ceiling, band.classes, roughness, band.maps, lines, stripes, band.faults
    )
