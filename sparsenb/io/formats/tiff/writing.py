"""Writing plain, ImageJ and OME TIFF.

Pixels are not compressed: denoised floats shrink little, and one writer would be slower than the tasks.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import tifffile

from sparsenb.geometry.tiling import tiles
from sparsenb.io import ome_xml
from sparsenb.io.display import COLOR_TABLE, ORIENTATION
from sparsenb.io.formats.tiff.imagej import IMAGEJ, RECORD_PREFIX
from sparsenb.io.formats.tiff.series import COLOR_MODEL, NODATA_TAG, PREMULTIPLIED, PROPERTIES, TAGS
from sparsenb.io.model import Feature, Image
from sparsenb.io.pixels import Array, Pixels
from sparsenb.io.units import size_in, symbol
from sparsenb.io.writer import RECORD_KEY, Pyramid, Writer, resolutions_down_to, write_raw
from sparsenb.version import __version__

_CALIBRATION = (
    Feature.AXES,
    Feature.PIXEL_SIZE,
    Feature.STACK_SPACING,
    Feature.NAMES,
    Feature.COLORS,
    Feature.NODATA,
    TAGS,
    ORIENTATION,
)
_TILE = 512
_CLASSIC_LIMIT = 2**32 - 2**28


class TiffWriter(Writer):
    title = "TIFF"
    holds: ClassVar[tuple[str, ...]] = (
        *(Feature.AXES, Feature.PIXEL_SIZE, Feature.NODATA, Feature.ALPHA, Feature.PYRAMID),
        *(TAGS, ORIENTATION, PROPERTIES, COLOR_MODEL, PREMULTIPLIED),
    )
    holds_several = True
    world_files = (".tfw", ".tifw")

    def resolutions(self, image: Image) -> int:
        return (
            max(resolutions_down_to(_TILE, image), image.resolutions)
            if image.resolutions > 1 and self.keeps(Feature.PYRAMID)
            else 1
        )

    def layout(self, image: Image) -> tuple[str, str]:
        """The image's axes in the order to store them, and their letters in the file."""
        samples = "SYX" if image.axes.endswith("SYX") else "YXS"
        order = re.sub("[YXS]", "", image.axes) + (samples if "S" in image.axes else "YX")
        return order, order

    def describe(self, images: list[Image], index: int, record: str) -> dict[str, Any]:
        """Arguments of tifffile's `write` that hold the metadata."""
        image = images[index]
        return {"metadata": image.extras.get(PROPERTIES, {}) | {"axes": image.axes, RECORD_KEY: record}}

    def open(self, size: int) -> tifffile.TiffWriter:
        return tifffile.TiffWriter(self.path, bigtiff=size > _CLASSIC_LIMIT, ome=False)

    def bytes_to_finish(self) -> int:
        tiled = [image for image in self.source.images if self.resolutions(image) > 1]
        tile_bytes = [_TILE**2 * image.size("S") * image.dtype.itemsize for image in tiled]
        return super().bytes_to_finish() + 3 * max(tile_bytes, default=0)

    def stored(self, image: Image) -> Image:
        order, letters = self.layout(image)
        return replace(image, pixels=image.arranged(order), axes=letters)

    def finish(self, results: list[Pyramid], record: str) -> None:
        pyramids = [
            [self.stored(replace(image, pixels=level)) for level in levels]
            for image, levels in zip(self.source.images, results, strict=True)
        ]
        images = [levels[0] for levels in pyramids]
        to_fill = []
        with self.open(sum(_size_on_disk(level, len(p) > 1) for p in pyramids for level in p)) as tiff:
            for index, (image, *smaller) in enumerate(pyramids):
                options = self._page_options(image) | self.describe(images, index, record)
                if not smaller:
                    rows = max(1, 2**20 // (image.size("X") * image.size("S") * image.dtype.itemsize))
                    place = tiff.write(shape=image.shape, rowsperstrip=rows, returnoffset=True, **options)
                    assert place is not None
                    to_fill.append((place[0], image.pixels))
                    continue
                tiff.write(
                    _tiles(image), shape=image.shape, tile=(_TILE, _TILE), subifds=len(smaller), **options
                )
                for level in smaller:
                    options = _sample_options(level) | {"subfiletype": 1, "metadata": None}
                    tiff.write(_tiles(level), shape=level.shape, tile=(_TILE, _TILE), **options)
        for offset, pixels in to_fill:
            write_raw(self.path, offset, pixels)

    def _page_options(self, image: Image) -> dict[str, Any]:
        options = _sample_options(image)
        options["software"] = f"sparsenb {__version__}"
        options["extratags"] = list(image.extras.get(TAGS, ()))
        if ORIENTATION in image.extras:
            options["extratags"].append(("Orientation", "H", 1, image.extras[ORIENTATION], True))
        if image.nodata is not None:
            options["extratags"].append((NODATA_TAG, "s", 0, repr(float(image.nodata)), True))
        if COLOR_MODEL in image.extras and self.keeps(COLOR_MODEL):
            options["photometric"] = image.extras[COLOR_MODEL]
            if options["photometric"] == tifffile.PHOTOMETRIC.SEPARATED:
                options["extrasamples"] = options["extrasamples"][3:]
        x, y = image.spacing.get("X"), image.spacing.get("Y")
        if x and y:
            unit = "inch" if x.unit == "inch" else "centimeter"
            sizes = [abs(size_in(step, unit) or step.size) for step in (x, y)]
            if min(sizes) > 2**-31:  # the tags hold a ratio of 32-bit integers
                options["resolution"] = (1 / sizes[0], 1 / sizes[1])
                options["resolutionunit"] = unit if size_in(x, unit) else "none"
        return options


class ImageJWriter(TiffWriter):
    title = "ImageJ TIFF"
    holds = (*_CALIBRATION, IMAGEJ, COLOR_TABLE)
    holds_several = False
    dtypes = ("uint8", "uint16", "int16", "float32")

    def check(self, image: Image) -> None:
        self.require_axes(image, self.layout(image)[0])

    def keeps(self, feature: str) -> bool:
        return (
            IMAGEJ in self.source.images[0].extras if feature == Feature.SCALING else super().keeps(feature)
        )

    def layout(self, image: Image) -> tuple[str, str]:
        # It calls any other stack slices, and has no RGB of floats, so colours become channels.
        slices = next((a for a in "Z" + image.axes if a not in "TCSYX" and image.size(a) > 1), "Z")
        if image.rgb and image.dtype == np.uint8 and image.size("S") == 3:
            return f"T{slices}CYXS", "TZCYXS"
        return f"T{slices}{'S' if image.size('S') > 1 else 'C'}YX", "TZCYX"

    def open(self, size: int) -> tifffile.TiffWriter:
        return tifffile.TiffWriter(self.path, imagej=True)

    def describe(self, images: list[Image], index: int, record: str) -> dict[str, Any]:
        image = images[index]
        structure = ("ImageJ", "images", "channels", "slices", "frames", "hyperstack", "order")
        fields = {key: value for key, value in image.extras.get(IMAGEJ, {}).items() if key not in structure}
        if IMAGEJ not in image.extras:
            fields |= _imagej_calibration(image)
        if image.names and "Labels" not in fields:
            fields["Labels"] = list(image.names) * (image.size("T") * image.size("Z"))
        colors = ("FF0000", "00FF00", "0000FF") if image.rgb and "S" not in image.axes else image.colors
        if COLOR_TABLE in image.extras:
            fields.setdefault("LUTs", [image.extras[COLOR_TABLE]] * image.size("C"))
        if len(colors) == image.size("C") and "LUTs" not in fields:
            ramps = [np.outer(list(bytes.fromhex(color)), np.arange(256)) // 255 for color in colors]
            fields |= {"LUTs": [ramp.astype(np.uint8) for ramp in ramps], "mode": "composite"}
        fields["Info"] = f"{fields.get('Info', '')}\n{RECORD_PREFIX}{record}".lstrip("\n")
        # The description is ASCII, and ImageJ reads Java's escapes in it.
        escaped = {
            k: _java_escaped(v) if k[0].islower() and isinstance(v, str) else v for k, v in fields.items()
        }
        options: dict[str, Any] = {"metadata": escaped | {"axes": image.axes}}
        # Past 4 GB, ImageJ's convention is one directory and all planes in a row after it.
        options["truncate"] = image.pixels.nbytes > _CLASSIC_LIMIT
        if "unit" in fields and {"X", "Y"} <= image.spacing.keys():
            options["resolution"] = tuple(1 / abs(image.spacing[letter].size) for letter in "XY")
            options["resolutionunit"] = "none"
        return options


class OmeTiffWriter(TiffWriter):
    title = "OME-TIFF"
    holds = (*_CALIBRATION, Feature.ALPHA, Feature.PYRAMID, PREMULTIPLIED)
    dtypes = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "float32", "float64")

    def check(self, image: Image) -> None:
        ome_xml.document(replace(self.source, images=[self.stored(image)], extras={}), "")

    def keeps(self, feature: str) -> bool:
        if feature == ome_xml.DOCUMENT:
            return ome_xml.can_reuse(self.source)
        if feature in (Feature.PIXEL_SIZE, Feature.STACK_SPACING):
            letters = "YX" if feature == Feature.PIXEL_SIZE else "ZT"
            steps = [
                step for image in self.source.images for a, step in image.spacing.items() if a in letters
            ]
            return all(symbol(step.unit) for step in steps)
        return super().keeps(feature)

    def layout(self, image: Image) -> tuple[str, str]:
        # Viewers show samples as colours, so spectral bands become channels where there are none.
        samples = (
            image.rgb
            or image.alpha is not None
            or "C" in image.axes
            or ome_xml.DOCUMENT in self.source.extras
        )
        if samples or "S" not in image.axes:
            return super().layout(image)
        order = re.sub("[YX]", "", image.axes) + "YX"
        return order, order.replace("S", "C")

    def describe(self, images: list[Image], index: int, record: str) -> dict[str, Any]:
        xml = None if index else ome_xml.document(replace(self.source, images=images), record)
        return {"metadata": None, "description": xml}


def _sample_options(image: Image) -> dict[str, Any]:
    samples = image.size("S")
    colors = 3 if image.rgb and samples >= 3 else 1
    options = {"dtype": image.dtype, "photometric": "rgb" if colors == 3 else "minisblack"}
    if samples == 1:
        return options
    alpha = "assocalpha" if PREMULTIPLIED in image.extras else "unassalpha"
    return options | {
        "planarconfig": "contig" if image.axes.endswith("S") else "separate",
        "extrasamples": [alpha if at == image.alpha else "unspecified" for at in range(colors, samples)],
    }


def _size_on_disk(image: Image, tiled: bool) -> int:
    padding = math.prod(-(-image.size(a) // _TILE) * _TILE / image.size(a) for a in "YX") if tiled else 1
    return int(image.pixels.nbytes * padding) + 512 * ome_xml.stored_shape(image)[0]


def _tiles(image: Image) -> Iterator[Array]:
    pixels: Pixels = image.pixels
    first = image.axes.index("Y")
    for window in tiles(pixels.shape, (*[1] * first, _TILE, _TILE, *pixels.shape[first + 2 :])):
        yield pixels.read(window)[(0,) * first]


def _imagej_calibration(image: Image) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    keys = {"X": ("", "unit"), "Y": ("", "yunit"), "Z": ("spacing", "zunit"), "T": ("finterval", "tunit")}
    for letter, (size_key, unit_key) in keys.items():
        if step := image.spacing.get(letter):
            fields |= {size_key: abs(step.size)} if size_key else {}
            fields[unit_key] = {"µm": "um", "s": "sec"}.get(
                short := symbol(step.unit) or step.unit or "pixel", short
            )
    return fields


def _java_escaped(text: str) -> str:
    if tifffile.imagej_description((1, 1), unit="µ").isascii():  # newer releases escape it themselves
        return text
    return re.sub("[^ -~]", lambda found: f"\\u{ord(found[0]):04X}", text)
