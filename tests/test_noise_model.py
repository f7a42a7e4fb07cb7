import json
import pickle
from contextlib import suppress
from dataclasses import fields

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from sparsenb import ChannelNoise, InputError, NoiseModel, denoise, estimate_noise
from tests.scenes import cells, decibels_worse, noisy, rng

VERSION_1 = """{"format": "sparsenb noise model", "version": 1, "channels": [
 {"signal": [100, 1100], "variance": [9, 2009], "most_variance": 1e4, "looks": null, "scale": "intensity",
  "correlation": [[1, 0.25]], "levels": [0.5, 2], "replication": [], "note": ""},
 {"signal": [], "variance": [], "most_variance": null, "looks": 4.4, "scale": "db",
  "correlation": [[1]], "levels": [], "replication": [2, 2, 0, 1], "note": "é"}]}"""


@pytest.mark.parametrize("side", [96, 256, 1500])
@pytest.mark.parametrize("contrast", [0, 1])
def test_white_noise_is_found_within_three_percent(side, contrast):
    (found,) = estimate_noise(
        noisy(contrast * np.tile(cells((300, 300)), (5, 5))[:side, :side], 0.1)
    ).channels
    assert (found.kind, found.correlation, found.levels[1]) == ("gaussian", ((1,),), 1)
    assert found.sigma == pytest.approx(0.1, rel=0.03)


def test_a_camera_is_recovered_and_can_be_given():
    clean = 100 + 600 * cells((512, 512))
    image = noisy(100 + 2.5 * rng().poisson((clean - 100) / 2.5), 6)
    known, found = NoiseModel.camera(gain=2.5, offset=100, read_noise=6), estimate_noise(image)
    assert str(known) == "Poisson-Gaussian, variance = 2.5 × signal - 214; white"
    assert found.channels[0].gain == pytest.approx(2.5, rel=0.05)
    np.testing.assert_allclose(
        found.channels[0].sigma_at([105, 500]), known.channels[0].sigma_at([105, 500]), rtol=0.04
    )
    assert abs(decibels_worse(denoise(image), denoise(image, noise=known), clean)) < 0.1


@pytest.mark.parametrize("black", [30, 100, 200])
@pytest.mark.parametrize(("brightest", "gain", "read_noise"), [(200, 2.5, 6), (1000, 4, 7), (2000, 10, 10)])
def test_a_black_level_does_not_make_a_camera_speckle(black, brightest, gain, read_noise):
    counts = rng().poisson(brightest / gain * cells((384, 384)))
    assert estimate_noise(noisy(black + gain * counts, read_noise)).channels[0].looks is None


@pytest.mark.parametrize("widths", [(0, 0.5), (0.5, 0.5), (0.7, 0.7), (1, 1)])
def test_correlated_noise_is_measured(widths):
    noise = ndimage.gaussian_filter(rng().normal(size=(384, 384)), widths)
    noise /= noise.std()
    image = 8 * cells((384, 384)) + noise
    (found,) = estimate_noise(image).channels
    assert found.sigma_at(2) == pytest.approx(1, rel=0.1)
    assert found.autocovariance[7, 8] == pytest.approx((noise[:, 1:] * noise[:, :-1]).mean(), abs=0.08)
    assert found.autocovariance[8, 7] == pytest.approx((noise[1:] * noise[:-1]).mean(), abs=0.08)
    assert decibels_worse(denoise(image), denoise(image, sigma=1), image - noise) < -0.3


def test_a_saved_model_gives_the_same_result(tmp_path):
    image = rng().poisson(np.array([50, 5])[:, None, None] * (0.1 + cells()))
    model = estimate_noise(image, axes="CYX")
    model.save(tmp_path / "noise.json")
    assert NoiseModel.load(tmp_path / "noise.json") == model == pickle.loads(pickle.dumps(model))
    assert repr(model).splitlines()[1].startswith("channel 1: Poisson-Gaussian")
    np.testing.assert_array_equal(denoise(image, axes="CYX", noise=model), denoise(image, axes="CYX"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_version_1_file_opens_whole(encoding, tmp_path):
    (tmp_path / "noise.json").write_text(VERSION_1, encoding, newline="\r\n")
    assert NoiseModel.load(tmp_path / "noise.json").channels == (
        ChannelNoise((100, 1100), (9, 2009), 1e4, correlation=((1, 0.25),), levels=(0.5, 2)),
        ChannelNoise(looks=4.4, scale="db", replication=(2, 2, 0, 1), note="é"),
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (VERSION_1[:80], "line 2"),
        ("[" * 100_000, "recursion"),
        ("[]", "format"),
        (VERSION_1.replace('"version": 1', '"version": 4'), "version 1, 2 or 3, not 4"),
        (VERSION_1.replace("[9,", "[-9,"), "negative variance"),
        (VERSION_1.replace("[9,", "[NaN,"), "finite numbers for variance"),
        (VERSION_1.replace("0.25", "0.9"), "positive definite"),
        (VERSION_1.replace('"note"', '"remark"'), "remark"),
        (json.dumps(json.loads(VERSION_1) | {"channels": []}), "ChannelNoise"),
    ],
    ids=range(9),
)
def test_a_damaged_file_is_named_with_its_fault(text, cause, tmp_path):
    (tmp_path / "noise.json").write_text(text, "utf-8")
    with pytest.raises(InputError, match=f"noise.json: .*{cause}"):
        NoiseModel.load(tmp_path / "noise.json")


@pytest.mark.parametrize("axes", ["TYX", "SYX"])
def test_other_frames_or_bands_show_noise_that_texture_hides(axes):
    grain = ndimage.gaussian_filter(rng(1).standard_t(2, (128, 128)), 0.5)
    brightness = np.linspace(1, 2 if axes == "SYX" else 1, 30)[:, None, None]
    image = noisy(20 * grain * brightness, 1)
    assert "cautious" in str(estimate_noise(image[0]))
    assert estimate_noise(image, axes=axes).channels[0].sigma_at(0) == pytest.approx(1, rel=0.05)


def test_bands_whose_texture_hides_their_noise_lose_little_and_are_named(caplog):
    texture = ndimage.gaussian_filter(rng().standard_t(2, (4, 96, 96)), (0, 0.6, 0.6))
    texture[2] = noisy(np.zeros((96, 96)), 1)
    removed = (texture - denoise(texture, axes="CYX")).std((1, 2)) / np.diff(texture).std((1, 2))
    assert removed[[0, 1, 3]].max() < 0.1 and removed[2] > 0.65
    assert "may leave noise in bands 0-1, 3 of the image: texture hides the noise" in caplog.text


@pytest.mark.parametrize(
    ("noise", "words"),
    [
        (ChannelNoise(looks=1160), "in proportion to the signal, sigma 2.9% of it; white"),
        (ChannelNoise(looks=4.4, scale="db"), "speckle of 4.4 looks, as dB; white"),
        (ChannelNoise((10, 200), (9, 1)), "changes with the signal, sigma 3 at 10, 1 at 200; white"),
        (
            ChannelNoise((0,), (4,), levels=(0.01, 3)),
            "Gaussian, sigma 2; white; louder than that in some places",
        ),
    ],
)
def test_a_model_describes_itself(noise, words):
    assert str(noise) == words


ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=6,
)


@settings(max_examples=200)
@given(st.sampled_from([field.name for field in fields(ChannelNoise)]), st.integers(0, 1), ANY_JSON)
def test_any_value_in_a_file_loads_or_is_refused(name, channel, value):
    saved = json.loads(VERSION_1)
    saved["channels"][channel][name] = value
    with suppress(InputError):
        model = NoiseModel.from_dict(saved)
        assert str(model)
        assert NoiseModel.from_dict(model.to_dict()) == model
