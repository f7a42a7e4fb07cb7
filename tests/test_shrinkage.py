import dask.array as da
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from sparsenb import InputError, shrink
from tests import lasso_reference as reference

VALUES = np.random.default_rng(0).normal(0, 3, 500)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_closed_forms(dtype):
    values = VALUES.astype(dtype)
    for options, expected in [
        ({}, reference.soft(values, 1.5)),
        ({"kind": "nonnegative"}, np.maximum(values - 1.5, 0)),
        ({"kind": "firm"}, reference.firm(values, 1.5, 5)),
        ({"kind": "firm", "slope": 2}, reference.firm(values, 1.5, 2)),
        ({"kind": "lp", "p": 1}, reference.soft(values, 1.5)),
        ({"kind": "lp", "p": 2}, values / 4),
    ]:
        result = shrink(values, 1.5, **options)
        assert result.dtype == dtype
        np.testing.assert_allclose(result, expected, rtol=200 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("p", [0.01, 0.3, 0.5, 0.999, 1.001, 1.5, 1.99])
def test_lp_finds_the_global_minimum(p, dtype):
    np.testing.assert_allclose(
        shrink(VALUES.astype(dtype), 1.5, "lp", p=p), reference.lp(VALUES, 1.5, p), atol=3e-3
    )


@pytest.mark.parametrize("scale", [1e-20, 1e20])
@pytest.mark.parametrize("p", [0.5, 1.5])
def test_lp_follows_the_scale(p, scale):
    scaled = shrink(np.float32(VALUES * scale), 1.5 * scale ** (2 - p), "lp", p=p)
    np.testing.assert_allclose(scaled / scale, shrink(VALUES, 1.5, "lp", p=p), rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"kind": "firm"}, *({"kind": "lp", "p": p} for p in (0.5, 1.5, 2))])
def test_special_values_and_a_zero_threshold(options):
    special = np.array([np.nan, np.inf, -np.inf, 0])
    np.testing.assert_array_equal(shrink(special, 1, **options), special)
    np.testing.assert_array_equal(shrink(VALUES, 0, **options), VALUES)
    assert np.isnan(shrink(np.nan, 1, "nonnegative"))


@given(
    arrays.arrays(
        st.sampled_from([">u2", "i1", "f2", ">f8", "?"]), arrays.array_shapes(min_dims=0, min_side=0)
    )
)
def test_any_shape_dtype_and_layout(values):
    values.flags.writeable = False
    result = shrink(values.T, 0.5)
    assert result.shape == values.T.shape
    np.testing.assert_allclose(result, reference.soft(values.T.astype(float), 0.5), rtol=1e-6)


def test_containers_and_broadcast_thresholds():
    values, thresholds = VALUES.reshape(50, 10), np.arange(10.0)
    expected = reference.soft(values, thresholds)
    np.testing.assert_array_equal(shrink(values, thresholds), expected)
    labelled = xr.DataArray(
        da.from_array(values, (7, 3)), {"x": thresholds}, ("y", "x"), attrs={"units": "K"}
    )
    result = shrink(labelled, labelled.x)
    assert result.chunks == labelled.chunks and result.attrs == labelled.attrs
    np.testing.assert_array_equal(result, expected)
    np.testing.assert_array_equal(shrink(np.ma.masked_less(values, 0), 1).mask, values < 0)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"threshold": -1}, "threshold"),
        ({"threshold": np.nan}, "threshold"),
        ({"threshold": [1, 2]}, "shape"),
        ({"values": 1j * VALUES}, "real"),
        ({"kind": "hard"}, "'soft'"),
        ({"kind": "lp", "p": 0}, "p must"),
        ({"kind": "lp", "p": 2.5}, "p must"),
        ({"p": 0.5}, "lp"),
        ({"kind": "firm", "slope": 0.5}, "slope"),
    ],
)
def test_bad_input(options, cause):
    with pytest.raises(InputError, match=cause):
        shrink(**{"values": VALUES, "threshold": 1, **options})
