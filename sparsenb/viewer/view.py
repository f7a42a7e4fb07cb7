"""All that a user has chosen, as one value that fits in a page's address."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Self
from urllib.parse import urlencode

import numpy as np

from sparsenb.engine.settings import METHODS
from sparsenb.errors import InputError
from sparsenb.files.preview import Preview
from sparsenb.geometry.tiling import Window
from sparsenb.viewer.colours import first_composite

FIRST_SIDE = 1024
_FIRST_SIDE_OF_RUNS = 512  # each frame in view reads hundreds of others
WIDEST_SIDE = 2048  # a wider view is not denoised
NO_BAND = -1
YOUR_METHOD = "as configured"
NOISES = ("opened", "sigma", "speckle")
CONTRAST_ENDS = (-50, 250)


@dataclass(frozen=True)
class View:
    """Make one with `first`, and pass any change through `fitted`."""

    place: tuple[int, ...]  # an index on each axis. Those of Y and X are not used
    centre: tuple[float, ...]  # (y, x), where pixels' centres are whole numbers
    span: float
    method: str
    strength: float
    channels: tuple[int, ...]  # the band in each colour of the composite, or `NO_BAND`
    colour: bool
    noise: str = NOISES[0]
    sigma: str = ""
    calm: tuple[int, ...] = ()  # a start and a stop on each axis
    contrast: tuple[float, ...] = (0, 100)  # black and white, in percent of each channel's range
    pattern: bool = False

    @classmethod
    def first(cls, preview: Preview) -> Self:
        job, sides = preview.job, _sides(preview)
        channels, is_usual = first_composite(preview)
        return cls(
            place=tuple(
                0 if axis in "CSYX" else size // 2 for axis, size in zip(job.axes, job.shape, strict=True)
            ),
            centre=tuple((side - 1) / 2 for side in sides),
            span=min(max(sides), _FIRST_SIDE_OF_RUNS if job.runs else FIRST_SIDE),
            method=next((name for name, method in METHODS.items() if method == job.method), YOUR_METHOD),
            strength=job.settings.strength,
            channels=channels,
            colour=is_usual,
        )

    def fitted(self, preview: Preview) -> Self:
        """Within the image's bounds, and with its centre on the image."""
        sides = _sides(preview)
        span = min(max(round(self.span, 2), 1), max(sides))
        centre = tuple(
            float(np.clip(round(middle, 2), max(low + span / 2, 0), min(high - span / 2, side - 1)))
            for middle, side, (low, high) in zip(self.centre, sides, bounds(preview), strict=True)
        )
        places = zip(self.place, preview.job.shape, strict=True)
        black, white = sorted(np.clip(self.contrast, *CONTRAST_ENDS).tolist())
        return replace(
            self,
            place=tuple(min(max(int(at), 0), size - 1) for at, size in places),
            centre=centre,
            span=span,
            channels=tuple(
                int(band) if 0 <= band < preview.job.band_count else NO_BAND for band in self.channels
            ),
            contrast=(black, white),
        )

    def ends(self) -> list[tuple[float, float]]:
        """Along Y and X."""
        return [(middle - self.span / 2, middle + self.span / 2) for middle in self.centre]

    def core(self, preview: Preview) -> Window:
        """The pixels in view, in the channel that the sliders point at."""
        core = [slice(at, at + 1) for at in self.place]
        for axis, side, (low, high) in zip(preview.plane_axes, _sides(preview), self.ends(), strict=True):
            core[axis] = slice(max(math.floor(low + 0.5), 0), min(math.ceil(high + 0.5), side))
        return tuple(core)

    def bands(self, preview: Preview) -> tuple[int, ...]:
        mixed = tuple(band for band in self.channels if band != NO_BAND and self.colour)
        return mixed or (preview.channel_of(self.core(preview)),)

    def measuring_here(self, preview: Preview) -> Self:
        calm = tuple(end for part in self.core(preview) for end in (part.start, part.stop))
        return replace(self, calm=calm, noise=NOISES[0] if self.noise == "sigma" else self.noise)

    def noise_options(self, preview: Preview) -> dict[str, Any]:
        """Those of `denoise` that replace all that was said of the noise. None, if that stands."""
        job = preview.job
        if self.noise == "sigma":
            return {"sigma": _sigma(self.sigma, preview)}
        options: dict[str, Any] = {"noise": "speckle"} if self.noise == "speckle" else {}
        if not self.calm:
            return options
        spans = list(map(slice, self.calm[::2], self.calm[1::2]))
        if math.prod(job.shape) == job.band_count * math.prod(_sides(preview)):
            spans = [spans[axis] for axis in sorted(preview.plane_axes)]
        elif job.label(0).is_variable:  # the first axis is none of the file's
            spans = spans[1:]
        stated = {"noise": job.settings.noise} if isinstance(job.settings.noise, str) else {}
        return {**stated, **options, "calm": tuple(spans)}

    def as_query(self, first: Self) -> str:
        """What differs from the first view."""
        changed = {name: value for name, value in asdict(self).items() if value != getattr(first, name)}
        texts = {
            name: value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
            for name, value in changed.items()
        }
        return urlencode(texts, safe="[],")

    def with_query(self, query: Mapping[str, str], preview: Preview) -> Self:
        """The inverse of `as_query`, for the first view. An address that makes no sense changes nothing."""
        try:
            given = {name: _like(own, query[name]) for name, own in asdict(self).items() if name in query}
            view = replace(self, **given).fitted(preview)
        except (TypeError, ValueError, OverflowError, RecursionError):
            return self
        is_known = view.method in (*METHODS, self.method) and view.noise in NOISES and view.strength >= 0
        fits = len(view.calm) in (0, 2 * len(view.place)) and len(view.channels) == len(self.channels)
        return view if is_known and fits else self


def bounds(preview: Preview) -> list[tuple[float, float]]:
    """Along Y and X, of the square that just holds the plane."""
    sides = _sides(preview)
    return [((side - max(sides) - 1) / 2, (side + max(sides) - 1) / 2) for side in sides]


def _sides(preview: Preview) -> list[int]:
    return [preview.job.shape[axis] for axis in preview.plane_axes]


def _sigma(text: str, preview: Preview) -> float | list[float] | dict[str, float]:
    job = preview.job
    try:
        sigmas = list(map(float, text.split(",")))
    except ValueError:
        sigmas = []
    if len(sigmas) not in (1, job.band_count):
        each = f", or {job.band_count} with commas between them" * (job.band_count > 1)
        raise InputError(f"sigma must be a number{each}")
    if len(sigmas) == 1:
        return sigmas[0]
    return dict(zip(job.band_names, sigmas, strict=True)) if job.label(0).is_variable else sigmas


def _like(example: object, text: str) -> Any:
    if isinstance(example, str):
        return text
    value = json.loads(text)
    if not all(map(math.isfinite, value if isinstance(example, tuple) else [value])):
        raise ValueError(text)
    return tuple(value) if isinstance(example, tuple) else bool(value) if isinstance(example, bool) else value
