"""Shapes, dtypes, ranges and options."""

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import sparsenb
from sparsenb import InputError, denoise
from tests.scenes import cells, noisy, rms, rng

METHODS = ["fast", "balanced", "best", "ista", "global"]
SMALL_INTEGERS = noisy(60 * cells((70, 90)) + 30, 5).round()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("sigma", [None, 0.1])
def test_every_method_removes_most_of_the_noise(method, sigma):
    clean = cells((128, 160))
    assert rms(denoise(noisy(clean, 0.1), sigma=sigma, method=method) - clean) < 0.05


@pytest.mark.parametrize(
    "shape", [(2, 5), (1, 32, 32), (8, 16), (1, 1), (1, 300), (300, 1), (3, 1, 9), (9, 9)]
)
@pytest.mark.parametrize("options", [{}, {"sigma": 1}, {"sigma": 1, "method": "ista"}, {"noise": "speckle"}])
def test_tiny_and_thin_shapes(shape, options):
    image = rng().normal(300, 30, shape)  # too high for dB, whose mean is kept as power
    result = denoise(image, **options)
    assert result.shape == shape
    assert result.mean() == pytest.approx(image.mean(), rel=1e-5)


@given(
    arrays.arrays(
        arrays.floating_dtypes() | arrays.integer_dtypes(),
        arrays.array_shapes(min_dims=2, max_dims=2, max_side=30),
    ),
    st.booleans(),
)
def test_any_values_give_finite_results_where_they_were_finite(image, blind):
    result = denoise(image, sigma=None if blind else 1)
    assert result.dtype == (np.float32 if image.itemsize <= 2 or image.dtype.str[1:] == "f4" else np.float64)
    np.testing.assert_array_equal(np.isfinite(result), np.isfinite(image))


@pytest.mark.parametrize("dtype", [">u2", ">f4", "f2", "i1", "u4", "i8"])
@pytest.mark.parametrize("counts", [False, True])
def test_dtypes_give_the_same_bits(dtype, counts):
    image = rng().poisson(60 * cells((128, 128)) + 1) if counts else SMALL_INTEGERS
    as_floats = image.astype("f8" if dtype in ("u4", "i8") else "f4")
    np.testing.assert_array_equal(denoise(image.astype(dtype)), denoise(as_floats), strict=True)


@pytest.mark.parametrize(
    ("dtype", "offset"), [("i4", -(2**30)), ("u4", 2**32 - 999), (">i4", 2**30), ("i8", 2**45)]
)
@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
def test_large_integers_keep_their_bits(dtype, offset, wrap):
    clean = 100 * cells((70, 90))
    bands = (np.array([noisy(clean, 8, seed) for seed in range(2)]).round().astype("i8") + offset).astype(
        dtype
    )
    result = np.asarray(denoise(wrap(bands), axes="SYX", bands=[0]))
    assert rms(result[0] - offset - clean) < 4
    np.testing.assert_array_equal(result[1].astype(dtype), bands[1])
    np.testing.assert_array_equal(np.asarray(denoise(wrap(bands), strength=0)).astype(dtype), bands)


def test_layouts_give_the_same_bits_and_are_left_alone(tmp_path):
    np.save(tmp_path / "image.npy", SMALL_INTEGERS)
    mapped, backwards = (
        np.load(tmp_path / "image.npy", mmap_mode="r"),
        SMALL_INTEGERS[::-1, ::-1].copy()[::-1, ::-1],
    )
    expected = denoise(SMALL_INTEGERS)
    for form in (mapped, np.asfortranarray(SMALL_INTEGERS), backwards, SMALL_INTEGERS.tolist()):
        result = denoise(form)
        assert type(result) is np.ndarray
        np.testing.assert_array_equal(result, expected)
        np.testing.assert_array_equal(form, np.load(tmp_path / "image.npy"))


@pytest.mark.filterwarnings("ignore:.*flags or classes")
@pytest.mark.parametrize("sigma", [None, 100])
def test_a_full_range_step_does_not_wrap(sigma):
    step = np.uint16(65535 * (np.indices((64, 64))[1] > 30))
    np.testing.assert_array_equal(denoise(step, sigma=sigma), step)
    rough = noisy(step, 100).clip(0, 65535).astype("u2")
    assert abs(denoise(rough, sigma=sigma) - step).max() < 1000


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("value", [0, 0.1, -7, 1e30])
@pytest.mark.parametrize("options", [{}, {"sigma": 3}, {"sigma": 3, "guess_fill": False}])
def test_a_constant_comes_back_exactly(method, value, options):
    np.testing.assert_array_equal(denoise(np.full((12, 40), value), method=method, **options), value)


@pytest.mark.parametrize(
    ("scale", "offset", "dtype"),
    [(1e-20, 0, "f4"), (1e20, 0, "f4"), (1e-80, 0, "f8"), (1, 1e9, "f8"), (1, -25, "f4")],
)
@pytest.mark.parametrize("blind", [False, True])
def test_scaling_or_shifting_the_input_does_the_same_to_the_result(scale, offset, dtype, blind):
    image = noisy(20 * cells((96, 96)), 1)
    result = denoise((scale * image + offset).astype(dtype), sigma=None if blind else scale)
    np.testing.assert_allclose(
        (result.astype(float) - offset) / scale, denoise(image, sigma=None if blind else 1), atol=0.01
    )


def test_strength_scales_the_noise_and_zero_returns_the_input():
    np.testing.assert_array_equal(denoise(SMALL_INTEGERS, strength=0), SMALL_INTEGERS)
    np.testing.assert_array_equal(denoise(SMALL_INTEGERS, sigma=0), SMALL_INTEGERS)
    np.testing.assert_array_equal(
        denoise(SMALL_INTEGERS, sigma=2, strength=2), denoise(SMALL_INTEGERS, sigma=4)
    )


def test_axes_are_respected():
    data = noisy(np.array([cells((64, 72))] * 3), 0.2)
    alone = np.array([denoise(plane, sigma=0.2) for plane in data])
    for axes in ("CYX", "IYX"):
        np.testing.assert_allclose(denoise(data, sigma=0.2, axes=axes), alone, atol=1e-3)
    last = np.moveaxis(data, 0, -1)
    np.testing.assert_array_equal(denoise(last, channel_axis=-1), denoise(last, axes="YXC"))
    for first in "ZS":
        joint = denoise(data, sigma=0.2, axes=f"{first}YX")
        assert rms(joint - cells((64, 72))) < 0.95 * rms(alone - cells((64, 72)))
        np.testing.assert_array_equal(np.moveaxis(denoise(last, sigma=0.2, axes=f"YX{first}"), -1, 0), joint)


@pytest.mark.parametrize(
    ("image", "options", "cause"),
    [
        (np.zeros((30, 30, 3)), {}, "pass axes"),
        (np.zeros((2, 2, 30, 30)), {}, "pass axes"),
        (np.zeros(30), {}, "at least 2 axes"),
        (np.zeros((0, 30)), {}, "empty"),
        (np.zeros((9, 9), complex), {}, "complex"),
        (np.zeros((9, 9), bool), {}, "bool"),
        (np.zeros((9, 9)), {"axes": "ZYX"}, "one letter for each axis"),
        (np.zeros((9, 9)), {"axes": "ZX"}, "Y and X once each"),
        (np.zeros((9, 9)), {"channel_axis": 0}, "channel_axis"),
        (np.zeros((9, 9)), {"sigma": -1}, "sigma=-1"),
        (np.zeros((9, 9)), {"sigma": np.nan}, "sigma=nan"),
        (np.zeros((9, 9)), {"sigma": [1, 2]}, "2 channels"),
        (np.zeros((9, 9)), {"sigma": 1, "noise": "speckle"}, "not both"),
        (da.zeros((9, 9)), {"sigma": 1, "noise": dask.delayed(sparsenb.NoiseModel.gaussian)(1)}, "not both"),
        (da.zeros((9, 9)), {"noise": da.ones((9, 9))}, "NoiseModel"),
        (np.zeros((9, 9)), {"bands": 0}, "bands must list"),
        (np.zeros((9, 9)), {"noise": "pink"}, "pink"),
        (np.zeros((9, 9)), {"method": "bm3d"}, "balanced"),
        (np.zeros((9, 9)), {"strength": -1}, "strength"),
        (np.zeros((9, 9)), {"bands": [3]}, "bands"),
        (np.zeros((9, 9)), {"mask": np.zeros((4, 4))}, "mask"),
        (np.zeros((9, 9)), {"device": "tpu"}, "device"),
        (np.broadcast_to(0, (5000, 9, 9)), {"axes": "SYX"}, "limit of 4096"),
    ],
)
def test_bad_input_names_its_cause(image, options, cause):
    with pytest.raises(InputError, match=cause) as raised:
        sparsenb.denoise(image, **options)
    assert "\n" not in str(raised.value)
