"""OME-Zarr 0.4 and 0.5: images, sets of series, and plates."""

import copy
import operator
import posixpath
import re
from collections.abc import Iterator, Set
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from sparsenb.errors import InputError
from sparsenb.io import containers, ome_xml, zarr_store
from sparsenb.io.location import Location
from sparsenb.io.model import Calibration, Family, Feature, Image, Source
from sparsenb.io.registry import Fit, Format, Match, Output, Probe, register
from sparsenb.io.units import calibration, symbol
from sparsenb.io.writer import Pyramid, Target, level_shape, resolutions_down_to

_STORE = "labels, layout and other OME-Zarr metadata"
_SERIES_KEY = "bioformats2raw.layout"
_TYPES = {"T": "time", "C": "channel", "S": "channel", "Z": "space", "Y": "space", "X": "space"}


def _fields(node: Any) -> dict[str, Any]:
    attrs = copy.deepcopy(dict(node.attrs))
    return attrs.get("ome", attrs)


def _recognise(probe: Probe) -> Match:
    if probe.head or not zarr_store.is_zarr(probe.location):
        return Match.NONE
    keys = _fields(zarr_store.open_root(probe.location)).keys()
    return Match.CONVENTION if keys & {"multiscales", "plate", "well", _SERIES_KEY} else Match.NONE


def _image_groups(group: Any) -> Iterator[Any]:
    fields = _fields(group)
    if "multiscales" in fields:
        yield group
        return
    if "plate" in fields:
        paths = [well["path"] for well in fields["plate"]["wells"]]
    elif "well" in fields:
        paths = [image["path"] for image in fields["well"]["images"]]
    else:
        paths = _fields(group["OME"]).get("series", []) if "OME" in group else []
        while not paths or paths[-1].isdecimal():
            if str(len(paths)) not in group:
                break
            paths.append(str(len(paths)))
    for path in paths:
        yield from _image_groups(group[path])


def read(location: Location) -> Source:
    root = zarr_store.open_root(location)
    groups = list(_image_groups(root))
    # A web server need not list its files, so the rest of the store could not be copied.
    layout = None if "http" in location.fs.protocol else {g.path: (_fields(g), "labels" in g) for g in groups}
    own = OmeZarr04Writer if root.metadata.zarr_format == 2 else OmeZarrWriter
    return Source(
        own.title,
        [location],
        list(map(_image, groups)),
        {_STORE: layout},
        zarr_store.record_of(root),
        own.output,
        Family.MICROSCOPY,
    )


def _transform(multiscale: dict[str, Any], count: int) -> tuple[Any, Any]:
    """The scale and translation of the full resolution."""
    scale, shift = np.ones(count), np.zeros(count)
    for holder in (multiscale["datasets"][0], multiscale):
        for step in holder.get("coordinateTransformations", ()):
            factor = np.asarray(step.get("scale", 1.0))
            scale, shift = scale * factor, shift * factor + step.get("translation", 0.0)
    return scale, shift


def _image(group: Any) -> Image:
    fields = _fields(group)
    multiscale = fields["multiscales"][0]
    array = group[multiscale["datasets"][0]["path"]]
    axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in multiscale.get("axes", "tczyx")]
    by_type = {"time": "t", "channel": "c"}
    letters = containers.axes_of([by_type.get(axis.get("type", ""), axis["name"]) for axis in axes])
    steps = zip(letters, axes, *_transform(multiscale, len(axes)), strict=True)
    channels = fields.get("omero", {}).get("channels", ())
    colors = [channel.get("color", "").lstrip("#") for channel in channels]
    return Image(
        group.path or multiscale.get("name") or "image",
        containers.stored_pixels(array, array.chunks),
        letters,
        spacing=calibration(
            {
                letter: (size, axis.get("unit"), origin)
                for letter, axis, size, origin in steps
                if letter in "TZYX" and (size != 1 or origin or "unit" in axis)
            }
        ),
        names=tuple(channel.get("label", "") for channel in channels),
        colors=tuple(colors) if all(re.fullmatch("[0-9A-Fa-f]{6}", color) for color in colors) else (),
        resolutions=len(multiscale["datasets"]),
        copied="a label image" if "image-label" in fields else None,
    )


class OmeZarrWriter(zarr_store.StoreWriter):
    title = "OME-Zarr 0.5"
    output: ClassVar[str] = "ome-zarr-0.5"
    zarr_version: ClassVar[int] = 3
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

    @property
    def _layout(self) -> dict[str, tuple[dict[str, Any], bool]] | None:
        """The input's image groups, their metadata and whether they have labels, if the output mirrors it."""
        layout = self.source.extras.get(_STORE)
        return (
            layout
            if layout and self.source.own_output == self.output and len(layout) == len(self.source.images)
            else None
        )

    def keeps(self, feature: str) -> bool:
        return self._layout is not None if feature == _STORE else super().keeps(feature)

    def _order(self, image: Image) -> str:
        if self._layout:
            return image.axes
        others = [a for a in image.axes if a not in "TZYX"]
        others = [a for a in others if image.size(a) > 1] or others[:1]
        return "".join(letter for letter in ("T", *others, *"ZYX") if letter in image.axes)

    def _groups(self) -> list[str]:
        count = len(self.source.images)
        return list(self._layout or ([""] if count == 1 else map(str, range(count))))

    def resolutions(self, image: Image) -> int:
        # Labels must have as many levels as their image.
        if self._layout and any(has_labels for _, has_labels in self._layout.values()):
            return image.resolutions
        return max(resolutions_down_to(512, image), image.resolutions)

    def _axes(self, index: int) -> list[dict[str, str]]:
        image = self.source.images[index]
        if self._layout:
            axes = self._layout[self._groups()[index]][0]["multiscales"][0].get("axes", "t")
            if isinstance(axes[0], dict):
                return axes
        axes = []
        for letter in self._order(image):
            unit = image.spacing[letter].unit if letter in image.spacing else None
            axis = {"name": "c" if letter == "S" else letter.lower(), "type": _TYPES.get(letter, "other")}
            axes.append(axis | ({"unit": unit} if unit and symbol(unit) else {}))
        return axes

    def prepare(self) -> None:
        for index, (group, image) in enumerate(zip(self._groups(), self.source.images, strict=True)):
            dims = [axis["name"] for axis in self._axes(index)]
            keys = {"name": "v2" if self.zarr_version == 2 else "default", "separator": "/"}
            for level in range(self.resolutions(image)):
                pixels = replace(image.pixels, shape=level_shape(image, level), chunks=self.chunks(image))
                stored = replace(image, pixels=image.arranged(self._order(image), pixels))
                options = {
                    "chunks": tuple(map(min, stored.pixels.chunks, stored.shape)),
                    "chunk_key_encoding": keys,
                }
                zarr_store.create(self.path / group / str(level), stored, self.zarr_version, dims, **options)

    def target(self, index: int, level: int) -> Target:
        image = self.source.images[index]
        stored = self._order(image)
        order = tuple(stored.index(letter) if letter in stored else None for letter in image.axes)
        return zarr_store.ZarrTarget(self.path / self._groups()[index] / str(level), order)

    def finish(self, results: list[Pyramid], record: str) -> None:
        groups = self._groups()
        if self._layout:
            self._copy_the_rest(self._layout)
        elif len(groups) > 1:
            self._write_series(record)
        for index, group in enumerate(groups):
            fields = self._layout[group][0] if self._layout else {}
            if channels := self._channels(self.source.images[index], results[index]):
                omero = fields.get("omero", {})
                given = omero.get("channels", [{}] * len(channels))
                fields = fields | {"omero": omero | {"channels": list(map(operator.or_, channels, given))}}
            old, *others = fields.get("multiscales", [{}])
            kept = {
                key: value
                for key, value in old.items()
                if key not in ("coordinateTransformations", "metadata")
            }
            self._describe(group, fields | {"multiscales": [kept | self._multiscale(index, old), *others]})
        zarr_store.seal(self.path, record)

    def _describe(self, group: str, fields: dict[str, Any]) -> None:
        node = zarr_store.library().open_group(self.path / group, zarr_format=self.zarr_version)
        node.attrs.update(fields if self.zarr_version == 2 else {"ome": fields | {"version": "0.5"}})

    def _copy_the_rest(self, layout: dict[str, tuple[dict[str, Any], bool]]) -> None:
        replaced = set()
        for (group, (fields, _)), image in zip(layout.items(), self.source.images, strict=True):
            old = [dataset["path"] for dataset in fields["multiscales"][0]["datasets"]]
            replaced |= {posixpath.join(group, str(name)) for name in (*old, *range(self.resolutions(image)))}
        zarr_store.copy_store(self.source.files[0], self.path, replaced)
        if (document := self.path / zarr_store.OME_DOCUMENT).exists():
            document.write_bytes(ome_xml.retyped(document.read_bytes(), self.source.images))

    def _write_series(self, record: str) -> None:
        self._describe("", {_SERIES_KEY: 3})
        self._describe("OME", {"series": self._groups()})
        images = [
            replace(image, pixels=image.arranged(order), axes=re.sub("[^TZYX]", "C", order))
            for image in self.source.images
            for order in [self._order(image)]
        ]
        xml = ome_xml.document(replace(self.source, images=images, extras={}), record, in_tiff=False)
        (self.path / zarr_store.OME_DOCUMENT).write_bytes(xml)

    def _multiscale(self, index: int, old: dict[str, Any]) -> dict[str, Any]:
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

    def _channels(self, image: Image, pyramid: Pyramid) -> list[dict[str, Any]]:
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


def _fit(source: Source, dtypes: Set[str]) -> Fit:
    is_dataset = source.family in (Family.DATASET, Family.GEOSPATIAL) or any(
        image.geo for image in source.images
    )
    from_microscope = source.family is Family.MICROSCOPY or source.features() & {
        Feature.PIXEL_SIZE,
        Feature.NAMES,
    }
    return Fit.KEEPS_MORE if from_microscope and not is_dataset else Fit.SECOND_CHOICE


def _fit_of_04(source: Source, dtypes: Set[str]) -> Fit:
    return Fit.SAME_FORMAT if source.own_output == OmeZarr04Writer.output else Fit.ON_REQUEST


_SUFFIXES = (".ome.zarr", ".zarr")
register(
    Format(
        suffixes=(".zarr",),
        recognise=_recognise,
        read=read,
        outputs=(
            Output(OmeZarrWriter.output, _SUFFIXES, lambda source: OmeZarrWriter, _fit),
            Output(OmeZarr04Writer.output, _SUFFIXES, lambda source: OmeZarr04Writer, _fit_of_04),
        ),
    )
)
