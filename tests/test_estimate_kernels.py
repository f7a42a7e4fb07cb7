"""The kernels and shortcuts of the noise estimate, against plain references."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from scipy import fft, stats

from sparsenb.kernels.cpu import blocks, statistics
from sparsenb.kernels.cpu.curve_fit import fit_shapes
from sparsenb.noise.estimate import band, colour, networks
from sparsenb.noise.estimate.blocks import blocks_of, group_means
from sparsenb.noise.estimate.measure import measure
from sparsenb.noise.estimate.sample import Sample
from sparsenb.support.quantiles import median, quantile
from sparsenb.support.weights import read_weights
from tests.scenes import cells, noisy, rng

quick = settings(max_examples=15, deadline=None, derandomize=True)


def floats(*shape, seed=0):
    return rng(seed).normal(size=shape).astype(np.float32)


def sample_of(pixels):
    return Sample(pixels[None], None, np.zeros((1, 2), int))


@quick
@given(st.integers(1, 3), st.integers(8, 30), st.integers(8, 30), st.integers(1, 8))
def test_blocks_have_their_levels_and_details(count, height, width, stride):
    planes = 3 + floats(count, height, width) ** 2
    starts = blocks.block_starts(planes.shape, stride).ravel()
    pixels = sliding_window_view(planes.astype(float), (8, 8), (1, 2))[:, ::stride, ::stride].reshape(
        -1, 8, 8
    )
    flat, centres = pixels.reshape(-1, 64), pixels[:, 2:6, 2:6]
    levels = flat.mean(1), centres.mean((1, 2)), flat.min(1), flat.max(1)
    assert_allclose(blocks.levels_of(planes, starts), levels, rtol=1e-6)

    mean, places = flat.mean(1)[:, None, None], rng().permutation(len(starts))
    expected = blocks.Details(
        fft.dctn(pixels - mean, axes=(1, 2), norm="ortho").reshape(-1, 64) ** 2,
        fft.dctn(centres - mean, axes=(1, 2), norm="ortho").reshape(-1, 16) ** 2,
        (blocks.POLYNOMIALS @ pixels @ blocks.POLYNOMIALS.T).reshape(-1, 16) ** 2,
        flat.var(1),
        stats.skew(flat, 1),
        (stats.zscore(flat, 1) ** 2).max(1) / 64,
    )
    for found, wanted in zip(blocks.details_of(planes, starts, places), expected, strict=True):
        assert_allclose(found[places], wanted, rtol=1e-4, atol=1e-5)


def test_cells_have_their_shapes():
    pixels = np.exp(floats(20, 8, 8))
    scores = stats.zscore(pixels.astype(float), (1, 2))
    here, above, below = scores[:, 1:-1, 1:-1], scores[:, :-2, 1:-1], scores[:, 2:, 1:-1]
    left, right = scores[:, 1:-1, :-2], scores[:, 1:-1, 2:]
    peaks, level = here - (above + below + left + right) / 4, (here + above + below + left + right) / 5
    peaks /= np.sqrt((peaks**2).mean((1, 2), keepdims=True))
    level -= level.mean((1, 2), keepdims=True)
    slopes = (above - below) ** 2 + (left - right) ** 2
    slopes /= slopes.mean((1, 2), keepdims=True)
    expected = [each.mean((1, 2)) for each in (peaks**3, level * slopes, level * peaks**2, scores**4)]
    found = blocks.shapes_of(pixels, pixels.mean((1, 2)), pixels.std((1, 2)))
    assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


@quick
@given(st.integers(1, 7), st.integers(1, 30), st.sampled_from([16, 64, 96]))
def test_products(few, many, size):
    weights, rows = floats(few, size), floats(many, size, seed=1)
    assert_allclose(statistics.weighed(weights, rows), weights @ rows.T, atol=1e-4)
    left = floats(few, many)
    assert_allclose(statistics.product(left, rows), left @ rows, atol=1e-4)


def test_ranking_is_stable_for_any_float():
    values = np.float32([0.0, -0.0, 1e-45, -1e-45, np.inf, -np.inf, 3e38, -3e38, 1, -1, 2.5])
    ranks = rng().choice(values, 500)
    assert_array_equal(statistics.ranked(ranks), ranks.argsort(kind="stable"))


@quick
@given(st.lists(st.integers(4, 60), min_size=1, max_size=20))
def test_groups_are_averaged_in_order_of_rank(sizes):
    edges, shares = np.cumsum([0, *sizes]), (0.06, 0.2, 0.9)
    values, ranks = floats(16, edges[-1]), floats(edges[-1], seed=1).round(1)
    expected = []
    for run in np.split(np.arange(edges[-1]), edges[1:-1]):
        cuts = [at + 1 + int(share * (len(run) - 4)) for at, share in enumerate(shares)]
        parts = np.split(run[ranks[run].argsort(kind="stable")], cuts)
        expected.append([values[:, part].mean(1) for part in parts])
    assert_allclose(group_means(values, ranks, shares, edges), np.moveaxis(expected, 2, 0), atol=1e-6)

    order, cuts = statistics.ranked(ranks, edges), statistics.cuts_of(edges, shares)
    spectra = statistics.part_spectra(values.T.copy(), ranks, order, cuts)
    assert_allclose(spectra.T, statistics.part_means(values * ranks, order, cuts), atol=1e-5)


def test_sums_by_label():
    values, labels = floats(3, 200), 2 * rng().integers(9, size=200)
    expected = [np.bincount(labels, row, 20) for row in values]
    assert_allclose(statistics.label_sums(values, labels, 20), expected, atol=1e-5)


@pytest.mark.parametrize("count", [1, 2, 7, 10])
def test_quantiles_are_numpys(count):
    values = rng().normal(size=(2, 3, count))
    assert_allclose(median(values), np.median(values, -1))
    for share in (0, 0.15, 0.5, 1):
        assert quantile(values[0, 0], share) == pytest.approx(np.quantile(values[0, 0], share))


@quick
@given(st.integers(1, 8), st.integers(0, 99))
def test_a_curve_is_fitted_by_reweighted_least_squares(count, seed):
    signal, draw = np.linspace(0, 1, 20), rng(seed)
    variance, error = np.exp(3 * signal + 0.4 * draw.standard_t(3, 20)), draw.uniform(0.01, 0.6, 20)
    most = variance * draw.choice([1.1, 2, np.inf], 20)
    shapes = np.array([np.interp(signal, np.linspace(0, 1, count), one) for one in np.eye(count)])

    wide = np.hypot(error, 0.04) * (1 + (2 * error) ** 4)
    fitted, weight = variance, wide**-2
    least = [variance[shape > 0].min() / shape.max() / 20 for shape in shapes]
    for _ in range(10):
        scale = weight**0.5 / fitted
        factors = np.maximum(np.linalg.lstsq((shapes * scale).T, variance * scale)[0], least)
        fitted = factors @ shapes
        residual = np.log(variance / fitted) / wide
        freedom, excess = np.where(residual > 0, 2, 12), np.log(np.maximum(fitted / most, 1)) / 0.12
        weight = 1 / (1 + residual**2 / freedom) / wide**2 + excess**2 / ((residual * wide) ** 2 + 1e-9)
    misfit = (freedom * np.log1p(residual**2 / freedom) + excess**2).sum()
    assert_allclose(np.hstack(fit_shapes(shapes, variance, error, most)), [*factors, misfit], rtol=1e-6)


@pytest.mark.parametrize("name", ["colour", "variance", "regions"])
def test_networks_compute_what_was_trained(name):
    arrays = read_weights(networks.PATH)

    def layer(index, values):  # of all fits at once
        return (
            values @ arrays[f"{name}/{index}/weight"].swapaxes(1, 2) + arrays[f"{name}/{index}/bias"][:, None]
        )

    def silu(values):
        return values / (1 + np.exp(-values))

    fits, _, count = arrays[f"{name}/0/weight"].shape
    features = rng().normal(size=(7, count))
    hidden = silu(layer(0, features))
    if name == "variance":
        hidden = np.dstack(np.broadcast_arrays(hidden, hidden.mean(1)[:, None], hidden.max(1)[:, None]))
    expected = layer(2, np.dstack([silu(layer(1, hidden)), [features] * fits])).mean(0)
    assert_allclose(networks.judge(name, features), expected, atol=1e-4)


def test_fits_that_disagree_on_a_spectrum_give_its_mean(monkeypatch):
    """A mean of their logarithms would favour what both have: here, a faint white floor."""
    spectra = colour.spectra_of(blocks_of(sample_of(rng().normal(size=(64, 64)))), radar=False)
    log_power = np.zeros((2, 2, 9, 9))  # fits, turns and knots
    log_power[0, :, 1, 1], log_power[1, :, 2, 2] = 12, 15

    def correlation(fits):
        monkeypatch.setattr(colour, "opinions", lambda *_: fits.reshape(len(fits), 2, -1))
        return np.array(colour.estimate_correlation(spectra))

    each = [correlation(log_power[[index]]) for index in range(2)]
    assert_allclose(correlation(log_power), np.mean(each, 0), atol=2e-4)


@pytest.mark.parametrize("side", [40, 500])  # blocks that overlap, and blocks that do not
def test_white_noise_swells_by_its_variance_on_any_slope(side):
    slope = np.add.outer(np.arange(side), 2 * np.arange(side))
    planes = slope + 3 * rng().normal(size=(1 if side > 100 else 4, side, side))
    found = blocks_of(Sample(planes, None, np.zeros((len(planes), 2), int)))
    assert found.swell.mean() * found.unit**2 == pytest.approx(9, rel=0.25)


@pytest.mark.parametrize("dtype", ["u1", ">u2", "i4", "f2", "f4"])
def test_blocks_follow_the_values_and_not_their_storage(dtype):
    counts = rng().poisson(100 * cells((70, 90)))
    plain, stored = (blocks_of(sample_of(each)) for each in (1.0 * counts, counts.astype(dtype, order="F")))
    assert_array_equal(stored.mean, plain.mean)
    assert_array_equal(stored.details.energy, plain.details.energy)


def test_the_next_plane_is_not_looked_at_if_white_noise_is_plain(monkeypatch):
    first, second = (sample_of(noisy(cells(), 0.1, seed)) for seed in (0, 1))
    monkeypatch.delattr(band, "against_next_plane")
    (noise,) = band.estimate_bands([band.Band(first, [second])], None)
    assert noise.sigma == pytest.approx(0.1, rel=0.03)


def test_a_residue_with_no_detail_still_gives_an_estimate():
    sample = sample_of(np.random.default_rng(0).normal(size=(64, 64)))
    blocks = blocks_of(replace(sample, residue=np.zeros_like(sample.pixels)))
    assert measure(blocks).noise.sigma < 1e-6
