"""Any file that `sparsenb.open` reads, as lazy layers with its scale, channels and pyramid."""

import itertools
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import napari
import numpy as np

from sparsenb.geometry.tiling import whole
from sparsenb.io.labelled import lazy_array
from sparsenb.io.location import is_url
from sparsenb.io.model import PREVIEW, Calibration, Image
from sparsenb.io.pixels import Pixels
from sparsenb.io.reading import Reference
from sparsenb.io.units import symbol
from sparsenb.napari.layers import background_layer
from sparsenb.napari.origin import ORIGIN_KEY, Origin, showable
from sparsenb.napari.tiles import WHOLE_SIDE, longest_side, plane_tile, pyramid

_MOST_IMAGES = 32  # napari takes a noticeable time for each layer
_MOST_CHANNEL_LAYERS = 8
_USUAL_COLOURS = ("green", "magenta", "cyan", "yellow", "red", "blue", "bop orange", "bop purple")
_CHUNK_SIDE = 1024
_SAMPLE_SIDE = 256


def reader_for(path: str | list[str]) -> Callable[[str], list[Any]] | None:
    """Several files make one stack as their folder, and not as a list."""
    return None if isinstance(path, list) else read


def read(path: str) -> list[Any]:
    """Of several images, only the first starts visible."""
    path = path if is_url(path) else str(Path(path).absolute())
    reference = Reference.to(path)
    source = reference.open()
    found = [at for at, image in enumerate(source.images) if image.copied != PREVIEW]
    found.sort(key=lambda at: bool(source.images[at].copied))
    if len(found) > _MOST_IMAGES:
        warnings.warn(
            f"{source.name} has {len(found)} images: the first {_MOST_IMAGES} are open", stacklevel=1
        )
    layers: list[Any] = []
    for series in found[:_MOST_IMAGES]:
        image = showable(reference, series)
        name = source.name if len(found) == 1 else f"{source.name}: {image.name}"
        layers += _layers(path, series, image, {"name": name, "visible": not layers})
    return layers


def _layers(path: str, series: int, image: Image, display: dict[str, Any]) -> Iterator[Any]:
    """One for each channel."""
    is_rgb = image.rgb and image.size("S") == 3 + (image.alpha == 3)
    count = image.size("C") if image.size("C") <= _MOST_CHANNEL_LAYERS and not is_rgb else 1
    last = "YX" + "S" * is_rgb
    axes = "".join(a for a in image.axes if a not in last + "C" * (count > 1)) + last
    display = display | _placement(image, axes.removesuffix("S") if is_rgb else axes) | {"rgb": is_rgb}
    levels = [image.pixels, *image.smaller]
    for index in range(count):
        channel = (image.axes.index("C"), index) if count > 1 else None
        origin = Origin(path, series, tuple(map(image.axes.index, axes)), channel)
        own = display | {"metadata": {ORIGIN_KEY: origin}}
        if count > 1:
            label = dict(enumerate(image.names)).get(index) or f"channel {index}"
            own |= {"name": f"{display['name']}: {label}", "blending": "additive"}
            own["colormap"] = _USUAL_COLOURS[index]
        if len(image.colors) == count and not is_rgb:
            own["colormap"] = f"#{image.colors[index]}"
        picked = list(map(origin.picked, levels))
        yield _layer(replace(image, pixels=picked[0], axes=axes, rgb=is_rgb), picked, own)


def _placement(image: Image, axes: str) -> dict[str, Any]:
    steps = [image.spacing.get(letter, Calibration(1.0)) for letter in axes]
    return {
        "axis_labels": [image.dims[image.axes.index(letter)] for letter in axes],
        "scale": [abs(step.size) for step in steps],
        "translate": [step.origin * np.sign(step.size) for step in steps],
        "units": [step.unit if symbol(step.unit) else "pixel" for step in steps],
    }


def _layer(image: Image, levels: list[Pixels], display: dict[str, Any]) -> Any:
    is_colour_photograph = image.rgb and image.dtype == np.uint8
    limits = (0, 255) if is_colour_photograph else _contrast_limits(replace(image, pixels=levels[-1]))
    display = display | {"contrast_limits": limits}
    if longest_side(levels[-1].shape, image.axes) > WHOLE_SIDE:
        return background_layer(pyramid(image, levels), napari.current_viewer(), **display)
    side = _CHUNK_SIDE if len(levels) > 1 else WHOLE_SIDE
    data = [
        lazy_array(level, tuple(map(max, level.chunks, plane_tile(replace(image, pixels=level), side, side))))
        for level in levels
    ]
    return data if len(data) > 1 else data[0], display | {"multiscale": len(data) > 1}, "image"


def _contrast_limits(image: Image) -> tuple[float, float]:
    """The range of the valid pixels in the middle plane, or in nine places of a large one."""

    def spans(letter: str, size: int) -> list[slice]:
        if letter not in "YX":
            return list(whole([size])) if letter == "S" and image.rgb else [slice(size // 2, size // 2 + 1)]
        if size <= WHOLE_SIDE:
            return list(whole([size]))
        return [slice(start, start + _SAMPLE_SIDE) for start in (size // 6, size // 2, 5 * size // 6)]

    windows = itertools.product(*map(spans, image.axes, image.shape))
    values = np.concatenate([image.pixels.read(window).ravel() for window in windows])
    valid = values[np.isfinite(values) & ~image.validity.missing(values)]
    low, high = (float(valid.min()), float(valid.max())) if valid.size else (0.0, 1.0)
    return low, high if high > low else low + max(1, abs(low))
