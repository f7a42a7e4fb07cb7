"""Stripes, dead lines and impulses in some bands of a cube: what goes, what stays, and where it shows."""

from functools import cache, partial

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.band_faults import column_gains, column_offsets, dead_columns, impulses, spoiled
from sparsenb import denoise, estimate_noise
from sparsenb.engine.job import Job
from sparsenb.engine.notes import notes_on
from sparsenb.engine.pattern import corrected_bands, pattern_tile
from sparsenb.engine.planning import make_plan
from sparsenb.engine.settings import Settings
from sparsenb.engine.spectral.faults.prediction import Predictor
from sparsenb.engine.tile import denoise_tile
from sparsenb.geometry import tiling
from sparsenb.kernels.cpu import ops
from tests.scenes import cells, noisy, rms, rng, spot_grid
from tests.test_cubes import SIDE, X, Y, fields

together = partial(denoise, axes="SYX", method="fast")
FIFTH = np.s_[2::5]


def shared_offsets(bands, draws):
    bands += 2 * draws.normal(size=bands.shape[2])


def shared_dead_columns(bands, _):
    bands[..., [20, 50, 51]] = 0


STRIPES, IMPULSES = partial(column_offsets, size=1), partial(impulses, share=0.02, highest=100)
FAULTS = {
    "faint offsets": [partial(column_offsets, size=0.3)],
    "offsets": [STRIPES],
    "shared offsets": [shared_offsets],
    "gains": [partial(column_gains, size=0.03)],
    "dead columns": [dead_columns],
    "shared dead columns": [shared_dead_columns],
    "dead columns with noise": [partial(dead_columns, noise=1)],
    "impulses": [IMPULSES],
    "many impulses": [partial(impulses, share=0.1, highest=100)],
    "all at once": [STRIPES, dead_columns, IMPULSES],
}


@cache
def cube(bands, shape=(SIDE, SIDE)):
    clean = 4 * fields(bands, shape)
    return clean, noisy(clean, 1)


@cache
def error_without_faults(bands):
    clean, image = cube(bands)
    return together(image) - clean


def plan_for(image, **options):
    job = Job.create(image.shape, image.dtype, Settings.of(**{"axes": "SYX", "method": "fast"} | options))
    return make_plan(job, image.__getitem__)


@pytest.mark.parametrize(
    ("bands", "fault", "turned"),
    [
        *((30, fault, False) for fault in FAULTS),
        *((10, fault, True) for fault in ("offsets", "dead columns", "impulses", "all at once")),
    ],
)
def test_faults_go_and_cost_the_other_bands_nothing(bands, fault, turned):
    clean, image = cube(bands)
    image = spoiled(image, FIFTH, *FAULTS[fault])
    left = (together(image.swapaxes(1, 2)).swapaxes(1, 2) if turned else together(image)) - clean
    usual = error_without_faults(bands)
    assert rms(left[FIFTH]) < (1.5 if fault in ("gains", "all at once") else 1.25) * rms(usual[FIFTH])
    assert rms(np.delete(left, FIFTH, 0)) < 1.05 * rms(np.delete(usual, FIFTH, 0))


@pytest.mark.parametrize("fault", ["dead columns", "impulses"])
def test_every_band_may_have_broken_pixels_of_its_own(fault):
    clean, image = cube(30)
    assert rms(together(spoiled(image, np.s_[:], *FAULTS[fault])) - clean) < 1.15 * rms(
        error_without_faults(30)
    )


def test_faults_do_not_spoil_the_noise_estimate():
    model = estimate_noise(spoiled(cube(30)[1], FIFTH, *FAULTS["all at once"]), axes="SYX")
    np.testing.assert_allclose([noise.sigma_at(40) for noise in model.channels], 1, rtol=0.12)


def test_faults_do_not_spoil_the_noise_of_a_calm_region():
    clean = cube(10)[0].copy()
    clean[:, :48] = clean[:, :1, :1]
    image = spoiled(noisy(clean, 1), FIFTH, *FAULTS["all at once"])
    model = estimate_noise(image, axes="SYX", calm=Y < 48)
    np.testing.assert_allclose([noise.sigma_at(40) for noise in model.channels], 1, rtol=0.2)


def added(bands, values):
    image = cube(24)[1].copy()
    image[bands] += values
    return image


NO_FAULTS = {
    "a road": lambda: added(np.s_[:], 5.0 * (X == 40)),
    "a road in one band": lambda: added(7, 8.0 * (Y == 40)),
    "fringes": lambda: added(np.s_[:], 3 * np.sin(1.1 * X)),
    "a grating in one band": lambda: added(5, 3.0 * (X % 7 < 2)),
    "small spots in one band": lambda: added(5, 30 * spot_grid(0.6, SIDE, 8)[0]),
    "a few bright pixels in one band": lambda: added(5, 30 * spot_grid(0.1, SIDE, 32)[0]),
    "fibres in one band": lambda: added(5, 30.0 * ((X + Y) % 24 == 0)),
    "many small targets": lambda: added(
        np.s_[:], (rng().random(X.shape) < 0.02) * rng().normal(0, 9, (24, 1, 1))
    ),
    "a frame of zeros": lambda: cube(24)[1] * (X > 1) * (Y > 0),
    "single photons": lambda: noisy(rng().poisson(0.002 * fields(24).clip(0)), 0.05),
    "speckle": lambda: np.exp(3 * cells((128, 128))) * rng().exponential(size=(12, 128, 128)),
    "few levels": lambda: np.round(cube(24)[1] / 4),
}


@pytest.mark.parametrize("scene", NO_FAULTS)
def test_scenes_are_not_taken_for_faults(scene):
    assert not plan_for(NO_FAULTS[scene](), sigma=1).faults


@pytest.mark.parametrize(
    "feature",
    [
        4.0 * (X == 40) * np.cos(np.arange(30) / 4)[:, None, None],
        3 * np.sin(1.1 * X) * np.ones((30, 1, 1)),
        3.0 * (X == 30) * (Y == 30) * np.sin(np.arange(30))[:, None, None],
        -2.0 * (abs(Y - 41.5) < 5) * (abs(X - 57.5) < 5) * np.isin(np.arange(30), [17, 26])[:, None, None],
        30 * spot_grid(1.5, SIDE, SIDE)[0] * (np.arange(30) == 7)[:, None, None],
    ],
    ids=["road", "fringes", "odd spectrum", "plume", "spot"],
)
def test_features_survive_in_faulty_bands(feature):
    without, image = (spoiled(cube(30)[1] + more, FIFTH, *FAULTS["all at once"]) for more in (0, feature))
    kept = (together(image) - together(without))[FIFTH]
    assert (kept * feature[FIFTH]).sum() > 0.7 * np.square(feature[FIFTH]).sum()


def test_notes_and_the_pattern_name_the_faulty_bands_and_it_can_be_turned_off():
    image = spoiled(spoiled(cube(30)[1], [3, 9], STRIPES), [20], IMPULSES)
    plan = plan_for(image)
    notes = " ".join(notes_on(plan))
    assert "Bands 3, 9: the other bands reveal faults, which are repaired: striped columns" in notes
    assert "Band 20: the other bands reveal faults, which are repaired: impulses" in notes
    assert corrected_bands(plan) == [3, 9, 20]
    drawn = image - cube(30)[1]
    assert rms(pattern_tile(plan, image.__getitem__, tiling.whole(image.shape)) - drawn) < 0.05 * rms(drawn)
    assert not plan_for(image, patterns=["lines", "fixed"]).faults


def test_missing_pixels_stay_and_bands_that_are_not_chosen_are_copied():
    clean, image = cube(30)
    image = spoiled(image, FIFTH, *FAULTS["all at once"])
    image[:, Y + X < 40] = image[11, :, 60] = np.nan
    image[12][rng().random(X.shape) < 0.2] = np.nan
    result = together(image, bands=range(3, 30))
    np.testing.assert_array_equal(np.isnan(result), np.isnan(image))
    np.testing.assert_array_equal(result[2], image[2])
    assert rms(np.nan_to_num(result - clean)[7::5]) < 1.5 * rms(error_without_faults(30)[7::5])


@pytest.mark.parametrize(
    "change", [lambda v: 1e-20 * v, lambda v: v + 1e9, lambda v: (50 * v).round().astype(">i2")]
)
def test_units_and_types_do_not_matter(change):
    clean, image = cube(10)
    result = together(change(spoiled(image, FIFTH, *FAULTS["all at once"])))
    unit = float(np.diff(change(np.array([0.0, 1.0])))[0])
    assert rms((result - change(clean))[FIFTH]) / unit < 1.5 * rms(error_without_faults(10)[FIFTH])


def test_a_stuck_line_that_the_sample_lacks_is_repaired_too():
    clean, image = cube(10)
    sampled, image = spoiled(image, [2], dead_columns), spoiled(image, [2, 6], dead_columns)
    result = denoise_tile(plan_for(sampled), image.__getitem__, tiling.whole(image.shape))
    assert rms((result - clean)[6]) < 1.2 * rms(error_without_faults(10)[6])


@pytest.mark.parametrize("turned", [False, True])
def test_any_window_has_the_same_bits(turned):
    image = spoiled(cube(10, (41, 1101))[1], FIFTH, *FAULTS["all at once"], *FAULTS["gains"])
    image[5, :, 300:330] = np.nan
    image[:, 8:40, 500:540] = 7  # fill
    image = image.swapaxes(1, 2) if turned else image
    plan, draws = plan_for(image), rng(3)
    assert plan.faults
    whole = denoise_tile(plan, image.__getitem__, tiling.whole(image.shape))
    for _ in range(8):
        starts = draws.integers(image.shape)
        core = tuple(map(slice, starts.tolist(), np.minimum(starts + 64, image.shape).tolist()))
        np.testing.assert_array_equal(denoise_tile(plan, image.__getitem__, core), whole[core])


def test_a_series_of_cubes_in_chunks_has_the_same_bits():
    clean, _ = cube(10)
    series = np.array([spoiled(noisy(clean, 1, seed), FIFTH, *FAULTS["all at once"]) for seed in range(3)])
    result = together(series, axes="TSYX")
    assert rms((result - clean)[:, FIFTH]) < 1.5 * rms(error_without_faults(10)[FIFTH])
    np.testing.assert_array_equal(together(da.from_array(series, (1, 4, 37, 64)), axes="TSYX"), result)


@settings(max_examples=10)
@given(st.integers(10, 30), st.floats(0, 0.3), st.integers(0, 99))
def test_a_value_in_a_gap_or_among_whole_bands_is_predicted_as_by_regression(bands, share, seed):
    draws = rng(seed)
    materials = 5 * draws.normal(size=(bands, 4))
    covariance = materials @ materials.T + np.diag(draws.uniform(0.5, 2, bands))
    spectra = draws.multivariate_normal(np.zeros(bands), covariance, 20).T
    gaps = draws.random(spectra.shape) < share
    gaps[:, :10] = False
    predictor = Predictor.of(np.zeros(bands), covariance)
    values = predictor.standard(list(spectra[:, None]), gaps[:, None], np)
    found = predictor.predict(values, gaps[:, None], ops)[:, 0] * predictor.unit[:, None]
    for band, pixel in np.argwhere(gaps | ~gaps.any(0)):
        others = ~gaps[:, pixel] & (np.arange(bands) != band)
        weights = np.linalg.solve(covariance[others][:, others], covariance[others, band])
        assert found[band, pixel] == pytest.approx(weights @ spectra[others, pixel], abs=0.05)


@settings(max_examples=12, deadline=None)
@given(
    st.sampled_from([1, 7, 9, 26, 131]),
    st.sampled_from([3, 8, 30, 140]),
    st.sampled_from([0, 0.3]),
    st.booleans(),
)
def test_odd_shapes_and_degenerate_bands_give_finite_results(height, width, holes, guess_fill):
    image = spoiled(cube(14, (140, 140))[1][:, :height, :width], FIFTH, *FAULTS["all at once"])
    image[0], image[4], image[5] = 7, image[3], image[5].round()
    image[8, 0, 0] = 1e30
    image[9:11, rng().random((height, width)) < holes] = np.nan
    np.testing.assert_array_equal(np.isfinite(together(image, guess_fill=guess_fill)), np.isfinite(image))
