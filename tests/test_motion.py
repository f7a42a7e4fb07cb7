"""Scenes that move between the planes of a stack."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from sparsenb import NoiseModel, denoise, estimate_noise
from sparsenb.kernels.formulas.motion import CLEAR, LIKELY, LOST, PHASES
from sparsenb.methods.learned.presets import PRESETS, Learned
from sparsenb.noise import ChannelNoise
from tests.reference_cascade import motion_in
from tests.scenes import cells, decibels_worse, noisy, rng, spot_grid
from tests.test_cascade import WHITE, _poisoned_buffers, noise_in  # noqa: F401

FRAMES = 10
TIMES = np.arange(FRAMES)[:, None] - FRAMES // 2
PATHS = {
    "drift": TIMES * [3, -3],
    "drift by fractions": TIMES * [-1.3, 2.6],
    "creep": TIMES * [0.3, 0.4],
    "shake": rng(1).uniform(-3, 3, (FRAMES, 2)),
}


def texture(shape, seed=0):
    return 6 * cells(shape, seed) + 4 * ndimage.gaussian_filter(rng(seed + 9).normal(size=shape), 1.2)


def filmed(path, shape=(96, 96), seed=0):
    """A texture that moves along the path."""
    spectrum = np.fft.fft2(texture((shape[0] + 64, shape[1] + 64), seed))
    return np.array([np.fft.ifft2(ndimage.fourier_shift(spectrum, at)).real[32:-32, 32:-32] for at in path])


def gain(image, clean, **options):
    """In dB, over plane by plane."""
    return decibels_worse(denoise(image, axes="IYX", **options), denoise(image, axes="ZYX", **options), clean)


@settings(max_examples=15)
@given(st.floats(-6, 6), st.floats(-6, 6))
def test_the_shift_is_found_to_a_fraction_of_a_pixel(dy, dx):
    found = motion_in(noisy(filmed([(0, 0), (dy, dx)]), 1), WHITE)[1]
    assert np.median(abs(found[..., :2] / PHASES - (dy, dx)), (0, 1)).max() < 0.1
    assert np.hypot(dy, dx) < 0.5 or (found[..., 2] == CLEAR).all()


@pytest.mark.parametrize("change", ["none", "empty", "bleaching", "flash", "cells that fire"])
def test_a_still_scene_is_found_neither_moving_nor_lost(change):
    clean = filmed(0 * PATHS["shake"])
    if change == "empty":
        clean *= 0
    elif change == "bleaching":
        clean *= np.exp(-0.1 * TIMES[..., None])
    elif change == "flash":
        clean[4] += 50
    elif change == "cells that fire":
        clean += 8 * spot_grid(3, 96)[0] * (rng().random((FRAMES, 3, 3)) < 0.3).repeat(32, 1).repeat(32, 2)
    evidence = motion_in(noisy(clean, 1), WHITE)[..., 2]
    assert not np.isin(evidence, (CLEAR, LOST)).any()
    assert (evidence == LIKELY).mean() < (0.1 if change == "empty" else 0.01)


@pytest.mark.parametrize("path", PATHS)
def test_a_moving_scene_gains_from_its_neighbours(path):
    clean = filmed(PATHS[path])
    assert gain(noisy(clean, 1), clean) > 3


@pytest.mark.parametrize(("preset", "least"), [("fast", 2.5), ("best", 3)])
def test_every_preset_follows(preset, least):
    clean = filmed(PATHS["shake"])
    assert gain(noisy(clean, 1), clean, method=preset) > least


def test_motion_is_followed_at_one_photon():
    light = filmed(PATHS["shake"], (128, 128)).clip(0) + 0.3
    light /= light.mean()
    assert gain(rng().poisson(light), light) > 2


def test_regions_move_on_their_own():
    halves = [filmed(PATHS[path], (96, 80), seed) for seed, path in enumerate(("drift", "shake"))]
    turning = [
        ndimage.rotate(texture((160, 160)), time, reshape=False)[20:-20, 20:-20] for time in TIMES.flat
    ]
    for clean in (np.concatenate(halves, 2), np.array(turning)):
        assert gain(noisy(clean, 1), clean) > 2


def test_radar_dates_that_are_not_aligned_help_each_other():
    power = np.exp(filmed(PATHS["shake"]) / 2)
    speckled = power * rng().gamma(4, 1 / 4, power.shape)
    alone, together = (np.log(denoise(speckled, axes=axes, noise="speckle")) for axes in ("IYX", "TYX"))
    assert decibels_worse(alone, together, np.log(power)) > 3


def test_the_noise_estimate_ignores_motion():
    (channel,) = estimate_noise(noisy(filmed(PATHS["shake"]), 1), axes="TYX").channels
    np.testing.assert_allclose(channel.variance, 1, rtol=0.1)


def test_planes_that_match_nothing_are_as_good_as_alone():
    clean = np.array([texture((96, 96), 3 * seed) for seed in range(6)])
    assert gain(noisy(clean, 1), clean, sigma=1) > -0.02


@pytest.mark.parametrize("shaking", [0, 1])
def test_a_cut_costs_nothing(shaking):
    clean = np.concatenate([filmed(shaking * PATHS["shake"][:5], seed=seed) for seed in (0, 5)])
    image = noisy(clean, 1)
    apart = np.concatenate([denoise(part, sigma=1) for part in np.split(image, 2)])
    assert decibels_worse(denoise(image, sigma=1), apart, clean) < 0.2


@pytest.mark.parametrize("speeds", [(1, 1), (3, 3), (3, -2)])
def test_moving_spots_keep_their_light(speeds):
    """Spots of 3 sigmas, in rows that take the two speeds in turn."""
    spots, distance = spot_grid(1.5, 128)

    def moved(plane):
        rows = list(zip(np.split(plane, 4), 2 * speeds, strict=True))
        return np.array(
            [np.vstack([np.roll(row, speed * t, 1) for row, speed in rows]) for t in range(FRAMES)]
        )

    clean, aperture = moved(3 * spots), moved(distance < 4)
    alone, together = (
        denoise(noisy(clean, 1), sigma=1, axes=axes)[aperture].sum() for axes in ("IYX", "TYX")
    )
    assert together > 0.95 * alone


def restless(frames, shape):
    """Drifting or, if long, shaking as fast as is followed, with half a plane that matches nothing."""
    times = np.arange(frames)[:, None] - frames // 2
    clean = filmed((times * 3.2 if frames < 16 else times % 2 * 6.4) * [1, 1], shape)
    clean[frames // 2 + 2, : shape[0] // 2] = texture(shape, 7)[: shape[0] // 2]
    return np.float32(noisy(clean, 1))


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize(("axis", "frames"), [(1, 16), (2, 9)])
def test_the_declared_halo_is_enough_in_motion(preset, axis, frames):
    halo = Learned(preset).reach(True).halo[axis]
    image = restless(frames, (2 * halo + 80, 40)).swapaxes(1, axis)
    core = [slice(0, frames), slice(0, 40), slice(0, 40)]
    core[axis] = slice(halo, halo + 16)
    expected = noise_in(preset, image, True).take(range(halo + 32, halo + 48), axis)
    assert np.isfinite(expected).all()
    block = image.take(range(32, 2 * halo + 48), axis)
    np.testing.assert_array_equal(noise_in(preset, block, True, tuple(core)), expected)


@pytest.mark.parametrize(
    ("piece", "is_radar"), [((1, 420, 50), False), ((5, 96, 32), False), ((3, 160, 50), True)]
)
def test_any_pieces_give_the_same_bits(piece, is_radar, monkeypatch):
    image, options = restless(16, (420, 50)), {"sigma": 1}
    if is_radar:
        image, options = (
            np.exp(image / 2),
            {"noise": NoiseModel((ChannelNoise(signal=(), variance=(), looks=4),))},
        )
    expected = denoise(image, axes="ZYX", method="fast", **options)
    monkeypatch.setattr("sparsenb.engine.sizing.piece_shape", lambda *_, **__: piece)
    np.testing.assert_array_equal(denoise(image, axes="ZYX", method="fast", **options), expected)
