"""TIFF: plain, ImageJ, OME, and the kinds that microscopes and slide scanners write."""

from collections.abc import Set

from sparsenb.io.formats.tiff.ome import COMPANION_SUFFIX
from sparsenb.io.formats.tiff.reading import read, read_companion
from sparsenb.io.formats.tiff.writing import ImageJWriter, OmeTiffWriter, TiffWriter
from sparsenb.io.model import Family, Feature, Source
from sparsenb.io.registry import Fit, Format, Output, register

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
SUFFIXES = (".tif", ".tiff", ".btf")


def _imagej_fit(source: Source, dtypes: Set[str]) -> Fit:
    can_stay = source.own_output == "imagej" and dtypes <= set(ImageJWriter.dtypes)
    return Fit.SAME_FORMAT if can_stay else Fit.ON_REQUEST


def _ome_fit(source: Source, dtypes: Set[str]) -> Fit:
    beyond_tiff = source.features() & {Feature.STACK_SPACING, Feature.NAMES, Feature.COLORS}
    return Fit.KEEPS_MORE if beyond_tiff or source.family is Family.MICROSCOPY else Fit.ON_REQUEST


register(
    Format(
        suffixes=(*SUFFIXES, ".tf8", ".svs", ".lsm", ".stk", ".ndpi", ".qptiff", ".scn"),
        signatures=SIGNATURES,
        read=read,
        closes_files=True,
        outputs=(
            Output("tiff", SUFFIXES, lambda source: TiffWriter),
            Output("imagej", SUFFIXES, lambda source: ImageJWriter, _imagej_fit),
            Output(
                "ome-tiff",
                (*(f".ome{suffix}" for suffix in SUFFIXES), *SUFFIXES),
                lambda source: OmeTiffWriter,
                _ome_fit,
            ),
        ),
    )
)
register(Format(suffixes=(COMPANION_SUFFIX,), read=read_companion))
