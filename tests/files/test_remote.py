"""URLs, on servers that the tests start on loopback."""

import fsspec
import h5py
import numpy as np
import pytest
import tifffile
import xarray

import sparsenb
from tests.files.helpers import noisy, write_geotiff

STORED = noisy(5, 40, 50)


def _hdf5(name):
    with h5py.File(name, "w") as file:
        file["image"] = STORED


def _ome_zarr(name):
    np.save("in.npy", STORED)
    sparsenb.denoise_file("in.npy", name, strength=0, dtype="same")


def _planes(name):
    fsspec.filesystem("file").mkdir(name)
    for number, plane in enumerate(STORED):
        tifffile.imwrite(f"{name}/z{number}.tif", plane)


WRITERS = {
    "raw.tif": lambda name: tifffile.imwrite(name, STORED),
    "tiled.ome.tif": lambda name: tifffile.imwrite(
        name, STORED, tile=(16, 16), compression="zlib", metadata={"axes": "ZYX"}
    ),
    "geo.tif": lambda name: write_geotiff(name, STORED),
    "file.h5": _hdf5,
    "file.nc": lambda name: xarray.DataArray(STORED, dims=("z", "y", "x")).to_netcdf(name),
    "image.ome.zarr": _ome_zarr,
    "planes": _planes,
}


@pytest.mark.filterwarnings("ignore::sparsenb.files.MetadataWarning")
@pytest.mark.parametrize("name", WRITERS)
def test_s3(bucket, small_tiles, name):
    WRITERS[name](name)
    fsspec.filesystem("s3").put(name, f"{bucket}/{name}", recursive=True)
    output = "out.tif" if name == "planes" else f"out-{name}"
    sparsenb.denoise_file(f"{bucket}/{name}", output)
    expected = sparsenb.denoise(STORED, axes="SYX" if name == "geo.tif" else "ZYX")
    np.testing.assert_array_equal(sparsenb.open(output), expected)


def test_a_missing_object(bucket):
    with pytest.raises(sparsenb.InputError, match="does not exist"):
        sparsenb.open(f"{bucket}/missing.tif")
