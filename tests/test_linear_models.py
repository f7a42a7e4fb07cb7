"""PCA, whitening and ICA, against scikit-learn and on awkward data."""

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

from harness.recovery import amari_distance
from sparsenb import ICA, PCA, InputError, Whitening
from sparsenb.kernels.cpu.ica import score_sums
from sparsenb.learn import ica

MODELS = [PCA, Whitening, lambda *args, **options: Whitening(*args, method="zca", **options), ICA]


def mixed(rows=3000, features=5, draw="laplace"):
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(features, features))
    return getattr(rng, draw)(size=(rows, features)) @ mixing.T + 10, mixing


def refuse(*args, **options):
    raise AssertionError("computed too early")


@pytest.mark.parametrize("n_components", [None, 2, 0.9])
def test_pca_matches_scikit_learn(n_components):
    data, _ = mixed(70_000)
    ours, theirs = PCA(n_components).fit(data), decomposition.PCA(n_components).fit(data)
    for name in ("components_", "mean_", "explained_variance_", "explained_variance_ratio_", "n_components_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-7)
    scores = theirs.transform(data)
    assert_allclose(ours.transform(data), scores, atol=1e-8)
    assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores), atol=1e-8)


def test_whitening_matches_scikit_learn_and_zca_is_the_inverse_root():
    data, _ = mixed()
    assert_allclose(
        Whitening(3).fit_transform(data), decomposition.PCA(3, whiten=True).fit_transform(data), atol=1e-8
    )
    zca = Whitening(method="zca").fit(data).components_
    assert_allclose(zca, zca.T, atol=1e-10)
    assert_allclose(zca @ zca, np.linalg.inv(np.cov(data.T)), atol=1e-8)


@given(
    chunks=st.tuples(st.integers(2, 4), st.integers(4, 12), st.integers(5, 15)),
    axis=st.integers(-3, 2),
    dtype=st.sampled_from(["f4", ">f8", "u2"]),
    model=st.sampled_from(MODELS[:3]),
)
def test_any_chunking_axis_and_dtype(chunks, axis, dtype, model):
    cube = np.random.default_rng(0).uniform(0, 1000, (4, 12, 15)).astype(dtype)
    rows = np.moveaxis(cube, axis, -1).astype(float)
    expected = model().fit_transform(rows.reshape(-1, rows.shape[-1])).reshape(rows.shape)
    lazy = da.from_array(cube, chunks)
    fitted = model(axis=axis).fit(lazy)
    with dask.config.set(scheduler=refuse):
        result = fitted.transform(lazy)
        back = fitted.inverse_transform(result)
    assert_allclose(np.moveaxis(result.compute(), axis, -1), expected, atol=1e-3)
    assert_allclose(back.compute(), cube, atol=1e-2)
    assert result.dtype == result.compute().dtype == ("f8" if dtype == ">f8" else "f4")


@pytest.mark.parametrize("model", MODELS)
def test_labels_survive_a_round_trip(model):
    values = mixed(600, 3)[0].T.reshape(3, 20, 30)
    coords = {"band": ["r", "g", "b"], "y": np.arange(20.0), "date": "2020"}
    cube = xr.DataArray(values, coords, ("band", "y", "x"), name="scene").chunk(y=7)
    fitted = model(axis="band").fit(cube)
    result = fitted.transform(cube)
    assert result.chunks is not None
    assert result.dims[0] == ("band" if getattr(fitted, "method", "") == "zca" else "component")
    xr.testing.assert_allclose(fitted.inverse_transform(result), cube)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    "wrap", [np.ma.masked_invalid, lambda x: da.ma.masked_equal(da.nan_to_num(x), 0), np.array]
)
def test_missing_rows_are_left_out_and_stay_missing(model, wrap):
    data, _ = mixed()
    holed = data.copy()
    holed[:100, 2] = np.nan
    result = np.asarray(model().fit_transform(wrap(holed)))
    assert np.isnan(result[:100]).all()
    assert_allclose(result[100:], model().fit_transform(data[100:]), atol=1e-6)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("rows", [3, 3000])
def test_rank_deficient_data_gives_a_finite_invertible_result(model, dtype, rows):
    data, _ = mixed(rows, 3)
    data = np.column_stack([data, data[:, 0], data[:, 1] - data[:, 2] / 3, np.full(rows, 0.1)]).astype(dtype)
    fitted = model().fit(data)
    assert np.abs(fitted.components_).max() < 100
    assert_allclose(fitted.inverse_transform(fitted.transform(data)), data, atol=1e-4)


@pytest.mark.parametrize(("scale", "offset"), [(1e-20, 0), (1e20, 0), (1, 1e9)])
def test_units_do_not_matter(scale, offset):
    data, _ = mixed()
    assert_allclose(
        Whitening().fit_transform(data * scale + offset), Whitening().fit_transform(data), atol=1e-4
    )


def test_rows_chosen_lazily_can_be_fitted():
    data, _ = mixed()
    lazy = da.from_array(data, (1000, 5))
    for model in (PCA, ICA):
        assert_allclose(model().fit(lazy[lazy[:, 0] > 9]).mean_, data[data[:, 0] > 9].mean(axis=0))


def test_models_work_in_a_scikit_learn_pipeline():
    data, _ = mixed()
    pipeline = clone(make_pipeline(Whitening(2), ICA(), LinearRegression())).set_params(
        whitening__n_components=5
    )
    assert pipeline.fit(data, data[:, 0]).score(data, data[:, 0]) == pytest.approx(1)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: PCA().fit(np.ones((1, 3))), "2 samples"),
        (lambda: ICA().fit(np.ones((0, 3))), "2 samples"),
        (lambda: PCA().fit(np.full((9, 3), np.nan)), "2 samples"),
        (lambda: PCA().fit(np.ones(9)), "two or more axes"),
        (lambda: PCA(4).fit(np.eye(3)), "n_components=4"),
        (lambda: PCA(axis="band").fit(np.eye(3)), "axis='band'"),
        (lambda: PCA().fit(np.eye(3) * 1j), "real numbers"),
        (lambda: PCA().fit(da.ones((10, 10**6))), "1,000,000 features"),
        (lambda: PCA().transform(np.eye(3)), "not fitted"),
        (lambda: PCA().fit(np.eye(3)).transform(np.eye(4)), "takes 3 values"),
        (lambda: Whitening(method="cholesky").fit(np.eye(3)), "zca"),
        (lambda: ICA().fit(np.ones((9, 3))), "constant"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


@pytest.mark.parametrize(("rows", "columns"), [(1, 16), (500, 32), (97, 80)])
def test_the_score_kernel_matches_numpy(rows, columns):
    rng = np.random.default_rng(0)
    white, weights = (
        rng.normal(size=(rows, columns)).astype("f4"),
        rng.normal(size=(columns,) * 2).astype("f4"),
    )
    widths, products, slopes = (
        np.linspace(0.5, 4, columns, dtype="f4"),
        np.zeros((columns,) * 2),
        np.zeros(columns),
    )
    score_sums(white, weights, widths, products, slopes)
    sources = white.astype(float) @ weights
    assert_allclose(products, (sources / np.hypot(widths, sources)).T @ white, atol=1e-3)
    assert_allclose(slopes, np.sum(widths**2 / np.hypot(widths, sources) ** 3, axis=0), rtol=1e-3)


@pytest.mark.parametrize(("draw", "margin"), [("laplace", 1.0), ("uniform", 1.0), ("exponential", 1.2)])
def test_ica_unmixes_as_well_as_scikit_learn(draw, margin):
    data, mixing = mixed(30_000, 10, draw)
    ours, theirs = ICA(10).fit(data), decomposition.FastICA(random_state=0).fit(data)
    assert ours.converged_
    assert amari_distance(ours.components_ @ mixing) < margin * amari_distance(theirs.components_ @ mixing)
    assert_allclose(np.cov(ours.transform(data).T), np.eye(10), atol=1e-8)


def test_ica_samples_the_same_rows_for_any_chunking(monkeypatch):
    monkeypatch.setattr(ica, "MAX_ROWS", 2000)
    image = mixed(6000, 3)[0].T.reshape(3, 60, 100)
    whole, tiled = ICA(axis=0).fit(image), ICA(axis=0).fit(da.from_array(image, (1, 25, 37)))
    assert whole.n_samples_ == 2000
    assert_array_equal(whole.components_, tiled.components_)
