"""Writing OME-Zarr, laid out like the input if that is OME-Zarr of the same version."""

import itertools
import operator
import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from sparsenb.errors import InputError
from sparsenb.geometry.tiling import tiles
from sparsenb.io import ome_xml, zarr_reading, zarr_writing
from sparsenb.io.formats.ome_zarr.reading import SERIES_KEY, STORE, Json, Place
from sparsenb.io.model import Calibration, Feature, Image
from sparsenb.io.pixels import Pixels
from sparsenb.io.resampling import reduced
from sparsenb.io.units import symbol
from sparsenb.io.writer import Pyramid, level_shape, resolutions_down_to
from sparsenb.support.array_types import Shape

_TYPES = {"T": "time", "C": "channel", "S": "channel", "Z": "space", "Y": "space", "X": "space"}


class OmeZarrWriter(zarr_writing.StoreWriter):
    title = "OME-Zarr 0.5"
    output: ClassVar[str] = "ome-zarr-0.5"
    zarr_version = 3
    holds = (
        *(Feature.AXES, Feature.PIXEL_SIZE, Feature.STACK_SPACING, Feature.ORIGIN, Feature.NAMES),
        *(Feature.COLORS, Feature.PYRAMID),
    )

    def check(self, image: Image) -> None:
        super().check(image)
        if len(set(self._order(image)) - set("TZYX")) > 1:
            raise InputError(
                f"OME-Zarr holds one axis beside T, Z, Y and X, not {image.axes}: choose another format"
            )

    @cached_property
    def _places(self) -> list[Place]:
        """Where the input has each image, if the output mirrors it."""
        places = self.source.extras.get(STORE) or []
        is_same = self.source.own_output == self.output and len(places) == len(self.source.images)
        return places if is_same else []

    @cached_property
    def _groups(self) -> list[str]:
        count = len(self.source.images)
        return [place.group for place in self._places] or (
            [""] if count == 1 else list(map(str, range(count)))
        )

    @cached_property
    def _fixed(self) -> dict[str, Place]:
        """The images, by name, whose pyramids must keep their shapes."""
        pairs = zip(self.source.images, self._places, strict=False)
        return {image.name: place for image, place in pairs if place.is_fixed}

    def keeps(self, feature: str) -> bool:
        if feature == Feature.NODATA:  # as the fill value, which says nothing if it is 0
            return all(image.nodata != 0 for image in self.source.images)
        return bool(self._places) if feature == STORE else super().keeps(feature)

    def _order(self, image: Image) -> str:
        if self._places:
            return image.axes
        others = [a for a in image.axes if a not in "TZYX"]
        others = [a for a in others if image.size(a) > 1] or others[:1]
        return "".join(letter for letter in ("T", *others, *"ZYX") if letter in image.axes)

    def resolutions(self, image: Image) -> int:
        """Of a fixed pyramid, tasks make the levels as far as they are halves, and `finish` the rest."""
        if image.name not in self._fixed:
            return max(resolutions_down_to(512, image), image.resolutions)
        shapes = list(self._fixed[image.name].pyramids[0].values())
        return next((at for at, shape in enumerate(shapes) if shape != level_shape(image, at)), len(shapes))

    def _paths(self, index: int) -> list[str]:
        """Those of the arrays that tasks write."""
        image = self.source.images[index]
        if image.name in self._fixed:
            return list(self._fixed[image.name].pyramids[0])[: self.resolutions(image)]
        return [posixpath.join(self._groups[index], str(level)) for level in range(self.resolutions(image))]

    def _axes(self, index: int) -> list[dict[str, str]]:
        image = self.source.images[index]
        if self._places and isinstance((given := self._places[index].multiscale.get("axes", "t"))[0], dict):
            return given
        axes = []
        for letter in self._order(image):
            unit = image.spacing[letter].unit if letter in image.spacing else None
            axis = {"name": "c" if letter == "S" else letter.lower(), "type": _TYPES.get(letter, "other")}
            axes.append(axis | ({"unit": unit} if unit and symbol(unit) else {}))
        return axes

    def _create(self, index: int, path: str, shape: Shape, tile: Shape) -> None:
        image = self.source.images[index]

        def as_stored(sides: Shape) -> Pixels:
            return image.arranged(self._order(image), replace(image.pixels, shape=sides))

        grid = {name: as_stored(sides).shape for name, sides in self.grid(image, tile, shape).items()}
        zarr_writing.create(
            self.path / path,
            replace(image, pixels=as_stored(shape)),
            self.zarr_version,
            [axis["name"] for axis in self._axes(index)],
            chunk_key_encoding={"name": "v2" if self.zarr_version == 2 else "default", "separator": "/"},
            fill_value=image.dtype.type(image.nodata if image.declares_nodata else 0),
            overwrite=True,
            **grid,
        )

    def create_arrays(self, tiles: Sequence[Sequence[Shape]]) -> None:
        for index, image in enumerate(self.source.images):
            for level, path in enumerate(self._paths(index)):
                self._create(index, path, level_shape(image, level), tiles[index][level])

    def array_path(self, index: int, level: int) -> str:
        return self._paths(index)[level]

    def stored_order(self, index: int) -> zarr_writing.Order:
        image = self.source.images[index]
        stored = self._order(image)
        return tuple(stored.index(letter) if letter in stored else None for letter in image.axes)

    def finish(self, results: list[Pyramid], record: str) -> None:
        made = {path for index in range(len(results)) for path in self._paths(index)}
        if self._places:
            self._copy_the_rest(made)
        elif len(results) > 1:
            self._write_series(record)
        for index, (image, pyramid) in enumerate(zip(self.source.images, results, strict=True)):
            if image.name in self._fixed:
                self._complete_pyramids(index, made)
            else:
                self._describe(self._groups[index], self._fields(index, pyramid))
        zarr_writing.seal(self.path, record)

    def _complete_pyramids(self, index: int, made: set[str]) -> None:
        """Make each remaining level from the one before it, and add it to `made`."""
        image = self.source.images[index]
        for pyramid in self._places[index].pyramids:
            for larger, path in itertools.pairwise(pyramid):
                if path in made:
                    continue
                order = self.stored_order(index)
                pixels = reduced(replace(image, pixels=self.target_at(larger, order).pixels()), pyramid[path])
                tile = pixels.block_shape(unit=self.chunks(image))
                self._create(index, path, pixels.shape, tile)
                target = self.target_at(path, order)
                for window in tiles(pixels.shape, tile):
                    target.write(window, pixels.read(window))
                made.add(path)

    def _fields(self, index: int, pyramid: Pyramid) -> Json:
        fields = self._places[index].fields if self._places else {}
        if channels := self._channels(self.source.images[index], pyramid):
            omero = fields.get("omero", {})
            given = omero.get("channels", [{}] * len(channels))
            fields = fields | {"omero": omero | {"channels": list(map(operator.or_, channels, given))}}
        (old,) = fields.get("multiscales", [{}])
        kept = {
            key: value for key, value in old.items() if key not in ("coordinateTransformations", "metadata")
        }
        return fields | {"multiscales": [kept | self._multiscale(index, old)]}

    def _describe(self, group: str, fields: Json) -> None:
        node = zarr_reading.library().open_group(self.path / group, zarr_format=self.zarr_version)
        node.attrs.update(fields if self.zarr_version == 2 else {"ome": fields | {"version": "0.5"}})

    def _copy_the_rest(self, made: set[str]) -> None:
        old = {path for place in self._places for pyramid in place.pyramids for path in pyramid}
        zarr_writing.copy_store(self.source.files[0], self.path, made | old)
        if (document := self.path / zarr_reading.OME_DOCUMENT).exists():
            document.write_bytes(ome_xml.retyped(document.read_bytes(), self.source.images))

    def _write_series(self, record: str) -> None:
        self._describe("", {SERIES_KEY: 3})
        self._describe("OME", {"series": self._groups})
        images = [
            replace(image, pixels=image.arranged(order), axes=re.sub("[^TZYX]", "C", order))
            for image in self.source.images
            for order in [self._order(image)]
        ]
        xml = ome_xml.document(replace(self.source, images=images, extras={}), record, in_tiff=False)
        (self.path / zarr_reading.OME_DOCUMENT).write_bytes(xml)

    def _multiscale(self, index: int, old: Json) -> Json:
        image = self.source.images[index]
        steps = [(letter, image.spacing.get(letter, Calibration(1.0))) for letter in self._order(image)]
        datasets = []
        for level in range(self.resolutions(image)):
            factors = [(2**level if letter in "YX" else 1, step) for letter, step in steps]
            scale = [step.size * factor for factor, step in factors]
            # Coordinates are those of a pixel's centre, which moves as pixels are merged.
            shift = [step.origin + step.size * (factor - 1) / 2 for factor, step in factors]
            transforms = [{"type": "scale", "scale": scale}, {"type": "translation", "translation": shift}]
            datasets.append({"path": str(level), "coordinateTransformations": transforms})
        multiscale = {"name": old.get("name", image.name), "axes": self._axes(index), "datasets": datasets}
        return multiscale | {"type": "mean"} | ({"version": "0.4"} if self.zarr_version == 2 else {})

    def _channels(self, image: Image, pyramid: Pyramid) -> list[Json]:
        """Names, colours and display ranges, the last from the middle plane of the smallest level."""
        if not (any(image.names) or image.colors or image.rgb):
            return []
        band = next((a for a in "CS" if a in self._order(image)), "C")
        smallest = replace(image, pixels=pyramid[-1])
        middle = [
            slice(0, n) if a in band + "YX" else slice(n // 2, n // 2 + 1)
            for a, n in zip(image.axes, smallest.shape, strict=True)
        ]
        values = np.ma.masked_invalid(smallest.pixels.read(tuple(middle)).astype(float))
        if image.nodata is not None:
            values = np.ma.masked_equal(values, image.nodata)
        planes = np.moveaxis(values, image.axes.index(band), 0) if band in image.axes else [values]
        colors = image.colors or (("FF0000", "00FF00", "0000FF") if image.rgb else ())
        channels = []
        for number, plane in enumerate(planes):
            low, high = (float(plane.min()), float(plane.max())) if plane.count() else (0.0, 1.0)
            channel = {
                "color": colors[number] if number < len(colors) else "FFFFFF",
                "window": {"min": low, "max": high, "start": low, "end": high},
                "active": True,
            }
            channels.append(channel | ({"label": image.names[number]} if number < len(image.names) else {}))
        return channels


class OmeZarr04Writer(OmeZarrWriter):
    title = "OME-Zarr 0.4"
    output = "ome-zarr-0.4"
    zarr_version = 2
