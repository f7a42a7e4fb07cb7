"""Datasets as odc-stac gives them, and options by name."""

import json
import logging

import dask
import numpy as np
import pytest
import xarray as xr
from dask.distributed import Client
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from sparsenb import InputError, NoiseModel, denoise, estimate_noise
from tests.cluster import running_cluster
from tests.scenes import cells, decibels_worse, noisy, rms, rng

PLANE, DIMS = ("y", "x"), ("time", "y", "x")
FAST = {"method": "fast"}
BANDS, OTHERS = ["red", "green", "nir"], ["dem", "cloud_prob", "sun_zenith", "SCL", "cloud"]
GROUND = np.array([cells((64, 72))] * 2)
TRUTH = {name: 1000 + gain * GROUND for name, gain in zip(BANDS, (500, 700, 900), strict=True)}


def scene():
    """Each band has its own type, nodata value and holes."""
    variables = {}
    kinds = zip(TRUTH.items(), ("uint16", "int16", "float64"), (0, -9999, np.nan), strict=True)
    for seed, ((name, truth), dtype, nodata) in enumerate(kinds):
        values = noisy(truth, 80, seed)
        values[0, 8 * seed : 8 * seed + 3, :20] = nodata
        variables[name] = DIMS, values.astype(dtype), {"nodata": nodata, "units": "1"}
    variables |= {
        "dem": (PLANE, np.float32(noisy(100 * GROUND[0], 5)), {"units": "m"}),
        "cloud_prob": (DIMS, np.uint8(noisy(40 + 20 * GROUND, 5))),
        "sun_zenith": (DIMS, np.int16(noisy(4000 + 0 * GROUND, 5))),
        "SCL": (DIMS, np.uint8(rng().integers(0, 12, GROUND.shape)), {"nodata": 0}),
        "cloud": (DIMS, GROUND > 0.8),
    }
    coords = {
        "time": np.array(["2024-05-01", "2024-05-06"], "M8[ns]"),
        "y": 5000 - 10.0 * np.arange(64),
        "x": 300 + 10.0 * np.arange(72),
        "spatial_ref": 32630,
    }
    return xr.Dataset(variables, coords)


def changed(before, after):
    same = (
        name for name, old in before.items() if old.identical(after[name]) and old.dtype == after[name].dtype
    )
    return set(before) - set(same)


def refuse_to_compute(*_, **__):
    raise AssertionError("computed")


def test_bands_help_each_other_and_the_rest_is_copied():
    dataset = scene()
    result = denoise(dataset, **FAST)
    assert changed(dataset, result) == set(BANDS)
    assert [result[name].dtype for name in BANDS] == ["float32", "float32", "float64"]
    for name in BANDS:
        alone = denoise(dataset[name], **FAST)
        holes = ~(dataset[name] > 0)
        xr.testing.assert_equal(result[name].where(holes), alone.where(holes))
        assert decibels_worse(result[name].values[1], alone.values[1], TRUTH[name][1]) < -0.5


@settings(max_examples=4)
@given(sides=st.lists(st.integers(20, 72), min_size=3, max_size=3), order=st.permutations(BANDS + OTHERS))
def test_neither_chunks_nor_order_change_a_bit(sides, order):
    dataset = scene()
    lazy = (
        dataset[order]
        .chunk()
        .assign({name: dataset[name].chunk(time=1, x=side) for name, side in zip(BANDS, sides, strict=True)})
    )
    with dask.config.set(scheduler=refuse_to_compute):
        result = denoise(lazy, mask="cloud", **FAST)
    assert [result[name].chunks for name in BANDS] == [lazy[name].chunks for name in BANDS]
    result = result.compute()
    assert changed(dataset, result) == set(BANDS)
    xr.testing.assert_equal(result, denoise(dataset, mask=dataset.cloud, **FAST))


def test_other_grids_other_units_and_indices_are_denoised_alone():
    dataset = scene()[["red", "nir"]].isel(time=1, drop=True)
    others = {
        "coarse": (("row", "column"), dataset.red.values + 1),
        "lwir": (PLANE, noisy(300 + GROUND[0], 0.2, 7), {"units": "K"}),
        "ndvi": (dataset.nir - dataset.red) / (dataset.nir + dataset.red),
    }
    result = denoise(whole := dataset.assign(others), axes="YX", **FAST)
    xr.testing.assert_equal(result[["red", "nir"]], denoise(dataset, **FAST))
    for name in others:
        xr.testing.assert_equal(result[name], denoise(whole[name], axes="YX", **FAST))


def test_unrelated_variables_lose_nothing():
    truth = {name: 1 + cells((128, 128), seed) for seed, name in zip((0, 0, 3, 6, 9), "abcde", strict=True)}
    blurred = ndimage.gaussian_filter(rng(3).normal(size=(128, 128)), 1)
    values = {name: noisy(truth[name], 0.15, seed) for seed, name in enumerate("abc")}
    values |= {"d": truth["d"] + 0.5 * blurred, "e": truth["e"] * rng().gamma(4, 1 / 4, (128, 128))}
    dataset = xr.Dataset({name: (PLANE, plane) for name, plane in values.items()})
    result = denoise(dataset, **FAST)
    for name, most in zip("abcde", (-0.5, -0.5, 0.2, 0.2, 0.2), strict=True):
        assert decibels_worse(result[name].values, denoise(values[name], **FAST), truth[name]) < most, name


def test_terrain_with_no_imagery_beside_it_is_denoised():
    terrain = scene()[["dem"]].assign(slope=lambda dataset: dataset.dem / 2)
    assert changed(terrain, denoise(terrain, **FAST)) == {"dem", "slope"}


def as_bands(dataset):
    """As stackstac gives them."""
    bands = dataset[[*BANDS, "cloud_prob", "SCL"]].astype(float)
    return bands.assign({name: bands[name].where(bands[name] > 0) for name in BANDS}).to_dataarray("band")


@pytest.mark.filterwarnings("ignore:.*copied exactly")
@pytest.mark.parametrize("stacked", [False, True])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, BANDS),
        ({"bands": ["nir", "cloud_prob"]}, ["nir", "cloud_prob"]),
        ({"sigma": {"SCL": 3, "red": 0}, "noise": {"nir": NoiseModel.gaussian(80)}}, ["SCL", "green", "nir"]),
        ({"mask": {"red": np.True_}}, ["green", "nir"]),
        ({"mask": "red", "sigma": 80}, []),
    ],
)
def test_options_by_name(stacked, options, expected):
    array = as_bands(scene()).isel(time=1)
    result = denoise(array if stacked else array.to_dataset("band"), **options, **FAST)
    result = result if stacked else result.to_dataarray("band")
    assert set(array.band.values[(result != array).any(PLANE)]) == set(expected)


@pytest.mark.filterwarnings("ignore:.*copied exactly")
@pytest.mark.parametrize("make", [lambda dataset: dataset, as_bands])
def test_some_values_of_a_named_band_are_the_mask(make):
    data, hidden = make(scene()), scene().SCL.isin([3, 8])
    xr.testing.assert_equal(denoise(data, mask="SCL=3,8", **FAST), denoise(data, mask=hidden, **FAST))


@pytest.mark.parametrize("make", [lambda dataset: dataset, as_bands])
@pytest.mark.parametrize(
    "options", [{"bands": ["blue"]}, {"sigma": {"blue": 1}}, {"mask": "blue"}, {"mask": {"blue": 1}}]
)
def test_an_unknown_name_is_refused_with_the_known_ones(make, options):
    with pytest.raises(InputError, match=r"names 'blue'.* has red, green, nir"):
        denoise(make(scene()), **options)


def test_rioxarray_has_the_names_in_long_name():
    array = as_bands(scene()).assign_coords(band=range(1, 6)).assign_attrs(long_name=(*BANDS, "CLP", "SCL"))
    with pytest.warns(UserWarning, match="band CLP of the image is an array of probabilities; band SCL"):
        result = denoise(array, sigma={"red": 0}, **FAST)
    assert (result != array).isel(time=1).any(PLANE).values.tolist() == [False, True, True, False, False]
    assert "channel green: Gaussian" in str(estimate_noise(array))


@pytest.mark.parametrize("lazy", [False, True])
def test_estimated_models_can_be_passed_back(lazy):
    dataset = scene().chunk() if lazy else scene()
    models = estimate_noise(dataset)
    assert list(models) == BANDS
    xr.testing.assert_equal(denoise(dataset, noise=models, **FAST), denoise(dataset, **FAST))


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("lazy", [False, True])
def test_the_record_survives_saving(lazy, tmp_path):
    dataset = scene().chunk() if lazy else scene()
    result = denoise(dataset, sigma={"red": 80}, strength=0.9, **FAST)
    result.to_netcdf(tmp_path / "a.nc", engine="h5netcdf")
    result.to_zarr(tmp_path / "a.zarr")
    for saved in (xr.load_dataset(tmp_path / "a.nc"), xr.open_zarr(tmp_path / "a.zarr")):
        (red,) = json.loads(saved.red.attrs["sparsenb"])["images"]
        assert (red["settings"]["strength"], red["together"]) == (0.9, sorted(BANDS))
        assert lazy or NoiseModel.from_dict(red["noise"]).sigma == 80
        assert {"name": "dem", "copied": "a terrain model"} in json.loads(saved.attrs["sparsenb"])["images"]
    assert "sparsenb" not in dataset.attrs | dataset.red.attrs


def textured():
    texture = ndimage.gaussian_filter(rng().standard_t(2, (3, 96, 96)), (0, 0.6, 0.6))
    cover = np.uint8(np.hypot(*np.indices((96, 96))) // 20)
    variables = {"a": (PLANE, texture[0]), "b": (PLANE, texture[1]), "c": (PLANE, texture[2], {"units": "K"})}
    return xr.Dataset(variables | {"cover": (PLANE, cover)})


@pytest.mark.parametrize("lazy", [False, True])
def test_a_dataset_gets_one_message(lazy, caplog):
    with pytest.warns(UserWarning, match="'cover' holds flags or classes"):
        denoise(textured().chunk() if lazy else textured(), **FAST).compute()
    (message,) = [record.message for record in caplog.records if record.levelno >= logging.WARNING]
    assert "noise in 'a', 'b', 'c': " in message and "calm region" in message and "give sigma" in message


def test_radar_is_not_advised_a_sigma(caplog):
    denoise(rng().gamma(4, size=(6, 9)), noise="speckle")
    assert "may leave noise" in caplog.text and "sigma" not in caplog.text


def test_messages_reach_the_client_of_a_cluster(tmp_path):
    with (
        running_cluster(tmp_path, 1) as address,
        Client(address, set_as_default=False) as client,
        pytest.warns(UserWarning) as caught,
    ):
        denoise(textured().chunk(), **FAST).compute(scheduler=client)
    said = [str(warning.message) for warning in caught]
    assert (
        sum("may leave noise" in one for one in said) == sum("flags or classes" in one for one in said) == 1
    )


def single_look(shape=(96, 96)):
    power = 1 + 9 * cells(shape)
    return power, np.complex64(
        (rng(1).normal(size=shape) + 1j * rng(2).normal(size=shape)) * (power / 2) ** 0.5
    )


@pytest.mark.parametrize(
    "wrap", [np.asarray, lambda z: xr.DataArray(z, dims=PLANE).chunk(40), np.ma.masked_invalid]
)
def test_complex_values_give_despeckled_intensity(wrap):
    power, values = single_look()
    with pytest.raises(InputError, match='noise="speckle"'):
        denoise(wrap(values), sigma=1)
    with dask.config.set(scheduler=refuse_to_compute):
        result = denoise(wrap(values), noise="speckle", **FAST)
    assert result.dtype == np.float32
    assert np.mean(result) == pytest.approx(np.mean(abs(values) ** 2), rel=0.01)
    assert rms(np.asarray(result) / power - 1) < 0.3


def test_complex_variables_are_copied_unless_speckle_is_stated():
    values = single_look()[1]
    values[:4] = -9999
    dataset = xr.Dataset({"hh": (PLANE, values, {"nodata": -9999, "units": "V", "scale_factor": 0.5})})
    assert not changed(dataset, denoise(dataset))
    result = denoise(dataset, noise={"hh": "speckle"}, **FAST).hh
    assert (result[:4] == -9999).all() and result[4:].max() < 30
    assert "units" not in result.attrs and result.attrs["scale_factor"] == 0.25
    with pytest.raises(InputError, match="as intensity"):
        denoise(dataset, noise="speckle-db")
