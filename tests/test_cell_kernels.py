"""The kernels for cells and neighbours, against plain array code."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from sparsenb.kernels.cells import CELL, cell_means
from sparsenb.kernels.cpu import ops
from sparsenb.kernels.formulas.variance_map import AS_MODELLED, EDGE, GENTLE, SEAM
from tests.scenes import rng

quick = settings(max_examples=30, derandomize=True, deadline=None)
shapes = st.tuples(st.integers(1, 2), st.integers(1, 40), st.integers(1, 40))
LIMITS = tuple(np.float32([0.1, 2, 0.5, 1.5, -1, 1]))


def normal(shape):
    return np.float32(rng().normal(size=shape))


def squares(values, radius):
    """Each value's mirrored surroundings, along a new last axis."""
    padded, side = np.pad(values, [(0, 0), (radius, radius), (radius, radius)], "reflect"), 2 * radius + 1
    return np.lib.stride_tricks.sliding_window_view(padded, (side, side), (1, 2)).reshape(*values.shape, -1)


@quick
@given(shapes, st.sampled_from([1, 2]))
def test_a_blur(shape, middle):
    values, weights = normal(shape), np.outer([1, middle, 1], [1, middle, 1]).ravel()
    assert_allclose(ops.blur(values, middle), squares(values, 1) @ weights / weights.sum(), atol=1e-6)


@quick
@given(shapes)
def test_cells_are_held_to_an_energy(shape):
    values = normal(shape)
    factors = np.minimum(0.9 / cell_means(values * values, np, "constant"), 1)
    expected = values * factors.repeat(CELL, 1).repeat(CELL, 2)[:, : shape[1], : shape[2]]
    ops.hold_energy(values, 0.9)
    assert_allclose(values, expected, atol=1e-5)


@quick
@given(shapes)
def test_the_median_of_medians(shape):
    cells = normal(shape)
    expected = np.median(np.median(squares(cells, 2).reshape(*shape, 5, 5), -1), -1)
    assert_array_equal(ops.median_nearby(cells), expected)


def test_cells_are_judged_within_their_limits():
    shown, means = np.float32([[[0.01, 0.3, 1, 1.6, 9, 9]]]), np.float32([[[0, 0, 0, 0, 0, 5]]])
    variance, rise = ops.judge_cells(shown, means, LIMITS)
    assert_allclose(variance.ravel(), [0.1, 0.345, 1, 1, 1, 1], rtol=1e-5)
    assert_allclose(rise.ravel(), [0, 0, 0, 0.4, 1, 9.35], rtol=1e-5)
    assert ops.judge_cells(shown[..., :3], means[..., :3], LIMITS)[1] is None
    assert ops.judge_cells(shown[..., 2:3], means[..., 2:3], LIMITS) == (None, None)


@quick
@given(shapes)
def test_the_maps_of_cells(shape):
    variance = np.float32(rng().choice([0.01, 0.2, 1, 2], shape, p=[0.03, 0.03, 0.9, 0.04]))
    means = 20 * normal(shape)
    medians = ndimage.median_filter(means, (1, 3, 3))
    deviations = squares(means, 2) - medians[..., None]
    background = medians + np.where(abs(deviations) < 30 * variance[..., None] ** 0.5, deviations, 0).mean(-1)
    least, most = squares(variance, 1).min(-1), squares(variance, 1).max(-1)
    is_edge = (most > 16 * least) & (np.ptp(squares(background, 1), -1) > 6 * most**0.5)
    kinds = np.select(
        [is_edge, most > 3 * least, (least != 1) | (most != 1)], [EDGE, SEAM, GENTLE], AS_MODELLED
    )
    lift = background * (1 / np.maximum(variance, 1) - 1)

    maps, terrain = ops.map_cells(variance, means, medians)
    assert_allclose(maps, np.stack([variance, background, lift, least, most], 1), atol=1e-4)
    assert_array_equal(terrain, kinds)
