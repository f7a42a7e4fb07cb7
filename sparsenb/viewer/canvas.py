"""The three linked pictures, with a message above and a legend below, as Bokeh draws them."""

from collections.abc import Callable, Iterator
from html import escape
from typing import Any

import numpy as np

from sparsenb.errors import require
from sparsenb.files.marks import MEANINGS
from sparsenb.viewer.colours import MARK_COLOURS, shown_marks
from sparsenb.viewer.screens import Screen

models = require("bokeh.models", extra="viewer", purpose="The viewer")
plotting = require("bokeh.plotting", extra="viewer", purpose="The viewer")

Ends = list[tuple[float, float]]  # along Y and X

_SIDE = 512
_COUNT = 3
_FADED = 0.3
_CALM, _ALARM = "#fff4dd", "#fde0dc"
_CUT_OFF = "Cut off: the server has stopped. Run sparsenb view again, and open the address that it prints."
_ALL_DIGITS = """
    const digits = Math.fround(value) == value ? 7 : 15
    return String(Number.isInteger(value) ? value : Number(value.toPrecision(digits)))
"""


class Canvas:
    """`bounds` are those of panning."""

    def __init__(self, bounds: Ends) -> None:
        self.source = models.ColumnDataSource(_columns(None))
        self.banner = models.Div(render_as_text=True, sizing_mode="stretch_width", min_height=26)
        self.legend = models.Div(sizing_mode="stretch_width", disable_math=True)
        self._ranges = [models.Range1d(*ends, bounds=ends, min_interval=1) for ends in bounds]
        self._hover = models.HoverTool()
        self._digits = models.CustomJSHover(code=_ALL_DIGITS)
        self._mark = models.CustomJSHover(
            args={"words": ["", *map(MEANINGS.get, sorted(MEANINGS))]}, code="return words[value]"
        )
        self._glyphs: list[Any] = []
        self.figures = [self._figure(number) for number in range(_COUNT)]
        grid = plotting.gridplot([self.figures], sizing_mode="scale_width", toolbar_location=None)
        self.model = models.Column(self.banner, grid, self.legend, sizing_mode="stretch_width")

    def _figure(self, number: int) -> Any:
        zoom = models.WheelZoomTool(maintain_focus=False, zoom_on_axis=False)
        figure = plotting.figure(
            title=" ",
            y_range=self._ranges[0],
            x_range=self._ranges[1],
            width=_SIDE,
            height=_SIDE,
            tools=["pan", zoom, self._hover],
            active_scroll=zoom,
            background_fill_color="#e8e8e8",
        )
        self._glyphs.append(
            figure.image_rgba(f"picture{number}", "x", "y", "width", "height", source=self.source).glyph
        )
        figure.grid.visible = False
        figure.axis.formatter = models.BasicTickFormatter(use_scientific=False)
        return figure

    @property
    def side(self) -> int:
        """How many pixels a picture has on the screen."""
        sizes = self.figures[0].properties_with_values(include_defaults=False)
        return min(sizes.get("inner_width") or _SIDE, sizes.get("inner_height") or _SIDE)

    def follow(
        self,
        moved: Callable[[Ends], None],
        clicked: Callable[[float, float], None],
        resized: Callable[[], None],
    ) -> None:
        first = self.figures[0]
        first.on_event("rangesupdate", lambda event: moved([(event.y1, event.y0), (event.x0, event.x1)]))
        first.on_change("inner_width", lambda attr, old, new: resized())
        for figure in self.figures:
            figure.on_event("tap", lambda event: clicked(event.y, event.x))

    def serve_in(self, document: Any) -> None:
        """Say when the server is gone, and let `remember` write to the address."""
        cut_off = (
            "banner.setv({text, styles}); for (const glyph of glyphs) glyph.global_alpha = {value: faded}"
        )
        arguments = {
            "banner": self.banner,
            "text": _CUT_OFF,
            "styles": _banner(_ALARM),
            "glyphs": self._glyphs,
        }
        document.js_on_event(
            "connection_lost", models.CustomJS(args={**arguments, "faded": _FADED}, code=cut_off)
        )
        self.legend.js_on_change(
            "tags", models.CustomJS(code="history.replaceState(null, '', '?' + cb_obj.tags[0])")
        )

    def remember(self, query: str) -> None:
        self.legend.tags = [query]

    def look_at(self, ends: Ends) -> None:
        (top, bottom), (left, right) = ends
        self._ranges[0].update(start=bottom, end=top)
        self._ranges[1].update(start=left, end=right)

    def say(self, text: str, *, is_stale: bool = False, is_error: bool = False) -> None:
        """Stale pictures are faded."""
        self.banner.update(text=text, styles=_banner(_ALARM if is_error else _CALM if text else "none"))
        for glyph in self._glyphs:
            glyph.global_alpha = _FADED if is_stale else 1

    def show(self, screen: Screen) -> None:
        self.source.data = columns = _columns(screen)
        for figure, title in zip(self.figures, screen.titles, strict=True):
            figure.title.text = title or " "
        marks = {f"@{name}": self._mark for name in columns if name.startswith("mark")}
        values = {f"@{name}": self._digits for name in columns if name.startswith(tuple(screen.values))}
        self._hover.update(tooltips=list(_tooltips(screen)), formatters=marks | values)
        self.legend.text = " &emsp; ".join(_legend(screen))
        self.say(screen.message)


def _banner(colour: str) -> dict[str, str]:
    return {"background": colour, "padding": "4px 8px"}


def _column(title: str, number: int) -> str:
    return f"{title}{number or ''}"


def _columns(screen: Screen | None) -> dict[str, list[Any]]:
    pictures = [f"picture{number}" for number in range(_COUNT)]
    if screen is None:
        return {name: [] for name in (*pictures, "x", "y", "width", "height")}
    rows, columns = screen.box
    drawn = [*screen.pictures, *[np.zeros((1, 1), np.uint32)] * (_COUNT - len(screen.pictures))]
    found: dict[str, Any] = dict(zip(pictures, drawn, strict=True))
    found |= {"x": columns.start - 0.5, "y": rows.start - 0.5}
    found |= {"width": columns.stop - columns.start, "height": rows.stop - rows.start}
    found |= {"row": screen.rows.astype(np.int32), "column": screen.columns.astype(np.int32)}
    for title, planes in {**screen.values, "mark": screen.marks}.items():
        found |= {_column(title, number): plane for number, plane in enumerate(planes)}
    return {name: [value] for name, value in found.items()}


def _tooltips(screen: Screen) -> Iterator[tuple[str, str]]:
    yield "y, x", "@row{0}, @column{0}"
    for number, channel in enumerate(screen.channels):
        fields = {title: f"@{_column(title, number)}{{custom}}" for title in screen.values}
        fields["Noisy"] += " (a mean)" * (not screen.is_exact)
        mark = f" @{_column('mark', number)}{{custom}}"
        if len(screen.channels) == 1:
            yield from ((title, field + mark * (title == "Noisy")) for title, field in fields.items())
        else:
            yield channel.name, " → ".join(list(fields.values())[:2]) + mark


def _legend(screen: Screen) -> Iterator[str]:
    def entry(colour: str, text: str) -> str:
        return f'<span style="background: {colour}; border: 1px solid #888">&emsp;</span>&nbsp;{escape(text)}'

    for channel in screen.channels:
        yield entry(channel.colour, "{}: {:.5g} to {:.5g}".format(channel.name, *channel.limits))
    marks = shown_marks(screen.marks)
    for mark, meaning in MEANINGS.items():
        if (marks == mark).any():
            yield entry(MARK_COLOURS[mark], f"{meaning.capitalize()}, and left as it is")
