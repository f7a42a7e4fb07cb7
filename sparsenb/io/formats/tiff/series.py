"""One series of a TIFF as an image, by the tags that every kind of TIFF shares."""

import re
from contextlib import suppress
from typing import Any

from tifffile import COMPRESSION, DATATYPE, EXTRASAMPLE, PHOTOMETRIC, TiffPage, TiffPageSeries, TiffTag

from sparsenb.errors import InputError
from sparsenb.io.acquisition import mark_absent
from sparsenb.io.display import COLOR_TABLE, ORIENTATION, is_ramp, ramp_color
from sparsenb.io.formats.tiff.pixels import absent_planes, series_pixels
from sparsenb.io.location import Location
from sparsenb.io.model import PALETTE, PREVIEW, UNNAMED, Calibration, Image
from sparsenb.io.pixels import Pixels
from sparsenb.io.units import calibration

# Names in `Image.extras`.
TAGS = "descriptive TIFF tags"
PROPERTIES = "JSON description"
COLOR_MODEL = "colour model"
PREMULTIPLIED = "flag of premultiplied alpha"

NODATA_TAG = 42113

_DESCRIPTIVE_TAGS = (
    *("DocumentName", "Make", "Model", "PageName", "XPosition", "YPosition", "DateTime"),
    *("Artist", "HostComputer", "XMP", "Copyright", "InterColorProfile"),
)
_NO_PICTURE = {"thumbnail", "label", "macro", "label image", "macro image", "overview"}
_RESOLUTION_UNITS = {2: "inch", 3: "centimeter", 4: "millimeter", 5: "micrometer"}
_NUMBER_TYPES = (DATATYPE.SHORT, DATATYPE.LONG, DATATYPE.RATIONAL)
_DECODED_TO_RGB = (
    *(COMPRESSION.OJPEG, COMPRESSION.JPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY),
    *(COMPRESSION.APERIO_JP2000_YCBC, COMPRESSION.APERIO_JP2000_RGB, COMPRESSION.JPEG2000),
)
# Their samples are not amounts of light, and some wrap around at zero.
_OTHER_COLOR_SPACES: dict[int, str] = {
    PHOTOMETRIC.YCBCR: "YCbCr",
    **dict.fromkeys((PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB, PHOTOMETRIC.ITULAB), "CIELab"),
    **dict.fromkeys((PHOTOMETRIC.LOGL, PHOTOMETRIC.LOGLUV), "LogLuv"),
}


def image_of(series: TiffPageSeries, location: Location, number: int) -> Image:
    """Planes that the series lacks are masked."""
    key = series.keyframe
    axes = re.sub("[IQ]", UNNAMED, series.axes.upper())
    kinds = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
    first_extra = key.samplesperpixel - len(key.extrasamples)
    alphas = [at for at, kind in enumerate(key.extrasamples, first_extra) if kind in kinds]
    is_preview = number > 0 and (series.name or "").lower() in _NO_PICTURE
    extras = _extras(key)
    if key.description and series.kind in ("generic", "uniform"):
        extras[PROPERTIES] = {"description": key.description}
    colors = (ramp_color(extras[COLOR_TABLE]),) if COLOR_TABLE in extras else ()
    nodata = key.tags.valueof(NODATA_TAG)
    image = Image(
        series.name or f"image{number}",
        series_pixels(series, location),
        axes,
        spacing=plane_spacing(key, _RESOLUTION_UNITS.get(key.resolutionunit)),
        colors=colors,
        rgb=_is_rgb(key) and "S" in axes,
        nodata=None if nodata is None else float(nodata),
        alpha=alphas[0] if alphas and "S" in axes else None,
        resolutions=len(series.levels),
        open_levels=_levels(series, location).copy,
        copied=_why_no_intensities(key) or (PREVIEW if is_preview else None),
        extras=extras,
    )
    return mark_absent(image, absent_planes(series))


def _levels(series: TiffPageSeries, location: Location) -> list[Pixels]:
    """A damaged level is left out, since the image itself is whole."""
    levels = []
    for level in series.levels[1:]:
        with suppress(InputError):
            levels.append(series_pixels(level, location))
    return levels


def plane_spacing(key: TiffPage, unit: str | None) -> dict[str, Calibration]:
    ratios = {letter: key.tags.valueof(f"{letter}Resolution", (0, 0)) for letter in "YX"}
    if set(ratios.values()) == {(1, 1)} and unit in (None, "inch"):
        return {}
    return calibration({letter: (r[1] / r[0], unit) for letter, r in ratios.items() if r[0]})


def _is_rgb(key: TiffPage) -> bool:
    if key.photometric == PHOTOMETRIC.YCBCR:
        return key.compression in _DECODED_TO_RGB
    return key.photometric == PHOTOMETRIC.RGB


def _why_no_intensities(key: TiffPage) -> str | None:
    if key.photometric == PHOTOMETRIC.PALETTE and not _has_ramp(key):
        return PALETTE
    if key.photometric in _OTHER_COLOR_SPACES and key.samplesperpixel > 1 and not _is_rgb(key):
        return f"an image in {_OTHER_COLOR_SPACES[key.photometric]} colours, which must be saved as RGB first"
    return None


def _has_ramp(key: TiffPage) -> bool:
    return key.photometric == PHOTOMETRIC.PALETTE and key.colormap is not None and is_ramp(key.colormap)


def _extras(key: TiffPage) -> dict[str, Any]:
    extras: dict[str, Any] = {}
    if tags := [tag for name in _DESCRIPTIVE_TAGS if (tag := key.tags.get(name)) is not None]:
        extras[TAGS] = list(map(_for_writing, tags))
    if (orientation := key.tags.valueof("Orientation", 1)) in range(2, 9):
        extras[ORIENTATION] = int(orientation)
    if key.photometric in (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.SEPARATED):
        extras[COLOR_MODEL] = key.photometric
    if key.photometric == PHOTOMETRIC.CFA:
        extras["colour filter pattern"] = None
    if EXTRASAMPLE.ASSOCALPHA in key.extrasamples:
        extras[PREMULTIPLIED] = True
    if _has_ramp(key) and (table := key.colormap) is not None:
        # TIFF asks for 16 bits, and some programs write 8.
        extras[COLOR_TABLE] = (table >> 8 if table.max() > 255 else table)[
            :, :: table.shape[1] // 256
        ].astype("uint8")
    return extras


def _for_writing(tag: TiffTag) -> tuple[Any, ...]:
    """Numbers must be decoded, since the output may have another byte order. Text must not be."""
    return (tag.code, tag.dtype, tag.count, tag.value, True) if tag.dtype in _NUMBER_TYPES else tag.astuple()
