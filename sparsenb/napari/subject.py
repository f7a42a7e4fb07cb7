"""The image behind a layer: its file if it has one, and otherwise its array."""

from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import xarray as xr
from dask import is_dask_collection
from napari.layers import Image as Layer

from sparsenb.errors import SparsenbError
from sparsenb.files.inputs import Request
from sparsenb.files.preview import Preview
from sparsenb.geometry.axes import axes_from_dims
from sparsenb.io.labelled import as_dataarray, lazy_array
from sparsenb.io.location import is_url
from sparsenb.io.model import UNNAMED, Image, Source
from sparsenb.io.reading import Reference
from sparsenb.io.units import calibration
from sparsenb.io.writing import name_in_folder
from sparsenb.napari.origin import ORIGIN_KEY, Origin, guessed_axes, holds, pixels_of, showable

Options = dict[str, Any]  # of `denoise_file`

_LAZY_CHUNK_BYTES = 2**20


def levels_of(layer: Layer) -> list[Any]:
    return list(layer.data) if layer.multiscale else [layer.data]


@dataclass(frozen=True)
class Subject:
    """`image` is the whole of what is denoised, with the axes that are assumed. Making one reads the file."""

    layer: Layer
    image: Image
    origin: Origin
    file: Source | None

    @classmethod
    def of(cls, layer: Layer) -> Self:
        with suppress(SparsenbError):  # the layer has pixels, whatever has become of its file
            for reference, origin in _possible_origins(layer):
                image = showable(reference, origin.series)
                if holds(origin.picked(image.pixels), levels_of(layer)[0]):
                    return cls(layer, image, origin, reference.open())
        image = _as_image(layer)
        return cls(layer, image, Origin("", 0, tuple(range(len(image.shape)))), None)

    @property
    def key(self) -> Hashable:
        """The same for all layers of one image."""
        return (self.origin.path, self.origin.series) if self.file else self.layer.unique_id

    def with_channels(self, layers: list[Layer]) -> list[Self]:
        """This one, and those of the layers that show its image's other channels."""

        def is_channel(layer: Layer) -> bool:
            other = layer.metadata.get(ORIGIN_KEY)
            return isinstance(other, Origin) and replace(other, channel=self.origin.channel) == self.origin

        if not self.origin.channel:
            return [self]
        found = (self if layer == self.layer else self.of(layer) for layer in filter(is_channel, layers))
        return [subject for subject in found if subject.file]

    def options(self, chosen: Options) -> Options:
        has_several = self.file is not None and len(self.file.images) > 1
        return chosen | {"series": self.origin.series} if has_several else chosen

    def preview(self, chosen: Options) -> Preview:
        if self.file:
            return Preview.of_file(self.origin.path, Request.of(**self.options(chosen)))[0]
        data, pixels = levels_of(self.layer)[0], self.image.pixels
        array = data.data if isinstance(data, xr.DataArray) and data.chunks else data
        if not (isinstance(array, np.ndarray) or is_dask_collection(array)):  # which would be loaded whole
            array = lazy_array(pixels, pixels.block_shape(_LAZY_CHUNK_BYTES))
        if isinstance(data, xr.DataArray):
            return Preview.of_array(data.copy(deep=False, data=array), **chosen)
        return Preview.of_array(as_dataarray(self.image, array), **chosen)

    def usual_output(self) -> Path:
        if not self.file:
            return Path.home() / "denoised.tif"
        path = Path(self.origin.path)
        folder = Path.home() if is_url(self.origin.path) else path.absolute().parent
        own_name = self.file.name if len(self.file.files) == 1 or not path.is_dir() else path.name
        return folder / f"denoised-{name_in_folder(self.file, own_name, None)}"


def _possible_origins(layer: Layer) -> Iterator[tuple[Reference, Origin]]:
    """What our reader noted, or any image of the same shape in the file that another reader opened."""
    if isinstance(origin := layer.metadata.get(ORIGIN_KEY), Origin):
        reference = Reference.to(origin.path)
        images = reference.open().images[origin.series : origin.series + 1]
        if images and len(images[0].shape) == len(origin.order) + bool(origin.channel):
            yield reference, origin
    elif path := layer.source.path:
        reference = Reference.to(path)
        for series, image in enumerate(reference.open().images):
            if image.shape == tuple(layer.data.shape):
                yield reference, Origin(path, series, tuple(range(len(image.shape))))


def _as_image(layer: Layer) -> Image:
    data = levels_of(layer)[0]
    pixels = pixels_of(data)
    named = (axes_from_dims(layer.axis_labels) or "I" * layer.ndim).replace("I", UNNAMED)
    timed = [axis for axis, unit in enumerate(layer.units) if unit.is_compatible_with("second")]
    if timed and "T" not in named and named[timed[0]] == UNNAMED:
        named = f"{named[: timed[0]]}T{named[timed[0] + 1 :]}"
    axes = guessed_axes(pixels.shape, named + "S" * layer.rgb)
    steps = zip(axes, layer.scale, map(str, layer.units), strict=False)
    return Image(
        "image",
        pixels,
        axes,
        spacing=calibration({a: (size, unit) for a, size, unit in steps if (size, unit) != (1, "pixel")}),
        rgb=layer.rgb,
        alpha=3 if layer.rgb and pixels.shape[-1] == 4 else None,
        nodata=data.attrs.get("_FillValue") if isinstance(data, xr.DataArray) else None,
    )
