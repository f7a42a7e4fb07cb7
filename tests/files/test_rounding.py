"""Whole-number outputs keep the light, and what is copied keeps its bits."""

import numpy as np
import pytest
import tifffile
import zarr
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image as Picture

import sparsenb
from sparsenb.files.values import halved, stored_as
from sparsenb.geometry.tiling import tiles, whole
from sparsenb.io.dither import Dither
from sparsenb.io.model import Image
from sparsenb.io.pixels import Pixels
from tests.files.helpers import noisy, refusal

pytestmark = pytest.mark.filterwarnings("ignore::sparsenb.files.MetadataWarning")


def image_of(values, axes, **metadata):
    return Image("image", Pixels(values.shape, values.dtype, (1,) * values.ndim, None), axes, **metadata)


def rounded(values, axes, dtype="uint16", **metadata):
    image = image_of(values, axes, **metadata)
    return stored_as(values, values, whole(values.shape), image, np.dtype(dtype), None)


def dim_counts(mean, *shape):
    waves = 1 + np.sin(np.indices(shape)[-1] / 11) / 3
    return np.random.default_rng(0).poisson(mean * waves).astype("uint8")


@given(st.floats(0, 3), st.sampled_from("TZCSN"))
def test_sums_are_kept_over_squares_and_along_every_axis(level, letter):
    error = rounded(np.full((64, 64, 64), level, "f4"), letter + "YX") - np.float32(level)
    assert abs(error).max() <= 1
    assert abs(error.reshape(64, 8, 8, 8, 8).sum((2, 4))).max() < 4
    assert max(abs(error.sum(axis)).max() for axis in range(3)) < 4


@given(st.tuples(st.integers(1, 5), st.integers(1, 30), st.integers(1, 30)))
def test_any_tiles_and_any_order_of_axes_give_the_same_bits(tile):
    values = np.random.default_rng(0).uniform(0, 9, (5, 30, 30))
    expected, image = rounded(values, "TYX"), image_of(values, "TYX")
    for core in tiles(values.shape, tile):
        part = stored_as(values[core], values[core], core, image, expected.dtype, None)
        np.testing.assert_array_equal(part, expected[core])
    np.testing.assert_array_equal(rounded(values.T, "XYT").T, expected)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint32", "int64", "uint64"])
def test_whole_numbers_stay_and_nothing_wraps(dtype):
    limits = np.iinfo(dtype)
    values = np.random.default_rng(0).integers(limits.min, limits.max, (300, 400), dtype, endpoint=True)
    values[0, :2] = limits.min, limits.max
    image, core = image_of(values, "YX"), whole(values.shape)
    np.testing.assert_array_equal(stored_as(1.0 * values, values, core, image, values.dtype, None), values)
    low, high = rounded(np.float32([[-1e30, 1e30]]), "YX", dtype)[0].tolist()
    assert (low, high) == (limits.min, pytest.approx(limits.max, rel=1e-15))


def test_grey_stays_grey():
    colours = rounded(np.full((20, 20, 3), 7.4), "YXS", "uint8", rgb=True)
    assert (colours == colours[..., :1]).all()


@pytest.mark.parametrize("mean", [0.02, 0.3, 0.5, 1.7])
def test_a_pyramid_keeps_the_mean_of_each_frame_and_of_each_pixel(mean):
    values = rounded(np.full((100, 128, 128), mean), "TYX")
    for level in (1, 2, 3):
        image, core = image_of(values, "TYX"), whole((100, *[128 >> level] * 2))
        values = halved(values, core, "TYX", None, None, Dither.of(image, level))
        assert values.mean() == pytest.approx(mean, abs=0.002)
        assert abs(values.mean((1, 2)) - mean).max() < 0.02
        assert (values.mean(0) - mean).std() < 0.05  # what chance leaves of 100 frames


def test_no_valid_pixel_of_a_pyramid_becomes_nodata():
    values = np.int16([[-1, 1, 0, 0, 0, 6], [1, -1, 0, 0, 0, 0]])
    half = halved(values, whole((1, 3)), "YX", 0, None, Dither.of(image_of(values, "YX"), 1))
    assert half.tolist() == [[1, 0, 6]]


@pytest.mark.parametrize("mean", [0.05, 0.3])
def test_dim_counts_keep_their_light_in_files(mean, request):
    Picture.fromarray(counts := dim_counts(mean, 200, 260)).save("in.png")
    png = np.asarray(Picture.open(sparsenb.denoise_file("in.png", "out.png")))
    assert png.mean() == pytest.approx(counts.mean(), rel=0.01)
    assert not np.array_equal(png, counts)
    request.getfixturevalue("small_tiles")
    tiled = tifffile.imread(sparsenb.denoise_file("in.png", "out.tif", dtype="same"))
    np.testing.assert_array_equal(tiled, png, strict=True)


def test_dim_counts_keep_their_light_in_a_stored_pyramid():
    np.save("in.npy", counts := dim_counts(0.2, 64, 1100))
    sparsenb.denoise_file("in.npy", "out.ome.zarr", dtype="same", method="fast")
    for level in range(3):
        assert zarr.open_array(f"out.ome.zarr/{level}")[...].mean() == pytest.approx(counts.mean(), rel=0.01)


@pytest.mark.parametrize(("dtype", "flag"), [("int32", 2**30 + 1), ("uint64", 2**63 + 1)])
def test_copied_bands_keep_every_bit_or_are_refused(dtype, flag, capsys, tmp_path):
    bands = noisy(2, 40, 50, dtype=dtype)
    bands[1] += np.array(flag, dtype)
    np.save("in.npy", bands)
    options = {"axes": "SYX", "bands": [0]}
    same = np.load(sparsenb.denoise_file("in.npy", "same.npy", dtype="same", **options))
    np.testing.assert_array_equal(same[1], bands[1], strict=True)
    command = ["denoise", "in.npy", "out.npy", "--axes", "SYX", "--bands", 0, "--quiet"]
    assert "copied exactly" in refusal(capsys, tmp_path, *command, "--dtype", "float32")
    if dtype == "uint64":
        assert "--dtype same" in refusal(capsys, tmp_path, *command)
    else:
        np.testing.assert_array_equal(
            np.load(sparsenb.denoise_file("in.npy", "out.npy", **options))[1], bands[1]
        )
