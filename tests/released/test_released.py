"""What users stored with release 0.1.0 opens whole. make.py says how each file was made."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sparsenb
from sparsenb import NoiseModel
from sparsenb.dictionaries import dct, load_dictionary

RELEASE = Path(__file__).parent / "0.1.0"
OUTPUTS = json.loads((RELEASE / "outputs" / "opened.json").read_text())
SIGNALS = [100, 200, 400]
VARIANCES = {  # of the first channel, at those signals
    "gaussian": [9, 9, 9],
    "correlated": [4, 4, 4],
    "camera": [9, 209, 609],
    "curve": [16, 16 + 700 / 90, 25],
    "levels": [4, 4, 4],
    "enlarged": [4, 4, 4],
    "estimated": [0.7958, 200.9902, 601.3789],
    "unmeasured": [0, 0, 0],
    "intensity": np.square(SIGNALS) / 4.4,
    "amplitude": np.square(SIGNALS) * 0.0583415,
    "db": [4.81030] * 3,
}


@pytest.mark.parametrize("name", VARIANCES)
def test_a_noise_model_keeps_every_field_and_its_meaning(name, tmp_path):
    path = RELEASE / "noise" / f"{name}.json"
    model = NoiseModel.load(path)
    for channel, stored in zip(model.channels, json.loads(path.read_text())["channels"], strict=True):
        assert {field: np.asarray(getattr(channel, field)).tolist() for field in stored} == stored
    assert_allclose(model.channels[0].sigma_at(SIGNALS) ** 2, VARIANCES[name], rtol=1e-4)
    model.save(tmp_path / "again.json")
    assert NoiseModel.load(tmp_path / "again.json") == model


def test_a_noise_model_still_denoises():
    noisy = np.random.default_rng(0).normal(400, 609**0.5, (48, 48))
    clean = sparsenb.denoise(noisy, noise=NoiseModel.load(RELEASE / "noise" / "camera.json"))
    assert clean.std() < noisy.std() / 3


@pytest.mark.parametrize(
    ("file", "atoms", "patch", "name"),
    [
        ("dct.npz", dct(4).atoms, (4, 4), "dct"),
        ("planes.npz", np.arange(72).reshape(3, 24) / 7, (2, 3, 4), "Zellkerne µ"),
        ("spectra.npz", np.arange(10).reshape(2, 5), (5,), "matrix"),
    ],
)
def test_a_dictionary(file, atoms, patch, name):
    dictionary = load_dictionary(RELEASE / "dictionaries" / file)
    assert (dictionary.patch_shape, dictionary.name) == (patch, name)
    assert_allclose(dictionary.atoms, atoms, atol=1e-15)


@pytest.mark.parametrize("name", OUTPUTS)
def test_an_output_keeps_its_pixels_labels_and_record(name):
    image, stored = sparsenb.open(RELEASE / "outputs" / name), OUTPUTS[name]
    assert list(image.dims) == stored["dims"]
    assert image.dtype == ("uint16" if name.endswith(".png") else "float32")
    assert_array_equal(image, stored["data"])
    for axis in stored["coords"].keys() & image.dims:
        assert image[axis].values.tolist() == stored["coords"][axis]["data"]
        assert stored["coords"][axis]["attrs"].items() <= image[axis].attrs.items()
    if name.startswith("scene"):
        assert "UTM zone 33N" in image.spatial_ref.crs_wkt
        missing = sparsenb.open(RELEASE / "outputs" / name, decode=True).isnull()
        assert_array_equal(missing, [np.eye(10, 12)] * 2)
    record = json.loads(image.attrs["sparsenb"])
    assert record == json.loads(stored["attrs"]["sparsenb"])
    assert NoiseModel.from_dict(record["images"][0]["noise"]).channels[0].sigma_at(60) == pytest.approx(8)


@pytest.mark.filterwarnings("ignore:.*will not have")
@pytest.mark.parametrize("name", OUTPUTS)
def test_an_output_passes_its_record_on(name, tmp_path):
    again = sparsenb.denoise_file(RELEASE / "outputs" / name, tmp_path / name, sigma=1, strength=0)
    image, stored = sparsenb.open(again), OUTPUTS[name]
    assert_array_equal(image, stored["data"])
    assert json.loads(image.attrs["sparsenb"])["input_record"] == stored["attrs"]["sparsenb"]
