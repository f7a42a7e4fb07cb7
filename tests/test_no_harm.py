"""What the default must leave as it found it."""

import itertools

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage

from sparsenb import denoise, estimate_noise
from tests.scenes import cells, decibels_worse, noisy, rms, rng, spot_grid


def test_pure_noise_leaves_no_structure():
    result = denoise(rng().normal(size=(512, 512)))
    assert result.std() < 0.05
    assert abs(result).max() < 0.5


def test_an_empty_half_stays_flat_beside_a_honeycomb():
    y, x = np.indices((256, 256))
    waves = sum(
        np.cos(0.6 * (x * np.cos(angle) + y * np.sin(angle))) for angle in (0, np.pi / 3, 2 * np.pi / 3)
    )
    clean = 2 * waves * (x < 128)
    error = denoise(noisy(clean, 1)) - clean
    assert rms(error[:, 144:]) < 0.06
    assert rms(error[:, :128]) < 0.5


@pytest.mark.parametrize("photons", [0.01, 0.03, 0.3, 3, 30])
def test_counts_keep_their_mean_and_their_zeros_are_data(photons):
    counts = rng().poisson(photons, (384, 384))
    result = denoise(counts)
    assert result.mean() == pytest.approx(counts.mean(), rel=1e-4)
    assert result.std() < 0.1 * counts.std()
    assert (result != 0).all()


@pytest.mark.parametrize(("width", "peak"), [(1.5, 3), (1.5, 6), (0.6, 10), (0.01, 10), (0.01, 30)])
def test_dim_spots_and_single_pixels_keep_their_flux(width, peak):
    spots, distance = spot_grid(width, 512)
    kept = (denoise(noisy(100 + peak * spots, 1)) - 100)[distance <= 3 * width + 0.5].sum() / (
        peak * spots.sum()
    )
    assert 0.9 < kept < 1.1


@pytest.mark.parametrize(("side", "spacing", "peak"), [(1024, 32, 10), (256, 16, 10), (1024, 16, 30)])
def test_single_pixels_in_an_even_field_are_not_explained_as_photon_noise(side, spacing, peak):
    spots, distance = spot_grid(0.1, side, spacing)
    assert denoise(noisy(peak * spots, 1))[distance == 0].mean() > 0.9 * peak


@pytest.mark.parametrize("peak", [1e2, 1e4, 1e6])
def test_bright_beads_get_no_ring(peak):
    spots, distance = spot_grid(1.5, spacing=64)
    error = denoise(noisy(peak * spots, 1)) - peak * spots
    assert rms(error[distance < 8]) < 1.1
    assert max(abs(error[distance.round() == radius].mean()) for radius in range(8, 24)) < 0.25


@pytest.mark.parametrize("sigma", [0.1, 1, 10])
def test_a_16_bit_scene_with_faint_noise_is_not_made_worse(sigma):
    clean = 65535 * cells()
    assert rms(denoise(noisy(clean, sigma), sigma=sigma) - clean) < 1.1 * sigma


@pytest.mark.parametrize("looks", [1, 4, 50])
@pytest.mark.parametrize("noise", [None, "speckle"])
def test_data_with_relative_noise_stays_positive(looks, noise):
    clean = 10 ** (3 * cells() - 3) + 100 * spot_grid(0.01)[0]
    image = clean * rng().gamma(looks, 1 / looks, clean.shape)
    result = denoise(image, noise=noise)
    assert result.min() > 0
    assert rms(result - clean) < 1.1 * rms(image - clean)
    assert np.median(abs(result / clean - 1)) < 0.5 * np.median(abs(image / clean - 1))


def test_a_rare_dark_patch_keeps_its_level_and_gets_no_halo():
    clean = 1000 + 2000 * cells((512, 512))
    clean[250:270, 250:270] = 300
    ratio = denoise(clean * noisy(np.ones_like(clean), 0.02)) / clean
    assert ratio[250:270, 250:270].mean() == pytest.approx(1, abs=0.01)
    assert ratio[244:250, 244:276].mean() == pytest.approx(1, abs=0.005)


def test_saturated_pixels_do_not_spoil_the_fit_or_ring():
    scene = 500 + 5000 * cells((384, 384))
    scene *= 4095 / np.quantile(scene, 0.8)
    image = noisy(scene, 50).clip(0, 4095).round()
    assert estimate_noise(image).channels[0].sigma_at([1000, 3000]) == pytest.approx(50, rel=0.05)
    result = denoise(image)
    assert result.max() < 4095 + 50
    assert rms((result - 4095)[scene > 4300]) < 15
    assert rms(result - scene.clip(0, 4095)) < 0.9 * rms(image - scene.clip(0, 4095))


@pytest.mark.parametrize("density", [0.01, 0.04, 0.08])
@pytest.mark.parametrize("photons", [60, 600])
def test_dense_spots_are_not_taken_for_noise(density, photons):
    clean = 2 + ndimage.gaussian_filter(1.0 * photons * rng().poisson(density, (256, 256)), 1.2)
    image = rng(1).poisson(clean)
    assert rms(denoise(image) - clean) < 0.9 * rms(image - clean)


@pytest.mark.parametrize("period", [4, 5.3, 8])
@pytest.mark.parametrize("amplitude", [1, 3, 30])
@pytest.mark.parametrize("angle", [0, 0.6])
def test_stripes_keep_their_modulation(period, amplitude, angle):
    y, x = np.indices((192, 192))
    stripes = amplitude * np.sin(2 * np.pi * (x * np.cos(angle) + y * np.sin(angle)) / period + 0.4)
    result = denoise(noisy(100 + stripes, 1)) - 100
    kept = (result * stripes).sum() / (stripes**2).sum()
    assert rms(result - stripes) < 1
    assert kept > 0.9


@pytest.mark.parametrize("photons", [30, 3000])
def test_a_bayer_mosaic_is_not_made_worse(photons):
    clean = photons * (0.2 + cells()) * np.tile([[0.5, 1], [1, 0.3]], (128, 128))
    image = rng().poisson(clean)
    assert rms(denoise(image) - clean) <= rms(image - clean)


@pytest.mark.parametrize(
    ("change", "undo"),
    [
        (lambda x: 500 - x, lambda x: 500 - x),
        (lambda x: np.log(x + 1), lambda x: np.exp(x) - 1),
        (lambda x: (x - 10).clip(0), lambda x: x + 10),
    ],
    ids=["inverted", "logarithm", "background subtracted"],
)
def test_transformed_counts_do_as_well_as_plain_ones(change, undo):
    clean = 10 + 150 * cells((384, 384))
    counts, front = rng().poisson(clean).astype(float), clean > 40
    assert decibels_worse(undo(denoise(change(counts)))[front], denoise(counts)[front], clean[front]) < 1


@pytest.mark.parametrize(("photons", "allowed"), [(0.1, 1.1), (0.3, 1), (3, 1)])
def test_smeared_counts_rival_the_best_blur_without_streaks(photons, allowed):
    clean = photons * (0.3 + 2 * cells((384, 384)))
    image = ndimage.convolve1d(rng().poisson(clean).astype(float), [0.135, 0.73, 0.135])
    error = denoise(image) - clean
    assert rms(error) < allowed * min(
        rms(ndimage.gaussian_filter(image, width) - clean) for width in np.geomspace(0.7, 8, 15)
    )
    assert 0.75 < rms(np.diff(error, axis=0)) / rms(np.diff(error, axis=1)) < 1.33


@pytest.mark.parametrize("factor", [2, 3, 6])
def test_copied_pixels_do_as_well_as_denoising_first(factor):
    def enlarge(image):
        return image.repeat(factor, 0).repeat(factor, 1)[1:, factor - 1 :]

    clean = cells((128, 128))
    image = noisy(clean, 0.1)
    assert decibels_worse(denoise(enlarge(image)), enlarge(denoise(image)), enlarge(clean)) < 0.5


@pytest.mark.parametrize("factor", [2, 2.5, 4, 6])
@pytest.mark.parametrize("order", [0, 1, 3])
def test_resampled_noise_is_not_made_worse(factor, order):
    clean, image = (
        ndimage.zoom(x, factor, order=order) for x in (cells((96, 96)), noisy(cells((96, 96)), 0.05))
    )
    assert rms(denoise(image) - clean) < 1.001 * rms(image - clean)


@pytest.mark.parametrize("quality", [50, 75])
@pytest.mark.parametrize("sigma", [3, 12])
def test_jpeg_is_not_made_worse(quality, sigma, tmp_path):
    clean = 40 + 170 * cells()
    Image.fromarray(noisy(clean, sigma).clip(0, 255).round().astype("u1")).save(
        tmp_path / "a.jpg", quality=quality
    )
    image = np.asarray(Image.open(tmp_path / "a.jpg"))
    left = rms(denoise(image) - clean) / rms(image - clean)
    assert left < 1.001
    assert left < 0.9 or "cautious" in str(estimate_noise(image))


def test_clean_photographs_come_back_all_but_unchanged(data):
    for path in [*(data / "set12").glob("*.png"), *(data / "bsd68").glob("*.png")]:
        image = np.asarray(Image.open(path))
        assert rms(denoise(image) - image) < 255 / 10 ** (38 / 20), path.name


@pytest.mark.parametrize(("name", "land"), [("landsat7_olinda_6band", 240), ("planetscope_4band", 256)])
def test_ground_texture_stays_in_scenes_and_chips_while_noise_goes(data, name, land):
    """`land` is the number of columns without open sea."""
    with tifffile.TiffFile(data / "satellite" / f"{name}.tif") as file:
        bands = np.moveaxis(file.asarray(), file.series[0].axes.index("S"), 0).astype(float)
    for band in bands:
        assert rms(band - denoise(band)) < 0.25 * rms(np.diff(band))
        for top, left in itertools.product(range(0, len(band) - 127, 60), range(0, land - 127, 56)):
            chip = band[top : top + 128, left : left + 128]
            assert rms(chip - denoise(chip)) < 0.25 * rms(np.diff(chip)), (top, left)
        spoilt = noisy(band, 1.5 * rms(np.diff(band)))
        assert decibels_worse(denoise(spoilt), spoilt, band) < -3
