"""The kernels that give each pixel its own sigma, against plain references."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from sparsenb import ChannelNoise, NoiseModel, denoise
from sparsenb.engine.job import Job
from sparsenb.engine.planning import make_plan
from sparsenb.engine.settings import Settings
from sparsenb.engine.tile import denoise_tile
from sparsenb.geometry.tiling import whole
from sparsenb.kernels.cpu import ops
from sparsenb.kernels.formulas.variance_map import AS_MODELLED, EDGE, GENTLE, LEAST, MOST, SEAM
from sparsenb.noise.stabiliser import stabiliser_for
from tests.scenes import rng

SHAPES = st.tuples(st.integers(1, 2), st.integers(1, 40), st.integers(1, 50))
STEPS = st.tuples(st.integers(1, 3), st.integers(1, 3))


def filtered(values, taps, step):
    for axis, gap in zip((1, 2), step, strict=True):
        spaced = np.kron(taps, np.eye(gap)[0])[: gap * (len(taps) - 1) + 1]
        padded = np.pad(values, [(len(spaced) // 2 * (axis == each),) * 2 for each in range(3)], "reflect")
        values = np.apply_along_axis(np.convolve, axis, padded, spaced, "valid")
    return values


def per_cell(values):
    starts = [np.arange(0, side, 8) for side in values.shape[1:]]
    sums, counts = (
        np.add.reduceat(np.add.reduceat(each, starts[0], 1), starts[1], 2)
        for each in (values, values * 0 + 1)
    )
    return sums / counts


@given(SHAPES, STEPS, st.booleans())
def test_pixels_lie_on_the_tangent_at_their_pilot(shape, step, is_known):
    pixels = rng().poisson(3 + 900 * (rng(1).random(shape) < 0.02)) + rng(2).normal(0, 2, shape)
    noise = ChannelNoise((0, 1000), (4, 1004), least_variance=4, replication=(*step, 0, 0))
    stabiliser = stabiliser_for(noise, 3.0, 1.0, False)
    expected = is_known * rng(3).uniform(0, 6, (1, *shape[1:]))
    known = stabiliser.plain(expected, np) if is_known else None
    stable, sigma = stabiliser.stable_from(stabiliser.plain(pixels, np), ops, known)

    def blurred(taps):
        return expected + filtered(pixels - expected, np.array(taps) / sum(taps), step)

    def drawn(pilot, sharper, limit):
        return pilot + (abs(sharper - pilot) / noise.sigma_at(pilot) / limit - 1).clip(0, 1) * (
            sharper - pilot
        )

    def on_curve(values):
        return 2 * noise.sigma_at(values) - 4 + np.minimum(values, 0) / 2

    around = drawn(blurred([1, 2, 3, 4, 3, 2, 1]), blurred([1, 2, 1]), 0.7)
    pilot = drawn(around, pixels, 3)
    on_tangent = on_curve(pilot) + (pixels - pilot) / noise.sigma_at(pilot)
    assert_allclose(stable, on_tangent, atol=0.03)
    with np.errstate(invalid="ignore", divide="ignore"):
        chord = np.where(pilot == around, np.inf, (pixels - around) / (on_tangent - on_curve(around)))
    assert_allclose(sigma * stabiliser.unit, np.minimum(noise.sigma_at(pilot), chord), rtol=0.01)


def test_a_lone_bright_count_leaves_no_pit():
    counts = rng().poisson(0.5, (512, 512))
    assert denoise(counts, noise=NoiseModel.camera(gain=1)).min() > -0.1


@given(SHAPES, STEPS)
def test_cells_are_measured(shape, step):
    stable = np.float32(rng().normal(size=shape))
    means, energies = ops.measure_cells(stable, step)
    assert_allclose(means, per_cell(stable), atol=1e-5)
    assert_allclose(energies, per_cell(filtered(stable, [1, -2, 1], step) ** 2), rtol=1e-4, atol=1e-4)


@given(SHAPES, STEPS, st.sampled_from([AS_MODELLED, GENTLE, SEAM]))
def test_detail_is_divided_by_the_local_level(shape, step, terrain):
    stable = np.float32(rng().normal(size=shape))
    grid = per_cell(stable).shape
    maps = np.float32(rng(1).uniform(0.2, 1.5, (5, *grid)))
    maps[MOST] += maps[LEAST]
    even, level = ops.even_out(
        stable, maps.swapaxes(0, 1).copy(), np.full(grid, terrain, np.uint8), step, 1 / 36
    )

    places = np.indices(shape, float)
    places[1:] = (places[1:] + 0.5) / 8 - 0.5
    variance, background, lift = (
        ndimage.map_coordinates(each, places, order=1, mode="nearest") for each in maps[:3]
    )
    expected_level = np.sqrt(variance)
    expected = background + lift + (stable - background) / expected_level
    if terrain == AS_MODELLED:
        expected, expected_level = stable, 1
    elif terrain == SEAM:
        box = np.ones(7) / 7
        least, most = maps[LEAST:].repeat(8, 2).repeat(8, 3)[..., : shape[1], : shape[2]]
        own = np.sqrt((filtered(filtered(stable, [1, -2, 1], step) ** 2, box, (1, 1)) / 36).clip(least, most))
        expected += (stable - filtered(stable, box, (1, 1))) * (1 / own - 1 / expected_level)
        expected_level = own
    assert_allclose(level, expected_level, rtol=1e-4)
    assert_allclose(even, expected, atol=1e-4)


def test_at_an_edge_each_pixel_takes_the_level_of_its_own_side():
    dark = np.arange(40) > 18
    stable = np.float32(
        np.where(dark, -50 + 0.1 * rng().normal(size=(1, 24, 40)), rng(1).normal(size=(1, 24, 40)))
    )
    variance, background = np.float32([[1, 1, 0.4, 0.01, 0.01], [0, 0, -31, -50, -50]])[
        :, None, None
    ] * np.ones((1, 3, 1), "f4")
    maps = np.stack([variance, background, 0 * variance, variance, variance], 1)
    _, level = ops.even_out(stable, maps, np.full((1, 3, 5), EDGE, np.uint8), (1, 1), 1 / 36)
    assert_allclose(level, np.broadcast_to(np.where(dark, 0.1, 1), level.shape), rtol=0.02)


MODELS = {
    "varied": ChannelNoise((0,), (1,), levels=(0.01, 8), correlation=((1, 0.5), (0.5, 0.25))),
    "unseen": ChannelNoise((0, 10), (1, 2), least_variance=1, levels=(0.01, 1), measured=(-1, 1)),
    "given": ChannelNoise((0, 10), (1, 2)),
    "enlarged": ChannelNoise((0, 10), (1, 2), replication=(6, 5, 1, 2)),
}


@given(
    st.sampled_from(list(MODELS)), st.booleans(), st.booleans(), st.integers(0, 560), st.sampled_from("XY")
)
def test_any_window_has_the_bits_of_the_whole(model, holes, hot_pixels, start, long_axis):
    """With the Lasso's short reach, a margin that is too narrow for the map of sigma would show."""
    brightness, sigma = rng().choice([0, 60], 30).repeat(20), rng(1).choice([0.1, 1, 5], 24).repeat(25)
    image = brightness + sigma * rng(2).normal(size=(24, 600)) + 200 * (rng(3).random((24, 600)) < 0.003)
    image[5:12, 400:430] = np.nan if holes else 0
    core = (slice(3, 20), slice(start, start + 40))
    if long_axis == "Y":
        image, core = image.T, core[::-1]
    settings = Settings.of(noise=NoiseModel((MODELS[model],)), method="ista", hot_pixels=hot_pixels)
    plan = make_plan(Job.create(image.shape, image.dtype, settings), image.__getitem__)
    expected = denoise_tile(plan, image.__getitem__, whole(image.shape))[core]
    assert_array_equal(denoise_tile(plan, image.__getitem__, core), expected)
