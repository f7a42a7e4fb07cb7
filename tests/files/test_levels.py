"""A file's own pyramid is there for viewers to read."""

import shutil

import numpy as np
import pytest
import rasterio
import tifffile
import zarr

from sparsenb.io.reading import read_source
from tests.files.instruments import write_imaris

FULL = np.random.default_rng(0).integers(0, 999, (2, 131, 203), "uint16")


def smaller(path):
    return read_source(path).images[0].smaller


def test_a_tiff_gives_its_levels(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.ome.tif") as tiff:
        tiff.write(FULL, subifds=2, tile=(32, 32), metadata={"axes": "CYX"})
        for step in (2, 4):
            tiff.write(FULL[:, ::step, ::step], subfiletype=1, tile=(32, 32))
    for level, step in zip(smaller(path), (2, 4), strict=True):
        np.testing.assert_array_equal(level.read_all(), FULL[:, ::step, ::step])


@pytest.mark.parametrize("bands", [1, 2])
def test_a_geotiff_gives_its_overviews(tmp_path, bands):
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 0, 0, -10, 0), "dtype": "uint16"}
    with rasterio.open(path := tmp_path / "a.tif", "w", "GTiff", 203, 131, bands, **place) as file:
        file.write(FULL[:bands])
        file.build_overviews([2, 4, 8], rasterio.enums.Resampling.average)
    assert len(smaller(path)) == 3
    for number, level in enumerate(smaller(path)):
        with rasterio.open(path, overview_level=number) as file:
            stored = file.read().squeeze()
        window = (slice(1, 2), slice(3, 15), slice(7, 26))[-stored.ndim :]
        np.testing.assert_array_equal(level.read_all(), stored)
        np.testing.assert_array_equal(level.read(window), stored[window])


def test_an_ome_zarr_gives_the_levels_that_it_still_has(tmp_path):
    root = zarr.open_group(path := tmp_path / "a.zarr", mode="w", zarr_format=2)
    for level in range(3):
        root.create_array(str(level), data=FULL[:, :: 2**level, :: 2**level])
    datasets = [{"path": str(level)} for level in range(3)]
    root.attrs["multiscales"] = [{"version": "0.4", "axes": list("cyx"), "datasets": datasets}]
    shutil.rmtree(path / "1")
    (level,) = smaller(path)
    np.testing.assert_array_equal(level.read_all(), FULL[:, ::4, ::4])


def test_an_imaris_file_gives_its_levels(tmp_path):
    write_imaris(path := tmp_path / "a.ims", FULL[None, None])
    (level,) = smaller(path)
    np.testing.assert_array_equal(level.read_all(), FULL[:, ::2, ::2])
