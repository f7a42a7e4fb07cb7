"""Learning atoms from signals and from images, and sampling patches."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import sparsenb
from harness.recovery import planted, recovered
from sparsenb import ICA, InputError, learn_dictionary
from sparsenb.cli import main
from sparsenb.dictionaries import load_dictionary, overcomplete_dct
from sparsenb.kernels.cpu.online import accumulate, improve_atoms
from sparsenb.learn import sample_patches

NOISE = np.random.default_rng(0).normal(size=(150, 300))


def discs(side=160):
    rng, (y, x), image = np.random.default_rng(1), np.indices((side, side)), np.zeros((side, side))
    for row, column, radius, level in rng.uniform((0, 0, 8, 0), (side, side, 30, 200), (60, 4)):
        image[np.hypot(y - row, x - column) < radius] = level
    return image


def test_the_kernels_match_numpy():
    rng = np.random.default_rng(0)
    codes = (rng.normal(size=(99, 7)) * (rng.random((99, 7)) < 0.4)).astype("f4")
    signals, atoms = rng.normal(size=(99, 21)).astype("f4"), rng.normal(size=(7, 21)).astype("f4")
    overlaps, targets, expected = np.zeros((7, 7), "f4"), np.zeros((7, 21), "f4"), atoms.copy()
    accumulate(codes, signals, overlaps, targets)
    improve_atoms(atoms, overlaps, targets, np.float32(-np.inf))
    for index in range(7):
        expected[index] = 0
        best = codes[:, index] @ (signals - codes @ expected)
        expected[index] = best / np.linalg.norm(best)
    assert_allclose(atoms, expected, atol=1e-5)


@pytest.mark.parametrize(("seed", "penalty"), [(0, None), (1, 0.1), (2, 0.5)])
def test_a_planted_dictionary_is_recovered(seed, penalty):
    atoms, signals = planted(seed)
    learned = np.asarray(learn_dictionary(signals, 50, penalty=penalty))
    assert recovered(atoms, learned) >= 0.9
    assert_allclose(np.linalg.norm(learned, axis=1), 1, atol=1e-6)


def test_non_negative_parts_are_recovered():
    rng = np.random.default_rng(0)
    parts = sparsenb.dictionaries.unit_norm(rng.random((12, 30)) ** 6).atoms
    signals = (rng.random((2000, 12)) * (rng.random((2000, 12)) < 0.2)) @ parts + rng.normal(
        0, 0.01, (2000, 30)
    )
    learned = np.asarray(learn_dictionary(signals, 12, penalty=0.05, nonnegative=True, steps=300))
    assert learned.min() >= 0
    assert recovered(parts, learned) >= 0.9


@pytest.mark.parametrize("scale", [2.0**-70, 2.0**70])
def test_units_containers_and_missing_rows_change_nothing(scale):
    signals = planted(0)[1]
    lazy = xr.DataArray(da.from_array(np.vstack([signals, np.full((9, 20), np.nan)]) * scale, (400, 7)))
    expected = learn_dictionary(signals, 20, penalty=0.2, steps=30)
    assert learn_dictionary(lazy, 20, penalty=0.2 * scale, steps=30) == expected


@pytest.mark.parametrize("rank", [1, 3])
@pytest.mark.parametrize("penalty", [0, None])
def test_rank_deficient_signals_give_unit_atoms(rank, penalty):
    atoms = np.asarray(learn_dictionary(NOISE[:, :rank] @ NOISE[:rank, :16], 30, penalty=penalty, steps=50))
    assert_allclose(np.linalg.norm(atoms, axis=1), 1, atol=1e-6)


def test_atoms_learned_from_a_noisy_image_beat_the_dct():
    clean = discs()
    noisy = clean + np.random.default_rng(0).normal(0, 20, clean.shape)
    errors = [
        np.mean((sparsenb.denoise(noisy, sigma=20, method=sparsenb.Ista(dictionary=atoms)) - clean) ** 2)
        for atoms in (learn_dictionary(noisy, 128, patch=8, steps=200), overcomplete_dct(8))
    ]
    assert 10 * np.log10(errors[1] / errors[0]) > 0.2


def test_a_fitted_prior_drives_ista():
    clean = discs(96)
    noisy = clean + np.random.default_rng(0).normal(0, 20, clean.shape)
    prior = sparsenb.fit_prior(sample_patches(noisy), dictionary=overcomplete_dct(8))
    result = sparsenb.denoise(
        noisy, sigma=20, method=sparsenb.Ista(dictionary=overcomplete_dct(8), prior=prior)
    )
    assert prior.p < 2
    assert np.std(result - clean) < 19


def test_ica_of_patches_gives_sparser_codes_than_pca():
    patches = sample_patches(discs() + NOISE[0, :160] * NOISE[1, :160, None], 6)
    ica, white = ICA().fit(patches), sparsenb.Whitening(35).fit_transform(patches)
    assert ica.mixing_.T.shape == (35, 36)
    assert sparsenb.excess_kurtosis(ica.transform(patches)) > 2 * sparsenb.excess_kurtosis(white)


@pytest.mark.parametrize("patch", [(3, 4), (2, 5, 2)])
def test_a_small_image_gives_each_patch_once(patch):
    image = NOISE.reshape(2, 150, 150).astype("f4")
    expected = sliding_window_view(image, (1, *patch)[-3:]).reshape(-1, np.prod(patch))
    found = sample_patches(image, patch, keep_mean=True)
    assert_array_equal(found[np.lexsort(found.T)], expected[np.lexsort(expected.T)])


@given(
    chunks=st.tuples(st.integers(30, 150), st.integers(30, 300)), dtype=st.sampled_from(["f4", ">f8", "i2"])
)
def test_any_chunking_gives_the_same_patches(chunks, dtype):
    image = (100 * NOISE).astype(dtype)
    expected = sample_patches(image.astype(float), count=500)
    assert_array_equal(sample_patches(da.from_array(image, chunks), count=500), expected)


def test_axes_are_respected():
    colour = NOISE.reshape(150, 100, 3)
    expected = sample_patches(np.moveaxis(colour, -1, 0), count=99)
    assert_array_equal(sample_patches(colour, axes="YXS", count=99), expected)
    assert_array_equal(sample_patches(xr.DataArray(colour, dims=("y", "x", "band")), count=99), expected)


def test_missing_and_constant_patches_are_left_out():
    image = NOISE.copy()
    image[:40], image[70, 70], image[100:, 100:] = -9999, np.nan, 0
    patches = sample_patches(image, nodata=-9999)
    assert np.abs(patches).max() < 10
    assert patches.std(axis=1).min() > 0


def test_a_huge_image_is_read_in_a_few_places():
    reads = []

    def tile(block):
        reads.append(1)
        return np.broadcast_to(np.tile(NOISE[:100, :100], (10, 10)), block.shape)

    huge = da.empty((100_000, 100_000), chunks=1000).map_blocks(tile, meta=np.empty((0, 0)))
    assert sample_patches(huge, count=1000).shape == (1000, 64)
    assert len(reads) < 150


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: learn_dictionary(NOISE[:5], 16), "16 atoms need as many"),
        (lambda: learn_dictionary(np.zeros((99, 4)), 2), "non-zero"),
        (lambda: learn_dictionary(NOISE, 0), "n_atoms"),
        (lambda: learn_dictionary(NOISE, 4, penalty=-1), "penalty"),
        (lambda: learn_dictionary(NOISE, 4, penalty=1e3), "exceeds every signal"),
        (lambda: learn_dictionary(NOISE, 4, sigma=1), "patch=8"),
        (lambda: learn_dictionary(NOISE[None], 4), "patch=8"),
        (lambda: learn_dictionary(-abs(NOISE), 4, nonnegative=True), "positive values"),
        (lambda: learn_dictionary(NOISE, 256, patch=4, initial=overcomplete_dct(8)), "of 16 values"),
        (lambda: learn_dictionary(NOISE[:5], 4, patch=8), "smaller than a patch"),
        (lambda: learn_dictionary(NOISE, 4, patch=(2, 4, 4)), "stack"),
        (lambda: learn_dictionary(NOISE, 4, patch=100), "4,096 pixels"),
        (lambda: learn_dictionary(np.ones((50, 50)), 4, patch=8), "constant"),
        (lambda: learn_dictionary(NOISE.reshape(150, 100, 3), 4, patch=2), "axes"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


def test_learning_and_denoising_from_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    noisy = discs(100) + 10 * NOISE[:100, :100]
    noisy[:30] = -9999
    np.save("in.npy", noisy)
    learn = [
        "learn",
        "in.npy",
        "atoms.npz",
        "--atoms",
        "40",
        "--patch",
        "6",
        "--steps",
        "30",
        "--nodata",
        "-9999",
    ]
    assert main(learn) == 0
    atoms = learn_dictionary(xr.DataArray(noisy, attrs={"_FillValue": -9999}), 40, patch=6, steps=30)
    assert load_dictionary("atoms.npz") == atoms
    assert main(["denoise", "in.npy", "out.npy", "--dictionary", "atoms.npz"]) == 0
    assert_allclose(np.load("out.npy"), sparsenb.denoise(noisy, method=sparsenb.Ista(dictionary=atoms)))
    assert main(learn) == main(["learn", "in.npy", "in.npy", "--overwrite"]) == 1
    assert "would replace the input" in capsys.readouterr().err
