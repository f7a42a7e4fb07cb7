import pickle

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import fft

from sparsenb import Dictionary, InputError, sparse_encode
from sparsenb.dictionaries import dct, overcomplete_dct
from tests import lasso_reference as reference

SOLVERS = ["coordinate", "ista", "fista"]
RANDOM = np.random.default_rng(0)
ATOMS = RANDOM.normal(size=(40, 20))
SIGNALS = RANDOM.normal(0, 3, (60, 20))


def test_dct_is_scipys():
    volume = RANDOM.normal(size=(2, 4, 6))
    codes = dct(volume.shape).analysis(volume.ravel())
    np.testing.assert_allclose(codes, fft.dctn(volume, norm="ortho").ravel(), atol=1e-12)
    np.testing.assert_allclose(dct(volume.shape).synthesis(codes), volume.ravel())
    assert dct(8).frame_bounds == pytest.approx((1, 1))


def test_overcomplete_dct():
    dictionary = overcomplete_dct(8)
    np.testing.assert_allclose(np.linalg.norm(dictionary, axis=1), np.ones(256))
    np.testing.assert_allclose(dictionary.atoms[1:].mean(1), 0, atol=1e-15)
    singular = np.linalg.svd(dictionary, compute_uv=False)
    assert dictionary.frame_bounds == pytest.approx((singular[-1] ** 2, singular[0] ** 2))
    assert Dictionary(dictionary.atoms[1:]).frame_bounds[0] == 0


def test_dictionary_is_a_frozen_value():
    matrix = np.array([[2.0, 0, 0, 0], [1, 1, 1, 1]])
    dictionary = Dictionary(matrix)
    matrix[:] = 0
    copy = pickle.loads(pickle.dumps(dictionary))
    assert copy == dictionary != Dictionary(dictionary.atoms, (1, 4))
    assert copy.coherence == pytest.approx(0.5) and not copy.atoms.flags.writeable
    with pytest.raises(AttributeError):
        copy.name = "other"


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize("solver", SOLVERS)
def test_reaches_the_minimum(solver, nonnegative):
    atoms = ATOMS * np.geomspace(0.3, 3, len(ATOMS))[:, None]
    best = reference.objective(SIGNALS, atoms, reference.lasso(SIGNALS, atoms, 4, nonnegative), 4)
    codes, report = sparse_encode(
        SIGNALS, atoms, penalty=4, solver=solver, nonnegative=nonnegative, report=True
    )
    np.testing.assert_allclose(reference.objective(SIGNALS, atoms, codes, 4), best, rtol=1e-4)
    np.testing.assert_allclose(report.objective, best, rtol=1e-4)
    assert report.converged.all() and (codes.min() >= 0) == nonnegative
    assert np.all(report.objective - report.gap <= best * (1 + 1e-9)) and np.all(report.gap < 0.01 * best)


def test_ista_takes_the_textbook_steps():
    atoms = ATOMS / np.linalg.norm(ATOMS, axis=1, keepdims=True)
    step, expected = 1 / np.linalg.norm(atoms, 2) ** 2, np.zeros((len(SIGNALS), len(atoms)))
    for _ in range(3):
        expected = reference.soft(expected + step * (SIGNALS - expected @ atoms) @ atoms.T, step)
    codes, report = sparse_encode(SIGNALS, atoms, penalty=1, solver="ista", max_steps=3, report=True)
    np.testing.assert_allclose(codes, expected, atol=5e-3)
    assert np.all(report.steps == 3) and not report.converged.any()


def test_momentum_saves_steps():
    ista, fista = (
        sparse_encode(SIGNALS, ATOMS, penalty=2, solver=name, report=True)[1] for name in SOLVERS[1:]
    )
    assert fista.steps.sum() < ista.steps.sum() / 3


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize("share", [1e-1, 1e-2, 1e-3])
@pytest.mark.parametrize(
    "atoms",
    [
        np.concatenate([ATOMS, ATOMS, -ATOMS, 0 * ATOMS]),
        np.exp(-((np.linspace(0, 1, 50) - np.linspace(0, 1, 150)[:, None]) ** 2) / 0.005),
        np.cumsum(ATOMS, axis=1) + 30,
    ],
    ids=["repeated", "bumps", "spectra"],
)
def test_coherent_atoms(atoms, share, nonnegative):
    random = np.random.default_rng(1)
    signals = (random.random((30, len(atoms))) < 5 / len(atoms)) @ atoms + random.normal(
        0, 0.05, (30, atoms.shape[1])
    )
    penalty = share * abs(signals @ atoms.T).max()
    report = sparse_encode(signals, atoms, penalty=penalty, nonnegative=nonnegative, report=True)[1]
    assert report.converged.all() and report.gap.sum() < 2e-3 * report.objective.sum()


@pytest.mark.parametrize("solver", SOLVERS)
def test_warm_starts(solver):
    options = {"penalty": 4, "solver": solver, "report": True}
    codes, cold = sparse_encode(SIGNALS, ATOMS, **options)
    warm = sparse_encode(SIGNALS, ATOMS, initial=codes, **options)[1]
    assert warm.steps.sum() < cold.steps.sum() / 5
    wild = sparse_encode(
        SIGNALS, ATOMS, initial=np.random.default_rng(2).normal(size=codes.shape), **options
    )[1]
    np.testing.assert_allclose(wild.objective, cold.objective, rtol=1e-4)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_follows_the_scale(solver, scale):
    codes = sparse_encode(SIGNALS * scale, ATOMS, penalty=4 * scale, solver=solver) / scale
    best = sparse_encode(SIGNALS, ATOMS, penalty=4, report=True)[1].objective
    np.testing.assert_allclose(reference.objective(SIGNALS, ATOMS, codes, 4), best, rtol=1e-4)


@pytest.mark.parametrize("solver", SOLVERS)
def test_no_penalty_is_least_squares(solver):
    codes = sparse_encode(SIGNALS, ATOMS[:10], penalty=0, solver=solver)
    np.testing.assert_allclose(codes, SIGNALS @ np.linalg.pinv(ATOMS[:10]), atol=1e-3)


@given(
    st.integers(0, 30), st.integers(1, 70), st.integers(1, 35), st.integers(1, 30), st.sampled_from(SOLVERS)
)
def test_any_shape_and_chunking(rows, count, size, chunk, solver):
    random = np.random.default_rng([rows, count, size])
    signals, atoms = random.integers(-9, 9, (rows, size), np.int8), random.normal(size=(count, size))
    codes, report = sparse_encode(signals, atoms, penalty=3, solver=solver, report=True)
    assert codes.shape == (rows, count) and np.all(report.gap <= 0.01 * report.objective)
    lazy = sparse_encode(da.from_array(signals, chunk), atoms, penalty=3, solver=solver)
    np.testing.assert_array_equal(lazy.compute(), codes)


def test_xarray_stays_lazy_and_labelled():
    cube = SIGNALS.reshape(6, 10, 20)
    coords = {"x": np.arange(10), "band": np.arange(20)}
    labelled = xr.DataArray(cube, coords, ("y", "x", "band"), attrs={"site": "a"}).chunk(4)
    start = xr.DataArray(np.ones((10, 6, 40)), dims=("x", "y", "atom"))
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        codes, report = sparse_encode(labelled, ATOMS, penalty=4, initial=start, report=True)
    assert codes.dims == ("y", "x", "atom") and list(codes.coords) == ["x"] and codes.attrs == labelled.attrs
    assert report.converged.dims == ("y", "x") and report.converged.all()
    np.testing.assert_array_equal(codes, sparse_encode(cube, ATOMS, penalty=4, initial=np.ones(codes.shape)))


def test_warns_when_the_default_steps_run_out():
    atoms = np.array([[1, 0], [1, 1e-3]])
    with pytest.warns(RuntimeWarning, match="1 signals did not converge"):
        sparse_encode([0.0, 1.0], atoms, penalty=0, solver="ista")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"signals": SIGNALS.T}, "last axis of 20"),
        ({"signals": np.where(SIGNALS > 8, np.nan, SIGNALS)}, "finite"),
        ({"signals": np.ma.masked_greater(SIGNALS, 8)}, "masked"),
        ({"signals": SIGNALS * 1j}, "real"),
        ({"atoms": ATOMS[0]}, "matrix"),
        ({"atoms": ATOMS * np.inf}, "finite"),
        ({"atoms": np.ones((20000, 20))}, "fista"),
        ({"penalty": -1}, "penalty"),
        ({"penalty": np.nan}, "penalty"),
        ({"solver": "lars"}, "'coordinate'"),
        ({"initial": SIGNALS}, "shape"),
        ({"max_steps": 1.5}, "whole"),
    ],
)
def test_bad_input(options, cause):
    with pytest.raises(InputError, match=cause):
        sparse_encode(**{"signals": SIGNALS, "atoms": ATOMS, "penalty": 1, **options})
