"""The viewer's controls, and how the pictures follow them."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any

from sparsenb.engine.pattern import corrected_bands
from sparsenb.engine.settings import METHODS
from sparsenb.errors import require
from sparsenb.geometry.tiling import Window
from sparsenb.viewer.canvas import Canvas, Ends
from sparsenb.viewer.colours import COLOUR_NAMES
from sparsenb.viewer.follower import Follower
from sparsenb.viewer.screens import Screen, Screens
from sparsenb.viewer.view import CONTRAST_ENDS, FIRST_SIDE, NO_BAND, WIDEST_SIDE, bounds

pn = require("panel", extra="viewer", purpose="The viewer")

_AXIS_NAMES = {"C": "Channel", "S": "Band", "T": "Frame", "Z": "Plane"}
_CALM = "calm"
_MOST_SIGMAS = 16
_TOGGLE = {"color": "primary", "variant": "outline"}
_COPY = "navigator.clipboard.writeText(button.tags[0])"
_WRAPPED = ["pre { white-space: pre-wrap; overflow-wrap: anywhere; margin: 0 }"]


class _Text(pn.pane.Str):  # type: ignore[name-defined]
    def _update(self, ref: str, model: Any) -> None:
        """Panel would send its style sheets again, and a notebook would fetch them from the network."""
        model.text = self._get_properties(model.document)["text"]


class Explorer:
    """Three linked pictures with their controls. Make one with `explore`.

    Attributes
    ----------
    layout
        The Panel object, to place in a dashboard.
    sliders, method, strength, noise, sigma, colour, channels, contrast, pattern
        The controls. `sliders` maps the position of each axis that can move to its slider.
    core
        The window on screen.
    """

    def __init__(self, screens: Screens) -> None:
        self._screens, self._preview = screens, screens.preview
        self.view = screens.first_view
        self._is_syncing = False
        self._canvas = Canvas(bounds(self._preview))
        self._document = pn.state.curdoc if pn.state.curdoc and pn.state.curdoc.session_context else None
        self._follower = Follower(screens, self._canvas, self._document, self._after_drawing)
        if self._document:
            query = {
                name: values[0].decode(errors="replace") for name, values in pn.state.session_args.items()
            }
            self.view = self.view.with_query(query, self._preview)
            self._canvas.serve_in(self._document)
            self._document.on_session_destroyed(lambda _: self._follower.stop())
        self.call, self.status = (_Text(sizing_mode="stretch_width", stylesheets=_WRAPPED) for _ in range(2))
        self._copy = pn.widgets.Button(label="Copy", width=60)
        self._copy.js_on_click(args={"button": self._copy}, code=_COPY)
        self._pane = pn.pane.Bokeh(self._canvas.model, sizing_mode="stretch_width")
        self.layout = pn.Column(
            pn.FlexBox(*self._denoising_controls(), align_items="flex-end"),
            pn.FlexBox(*self._looking_controls(), align_items="flex-end"),
            self._pane,
            pn.Row(self._copy, self.call, sizing_mode="stretch_width"),
            self.status,
            sizing_mode="stretch_width",
        )
        self._canvas.follow(self._pan, self._click, self._refresh)
        self._canvas.look_at(self.view.ends())
        self._sync()
        self._refresh(at_once=not self._document)

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> Any:
        return self.layout._repr_mimebundle_(include, exclude)

    @property
    def core(self) -> Window:
        return self.view.core(self._preview)

    def _control(self, kind: str, follow: Callable[[Any], None], **options: Any) -> Any:
        control = getattr(pn.widgets, kind)(**options)
        control.param.watch(lambda event: None if self._is_syncing else follow(event.new), "value")
        return control

    def _button(self, label: str, action: Callable[[], None]) -> Any:
        return pn.widgets.Button(label=label, on_click=lambda _: action())

    def _denoising_controls(self) -> list[Any]:
        methods = list(dict.fromkeys([*METHODS, self._screens.first_view.method]))
        self.method = self._control(
            "Select", lambda name: self._go(method=name), label="Method", options=methods, width=120
        )
        self.strength = self._control(
            "FloatSlider",
            lambda value: self._go(strength=round(value, 6)),
            label="Strength",
            end=max(2, self.view.strength),
            step=0.05,
            width=160,
        )
        settings = self._preview.job.settings
        noises = {
            "As you gave it" if settings.stated_noises or settings.calm else "Found in the image": "opened",
            "Of this sigma": "sigma",
            "Radar speckle": "speckle",
            "Measured in a view": _CALM,
        }
        self.noise = self._control("Select", self._choose_noise, label="Noise", options=noises, width=160)
        self.sigma = self._control("TextInput", self._give_sigma, label="Sigma", width=120)
        self.measure = self._button("Measure the noise in this view", partial(self._choose_noise, _CALM))
        self.pattern = self._control(
            "Toggle",
            lambda value: self._go(pattern=value),
            label="Show the pattern alone",
            **_TOGGLE,
            visible=bool(corrected_bands(self._preview.plan)),
        )
        return [self.method, self.strength, self.noise, self.sigma, self.measure, self.pattern]

    def _looking_controls(self) -> list[Any]:
        preview, job = self._preview, self._preview.job
        self.sliders = {
            axis: self._control("IntSlider", partial(self._slide, axis), end=side - 1, width=170)
            for axis, side in enumerate(job.shape)
            if side > (FIRST_SIDE if axis in preview.plane_axes else 1)
        }
        names = [preview.channel_name(band) for band in range(job.band_count)]
        labels = {
            name if names.count(name) == 1 else f"{name} ({band})": band for band, name in enumerate(names)
        }
        self.colour = self._control("Toggle", lambda value: self._go(colour=value), label="Colour", **_TOGGLE)
        options = {"(none)": NO_BAND} | labels
        self.channels = [
            self._control(
                "Select", self._mix, label=COLOUR_NAMES.get(colour, colour), options=options, width=110
            )
            for colour in self._screens.colours
        ]
        self.contrast = self._control(
            "RangeSlider",
            lambda ends: self._go(contrast=ends),
            label="Contrast, %",
            start=CONTRAST_ENDS[0],
            end=CONTRAST_ENDS[1],
            step=1,
            width=170,
        )
        self.fit = self._button("Fit contrast", self._fit_contrast)
        self.whole = self._button("Whole image", lambda: self._go(span=math.inf))
        self.reset = self._button("Reset", self._reset)
        colours = [self.colour, *self.channels] * (job.band_count > 1)
        return [*self.sliders.values(), *colours, self.contrast, self.fit, self.whole, self.reset]

    def _sync(self, held: int | None = None) -> None:
        """Make the controls show the view, but for the slider that the user holds."""
        view, preview = self.view, self._preview
        self._is_syncing = True
        try:
            for name in ("method", "strength", "sigma", "colour", "contrast", "pattern"):
                getattr(self, name).value = getattr(view, name)
            self.noise.value = _CALM if view.calm else view.noise
            for control, band in zip(self.channels, view.channels, strict=True):
                control.value = band
            places = dict(enumerate(view.place)) | dict(
                zip(preview.plane_axes, map(int, view.centre), strict=True)
            )
            for axis, slider in self.sliders.items():
                slider.param.update(
                    label=self._slider_label(axis), **({} if axis == held else {"value": places[axis]})
                )
        finally:
            self._is_syncing = False

    def _slider_label(self, axis: int) -> str:
        preview, letter = self._preview, self._preview.job.axes[axis]
        label = _AXIS_NAMES.get(letter, letter) if preview.dims[axis] == letter else preview.dims[axis]
        name = dict(enumerate(preview.job.band_names)).get(preview.channel_of(self.core))
        return f"{label} ({name})" if letter in "CS" and name else label

    def _go(self, held: int | None = None, **changes: Any) -> None:
        before, self.view = self.view, replace(self.view, **changes).fitted(self._preview)
        if self.view != before:
            if "centre" in changes or "span" in changes:
                self._canvas.look_at(self.view.ends())
            self._sync(held)
            self._refresh()

    def _pan(self, ends: Ends) -> None:
        (top, bottom), (left, right) = ends
        moved = replace(self.view, centre=((top + bottom) / 2, (left + right) / 2), span=right - left)
        self.view = moved.fitted(self._preview)
        if max(abs(a - b) for a, b in zip(moved.centre, self.view.centre, strict=True)) > 1:
            self._canvas.look_at(self.view.ends())  # the user may still be zooming, so only if need be
        self._sync()
        self._refresh()

    def _click(self, y: float, x: float) -> None:
        if self.view.span > WIDEST_SIDE:
            self._go(centre=(y, x), span=self._screens.first_view.span)

    def _slide(self, axis: int, value: int) -> None:
        place, centre, plane_axes = list(self.view.place), list(self.view.centre), self._preview.plane_axes
        if axis in plane_axes:
            centre[plane_axes.index(axis)] = value
            self._go(axis, centre=tuple(centre))
        else:
            place[axis] = value
            self._go(
                axis, place=tuple(place), colour=self.view.colour and self._preview.job.axes[axis] not in "CS"
            )

    def _mix(self, _: int) -> None:
        self._go(channels=tuple(control.value for control in self.channels), colour=True)

    def _choose_noise(self, noise: str) -> None:
        if noise == _CALM:
            measuring = self.view.measuring_here(self._preview)
            self._go(noise=measuring.noise, calm=measuring.calm)
        else:
            self._go(noise=noise, calm=(), sigma=self.view.sigma or self._likely_sigma() * (noise == "sigma"))

    def _give_sigma(self, text: str) -> None:
        self._go(noise="sigma" if text.strip() else "opened", sigma=text, calm=())

    def _likely_sigma(self) -> str:
        """To start from."""
        bands = self._preview.plan.bands
        sigmas = [band.noise.plausible_sigma or float(band.noise.sigma_at(band.typical)) for band in bands]
        return ",".join(
            f"{sigma:.3g}" for sigma in (sigmas if len(bands) <= _MOST_SIGMAS else [median(sigmas)])
        )

    def _fit_contrast(self) -> None:
        self._screens.contrast.forget()
        self.view = replace(self.view, contrast=self._screens.first_view.contrast)
        self._sync()
        self._refresh()

    def _reset(self) -> None:
        self.view = self._screens.first_view
        self._canvas.look_at(self.view.ends())
        self._fit_contrast()

    def _refresh(self, *, at_once: bool = False) -> None:
        self._canvas.remember(self.view.as_query(self._screens.first_view))
        self._follower.follow(self.view, at_once=at_once)

    def _after_drawing(self, screen: Screen | None) -> None:
        if screen:
            self.call.object, self._copy.tags = screen.call, [screen.call]
            self.status.object = "\n".join(screen.notes)
        if not self._document:
            pn.io.push_notebook(self._pane)
