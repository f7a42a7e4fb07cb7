"""Reading TIFF: plain, ImageJ, OME, and the kinds that microscopes and slide scanners write."""

import re
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from sparsenb.errors import InputError
from sparsenb.io import ome_xml
from sparsenb.io.formats.tiff.pixels import check_pages, file_of, series_pixels
from sparsenb.io.location import Location
from sparsenb.io.logs import logged_by
from sparsenb.io.model import PALETTE, PREVIEW, UNNAMED, Calibration, Family, Image, Source
from sparsenb.io.pixels import stacked
from sparsenb.io.units import calibration
from sparsenb.io.writer import RECORD_KEY

IMAGEJ = "ImageJ display settings, labels and overlays"
TAGS = "descriptive TIFF tags"
PROPERTIES = "JSON description"
COLOR_MODEL = "colour model"
NODATA_TAG = 42113
RECORD_PREFIX = f"{RECORD_KEY} = "

_GEO_TAGS = (33550, 33922, 34264, 34735, 42112, 50844)
_DESCRIPTIVE_TAGS = (
    *("DocumentName", "Make", "Model", "Orientation", "PageName", "XPosition", "YPosition", "DateTime"),
    *("Artist", "HostComputer", "XMP", "Copyright", "InterColorProfile"),
)
_UNREMARKABLE = {
    *("uniform", "multipage", "shaped", "imagej", "ome", "gdal", "bigtiff", "tiled", "volumetric"),
    *("contiguous", "final", "memmappable", "subsampled", "jfif", "appendable", "virtual"),
}
_DAMAGE = re.compile("corrupt|invalid (page )?offset|failed to re(shape|ad)|is missing")
_NO_PICTURE = {"thumbnail", "label", "macro", "label image", "macro image", "overview"}
_RESOLUTION_UNITS = {2: "inch", 3: "centimeter", 4: "millimeter", 5: "micrometer"}
_NUMBER_TYPES = (tifffile.DATATYPE.SHORT, tifffile.DATATYPE.LONG, tifffile.DATATYPE.RATIONAL)
_PHOTOMETRIC = tifffile.PHOTOMETRIC


def is_georeferenced(location: Location, has_sidecar: bool) -> bool:
    """Whether it has tags, a mask or a file beside it that only GDAL can carry over."""
    with logged_by("tifffile"), ExitStack() as stack:
        tiff = _opened(location, stack)
        if tiff.is_ome or not tiff.pages:
            return False
        check_pages([tiff.pages.first], location)  # GDAL would notice only once it reads that far
        if has_sidecar and not tiff.is_imagej and tiff.series[0].axes in ("YX", "YXS", "SYX"):
            return True
        return any(code in tiff.pages.first.tags for code in _GEO_TAGS) or any(
            p.keyframe.is_mask for p in tiff.pages[1:2]
        )


def read(location: Location) -> Source:
    with logged_by("tifffile") as messages, ExitStack() as stack:
        tiff, files = _open_set(location, stack)
        all_series = tiff.series
        images = [_image(series, files[0], number) for number, series in enumerate(all_series)]
        if damage := next(filter(_DAMAGE.search, messages), None if images else "it has no image"):
            raise InputError(f"{location.name} is truncated or damaged: {re.sub('<.*?> ', '', damage)}")
        extras: dict[str, Any] = {
            f"{flag.upper()} metadata": None for flag in sorted(tiff.flags - _UNREMARKABLE)
        }
        kind = all_series[0].kind
        if kind == "ome":
            homes = {file_of(page, files[0]).real_path for series in all_series for page in series.pages}
            files += [location.at(path) for path in sorted(homes - {files[0].real_path})]
            return ome_xml.described(
                Source("OME-TIFF", files, images, extras, own_output="ome-tiff", family=Family.MICROSCOPY),
                tiff.ome_metadata or "",
            )
        if kind == "imagej":
            return _imagej(
                Source("ImageJ TIFF", files, images, extras, own_output="imagej", family=Family.MICROSCOPY),
                tiff,
            )
        if kind == "shaped":
            return _shaped(Source("TIFF", files, images, extras, own_output="tiff"), tiff)
        if spacing := _vendor_spacing(tiff):
            images[0] = replace(images[0], spacing=spacing)
        if kind in ("generic", "uniform"):
            return Source("TIFF", files, images, extras, own_output="tiff")
        return Source(kind.upper(), files, images, extras, family=Family.MICROSCOPY)


def _opened(file: Location, stack: ExitStack, **options: Any) -> Any:
    handle = file.path if file.is_local else stack.enter_context(file.open())
    # Beside a URL, tifffile would look for the other files of a set in the working directory.
    return stack.enter_context(tifffile.TiffFile(handle, name=file.name, _multifile=file.is_local, **options))


def _open_set(location: Location, stack: ExitStack) -> tuple[Any, list[Location]]:
    """The file that describes the whole set, which for OME-TIFF may be another than the one named."""
    tiff = _opened(location, stack)
    name = ome_xml.metadata_file(tiff.ome_metadata) if tiff.is_ome else None
    if name is None:
        return tiff, [location]
    master = location.beside(Path(name).name)
    if not master.exists():
        raise InputError(f"{location.name} is one file of a set, whose description {master.name} is missing")
    if master.suffix != ".ome":
        return _opened(master, stack), [master]
    xml = ome_xml.as_text(master.fs.cat_file(master.path))
    return _opened(location, stack, omexml=xml), [location, master]


def _image(series: Any, location: Location, number: int) -> Image:
    key = series.keyframe
    axes = re.sub("[IQ]", UNNAMED, series.axes.upper())
    rgb = key.photometric == _PHOTOMETRIC.RGB or (
        key.photometric == _PHOTOMETRIC.YCBCR and key.compression != 1
    )
    alphas = [at - len(key.extrasamples) for at, kind in enumerate(key.extrasamples) if kind in (1, 2)]
    extras: dict[str, Any] = {}
    tags = [tag for name in _DESCRIPTIVE_TAGS if (tag := key.tags.get(name)) is not None]
    if tags := [tag for tag in tags if (tag.name, tag.value) != ("Orientation", 1)]:
        extras[TAGS] = list(map(_for_writing, tags))
    if key.description and series.kind in ("generic", "uniform"):
        extras[PROPERTIES] = {"description": key.description}
    if key.photometric in (_PHOTOMETRIC.MINISWHITE, _PHOTOMETRIC.SEPARATED):
        extras[COLOR_MODEL] = key.photometric
    copied, colors = None, list[str]()
    if key.photometric == _PHOTOMETRIC.PALETTE:
        if _is_ramp(key.colormap):
            colors = [_brightest(key.colormap >> 8)]
        else:
            copied = PALETTE
    if number and (series.name or "").lower() in _NO_PICTURE:
        copied = PREVIEW
    nodata = key.tags.valueof(NODATA_TAG)
    return Image(
        series.name or f"image{number}",
        series_pixels(series, location),
        axes,
        spacing=_plane_spacing(key, _RESOLUTION_UNITS.get(key.resolutionunit)),
        colors=tuple(colors),
        rgb=rgb and "S" in axes,
        nodata=None if nodata is None else float(nodata),
        alpha=key.samplesperpixel + alphas[0] if alphas and "S" in axes else None,
        resolutions=len(series.levels),
        copied=copied,
        extras=extras,
    )


def _for_writing(tag: Any) -> tuple[Any, ...]:
    """Numbers must be decoded, since the output may have another byte order. Text must not be."""
    return (tag.code, tag.dtype, tag.count, tag.value, True) if tag.dtype in _NUMBER_TYPES else tag.astuple()


def _is_ramp(colormap: Any) -> bool:
    """Microscopy software saves intensities with a smooth colour table. Its ends may mark saturation."""
    steps = np.abs(np.diff(colormap[:, 1:-1].astype(int)))
    return colormap.shape[1] >= 256 and 0 < steps.max() <= colormap.max() / 8


def _brightest(lut: Any) -> str:
    return bytes(np.asarray(lut, np.uint8)[:, -1]).hex().upper()


def _plane_spacing(key: Any, unit: str | None) -> dict[str, Calibration]:
    ratios = {letter: key.tags.valueof(f"{letter}Resolution", (0, 0)) for letter in "YX"}
    if set(ratios.values()) == {(1, 1)} and unit in (None, "inch"):
        return {}
    return calibration({letter: (r[1] / r[0], unit) for letter, r in ratios.items() if r[0]})


def _vendor_spacing(tiff: Any) -> dict[str, Calibration]:
    if tiff.is_lsm:
        sizes = {letter: (tiff.lsm_metadata[f"VoxelSize{letter}"] * 1e6, "um") for letter in "ZYX"}
        return calibration(sizes | {"T": (tiff.lsm_metadata.get("TimeIntervall"), "s")})
    found = re.search(r"\|\s*MPP = ([\d.]+)", tiff.pages.first.description)
    return calibration(dict.fromkeys("YX", (found[1], "um"))) if found else {}


def _imagej(source: Source, tiff: Any) -> Source:
    image, fields = source.images[0], dict(tiff.imagej_metadata)
    unit = fields.get("unit")
    plane = _plane_spacing(tiff.pages.first, unit)
    spacing = calibration(
        {
            "T": (fields.get("finterval"), fields.get("tunit", "s")),
            "Z": (fields.get("spacing", 1 if unit else None), fields.get("zunit", unit)),
            **{a: (step.size, fields.get(f"{a.lower()}unit", unit)) for a, step in plane.items()},
        }
    )
    luts = np.reshape(fields.get("LUTs", ()), (-1, 3, 256))
    lines = str(fields.get("Info", "")).splitlines()
    record = next((line.removeprefix(RECORD_PREFIX) for line in lines[::-1] if RECORD_PREFIX in line), None)
    labels = fields.get("Labels", ())
    # Labels are per plane. They name the channels if they repeat with them.
    count = image.size("C")
    named = count > 1 and isinstance(labels, list) and labels == labels[:count] * (len(labels) // count)
    image = replace(
        image,
        spacing=(spacing if unit else spacing | image.spacing),
        names=tuple(labels[:count]) if named else (),
        colors=tuple(map(_brightest, luts)) if len(luts) == count else image.colors,
        extras=image.extras | {IMAGEJ: fields},
    )
    return replace(source, images=[image], record=record)


def _shaped(source: Source, tiff: Any) -> Source:
    """tifffile's own kind, with a JSON description of each series."""
    first, *others = members = source.images
    bare = [{"shape": list(first.shape)}] * len(members) == list(tiff.shaped_metadata)
    if (
        others
        and bare
        and first.axes in ("YX", "YXS")
        and all(other.dtype == first.dtype for other in others)
    ):
        # Planes that were appended one by one.
        pixels = stacked((len(members),), first.pixels, lambda number: members[number].pixels)
        return replace(source, images=[replace(first, pixels=pixels, axes=UNNAMED + first.axes)])
    images, record = [], None
    for image, fields in zip(source.images, tiff.shaped_metadata, strict=True):
        record = record or fields.get(RECORD_KEY)
        rest = {key: value for key, value in fields.items() if key not in ("shape", "axes", RECORD_KEY)}
        images.append(replace(image, extras=image.extras | ({PROPERTIES: rest} if rest else {})))
    return replace(source, images=images, record=record)
