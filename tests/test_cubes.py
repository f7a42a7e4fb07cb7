"""Bands that are denoised together: what they gain, what survives, and what gaps and odd bands cost."""

from functools import cache, partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from sparsenb import NoiseModel, denoise, estimate_noise
from sparsenb.engine.job import Job
from sparsenb.engine.planning import make_plan
from sparsenb.engine.settings import Settings
from sparsenb.engine.spectral.gaps import GapModel
from sparsenb.engine.tile import denoise_tile
from sparsenb.geometry import tiling
from sparsenb.kernels.cpu import ops
from sparsenb.noise import ChannelNoise
from tests.scenes import cells, noisy, rms, rng, spot_grid

together, alone = partial(denoise, axes="SYX"), partial(denoise, axes="CYX")
SIDE = 96
Y, X = np.indices((SIDE, SIDE))


@cache
def fields(bands, shape=(SIDE, SIDE), materials=5):
    """Textured mixtures of materials with smooth spectra, with a contrast of about 2."""
    spectra = ndimage.gaussian_filter1d(rng().normal(size=(bands, materials)), bands / 16, axis=0)
    wide, fine = (ndimage.gaussian_filter(rng(w).normal(size=(materials, *shape)), (0, w, w)) for w in (8, 1))
    shares = np.exp(56 * wide + 1.5 * fine)
    return np.tensordot(10 + 3.5 * spectra / spectra.std(), shares / shares.sum(0), 1)


def errors(result, clean):
    return np.sqrt(np.nanmean((result - clean) ** 2, (1, 2)))


def decibels_over_alone(image, clean, **options):
    return 20 * np.log10(errors(together(image, **options), clean) / errors(alone(image, **options), clean))


def shared_noise(shape, correlation):
    noise = rng(9).normal(size=shape)
    for band in range(1, len(noise)):
        noise[band] = correlation * noise[band - 1] + (1 - correlation**2) ** 0.5 * noise[band]
    return noise


def square(side):
    return (abs(Y - 41.5) < side / 2) & (abs(X - 57.5) < side / 2)


PLUMES = {
    "square": 2.0 * square(10),
    "cloud": 2 * np.exp(-((Y - 40) ** 2 + (X - 50) ** 2) / 32),
    "streak": 2 * np.exp(-((Y - X + 8) ** 2) / 16 - (Y + X - 90) ** 2 / 800),
    "wide and faint": 1.0 * square(20),
}


@pytest.mark.parametrize(
    ("bands", "plume", "sigma"),
    [*((48, plume, 1) for plume in PLUMES), (48, "square", None), (12, "square", 1), (200, "square", 1)],
)
def test_a_weak_absorption_in_two_lines_survives_and_costs_the_rest_nothing(bands, plume, sigma):
    clean, absorption = fields(bands), np.zeros((bands, SIDE, SIDE))
    absorption[[bands * 5 // 8, bands * 7 // 8]] = PLUMES[plume]
    image = noisy(clean, 1)
    without, result = together(image, sigma=sigma), together(image - absorption, sigma=sigma)
    matched = np.tensordot(np.linalg.inv(np.cov(image.reshape(bands, -1))), absorption, 1)
    assert ((without - result) * matched).sum() / (absorption * matched).sum() > (0.8 if bands > 12 else 0.7)
    away = ndimage.distance_transform_edt(PLUMES[plume] < 0.1) > 12
    assert rms((result - clean)[:, away]) < min(1.1 * rms((without - clean)[:, away]), 1.3 / bands**0.5)


def test_a_shallow_absorption_over_many_bands_survives():
    absorption = np.exp(-(((np.arange(200) - 140) / 12) ** 2) / 2)[:, None, None] * square(10)
    image = noisy(fields(200), 1)
    kept = together(image, sigma=1) - together(image - absorption, sigma=1)
    assert (kept * absorption).sum() > 0.8 * (absorption**2).sum()


@pytest.mark.parametrize(
    "odd", [12.0 * (np.arange(100) == 40), 1.8 * np.sin(np.arange(100))], ids=["line", "broad"]
)
def test_one_odd_spectrum_survives_and_its_neighbours_are_clean(odd):
    clean = fields(100)
    image = noisy(clean, 1)
    image[:, 30, 30] += odd
    left = together(image) - clean
    assert left[:, 30, 30] @ odd > 0.85 * (image - clean)[:, 30, 30] @ odd
    left[:, 30, 30] = 0
    assert rms(left[:, 29:32, 29:32]) < 0.2


def test_a_spot_in_one_band_leaves_no_ghost_in_the_others():
    clean, spot = fields(24), 30 * spot_grid(2, SIDE, SIDE)[0]
    image = noisy(clean, 1)
    image[7] += spot
    found = ((together(image) - clean) * spot).sum((1, 2)) / (spot**2).sum()
    np.testing.assert_allclose(found, np.arange(24) == 7, atol=0.04)


def test_glitches_in_some_bands_leave_no_raw_pixels_in_the_others():
    clean = fields(100)
    image = noisy(clean, 1)
    hit = rng(2).random((SIDE, SIDE)) < 0.003
    image[10:30] += 3 * rng(1).normal(size=(20, SIDE, SIDE)) * hit
    assert rms((together(image, sigma=1) - clean)[48:, hit]) < 0.5


def test_a_sigma_that_is_a_little_low_leaves_no_raw_pixels_and_a_small_one_is_obeyed():
    clean = fields(100)
    image = noisy(clean, 1)
    assert np.sqrt(((together(image, sigma=0.8) - clean) ** 2).mean(0)).max() < 0.75
    assert rms(together(image[:, :48, :48], sigma=0.2) - image[:, :48, :48]) < 0.2


@pytest.mark.parametrize("missing_share", [0, 0.1])
def test_each_bands_noise_is_measured_at_each_brightness(missing_share):
    clean, gains = 100 * (fields(40) + 10) * np.linspace(0.1, 1, SIDE), np.geomspace(1, 3, 40)[:, None, None]
    image = np.where(
        rng(1).random((SIDE, SIDE)) < missing_share, np.nan, gains * rng().poisson(clean / gains)
    )
    for noise, band, gain in zip(estimate_noise(image, axes="SYX").channels, clean, gains.flat, strict=True):
        signals = np.quantile(band, [0.2, 0.8])
        np.testing.assert_allclose(noise.sigma_at(signals), (gain * signals) ** 0.5, rtol=0.1)


def test_a_bright_cube_of_photons_with_dark_water_gains_from_its_bands():
    clean = 1000 * fields(60) * np.where(X < 30, 0.02, 1)
    result = together(rng().poisson(clean))
    assert rms((result - clean) / clean**0.5) < 0.5


@pytest.mark.parametrize("factor", [0.1, 3])
def test_a_part_of_a_cube_with_other_noise_is_better_than_its_input(factor):
    clean, sigma = fields(24, (192, 192)), np.kron([[factor, 1], [1, 1]], np.ones((96, 96)))
    left = (together(noisy(clean, sigma)) - clean) / sigma
    assert max(rms(left[:, :90, :90]), rms(left[:, 100:])) < 0.9


def test_no_band_is_skipped_while_the_others_are_cleaned():
    clean = 3 * fields(60)
    clean[10] *= 0.03  # water absorbs nearly all of it
    clean[20] *= 0.2
    clean[31] = clean[30]
    image = noisy(clean, 1)
    image[20] = 2 * (image[20] / 2).round()  # a few levels
    image[31] = image[30]  # a bad band, replaced by its neighbour
    image[40][rng().random((SIDE, SIDE)) < 0.9] = np.nan
    image[50][:, 8:] = np.nan
    left = errors(together(image, sigma=1), clean)
    assert left.max() < 0.6
    assert np.delete(left, [30, 31]).max() < 0.4
    assert left[10] < 0.06


def holes(bands, where):
    missing = np.zeros((100, SIDE, SIDE), bool)
    missing[bands] = where
    return missing


GAPS = {
    "columns": holes(np.s_[30:50], np.isin(X, [20, 50, 51])),
    "scattered in one": holes(35, rng().random((SIDE, SIDE)) < 0.3),
    "scattered in all": holes(np.s_[:], rng().random((100, SIDE, SIDE)) < 0.05),
    "a narrower swath": holes(np.s_[90:], X > 20),
}


@pytest.mark.parametrize("contrast", [1, 100])
@pytest.mark.parametrize("gaps", GAPS)
def test_gaps_in_some_bands_do_not_spoil_the_rest(gaps, contrast):
    clean, missing = contrast * fields(100), GAPS[gaps]
    image = noisy(clean, 1)
    result, whole = together(np.where(missing, np.nan, image), sigma=1), together(image, sigma=1)
    np.testing.assert_array_equal(np.isnan(result), missing)
    beside = ~missing & missing.any(0)
    assert rms((result - clean)[beside]) < 1.15 * rms((whole - clean)[beside])


def test_bands_that_hardly_overlap_are_all_denoised():
    clean = fields(12)
    image = np.where((X + 8 * np.arange(12)[:, None, None]) % SIDE < 36, noisy(clean, 1), np.nan)
    assert errors(together(image, sigma=1), clean).max() < 0.55


@settings(max_examples=15)
@given(st.integers(2, 40), st.integers(1, 12), st.floats(0.05, 0.7), st.integers(0, 99))
def test_components_of_a_pixel_with_gaps_are_those_of_its_likeliest_spectrum(bands, count, share, seed):
    draws, count = rng(seed), min(count, bands)
    axes, variances = np.linalg.qr(draws.normal(size=(bands, count)))[0].T, np.geomspace(900, 1.5, count)
    covariance, analysis = (
        axes.T * (variances - 1) @ axes + np.eye(bands),
        draws.normal(size=(count, count)) @ axes,
    )
    spectra = draws.multivariate_normal(np.zeros(bands), covariance, 30).T
    missing = draws.random(spectra.shape) < share
    components = (analysis @ np.where(missing, 0, spectra)).astype(np.float32)
    GapModel.of(axes, variances, analysis).correct(components, list(missing), ops)
    for spectrum, gaps in zip(spectra.T, missing.T, strict=True):
        seen = np.linalg.solve(covariance[~gaps][:, ~gaps], spectrum[~gaps])
        spectrum[gaps] = covariance[gaps][:, ~gaps] @ seen
    assert rms(components - analysis @ spectra) < 0.01 * rms(analysis @ spectra)


@pytest.mark.parametrize("tall", [False, True])
def test_gaps_and_absorptions_give_the_same_bits_in_any_window(tall):
    shape, draws = (20, 37, 701), rng(3)
    sampled = noisy(fields(20, shape[1:]), 1)  # so that the basis knows nothing of the absorptions
    image = sampled.copy()
    image[[5, 17]] -= 2 * (ndimage.gaussian_filter(draws.normal(size=shape[1:]), 4) > 0.13)
    image[8:14, :, 40::97] = image[:, 20:24, 300:330] = np.nan
    image[3, :, 400:][draws.random((37, 301)) < 0.3] = np.nan
    image, sampled = (each.swapaxes(1, 2) if tall else each for each in (image, sampled))
    options = Settings.of(axes="SYX", sigma=1, method="fast")
    plan = make_plan(Job.create(image.shape, image.dtype, options), sampled.__getitem__)
    whole = denoise_tile(plan, image.__getitem__, tiling.whole(image.shape))
    for _ in range(12):
        starts = draws.integers(image.shape)
        core = tuple(map(slice, starts.tolist(), np.minimum(starts + 64, image.shape).tolist()))
        np.testing.assert_array_equal(denoise_tile(plan, image.__getitem__, core), whole[core])


def unrelated(count):
    return np.array([8 * cells((128, 128), 3 * seed) for seed in range(count)])


SCENE = unrelated(1)[0]
FEW_BANDS = {
    "two unrelated": unrelated(2),
    "ten unrelated": unrelated(10),
    "more unrelated than components": unrelated(40),
    "an empty one": np.array([SCENE, 0 * SCENE]),
    "a blurred one": np.array([SCENE, ndimage.gaussian_filter(SCENE, 3)]),
    "one of its own": np.array([*fields(4, (128, 128)), SCENE]),
    "noise that differs a hundredfold": fields(13, (128, 128))
    * rng().permutation(np.geomspace(0.2, 20, 13))[:, None, None],
}


@pytest.mark.parametrize("bands", FEW_BANDS)
def test_no_band_does_worse_than_alone(bands):
    clean = FEW_BANDS[bands]
    assert decibels_over_alone(noisy(clean, 1), clean, sigma=1).max() < (0.4 if "blurred" in bands else 0.2)


def test_related_bands_gain_beside_an_unrelated_one():
    clean = FEW_BANDS["one of its own"]
    assert decibels_over_alone(noisy(clean, 1), clean, sigma=1)[:4].mean() < -0.8


@pytest.mark.parametrize(("bands", "correlation", "gain"), [(3, 0.5, 0), (3, 0.9, 0), (60, 0.5, 3)])
def test_noise_that_neighbouring_bands_share_is_removed(bands, correlation, gain):
    clean = fields(60)[:: 60 // bands]
    over_alone = decibels_over_alone(clean + shared_noise(clean.shape, correlation), clean, sigma=1)
    assert over_alone.max() < 0.2
    assert over_alone.mean() < 0.05 - gain


@pytest.mark.parametrize("order", [0, 1], ids=["copied", "interpolated"])
def test_bands_resampled_from_coarser_grids_do_no_worse_than_alone(order):
    factors = np.array([6, 1, 1, 1, 2, 2, 2, 1, 2, 6, 6, 2, 2])  # Sentinel-2's

    def enlarged(bands):
        for band, factor in zip(bands, factors, strict=True):
            coarse = band.reshape(-1, factor, len(band) // factor, factor).mean((1, 3))
            yield ndimage.zoom(coarse, factor, order=order, mode="nearest", grid_mode=True)

    scene = fields(13, (192, 192))
    clean, image = (
        np.array(list(enlarged(bands))) for bands in (scene, noisy(scene, 0.7 * factors[:, None, None]))
    )
    over_alone = decibels_over_alone(image, clean)
    assert over_alone.max() < 0.3
    assert over_alone.mean() < -0.1


@pytest.mark.parametrize(("bands", "gain"), [(6, 0.5), (30, 3)])
def test_bands_that_were_enlarged_alike_help_each_other(bands, gain):
    clean, image = (each.repeat(2, 1).repeat(2, 2) for each in (fields(bands), noisy(fields(bands), 1)))
    model = NoiseModel((ChannelNoise((0,), (1,), replication=(2, 2, 0, 0)),))
    assert decibels_over_alone(image, clean, noise=model).mean() < -gain


@pytest.mark.parametrize("sigma", [None, 1])
def test_degenerate_cubes_give_finite_results(sigma):
    image = noisy(fields(12), 1)
    image[3], image[5], image[7] = 7, image[4], np.nan
    result = together(image, sigma=sigma)
    np.testing.assert_array_equal(result[7], image[7])
    np.testing.assert_allclose(result[3], 7, atol=1e-4)
    np.testing.assert_allclose(result[4], result[5], atol=1e-3)
    assert rms((result - fields(12))[[0, 2, 11]]) < 0.4
    for rows, columns in [(10, 10), (1, 90), (2, 3)]:
        assert np.isfinite(together(noisy(fields(200)[:, :rows, :columns], 1), sigma=sigma)).all()


@pytest.mark.parametrize("distinct", [1, 4])
def test_copies_of_a_band_are_denoised_as_well_as_the_band(distinct):
    clean = fields(12)[:distinct]
    image = noisy(clean, 1)
    assert rms(together(image.repeat(25, 0))[::25] - clean) < 1.1 * rms(alone(image) - clean)


@pytest.mark.parametrize(("axes", "dtype"), [("YXS", "f4"), ("ZYXS", ">u2"), ("IYXS", "f8")])
def test_interleaved_bands_give_the_same_bits_as_planes(axes, dtype, monkeypatch):
    monkeypatch.setattr("sparsenb.engine.interleaved._MOST_BYTES", 0)  # so that they take several turns
    monkeypatch.setattr(ops, "SLAB_PIXELS", 2**10)
    planes = (3,) * (len(axes) - 3)
    image = np.ma.masked_array(
        noisy(np.broadcast_to(20 * fields(70, (24, 40)), (*planes, 70, 24, 40)), 5).astype(dtype)
    )
    image[..., 30, 5, :] = np.ma.masked
    options = {"sigma": 5, "method": "fast", "bands": [band for band in range(70) if band % 20 != 7]}
    expected = denoise(image, axes=axes.replace("YXS", "SYX"), **options)
    result = denoise(np.moveaxis(image, -3, -1).copy("C"), axes=axes, **options)
    assert rms(expected.data - image.data) > 4
    np.testing.assert_array_equal(np.moveaxis(result.data, -1, -3), expected.data)


def test_a_cube_with_fewer_pixels_than_bands_is_still_denoised_jointly():
    clean = fields(200)[:, :12, :12]
    assert decibels_over_alone(noisy(clean, 1), clean, sigma=1).mean() < -2
