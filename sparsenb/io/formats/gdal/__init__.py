"""GeoTIFF, COG and whatever else GDAL reads, through rasterio."""

from collections.abc import Set

from sparsenb.io.formats import pictures, tiff
from sparsenb.io.formats.gdal.opening import has_sidecar
from sparsenb.io.formats.gdal.reading import read
from sparsenb.io.formats.gdal.writing import CogWriter, GeoTiffWriter
from sparsenb.io.formats.tiff.reading import is_georeferenced
from sparsenb.io.model import Family, Source
from sparsenb.io.registry import Fit, Format, Match, Output, Probe, register


def _recognise(probe: Probe) -> Match:
    location, head = probe
    if head.startswith(tiff.SIGNATURES):
        return Match.CONVENTION if is_georeferenced(location, has_sidecar) else Match.NONE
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
        closes_files=True,
        reads_together=False,  # opening is slow, so it fetches a window's blocks itself
        outputs=(
            Output("geotiff", tiff.SUFFIXES, lambda source: GeoTiffWriter, _geotiff_fit),
            Output("cog", (*tiff.SUFFIXES, ".cog.tif", ".cog.tiff"), lambda source: CogWriter, _cog_fit),
        ),
    )
)
