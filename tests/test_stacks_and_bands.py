import numpy as np
import pytest
import tifffile
from scipy import ndimage

from sparsenb import NoiseModel, denoise, estimate_noise
from tests.scenes import cells, decibels_worse, noisy, rms, rng, spot_grid

STILL = np.array([cells((128, 128))] * 20)


def test_a_still_scene_gains_much_from_time():
    movie = noisy(STILL, 0.2)
    assert decibels_worse(denoise(movie, axes="TYX"), denoise(movie, axes="IYX"), STILL) < -4


@pytest.mark.parametrize("step", [1, 4, 30])
def test_motion_leaves_no_ghost_and_costs_next_to_nothing(step):
    clean = np.array([np.roll(STILL[0], step * frame, 1) for frame in range(8)])
    movie = noisy(clean, 0.1)
    result, alone = denoise(movie, axes="TYX"), denoise(movie, axes="IYX")
    assert decibels_worse(result, alone, clean) < 0.15
    change = (clean[:-2] + clean[2:]) / 2 - clean[1:-1]
    assert step == 1 or ((result - alone)[1:-1] * change).sum() < 0.04 * (change**2).sum()


@pytest.mark.parametrize(("width", "height"), [(1.5, 8), (4, 3), (100, 2)])
def test_a_flash_stays_in_its_frame_at_its_height(width, height):
    flash = 0.1 * height * spot_grid(width, 128)[0]
    clean = STILL[:9].copy()
    clean[4] += flash
    found = ((denoise(noisy(clean, 0.1), axes="TYX") - STILL[:9]) * flash).sum((1, 2)) / (flash**2).sum()
    np.testing.assert_allclose(found, np.arange(9) == 4, atol=0.08)


def test_each_frame_of_a_bleaching_movie_with_dark_ends_keeps_its_mean():
    fading = np.exp(-np.arange(20) / 8) * np.r_[0.01, np.ones(18), 0.01]
    movie = rng().poisson(20 * fading[:, None, None] * (0.1 + STILL))
    np.testing.assert_allclose(denoise(movie, axes="TYX").mean((1, 2)), movie.mean((1, 2)), rtol=1e-4)


def test_transients_keep_their_peaks():
    body = spot_grid(3, 128)[0]
    activity = np.where(np.arange(20) >= 8, np.exp(-(np.arange(20) - 8) / 3), 0)
    movie = rng().poisson(2 + 8 * body * (1 + activity[:, None, None]))
    trace = denoise(movie, axes="TYX")[:, body > 0.5].mean(1) - 2
    assert trace[8] / trace[:7].mean() - 1 == pytest.approx(1, abs=0.1)


def test_frames_of_a_real_movie_keep_the_detail_of_their_mean(data):
    movie = tifffile.imread(data / "stacks" / "calcium_movie.tif").astype(float)

    def detail(frames):
        return ndimage.gaussian_filter(frames, 1.5, axes=(-2, -1)) - ndimage.gaussian_filter(
            frames, 6, axes=(-2, -1)
        )

    result, raw = detail(denoise(movie, axes="TYX")), detail(movie)
    others = raw.sum(0) - raw  # a frame's own noise is not detail
    assert ((result * others).sum((1, 2)) / (raw * others).sum((1, 2))).min() > 0.8
    assert result.std((1, 2)).min() > 0.8 * raw.mean(0).std()


def test_with_time_and_depth_only_depth_helps_and_channels_are_apart():
    data = noisy(np.zeros((2, 2, 5, 40, 48)), 1) * np.array([1, 5])[:, None, None, None]
    model = estimate_noise(data, axes="TCZYX")
    assert model.sigma == pytest.approx([1, 5], rel=0.04)
    result = denoise(data, axes="TCZYX")
    np.testing.assert_allclose(
        result[1, 1], denoise(data[1, 1], noise=NoiseModel(model.channels[1:])), atol=0.025
    )


def test_a_spot_in_one_channel_leaves_no_ghost_in_another():
    image = noisy(np.zeros((2, 96, 96)), 1)
    without = denoise(image, axes="CYX")
    image[0] += 50 * spot_grid(2, 96)[0]
    np.testing.assert_array_equal(denoise(image, axes="CYX")[1], without[1])


def cube(bands, side=64):
    spectra = 1 + np.sin(np.linspace(0, 3, bands)[:, None] * [1, 2, 5])
    return np.tensordot(spectra, [cells((side, side), 3 * seed) for seed in range(3)], 1)


@pytest.mark.parametrize(("bands", "gain"), [(3, 0.3), (13, 3), (400, 8)])
def test_bands_help_each_other_whatever_their_noise(bands, gain):
    clean = cube(bands)
    image = noisy(clean, np.linspace(0.2, 0.4, bands)[:, None, None])
    assert decibels_worse(denoise(image, axes="SYX"), denoise(image, axes="CYX"), clean) < -gain


def test_class_bands_and_bands_not_chosen_are_copied_exactly():
    image = noisy(100 * cube(4, 128), 10).round()
    image[2] = 2.0 ** (4 * cells((128, 128))).round()
    with pytest.warns(UserWarning, match="band 2 .* flags or classes"):
        result = denoise(image, axes="SYX")
    np.testing.assert_array_equal(result[2], image[2])
    np.testing.assert_array_equal(denoise(image, axes="SYX", bands=[0, 1])[2:], image[2:])
    assert rms((result - 100 * cube(4, 128))[:2]) < 6


@pytest.mark.parametrize("pattern", ["mosaic", "radius", "depth"])
def test_each_part_of_varying_noise_does_as_well_as_alone(pattern):
    clean, (y, x) = cells((384, 384))[None], np.indices((384, 384))
    parts = [np.s_[:, top : top + 192, left : left + 192] for top in (0, 192) for left in (0, 192)]
    if pattern == "mosaic":
        sigma = np.kron([[0.04, 0.16], [0.1, 0.06]], np.ones((192, 192)))
    elif pattern == "radius":
        sigma = 0.04 + 0.12 * np.hypot(y - 192, x - 192) / 272
        parts = [np.s_[:, 144:240, 144:240], np.s_[:, :96, :96]]
    else:
        clean, sigma, parts = STILL, np.geomspace(0.04, 0.16, 20)[:, None, None], [np.s_[:5], np.s_[15:]]
    image = noisy(clean, sigma)
    result = denoise(image)
    for part in parts:
        assert decibels_worse(result[part], denoise(image[part]), clean[part]) < 1
        assert decibels_worse(result[part], image[part], clean[part]) < -3


@pytest.mark.parametrize("looks", [1, 4.4])
@pytest.mark.parametrize(
    ("scale", "convert", "mean"),
    [
        ("intensity", np.array, np.mean),
        ("amplitude", np.sqrt, np.mean),
        ("db", lambda x: 10 * np.log10(x), lambda x: np.mean(10 ** (x / 10))),
    ],
)
def test_speckle_is_recognised_and_its_mean_kept(looks, scale, convert, mean):
    clean = 0.02 + 0.3 * cells((320, 320))
    image = convert(clean * rng().gamma(looks, 1 / looks, clean.shape))
    found = estimate_noise(image, noise="speckle").channels[0]
    assert (found.scale, found.looks) == (scale, pytest.approx(looks, rel=0.08))
    result = denoise(image, noise="speckle")
    assert mean(result) == pytest.approx(mean(image), rel=1e-4)
    assert rms(result - convert(clean)) < 0.4 * rms(image - convert(clean))


def test_dates_with_different_footprints_show_no_lines():
    columns = np.arange(192)
    outside = np.broadcast_to(columns > 60 + 20 * np.arange(6)[:, None, None], (6, 256, 192))
    dates = np.where(outside, 0, 5 * rng().gamma(4, 1 / 4, outside.shape))
    result = denoise(dates, axes="TYX", noise="speckle")
    assert (result[outside] == 0).all()
    assert abs(result.mean(1)[~outside[:, 0]] / 5 - 1).max() < 0.04


def test_wild_values_in_decibels_stay_finite():
    image = 10 * np.log10(rng().gamma(4, 1 / 4, (64, 64)))
    image[10, 10], image[40, 40] = 1e4, -1e4
    assert np.isfinite(denoise(image, noise=NoiseModel.speckle(4, scale="db"))).all()
