"""The repair of hot pixels, against a loop over every pixel."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from sparsenb.noise.hot_pixels import repair_hot_pixels
from tests.scenes import rng

LINES = np.array([(0, 1), (1, 0), (1, 1), (1, -1)])


def plainly_repaired(plane, missing):
    result, wide, holes = plane.copy(), np.pad(plane, 2, "reflect"), np.pad(missing, 2, "reflect")
    for place in np.argwhere(~missing):
        inner, outer = (tuple((place + 2 + steps * np.array([LINES, -LINES])).T) for steps in (1, 2))
        near, far = wide[inner].mean(1), wide[outer].mean(1)
        is_hot = (plane[*place] - near - 1.2 * np.maximum(near - far - 2, 0) > 6).all()
        if is_hot and not holes[inner].all():
            result[*place] = np.median(wide[inner][~holes[inner]])
    return result


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.tuples(st.integers(1, 2), st.integers(1, 12), st.integers(1, 12)), st.sampled_from([0, 0.2, 0.8]))
def test_spikes_take_their_known_neighbours_median(shape, share_missing):
    pixels = np.float32(rng().normal(size=shape) + rng(1).choice([0, 0, 0, 0, 0, 9, 40], shape))
    missing = rng(2).random(shape) < share_missing
    repaired = repair_hot_pixels(pixels, pixels, missing if share_missing else None, np)
    assert_array_equal(pixels if repaired is None else repaired, list(map(plainly_repaired, pixels, missing)))
