"""Choosing the writer for an output's name."""

from pathlib import Path

from sparsenb.errors import InputError
from sparsenb.io import gdal, hdf5, mrc, npy, ome_zarr, tiff_writers, zarr_arrays
from sparsenb.io.model import Feature, Source
from sparsenb.io.reading import slow_module
from sparsenb.io.suffixes import FORMATS
from sparsenb.io.writer import DATASETS, Writer

_OWN_FORMATS = {
    "TIFF": "tiff",
    "ImageJ TIFF": "imagej",
    "OME-TIFF": "ome-tiff",
    "GeoTIFF": "geotiff",
    "COG": "cog",
    "OME-Zarr 0.4": "ome-zarr-0.4",
    "OME-Zarr 0.5": "ome-zarr-0.5",
    "Zarr": "zarr",
    "Zarr dataset": "zarr",
    "NetCDF": "netcdf",
    "HDF5": "hdf5",
    "MRC": "mrc",
    "PNG": "png",
    "NumPy": "npy",
}


def _features(source: Source) -> set[str]:
    return {feature for image in source.images for feature in image.features()}


def _tiff_format(source: Source, dtypes: set[str]) -> str:
    own = _OWN_FORMATS.get(source.format, "")
    if own in ("geotiff", "cog"):
        return own
    if "GDAL" in source.format or "GeoTIFF" in source.format or any(image.geo for image in source.images):
        return "geotiff"
    if own == "imagej" and dtypes <= set(tiff_writers.ImageJWriter.dtypes):
        return own
    needs_ome = _features(source) & {Feature.STACK_SPACING, Feature.NAMES, Feature.COLORS}
    return "ome-tiff" if needs_ome or own.startswith("ome") or source.format == "SVS" else "tiff"


def _zarr_format(source: Source, is_ome: bool) -> str:
    own = _OWN_FORMATS.get(source.format, "")
    if own.startswith("ome-zarr"):
        return own
    from_microscope = own in ("imagej", "ome-tiff") or _features(source) & {Feature.PIXEL_SIZE, Feature.NAMES}
    is_dataset = own in ("zarr", "netcdf", "hdf5", "geotiff", "cog") or any(
        image.geo for image in source.images
    )
    return "ome-zarr-0.5" if is_ome or (from_microscope and not is_dataset) else "zarr"


def format_for(path: Path, source: Source, dtypes: set[str]) -> str:
    """The format that a name implies. Of those with that suffix, it is the one that keeps the most."""
    name = path.name.lower()
    if name.endswith((".ome.tif", ".ome.tiff", ".ome.btf")):
        return "ome-tiff"
    if name.endswith((".cog.tif", ".cog.tiff")):
        return "cog"
    if name.endswith((".tif", ".tiff", ".btf")):
        return _tiff_format(source, dtypes)
    if name.endswith(".zarr"):
        return _zarr_format(source, name.endswith(".ome.zarr"))
    for format, suffixes in FORMATS.items():
        if name.endswith(suffixes):
            return format
    usual = ", ".join(dict.fromkeys(suffixes[0] for suffixes in FORMATS.values()))
    raise InputError(f"cannot tell a format that can be written from the name {path.name}: end it in {usual}")


def name_in_folder(source: Source, name: str, format: str | None) -> str:
    """The name of an input's output, where only the folder is given."""
    if format is None and source.format in _OWN_FORMATS and name.lower().endswith(sum(FORMATS.values(), ())):
        return name
    stem = Path(name).stem.removesuffix(".ome")
    return stem + FORMATS[format or _tiff_format(source, {"float32"})][0]


def writer_for(format: str, source: Source) -> type[Writer]:
    if format == "hdf5" and hdf5.FILE in source.extras:
        return hdf5.Hdf5Writer
    if format in ("netcdf", "hdf5"):  # NetCDF-4 is HDF5 with a convention for coordinates
        return slow_module("cf").NetcdfWriter
    if format == "zarr":
        is_bare = (
            len(source.images) == 1 and DATASETS not in source.extras and _features(source) <= {Feature.AXES}
        )
        return (
            zarr_arrays.ZarrWriter
            if is_bare or source.format == "Zarr"
            else slow_module("cf").ZarrDatasetWriter
        )
    if format == "png":
        return slow_module("picture").PngWriter
    return {
        "tiff": tiff_writers.TiffWriter,
        "imagej": tiff_writers.ImageJWriter,
        "ome-tiff": tiff_writers.OmeTiffWriter,
        "geotiff": gdal.GeoTiffWriter,
        "cog": gdal.CogWriter,
        "ome-zarr-0.4": ome_zarr.OmeZarr04Writer,
        "ome-zarr-0.5": ome_zarr.OmeZarrWriter,
        "mrc": mrc.MrcWriter,
        "npy": npy.NpyWriter,
    }[format]
