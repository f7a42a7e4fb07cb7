"""URLs, on servers that the tests start on loopback."""

import fsspec
import h5py
import numpy as np
import pytest
import tifffile
import xarray
from moto.server import ThreadedMotoServer

import sparsenb
from tests.files.helpers import noisy, write_geotiff

STORED = noisy(5, 40, 50)


@pytest.fixture(scope="module")
def s3():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    options = {
        "key": "test",
        "secret": "test",
        "endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("NO_PROXY", "127.0.0.1")
        patch.setitem(fsspec.config.conf, "s3", options)
        fs = fsspec.filesystem("s3")
        fs.mkdir("images")
        yield fs
    server.stop()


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
def test_s3(s3, small_tiles, name):
    WRITERS[name](name)
    s3.put(name, f"images/{name}", recursive=True)
    output = "out.tif" if name == "planes" else f"out-{name}"
    sparsenb.denoise_file(f"s3://images/{name}", output)
    expected = sparsenb.denoise(STORED, axes="SYX" if name == "geo.tif" else "ZYX")
    np.testing.assert_array_equal(sparsenb.open(output), expected)


def test_a_missing_object(s3):
    with pytest.raises(sparsenb.InputError, match="does not exist"):
        sparsenb.open("s3://images/missing.tif")
