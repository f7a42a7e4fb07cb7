import numpy as np
import pytest
import tifffile
from scipy.ndimage import binary_dilation

from sparsenb import denoise, estimate_noise
from tests.scenes import cells, decibels_worse, noisy, rms, rng, spot_grid

Y, X = np.indices((256, 256))
HOLES = {
    "half": X + Y // 7 > 140,
    "disc": np.hypot(Y - 120, X - 130) < 50,
    "lines": (Y + X // 9) % 31 < 5,
    "scattered": rng(5).random(Y.shape) < 0.1,
}


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("method", ["balanced", "ista"])
def test_one_bad_pixel_stays_and_does_not_spread(bad, method):
    image = noisy(cells((96, 96)), 0.1)
    whole = denoise(image, sigma=0.1, method=method)
    image[40, 50] = whole[40, 50] = bad
    np.testing.assert_allclose(denoise(image, sigma=0.1, method=method), whole, atol=0.06)


@pytest.mark.parametrize("holes", HOLES)
def test_the_edge_of_a_mask_costs_little(holes):
    clean, hidden = cells(), HOLES[holes]
    image, edge = noisy(clean, 0.1), binary_dilation(hidden, iterations=4) & ~hidden
    assert decibels_worse(denoise(image, mask=hidden)[edge], denoise(image)[edge], clean[edge]) < 1.7


@pytest.mark.parametrize("axes", ["ZYX", "SYX"])
def test_every_way_to_mark_pixels_gives_one_result_and_nothing_leaks(axes):
    image, hidden = (
        noisy(np.full((3, 256, 256), 100), 10).astype("i2"),
        np.array([HOLES[k] for k in HOLES][:3]),
    )
    tagged = denoise(np.where(hidden, -9999, image).astype("i2"), nodata=-9999, axes=axes)
    assert (tagged[hidden] == -9999).all()
    edge = binary_dilation(hidden, np.ones((1, 3, 3))) & ~hidden
    assert tagged[edge].mean() == pytest.approx(image[~hidden].mean(), abs=0.2)
    assert rms(tagged[edge] - 100) < 1
    masked = denoise(np.ma.masked_array(np.where(hidden, 30000, image), hidden), axes=axes)
    np.testing.assert_array_equal(masked.mask, hidden)
    assert (masked.data[hidden] == 30000).all()
    for other in (
        masked,
        denoise(np.where(hidden, np.nan, image).astype("f4"), axes=axes),
        denoise(image, mask=hidden, axes=axes),
    ):
        np.testing.assert_array_equal(other[~hidden], tagged[~hidden])


def test_no_valid_pixel_becomes_nodata():
    image = np.float32(2**23 + rng().choice([-2, -1, 1, 2], (64, 64)))
    assert (denoise(image, sigma=2) == 2**23).any()
    assert not (denoise(image, sigma=2, nodata=2**23) == 2**23).any()


@pytest.mark.parametrize("value", [0, 65535, 1500.5])
def test_undeclared_fill_stays_and_does_not_disturb_the_fit(value):
    fill = Y + X < 120 if value == 1500.5 else (5 * Y + X < 300) | (X - Y > 150)
    fill = fill & (Y < 60) & (X < 50) if value == 1500.5 else fill
    image = np.where(fill, value, noisy(1000 + 1000 * cells(), 50))
    assert estimate_noise(image).channels[0].sigma_at(1500) == pytest.approx(50, rel=0.04)
    result = denoise(image)
    assert (result[fill] == value).all()
    assert rms((result - 1000 - 1000 * cells())[~fill]) < 30
    assert (denoise(image, guess_fill=False)[fill] != value).any()


def test_the_fill_of_a_real_scene_stays(data):
    scene = tifffile.imread(data / "satellite" / "landsat8_b2_60m.tif")
    assert (denoise(scene, sigma=30)[scene == 0] == 0).all()


def test_an_empty_image_is_returned_without_running_the_method(monkeypatch):
    monkeypatch.setattr("sparsenb.methods.learned.presets.Learned.noise_in", None)
    assert np.isnan(denoise(np.full((64, 64), np.nan), sigma=1)).all()


@pytest.mark.parametrize("gap", [2, 3, 5])
def test_hot_pixels_are_repaired_on_request_only(gap):
    clean = 100 + 40 * spot_grid(1.3, 128, 64)[0]
    image = noisy(clean, 1)
    image[32, 32 + gap] += 200
    image[10, 100] += 15
    assert denoise(image)[32, 32 + gap] > 290
    repaired = denoise(image, hot_pixels=True)
    assert abs(repaired - clean).max() < 6
    assert repaired[32, 32] == pytest.approx(140, abs=2)


def test_hot_pixels_are_repaired_in_an_image_with_no_noise_too():
    clean = 1000 * cells((96, 96))
    image = clean.copy()
    image[40, 50] += 3000
    repaired = denoise(image, hot_pixels=True)
    assert np.count_nonzero(abs(repaired - image) > 3) == 1
    assert repaired[40, 50] == pytest.approx(clean[40, 50], abs=30)
