"""Noise measured on a region that the user points at."""

import numpy as np
import pytest
import xarray as xr
from scipy import ndimage

from sparsenb import InputError, NoiseModel, denoise, estimate_noise
from tests.scenes import decibels_worse, rng

SHAPE, LAKE = (160, 192), np.s_[10:70, 20:100]
Y, X = np.indices(SHAPE)
GROUND = 100 + 8 * ndimage.gaussian_filter(rng().standard_t(3, SHAPE), 0.8)
GROUND[LAKE] = (60 + 0.3 * X + 0.004 * Y**2)[LAKE]


def grain(kernel, seed=1):
    """Unit noise, smoothed along each axis by a kernel, and its model."""
    kernels = [np.array(one) / np.linalg.norm(one) for one in kernel]
    lags = [np.correlate(one, one, "full")[len(one) - 1 :] for one in kernels]
    correlation = np.outer(*(one / one[0] for one in lags))
    return ndimage.convolve(rng(seed).normal(size=SHAPE), np.outer(*kernels)), correlation


IMAGE = GROUND + 3 * grain(([1], [1]))[0]


@pytest.mark.parametrize(
    "kernel", [([1], [1]), ([1, 3, 1], [1, 3, 1]), ([1], [1, 2, 2, 1]), ([1, 2, 1], [1, 2, 1])]
)
def test_a_calm_region_does_as_well_as_the_true_model(kernel):
    noise, correlation = grain(kernel)
    image, true = GROUND + 3 * noise, NoiseModel.gaussian(3, correlation=correlation)
    found = estimate_noise(image, calm=LAKE).channels[0]
    assert found.sigma_at(GROUND[LAKE].mean()) == pytest.approx(3, rel=0.06) and not found.note
    np.testing.assert_allclose(found.autocovariance, true.channels[0].autocovariance, atol=0.08)
    assert decibels_worse(denoise(image, calm=LAKE), denoise(image, noise=true), GROUND) < 0.3


def test_texture_there_counts_as_noise():
    land = np.s_[90:150, 20:180]
    assert estimate_noise(IMAGE, calm=land).sigma == pytest.approx(IMAGE[land].std(), rel=0.05)


def test_speckle_gets_its_looks_from_there():
    found = estimate_noise(GROUND * rng().gamma(6, 1 / 6, SHAPE), noise="speckle-intensity", calm=LAKE)
    assert found.channels[0].sigma_at(80) == pytest.approx(80 / 6**0.5, rel=0.05)


def test_photon_noise_still_follows_the_signal():
    photons = rng().poisson(np.where(X < 100, 20, 2 * X))
    found = estimate_noise(photons, calm=np.s_[:, :90]).channels[0]
    assert found.variance_at([20, 300]) == pytest.approx([20, 300], rel=0.15)


@pytest.mark.parametrize("order", [("y", "x"), ("x", "y")])
def test_slices_masks_and_coordinates_agree(order):
    array = xr.DataArray(IMAGE, {"y": 9000 - 10 * Y[:, 0], "x": X[0] / 2}, ("y", "x"))
    mask = xr.zeros_like(array, bool)
    mask[LAKE] = True
    array, expected = array.transpose(*order), estimate_noise(IMAGE, calm=LAKE)
    rising, falling = ({"y": y, "x": slice(10, 49.5)} for y in (slice(8310, 8900), slice(8900, 8310)))
    for calm in (
        LAKE if order[0] == "y" else LAKE[::-1],
        mask,
        mask.transpose(*order).values,
        rising,
        falling,
    ):
        assert estimate_noise(array, calm=calm) == expected
    assert estimate_noise(array.chunk(50), calm=rising).compute() == expected


def test_a_ragged_mask_in_a_large_image_leaves_the_shore_out():
    image = 50 * rng().normal(size=(700, 900))
    y, x = np.indices(image.shape)
    lake = (np.hypot(y - 600, x - 700) < 40) | (np.hypot(y - 20, x - 20) < 5)
    image[lake] /= 25
    assert estimate_noise(image, calm=lake).sigma == pytest.approx(2, rel=0.05)


def test_one_date_of_some_variables_beside_a_dead_one():
    dates = np.array([IMAGE, GROUND + 9 * grain(([1], [1]))[0]])
    variables = {
        "a": dates,
        "b": 2 * dates[:, ::-1][:, ::-1] + rng(5).normal(size=dates.shape),
        "dead": np.nan * dates,
    }
    dataset = xr.Dataset({name: (("time", "y", "x"), values) for name, values in variables.items()})
    dataset = dataset.assign(still=(("y", "x"), IMAGE)).assign_coords(
        time=np.array(["2024-05-01", "2024-06-01"], "M8[ns]")
    )
    found = estimate_noise(dataset, calm={"time": "2024-06", "y": LAKE[0], "x": LAKE[1]})
    sigmas = [model.channels[0].sigma_at(80) for model in found.values()]
    assert sigmas == pytest.approx([9, 18, 0, 3], rel=0.1)


def test_a_variable_on_another_grid_is_not_measured_in_the_wrong_place():
    dates = np.array([IMAGE] * 2)
    dataset = xr.Dataset({"a": (("time", "y", "x"), dates), "b": (("time", "v", "u"), dates[:, ::2, ::2])})
    found = estimate_noise(dataset, calm={"time": 0, "y": LAKE[0], "x": LAKE[1]})
    assert found["b"] == estimate_noise(dataset.b)
    with pytest.raises(InputError, match="differ in size"):
        estimate_noise(dataset, calm=LAKE)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"calm": np.s_[500:600, 0:50]}, "outside the image"),
        ({"calm": np.s_[0:4, 0:150]}, "4×150 pixels"),
        ({"calm": np.s_[0:50:2, 0:50]}, "without steps"),
        ({"calm": np.s_[0:50]}, "slices of pixels"),
        ({"calm": (0, 50, 0, 50)}, "each of Y and X"),
        ({"calm": X[:50] > 9}, "has shape"),
        ({"calm": X < 0}, "True somewhere"),
        ({"calm": {"x": slice(0, 9)}}, "xarray"),
        ({"calm": LAKE, "sigma": 1}, "or sigma"),
        ({"calm": LAKE, "mask": X < 110}, "missing, masked"),
    ],
)
def test_a_useless_region_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        denoise(IMAGE, **options)
