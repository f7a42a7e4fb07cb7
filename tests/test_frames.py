"""Each fixed dictionary has the property that defines it."""

import pickle

import numpy as np
import pytest

from sparsenb import InputError, sparse_encode
from sparsenb import dictionaries as d
from sparsenb.dictionaries.contourlets import directional_basis

pywt = pytest.importorskip("pywt")
pytest.importorskip("curvelets.numpy")


def frequencies(side):
    return np.stack(np.meshgrid(*[np.fft.fftfreq(side)] * 2, indexing="ij")).reshape(2, -1)


def spectra(atoms, side):
    """Each atom's share of its energy at each frequency."""
    power = np.abs(np.fft.fft2(np.reshape(atoms, (-1, side, side)))).reshape(len(atoms), -1) ** 2
    return power / power.sum(axis=1, keepdims=True)


def orientations(atoms, side):
    """Each atom's direction in the frequency plane, and how strongly it holds to it, from 0 to 1."""
    mean = spectra(atoms, side) @ np.exp(2j * np.arctan2(*frequencies(side)))
    return np.angle(mean) / 2 % np.pi, np.abs(mean)


@pytest.mark.parametrize(
    "build",
    [
        lambda: d.fourier(8),
        lambda: d.fourier(5, redundancy=3),
        lambda: d.wavelet(8),
        lambda: d.wavelet(16, family="db2", levels=3, undecimated=False),
        lambda: d.curvelet(16),
        lambda: d.contourlet(8),
        lambda: d.contourlet(32),
    ],
)
def test_tight_frames_reconstruct(build):
    frame = build()
    patch = np.random.default_rng(0).normal(size=frame.atoms.shape[1])
    assert frame.frame_bounds == pytest.approx((1, 1))
    np.testing.assert_allclose(frame.synthesis(frame.analysis(patch)), patch, atol=1e-9)
    assert frame.coherence < 0.999


def test_fourier_holds_a_wave_between_the_dft_frequencies_in_two_atoms():
    y, x = np.indices((8, 8))
    wave = np.cos(2 * np.pi * (3 * y - 5 * x) / 16 + 1).ravel()
    atoms = d.unit_norm(d.fourier(8)).atoms
    pair = np.argmax(np.abs(atoms @ wave))
    errors = [np.linalg.lstsq(atoms[[pair, other]].T, wave)[1][0] for other in (pair - 1, pair + 1)]
    assert min(errors) < 1e-20


def test_wavelets_are_those_of_pywavelets_and_have_their_vanishing_moments():
    frame = d.wavelet(16, family="db2", undecimated=False)
    patch = np.random.default_rng(0).normal(size=(16, 16))
    expected = pywt.ravel_coeffs(pywt.wavedec2(patch, "db2", "periodization", level=2))[0]
    np.testing.assert_allclose(np.sort(frame.analysis(patch.ravel())), np.sort(expected), atol=1e-12)
    ramp = np.indices((16, 16))[1].ravel()
    assert np.mean(np.abs(frame.analysis(ramp)[-192:]) < 1e-9) > 0.9  # all but those across the wrap


def test_undecimated_wavelets_hold_every_shift():
    atoms = d.unit_norm(d.wavelet(8)).atoms
    shifted = np.roll(atoms.reshape(-1, 8, 8), (1, 3), axis=(1, 2)).reshape(-1, 64)
    np.testing.assert_allclose((shifted @ atoms.T).max(axis=1), 1)


def test_ridgelets_are_constant_along_lines():
    frame = d.ridgelet(16)
    y, x = np.indices((16, 16)).reshape(2, -1)
    angles = np.arange(32) * np.pi / 32
    orders = np.argsort(np.outer(np.cos(angles), x) + np.outer(np.sin(angles), y), axis=1)
    # Sorted by the distance across its ridge, an atom is one hat, which travels under three times its range.
    steps = np.diff(frame.atoms[1:, orders], axis=-1)
    variation = np.abs(steps).sum(axis=-1) / np.ptp(frame.atoms[1:], axis=1)[:, None]
    assert variation.min(axis=1).max() < 3
    assert len(set(variation.argmin(axis=1))) == 32
    assert frame.frame_bounds[0] > 0.01


def test_a_line_is_sparser_in_ridgelets_than_in_wavelets():
    y, x = np.indices((16, 16)) - 7.5
    line = np.exp(-((0.84 * x + 0.54 * y - 1) ** 2) / 2).ravel()
    ridge, separable = (
        np.abs(d.unit_norm(frame).analysis(line - line.mean())).max()
        for frame in (d.ridgelet(), d.wavelet(16))
    )
    assert ridge > 1.5 * separable


def test_curvelets_scale_parabolically():
    atoms = d.curvelet(32).atoms.reshape(-1, 2, 32, 32)[::15]
    radii = spectra(atoms[:, 0], 32) @ np.abs(frequencies(32)).max(axis=0)
    sizes = []
    for envelope in np.sum(atoms**2, axis=1):
        peak = np.unravel_index(envelope.argmax(), envelope.shape)
        centred = np.roll(envelope, np.subtract(16, peak), axis=(0, 1)).ravel()
        sizes.append(
            np.linalg.eigvalsh(np.cov(np.indices((32, 32)).reshape(2, -1), aweights=centred**2)) ** 0.5
        )
    coarse, fine = np.array(sizes)[(radii > 0.07) & (radii < 0.13)], np.array(sizes)[radii > 0.3]
    width_ratio, length_ratio = np.median(coarse, axis=0) / np.median(fine, axis=0)
    assert width_ratio > 3
    assert width_ratio == pytest.approx(length_ratio**2, rel=0.25)
    assert orientations(atoms[radii > 0.3, 0], 32)[1].min() > 0.75


@pytest.mark.parametrize("directions", [4, 8, 16])
def test_the_directional_filter_bank_is_orthonormal_and_selective(directions):
    basis = directional_basis(32, directions)
    np.testing.assert_allclose(basis @ basis.T, np.eye(1024), atol=1e-12)
    down, across = frequencies(32)
    slopes = np.linspace(-1, 1, directions // 2 + 1)
    power = spectra(basis, 32).reshape(directions, -1, 1024).mean(axis=1)
    for group, low, high in zip(power, slopes[:-1], slopes[1:], strict=False):
        wedge = (low * down**2 <= across * down) & (across * down <= high * down**2) & (down != 0)
        assert group[wedge].sum() > 0.65


def test_contourlets_are_barely_redundant_and_point_eight_ways():
    frame = d.contourlet(16)
    angles, strengths = orientations(frame.atoms[-256:], 16)
    assert len(frame) < 4 / 3 * 256
    assert strengths.min() > 0.65
    assert np.diff(np.sort(angles.reshape(8, -1).mean(axis=1))).min() > 0.2


def test_a_union_separates_a_wave_from_a_spike():
    both = d.union(d.dct(8), np.eye(64), d.dct(8))
    codes = sparse_encode([30 * both.atoms[20] + 20 * both.atoms[100]], both, penalty=1.0)
    assert both.frame_bounds == pytest.approx((2, 2))
    assert np.flatnonzero(codes).tolist() == [20, 100]


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: d.curvelet(8), "power of two from 16"),
        (lambda: d.contourlet(24), "power of two"),
        (lambda: d.ridgelet(4096), "to 64"),
        (lambda: d.fourier(8, redundancy=0), "redundancy"),
        (lambda: d.wavelet(6), "halved"),
        (lambda: d.wavelet(8, family="morl"), "discrete wavelet"),
        (lambda: d.union(d.dct(8), d.dct(16)), "one patch shape"),
        (lambda: d.union(), "one patch shape"),
    ],
)
def test_impossible_requests_name_their_cause(build, cause):
    with pytest.raises(InputError, match=cause):
        build()


@pytest.mark.parametrize("shape", [(3, 4, 4), (3, 16), (2, 2, 3, 5)])
def test_a_saved_dictionary_comes_back_the_same(tmp_path, shape):
    original = d.Dictionary(np.random.default_rng(0).normal(size=shape), shape[1:], "é <cells>")
    d.save_dictionary(original, tmp_path / "my atoms.dict")
    loaded = d.load_dictionary(tmp_path / "my atoms.dict")
    assert (loaded, loaded.name) == (original, original.name)
    assert [path.name for path in tmp_path.iterdir()] == ["my atoms.dict"]


def test_version_one_files_stay_readable(tmp_path):
    np.savez(tmp_path / "old.npz", sparsenb_dictionary=1, atoms=np.eye(4).reshape(4, 2, 2), name="pixels")
    assert d.load_dictionary(tmp_path / "old.npz") == d.Dictionary(np.eye(4))


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"sparsenb_dictionary": 2}, "newer sparsenb"),
        ({"weights": np.eye(2)}, "other arrays"),
        ({"sparsenb_dictionary": 1, "name": "x"}, "damaged"),
        ({"sparsenb_dictionary": 1, "name": "x", "atoms": [[np.nan]]}, "finite"),
        ({"sparsenb_dictionary": 1, "name": "x", "atoms": np.array([[1.0]], object)}, "allow_pickle"),
    ],
)
def test_other_archives_are_refused(tmp_path, arrays, cause):
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(InputError, match=cause):
        d.load_dictionary(tmp_path / "bad.npz")


def test_damaged_and_missing_files_are_refused(tmp_path):
    path = tmp_path / "atoms.npz"
    with pytest.raises(InputError, match="No such file"):
        d.load_dictionary(path)
    d.save_dictionary(d.dct(8), path)
    whole = path.read_bytes()
    for content in (b"", whole[:9000], whole[:9000] + b"?" + whole[9001:], pickle.dumps([1])):
        path.write_bytes(content)
        with pytest.raises(InputError, match="damaged"):
            d.load_dictionary(path)


def test_a_failed_save_leaves_nothing(tmp_path):
    (tmp_path / "folder").mkdir()
    with pytest.raises(InputError, match="cannot write"):
        d.save_dictionary(d.dct(8), tmp_path / "folder")
    assert [path.name for path in tmp_path.iterdir()] == ["folder"]
