"""OME-Zarr 0.4 and 0.5: images, sets of series, and plates."""

from collections.abc import Set

from sparsenb.io import zarr_reading
from sparsenb.io.formats.ome_zarr.reading import is_ome, read
from sparsenb.io.formats.ome_zarr.writing import OmeZarr04Writer, OmeZarrWriter
from sparsenb.io.model import Family, Feature, Source
from sparsenb.io.registry import Fit, Format, Match, Output, Probe, register

_SUFFIXES = (".ome.zarr", ".zarr")


def _recognise(probe: Probe) -> Match:
    if probe.head or not zarr_reading.is_zarr(probe.location):
        return Match.NONE
    return Match.CONVENTION if is_ome(zarr_reading.open_root(probe.location)) else Match.NONE


def _fit(source: Source, dtypes: Set[str]) -> Fit:
    if source.family in (Family.DATASET, Family.GEOSPATIAL) or any(image.geo for image in source.images):
        return Fit.SECOND_CHOICE
    is_calibrated = source.features() & {Feature.PIXEL_SIZE, Feature.NAMES}
    return Fit.KEEPS_MORE if is_calibrated or source.family is Family.MICROSCOPY else Fit.SECOND_CHOICE


def _fit_of_04(source: Source, dtypes: Set[str]) -> Fit:
    return Fit.SAME_FORMAT if source.own_output == OmeZarr04Writer.output else Fit.ON_REQUEST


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
