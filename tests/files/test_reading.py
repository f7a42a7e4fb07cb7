"""Any window of any layout gives the pixels that were stored."""

import pickle
from pathlib import Path

import dask
import h5py
import numpy as np
import pytest
import tifffile
import xarray
import zarr
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import sparsenb
from sparsenb.io.reading import read_source
from tests.files.helpers import noisy, write_geotiff

TIFF_LAYOUTS = {
    "contiguous": {},
    "big-endian": {"byteorder": ">", "bigtiff": True},
    "strips": {"compression": "zlib", "rowsperstrip": 7, "predictor": True},
    "one strip": {"compression": "lzw", "rowsperstrip": 10**6},
    "tiles": {"tile": (16, 32)},
    "compressed tiles": {"tile": (32, 16), "compression": "zstd", "byteorder": ">"},
    "volume tiles": {"tile": (2, 16, 16), "volumetric": True, "compression": "zlib"},
    "interleaved": {"planarconfig": "contig", "compression": "zlib", "rowsperstrip": 5},
    "planar": {"planarconfig": "separate", "compression": "zlib", "rowsperstrip": 5},
    "one directory": {"imagej": True, "truncate": True},
    "no description": {"metadata": None, "compression": "packbits"},
}


def check_windows(path, stored):
    pixels = read_source(path).images[0].pixels
    assert pixels.shape == stored.shape

    @given(
        st.tuples(*(st.lists(st.integers(0, n), min_size=2, max_size=2, unique=True) for n in stored.shape))
    )
    def check(ends):
        window = tuple(slice(*sorted(pair)) for pair in ends)
        np.testing.assert_array_equal(pixels.read(window), stored[window])

    check()
    np.testing.assert_array_equal(pixels.read_all(), stored)


@pytest.mark.parametrize("layout", TIFF_LAYOUTS)
def test_tiff_layouts(layout):
    stored = noisy(5, 37, 50)
    tifffile.imwrite("in.tif", stored, photometric="minisblack", **TIFF_LAYOUTS[layout])
    check_windows("in.tif", stored)


def test_pages_written_one_by_one():
    stored = noisy(6, 20, 30)
    first, *others = map(Image.fromarray, stored)
    first.save("in.tif", save_all=True, append_images=others)
    check_windows("in.tif", stored)


def test_pages_appended_by_tifffile_are_one_stack():
    stored = noisy(6, 20, 30)
    for plane in stored:
        tifffile.imwrite("in.tif", plane, append=True)
    check_windows("in.tif", stored)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_ome_set_with_a_companion_file(encoding):
    def document(number, body):
        schema = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
        return f'<OME xmlns="{schema}" UUID="urn:uuid:{number}">{body}</OME>'

    stored, planes = noisy(2, 20, 30), ""
    for z, plane in enumerate(stored):
        pointer = document(z, '<BinaryOnly MetadataFile="set.companion.ome" UUID="urn:uuid:9"/>')
        tifffile.imwrite(f"z{z}.ome.tif", plane, description=f'<?xml version="1.0"?>{pointer}', metadata=None)
        file = f'<UUID FileName="z{z}.ome.tif">urn:uuid:{z}</UUID>'
        planes += f'<TiffData FirstZ="{z}" PlaneCount="1">{file}</TiffData>'
    sizes = 'SizeX="30" SizeY="20" SizeZ="2" SizeC="1" SizeT="1" PhysicalSizeZ="2" PhysicalSizeZUnit="µm"'
    pixels = f'<Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint16" {sizes}>{planes}</Pixels>'
    Path("set.companion.ome").write_text(document(9, f'<Image ID="Image:0">{pixels}</Image>'), encoding)
    array = sparsenb.open("z1.ome.tif")
    np.testing.assert_array_equal(array, stored)
    assert (array.z[1], array.z.units) == (2, "micrometer")
    Path("z0.ome.tif").unlink()
    with pytest.raises(sparsenb.InputError, match="missing"):
        sparsenb.open("z1.ome.tif")


@pytest.mark.parametrize("form", [np.asfortranarray, lambda array: array.astype(">f4")])
def test_npy_layouts(form):
    np.save("in.npy", stored := form(noisy(3, 5, 9000)))
    check_windows("in.npy", stored)


def test_more_than_two_to_the_31_voxels():
    shape = (3, 30000, 30000)
    stored = tifffile.memmap("in.tif", shape=shape, dtype="uint16", photometric="minisblack", bigtiff=True)
    stored[-1, -40:, -50:] = corner = noisy(40, 50)
    stored.flush()
    np.testing.assert_array_equal(sparsenb.open("in.tif")[-1, -40:, -50:], corner)


def test_a_huge_array_opens_as_a_small_graph():
    zarr.create_array("in.zarr", shape=(37, 30000, 30000), dtype="uint16", chunks=(1, 1024, 1024))
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        array = sparsenb.open("in.zarr")
    assert array.dims == ("z", "y", "x")
    assert len(array.data.dask) < 10000


def test_open_labels_a_stack_and_can_be_sent_to_a_worker():
    stored = noisy(4, 2, 20, 30)
    metadata = {
        "axes": "ZCYX",
        "PhysicalSizeZ": 2,
        "PhysicalSizeX": 0.1,
        "Channel": {"Name": ["DAPI", "GFP"]},
    }
    tifffile.imwrite("in.ome.tif", stored, metadata=metadata)
    array = pickle.loads(pickle.dumps(sparsenb.open("in.ome.tif")))
    assert array.dims == ("z", "channel", "y", "x")
    assert (array.z[1], array.x[1], array.x.units) == (2, 0.1, "micrometer")
    np.testing.assert_array_equal(array.sel(channel="GFP")[::-2, 3, 4:20:3], stored[::-2, 1, 3, 4:20:3])


def test_open_decodes_on_request():
    bands = noisy(2, 20, 30, dtype="int16")
    bands[:, :5] = -9999
    write_geotiff("in.tif", bands, nodata=-9999)
    assert sparsenb.open("in.tif").attrs["_FillValue"] == -9999
    array = sparsenb.open("in.tif", decode=True)
    assert (array.x[0], array.y[0]) == (500005, 3999995)
    np.testing.assert_array_equal(array, np.where(bands == -9999, np.nan, bands))


def test_open_gives_a_dataset_or_a_tree_for_several_images():
    dataset = xarray.Dataset(
        {name: (("y", "x"), noisy(20, 30)) for name in "ab"} | {"count": 3}, {"x": range(30)}
    )
    dataset.to_netcdf("in.nc")
    xarray.testing.assert_equal(sparsenb.open("in.nc"), dataset)
    with h5py.File("in.h5", "w") as file:
        file["a"], file["deep/b"] = noisy(20, 30), noisy(9, 10)
    assert sparsenb.open("in.h5")["deep_b"].image.shape == (9, 10)
    assert sparsenb.open("in.h5", series="a").shape == (20, 30)


@pytest.mark.parametrize("pattern", ["", "/z*"])
def test_a_folder_is_one_stack_in_numeric_order(pattern):
    (folder := Path("prélèvement [1] à 37°" if not pattern else "prélèvement à 37°")).mkdir()
    stored = noisy(12, 20, 30)
    for number, plane in enumerate(stored, 1):
        tifffile.imwrite(folder / f"z{number}.{'TIF' if number % 2 == 0 else 'tif'}", plane)
    for stray in ("Thumbs.db", "._z1.tif", "z1.txt"):
        (folder / stray).write_bytes(b"\0\5\26\7")
    output = sparsenb.denoise_file(f"{folder}{pattern}", "débruité 1.tif")
    np.testing.assert_array_equal(tifffile.imread(output), sparsenb.denoise(stored))


def test_numbered_channels_are_not_stacked_as_planes():
    stored = noisy(3, 2, 20, 30)
    for time, channel in np.ndindex(3, 2):
        tifffile.imwrite(f"cell7_t{time}_ch{channel}.tif", stored[time, channel])
    array = sparsenb.open("*.tif")
    assert array.dims == ("time", "channel", "y", "x")
    np.testing.assert_array_equal(array, stored)
    Path("cell7_t1_ch1.tif").unlink()
    with pytest.raises(sparsenb.InputError, match="is one missing"):
        sparsenb.open("*.tif")


@pytest.mark.parametrize(("driver", "name"), [("ENVI", "in.img"), ("JP2OpenJPEG", "in.jp2")])
def test_other_formats_of_gdal(driver, name):
    options = {"reversible": True, "quality": 100} if name.endswith("jp2") else {}
    write_geotiff(name, stored := noisy(2, 40, 50), driver, **options)
    check_windows(name, stored)
    assert sparsenb.open(name).x[0] == 500005


def test_vendor_files_read_as_their_libraries_read_them(data):
    import czifile
    import liffile
    import nd2

    folder = data / "formats" / "vendor"
    nikon = sparsenb.open(folder / "cluster.nd2")
    np.testing.assert_array_equal(nikon, nd2.imread(folder / "cluster.nd2"))
    assert (nikon.z[1], nikon.channel[0]) == (0.5, "5-FAM/pH 9.0")
    path = folder / "LeicaLASX_wavelength-sweep_example.lif"
    np.testing.assert_array_equal(sparsenb.open(path, series=2), liffile.imread(path, 2))
    path = folder / "xyz__multiple_images.czi"
    zeiss = sparsenb.open(path, series=0)
    np.testing.assert_array_equal(zeiss, czifile.imread(path).reshape(-1, 251, 251)[:2])
    assert zeiss.z[1] == pytest.approx(0.3)
