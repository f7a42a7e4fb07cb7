"""NetCDF 3 and 4. xarray is imported only once there is one to read or write."""

from sparsenb.io.formats import hdf5
from sparsenb.io.formats.hdf5.reading import is_netcdf
from sparsenb.io.location import Location
from sparsenb.io.model import Source
from sparsenb.io.registry import Format, Match, Output, Probe, register
from sparsenb.io.writer import Writer

_SUFFIXES = (".nc", ".nc4")
_CLASSIC = (b"CDF\x01", b"CDF\x02")


def _recognise(probe: Probe) -> Match:
    if probe.head.startswith(_CLASSIC):
        return Match.CONTENT
    is_hdf5 = hdf5.recognise(probe) is Match.CONTENT
    if is_hdf5 and (probe.location.suffix in _SUFFIXES or is_netcdf(probe.location)):
        return Match.CONVENTION
    return Match.NONE


def _read(location: Location) -> Source:
    from sparsenb.io.cf.reading import read_netcdf3, read_netcdf4

    with location.open() as file:
        is_classic = file.read(4) in _CLASSIC
    return read_netcdf3(location) if is_classic else read_netcdf4(location)


def _writer(source: Source) -> type[Writer]:
    from sparsenb.io.cf.writing import NetcdfWriter

    return NetcdfWriter


register(
    Format(
        suffixes=_SUFFIXES,
        recognise=_recognise,
        read=_read,
        reads_together=False,
        outputs=(Output("netcdf", _SUFFIXES, _writer),),
    )
)
