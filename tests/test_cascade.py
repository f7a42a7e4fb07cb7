import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from sparsenb import SparsenbError, denoise
from sparsenb.kernels.cpu import host, ops, simd
from sparsenb.methods.base import Block
from sparsenb.methods.learned import weights as cascade_weights
from sparsenb.methods.learned.presets import PRESETS, Learned, _hold_to_noise_level
from tests import reference_cascade
from tests.scenes import cells, decibels_worse, noisy

WHITE = np.pad([[1.0]], 7)
SMEARED = np.pad([[0.3, 1, 0.3]], [(7, 7), (6, 6)])


def scene(shape, seed=0):
    z, y, x = np.indices(shape)
    return np.float32(3 * np.sin(x / 3 + z) * (y % 23 > 9) + np.random.default_rng(seed).normal(size=shape))


def noise_in(preset, image, stacked=False, core=None, lags=WHITE):
    core = core or tuple(slice(0, side) for side in image.shape)
    block = Block(image.copy()[None], (0, 0, 0), image.shape, core, lags[None], np.ones(1), stacked)
    return Learned(preset).noise_in(block)[0]


@pytest.fixture(autouse=True)
def _poisoned_buffers(monkeypatch):
    """A stage that reads what no earlier one wrote then gives NaN, or values that are far off."""

    def poisoned(wanted):
        arrays = simd.empty_together(wanted)
        for values in arrays:
            values.fill(np.nan if values.dtype == np.float32 else 12345)
        return arrays

    monkeypatch.setattr(ops, "empty_together", poisoned)


@pytest.mark.parametrize(("operand", "error"), {np.int16: 0.015, np.float32: 1e-3}.items())
@given(st.sampled_from(PRESETS), st.integers(1, 5), st.integers(1, 50), st.integers(1, 130), st.booleans())
def test_matches_the_reference(monkeypatch, operand, error, preset, planes, height, width, smeared):
    if operand not in (np.float32, host.OPERAND):
        pytest.skip("this processor multiplies floats only")
    monkeypatch.setattr(ops, "OPERAND", operand)
    monkeypatch.setattr("sparsenb.methods.learned.presets._EXCESS", np.inf)
    image, lags, stacked = scene((planes, height, width)), SMEARED if smeared else WHITE, planes > 2
    name = f"{preset}-{'stack' if stacked else 'plane'}"
    expected = reference_cascade.noise_in(name, image, lags)
    if preset == "best":
        expected = (
            expected + reference_cascade.noise_in(name, image.swapaxes(1, 2), lags.T).swapaxes(1, 2)
        ) / 2
    np.testing.assert_allclose(noise_in(preset, image, stacked, lags=lags), expected, atol=error)


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("axis", [1, 2])
@pytest.mark.parametrize("tail", [1, 2, 7, 16, 200])
def test_the_declared_halo_is_enough_in_the_plane(preset, axis, tail):
    halo = Learned(preset).reach(False).halo[axis]
    image = scene((1, 20, 192 + tail)).swapaxes(2, axis)
    core = [slice(0, 1), slice(0, 20), slice(0, 20)]
    core[axis] = slice(halo, halo + min(tail, 16))
    block = image.take(range(192 - halo, min(208 + halo, 192 + tail)), axis)
    expected = noise_in(preset, image).take(range(192, 192 + min(tail, 16)), axis)
    assert np.isfinite(expected).all()
    np.testing.assert_array_equal(noise_in(preset, block, core=tuple(core)), expected)


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("slab", [1, 3, 100])
def test_the_declared_halo_is_enough_along_the_stack(preset, slab, monkeypatch):
    halo, image = Learned(preset).reach(True).halo[0], scene((27, 16, 16))
    expected = noise_in(preset, image, True)[12:15]
    monkeypatch.setattr(ops, "SLAB_PIXELS", slab * 256)
    core = (slice(halo, halo + 3), slice(0, 16), slice(0, 16))
    assert halo <= 10
    assert np.isfinite(expected).all()
    np.testing.assert_array_equal(noise_in(preset, image[12 - halo : 15 + halo], True, core), expected)


@pytest.mark.parametrize(
    "damage", [lambda good: good[:5000], lambda good: b"", lambda good: good.replace(b"\x3d", b"\x3c")]
)
def test_damaged_weights_are_named(damage, tmp_path, monkeypatch):
    (tmp_path / "broken.npz").write_bytes(damage((cascade_weights.FOLDER / "fast-plane.npz").read_bytes()))
    monkeypatch.setattr(cascade_weights, "FOLDER", tmp_path)
    with pytest.raises(SparsenbError, match=r"broken\.npz are damaged"):
        cascade_weights.load_stages("broken")


@pytest.mark.parametrize(
    ("preset", "plane", "stack", "bands"),
    [("fast", 12.64, 16.58, 14.83), ("balanced", 12.85, 18.48, 15.19), ("best", 12.92, 18.3, 15.3)],
)
def test_the_weights_keep_their_quality(preset, plane, stack, bands):
    """The dB gained on drawn scenes. New weights may not fall 0.1 dB below those that were shipped."""
    light = 5 * cells((192, 192))
    drifting = np.array([np.roll(light, frame // 3, 1) for frame in range(8)])
    coloured = np.array([light, light**2 / 5, 5 - light])
    gains = []
    for clean, axes in ((light, "YX"), (drifting, "ZYX"), (coloured, "SYX")):
        image = noisy(clean, 1)
        gains.append(decibels_worse(image, denoise(image, sigma=1, axes=axes, method=preset), clean))
    assert (np.array(gains) > np.subtract([plane, stack, bands], 0.1)).all(), gains


def test_long_correlation_carries_on_to_coarser_levels():
    noise = signal.lfilter([1], [1, -0.85], np.random.default_rng(0).normal(size=(1024, 2048)))
    lags = np.pad([0.85 ** abs(np.arange(-7, 8))], [(7, 7), (0, 0)]) * noise.var()
    for _ in range(2):
        noise, lags = (
            noise.reshape(len(noise) // 2, 2, -1, 2).mean((1, 3)),
            cascade_weights.at_half_size(lags),
        )
        measured = [(noise * np.roll(noise, lag, 1)).mean() for lag in range(8)]
        np.testing.assert_allclose(lags[7, 7:], measured, atol=0.02 * measured[0])


def test_no_more_is_removed_than_noise_could_explain():
    noise = np.float32(np.random.default_rng(0).normal(size=(1, 20, 30)))
    noise[0, 8:16, 8:16] = 3
    held = noise.copy()
    _hold_to_noise_level(held, WHITE, ops)
    assert held[0, 8:16, 8:16].max() < 1
    assert np.count_nonzero(held != noise) == 64
