"""What a sensor leaves in every frame, found in the recording itself."""

import json

import dask.array as da
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from sparsenb import denoise, denoise_file, estimate_noise
from sparsenb.api import run_for
from sparsenb.arrays.dispatch import plan_of
from sparsenb.engine.notes import notes_on
from sparsenb.engine.pattern import pattern_tile, removed_patterns
from sparsenb.engine.sampling import frame_runs, glimpse_windows
from sparsenb.engine.settings import Settings
from sparsenb.geometry.axes import Layout
from sparsenb.geometry.tiling import shape_of, whole
from sparsenb.io.reading import read_source
from sparsenb.noise.frame_sums import FrameSums
from tests.scenes import cells, noisy, rms, rng, spot_grid

PLANE = (128, 128)
GRAIN = 0.5 * rng(1).normal(size=PLANE)
HOT = rng(2).random(PLANE) < 0.001


def plan(movie, axes="TYX", mask=None, **options):
    return plan_of(run_for(movie, Settings.of(axes=axes, **options), mask))


def found(movie, **options):
    return plan(movie, **options).fixed_patterns.get(0)


def still(scene, frames=16, sigma=1):
    return noisy(np.broadcast_to(scene, (frames, *scene.shape)), sigma).astype(np.float32)


def drifting(scene, frames=16):
    return np.array([scene[3 * step : 3 * step + 128, step : step + 128] for step in range(frames)])


def texture(width, shape=PLANE):
    values = ndimage.gaussian_filter(rng(3).normal(size=shape), width)
    return values / values.std()


def faulty_movie():
    return still(100 + 10 * cells(PLANE)) + np.float32(GRAIN + 20 * HOT)


def test_a_pattern_and_hot_pixels_cost_little():
    clean = drifting(10 * cells((180, 180)))
    movie = noisy(clean, 1)
    errors = [
        rms(denoise(frames, axes="TYX", method="fast", patterns=patterns) - clean)
        for frames, patterns in ((movie, True), *((movie + GRAIN + 20 * HOT, each) for each in (True, False)))
    ]
    assert errors[1] < 1.2 * errors[0] and errors[2] > 3 * errors[0]


def test_the_plan_names_what_it_found_and_measures_the_noise_without_it():
    movie = faulty_movie()
    made = plan(movie)
    assert np.array_equal(made.fixed_patterns[0].bad, HOT)
    assert made.noise.sigma == pytest.approx(1, rel=0.05) and not made.noise.maps
    assert f"{HOT.sum()} hot or dead pixels" in " ".join(notes_on(made))
    assert list(removed_patterns(made)) == ["the sensor's fixed pattern and hot or dead pixels"]
    taken = pattern_tile(made, movie.__getitem__, whole(movie.shape)).mean(0)
    assert rms((taken - GRAIN)[~HOT]) < 0.3 and taken[HOT].min() > 17


@pytest.mark.parametrize("fault", ["stuck high", "dead", "pair", "at the edges", "alone"])
def test_bad_pixels_are_found_without_a_grain(fault):
    movie, bad = still(100 + 10 * cells(PLANE)), HOT.copy()
    if fault == "pair":
        bad[50, 50:52] = True
    elif fault == "at the edges":
        bad[0, 0] = bad[0, 40] = bad[1, 70] = bad[-1, -1] = bad[60, -1] = True
    elif fault == "alone":
        bad = np.indices(PLANE).prod(0) == 61**2
    movie[:, bad] = 0 if fault == "dead" else 4095
    maps = found(movie.round().astype(np.uint16))
    assert maps.offset is None and np.array_equal(maps.bad, bad)


def test_many_hot_pixels_are_not_taken_for_radar():
    hot = rng().random((192, 192)) < 0.01
    made = plan(still(10 * cells((192, 192))) + 20 * hot)
    assert made.noise.channels[0].kind == "gaussian" and made.fixed_patterns[0].bad[hot].mean() > 0.98


def test_beads_stay_beside_a_pattern_and_hot_pixels():
    for width in (0.6, 1.2):
        beads, distance = spot_grid(width, 128)
        hot = HOT & (distance > 4)
        result = denoise(still(10 * beads) + GRAIN + 20 * hot, axes="TYX", method="fast").mean(0)
        assert result[distance < 3].sum() > 0.9 * 10 * beads[distance < 3].sum()
        assert result[distance == 0].min() > 7.5 and abs(result[hot]).max() < 1


def sharp_picture():
    """A grain of its own, which shows in a flat third of it."""
    return texture(0) * 0.4 + 4 * texture(0.7) * (np.arange(128) > 48)


STILL_SCENES = {
    "nothing": np.zeros(PLANE),
    "cells": 30 * cells(PLANE),
    "faint fine texture": 0.5 * texture(0.5),
    "fine texture": 2 * texture(0.7),
    "loud white texture": 3 * texture(0),
    "white texture on one half": texture(0) * (np.arange(128) < 64),
    "white texture in bright cells": (20 + texture(0) * 2) * (cells(PLANE) > 0.3),
    "a sharp picture": sharp_picture(),
    "beads": 100 * spot_grid(0.6, 128, 16)[0],
    "beads that barely spill": 50 * spot_grid(0.4, 128, 16)[0],
    "thin lines": 20.0 * np.eye(128) + 20 * (np.arange(128) == 30) * (np.arange(128)[:, None] < 20),
    "a grating": np.cos(np.add.outer(2.1 * np.arange(128), 1.7 * np.arange(128))),
    "a colour mosaic": np.tile([[0.0, 2], [2, 1]], (64, 64)),
}


@pytest.mark.parametrize("name", STILL_SCENES)
def test_a_still_scene_is_no_pattern(name):
    assert found(still(STILL_SCENES[name], 32), sigma=1) is None


@pytest.mark.parametrize("name", ["flashes", "few photons", "copies", "speckle"])
def test_what_is_not_in_every_frame_of_a_camera_is_no_pattern(name):
    shape = (32, *PLANE)
    movie = {
        "flashes": lambda: noisy(300.0 * (rng().random(shape) < 0.001), 1),
        "few photons": lambda: rng().poisson(0.01, shape),
        "copies": lambda: np.broadcast_to(noisy(30 * HOT, 1), shape),
        "speckle": lambda: (1 + 50 * HOT) * rng().gamma(4, 1 / 4, shape),
    }[name]()
    assert found(movie) is None


@pytest.mark.parametrize("size", [0.12, 3])
def test_a_moving_scene_leaves_no_doubt_about_a_faint_or_loud_grain(size):
    scene = sliding_window_view(30 * cells((383, 128)), 128, 0).swapaxes(1, 2)
    maps = found(np.float32(noisy(scene, 1) + 2 * size * GRAIN), sigma=1)
    assert rms(maps.offset - 2 * size * GRAIN) < 0.6 * size


def test_a_pattern_of_gains_is_not_printed_on_dark_frames():
    light = np.geomspace(10_000, 30, 32)[:, None, None] * (1 + 0.1 * texture(8))
    movie = rng().poisson(light * (1 + 0.02 * GRAIN))
    left = (movie - pattern_tile(plan(movie), movie.__getitem__, whole(movie.shape)) - light) / np.sqrt(light)
    assert rms(left[:4].mean(0)) < 0.6 and rms(left[-4:].mean(0)) < 0.53  # noise alone leaves 0.5


def test_fixed_lines_go_with_the_grain():
    columns = 0.7 * rng(4).normal(size=128)
    maps = found(still(3 * cells(PLANE), 64) + GRAIN + columns)
    assert np.diff(maps.offset.mean(0) - columns).std() < 0.25 * np.diff(columns).std()


@pytest.mark.parametrize("axes", ["ZCYX", "ICYX", "XCYT", "TZCYX"])
def test_each_channel_of_any_recording_has_its_own(axes):
    frames = np.stack([still(10 * cells(PLANE)), faulty_movie()], 1)
    frames = frames.transpose(3, 1, 2, 0) if axes == "XCYT" else frames
    frames = frames.reshape(4, 4, *frames.shape[1:]) if axes == "TZCYX" else frames
    patterns = plan(frames, axes).fixed_patterns
    assert list(patterns) == [1] and np.array_equal(patterns[1].bad, HOT)


@pytest.mark.parametrize("shape", [(8, 1, 3000), (8, 3000, 5), (9, 49, 51)])
def test_frames_of_any_shape_can_be_surveyed(shape):
    assert found(noisy(np.zeros(shape), 1), sigma=1) is None


def test_every_dtype_that_holds_the_values_gives_the_same_pattern():
    movie = (10 * faulty_movie()).round()
    patterns = {found(movie.astype(dtype)) for dtype in (">u2", "f2", "f4", "i8")}
    assert len(patterns) == 1 and None not in patterns


def test_it_can_be_turned_off_and_needs_eight_frames():
    movie = faulty_movie()
    assert found(movie[:8]) and not found(movie[:7])
    assert not found(movie, patterns=["lines"]) and not found(movie, strength=0)


def test_missing_and_saturated_pixels_are_not_corrected():
    movie = faulty_movie()
    movie[:, :20, :30], movie[3], movie[:, -24:] = np.nan, np.nan, 200
    hidden = np.broadcast_to(rng().random(PLANE) < 0.002, movie.shape)
    result = denoise(movie, axes="TYX", mask=hidden, method="fast", guess_fill=False)
    kept = hidden | np.isnan(movie)
    assert np.array_equal(result[kept], movie[kept], equal_nan=True) and np.isfinite(result[~kept]).all()
    taken = pattern_tile(plan(movie, guess_fill=False), movie.__getitem__, whole(movie.shape))
    assert taken[:, :-24].any() and not taken[:, -24:].any()
    assert np.nanmax(np.where(kept, 0, result)[:, :-32]) < 112


@pytest.mark.parametrize("scale", [2.0**-60, 2.0**60])
def test_any_units_give_the_same_pattern(scale):
    movie = faulty_movie().astype(float)
    maps, scaled = found(movie), found((movie + 1e9) * scale)
    assert np.array_equal(scaled.bad, HOT) and rms(scaled.offset / scale - maps.offset) < 0.01


def test_every_interface_gives_the_same_bits(tmp_path):
    movie = np.ma.masked_greater(faulty_movie(), 127)
    options = {"axes": "TYX", "method": "fast"}
    expected = denoise(movie, **options)
    for chunks in ((1, 128, 128), (16, 50, 37)):
        assert np.array_equal(denoise(da.from_array(movie, chunks), **options).compute().data, expected.data)
    assert np.array_equal(denoise(movie, noise=estimate_noise(movie, axes="TYX"), **options), expected)

    tifffile.imwrite(tmp_path / "in.tif", movie.data, metadata={"axes": "TYX"})
    output = denoise_file(tmp_path / "in.tif", tmp_path / "out.tif", **options)
    assert np.array_equal(tifffile.imread(output), denoise(np.asfortranarray(movie.data), **options))
    record = read_source(output).record
    assert len(record) < 4000 and json.loads(record)["images"][0]["fixed_patterns"]["0"]["shape"] == [
        128,
        128,
    ]


@settings(max_examples=30)
@given(st.lists(st.integers(1, 6000), min_size=4, max_size=4), st.sampled_from(["TZYX", "CTYX", "XIYI"]))
def test_the_frames_that_are_read_are_bounded_and_apart(shape, axes):
    shape = [side % 5 + 1 if letter == "C" else side for side, letter in zip(shape, axes, strict=True)]
    layout = Layout(tuple(shape), axes)
    for windows, most in ((glimpse_windows(layout), 2**23), (frame_runs(layout), 2**28)):
        assert len({str(window) for window in windows}) == len(windows) in (0, *range(4, 33))
        assert sum(np.prod(shape_of(window)) for window in windows) <= most
        assert all(
            0 <= a.start < a.stop <= b for window in windows for a, b in zip(window, shape, strict=True)
        )


def test_sums_agree_with_numpy():
    frames = np.float32(noisy(np.full((50, 4, 5), 1e4), 1))
    frames[rng().random(frames.shape) < 0.2] = np.nan
    sums = FrameSums.empty((4, 5))
    for frame in frames:
        sums.add(frame)
    np.testing.assert_allclose(sums.mean, np.nanmean(frames, 0, float), atol=0.01)
    np.testing.assert_allclose(sums.variance, np.nanvar(frames, 0, float, ddof=1), rtol=0.01)
