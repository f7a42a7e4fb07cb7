"""GeoTIFF, COG and whatever else GDAL reads, through rasterio."""

from collections.abc import Iterator, Set
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import tifffile

from sparsenb.errors import InputError, SparsenbError, require
from sparsenb.geometry.tiling import Window, shape_of, tiles
from sparsenb.io.formats import pictures, tiff
from sparsenb.io.formats.tiff.reading import is_georeferenced
from sparsenb.io.location import Location
from sparsenb.io.logs import ignoring
from sparsenb.io.model import PALETTE, Family, Feature, Geo, Image, Source
from sparsenb.io.pixels import Array, Pixels, check_length
from sparsenb.io.registry import Fit, Format, Match, Output, Probe, register
from sparsenb.io.writer import RECORD_KEY, Pyramid, Writer, resolutions_down_to

_TAGS = "GDAL metadata"
_COLORS = "colour interpretation"
_BLOCK = 512
_CACHE_BYTES = 2**27
# Metadata domains that describe the storage, or that are carried over in another way.
_OWN_DOMAINS = ("IMAGE_STRUCTURE", "DERIVED_SUBDATASETS", "SUBDATASETS", "RPC")
_SIDECARS = (".tfw", ".tifw", ".pgw", ".jgw", ".wld", ".rpb", ".RPB", "_rpc.txt", "_RPC.TXT")


def _rasterio() -> ModuleType:
    return require("rasterio", extra="geo", purpose="GeoTIFF, or any other format of GDAL's,")


@contextmanager
def _environment(**options: bool) -> Iterator[ModuleType]:
    rasterio = _rasterio()
    with (
        ignoring(rasterio.errors.NotGeoreferencedWarning),
        rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES, **options),
    ):
        yield rasterio


def has_sidecar(location: Location) -> bool:
    """Whether a file beside this one may georeference or mask it."""
    if not location.is_local:
        return False
    path = Path(location.path)
    names = [path.stem + ending for ending in _SIDECARS] + [f"{path.name}.aux.xml", f"{path.name}.msk"]
    return any(path.with_name(name).exists() for name in names)


@contextmanager
def _opened(location: Location, name: str) -> Iterator[Any]:
    """Datasets are not thread-safe, so every read opens its own. That also frees GDAL's cache."""
    options = {} if location.is_local else {"opener": location.fs}
    with _environment() as rasterio, rasterio.open(name, **options) as dataset:
        yield dataset


def read(location: Location) -> Source:
    with _opened(location, location.path) as dataset:
        files = [location.at(path) for path in dataset.files[1:] if location.is_local and Path(path).exists()]
        is_cog = dataset.tags(ns="IMAGE_STRUCTURE").get("LAYOUT") == "COG"
        own = "cog" if is_cog else "geotiff" if dataset.driver == "GTiff" else None
        kind = "COG" if is_cog else "GeoTIFF" if dataset.driver == "GTiff" else f"{dataset.driver} (GDAL)"
        envi = dataset.tags(ns="ENVI")
        if dataset.driver in ("ENVI", "EHdr") and envi.get("file_compression", "0") == "0":
            # GDAL would read zeros past the end.
            size = dataset.count * dataset.height * dataset.width * np.dtype(dataset.dtypes[0]).itemsize
            packed = "NBITS" in dataset.tags(1, "IMAGE_STRUCTURE")
            check_length(location, 0 if packed else int(envi.get("header_offset", 0)) + size)
        record, parts = dataset.tags().get(RECORD_KEY), dataset.subdatasets
    images = [_image(location, part, f"image{number}") for number, part in enumerate(parts)]
    return Source(
        kind,
        [location, *files],
        images or [_image(location, location.path, "image")],
        {},
        record,
        own,
        Family.GEOSPATIAL,
    )


def _image(location: Location, path: str, name: str) -> Image:
    with _opened(location, path) as dataset:
        dtype = np.result_type(*(kind.replace("complex_int16", "complex64") for kind in dataset.dtypes))
        shape = (dataset.count, dataset.height, dataset.width)
        chunks = (
            dataset.count if dataset.profile.get("interleave") == "pixel" else 1,
            *dataset.block_shapes[0],
        )
        uniform = len(set(dataset.dtypes)) == 1

        def read_pixels(window: Window) -> Array:
            bands, area = _request(window)
            with _opened(location, path) as opened:
                if uniform:
                    return opened.read(bands, window=area)
                return np.stack([opened.read(band, window=area, out_dtype=dtype) for band in bands])

        def read_mask(window: Window) -> Array:
            bands, area = _request(window)
            with _opened(location, path) as opened:
                return opened.read_masks(bands, window=area) == 0

        flags = {flag.name for band in dataset.mask_flag_enums for flag in band}
        one_nodata = len(set(map(str, dataset.nodatavals))) == 1
        shared_mask = "per_dataset" in flags and "alpha" not in flags
        mask = Pixels(
            (1 if shared_mask else shape[0], *shape[1:]), np.dtype(bool), (1, *chunks[1:]), read_mask
        )
        colors = [color.name for color in dataset.colorinterp]
        scaled = set(dataset.scales) != {1} or set(dataset.offsets) != {0}
        image = Image(
            name,
            Pixels(shape, dtype, chunks, read_pixels),
            "SYX",
            names=tuple(text or "" for text in dataset.descriptions),
            rgb=colors[:3] == ["red", "green", "blue"],
            geo=_geo(dataset),
            nodata=dataset.nodata if one_nodata else None,
            mask=mask if shared_mask or not one_nodata else None,
            alpha=colors.index("alpha") if "alpha" in colors else None,
            scales=dataset.scales if scaled else (),
            offsets=dataset.offsets if scaled else (),
            units=tuple(unit or "" for unit in dataset.units),
            resolutions=1 + len(dataset.overviews(1)),
            copied=PALETTE if colors == ["palette"] else None,
            extras=_extras(dataset, colors),
        )
    if shape[0] > 1:
        return image
    return replace(
        image, axes="YX", pixels=image.arranged("YX"), mask=image.mask and image.arranged("YX", image.mask)
    )


def _request(window: Window) -> tuple[list[int], tuple[tuple[int, int], ...]]:
    return list(range(window[0].start + 1, window[0].stop + 1)), tuple((w.start, w.stop) for w in window[1:])


def _geo(dataset: Any) -> Geo | None:
    points, points_crs = dataset.gcps
    crs = dataset.crs or points_crs
    geo = Geo(
        crs=crs.to_wkt(version="WKT2_2019") if crs else None,
        transform=None if dataset.transform.is_identity else dataset.transform.to_gdal(),
        gcps=tuple((point.row, point.col, point.x, point.y, point.z or 0.0) for point in points),
        rpcs=dataset.tags(ns="RPC") or None,
    )
    return None if geo == Geo() else geo


def _is_document(domain: str | None) -> bool:
    """Whether a domain is one that cannot be written as tags."""
    return domain == "IMD" or (domain or "").startswith("xml:")


def _extras(dataset: Any, colors: list[str]) -> dict[str, Any]:
    """Tags by (band, domain), without the statistics, which no longer hold."""
    tags = {
        (band, domain): kept
        for band in range(dataset.count + 1)
        for domain in (None, *dataset.tag_namespaces(band))
        if domain not in _OWN_DOMAINS and not _is_document(domain)
        if (kept := {k: v for k, v in dataset.tags(band, domain).items() if not k.startswith("STATISTICS_")})
    }
    extras: dict[str, Any] = {} if tags in ({}, {(0, None): {"AREA_OR_POINT": "Area"}}) else {_TAGS: tags}
    extras |= {f"{domain} metadata": None for domain in dataset.tag_namespaces() if _is_document(domain)}
    usual = colors[:3] == ["red", "green", "blue"] or set(colors) <= {"gray", "undefined", "alpha"}
    return extras | ({} if usual else {_COLORS: colors})


class GeoTiffWriter(Writer):
    title = "GeoTIFF"
    holds = (
        *(Feature.NAMES, Feature.GEO, Feature.GCPS, Feature.RPCS, Feature.NODATA, Feature.ALPHA),
        *(Feature.SCALING, Feature.UNITS, Feature.PYRAMID, _TAGS, _COLORS),
    )
    dtypes = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "float32", "float64")
    sidecars = (".aux.xml", ".ovr", ".msk")

    def check(self, image: Image) -> None:
        _rasterio()
        self.require_axes(image, self._layout(image))

    def keeps(self, feature: str) -> bool:
        image = self.source.images[0]
        if feature == Feature.GCPS:  # a GeoTIFF has these or a transform
            return not (image.geo and image.geo.transform)
        if feature == Feature.MASK:
            return image.mask is not None and image.arranged(self._layout(image), image.mask).shape[0] == 1
        return super().keeps(feature)

    @staticmethod
    def _layout(image: Image) -> str:
        return next((a for a in image.axes if a not in "YX" and image.size(a) > 1), "S") + "YX"

    def finish(self, results: list[Pyramid], record: str) -> None:
        image = self.only_image(results)
        with _environment(GDAL_TIFF_INTERNAL_MASK=True):
            self.write(image, record)

    def write(self, image: Image, record: str) -> None:
        overviews = resolutions_down_to(_BLOCK, image) if image.resolutions > 1 else 1
        self.write_tiled(
            self.path, image, record, max(overviews, image.resolutions), **_compression(image), zlevel=1
        )

    def write_tiled(self, path: Path, image: Image, record: str, levels: int, **options: Any) -> None:
        rasterio, layout = _rasterio(), self._layout(image)
        pixels = image.arranged(layout)
        count, height, width = pixels.shape
        options |= {"tiled": True, "blockxsize": _BLOCK, "blockysize": _BLOCK, "bigtiff": "if_safer"}
        options |= {"photometric": "rgb" if image.rgb else "minisblack", "nodata": image.nodata}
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
                bands, area = _request(window)
                dataset.write(pixels.read(window), bands, window=area)
            # GDAL takes alpha as a mask only for 8 and 16 bits.
            if self.keeps(Feature.MASK) or (
                image.alpha is not None and image.dtype.name not in ("uint8", "uint16")
            ):
                for window in tiles((1, height, width), (1, *block[1:])):
                    dataset.write_mask(self._valid(image, window), window=_request(window)[1])
            if levels > 1:
                factors = [2**level for level in range(1, levels)]
                dataset.build_overviews(factors, rasterio.enums.Resampling[_resampling(image)])

    def _valid(self, image: Image, window: Window) -> Array:
        layout = self._layout(image)
        valid = np.ones(shape_of(window), bool)
        if self.keeps(Feature.MASK):
            valid &= ~image.arranged(layout, image.mask).read(window)
        if image.alpha is not None:
            valid &= image.arranged(layout).read((slice(image.alpha, image.alpha + 1), *window[1:])) != 0
        return valid[0]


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
    path.unlink(missing_ok=True)  # rasterio would try to open what an interrupted run left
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


def _compression(image: Image) -> dict[str, Any]:
    return {
        "compress": "deflate",
        "predictor": 3 if image.dtype.kind == "f" else 2,
        "num_threads": "all_cpus",
    }


def _resampling(image: Image) -> str:
    return "nearest" if image.has_classes else "average"


def _describe(dataset: Any, image: Image, record: str) -> None:
    rasterio, geo = _rasterio(), image.geo or Geo()
    for (band, domain), tags in image.extras.get(_TAGS, {}).items():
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
    colors = list(image.extras.get(_COLORS) or (color.name for color in dataset.colorinterp))
    colors = [
        "alpha" if at == image.alpha else c.replace("alpha", "undefined") for at, c in enumerate(colors)
    ]
    dataset.colorinterp = [rasterio.enums.ColorInterp[color] for color in colors]


def _recognise(probe: Probe) -> Match:
    location, head = probe
    if head.startswith(tiff.SIGNATURES):
        return Match.CONVENTION if is_georeferenced(location, has_sidecar(location)) else Match.NONE
    if head.startswith((pictures.PNG_SIGNATURE, pictures.JPEG_SIGNATURE)) and has_sidecar(location):
        return Match.CONVENTION
    return Match.LAST_RESORT


def _geotiff_fit(source: Source, dtypes: Set[str]) -> Fit:
    is_placed = source.family is Family.GEOSPATIAL or any(image.geo for image in source.images)
    return Fit.KEEPS_PLACE if is_placed and source.own_output != "cog" else Fit.ON_REQUEST


def _cog_fit(source: Source, dtypes: Set[str]) -> Fit:
    return Fit.KEEPS_PLACE if source.own_output == "cog" else Fit.ON_REQUEST


register(
    Format(
        suffixes=(*tiff.SUFFIXES, ".jp2"),
        recognise=_recognise,
        read=read,
        outputs=(
            Output("geotiff", tiff.SUFFIXES, lambda source: GeoTiffWriter, _geotiff_fit),
            Output("cog", (*tiff.SUFFIXES, ".cog.tif", ".cog.tiff"), lambda source: CogWriter, _cog_fit),
        ),
    )
)
