"""Colour tables, colour spaces and orientation are kept, or the file is refused."""

import numpy as np
import pytest
import tifffile
from PIL import Image, PngImagePlugin

import sparsenb
from tests.files.helpers import noisy

pytestmark = pytest.mark.filterwarnings("ignore:.*will not have the input's")
GREY = noisy(40, 50, dtype="uint8")
RAMP = np.arange(256, dtype="uint8")


def save_indexed(indices, table):
    picture = Image.fromarray(indices)
    picture.putpalette(np.asarray(table, "uint8").tobytes())
    picture.save("in.png")


@pytest.mark.parametrize(
    "table", [np.outer(RAMP, [0, 1, 0]), np.outer(RAMP[::-1], [1, 1, 1]), np.outer(RAMP, [1, 0.5, 0])]
)
def test_a_png_with_a_smooth_table_holds_intensities(table):
    save_indexed(GREY, table)
    Image.fromarray(GREY).save("grey.png")
    np.testing.assert_array_equal(
        sparsenb.open(sparsenb.denoise_file("in.png", "a.tif")), sparsenb.denoise(GREY)
    )
    with Image.open(sparsenb.denoise_file("in.png", "a.png")) as file:
        np.testing.assert_array_equal(file, sparsenb.open(sparsenb.denoise_file("grey.png", "b.png")))
        assert file.getpalette() == table.astype("uint8").ravel().tolist()


@pytest.mark.parametrize("color", [(1, 1, 1), (1, 0, 1)])
def test_a_png_whose_table_was_shuffled_to_save_room(color):
    shades = np.random.default_rng(0).permutation(np.unique(GREY))
    indices = (GREY[..., None] == shades).argmax(-1).astype("uint8")
    save_indexed(indices, np.outer(shades, color))
    np.testing.assert_array_equal(sparsenb.open("in.png"), GREY)


def test_a_png_of_arbitrary_colours_is_refused():
    save_indexed(GREY, np.random.default_rng(0).integers(0, 256, (256, 3)))
    with pytest.raises(sparsenb.InputError, match="palette"):
        sparsenb.denoise_file("in.png", "out.tif")


@pytest.mark.filterwarnings("error")
def test_a_png_keeps_its_gamma_and_the_text_after_its_pixels(tmp_path):
    info = PngImagePlugin.PngInfo()
    info.add(b"gAMA", (100000).to_bytes(4))
    Image.fromarray(GREY).save("in.png", pnginfo=info)
    content = (tmp_path / "in.png").read_bytes()
    with (tmp_path / "in.png").open("wb") as file:
        file.write(content[:-12])
        PngImagePlugin.putchunk(file, b"tEXt", b"Comment\0late")
        file.write(content[-12:])
    with Image.open(sparsenb.denoise_file("in.png", "out.png")) as file:
        assert (file.info["gamma"], file.info["Comment"]) == (1, "late")


@pytest.mark.parametrize("output", ["out.png", "out.tif", "out.ome.tif"])
@pytest.mark.parametrize("name", ["in.jpg", "in.png", "in.tif"])
def test_orientation(name, output):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(GREY).save(name, exif=exif)
    with Image.open(sparsenb.denoise_file(name, output)) as file:
        assert file.getexif()[274] == 6


@pytest.mark.parametrize("exif", [b"no such header", b"II*\0\x08\0\0\0\x05\0\x12"])
def test_damaged_exif_data_does_not_cost_the_pixels(exif):
    Image.fromarray(GREY).save("in.png", exif=exif)
    np.testing.assert_array_equal(sparsenb.open("in.png"), GREY)


@pytest.mark.parametrize(
    ("photometric", "compression", "cause"),
    [
        ("cielab", None, "CIELab"),
        ("icclab", None, "CIELab"),
        ("ycbcr", None, "YCbCr"),
        ("ycbcr", "lzw", "YCbCr"),
    ],
)
def test_colour_spaces_whose_samples_are_no_light(photometric, compression, cause):
    tifffile.imwrite(
        "in.tif", noisy(40, 50, 3, dtype="uint8"), photometric=photometric, compression=compression
    )
    with pytest.raises(sparsenb.InputError, match=f"{cause} colours"):
        sparsenb.denoise_file("in.tif", "out.tif")


def test_premultiplied_alpha_stays_so():
    tifffile.imwrite(
        "in.tif", noisy(40, 50, 4, dtype="uint8"), photometric="rgb", extrasamples=["assocalpha"]
    )
    with tifffile.TiffFile(sparsenb.denoise_file("in.tif", "out.tif")) as file:
        assert file.pages.first.extrasamples == (tifffile.EXTRASAMPLE.ASSOCALPHA,)
