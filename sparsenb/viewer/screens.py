"""From a `View` to all that is on the screen. Nothing here needs a browser."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import lru_cache
from threading import Lock
from typing import Any

import numpy as np

from sparsenb.engine.notes import notes_on
from sparsenb.engine.pattern import removed_patterns
from sparsenb.engine.plan import Plan
from sparsenb.files.marks import Marks
from sparsenb.files.preview import Comparison, Preview, Values
from sparsenb.geometry.tiling import Window, shape_of
from sparsenb.support.array_types import Integers
from sparsenb.viewer.colours import WHITE, Channel, Picture, colours_of, paint
from sparsenb.viewer.contrast import Contrast
from sparsenb.viewer.frames import Frames
from sparsenb.viewer.overview import Overview
from sparsenb.viewer.thinning import thinned
from sparsenb.viewer.view import NO_BAND, WIDEST_SIDE, View

DescribeCall = Callable[[dict[str, Any], Window], str]  # given all options, and the pixels on screen

_SECONDS_BETWEEN_FILLS = 0.5
_TOO_WIDE = "Too wide to denoise: click on a place, or zoom in."
_LITTLE = (
    "Little was removed here: nearly all differences between neighbouring pixels were taken for detail. "
    "If they are noise, zoom in on an even area and measure it there, give its sigma, "
    "or for radar choose speckle."
)


@dataclass(frozen=True)
class Screen:
    """Each drawn pixel stands for the one at `rows` and `columns`, whose `values` are (channels, Y, X)."""

    box: Window  # (Y, X)
    rows: Integers
    columns: Integers
    marks: Marks
    values: dict[str, Values]  # noisy, and unless the view is too wide, denoised and removed
    pictures: list[Picture]
    titles: list[str]
    channels: list[Channel]
    message: str
    notes: list[str]
    call: str
    is_exact: bool = True  # and not a pyramid's means


class Screens:
    """Every page that is open on an image shares one, with its contrast and what it has computed."""

    def __init__(self, preview: Preview, options: dict[str, Any], describe_call: DescribeCall) -> None:
        self.preview, self.first_view = preview, View.first(preview)
        self.colours = colours_of(preview, self.first_view.channels)
        self.contrast = Contrast()
        self.lock = Lock()  # for whoever iterates over `of`
        self._options, self._describe_call = options, describe_call
        self._frames, self._overview = Frames(preview), Overview(preview)
        self._preview_for, self._plan_for = lru_cache(4)(self._new_preview), lru_cache(8)(self._new_plan)

    def of(self, view: View, side: int) -> Iterator[Screen]:
        """For pictures of so many pixels. A wide view comes several times, as it fills in."""
        self.contrast.zoom(is_wide := view.span > WIDEST_SIDE)
        return self._overviews(view, side) if is_wide else iter([self._close_up(view, side)])

    def _settings(self, view: View) -> View:
        """The view, less all that does not change the result."""
        chosen = {name: getattr(view, name) for name in ("method", "strength", "noise", "calm")}
        return replace(self.first_view, **chosen, sigma=view.sigma * (view.noise == "sigma"))

    def _changes(self, view: View) -> dict[str, Any]:
        names = ("method", "strength")
        return {
            name: getattr(view, name)
            for name in names
            if getattr(view, name) != getattr(self.first_view, name)
        }

    def _new_preview(self, settings: View) -> Preview:
        options = settings.noise_options(self.preview)
        if "calm" in options and len(options["calm"]) > 2:  # the job's own axes may be more than the file's
            options["calm"] = tuple(map(slice, settings.calm[::2], settings.calm[1::2]))
        return self.preview.with_noise(**options) if options else self.preview

    def _new_plan(self, settings: View) -> Plan:
        of_noise = replace(settings, method=self.first_view.method, strength=self.first_view.strength)
        return self._preview_for(of_noise).plan_with(**self._changes(settings))

    def _call(self, view: View) -> str:
        preview, changes = self.preview, self._changes(view)
        noise = view.noise_options(preview)
        replaced = ("sigma", "noise", "calm") * bool(noise) + ("dictionary",) * ("method" in changes)
        options = {name: value for name, value in self._options.items() if name not in replaced}
        return self._describe_call(options | changes | noise, self._window(view))

    def _close_up(self, view: View, side: int) -> Screen:
        preview, settings, started = self.preview, self._settings(view), time.perf_counter()
        plan, core, bands = self._plan_for(settings), view.core(preview), view.bands(preview)
        cores = [preview.in_channel(core, band) for band in bands]
        compared = [self._frames.compare(settings, plan, own) for own in cores]

        box = self._in_plane(core)
        shape = shape_of(box)
        counts = tuple(math.ceil(size * min(side / view.span, 1)) for size in shape)
        at = thinned((plane for pair in compared for plane in pair.blanked()), shape, counts)[:2]
        noisy, denoised, marks = (np.array([one[at] for one in kind]) for kind in zip(*compared, strict=True))
        with np.errstate(invalid="ignore", over="ignore"):
            third, removed = "Removed", noisy - denoised
        if view.pattern:
            third, removed = (
                "Pattern",
                np.array([self._frames.pattern(settings, plan, own)[at] for own in cores]),
            )

        channels = self._channels(view, compared)
        spreads = [
            self.contrast.of_removed((band, settings, third), np.where(hidden, np.nan, plane))
            for band, plane, hidden in zip(bands, removed, marks, strict=True)
        ]
        on_their_scale = [one._replace(limits=spread) for one, spread in zip(channels, spreads, strict=True)]
        scale = f" (±{spreads[0][1]:.3g})" * (len(bands) == 1)
        timing = f"{shape[0]} × {shape[1]} pixels in {time.perf_counter() - started:.2f} s"
        return Screen(
            box=box,
            rows=at[0] + box[0].start,
            columns=at[1] + box[1].start,
            marks=marks,
            values={"Noisy": noisy, "Denoised": denoised, third: removed},
            pictures=[
                paint(noisy, channels, marks),
                paint(denoised, channels, marks),
                paint(removed, on_their_scale, marks),
            ],
            titles=["Noisy", f"Denoised ({view.method}, strength {view.strength:g})", third + scale],
            channels=channels,
            message=_message(plan, bands, compared),
            notes=[*self._notes(plan, bands), f"{self._place(view)}: {timing}"],
            call=self._call(view),
        )

    def _overviews(self, view: View, side: int) -> Iterator[Screen]:
        core, bands, last = view.core(self.preview), view.bands(self.preview), time.perf_counter()
        for window, reduced, share, is_exact in self._overview.fill(core, bands, view.span / side):
            if share < 1 and time.perf_counter() - last < _SECONDS_BETWEEN_FILLS:
                continue
            rows, columns, values, shown, marks = deepcopy(reduced)  # the next tile goes into the same
            channels = self._channels(view, list(map(Comparison, values, shown, marks)), is_whole=share == 1)
            yield Screen(
                box=self._in_plane(window),
                rows=rows,
                columns=columns,
                marks=marks,
                values={"Noisy": values},
                pictures=[paint(shown, channels, marks)],
                titles=["Overview of the noisy image", "Not denoised at this zoom", ""],
                channels=channels,
                message=f"Reading: {share:.0%}. " * (share < 1) + _TOO_WIDE,
                notes=[self._place(view)],
                call=self._call(view),
                is_exact=is_exact,
            )
            last = time.perf_counter()

    def _in_plane(self, window: Window) -> Window:
        return tuple(window[axis] for axis in self.preview.plane_axes)

    def _window(self, view: View) -> Window:
        """With every channel, if several are shown."""
        job, bands = self.preview.job, view.bands(self.preview)
        core = self.preview.in_channel(view.core(self.preview), bands[0])
        parts = zip(job.axes, job.shape, core, strict=True)
        return tuple(slice(0, size) if axis in "CS" and len(bands) > 1 else at for axis, size, at in parts)

    def _place(self, view: View) -> str:
        return f"{self.preview.name}, {self.preview.place_of(self._window(view))}"

    def _channels(self, view: View, compared: Sequence[Comparison], is_whole: bool = True) -> list[Channel]:
        preview, bands = self.preview, view.bands(self.preview)
        names = map(preview.channel_name, bands) if preview.job.band_count > 1 else ["Black to white"]
        mixed = [colour for colour, band in zip(self.colours, view.channels, strict=True) if band != NO_BAND]
        colours = mixed if view.colour and mixed else [WHITE]
        return [
            Channel(name, colour, self.contrast.of(band, pair, view.contrast, is_whole))
            for band, name, colour, pair in zip(bands, names, colours, compared, strict=True)
        ]

    def _notes(self, plan: Plan, bands: Sequence[int]) -> Iterator[str]:
        for band in bands:
            if band not in plan.copied_bands:
                heading = f"{self.preview.channel_name(band)}, noise" if len(plan.bands) > 1 else "Noise"
                yield f"{heading}: {replace(plan.bands[band].noise, note='')}"  # the plan's notes have that
        if patterns := [name for name, own in removed_patterns(plan).items() if set(own) & set(bands)]:
            yield f"Taken as pattern: {', '.join(patterns)}."
        yield from notes_on(plan, fill_rules=False)


def _message(plan: Plan, bands: Sequence[int], compared: Sequence[Comparison]) -> str:
    """Why the pictures look alike, if they do."""
    if not plan.job.settings.strength:
        return "Nothing is removed at a strength of 0."
    if all(pair.marks.all() for pair in compared):
        return "There is nothing to denoise here: every pixel is marked."
    judged = [pair for band, pair in zip(bands, compared, strict=True) if band not in plan.copied_bands]
    if not judged:
        return "This channel is copied, and not denoised."
    return _LITTLE * all(pair.has_little_removed() or pair.marks.all() for pair in judged)
