"""Long movies: what stays is learned from all frames, and what changes keeps its time."""

from functools import cache

import dask.array as da
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from harness.movies import firing_cells, trace_scores
from sparsenb import denoise, denoise_file
from sparsenb.engine.job import Job
from sparsenb.engine.movies import means
from sparsenb.engine.planning import make_plan
from sparsenb.engine.settings import Settings
from sparsenb.engine.tile import denoise_tile
from sparsenb.geometry import tiling
from sparsenb.geometry.axes import Layout
from sparsenb.geometry.runs import Runs
from tests.lazy import as_if_large, most_chunks_alive
from tests.scenes import cells, decibels_worse, noisy, rng, spot_grid

FAST = {"method": "fast"}


def textured(side=64, seed=0):
    grain = ndimage.gaussian_filter(rng(seed + 50).normal(size=(side, side)), 1.2)
    return cells((side, side), seed) + 0.15 * grain / grain.std()


def short_runs(monkeypatch, frames):
    monkeypatch.setattr("sparsenb.geometry.runs._LONGEST_RUN", frames)
    monkeypatch.setattr("sparsenb.geometry.runs._SHORTEST_RUN", frames)


@cache
def recording(photons):
    drawn = firing_cells(frames=1000, side=64, seed=5)
    movie = rng().poisson(photons * drawn.movie).astype(np.float32)
    return drawn.scaled(photons), movie, denoise(movie, axes="TYX")


@pytest.mark.parametrize(("photons", "gain"), [(1, 3.5), (8, 3)])
def test_a_long_movie_gains_much_over_its_neighbouring_frames(photons, gain):
    drawn, movie, result = recording(photons)
    assert decibels_worse(result[:100], denoise(movie[:100], axes="ZYX"), drawn.movie[:100]) < -gain


@pytest.mark.parametrize("photons", [1, 8])
def test_the_mean_over_time_is_no_worse_than_the_raw_one(photons):
    drawn, movie, result = recording(photons)
    assert decibels_worse(result.mean(0), movie.mean(0), drawn.movie.mean(0)) < 0


@pytest.mark.parametrize(("photons", "height", "likeness"), [(1, 0.78, 0.07), (8, 0.93, 0.02)])
def test_traces_keep_their_onsets_and_their_independence(photons, height, likeness):
    drawn, movie, result = recording(photons)
    scores = trace_scores(result, drawn)
    assert scores.height > height
    assert scores.early < 0.15
    assert scores.added_likeness < likeness
    blurred = (ndimage.gaussian_filter1d(movie, width, 0) for width in (0.5, 1, 2))
    assert scores.correlation > max(trace_scores(rival, drawn).correlation for rival in blurred)


def test_a_movie_of_many_runs_keeps_a_mean_as_good_as_the_raw_one(monkeypatch):
    short_runs(monkeypatch, 64)
    monkeypatch.setattr("sparsenb.engine.movies.spans._FRAMES_LEFT", 64)
    clean = textured(48)
    movie = noisy(np.array([clean] * 512), 0.5)
    assert decibels_worse(denoise(movie, axes="TYX", **FAST).mean(0), movie.mean(0), clean) < 0.3


def changing(kind, frames=160):
    first, second, time = textured(), textured(seed=7), np.arange(frames)[:, None, None]
    if kind == "drift":
        return np.array([ndimage.shift(first, (0, 0.02 * frame), mode="mirror") for frame in range(frames)])
    return {
        "bleaching": first * np.exp(-time / 60),
        "cut": np.where(time < 70, first, second),
        "flash": first + 5 * second * (time == 70),
        "shutter": first * (time != 70),
    }[kind]


@pytest.mark.parametrize("kind", ["bleaching", "drift", "cut", "flash", "shutter"])
def test_no_frame_has_a_ghost_of_other_times(kind):
    clean = changing(kind)
    movie = noisy(clean, 0.15)
    results = [denoise(movie, axes=axes, sigma=0.15) for axes in ("TYX", "ZYX", "IYX")]
    errors, with_neighbours, alone = (((each - clean) ** 2).mean((1, 2)) for each in results)
    assert errors.mean() < 1.02 * with_neighbours.mean()
    assert (errors < np.maximum(alone, 1.5 * with_neighbours)).all()
    others = clean.mean(0) - clean
    ghosts = ((results[0] - clean) * others).sum((1, 2)) / (others**2).sum((1, 2))
    assert ghosts[(others**2).mean((1, 2)) > 0.05**2].max(initial=0) < 0.2


@pytest.mark.parametrize(("width", "height"), [(0.3, 300), (1.5, 50)])
def test_a_small_flash_leaves_no_dot_in_other_frames(width, height):
    spots, distance = spot_grid(width, 64)
    movie = noisy(np.array([5 * textured()] * 100), 1)
    without = denoise(movie, axes="TYX", sigma=1)
    movie[51] += height * spots
    added = (denoise(movie, axes="TYX", sigma=1) - without)[:, distance == 0].mean(1)
    assert added[51] == pytest.approx(height, rel=0.05)
    assert abs(np.delete(added, np.s_[48:55])).max() < 0.25


@pytest.mark.parametrize("reach", [1, 3])
def test_a_long_shaking_movie_gains_from_time(reach):
    scene = textured(96)
    shifts = rng().uniform(-reach, reach, (48, 2))
    clean = np.array([ndimage.shift(scene, shift)[8:-8, 8:-8] for shift in shifts])
    movie = noisy(clean, 0.1)
    assert decibels_worse(denoise(movie, axes="TYX"), denoise(movie, axes="IYX"), clean) < -3


def test_noise_that_is_repeated_is_not_taken_for_the_still_part():
    clean = textured()
    movie = np.array([noisy(clean, 0.2)] * 24)
    assert decibels_worse(*(denoise(movie, axes=axes, sigma=0.2) for axes in ("TYX", "ZYX")), clean) < 0.1


def test_bright_beads_do_not_make_their_surroundings_pass_for_loud():
    spots, distance = spot_grid(1, 96)
    clean = np.array([5 + 1e4 * spots] * 100)
    movie = rng().poisson(clean)
    results = (denoise(movie, axes=axes)[:, distance > 5] for axes in ("TYX", "ZYX"))
    assert decibels_worse(*results, clean[:, distance > 5]) < 0.5


@pytest.mark.parametrize(("frames", "planes"), [(20, 3), (6, 10)])
def test_a_still_movie_of_volumes_uses_both_axes(frames, planes):
    volume = ndimage.gaussian_filter([textured(48, seed) for seed in range(planes)], (2, 0, 0))
    clean = np.array([volume] * frames)
    movie = noisy(clean, 0.2)
    result = denoise(movie, axes="TZYX")
    for one_axis in ("TIYX", "IZYX"):
        assert decibels_worse(result, denoise(movie, axes=one_axis), clean) < -0.3


def test_unrelated_planes_of_a_movie_do_as_well_as_alone():
    clean = np.array([[textured(48, 3 * seed) for seed in range(3)]] * 24)
    movie = noisy(clean, 0.2)
    assert decibels_worse(denoise(movie, axes="TZYX"), denoise(movie, axes="TIYX"), clean) < 0.1


def test_clouds_and_lost_frames_touch_nothing():
    clean = np.array([textured()] * 48)
    movie, hidden = noisy(clean, 0.2), np.zeros(clean.shape, bool)
    hidden[5], hidden[10:40, 20:40, 10:30], hidden[:, 50:, 50:] = True, True, True
    result = denoise(np.where(hidden, np.nan, movie), axes="TYX", sigma=0.2)
    np.testing.assert_array_equal(np.isnan(result), hidden)
    masked = denoise(np.where(hidden, 1e6, movie), axes="TYX", sigma=0.2, mask=hidden)
    np.testing.assert_array_equal(masked[~hidden], result[~hidden])
    near = denoise(np.where(hidden, np.nan, movie), axes="ZYX", sigma=0.2)
    assert decibels_worse(result[~hidden], near[~hidden], clean[~hidden]) < -1


def eventful(shape, axes):
    """Counts that are still, then cut, with a flash and with holes."""
    layout = Layout(shape, axes)
    frames, height, width = map(layout.size_of, "TYX")
    scenes = [ndimage.gaussian_filter(rng(seed).normal(size=(height, width)), 1.5) > 0 for seed in (1, 2)]
    time = np.arange(frames)[:, None, None]
    planes = (
        5 + 30 * np.where((time > frames / 3) & (np.arange(width) % 200 < 90), *scenes) + 20 * (time == 7)
    )
    movie = np.empty(shape, np.float32)
    view = Layout(shape, axes, along="T").view(movie)
    view[...] = rng().poisson(planes, view.shape)
    view[..., 3 : frames // 2, :9, 100:140] = view[..., 2, :, :] = np.nan
    return movie


@pytest.mark.parametrize(
    ("axes", "shape"),
    [
        ("TYX", (50, 19, 1001)),
        ("XTY", (21, 50, 999)),
        ("TYXS", (20, 17, 700, 2)),
        ("ZTCYX", (2, 20, 2, 18, 90)),
        ("TZYX", (6, 16, 18, 150)),
        ("TZYX", (4, 8, 9, 800)),
    ],
)
def test_any_window_has_the_bits_of_the_whole(axes, shape, monkeypatch):
    short_runs(monkeypatch, 25)
    movie = eventful(shape, axes.translate(str.maketrans("XY", "YX")) if axes == "XTY" else axes)
    plan = make_plan(Job.create(shape, movie.dtype, Settings.of(axes=axes, **FAST)), movie.__getitem__)
    whole, draws = denoise_tile(plan, movie.__getitem__, tiling.whole(shape)), rng(7)
    assert np.nanstd(whole - movie) > 2
    for _ in range(6):
        starts = draws.integers(shape)
        stops = np.minimum(starts + draws.integers(1, 40, len(shape)), shape)
        core = tuple(map(slice, starts.tolist(), stops.tolist()))
        np.testing.assert_array_equal(denoise_tile(plan, movie.__getitem__, core), whole[core])


@pytest.mark.parametrize(
    ("axes", "shape", "chunks"),
    [("TYX", (70, 16, 1300), (1, -1, 650)), ("YXT", (16, 40, 70), 9), ("TZCYX", (5, 9, 2, 16, 24), 1)],
)
def test_dask_gives_the_same_bits(axes, shape, chunks, monkeypatch):
    short_runs(monkeypatch, 40)
    as_if_large(monkeypatch, T=1, X=512)
    movie = eventful(shape, axes)
    lazy = da.from_array(movie, (1, 1, 1, -1, -1) if chunks == 1 else chunks)
    np.testing.assert_array_equal(denoise(lazy, axes=axes, **FAST), denoise(movie, axes=axes, **FAST))


def test_the_fields_of_a_wide_movie_show_no_seam(monkeypatch):
    clean = np.tile(textured(), (24, 1, 16))
    movie = noisy(clean, 0.2)
    in_fields = denoise(movie, axes="TYX", sigma=0.2)
    monkeypatch.setattr("sparsenb.geometry.fields._WIDEST_UNCUT", 1024)
    assert 0 < abs(in_fields - denoise(movie, axes="TYX", sigma=0.2)).max() < 0.002


def test_dask_holds_little_more_than_one_run(monkeypatch):
    short_runs(monkeypatch, 100)
    as_if_large(monkeypatch, T=20)
    assert most_chunks_alive((20, 16, 16), 100, axes="TYX", sigma=1, **FAST) < 20


def test_a_file_s_tiles_share_their_run_s_means(tmp_path, monkeypatch):
    movie = np.nan_to_num(eventful((64, 32, 48), "TYX"), nan=5).astype(np.uint16)
    tifffile.imwrite(tmp_path / "in.tif", movie, imagej=True, metadata={"axes": "TYX"})
    monkeypatch.setattr("sparsenb.engine.sizing.tile_shape", lambda *_, **__: (16, 32, 48))
    calls, made = [], means.stretch_means
    monkeypatch.setattr(means, "stretch_means", lambda *given: calls.append(given) or made(*given))
    denoise_file(tmp_path / "in.tif", tmp_path / "out.tif", **FAST)
    assert len(calls) == 1
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out.tif"), denoise(movie, axes="TYX", **FAST))


@given(st.integers(16, 100_000), st.integers(1, 300), st.integers(1, 5000), st.data())
def test_every_frame_lies_in_one_stretch_of_one_run(frames, depth, side, data):
    runs = Runs.of(Layout((frames, depth, side, side), "TZYX"))
    frame = data.draw(st.integers(0, frames - 1))
    stretch, run = runs.stretch_at(frame), runs.run_at(frame)
    assert frame in runs.frames_of(range(stretch, stretch + 1))
    assert {runs.frames_of(run).start, runs.frames_of(run).stop} <= set(runs.edges)
    assert sum(runs.lengths) == frames
    assert 3 <= min(runs.lengths) <= max(runs.lengths) <= 1024
