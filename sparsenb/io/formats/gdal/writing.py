"""GeoTIFF and COG."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import tifffile

from sparsenb.errors import InputError, SparsenbError, require
from sparsenb.geometry.tiling import Window, tiles
from sparsenb.io.formats.gdal.library import (
    CACHE_BYTES,
    COLORS,
    INVERTED,
    TAGS,
    environment,
    library,
    request,
)
from sparsenb.io.model import UNKNOWN_CRS, Family, Feature, Geo, Image
from sparsenb.io.pixels import Array
from sparsenb.io.writer import RECORD_KEY, Pyramid, Writer, resolutions_down_to
from sparsenb.support import allocation

if TYPE_CHECKING:
    from rasterio.io import DatasetWriter

_BLOCK = 512
_CMYK = ["cyan", "magenta", "yellow", "black"]

Options = dict[str, object]


class GeoTiffWriter(Writer):
    title = "GeoTIFF"
    holds = (
        *(Feature.NAMES, Feature.GEO, Feature.GCPS, Feature.RPCS, Feature.NODATA, Feature.ALPHA),
        *(Feature.SCALING, Feature.UNITS, Feature.PYRAMID, TAGS, COLORS, INVERTED),
    )
    dtypes = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float32", "float64")

    def check(self, image: Image) -> None:
        library()
        self.require_axes(image, self._layout(image))
        if image.geo and image.geo.crs == UNKNOWN_CRS:
            raise InputError(
                f"{self.source.name} has {UNKNOWN_CRS}, so a GeoTIFF could not say where it lies"
            )

    def keeps(self, feature: str) -> bool:
        image = self.source.images[0]
        if feature == Feature.GCPS:  # a GeoTIFF has these or a transform
            return not (image.geo and image.geo.transform)
        if feature == Feature.MASK and self._shares_mask(image):
            return True
        if feature in (Feature.MASK, Feature.VALIDITY):
            return image.with_one_marker() is not None
        return super().keeps(feature)

    def _shares_mask(self, image: Image) -> bool:
        """A GeoTIFF has room for one mask, for all bands."""
        return image.mask is not None and image.arranged(self._layout(image), image.mask).shape[0] == 1

    def _as_gdal_marks(self, image: Image) -> Image:
        """With nodata in the missing pixels that GDAL would not see as such, as NaN beside a nodata value."""
        has_band_masks = image.mask is not None and not self._shares_mask(image)
        is_foreign = self.source.family is not Family.GEOSPATIAL
        marks_values = image.nodata is not None or image.validity.needs_mask
        if not (has_band_masks or (is_foreign and marks_values)):
            return image
        marked = replace(image, alpha=None).with_one_marker()
        return image if marked is None else replace(marked, alpha=image.alpha)

    @staticmethod
    def _layout(image: Image) -> str:
        return next((a for a in image.axes if a not in "YX" and image.size(a) > 1), "S") + "YX"

    def bytes_to_finish(self) -> int:
        return super().bytes_to_finish() + CACHE_BYTES

    def finish(self, results: list[Pyramid], record: str) -> None:
        image = self._as_gdal_marks(self.only_image(results))
        with environment(GDAL_TIFF_INTERNAL_MASK=True):
            self.write(image, record)

    def write(self, image: Image, record: str) -> None:
        overviews = resolutions_down_to(_BLOCK, image) if image.resolutions > 1 else 1
        self.write_tiled(
            self.path, image, record, max(overviews, image.resolutions), **_compression(image), zlevel=1
        )

    def write_tiled(self, path: Path, image: Image, record: str, levels: int, **options: object) -> None:
        rasterio, layout = library(), self._layout(image)
        pixels = image.arranged(layout)
        count, height, width = pixels.shape
        options |= {"tiled": True, "blockxsize": _BLOCK, "blockysize": _BLOCK, "bigtiff": "if_safer"}
        options |= {"photometric": _photometric(image), "nodata": image.nodata}
        options["interleave"] = "pixel" if count <= 4 else "band"
        options |= {
            "driver": "GTiff",
            "width": width,
            "height": height,
            "count": count,
            "dtype": pixels.dtype,
        }
        with _writing(path), rasterio.open(path, "w", **options) as dataset:
            _describe(dataset, image, record)
            block = pixels.block_shape(unit=(count if count <= 4 else 1, _BLOCK, _BLOCK))
            for window in tiles(pixels.shape, block):
                bands, area = request(window)
                dataset.write(pixels.read(window), bands, window=area)
            # GDAL takes alpha as a mask only for 8 and 16 bits.
            loses_alpha = image.alpha is not None and image.dtype.name not in ("uint8", "uint16")
            if self._shares_mask(image) or (loses_alpha and not image.alpha_is_ignored):
                for window in tiles((1, height, width), (1, *block[1:])):
                    dataset.write_mask(self._valid(image, window), window=request(window)[1])
            if levels > 1:
                factors = [2**level for level in range(1, levels)]
                dataset.build_overviews(factors, rasterio.enums.Resampling[_resampling(image)])

    def _valid(self, image: Image, window: Window) -> Array:
        layout = self._layout(image)
        if self._shares_mask(image):
            return ~image.arranged(layout, image.mask).read(window)[0]
        assert image.alpha is not None
        return image.arranged(layout).read((slice(image.alpha, image.alpha + 1), *window[1:]))[0] != 0


class CogWriter(GeoTiffWriter):
    title = "COG"

    def write(self, image: Image, record: str) -> None:
        plain = self.path.with_name(f"plain-{self.path.name}")
        self.write_tiled(plain, image, record, max(resolutions_down_to(_BLOCK, image), image.resolutions))
        options = _compression(image) | {"predictor": "yes", "level": 1, "bigtiff": "if_safer"}
        copy = require("rasterio.shutil", extra="geo", purpose="COG").copy
        with _writing(self.path):
            copy(plain, self.path, driver="COG", **options)
        plain.unlink()


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    """GDAL does not say why a write failed, nor that it did if the file was being closed."""
    advice = "if the disk is full, make room and run the same command again"
    try:
        yield
        with tifffile.TiffFile(path) as file:
            ends = [np.add(page.dataoffsets, page.databytecounts) for page in file.pages]
            if not ends or not all(end.all() and end.max() <= file.filehandle.size for end in ends):
                raise OSError("the file is incomplete")
    except SparsenbError:
        raise
    except Exception as error:  # GDAL's errors have no public base class
        raise SparsenbError(
            f"GDAL could not write {path.name} ({error.__cause__ or error}): {advice}"
        ) from error


def _photometric(image: Image) -> str:
    if image.extras.get(COLORS) == _CMYK:
        return "cmyk"
    return "rgb" if image.rgb else "miniswhite" if INVERTED in image.extras else "minisblack"


def _compression(image: Image) -> Options:
    return {
        "compress": "deflate",
        "predictor": 3 if image.dtype.kind == "f" else 2,
        "num_threads": allocation.cpu_count(),
    }


def _resampling(image: Image) -> str:
    return "nearest" if image.has_classes else "average"


def _describe(dataset: "DatasetWriter", image: Image, record: str) -> None:
    rasterio, geo = library(), image.geo or Geo()
    for (band, domain), tags in image.extras.get(TAGS, {}).items():
        dataset.update_tags(band, domain, **{k: v for k, v in tags.items() if k not in ("bidx", "ns")})
    dataset.update_tags(**{RECORD_KEY: record})
    try:
        crs = rasterio.CRS.from_user_input(geo.crs) if geo.crs else rasterio.CRS()
    except rasterio.errors.CRSError as error:
        raise InputError(f"GDAL does not understand the input's CRS: {error}") from error
    if geo.gcps and not geo.transform:
        dataset.gcps = ([rasterio.control.GroundControlPoint(*point) for point in geo.gcps], crs)
    elif crs:
        dataset.crs = crs
    if geo.transform:
        dataset.transform = rasterio.Affine.from_gdal(*geo.transform)
    if geo.rpcs:
        dataset.update_tags(ns="RPC", **geo.rpcs)
    fields = {
        "descriptions": image.names,
        "scales": image.scales,
        "offsets": image.offsets,
        "units": image.units,
    }
    for name, values in fields.items():
        if any(values):
            setattr(dataset, name, values * (dataset.count // len(values)))
    colors = list(image.extras.get(COLORS) or (color.name for color in dataset.colorinterp))
    colors = [
        "alpha" if at == image.alpha else c.replace("alpha", "undefined") for at, c in enumerate(colors)
    ]
    dataset.colorinterp = [rasterio.enums.ColorInterp[color] for color in colors]
