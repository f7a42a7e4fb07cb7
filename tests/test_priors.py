import dask.array as da
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from sparsenb import InputError, excess_kurtosis, fit_prior
from sparsenb.dictionaries import dct
from sparsenb.learn import Prior


def draw(p, size=200_000, alpha=0.2):
    return stats.gennorm.rvs(p, scale=1 / alpha, size=size, random_state=0)


@pytest.mark.parametrize("p", [0.5, 1, 2, 4])
def test_the_fit_recovers_the_prior(p):
    prior = fit_prior(draw(p))
    assert (prior.alpha, prior.p) == pytest.approx((0.2, p), rel=0.03)
    assert 2 * integrate.quad(prior.density, 0, np.inf)[0] == pytest.approx(1)


def test_the_fit_is_the_maximum_of_the_likelihood():
    values = draw(0.7, 3000)
    p, _, scale = stats.gennorm.fit(values, 1, floc=0)
    prior = fit_prior(values)
    assert (prior.alpha, prior.p) == pytest.approx((1 / scale, p), rel=1e-3)


@given(chunks=st.tuples(st.integers(10, 40), st.integers(10, 50)), dtype=st.sampled_from(["f4", ">f8", "i2"]))
def test_any_chunking_gives_the_same_answer(chunks, dtype):
    values = draw(1, (40, 50)).astype(dtype)
    lazy = xr.DataArray(da.from_array(values, chunks))
    assert fit_prior(lazy) == fit_prior(values)
    assert excess_kurtosis(lazy) == pytest.approx(stats.kurtosis(values.astype(float), axis=None))


def test_kurtosis_streams_under_an_offset_and_skips_missing_values():
    values = draw(0.8, 400_000) + np.linspace(0, 50, 400_000)
    expected = stats.kurtosis(values)
    assert excess_kurtosis(np.append(values + 1e9, [np.nan, np.inf])) == pytest.approx(expected, rel=1e-5)
    assert excess_kurtosis(np.ma.masked_equal(np.append(values, 1e6), 1e6)) == pytest.approx(expected)


@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_units_only_scale_alpha(scale):
    values = draw(1, 5000)
    plain, scaled = fit_prior(values), fit_prior(values * scale)
    assert (scaled.alpha * scale, scaled.p) == pytest.approx((plain.alpha, plain.p), rel=1e-3)
    assert excess_kurtosis(values * scale) == pytest.approx(excess_kurtosis(values))


def test_rounded_values_with_many_zeros_still_fit():
    assert fit_prior(np.round(draw(1))).p == pytest.approx(1, rel=0.05)


def test_a_dictionary_gives_the_statistics_of_its_coefficients():
    codes = draw(0.6, (3000, 16))
    codes[:, 0] += 500
    signals, atoms = da.from_array(dct(4).synthesis(codes), (700, 5)), 3 * dct(4).atoms
    assert excess_kurtosis(signals, dictionary=atoms) == pytest.approx(excess_kurtosis(codes[:, 1:]))
    assert fit_prior(signals, dictionary=atoms).p == pytest.approx(0.6, rel=0.03)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: excess_kurtosis(np.full(99, 0.1)), "different values"),
        (lambda: excess_kurtosis([]), "different values"),
        (lambda: fit_prior(np.zeros(9)), "not zero"),
        (lambda: fit_prior(3.0), "not zero"),
        (lambda: fit_prior(["a"]), "real numbers"),
        (lambda: fit_prior(np.ones((9, 64)), dictionary=dct(4)), r"shape \(k, 64\)"),
        (lambda: Prior(0, 1), "positive"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(InputError, match=cause):
        call()
