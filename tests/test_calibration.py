"""A camera whose pixels have each been measured."""

import json
import pickle
from contextlib import suppress
from functools import cache

import cloudpickle
import dask.array as da
import numpy as np
import pytest
import tifffile
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from sparsenb import InputError, NoiseModel, denoise, estimate_noise
from sparsenb.api import run_for
from sparsenb.arrays.dispatch import plan_of
from sparsenb.cli.program import main
from sparsenb.engine.settings import Settings
from sparsenb.engine.tile import denoise_tile
from sparsenb.files import calibrate
from sparsenb.io.reading import read_source
from tests.scenes import cells, decibels_worse, rms, rng
from tests.test_noise_model import ANY_JSON

PLANE = (96, 128)
OFFSET = 100 + 2 * rng(1).normal(size=PLANE)
GAIN = 2 * (1 + 0.03 * rng(2).normal(size=PLANE))
READ_NOISE = np.where(rng(3).random(PLANE) < 0.03, rng(4).uniform(5, 20, PLANE), 2.5)
HALVES = np.where(np.arange(128) < 64, 2.0, 8.0) * np.ones(PLANE)
CAMERA = NoiseModel.camera(gain=GAIN, offset=OFFSET, read_noise=READ_NOISE)
DIM = 0.5 + 8 * cells(PLANE)
LAMP = 2000 * (1 - 0.2 * ((np.indices(PLANE) / 64 - 1) ** 2).sum(0))


def exposed(electrons, frames=(), seed=0, gain=GAIN, offset=OFFSET, read_noise=READ_NOISE):
    shape, random = (*frames, *PLANE), rng(seed)
    counts = offset + gain * random.poisson(electrons, shape) + read_noise * random.normal(size=shape)
    return counts.round().astype(np.uint16)


DARKS, FLATS = exposed(0, (60,), 5), exposed(LAMP, (20,), 6)


@pytest.mark.parametrize(("name", "light"), [("offset", 1), ("gain", 300), ("read_noise", 1), ("halves", 1)])
def test_each_map_helps(name, light):
    plain = {"gain": 2, "offset": 100, "read_noise": 2.5}
    own = {"gain": GAIN, "offset": 3 * OFFSET - 200, "read_noise": READ_NOISE, "halves": HALVES}[name]
    mapped = plain | {name.replace("halves", "read_noise"): own}
    image = exposed(light * DIM, **mapped)
    plain["read_noise"] = rms(mapped["read_noise"])
    results = (denoise(image, noise=NoiseModel.camera(**camera)) for camera in (mapped, plain))
    assert decibels_worse(*results, 100 + 2 * light * DIM) < -1.5


def test_even_maps_are_their_numbers():
    even, image = np.ones(PLANE), exposed(DIM)
    models = (NoiseModel.camera(gain=2 * one, offset=100 * one, read_noise=3 * one) for one in (even, 1))
    np.testing.assert_allclose(*(denoise(image, noise=model) for model in models), atol=0.05)  # rounding


def test_light_on_a_loud_pixel_is_not_taken_for_its_noise():
    loud = np.unravel_index(READ_NOISE[8:-8, 8:-8].argmax(), (80, 112)) + np.array(8)
    light = np.zeros(PLANE)
    light[*loud] = 1000
    assert denoise(exposed(light), noise=CAMERA)[*loud] - 100 > 0.9 * 2000


def test_bad_pixels_take_their_neighbours_values_and_missing_ones_stay():
    gain, offset, image = GAIN.copy(), OFFSET.copy(), exposed(50).astype(np.float32)
    gain[:, 30], gain[0, 0], offset[50:53, 60:63] = 0, np.nan, np.nan
    image[:, 30], image[0, 0], image[50:53, 60:63], image[10, 29:31] = 0, 4000, 4000, np.nan
    result = denoise(image, noise=NoiseModel.camera(gain=gain, offset=offset, read_noise=READ_NOISE))
    assert np.array_equal(np.isnan(result), np.isnan(image)) and np.nanmax(abs(result - 200)) < 12


@cache
def whole_run(axes):
    offset, read_noise, image = (
        np.tile(values, (6, 5))[:560, :560].astype(np.float32)
        for values in (OFFSET, HALVES * READ_NOISE / 3, exposed(DIM))
    )
    offset[rng().random(offset.shape) < 0.01] = image[rng(1).random(image.shape) < 0.01] = np.nan
    model = NoiseModel.camera(gain=2, offset=offset, read_noise=read_noise)
    options = {"noise": model, "axes": axes, "method": "fast", "patterns": False}
    return image, plan_of(run_for(image, Settings.of(**options), None)), denoise(image, **options)


@settings(max_examples=8, deadline=None)
@given(st.integers(0, 500), st.integers(0, 500), st.sampled_from(["YX", "XY"]))
def test_any_window_has_the_same_bits(top, left, axes):
    image, plan, expected = whole_run(axes)
    core = np.s_[top : top + 37, left : left + 50]
    np.testing.assert_array_equal(denoise_tile(plan, image.__getitem__, core), expected[core])


def test_a_graph_holds_the_maps_once():
    tall = [np.tile(values, (40, 1)) for values in (GAIN, OFFSET, READ_NOISE)]
    model = NoiseModel.camera(gain=tall[0], offset=tall[1], read_noise=tall[2])
    result = denoise(da.zeros((30, 3840, 128), chunks=(1, 1280, 128)), noise=model, axes="IYX")
    marker = model.maps[0].offset[0].tobytes()
    holding = [task for task in dict(result.dask).values() if marker in cloudpickle.dumps(task)]
    assert len(holding) == 1


def test_channels_and_variables_have_their_own_maps():
    image = np.stack([exposed(DIM), exposed(DIM, offset=OFFSET[::-1])])
    model = NoiseModel.camera(gain=[2, 2], offset=[OFFSET, OFFSET[::-1]], read_noise=READ_NOISE)
    second = NoiseModel.camera(gain=2, offset=OFFSET[::-1], read_noise=READ_NOISE)
    expected = denoise(image[1], noise=second)
    np.testing.assert_array_equal(denoise(image, axes="CYX", noise=model)[1], expected)
    labelled = xr.DataArray(image, {"channel": ["a", "b"]}, ("channel", "y", "x"))
    by_name = denoise(labelled, noise={"b": second})
    np.testing.assert_array_equal(by_name[1], expected)
    assert len(by_name.attrs["sparsenb"]) < 4000


def test_maps_must_fit_the_image_and_can_be_cut():
    image = exposed(DIM)
    with pytest.raises(InputError, match="maps have 96 × 128 pixels, and the image has 64 × 100"):
        denoise(image[8:72, 20:120], noise=CAMERA)
    part = denoise(image[8:72, 20:120], noise=CAMERA.cropped(slice(8, 72), slice(20, 120)))
    assert rms(part - denoise(image, noise=CAMERA)[8:72, 20:120]) < 0.4


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"gain": GAIN, "offset": OFFSET.T}, "one shape, not 96 × 128 and 128 × 96"),
        ({"gain": -GAIN}, "positive gain"),
        ({"gain": 1, "read_noise": -READ_NOISE}, "negative read_noise"),
        ({"gain": GAIN * np.nan}, "finite numbers for most pixels"),
        ({"gain": [1, 2, 3], "offset": [OFFSET] * 2}, "as many gains"),
        ({"gain": GAIN[None, None]}, "a stack of maps for gain"),
        ({"gain": None, "offset": 100}, "a gain, or else maps"),
    ],
    ids=range(7),
)
def test_wrong_maps_are_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        NoiseModel.camera(**arguments)


def test_a_model_with_maps_is_saved_whole(tmp_path):
    offset = np.where(READ_NOISE > 19, np.nan, OFFSET)
    for gain in (GAIN, None):
        model = NoiseModel.camera(gain=gain, offset=offset, read_noise=READ_NOISE)
        model.save(tmp_path / "camera.json")
        assert (
            NoiseModel.load(tmp_path / "camera.json") == model == pickle.loads(pickle.dumps(model)) != CAMERA
        )
    with pytest.raises(InputError, match="record only names them"):
        NoiseModel.from_dict(model.describe())
    assert NoiseModel.gaussian(1).to_dict()["version"] == 2


SMALL = CAMERA.cropped(slice(0, 2), slice(0, 3)).to_dict()


@settings(max_examples=150)
@given(st.sampled_from([*SMALL["maps"][0], "bad", "maps", "lacks_gain"]), ANY_JSON)
def test_any_value_among_the_maps_loads_or_is_refused(name, value):
    saved = json.loads(json.dumps(SMALL))
    (saved if name in saved else saved["maps"][0])[name] = value
    with suppress(InputError):
        model = NoiseModel.from_dict(saved)
        assert str(model) and NoiseModel.from_dict(model.to_dict()) == model


@pytest.mark.parametrize("lamp", ["steady", "flickering", "two levels"])
def test_calibration_finds_the_camera(lamp):
    flats = {
        "steady": FLATS,
        "flickering": exposed(LAMP * rng().uniform(0.5, 1, (20, 1, 1)), (20,), 6),
        "two levels": [FLATS[:10], exposed(LAMP / 3, (10,), 7)],
    }[lamp]
    model = calibrate(DARKS, flats)
    (maps,), gain = model.maps, model.channels[0].gain
    assert gain == pytest.approx(2, rel=0.02) and maps.bad is None
    assert rms(maps.level + maps.offset - OFFSET) < 0.55 and rms(gain * maps.gain / GAIN - 1) < 0.015
    assert rms(np.log(maps.read_noise * maps.gain / READ_NOISE)) < 0.1


@pytest.mark.parametrize("given", [{"flats": FLATS}, {"gain": 2}, {}], ids=["flats", "gain", "darks"])
def test_a_calibration_is_nearly_as_good_as_the_truth(given):
    image, model = exposed(DIM), calibrate(DARKS, **given)
    result = denoise(image, noise=model)
    assert decibels_worse(result, denoise(image, noise=CAMERA), 100 + 2 * DIM) < 0.4
    np.testing.assert_array_equal(denoise(image, noise=estimate_noise(image, noise=model)), result)


def test_few_frames_of_an_even_camera_add_no_pattern():
    even = {"gain": 2, "offset": 100, "read_noise": 3}
    (maps,) = calibrate(exposed(0, (8,), **even), exposed(LAMP, (2,), 1, **even)).maps
    assert maps.offset.std() < 0.2 and maps.gain.std() < 0.004


def test_calibration_marks_hot_stuck_and_dead_pixels():
    darks, flats = DARKS.copy(), FLATS.copy()
    darks[:, 5, 5] += 500
    darks[:, 9, 9], flats[:, 9, 9], flats[:, :, 70] = 100, 100, DARKS[:20, :, 70]
    bad = np.zeros(PLANE, bool)
    bad[5, 5] = bad[9, 9] = bad[:, 70] = True
    assert np.array_equal(calibrate(darks, flats).maps[0].bad, bad)


def test_frames_may_be_lazy_listed_or_in_any_order():
    expected = calibrate(DARKS, FLATS)
    assert calibrate(da.from_array(DARKS, (7, 50, 50)), list(FLATS)) == expected
    both = calibrate(*(np.stack([frames] * 2, -1).swapaxes(0, 2) for frames in (DARKS, FLATS)), axes="XYTC")
    assert both.maps == expected.maps * 2


@pytest.mark.parametrize(
    ("darks", "options", "cause"),
    [
        (DARKS[0], {}, "dark frames must be 8 or more, not 1"),
        (DARKS, {"axes": "CYX"}, "if those are frames"),
        (DARKS[[0] * 8], {}, "show no noise"),
        (DARKS.clip(100) - 100, {}, "cut off at 0"),
        (DARKS, {"flats": FLATS[0]}, "flats must be 2 or more"),
        (DARKS, {"flats": FLATS[:, :64]}, "flats have 64 × 128 pixels, and the dark frames 96 × 128"),
        (FLATS, {"flats": DARKS}, "no brighter than the dark frames"),
        (DARKS, {"flats": FLATS.clip(0, 3500)}, "saturated"),
        (DARKS, {"flats": FLATS[[0, 0]]}, "no photon noise"),
        (DARKS, {"gain": -1}, "positive gain"),
    ],
    ids=range(10),
)
def test_frames_that_cannot_calibrate_are_refused(darks, options, cause):
    with pytest.raises(InputError, match=cause):
        calibrate(darks, **options)


def test_the_command_calibrates_for_denoise(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    image = exposed(DIM)
    for name, pixels in {"darks": DARKS, "flats": FLATS, "in": image}.items():
        tifffile.imwrite(f"{name}.tif", pixels)
    assert main(["calibrate", "darks.tif", "camera.json", "--flats", "flats.tif"]) == 0
    assert "maps of 96 × 128 pixels" in capsys.readouterr().out
    model = calibrate(DARKS, FLATS)
    assert NoiseModel.load("camera.json") == model
    assert main(["denoise", "in.tif", "out.tif", "--noise", "camera.json"]) == 0
    np.testing.assert_array_equal(tifffile.imread("out.tif"), denoise(image, noise=model))
    assert len(read_source("out.tif").record) < 4000

    assert main(["calibrate", "darks.tif", "camera.json"]) == 1
    assert main(["calibrate", "darks.tif", "flats.tif", "--flats", "flats.tif", "--overwrite"]) == 1
    assert NoiseModel.load("camera.json") == model and np.array_equal(tifffile.imread("flats.tif"), FLATS)
