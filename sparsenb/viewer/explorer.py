"""The viewer's controls and pictures, and how they follow each other."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from sparsenb.engine.notes import notes_on
from sparsenb.engine.settings import METHODS
from sparsenb.errors import SparsenbError, require
from sparsenb.files.preview import Pair, Preview
from sparsenb.geometry.tiling import Window
from sparsenb.plot import MISSING_COLOUR, grey_limits

pn = require("panel", extra="viewer", purpose="The viewer")
models = require("bokeh.models", extra="viewer", purpose="The viewer")
plotting = require("bokeh.plotting", extra="viewer", purpose="The viewer")

FIRST_SIDE = 1024
WIDEST_SIDE = 2048  # zooming further out would have to denoise what cannot be seen
_PICTURE_SIDE = 500
_TITLES = ("Noisy", "Denoised", "Removed")
_YOUR_METHOD = "as configured"

DescribeCall = Callable[[dict[str, Any], Window], str]


class Explorer:
    """Three linked pictures with their controls. Make one with `explore`.

    Attributes
    ----------
    layout
        The Panel object, to place in a dashboard.
    sliders, method, strength
        The controls. `sliders` maps the position of each axis that can move to its slider.
    core
        The window on screen.
    """

    def __init__(self, preview: Preview, describe_call: DescribeCall) -> None:
        self._preview, self._describe_call = preview, describe_call
        self._plan = lru_cache(8)(preview.plan_with)
        job = preview.job
        self._plane_axes = job.axes.index("Y"), job.axes.index("X")
        self._sides = [job.shape[axis] for axis in self._plane_axes]
        self._span: float = min(max(self._sides), FIRST_SIDE)
        self._shown: Any = None
        self._moving_sliders = False

        self.sliders = {
            axis: self._slider(axis)
            for axis, side in enumerate(job.shape)
            if side > (FIRST_SIDE if axis in self._plane_axes else 1)
        }
        self._first_method = next(
            (name for name, method in METHODS.items() if method == job.method), _YOUR_METHOD
        )
        choices = list(dict.fromkeys([*METHODS, self._first_method]))
        self.method = pn.widgets.Select(label="Method", options=choices, value=self._first_method, width=130)
        self.strength = pn.widgets.FloatSlider(
            label="Strength",
            value=job.settings.strength,
            start=0,
            end=max(2, job.settings.strength),
            step=0.05,
            width=180,
        )
        self.call, self.status = (pn.pane.Str(sizing_mode="stretch_width", margin=(2, 10)) for _ in range(2))
        self._source = models.ColumnDataSource()
        self._greys = [
            models.LinearColorMapper(palette="Greys256", nan_color=MISSING_COLOUR) for _ in _TITLES
        ]
        self._pictures = self._draw_pictures()
        self._centre_on([(side - 1) / 2 for side in self._sides])

        self.method.param.watch(lambda _: self._refresh(), "value")
        # Dragging a slider would queue a view for every value that it passes.
        self.strength.param.watch(lambda _: self._refresh(), "value_throttled")
        for axis, slider in self.sliders.items():
            follow = self._jump if axis in self._plane_axes else self._refresh
            slider.param.watch(lambda _, follow=follow: follow(), "value_throttled")
        self._pictures[0].on_event(
            "rangesupdate", lambda event: self._look_at((event.y1, event.y0), (event.x0, event.x1))
        )
        grid = plotting.gridplot([self._pictures], sizing_mode="scale_width", toolbar_options={"logo": None})
        self.layout = pn.Column(
            pn.FlexBox(self.method, self.strength, *self.sliders.values()),
            pn.pane.Bokeh(grid, sizing_mode="scale_width"),
            self.call,
            self.status,
            sizing_mode="stretch_width",
        )

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> Any:
        return self.layout._repr_mimebundle_(include, exclude)

    def _slider(self, axis: int) -> Any:
        job = self._preview.job
        start = 0 if job.axes[axis] in "CS" else job.shape[axis] // 2
        return pn.widgets.IntSlider(
            label=self._preview.dims[axis], value=start, end=job.shape[axis] - 1, width=220
        )

    def _draw_pictures(self) -> list[Any]:
        widest = min(1.5 * max(self._sides), WIDEST_SIDE)
        y_range, x_range = (models.Range1d(max_interval=widest, min_interval=1) for _ in range(2))
        tips = [("y, x", "$y{0}, $x{0}"), *((title, f"@{title}") for title in _TITLES)]
        pictures = []
        for title, greys in zip(_TITLES, self._greys, strict=True):
            picture = plotting.figure(
                title=title,
                x_range=x_range,
                y_range=y_range,
                width=_PICTURE_SIDE,
                height=_PICTURE_SIDE,
                tools="pan,wheel_zoom",
                active_scroll="wheel_zoom",
                tooltips=tips,
                background_fill_color="#e8e8e8",
            )
            picture.image(title, "x", "y", "width", "height", source=self._source, color_mapper=greys)
            picture.grid.visible = False
            pictures.append(picture)
        return pictures

    def _jump(self) -> None:
        """Move to where the Y and X sliders point."""
        if self._moving_sliders:
            return
        places = zip(self._plane_axes, self._box, strict=True)
        self._centre_on(
            [self.sliders[axis].value if axis in self.sliders else sum(ends) / 2 for axis, ends in places]
        )

    def _centre_on(self, centre: list[float]) -> None:
        rows, columns = ((middle - self._span / 2, middle + self._span / 2) for middle in centre)
        self._pictures[0].y_range.update(start=rows[1], end=rows[0])
        self._pictures[0].x_range.update(start=columns[0], end=columns[1])
        self._look_at(rows, columns)

    def _look_at(self, rows: tuple[float, float], columns: tuple[float, float]) -> None:
        """Compute the pixels within these ranges, in which pixels' centres are whole numbers."""
        self._box, self._span = (rows, columns), columns[1] - columns[0]
        self._moving_sliders = True  # each would otherwise ask for a view of its own
        for axis, ends in zip(self._plane_axes, self._box, strict=True):
            if slider := self.sliders.get(axis):
                slider.value = int(np.clip(sum(ends) / 2, 0, slider.end))
        self._moving_sliders = False
        self._refresh()

    @property
    def core(self) -> Window:
        starts = [
            self.sliders[axis].value if axis in self.sliders else 0 for axis in range(len(self._preview.dims))
        ]
        core = [slice(start, start + 1) for start in starts]
        for axis, side, (low, high) in zip(self._plane_axes, self._sides, self._box, strict=True):
            start = min(max(math.floor(low + 0.5), 0), side - 1)
            core[axis] = slice(
                start, min(max(math.ceil(high + 0.5), start + 1), side, start + WIDEST_SIDE + 1)
            )
        return tuple(core)

    def _refresh(self) -> None:
        core, started = self.core, time.perf_counter()
        changes: dict[str, Any] = {}
        if self.method.value != self._first_method:
            changes["method"] = self.method.value
        if self.strength.value != self._preview.job.settings.strength:
            changes["strength"] = round(self.strength.value, 6)
        if (core, changes) == self._shown:
            return
        try:
            plan = self._plan(**changes)
            pair = self._preview.compare(plan, core)
        except (SparsenbError, OSError) as error:  # a server's callback would only log it
            self.status.object = f"The view could not be updated: {error}"
            return
        channel = self._preview.channel_of(core)
        noise = replace(plan.bands[channel].noise, note="")  # the plan's notes have it
        heading = f"{self._preview.channel_name(channel)}, noise" if len(plan.bands) > 1 else "Noise"
        with pn.io.hold():
            self._show(core, pair)
            self.call.object = self._describe_call(changes, core)
            timing = "{} × {} pixels in {:.2f} s".format(*pair.noisy.shape, time.perf_counter() - started)
            self.status.object = "\n".join(
                [f"{heading}: {noise}", *notes_on(plan), f"{self._preview.name}: {timing}"]
            )
        self._shown = core, changes

    def _show(self, core: Window, pair: Pair) -> None:
        """Send the browser no more pixels than it can draw."""
        screen_side = _PICTURE_SIDE
        with suppress(ValueError):  # unset until a browser has laid the page out
            screen_side = max(self._pictures[0].inner_width, screen_side)
        step = max(max(pair.noisy.shape) // screen_side, 1)
        noisy, denoised = (np.ascontiguousarray(values[::step, ::step]) for values in pair)
        top, left = (core[axis].start - 0.5 for axis in self._plane_axes)
        height, width = step * len(noisy), step * noisy.shape[1]
        columns: dict[str, Any] = dict(zip(_TITLES, (noisy, denoised, noisy - denoised), strict=True))
        columns |= {"x": left, "y": top, "width": width, "height": height}
        self._source.data = {name: [value] for name, value in columns.items()}
        for greys, (low, high) in zip(self._greys, grey_limits(*pair), strict=True):
            greys.update(low=low, high=high)
