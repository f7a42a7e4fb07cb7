"""Any raster that GDAL opens."""

import itertools
import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from sparsenb.geometry.tiling import Window, shape_of
from sparsenb.io.display import COLOR_TABLE, is_ramp
from sparsenb.io.formats.gdal.library import COLORS, INVERTED, TAGS, request
from sparsenb.io.formats.gdal.opening import located, opened, sidecars
from sparsenb.io.location import Location
from sparsenb.io.model import PALETTE, Family, Geo, Image, Source
from sparsenb.io.pixels import Array, Pixels, check_length
from sparsenb.io.writer import RECORD_KEY
from sparsenb.labels.bands import LAYER_TYPE, THEMATIC, declares_flags, is_number

if TYPE_CHECKING:
    from rasterio import DatasetReader

# Metadata domains that describe the storage, or that are carried over in another way.
_OWN_DOMAINS = ("IMAGE_STRUCTURE", "DERIVED_SUBDATASETS", "SUBDATASETS", "RPC")
_RGB = ["red", "green", "blue"]
_NOT_INTENSITIES = ("YCBCR", "CIELAB", "ICCLAB", "ITULAB")


def read(location: Location) -> Source:
    with opened(location, location.path) as dataset:
        title, own = f"{dataset.driver} (GDAL)", None
        if dataset.driver == "GTiff":
            is_cog = dataset.tags(ns="IMAGE_STRUCTURE").get("LAYOUT") == "COG"
            title, own = ("COG", "cog") if is_cog else ("GeoTIFF", "geotiff")
        _check_raw_length(location, dataset)
        files = _files(location, dataset) if location.is_local else _remote_files(location, dataset)
        record = dataset.tags().get(RECORD_KEY)
        parts = [part.replace(dataset.name, location.path) for part in dataset.subdatasets]
        images = [] if parts else [_image(location, location.path, dataset, "image")]
    for number, part in enumerate(parts):
        with opened(location, part) as dataset:
            images.append(_image(location, part, dataset, f"image{number}"))
    return Source(title, files, images, {}, record, own, Family.GEOSPATIAL)


def _check_raw_length(location: Location, dataset: "DatasetReader") -> None:
    """GDAL would read zeros past the end."""
    envi = dataset.tags(ns="ENVI")
    is_raw = dataset.driver in ("ENVI", "EHdr") and envi.get("file_compression", "0") == "0"
    if is_raw and "NBITS" not in dataset.tags(1, "IMAGE_STRUCTURE"):
        size = dataset.count * dataset.height * dataset.width * np.dtype(dataset.dtypes[0]).itemsize
        check_length(location, int(envi.get("header_offset", 0)) + size)


def _files(location: Location, dataset: "DatasetReader") -> list[Location]:
    """GDAL lists neither the sources of a VRT within a VRT, nor a file of which a source is one variable."""
    found, waiting = {location.real_path: location}, _named_files(dataset)
    while waiting:
        file = location.at(Path(waiting.pop()).absolute().as_posix())
        if file.real_path not in found and file.exists():
            found[file.real_path] = file
            if file.suffix == ".vrt":
                with opened(file, file.path) as inner:
                    waiting += _named_files(inner)
    return list(found.values())


def _remote_files(location: Location, dataset: "DatasetReader") -> list[Location]:
    listed = filter(None, (located(location, name) for name in dataset.files))
    return list(dict.fromkeys([location, *listed, *_unread_sidecars(location, dataset)]))


def _named_files(dataset: "DatasetReader") -> list[str]:
    names = list(dataset.files)
    if dataset.driver == "VRT":
        for source in ElementTree.parse(dataset.name).iter("SourceFilename"):
            folder = Path(dataset.name).parent if source.get("relativeToVRT") == "1" else Path()
            if variable := re.fullmatch(r'\w{2,}:"?(.+?)"?:[^:]+', source.text or ""):  # NETCDF:"sea.nc":sst
                names.append(str(folder / variable[1]))
    return names


def _image(location: Location, path: str, dataset: "DatasetReader", name: str) -> Image:
    colors = [color.name for color in dataset.colorinterp]
    if dataset.tags(ns="IMAGE_STRUCTURE").get("MINISWHITE") == "YES":
        colors[0] = "gray"  # GDAL makes up a palette for it
    table = _ramp(dataset) if colors[0] == "palette" else None
    if table is not None:
        colors[0] = "gray"
    has_one_nodata = len(set(map(str, dataset.nodatavals))) == 1
    is_scaled = set(dataset.scales) != {1} or set(dataset.offsets) != {0}
    pixels = _pixels(location, path, dataset)
    levels = [_overview(location, path, pixels, factor) for factor in dataset.overviews(1)]
    image = Image(
        name,
        pixels,
        "SYX",
        names=tuple(text or "" for text in dataset.descriptions),
        rgb=colors[:3] == _RGB,
        geo=_geo(location, dataset),
        nodata=dataset.nodata if has_one_nodata else None,
        mask=_mask(location, path, dataset, has_one_nodata),
        alpha=colors.index("alpha") if "alpha" in colors[1:] else None,
        alpha_is_ignored=all(flag.name != "alpha" for flag in dataset.mask_flag_enums[0]),
        scales=dataset.scales if is_scaled else (),
        offsets=dataset.offsets if is_scaled else (),
        units=tuple(unit or "" for unit in dataset.units),
        resolutions=1 + len(levels),
        open_levels=levels.copy,
        attributes=_describing(location, dataset),
        copied=_why_no_intensities(location, dataset, colors),
        extras=_extras(dataset, colors) | ({} if table is None else {COLOR_TABLE: table}),
    )
    if pixels.shape[0] > 1:
        return image
    mask = image.mask and image.arranged("YX", image.mask)
    planes = [image.arranged("YX", level) for level in levels]
    return replace(image, axes="YX", pixels=image.arranged("YX"), mask=mask, open_levels=planes.copy)


def _overview(location: Location, path: str, full: Pixels, factor: int) -> Pixels:
    """GDAL turns to an overview when it is asked for an area at that overview's size."""
    shape = (full.shape[0], *(-(-side // factor) for side in full.shape[1:]))

    def read_pixels(window: Window) -> Array:
        spans = zip(window[1:], full.shape[1:], shape[1:], strict=True)
        bands, area = request(
            (window[0], *(slice(w.start * n / own, w.stop * n / own) for w, n, own in spans))
        )
        with opened(location, path) as again:
            size = shape_of(window)[1:]
            return np.stack([again.read(b, window=area, out_shape=size, out_dtype=full.dtype) for b in bands])

    return replace(full, shape=shape, read=read_pixels)


def _pixels(location: Location, path: str, dataset: "DatasetReader") -> Pixels:
    dtype = np.result_type(*(kind.replace("complex_int16", "complex64") for kind in dataset.dtypes))
    is_uniform = len(set(dataset.dtypes)) == 1
    # Looking for sidecars again at every read is slow in a large folder.
    is_alone = dataset.driver == "GTiff" and len(dataset.files) == 1
    options = {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR"} if is_alone else {}

    def read_pixels(window: Window) -> Array:
        bands, area = request(window)
        with opened(location, path, **options) as again:
            if not location.is_local and path == location.path:
                _fetch_blocks(location, again, window)
            if is_uniform:
                return again.read(bands, window=area)
            return np.stack([again.read(band, window=area, out_dtype=dtype) for band in bands])

    bands_together = dataset.count if dataset.profile.get("interleave") == "pixel" else 1
    shape = (dataset.count, dataset.height, dataset.width)
    return Pixels(shape, dtype, (bands_together, *dataset.block_shapes[0]), read_pixels)


def _fetch_blocks(location: Location, dataset: "DatasetReader", window: Window) -> None:
    """GDAL would wait for a TIFF's tiles or strips one by one."""
    if dataset.driver != "GTiff":
        return
    rows, columns = (
        range(part.start // step, -(-part.stop // step))
        for part, step in zip(window[1:], dataset.block_shapes[0], strict=True)
    )
    bands = request(window)[0][: 1 if dataset.profile.get("interleave") == "pixel" else None]
    spans = [
        [
            int(dataset.get_tag_item(f"BLOCK_{what}_{column}_{row}", "TIFF", band) or 0)
            for what in ("OFFSET", "SIZE")
        ]
        for band, row, column in itertools.product(bands, rows, columns)
    ]
    location.fs.fetch(location.path, [(start, start + size) for start, size in spans if size])


def _mask(location: Location, path: str, dataset: "DatasetReader", has_one_nodata: bool) -> Pixels | None:
    """GDAL's mask, where it says more than one nodata value or an alpha band does."""
    flags = [{flag.name for flag in band} for band in dataset.mask_flag_enums]
    is_shared = all("per_dataset" in band and "alpha" not in band for band in flags)
    has_band_masks = not all(flags)
    if has_one_nodata and not (is_shared or has_band_masks):
        return None

    def read_mask(window: Window) -> Array:
        bands, area = request(window)
        with opened(location, path) as again:
            return again.read_masks(bands, window=area) == 0

    shape = (1 if is_shared else dataset.count, dataset.height, dataset.width)
    return Pixels(shape, np.dtype(bool), (1, *dataset.block_shapes[0]), read_mask)


def _describing(location: Location, dataset: "DatasetReader") -> dict[str, Any]:
    """What each band's tags say about being classes, or light of some wavelength."""
    tags = [dataset.tags(band) | dataset.tags(band, "IMAGERY") for band in dataset.indexes]
    has_names = "class_names" in dataset.tags(ns="ENVI") or _has_category_names(location, dataset)
    kinds = [
        THEMATIC if has_names or declares_flags(own) or own.get(LAYER_TYPE) == THEMATIC else ""
        for own in tags
    ]
    texts = [own.get("wavelength") or own.get("CENTRAL_WAVELENGTH_UM", "") for own in tags]
    wavelengths = [float(text) if is_number(text) else 0.0 for text in texts]
    found: dict[str, list] = {LAYER_TYPE: kinds, "wavelength": wavelengths}
    return {key: values if len(values) > 1 else values[0] for key, values in found.items() if any(values)}


def _has_category_names(location: Location, dataset: "DatasetReader") -> bool:
    """rasterio does not give them. GDAL keeps them beside a file of one band."""
    beside = location.at(f"{location.path}.aux.xml")
    return dataset.count == 1 and beside.is_offered() and b"<CategoryNames>" in beside.read_bytes()


def _ramp(dataset: "DatasetReader") -> Array | None:
    """The colour table, if it only tints intensities."""
    table = np.array(list(dataset.colormap(1).values())).T[:3]
    return table[:, :: table.shape[1] // 256].astype(np.uint8) if is_ramp(table) else None


def _why_no_intensities(location: Location, dataset: "DatasetReader", colors: list[str]) -> str | None:
    if "palette" in colors:
        return PALETTE
    if dataset.driver == "GTiff" and dataset.count >= 3 and colors[:3] != _RGB:
        # GDAL turns these into RGB only from 8 bits, and does not say what they are otherwise.
        with location.open() as file, tifffile.TiffFile(file) as tiff:
            space = getattr(tiff.pages.first.photometric, "name", None)
        if space in _NOT_INTENSITIES:
            return f"an image in {space} colours, which must be saved as RGB first"
    return None


def _unread_sidecars(location: Location, dataset: "DatasetReader") -> list[Location]:
    """GDAL reads no lines of text through rasterio's opener, which tells it that a file ends at its start."""
    if location.is_local or not dataset.transform.is_identity:
        return []
    return [file for file in sidecars(location) if file.suffix.endswith(("w", ".wld", ".tab", ".txt"))]


def _geo(location: Location, dataset: "DatasetReader") -> Geo | None:
    from affine import loadsw

    transform = dataset.transform
    for file in _unread_sidecars(location, dataset)[:1]:
        if file.suffix in (".tab", ".txt"):
            file.local_path("MapInfo and RPC text")
        transform = loadsw(file.read_bytes().decode("utf-8-sig").replace(",", "."))
    points, points_crs = dataset.gcps
    crs = dataset.crs or points_crs
    geo = Geo(
        crs=crs.to_wkt(version="WKT2_2019") if crs else None,
        transform=None if transform.is_identity else transform.to_gdal(),
        gcps=tuple((point.row, point.col, point.x, point.y, point.z or 0.0) for point in points),
        rpcs=dataset.tags(ns="RPC") or None,
    )
    return None if geo == Geo() else geo


def _is_document(domain: str | None) -> bool:
    """Whether a domain is one that cannot be written as tags."""
    return domain == "IMD" or (domain or "").startswith("xml:")


def _extras(dataset: "DatasetReader", colors: list[str]) -> dict[str, Any]:
    """Tags by (band, domain), without the statistics, which no longer hold."""
    tags = {
        (band, domain): kept
        for band in range(dataset.count + 1)
        for domain in (None, *dataset.tag_namespaces(band))
        if domain not in _OWN_DOMAINS and not _is_document(domain)
        if (kept := {k: v for k, v in dataset.tags(band, domain).items() if not k.startswith("STATISTICS_")})
    }
    extras: dict[str, Any] = {} if tags in ({}, {(0, None): {"AREA_OR_POINT": "Area"}}) else {TAGS: tags}
    extras |= {f"{domain} metadata": None for domain in dataset.tag_namespaces() if _is_document(domain)}
    if colors[:3] != _RGB and not set(colors) <= {"gray", "undefined", "alpha"}:
        extras[COLORS] = colors
    storage = dataset.tags(ns="IMAGE_STRUCTURE")
    if storage.get("MINISWHITE") == "YES":
        extras[INVERTED] = True
    if storage.get("SOURCE_COLOR_SPACE", "YCbCr") != "YCbCr":  # that is only how JPEG stores RGB
        extras[f"{storage['SOURCE_COLOR_SPACE']} colours, which become RGB"] = None
    return extras
