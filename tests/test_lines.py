"""Offsets of rows and columns go, and what the scene has along its axes stays."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import ndimage

from sparsenb import InputError, NoiseModel, denoise, estimate_noise
from sparsenb.engine.job import Job
from sparsenb.engine.pattern import pattern_tile, removed_patterns
from sparsenb.engine.planning import make_plan
from sparsenb.engine.settings import Settings
from sparsenb.geometry import tiling
from sparsenb.kernels.cpu import ops
from sparsenb.noise import ChannelNoise
from sparsenb.patterns.correction import Slab
from sparsenb.patterns.lines import scene
from sparsenb.patterns.lines.measuring import Lines
from sparsenb.patterns.lines.removal import LineRemoval
from tests.scenes import cells, decibels_worse, noisy, rms, rng

SIGMA, SIDE = 10, 256
CLEAN = 50 + 100 * cells()
NOISY = noisy(CLEAN, SIGMA)
Y, X = np.indices(CLEAN.shape)
COLUMNS, ROWS = SIGMA * rng(1).normal(size=SIDE), SIGMA * rng(2).normal(size=(SIDE, 1))


def found_in(image, **options):
    return estimate_noise(image, **options).channels[0].lines


def share_left(error, pattern):
    """Of the pattern's steps from line to line, which are what the eye sees."""
    error, pattern = (ndimage.laplace(np.broadcast_to(each, error.shape)) for each in (error, pattern))
    return abs(np.nansum(error * pattern)) / np.sum(pattern**2)


@pytest.mark.parametrize(("level", "most_lost"), [(0.3, 1), (1, 3.5)])
@pytest.mark.parametrize(("name", "pattern"), [("row_offsets", ROWS), ("column_offsets", COLUMNS)])
def test_offsets_are_measured_apart_from_the_noise_and_removed(name, pattern, level, most_lost):
    image = NOISY + level * pattern
    (noise,) = estimate_noise(image).channels
    assert noise.lines == {name: pytest.approx(level * SIGMA, rel=0.2)}
    assert noise.sigma == pytest.approx(estimate_noise(NOISY).sigma, rel=0.02)
    assert f"; white; {name.replace('_', ' ')} of sigma" in str(noise)
    result = denoise(image)
    assert share_left(result - CLEAN, level * pattern) < 0.05
    assert decibels_worse(result, denoise(NOISY), CLEAN) < most_lost
    assert result.mean() == pytest.approx(image.mean(), abs=0.02 * SIGMA)


def test_rows_and_columns_go_together_under_photon_noise():
    counts = 2 * rng().poisson(CLEAN / 2)
    image = (counts + (ROWS + COLUMNS) / 2).round().astype(np.uint16)
    (noise,) = estimate_noise(image).channels
    assert list(noise.lines) == ["row_offsets", "column_offsets"]
    assert noise.gain == pytest.approx(2, rel=0.1)
    assert share_left(denoise(image) - CLEAN, (ROWS + COLUMNS) / 2) < 0.05


def test_gains_are_told_from_offsets():
    clean = CLEAN * np.geomspace(0.3, 5, SIDE)[:, None]
    pattern = clean * COLUMNS / SIGMA * 0.05
    image = noisy(clean, 3) + pattern
    assert found_in(image) == {"column_gains": pytest.approx(0.05, rel=0.2)}
    error = denoise(image) - clean
    assert max(share_left(error[part], pattern[part]) for part in (np.s_[:64], np.s_[-64:])) < 0.15


@pytest.mark.parametrize("axes", ["ZYX", "TYX", "IYX"])
@pytest.mark.parametrize("realisations", [1, 6])
def test_offsets_may_be_fixed_or_new_in_each_frame(axes, realisations):
    clean = 50 + 100 * cells((6, 96, 128))
    pattern = SIGMA * rng(1).normal(size=(realisations, 96, 1))
    result = denoise(noisy(clean, SIGMA) + pattern, axes=axes, method="fast")
    assert share_left(result - clean, pattern) < 0.05


def test_only_the_band_that_has_offsets_is_corrected():
    image = noisy(np.stack([CLEAN, CLEAN / 2, CLEAN.T]), SIGMA)
    image[1] += COLUMNS
    plan = make_plan(Job.create(image.shape, image.dtype, Settings(axes="SYX")), image.__getitem__)
    assert removed_patterns(plan) == {"column offsets": [1]}
    taken = pattern_tile(plan, image.__getitem__, np.s_[0:3, 21:200, 35:140])
    assert not taken[[0, 2]].any()
    assert rms(taken[1] - COLUMNS[35:140]) < 0.3 * SIGMA


def test_holes_stay_and_disturb_nothing():
    missing = (rng().random(CLEAN.shape) < 0.1) | (X == 100) | (X + Y < 120)
    image = NOISY + COLUMNS
    result = denoise(np.where(missing, np.nan, image))
    assert_array_equal(np.isnan(result), missing)
    assert rms((result - CLEAN)[~missing]) < 1.25 * rms((denoise(image) - CLEAN)[~missing])
    assert_array_equal(denoise(np.where(missing, -1e30, image), mask=missing)[~missing], result[~missing])


@pytest.mark.parametrize("value", [0, 255])
def test_a_clipped_place_is_not_given_stripes(value):
    image = NOISY + COLUMNS
    image[96:144, 60:180] = value
    image = image.clip(0, 255).astype(np.uint8)
    assert denoise(image, guess_fill=False)[104:136, 70:170].std() < 0.05 * SIGMA


def test_a_place_without_the_offsets_is_not_given_them():
    image = NOISY + 2 * COLUMNS * (abs(Y - 128) > 16)
    model = NoiseModel((ChannelNoise((0,), (SIGMA**2,), column_offsets=2 * SIGMA),))
    assert share_left((denoise(image, noise=model) - CLEAN)[120:136], 2 * COLUMNS) < 0.2


def _brick_wall():
    is_mortar = (Y % 16 < 2) | ((X + 16 * (Y // 16)) % 32 < 2)
    return 5.0 * is_mortar


def _facades():
    """Under an empty sky, with windows at uneven distances."""
    return 4.0 * rng(5).integers(0, 2, SIDE)[X // 2] * (Y > 90)


ALONG_AN_AXIS = {
    "road": 5.0 * (abs(X - 140) < 2),
    "path": 15.0 * (X == 77),
    "edge": 5.0 * (X > 99),
    "faint fringes": np.sin(2 * np.pi * X / 4 + 0.4),
    "fringes": 3 * np.sin(2 * np.pi * X / 6.3),
    "bright fringes": 30 * np.sin(2 * np.pi * X / 8),
    "sarcomeres": 3 * np.sin(2 * np.pi * X / 15) * (abs(Y - 128) < 90),
    "grating": 6.0 * (X % 7 < 3),
    "grid": 5.0 * ((X % 10 == 0) | (Y % 10 == 0)),
    "brick wall": _brick_wall(),
}


@pytest.mark.parametrize("structure", [*ALONG_AN_AXIS, "facades", "nothing"])
def test_the_scene_is_not_taken_for_offsets(structure):
    shapes = ALONG_AN_AXIS | {"facades": _facades(), "nothing": 0}
    for image in (NOISY, noisy(0 * CLEAN, SIGMA / 100)):
        assert not found_in(image + SIGMA * shapes[structure], noise=None)


@pytest.mark.parametrize("structure", ALONG_AN_AXIS)
def test_the_scene_stays_among_offsets(structure):
    shape = SIGMA * ALONG_AN_AXIS[structure]
    image = NOISY + shape + COLUMNS / 2
    assert list(found_in(image)) == ["column_offsets"]
    centred = shape - shape.mean()
    assert ((denoise(image) - CLEAN) * centred).sum() / (centred**2).sum() > 0.88


@pytest.mark.parametrize("height", [10, 30, 100])
def test_a_road_of_any_height_is_not_taken_for_fringes(height):
    image = noisy(COLUMNS + SIGMA * height * (X % 75 == 40), SIGMA)[None]
    removal = LineRemoval((Lines("column_offsets", SIGMA),), 0, None)
    taken = image - removal.corrected(Slab(image, None, tiling.whole(image.shape), ops))
    assert abs(taken[0, :, 40::75].mean(0)).max() < 2 * SIGMA


def test_the_rounding_of_a_drawn_ramp_is_not_taken_for_offsets():
    assert not found_in((Y**1.3 / 3).astype(np.uint16), guess_fill=False)


def test_they_can_be_turned_off_and_cost_other_images_nothing():
    image = NOISY + COLUMNS
    assert not found_in(image, patterns=["fixed", "bands"])
    assert share_left(denoise(image, noise=estimate_noise(image), patterns=False) - CLEAN, COLUMNS) > 0.8
    assert_array_equal(denoise(image, strength=0), image)
    assert_array_equal(denoise(NOISY), denoise(NOISY, patterns=False))


@pytest.mark.parametrize("options", [{"patterns": "rows"}, {"patterns": 1}, {"stripes": True}])
def test_unknown_choices_are_refused(options):
    with pytest.raises(InputError, match=f"{next(iter(options))} must be"):
        denoise(NOISY, **options)


def test_a_saved_model_keeps_them_and_a_given_sigma_does_not_hide_them(tmp_path):
    image = NOISY + ROWS + SIGMA * ALONG_AN_AXIS["faint fringes"].T
    estimate_noise(image).save(tmp_path / "noise.json")
    model = NoiseModel.load(tmp_path / "noise.json")
    assert list(model.channels[0].lines) == ["row_offsets"]
    assert_array_equal(denoise(image, noise=model), denoise(image))
    assert share_left(denoise(NOISY + ROWS, sigma=SIGMA) - CLEAN, ROWS) < 0.05


@pytest.mark.parametrize("shape", [(1, 1), (3, 70), (70, 2), (30, 33)])
@pytest.mark.parametrize("name", ["row_offsets", "column_gains"])
def test_stated_lines_suit_any_image(shape, name):
    model = NoiseModel((ChannelNoise((0,), (1,), **{name: 0.1}),))
    for image in (noisy(np.zeros(shape), 1), np.full(shape, 7.0)):
        assert abs(denoise(image, noise=model) - image).max() < 6


def test_chunks_leave_no_trace():
    image = np.tile(NOISY.T, (4, 1)) + SIGMA * rng(3).normal(size=(4 * SIDE, 1)) + COLUMNS
    job = Job.create(image.shape, image.dtype, Settings.of(method="fast"))
    assert len(make_plan(job, image.__getitem__).noise.channels[0].lines) == 2
    assert_array_equal(denoise(da.from_array(image, (500, -1)), method="fast"), denoise(image, method="fast"))


@pytest.fixture(scope="module", params=[("row_offsets", "column_offsets"), ("row_gains", "column_gains")])
def awkward(request):
    """With all that the correction treats apart: fringes, roads, uneven offsets, holes and clipped places."""
    shape, x = (2, 430, 450), np.arange(450)
    image = noisy(50 + 100 * cells(shape), SIGMA) + 25 * np.sin(x) * (x > 150) + 60 * (x % 47 < 3)
    image += 7 * rng(1).normal(size=(430, 1)) + 9 * rng(2).normal(size=450) * rng(3).integers(0, 3, (430, 1))
    image[:, 100:130, 200:260], image[:, 300:340, 120:170] = 400, 0
    missing = rng(4).random(shape) < 0.05
    missing[:, 200:250, 180:270] = missing[..., 333] = True
    image[missing] = np.nan
    sigma = 0.08 if "gains" in request.param[0] else 8
    removal = LineRemoval((Lines(request.param[0], sigma), Lines(request.param[1], sigma, (0.3,))), 90, 400)
    return image, missing, removal, removal.corrected(Slab(image, missing, tiling.whole(shape), ops))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 1), st.integers(0, 53), st.integers(0, 56), st.integers(1, 6))
def test_any_window_gets_the_bits_of_the_whole(awkward, plane, row, column, side):
    image, missing, removal, whole = awkward
    core = np.s_[plane : plane + 1, 8 * row : 8 * (row + side), 8 * column : 8 * (column + side)]
    core = tiling.grow(core, (0, 0, 0), (1, 1, 1), image.shape)
    read = tiling.grow(core, (0, *removal.reach), (1, 1, 1), image.shape)
    part = removal.corrected(Slab(image[read], missing[read], read, ops))
    assert_array_equal(part[tiling.within(core, read)], whole[core])


def test_nothing_beyond_the_reach_counts_across_the_columns():
    """Far pixels seldom change a bit, so this tries many places among fringes, roads and uneven offsets."""
    removal, x = LineRemoval((Lines("column_offsets", 1, (0.3,)),), 0, None), np.arange(1200)
    image = rng(1).normal(size=1200) * rng(2).integers(0, 3, (12, 6, 1)).repeat(8, 1) + 4 * np.sin(x)
    image = noisy(image + 8 * (rng(3).random((12, 1, 300)) < 0.03).repeat(4, 2), 0.5).astype(np.float32)
    whole = removal.corrected(Slab(image, None, tiling.whole(image.shape), ops))
    for left in range(0, 1200, 40):
        core = np.s_[0:12, 0:48, left : left + 8]
        read = tiling.grow(core, (0, *removal.reach), (1, 1, 1), image.shape)
        part = removal.corrected(Slab(image[read], None, read, ops))
        assert_array_equal(part[tiling.within(core, read)], whole[core])


@pytest.mark.parametrize("period", [2, 3.3, 7, 14])
def test_fringes_are_rebuilt_from_their_steps(period):
    fringes = 300 * np.cos(2 * np.pi * np.arange(300, dtype=np.float32) / period + 0.3)[None]
    steps = np.diff(fringes, append=np.float32(0)) / 2
    found = scene.fringes_in(steps, np.full_like(steps, 100), 8, (), ops)
    assert rms((found - fringes)[:, 70:-70]) < 0.05 * rms(fringes)
