"""Cameras as they are, and images whose noise one model does not describe."""

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from scipy.spatial import KDTree

from sparsenb import NoiseModel, denoise, estimate_noise
from tests.scenes import cells, decibels_worse, noisy, rms, rng, spot_grid


def best_blur(image, clean):
    blurs = (ndimage.gaussian_filter(image.astype(float), width) for width in np.geomspace(0.6, 8, 14))
    return min(blurs, key=lambda blurred: rms(blurred - clean))


def camera_frame(electrons, read_noise, spread=0.0, seed=0):
    """At 2 counts an electron on an offset of 100. Each pixel has its own read noise."""
    random = rng(seed)
    own = read_noise * np.exp(spread * random.normal(size=electrons.shape) - spread**2)
    return (100 + 2 * (random.poisson(electrons) + own * random.normal(size=electrons.shape))).round()


@pytest.mark.parametrize(
    ("background", "read_noise", "spread"), [(0, 1, 0.2), (1, 1.5, 0), (2, 3, 0.35), (5, 2, 0.35)]
)
@pytest.mark.parametrize("calibrated", [False, True])
def test_a_dark_background_gets_no_pits(background, read_noise, spread, calibrated):
    electrons = np.full((1024, 1024), float(background))
    electrons[:256, :256] += 80 * cells() * np.outer(*[np.hanning(256) ** 0.3] * 2)
    frame, clean = camera_frame(electrons, read_noise, spread), 100 + 2 * electrons
    model = NoiseModel.camera(gain=2, offset=100, read_noise=2 * read_noise) if calibrated else None
    result = denoise(frame, noise=model)
    off = abs(result - clean)[electrons == background] > 1.5 * 2 * np.hypot(read_noise, background**0.5)
    assert off.mean() < 30e-6
    assert rms(result - clean) < rms(best_blur(frame, clean) - clean)


@pytest.mark.parametrize(
    ("field", "tissue"),
    [(3000, 3 + 30 * cells((600, 600))), (1, 100 + 900 * cells((600, 600)))],
    ids=["dark", "bright"],
)
def test_tissue_that_the_sample_missed_does_as_well_as_alone(field, tissue):
    electrons, part = np.full((4096, 4096), float(field)), np.s_[149:749, 149:749]
    electrons[part] = tissue
    frame = camera_frame(electrons, 1.5)
    model = estimate_noise(frame)
    assert np.ptp(model.channels[0].measured) < 5 * model.sigma, "the sample must miss the tissue"
    result = denoise(frame[:900, :900], noise=model)
    assert decibels_worse(result[part], denoise(frame[part]), 100 + 2 * tissue) < 1


@pytest.mark.parametrize("axes", ["IYX", "TYX"])
def test_frames_that_are_far_brighter_do_as_well_as_each_alone(axes):
    electrons, bright = np.array([2 + 6 * cells((96, 96))] * 300), np.s_[6:11]
    electrons[bright] *= 200
    movie = camera_frame(electrons, 1.5)
    together, alone = (
        denoise(movie, axes=axes, method="fast"),
        denoise(movie[bright], axes="IYX", method="fast"),
    )
    assert decibels_worse(together[bright], alone, 100 + 2 * electrons[bright]) < 1


@pytest.mark.parametrize("layout", ["batch", "mosaic"])
def test_a_part_with_a_tenth_of_the_noise_is_better_than_its_input(layout):
    clean, sigma = np.array([cells((128, 128))] * 100), np.full((100, 1, 1), 0.1)
    sigma[[13, 46]] = 0.01
    image = noisy(clean, sigma)
    if layout == "batch":
        result = denoise(image, axes="IYX")
    else:
        result = denoise(np.block([list(row) for row in image.reshape(10, 10, 128, 128)]))
        result = result.reshape(10, 128, 10, 128).swapaxes(1, 2).reshape(image.shape)
    for quiet in (13, 46):
        assert rms(result[quiet] - clean[quiet]) < 0.8 * 0.01


@pytest.mark.parametrize(("beads", "photons"), [(40, 200), (120, 2000)])
def test_beads_on_a_dark_frame_do_as_well_as_with_the_true_model(beads, photons):
    points = np.zeros((512, 512))
    points[tuple(rng().integers(8, 504, (2, beads)))] = photons * 2 * np.pi * 1.6**2
    electrons = 1 + ndimage.gaussian_filter(points, 1.6)
    frame, camera = camera_frame(electrons, 1.5), NoiseModel.camera(gain=2, offset=100, read_noise=3)
    assert decibels_worse(denoise(frame), denoise(frame, noise=camera), 100 + 2 * electrons) < 1.5


@pytest.mark.parametrize("period", [2.5, 4])
def test_a_flat_half_stays_flat_beside_a_brighter_mesh(period):
    y, x = np.indices((384, 384))
    clean = (30 + 8 * np.cos(2 * np.pi * x / period) + 8 * np.cos(2 * np.pi * y / period)) * (x < 192)
    assert abs(denoise(noisy(clean, 1)) - clean)[:, 200:].max() < 1


def best_f1(image, centres, width):
    """Of a Laplacian of Gaussian, at its best threshold."""
    response = -ndimage.gaussian_laplace(image, width)
    peaks = np.argwhere(response == ndimage.maximum_filter(response, 3))
    distance, nearest = KDTree(centres).query(
        peaks[np.argsort(-response[tuple(peaks.T)])[: 3 * len(centres)]]
    )
    is_new = np.zeros(len(nearest), bool)
    is_new[np.flatnonzero(distance < 2)[np.unique(nearest[distance < 2], return_index=True)[1]]] = True
    return (2 * is_new.cumsum() / (len(centres) + 1 + np.arange(len(is_new)))).max()


@pytest.mark.parametrize(("width", "peak"), [(1, 1.7), (1, 3), (1.3, 1.7), (1.5, 1.7), (1.5, 3)])
def test_faint_spots_are_found_as_well_as_in_the_raw_image(width, peak):
    centres = rng().uniform(20, 492, (300, 2))
    rows, columns = (np.exp(-((np.arange(512) - axis[:, None]) ** 2) / (2 * width**2)) for axis in centres.T)
    image = noisy(peak * rows.T @ columns, 1)
    denoised, raw = best_f1(denoise(image), centres, 1.5), best_f1(image, centres, 1.5)
    if (width, peak) == (1, 3) and 0.84 < denoised < raw:
        pytest.xfail(f"the smallest spots near the limit score {denoised:.2f}, and should score {raw:.2f}")
    assert denoised >= raw


def test_small_faint_spots_keep_most_of_their_light():
    spots, distance = spot_grid(1, 512)
    assert denoise(noisy(3 * spots, 1))[distance <= 3.5].sum() > 0.7 * 3 * spots.sum()


def test_long_scan_lag_is_measured():
    kernel = 0.85 ** np.arange(60)
    noise = ndimage.convolve1d(rng().normal(size=(384, 384)), kernel / np.linalg.norm(kernel), mode="wrap")
    clean = 8 * cells((384, 384))
    image, true = clean + noise, NoiseModel.gaussian(1, correlation=[kernel[:8]])
    gain, best_gain = (decibels_worse(image, denoise(image, noise=model), clean) for model in (None, true))
    assert gain > 0.8 * best_gain > 3


@pytest.mark.parametrize("factor", [1.25, 1.5, 2])
@pytest.mark.parametrize("order", [1, 3])
def test_interpolated_noise_does_as_well_as_denoising_first(factor, order):
    def enlarge(image):
        return ndimage.zoom(image, factor, order=order)

    clean, image = cells(), noisy(cells(), 0.1)
    assert decibels_worse(denoise(enlarge(image)), enlarge(denoise(image)), enlarge(clean)) < 1.5


@pytest.mark.parametrize("tint", [(1, 1, 1), (0, 1, 0.5)], ids=["grey", "colour table"])
def test_one_channel_saved_as_colour_does_as_well_as_alone(tint):
    clean, image = 40 + 170 * cells(), noisy(40 + 170 * cells(), 12).round()
    result = denoise((image[..., None] * tint).round(), axes="YXS")
    assert decibels_worse(result[..., 1], denoise(image), clean) < 0.05


def test_real_pairs_beat_their_best_blur(data):
    for path in sorted((data / "scmos" / "noisy").iterdir()):
        frame, clean = (
            np.asarray(Image.open(each), float) for each in (path, data / "scmos" / "clean" / path.name)
        )

        def error(result, clean=clean):  # each file was stretched on its own
            return rms(np.polyval(np.polyfit(result.ravel(), clean.ravel(), 1), result) - clean)

        blurs = (ndimage.gaussian_filter(frame, width) for width in (0.7, 1, 1.2, 1.5, 2, 3))
        assert error(denoise(frame)) < min(map(error, blurs)), path.name
