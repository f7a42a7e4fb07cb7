"""Settles everything global about a run, once, from a bounded sample."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from sparsenb.engine.job import Job
from sparsenb.engine.missing import MissingRule, guess_rule
from sparsenb.engine.sampling import sample_windows
from sparsenb.engine.spectral import BandBasis, fit_basis
from sparsenb.geometry.tiling import Window
from sparsenb.kernels.cpu import ops
from sparsenb.kernels.devices import CPU
from sparsenb.noise import ChannelNoise, NoiseModel
from sparsenb.noise.channel import NO_NOISE
from sparsenb.noise.estimate import estimate_channel
from sparsenb.noise.model import numbered
from sparsenb.noise.residues import against_next_plane, against_other_bands
from sparsenb.noise.sample import Sample, holds_classes
from sparsenb.noise.stabiliser import Stabiliser, stabiliser_for
from sparsenb.version import __version__

logger = logging.getLogger(__name__)

# glibc returns freed memory to the system until it has seen a block this large. Without that, a run of small
# images spends a quarter of its time getting the same pages back.
np.empty(31 * 2**20, np.uint8)

ReadWindow = Callable[[Window], Any]


@dataclass(frozen=True)
class BandPlan:
    """What was found about one band or channel."""

    noise: ChannelNoise
    missing: MissingRule
    typical: float  # the median of its sample
    ceiling: float | None  # the value of saturated pixels
    classes: bool  # whether it holds flags or classes, not measurements
    stand_in: ChannelNoise | None = None  # what hot pixels are judged against, in a band with no noise

    def stabiliser(self, job: Job) -> Stabiliser:
        return stabiliser_for(self.stand_in or self.noise, self.typical, job.strength, job.method.keeps_zero)


@dataclass(frozen=True)
class Group:
    """`S` indices that are denoised together, or a single one with no basis."""

    bands: tuple[int, ...]
    basis: BandBasis | None = None


@dataclass(frozen=True)
class Plan:
    """Frozen and picklable. With it, any window of the result can be computed alone."""

    job: Job
    bands: tuple[BandPlan, ...]  # for each C index, each S index
    groups: tuple[tuple[Group, ...], ...]  # for each C index. Bands in no group are copied

    @property
    def noise(self) -> NoiseModel:
        return NoiseModel(tuple(band.noise for band in self.bands))

    @cached_property
    def copied_bands(self) -> tuple[int, ...]:
        """The bands that were left out, or that hold flags or classes."""
        return tuple(
            index for index, band in enumerate(self.bands) if band.classes or not _chosen(self.job, index)
        )

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences about what will be left alone, and why."""
        concerned: dict[str, list[int]] = {}
        for index, band in enumerate(self.bands):
            for note in self._notes_on(index, band):
                concerned.setdefault(note, []).append(index)
        return tuple(
            f"{note[0].upper()}{note[1:]}."
            if len(indices) == len(self.bands)
            else f"{numbered('Band', indices)}: {note}."
            for note, indices in concerned.items()
        )

    def _notes_on(self, index: int, band: BandPlan) -> list[str]:
        if not _chosen(self.job, index):
            return ["not among the chosen bands, so copied exactly"]
        if band.classes:
            return ["the values look like flags or classes, so they are copied exactly"]
        rule = band.missing
        notes = [
            f"every pixel of {v:g} counts as fill, and stays" for v in rule.values if v != self.job.nodata
        ]
        if rule.guess_fill:
            notes.append("a square of 16×16 equal pixels counts as fill, unless the guess is turned off")
        notes += [
            f"pixels of {value:g} lie within the noise, so they count as data" for value in rule.never_fill
        ]
        return notes + [band.noise.note] * bool(band.noise.note)

    def name_bands(self, indices: Sequence[int], image_name: str) -> str:
        whole = len(indices) == len(self.bands)
        return image_name if whole else f"{numbered('band', indices)} of {image_name}"

    def log_doubts(self, image_name: str) -> None:
        """Say which bands stay as they are because no noise could be measured."""
        doubts: dict[str, list[int]] = {}
        for index, band in enumerate(self.bands):
            if band.noise.kind == "none" and band.noise.note and index not in self.copied_bands:
                doubts.setdefault(band.noise.note, []).append(index)
        for note, indices in doubts.items():
            logger.warning("sparsenb leaves %s unchanged: %s", self.name_bands(indices, image_name), note)

    def describe(self) -> dict[str, Any]:
        """The version, settings and noise model, as JSON values."""
        return {"version": __version__, "settings": self.job.describe(), "noise": self.noise.to_dict()}


def _chosen(job: Job, index: int) -> bool:
    return job.bands is None or index in job.bands


def make_plan(job: Job, read_window: ReadWindow) -> Plan:
    """Read the job's sample, one window at a time, and plan from it."""
    return plan_from_sample(job, [read_window(window) for window in sample_windows(job.layout)])


def plan_from_sample(job: Job, windows: Sequence[Any]) -> Plan:
    """Plan from the pixels of `sample_windows`."""
    channels, count = job.layout.canonical_shape[-5:-3]
    known: Sequence[ChannelNoise | None] = [
        None if _chosen(job, i) else NO_NOISE for i in range(channels * count)
    ]
    if isinstance(job.noise, NoiseModel):
        known = job.noise.for_channels(channels * count)
    with np.errstate(all="ignore"):
        surveys = _survey_bands(job, windows)
        samples = [survey.sample for survey in surveys]

        @cache
        def regressed(channel: int) -> list[Sample | None]:
            return against_other_bands(samples[channel * count : (channel + 1) * count])

        def residues(index: int) -> Iterator[Sample | None]:
            yield regressed(index // count)[index % count]
            yield from (against_next_plane(samples[index], plane) for plane in surveys[index].following)

        bands = tuple(_plan_band(job, surveys[i], noise, residues(i)) for i, noise in enumerate(known))
        groups = tuple(
            _group(job, bands, samples, range(c * count, (c + 1) * count)) for c in range(channels)
        )
    return Plan(job, bands, groups)


class _Survey(NamedTuple):
    sample: Sample
    following: list[Sample]  # the next plane, in a stack
    rule: MissingRule
    classes: bool


def _survey_bands(job: Job, windows: Sequence[Any]) -> list[_Survey]:
    """Sort the windows by band, and find what is missing in each."""

    def by_band(arrays: Iterable[np.ndarray]) -> np.ndarray:
        views = map(job.layout.view, arrays)
        return np.stack([view.reshape(-1, *view.shape[-3:]) for view in views], 2)

    masked = any(isinstance(window, np.ma.MaskedArray) for window in windows)
    pixels = by_band(map(np.ma.getdata if masked else CPU.put, windows))
    masks = by_band(map(np.ma.getmaskarray, windows)) if masked else np.full(pixels.shape[:2], None)
    y, x = map(job.axes.index, "YX")
    corners = np.array([(window[y].start, window[x].start) for window in sample_windows(job.layout)])
    declared, surveys = MissingRule(() if job.nodata is None else (job.nodata,)), []
    for planes, hidden in zip(pixels, masks, strict=True):
        as_declared = Sample(planes[0], declared.find(planes[0], hidden[0], np), corners)
        rule = guess_rule(planes[0], hidden[0], declared) if job.guess_fill else declared
        first, *following = (
            Sample(p, rule.find(p, h, np), corners) for p, h in zip(planes, hidden, strict=True)
        )
        classes = holds_classes(first if first.missing is None else as_declared)  # spares sorting twice
        surveys.append(_Survey(first, following, rule, classes))
    return surveys


def _plan_band(
    job: Job, survey: _Survey, noise: ChannelNoise | None, residues: Iterable[Sample | None]
) -> BandPlan:
    sample, _, rule, classes = survey
    if noise is None:
        noise = NO_NOISE if classes else estimate_channel(sample, job.noise == "speckle", residues)
    if noise.looks is not None and noise.scale != "db":
        rule, sample = replace(rule, positive_only=True), sample.positive()
    repair_only = job.hot_pixels and noise.kind == "none" and not classes
    stand_in = ChannelNoise((0,), (sample.roughness**2,)) if repair_only else None
    return BandPlan(noise, rule, sample.quantile(0.5), sample.ceiling, classes, stand_in)


def _group(
    job: Job, bands: Sequence[BandPlan], samples: Sequence[Sample], indices: range
) -> tuple[Group, ...]:
    noisy = [i for i in indices if _chosen(job, i) and bands[i].noise.kind != "none" and not bands[i].classes]
    if not job.strength:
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
    alone += [i for i in indices if _chosen(job, i) and bands[i].stand_in]
    together = [Group(tuple(i - indices.start for i in joint), basis)] if basis else []
    return (*together, *(Group((i - indices.start,)) for i in alone))
