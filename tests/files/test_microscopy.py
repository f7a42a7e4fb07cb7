"""Calibration survives, as other libraries than the writer's see it."""

import io
from pathlib import Path

import h5py
import mrcfile
import numpy as np
import ome_types
import pytest
import rasterio
import tensorstore
import tifffile
import yaozarrs
import zarr
from PIL import Image, ImageSequence

import sparsenb
from sparsenb.files import MetadataWarning
from sparsenb.io.registry import outputs
from tests.files.helpers import noisy, record_of

NAMES = ['DAPI <405> & "more"', "β-tubulin"]
pytestmark = pytest.mark.usefixtures("small_tiles")


def by_pillow(path):
    with Image.open(path) as file:
        return np.stack([np.array(page) for page in ImageSequence.Iterator(file)])


def by_tensorstore(path):
    driver = "zarr3" if Path(path, "zarr.json").exists() else "zarr"
    return (
        tensorstore.open({"driver": driver, "kvstore": f"file://{Path(path).absolute()}/"})
        .result()
        .read()
        .result()
    )


def ome_of(path):
    return ome_types.from_xml(tifffile.tiffcomment(path), validate=True)


@pytest.fixture
def stack():
    """Writes in.ome.tif, and returns the result that it should give."""
    stored = noisy(5, 2, 60, 90)
    sizes = {"PhysicalSizeZ": 2, "PhysicalSizeY": 0.1, "PhysicalSizeX": 0.1}
    xml = tifffile.OmeXml()
    xml.addimage(stored.dtype, stored.shape, (10, 1, 1, 60, 90, 1), axes="ZCYX", **sizes)
    ome = ome_types.from_xml(xml.tostring())
    for channel, name in zip(ome.images[0].pixels.channels, NAMES, strict=True):
        channel.name, channel.emission_wavelength = name, 520
    tifffile.imwrite("in.ome.tif", stored, description=ome.to_xml().encode(), metadata=None)
    return sparsenb.denoise(stored, axes="ZCYX")


@pytest.mark.filterwarnings("error")
def test_ome_tiff_keeps_its_whole_description(stack):
    sparsenb.denoise_file("in.ome.tif", "out.ome.tif")
    np.testing.assert_array_equal(by_pillow("out.ome.tif").reshape(stack.shape), stack)
    pixels = ome_of("out.ome.tif").images[0].pixels
    assert (pixels.physical_size_z, pixels.physical_size_y, pixels.type.value) == (2, 0.1, "float")
    assert [(channel.name, channel.emission_wavelength) for channel in pixels.channels] == [
        (n, 520) for n in NAMES
    ]
    np.testing.assert_array_equal(sparsenb.open("out.ome.tif"), stack)


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_ome_zarr_and_back(stack, version):
    with pytest.warns(MetadataWarning, match="other OME metadata"):
        sparsenb.denoise_file("in.ome.tif", "out.ome.zarr", format=f"ome-zarr-{version}")
    yaozarrs.validate_zarr_store("out.ome.zarr")
    np.testing.assert_array_equal(by_tensorstore("out.ome.zarr/0"), stack.swapaxes(0, 1))
    attrs = dict(zarr.open("out.ome.zarr", mode="r").attrs)
    fields = attrs if version == "0.4" else attrs["ome"]
    (multiscale,) = fields["multiscales"]
    assert multiscale["datasets"][0]["coordinateTransformations"][0]["scale"] == [1, 2, 0.1, 0.1]
    assert [axis.get("unit") for axis in multiscale["axes"]] == [None, *["micrometer"] * 3]
    assert [channel["label"] for channel in fields["omero"]["channels"]] == NAMES

    with pytest.warns(MetadataWarning):
        sparsenb.denoise_file("out.ome.zarr", "back.tif", strength=0)
    pixels = ome_of("back.tif").images[0].pixels
    assert (pixels.physical_size_z, [channel.name for channel in pixels.channels]) == (2, NAMES)
    np.testing.assert_array_equal(sparsenb.open("back.tif").transpose("z", ...), stack)


@pytest.mark.filterwarnings("ignore::sparsenb.files.MetadataWarning")
@pytest.mark.parametrize(
    ("name", "format"), [("out.tif", "imagej"), ("out.nc", None), ("out.h5", None), ("out.zarr", "zarr")]
)
def test_calibration_in_other_formats(stack, name, format):
    array = sparsenb.open(sparsenb.denoise_file("in.ome.tif", name, format=format))
    np.testing.assert_array_equal(array, stack)
    assert (array.z[1], array.y[1], array.x.units) == (2, pytest.approx(0.1), "micrometer")
    assert list(array.channel) == NAMES
    record = record_of(name)
    assert record["version"] == sparsenb.__version__
    assert "noise" in record["images"][0]


@pytest.mark.filterwarnings("error")
def test_imagej_hyperstack():
    stored = noisy(3, 4, 2, 50, 40)
    luts = [np.outer(color, np.arange(256)).astype(np.uint8) for color in ([0, 1, 0], [1, 0, 1])]
    fields = {
        "axes": "TZCYX",
        "unit": "um",
        "spacing": 2.0,
        "finterval": 0.5,
        "LUTs": luts,
        "Info": "40x oil",
    }
    tifffile.imwrite("in.tif", stored, imagej=True, resolution=(10, 10), metadata=fields)
    sparsenb.denoise_file("in.tif", "out.tif")
    np.testing.assert_array_equal(
        by_pillow("out.tif").reshape(stored.shape), sparsenb.denoise(stored, axes="TZCYX")
    )
    with Image.open("out.tif") as file:
        lines = set(file.tag_v2[270].splitlines())
        assert {
            "frames=3",
            "slices=4",
            "channels=2",
            "unit=um",
            "spacing=2.0",
            "finterval=0.5",
        } <= lines
        assert file.tag_v2[282] == 10
    with tifffile.TiffFile("out.tif") as file:
        np.testing.assert_array_equal(file.imagej_metadata["LUTs"], luts)
        assert file.imagej_metadata["Info"].startswith("40x oil\n")


@pytest.mark.filterwarnings("ignore::sparsenb.files.MetadataWarning")
@pytest.mark.parametrize("format", ["tiff", "imagej", "ome-tiff", "ome-zarr-0.5", "mrc", "netcdf", "geotiff"])
def test_independent_images_fit_any_format_of_stacks(format):
    np.save("in.npy", stored := noisy(4, 30, 40))
    output = sparsenb.denoise_file("in.npy", "out" + outputs()[format].suffixes[0], axes="IYX", format=format)
    np.testing.assert_array_equal(sparsenb.open(output), sparsenb.denoise(stored, axes="IYX"))


def test_an_intensity_image_with_a_colour_table_is_no_palette_image():
    stored = noisy(40, 50, dtype="uint8")
    tifffile.imwrite(
        "in.tif", stored, imagej=True, colormap=np.outer([0, 256, 0], np.arange(256)).astype(np.uint16)
    )
    with tifffile.TiffFile(sparsenb.denoise_file("in.tif", "out.tif")) as file:
        np.testing.assert_array_equal(file.asarray(), sparsenb.denoise(stored))
        assert np.reshape(file.imagej_metadata["LUTs"], (3, 256))[:, -1].tolist() == [0, 255, 0]


@pytest.mark.filterwarnings("error")
def test_plain_tiff_keeps_resolution_and_tags_and_three_planes_stay_planes():
    stored = noisy(3, 60, 90)
    tags = [(315, "s", 0, "A lab", True), (286, "2I", 1, (3, 2), True)]
    tifffile.imwrite(
        "in.tif",
        stored,
        photometric="minisblack",
        resolution=(300, 150),
        resolutionunit="inch",
        extratags=tags,
        byteorder=">",
    )
    sparsenb.denoise_file("in.tif", "out.tif")
    np.testing.assert_array_equal(by_pillow("out.tif"), sparsenb.denoise(stored))
    with Image.open("out.tif") as file:
        assert (file.info["dpi"], file.tag_v2[315], file.tag_v2[286]) == ((300, 150), "A lab", 1.5)


@pytest.mark.parametrize("axes", ["ZYX", "CYX", "YXS", "TYX"])
def test_axes_are_respected(axes):
    tifffile.imwrite("in.tif", stored := noisy(6, 40, 7), photometric="minisblack")
    output = sparsenb.denoise_file("in.tif", "out.tif", axes=axes)
    np.testing.assert_array_equal(tifffile.imread(output), sparsenb.denoise(stored, axes=axes))


@pytest.mark.filterwarnings("ignore::sparsenb.files.MetadataWarning")
def test_every_series_is_kept():
    stored = [noisy(4, 30, 40), noisy(50, 60, seed=1)]
    with tifffile.TiffWriter("in.ome.tif") as file:
        for number, array in enumerate(stored):
            file.write(
                array,
                photometric="minisblack",
                metadata={"axes": "ZYX"[-array.ndim :], "Name": f"well {number}"},
            )
    for name in ("out.ome.tif", "out.ome.zarr", "out.nc"):
        sparsenb.denoise_file("in.ome.tif", name)
        for number, array in enumerate(stored):
            np.testing.assert_array_equal(sparsenb.open(name, series=number), sparsenb.denoise(array))
    assert [image.name for image in ome_of("out.ome.tif").images] == ["well 0", "well 1"]
    yaozarrs.validate_zarr_store("out.ome.zarr")
    assert len(ome_types.from_xml("out.ome.zarr/OME/METADATA.ome.xml", validate=True).images) == 2
    with pytest.raises(sparsenb.InputError, match="--series"):
        sparsenb.denoise_file("in.ome.tif", "out.npy")
    np.testing.assert_array_equal(
        np.load(sparsenb.denoise_file("in.ome.tif", "out.npy", series="well 1")), sparsenb.denoise(stored[1])
    )


@pytest.mark.filterwarnings("ignore::sparsenb.files.MetadataWarning")
def test_a_slide_keeps_its_pyramid_and_scale():
    stored = noisy(530, 70, 3, dtype="uint8")
    description = "Aperio Image Library v12\n70x530 |AppMag = 20|MPP = 0.4990"
    with tifffile.TiffWriter("in.svs") as file:
        options = {"photometric": "rgb", "metadata": None, "description": description, "compression": "zlib"}
        file.write(stored, tile=(64, 64), **options)
        file.write(stored[::8, ::8], **options)
        file.write(stored[::4, ::4], tile=(64, 64), **options)
    sparsenb.denoise_file("in.svs", "out.ome.tif")
    assert ome_of("out.ome.tif").images[0].pixels.physical_size_x == 0.499
    with rasterio.open("out.ome.tif") as file:
        full = np.moveaxis(file.read(), 0, -1)
    np.testing.assert_array_equal(full, sparsenb.denoise(stored, axes="YXS"))
    np.testing.assert_allclose(
        tifffile.imread("out.ome.tif", level=1), full.reshape(265, 2, 35, 2, 3).mean((1, 3)), rtol=1e-6
    )
    np.testing.assert_array_equal(tifffile.imread("out.ome.tif", series=1), stored[::8, ::8])


def test_pyramid_levels_are_means_of_valid_pixels():
    stored = noisy(1031, 40, dtype="float32")
    stored[:3] = np.nan
    np.save("in.npy", stored)
    sparsenb.denoise_file("in.npy", "out.ome.zarr")
    full, half, quarter = (by_tensorstore(f"out.ome.zarr/{level}") for level in range(3))
    assert (half.shape, quarter.shape) == ((516, 20), (258, 10))
    assert np.isnan(half[0]).all()
    np.testing.assert_allclose(half[1], full[3].reshape(20, 2).mean(1), rtol=1e-6)
    np.testing.assert_allclose(half[2:-1], full[4:-1].reshape(-1, 2, 20, 2).mean((1, 3)), rtol=1e-6)
    np.testing.assert_allclose(half[-1], full[-1].reshape(20, 2).mean(1), rtol=1e-6)


@pytest.mark.filterwarnings("error::sparsenb.files.MetadataWarning")
def test_mrc():
    with mrcfile.new("in.mrc", stored := noisy(7, 50, 60, dtype="int16")) as file:
        file.voxel_size, file.header.origin = (1.5, 1.5, 3), (10, 20, 30)
        file.set_extended_header(np.arange(16, dtype=np.uint8).view("V1"))
        file.header.exttyp = b"CCP4"
    sparsenb.denoise_file("in.mrc", "out.mrc")
    expected = sparsenb.denoise(stored)
    np.testing.assert_array_equal(np.fromfile("out.mrc", "<f4", offset=1040).reshape(stored.shape), expected)
    assert mrcfile.validate("out.mrc", print_file=io.StringIO())
    with mrcfile.open("out.mrc") as file:
        assert (file.voxel_size.item(), file.header.origin.item()) == ((1.5, 1.5, 3), (10, 20, 30))
        assert file.extended_header.tobytes() == bytes(range(16))
    assert record_of("out.mrc")["input"] == "in.mrc"


def test_png_keeps_its_depth_and_alpha():
    stored = noisy(50, 60, 4, dtype="uint8")
    stored[..., 3] = 255
    stored[:10, :, 3] = 0
    Image.fromarray(stored).save("in.png", dpi=(254, 254))
    with Image.open(sparsenb.denoise_file("in.png", "out.png")) as file:
        result = np.asarray(file)
        assert (file.info["dpi"], "sparsenb" in file.text) == ((254, 254), True)
    np.testing.assert_array_equal(result[..., 3], stored[..., 3])
    np.testing.assert_array_equal(result[:10], stored[:10])
    assert np.diff(result[10:, :, 0].astype(int)).std() < np.diff(stored[10:, :, 0].astype(int)).std() / 3


@pytest.mark.filterwarnings("error")
def test_hdf5_keeps_everything_around_the_image():
    with h5py.File("in.h5", "w") as file:
        raw = file.create_dataset(
            "scan/raw", data=(stored := noisy(6, 50, 60)), chunks=(2, 16, 16), compression="gzip"
        )
        raw.attrs.update({"element_size_um": [2, 0.1, 0.1], "note": np.bytes_("fixed")})
        file["scan/positions"], file["title"], file["link"] = (
            np.ones((100, 3)),
            "text",
            h5py.SoftLink("/scan/raw"),
        )
        file["depth"] = np.arange(6.0)
        file["depth"].make_scale()
        raw.dims[0].attach_scale(file["depth"])
    with h5py.File(sparsenb.denoise_file("in.h5", "out.h5")) as file:
        np.testing.assert_array_equal(file["link"], sparsenb.denoise(stored))
        assert file["scan/raw"].attrs["element_size_um"].tolist() == [2, 0.1, 0.1]
        assert (file["scan/raw"].attrs["note"], file["scan/raw"].dims[0][0].name) == (b"fixed", "/depth")
        assert (file["title"][()], file["scan/positions"].shape) == (b"text", (100, 3))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("version", [2, 3])
def test_plain_zarr(version):
    stored = noisy(6, 50, 60)
    zarr.create_array("in.zarr", data=stored, attributes={"lens": "40x"}, zarr_format=version)
    sparsenb.denoise_file("in.zarr", "out.zarr")
    np.testing.assert_array_equal(by_tensorstore("out.zarr"), sparsenb.denoise(stored))
    assert zarr.open("out.zarr", mode="r").attrs["lens"] == "40x"

    group = zarr.create_group("group.zarr", zarr_format=version, attributes={"lens": "40x"})
    group.create_array("scan/raw", data=stored)
    group.create_array("times", data=np.arange(6))
    result = zarr.open(sparsenb.denoise_file("group.zarr", "clean.zarr"), mode="r")
    np.testing.assert_array_equal(result["scan/raw"][:], sparsenb.denoise(stored))
    assert (result.attrs["lens"], result["times"][-1]) == ("40x", 5)
