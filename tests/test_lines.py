"""Offsets of rows and columns go, and what the scene has along its axes stays."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparsenb import denoise, estimate_noise
from sparsenb.geometry import tiling
from sparsenb.kernels.cpu import ops
from sparsenb.patterns.correction import Slab
from sparsenb.patterns.lines.measuring import Lines
from sparsenb.patterns.lines.removal import LineRemoval
from tests.scenes import cells, decibels_worse, noisy, rng

SIGMA = 10


def offsets(shape, axis, sigma, seed=1):
    """One for each index of `axis`."""
    return sigma * rng(seed).normal(
        size=[side if at == axis % len(shape) else 1 for at, side in enumerate(shape)]
    )


@pytest.fixture(scope="module")
def awkward():
    """With all that the correction treats apart: fringes, a road, gains, holes and clipped places."""
    shape, x = (2, 430, 450), np.arange(450)
    image = (
        noisy(100 * cells(shape), SIGMA)
        + offsets(shape, 1, 7)
        + offsets(shape, 2, 9, 2) * rng(3).uniform(0, 2, (430, 1)).round()
    )
    image += 25 * np.sin(x) * (x > 150) + 40 * (x % 97 < 3)
    image[:, 100:130, 200:260], image[:, 300:340, 120:170] = 400, 0
    missing = rng(4).random(shape) < 0.05
    missing[:, 200:250, 180:270] = missing[..., 333] = True
    image[missing] = np.nan
    removal = LineRemoval((Lines("row_offsets", 7), Lines("column_gains", 0.1, (0.3,))), 50, 400)
    return image, missing, removal, removal.corrected(Slab(image, missing, tiling.whole(shape), ops))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 1), st.integers(0, 53), st.integers(0, 56), st.integers(1, 6))
def test_any_window_gets_the_bits_of_the_whole(awkward, plane, row, column, side):
    image, missing, removal, whole = awkward
    core = np.s_[plane : plane + 1, 8 * row : 8 * (row + side), 8 * column : 8 * (column + side)]
    core = tiling.grow(core, (0, 0, 0), (1, 1, 1), image.shape)
    read = tiling.grow(core, (0, *removal.reach), (1, 1, 1), image.shape)
    part = removal.corrected(Slab(image[read], missing[read], read, ops))
    np.testing.assert_array_equal(part[tiling.within(core, read)], whole[core])
