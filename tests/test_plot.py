import dask.array as da
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from sparsenb import Dictionary, InputError, NoiseModel, plot
from sparsenb.dictionaries import dct

pyplot = pytest.importorskip("matplotlib.pyplot")

NOISE = np.random.default_rng(0).normal(size=(60, 80))


@pytest.fixture(autouse=True)
def no_windows():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


def test_a_comparison_shares_its_grey_scale_and_blanks_nodata():
    noisy = (100 + 9 * NOISE).astype("u2")
    noisy[:9] = 0
    labelled = xr.DataArray(da.from_array(noisy), attrs={"_FillValue": 0})
    before, after, removed = (ax.images[0] for ax in plot.comparison(labelled, np.full_like(noisy, 100)))
    assert before.get_clim() == after.get_clim()
    assert_array_equal(removed.get_array().mask, noisy == 0)
    assert_array_equal(removed.get_array()[9:], noisy[9:] - 100.0)


def test_the_noise_curve_and_spectrum():
    model = NoiseModel.camera(gain=[2, 4], correlation=[[1, 0.3], [0.3, 0.09]])
    curve, spectrum = plot.noise(model, signal_range=(0, 100))
    signal, sigma = curve.lines[1].get_data()
    power = spectrum.lines[0].get_ydata()
    assert_allclose(sigma**2, 4 * signal, atol=1e-9)
    assert power[0] == pytest.approx(1.6**2)
    assert (np.diff(power) < 0).all()


@pytest.mark.parametrize(
    ("shape", "mosaic"), [((5, 4, 4), (9, 14)), ((4, 2, 3, 3), (7, 13)), ((3, 7), (5, 7))]
)
def test_every_value_of_every_atom_is_drawn(shape, mosaic):
    ax = plot.atoms(Dictionary(np.resize(NOISE, shape), name="$^$"))
    ax.figure.canvas.draw()
    assert (ax.images[0].get_array().shape, ax.images[0].get_array().count()) == (mosaic, np.prod(shape))


def test_the_fitted_prior_follows_the_histogram():
    signals = dct(4).synthesis(np.random.default_rng(0).laplace(size=(20_000, 16)))
    ax = plot.coefficients(signals, dictionary=dct(4))
    assert_allclose(ax.lines[0].get_ydata()[40:80], ax.patches[0].get_data().values[40:80], rtol=0.15)


@pytest.mark.parametrize("images", [(NOISE[None],) * 2, (da.ones((10**5, 10**5)),) * 2, (NOISE, NOISE.T)])
def test_a_comparison_needs_two_planes_of_one_shape(images):
    with pytest.raises(InputError, match="shape"):
        plot.comparison(*images)
