"""The layers that the panel has added to a viewer."""

from dataclasses import dataclass
from typing import Any

import napari
from napari.layers import Image as Layer

from sparsenb.napari.background import one_line
from sparsenb.napari.layers import background_layer, painter_of, replace_levels
from sparsenb.napari.result import LAST_DENOISED_LEVEL, Result
from sparsenb.napari.tiles import Tiles

_PLACE = ("scale", "translate", "rotate", "shear", "affine", "units", "axis_labels", "rgb")
_LOOK = ("colormap", "contrast_limits", "gamma", "blending", "opacity", "interpolation2d", "rendering")
_REMOVED_SIGMAS = 3
_FAR = "From this far, the layer shows the input's pyramid. Zoom in to see it denoised."


@dataclass
class _Added:
    result: Result
    layer: Layer

    @property
    def input(self) -> Layer:
        return self.result.subject.layer


class Shown:
    """A denoised layer for each input, and what was removed from one of them."""

    def __init__(self, viewer: napari.Viewer) -> None:
        self._viewer = viewer
        self._denoised: list[_Added] = []
        self._removed: list[_Added] = []
        viewer.layers.events.removed.connect(self._forget)

    def _forget(self, event: Any) -> None:
        for added in (self._denoised, self._removed):
            added[:] = [one for one in added if one.layer != event.value]

    def inputs(self) -> list[Layer]:
        images = (layer for layer in self._viewer.layers if isinstance(layer, Layer))
        return [layer for layer in images if self.input_of(layer) == layer]

    def input_of(self, layer: Layer | None) -> Layer | None:
        """The layer itself, unless it was made from another."""
        return next((one.input for one in self._denoised + self._removed if one.layer == layer), layer)

    def result_of(self, input: Layer | None) -> Result | None:
        return next((one.result for one in self._denoised if one.input == input), None)

    def show(self, results: list[Result]) -> None:
        layers = self._viewer.layers
        for result in results:
            if (input := result.subject.layer) not in layers:  # it was closed while its noise was measured
                continue
            display = _values(input, _LOOK) | {"name": f"{input.name} denoised"}
            if layer := self._put(self._denoised, result, result.denoised, display):
                layer.contrast_limits_range = input.contrast_limits_range
                layers.insert(layers.index(input) + 1, layer)
            if not input.blending.startswith(("translucent", "opaque")):  # it would shine through
                input.visible = False

    def show_removed(self, input: Layer | None) -> None:
        for one in [one for one in self._removed if one.input != input]:
            self._viewer.layers.remove(one.layer)
        if input is not None and (result := self.result_of(input)):
            limit = _REMOVED_SIGMAS * result.sigma() or 1
            display = {"name": f"{input.name} removed", "contrast_limits": (-limit, limit)}
            if layer := self._put(self._removed, result, result.removed, display):
                self._viewer.layers.append(layer)

    def _put(
        self, added: list[_Added], result: Result, levels: list[Tiles], display: dict[str, Any]
    ) -> Layer | None:
        """Into the input's earlier layer, which keeps its look, or else into a new one that is returned."""
        input = result.subject.layer
        if earlier := next((one for one in added if one.input == input), None):
            if (earlier.layer.data.shape, earlier.layer.multiscale) == (
                levels[0].pixels.shape,
                len(levels) > 1,
            ):
                earlier.result = result
                replace_levels(earlier.layer, levels)
                return None
            self._viewer.layers.remove(earlier.layer)
        layer = background_layer(levels, self._viewer, **_values(input, _PLACE), **display)
        added.append(_Added(result, layer))
        return layer

    def progress(self) -> str:
        """What a user should know about the picture on screen."""
        layers = [one.layer for one in self._denoised + self._removed if one.layer.visible]
        painters = list(filter(None, map(painter_of, layers)))
        canvases = [painter.canvas for painter in painters if painter.canvas]
        if errors := [canvas.error for canvas in canvases if canvas.error]:
            return one_line(errors[0])
        if any(layer.data_level > LAST_DENOISED_LEVEL for layer in layers):
            return _FAR
        if not any(painter.undrawn for painter in painters):
            return ""
        count, missing = sum(each.count for each in canvases), sum(len(each.missing) for each in canvases)
        return f"Denoising the view: {count - missing} of {count} tiles…"


def _values(layer: Layer, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(layer, name) for name in names}
