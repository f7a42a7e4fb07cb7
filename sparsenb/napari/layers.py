"""Image layers that never make the window wait.

napari reads a layer's pixels on the window's thread. While it does, these layers hand it what is ready, and
have it look again as the rest arrives. To everyone else their data is a Dask array with the true values.
"""

import functools
import logging
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from logging.handlers import QueueHandler
from queue import SimpleQueue
from typing import Any, Self

import dask.array
import napari
from napari.layers import Image
from napari.utils.notifications import show_error, show_info
from qtpy.QtCore import QCoreApplication, QTimer

from sparsenb.geometry.tiling import Window
from sparsenb.io.labelled import Sliceable, lazy_array
from sparsenb.io.pixels import Array
from sparsenb.napari.background import POLL_MILLISECONDS, one_line
from sparsenb.napari.tiles import WHOLE_SIDE, Canvas, Tiles

_PATIENCE_SECONDS = 0.04
_MOST_REDRAWN_BYTES = 2**27  # more, as in a volume, takes too long to draw again for each tile

_this_thread = threading.local()
_messages = SimpleQueue[logging.LogRecord]()
_painters: "weakref.WeakKeyDictionary[Image, Painter]" = weakref.WeakKeyDictionary()


class _Level(dask.array.Array):
    tiles: Tiles

    @classmethod
    def of(cls, tiles: Tiles) -> Self:
        # napari widens a view to whole chunks, which must fit on the graphics card.
        plain = lazy_array(tiles.pixels, tuple(min(side, WHOLE_SIDE) for side in tiles.pixels.chunks))
        level = cls(plain.dask, plain.name, plain.chunks, meta=plain)
        level.tiles = tiles
        return level

    def __getitem__(self, key: Any) -> Any:
        if (painter := getattr(_this_thread, "painter", None)) is None:
            return super().__getitem__(key)
        ready = functools.partial(painter.ready, self.tiles)
        return Sliceable(replace(self.tiles.pixels, read=ready))[
            dask.array.slicing.normalize_index(key, self.shape)
        ]


class Painter:
    """Keeps the view of one layer, and works on nothing else."""

    def __init__(self) -> None:
        self.canvas: Canvas | None = None
        self._has_view = False
        self.undrawn = 0  # tiles of the canvas
        self._reported: Exception | None = None

    @contextmanager
    def drawing(self) -> Iterator[None]:
        _this_thread.painter, self._has_view = self, False
        try:
            yield
        finally:
            _this_thread.painter = None

    def ready(self, tiles: Tiles, window: Window) -> Array:
        if self._has_view:  # what napari asks for next is the thumbnail, which is worth no work
            return Canvas(tiles, window).values
        canvas = self.canvas
        if canvas is None or (canvas.tiles, canvas.window) != (tiles, window):
            self.rest()
            canvas = self.canvas = Canvas(tiles, window)
            canvas.fill(_PATIENCE_SECONDS)
        self._has_view, self.undrawn = True, len(canvas.missing)
        return canvas.values

    def rest(self) -> None:
        if self.canvas:
            self.canvas.abandon()
        self.canvas, self.undrawn = None, 0

    def catch_up(self, layer: Image) -> None:
        if not layer.visible:
            self.rest()
        if (canvas := self.canvas) is None:
            return
        is_worth_drawing = canvas.values.nbytes <= _MOST_REDRAWN_BYTES or not canvas.missing
        if len(canvas.missing) != self.undrawn and is_worth_drawing:
            layer.refresh(extent=False)
        if canvas.error and canvas.error is not self._reported:
            self._reported = canvas.error
            show_error(f"{layer.name}: {one_line(canvas.error)}")


def painter_of(layer: Image) -> Painter | None:
    return _painters.get(layer)


def background_layer(
    levels: Sequence[Tiles], viewer: napari.Viewer | None, *, visible: bool = True, **display: Any
) -> Image:
    """A layer of these levels, which stops its work when it is taken out of `viewer`."""
    layer = Image(_data(levels), multiscale=len(levels) > 1, visible=False, cache=False, **display)
    _painters[layer] = Painter()
    _take_over(layer, visible)
    if viewer is not None:
        viewer.layers.events.removed.connect(_stop_work)
    _start_timer()
    return layer


def replace_levels(layer: Image, levels: Sequence[Tiles]) -> None:
    """For a background layer, which stays a pyramid or stays none."""
    visible, layer.visible = layer.visible, False
    layer.data = _data(levels)
    _take_over(layer, visible)


def _data(levels: Sequence[Tiles]) -> _Level | list[_Level]:
    return list(map(_Level.of, levels)) if len(levels) > 1 else _Level.of(levels[0])


def _take_over(layer: Image, visible: bool) -> None:
    """napari has no public hook around its reading, and would keep its first look at the smallest level."""
    layer._slicing_state.dask_optimized_slicing = _painters[layer].drawing
    layer._level_materializer = None
    layer.visible = visible


def _stop_work(event: Any) -> None:
    if painter := painter_of(event.value):
        painter.rest()


@functools.cache
def _start_timer() -> None:
    logging.getLogger("sparsenb").addHandler(QueueHandler(_messages))  # such as the one about compiling
    timer = QTimer(QCoreApplication.instance())
    timer.timeout.connect(_catch_up)
    timer.start(POLL_MILLISECONDS)


def _catch_up() -> None:
    while not _messages.empty():
        show_info(_messages.get().getMessage())
    for layer, painter in list(_painters.items()):
        painter.catch_up(layer)
