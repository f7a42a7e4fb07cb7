"""The images of a dataset: which of them the options choose, and which help each other.

Files and xarray objects both ask here, so that they agree.
"""

import posixpath
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from sparsenb.engine.intensity import states_speckle
from sparsenb.engine.job import MAX_CHANNELS, Job
from sparsenb.engine.plan import Plan
from sparsenb.engine.settings import Settings, unknown_name
from sparsenb.errors import InputError
from sparsenb.labels.bands import MASK
from sparsenb.labels.quantities import ANCILLARY, Quantity
from sparsenb.labels.roles import BY_LABELS, COMPLEX
from sparsenb.support.array_types import AnyArray

Key = TypeVar("Key", bound=Hashable)

NOT_CHOSEN = "not chosen"


class Candidate(NamedTuple):
    """An array of a dataset: what users may call it and its bands, and why it is no image, if it is not."""

    path: Hashable
    band_names: Sequence[str]
    copied: str | None

    def is_called(self, name: Hashable) -> bool:
        only_band = self.band_names if len(self.band_names) == 1 else ()
        return name in (self.path, str(self.path), posixpath.basename(str(self.path)), *only_band)

    def has(self, name: str) -> bool:
        return self.is_called(name) or name in self.band_names


def choose(candidates: Sequence[Candidate], settings: Settings) -> list[Settings | str]:
    """For each, its own settings or why it is copied. Whatever the user names is data."""
    for option, names in (("bands", settings.bands or ()), ("noise or sigma", dict(settings.noise_by_band))):
        for name in names:
            if isinstance(name, str) and not any(c.has(name) for c in candidates):
                paths = [str(c.path) for c in candidates if len(candidates) > 1]
                raise unknown_name(option, name, paths + [band for c in candidates for band in c.band_names])
    return [_own_settings(candidate, candidates, settings) for candidate in candidates]


def refusal(name: str, why: str) -> InputError:
    """For an image that is to be copied, where there is no other."""
    way_out = ". If it is imagery, name it in bands" if why in BY_LABELS else ""
    return InputError(f"{name} cannot be denoised: it is {why}{way_out}")


def _own_settings(candidate: Candidate, everyone: Sequence[Candidate], settings: Settings) -> Settings | str:
    def is_own_band(name: int | str) -> bool:
        if isinstance(name, str):
            return name in candidate.band_names
        return not any(other.path == name for other in everyone)  # a variable may have a number for a name

    if settings.mask_name and candidate.is_called(settings.mask_name.name):
        return MASK
    is_listed = any(map(candidate.is_called, settings.bands or ()))
    whole = [noise for name, noise in settings.noise_by_band if candidate.is_called(name)]
    by_band = [(name, noise) for name, noise in settings.noise_by_band if is_own_band(name)]
    bands = None if settings.bands is None or is_listed else list(filter(is_own_band, settings.bands))
    own = replace(settings, bands=bands, noise_by_band=tuple(by_band))
    if len(candidate.band_names) > 1:
        own = replace(own, noise=whole[0]) if whole else own
    else:
        own = replace(own, noise_by_band=((0, whole[0]),)) if whole else own
        own = replace(own, bands=[0]) if is_listed else own

    is_named = bool(is_listed or whole)
    is_alone = len(everyone) == 1
    is_overruled = (
        (candidate.copied in BY_LABELS and (is_named or (is_alone and bool(bands))))
        or (candidate.copied in ANCILLARY and is_alone)
        or (candidate.copied == COMPLEX and (is_named or states_speckle(own)))
    )
    if candidate.copied and not is_overruled:
        return candidate.copied
    return NOT_CHOSEN if bands == [] else own


def check_one_grid(jobs: Iterable[Job]) -> None:
    """For a calm region that is given in pixels, which on another grid are another place."""
    if len({job.layout.canonical_shape[-2:] for job in jobs if job.settings.calm}) > 1:
        raise InputError(
            "the images differ in size, so one calm region of pixels cannot serve all: choose some"
        )


def stacks(jobs: Mapping[Key, Job], places: Mapping[Key, tuple[str, Hashable]]) -> list[list[Key]]:
    """All the keys, in lists of those that are denoised together as the bands of one image.

    `places` has each image's path and its dimensions' names, or None for these if it has none. The order in
    a list does not depend on the dataset's, which a Zarr store does not keep.
    """
    found: dict[Hashable, list[Key]] = {}
    for key, job in jobs.items():
        (path, dims), label = places[key], job.label(0)
        units = Quantity.of("", (), label.units).units
        kind = (posixpath.dirname(path), dims, job.shape, job.axes, job.device, job.settings.calm, units)
        # Channels and volumes are a microscope's, where one stain must not bleed into another.
        is_one_band = job.band_count == 1 and not set(job.axes) & set("CZ")
        found.setdefault(kind if dims and is_one_band and not label.computed else path, []).append(key)
    in_order = [sorted(keys, key=lambda key: _by_numbers(places[key][0])) for keys in found.values()]
    return [keys[at : at + MAX_CHANNELS] for keys in in_order for at in range(0, len(keys), MAX_CHANNELS)]


def _by_numbers(name: str) -> str:
    """So that B2 comes before B10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name) + name


def stacked_job(jobs: Sequence[Job], names: Sequence[str]) -> Job:
    """The job for the images of one of the `stacks`, along a new first axis."""
    first, count = jobs[0], len(jobs)
    calm = first.settings.calm
    settings = replace(
        first.settings,
        axes="S" + first.axes.replace("S", "I"),
        nodata=None,
        bands=None if first.settings.bands is None else range(count),
        noise_by_band=tuple(
            (at, noise) for at, job in enumerate(jobs) for _, noise in job.settings.noise_by_band
        ),
        calm=calm and replace(calm, spans=((0, count), *calm.spans)),
        labels=tuple(
            replace(job.label(0), name=name, is_variable=True, nodata=job.settings.nodata)
            for job, name in zip(jobs, names, strict=True)
        ),
    )
    return Job.create((count, *first.shape), np.result_type(*(job.dtype for job in jobs)), settings)


def variable_plan(plan: Plan, place: int, job: Job) -> Plan:
    """What a stack's plan has found about one of its variables, with that one's job. It cannot be run."""
    return Plan(job, (plan.bands[place],), ())


def stacked_pixels(arrays: Sequence[AnyArray]) -> AnyArray:
    """Of arrays in memory, any of which may be masked."""
    return (np.ma if any(isinstance(array, np.ma.MaskedArray) for array in arrays) else np).stack(arrays)
