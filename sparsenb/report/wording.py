"""A report's sentences. Each follows from the plan, or from what was measured."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from sparsenb.engine.movies.means import has_still_part
from sparsenb.engine.pattern import removed_patterns
from sparsenb.engine.plan import Group, Plan
from sparsenb.files.marks import MEANINGS
from sparsenb.methods.learned.presets import Learned
from sparsenb.noise import ChannelNoise
from sparsenb.noise.model import numbered
from sparsenb.report.measures import Measures
from sparsenb.report.result import Result
from sparsenb.report.totals import is_read_whole
from sparsenb.version import __version__

_METHODS = {
    "ista": "Each overlapping patch was coded sparsely in a dictionary, and the patches were averaged",
    "global": "The image and sparse codes of its overlapping patches were estimated jointly, in turns",
}
_LEARNED = (
    "Overlapping patches were shrunk in learned dictionaries over several stages, with pretrained weights"
)
_MOST_MODELS = 3
_MOST_SIGMAS = 1.15  # an estimate of smooth noise is raised by nearly this
_MOST_CORRELATION = 0.2  # beyond the model's
_MOST_FLUX_CHANGE = 0.01

Found = Mapping[int, Measures | None]  # for each channel that is shown


def methods_paragraph(result: Result, found: Found) -> str:
    sentences = [*_on_denoising(result, found), *_on_the_rest(result, found)]
    return " ".join(f"{sentence[0].upper()}{sentence[1:]}." for sentence in sentences)


def _group_of_each_band(plan: Plan) -> dict[int, Group]:
    """A band gets its result from the first group that lists it."""
    count = plan.job.layout.canonical_shape[-4]
    return {
        channel * count + band: group
        for channel, groups in enumerate(plan.groups)
        for group in reversed(groups)
        for band in group.bands
    }


def _denoised_bands(plan: Plan) -> list[int]:
    return [band for band in sorted(_group_of_each_band(plan)) if plan.bands[band].noise.kind != "none"]


def _named(plan: Plan, bands: Sequence[int]) -> str:
    noun = "variable" if plan.job.label(0).is_variable else "channel" if "C" in plan.job.axes else "band"
    return numbered(noun, bands, plan.job.band_names)


def _limited_to(plan: Plan, bands: Sequence[int], among: Sequence[int]) -> str:
    return "" if len(bands) == len(among) else f" in {_named(plan, bands)}"


def _on_denoising(result: Result, found: Found) -> Iterator[str]:
    plan = result.preview.plan
    job, every, denoised = plan.job, range(len(plan.bands)), _denoised_bands(plan)
    name = job.method.describe()["name"]
    program = f'sparsenb {__version__} (method "{name}", strength {job.settings.strength:g})'
    measured = [one for band, one in found.items() if one and band in denoised]
    if result.is_of_complex:
        yield "complex values were converted to intensity"
    if not denoised or (measured and not any(one.totals.changed for one in measured)):
        yield f"data were passed through {program}, which removed no noise"
        return
    little = [band for band, one in found.items() if one and band in denoised and one.has_little_removed]
    if little and len(little) == len(measured):
        yield f"data{_limited_to(plan, denoised, every)} were passed through {program}, which removed little"
    else:
        yield f"data{_limited_to(plan, denoised, every)} were denoised with {program}"
        if little:
            yield f"little was removed in {_named(plan, little)}"
    yield from _on_the_model(plan, denoised)
    if stabilised := [band for band in denoised if plan.bands[band].noise.kind != "gaussian"]:
        yield (
            f"the variance was stabilised first{_limited_to(plan, stabilised, denoised)}, "
            "and the result was returned to the original units"
        )
    yield _METHODS.get(name, _LEARNED)
    yield from _on_neighbours(plan, denoised)


def _on_the_model(plan: Plan, denoised: Sequence[int]) -> Iterator[str]:
    origins: dict[str, list[int]] = {}
    for band in denoised:
        origins.setdefault(_origin(plan, band), []).append(band)
    for origin, bands in origins.items():
        noises = [str(replace(plan.bands[band].noise, note="")) for band in bands]
        listed = f" ({' / '.join(noises)})" * (len(bands) <= _MOST_MODELS)
        if len(set(noises)) == 1:
            yield f"the noise model{_limited_to(plan, bands, denoised)} was {origin}: {noises[0]}"
        else:
            yield f"a noise model was {origin} for each of {_named(plan, bands)}{listed}"


def _origin(plan: Plan, band: int) -> str:
    if isinstance(plan.job.stated_noise(band), ChannelNoise):
        return "given"
    is_calm = (
        plan.job.settings.calm and not plan.bands[band].noise.note
    )  # which says that the region showed none
    return "measured on a calm region" if is_calm else "estimated from the data"


def _on_neighbours(plan: Plan, denoised: Sequence[int]) -> Iterator[str]:
    job, count = plan.job, plan.job.layout.canonical_shape[-4]
    if job.layout.stacked and job.reach.halo[0] > 0:
        planes = "frames" if job.layout.planes_are("T") else "planes"
        motion = ", following any motion between them without registering the result"
        yield f"neighbouring {planes} were used together" + motion * isinstance(job.method, Learned)
    if job.runs and (still := [band for band in denoised if has_still_part(plan.bands[band])]):
        longest = max(job.runs.lengths)
        frames = f"all {longest}" if job.runs.count == 1 else f"runs of up to {longest}"
        yield f"what stays still{_limited_to(plan, still, denoised)} was learned from {frames} frames"
    groups = _group_of_each_band(plan)
    if joint := [band for band in denoised if groups[band].basis]:
        bands = "spectral bands were" if joint == denoised else f"values in {_named(plan, joint)} were"
        yield f"{bands} denoised jointly, in the bands' noise-whitened principal components"
    if len({band // count for band in denoised}) > 1:
        yield "channels were denoised separately"


def _on_the_rest(result: Result, found: Found) -> Iterator[str]:
    plan = result.preview.plan
    every, denoised = range(len(plan.bands)), _denoised_bands(plan)
    measured = [one for one in found.values() if one]
    patterns = removed_patterns(plan)
    for pattern, bands in patterns.items():
        yield f"the data were corrected for {pattern}{_limited_to(plan, bands, every)}"
    if denoised and not patterns:
        yield "no detector pattern was removed"
    quiet = [band for band in every if band not in denoised and band not in plan.copied_bands]
    if quiet and plan.job.settings.strength:
        is_given = all(_origin(plan, band) == "given" for band in quiet)
        outcome = "was assumed" if is_given else "could be measured"
        yield f"no noise {outcome}{_limited_to(plan, quiet, every)}"
    if plan.copied_bands:
        yield f"values{_limited_to(plan, plan.copied_bands, every)} were copied unchanged"
    if marks := sorted({mark for one in measured for mark in one.marks}, reverse=True):
        yield f"pixels that were {', or '.join(MEANINGS[mark] for mark in marks)} were left out"
    if result.dtype.itemsize < plan.job.result_dtype.itemsize or result.dtype.kind != "f":
        clipped = ", and values beyond its range were clipped" * any(one.totals.clipped for one in measured)
        yield f"the result was rounded to {result.dtype}{clipped}"


def warnings_on(result: Result, channel: int, found: Measures) -> Iterable[str]:
    """What a channel's numbers show to be wrong, if anything."""
    totals, noise = found.totals, result.preview.plan.bands[channel].noise
    among = "" if is_read_whole(result) else " in the crops"
    if totals.clipped:
        yield (
            f"{totals.clipped / totals.count:.3%} of the input's pixels{among} lie beyond the range of "
            f"{result.dtype}, and were clipped: choose another dtype."
        )
    should_keep = totals.clipped or found.crops[0].pattern is None  # a pattern takes its own along
    if should_keep and totals.kept is not None and abs(totals.kept - 1) > _MOST_FLUX_CHANGE:
        quantity = "power" if totals.is_decibels else "flux"
        yield f"The result{among} has {totals.kept:.1%} of the input's {quantity}."
    if not totals.changed:
        yield f"No pixel{among} was changed."
    elif found.has_little_removed:
        yield "Little was removed: nearly all differences between neighbouring pixels were taken for detail."
    elif not totals.clipped:
        excess = (found.correlation - noise.autocovariance)[[7, 8], [8, 7]].max()
        if found.removed_sigmas > _MOST_SIGMAS and not noise.note:  # a cautious model is meant to be low
            yield "More was removed than the noise model explains, so signal was probably lost."
        elif excess > _MOST_CORRELATION:
            yield (
                "What was removed is smoother than the model's noise. If shapes show in it, signal was lost: "
                "lower the strength or sigma."
            )
