"""HDF5 files that are not NetCDF. An output has the input's whole tree, with its images replaced."""

from sparsenb.io.formats.hdf5.reading import FILE, read
from sparsenb.io.formats.hdf5.writing import Hdf5Writer
from sparsenb.io.model import Source
from sparsenb.io.registry import Format, Match, Output, Probe, register
from sparsenb.io.writer import Writer

_SUFFIXES = (".h5", ".hdf5", ".he5", ".nxs")


def recognise(probe: Probe) -> Match:
    if probe.head.startswith(b"\x89HDF"):
        return Match.CONTENT
    return Match.SUFFIX if probe.location.suffix in _SUFFIXES else Match.NONE  # a user block may come first


def _writer(source: Source) -> type[Writer]:
    if FILE in source.extras:
        return Hdf5Writer
    from sparsenb.io.cf.writing import NetcdfWriter  # NetCDF-4 is HDF5 with a convention for coordinates

    return NetcdfWriter


register(
    Format(
        suffixes=_SUFFIXES,
        recognise=recognise,
        read=read,
        reads_together=False,
        outputs=(Output("hdf5", _SUFFIXES, _writer),),
    )
)
