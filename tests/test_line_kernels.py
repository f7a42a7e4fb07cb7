"""The kernels that remove line offsets, against plain NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

from sparsenb.kernels.cpu import ops
from sparsenb.kernels.formulas.lines import MARGIN, SCALES, TINY
from sparsenb.patterns.lines.strips import strips_of
from tests.scenes import rng

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
quickly = settings(max_examples=20, deadline=None, derandomize=True)
shapes = st.tuples(st.integers(1, 2), st.integers(1, 250), st.integers(1, 70))


def awkward(shape):
    """With offsets in only some rows, holes, and a clipped place."""
    offsets = 3 * rng(1).normal(size=shape[2]) * (np.arange(shape[1]) < 150)[:, None]
    pixels = np.float32(rng().normal(size=shape) + offsets)
    pixels[rng(2).random(shape) < 0.1] = pixels[:, 16:40, 5:30] = np.nan
    pixels[:, 48:70, 10:20] = 5
    return pixels


def box_sums(values, width):
    padded = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(width // 2, width // 2 - 1)])
    return sliding_window_view(padded, width, -1).sum(-1)


def plain_details(values, noise):
    """As (scales, 2, planes, strips, X)."""
    margins, details = [(0, 0), (0, 0), (64, 64)], []
    values, noise = np.pad(values, margins), np.pad(noise, margins, constant_values=np.inf)
    for gap in 2 ** np.arange(SCALES):
        (left, left_noise), (right, right_noise) = (
            np.roll([values, noise], shift, -1) for shift in (gap // 2, gap // 2 - gap)
        )
        of_both = (left_noise + right_noise) / 4
        both = of_both < np.inf
        details.append([(right - left) / 2 * both, of_both])
        values, noise = (
            (left + right) / (1 + both),
            np.where(both, of_both, np.minimum(left_noise, right_noise)),
        )
    return np.array(details, float)[..., 64:-64]


@quickly
@given(shapes)
def test_strips_have_their_mean_and_the_noise_of_their_grain(shape):
    pixels = awkward(shape)
    rows = np.pad(pixels / 2, [(0, 0), (0, -shape[1] % 8), (0, 0)], constant_values=np.nan)
    rows = rows.reshape(shape[0], -1, 8, shape[2])
    means, steps = np.nanmean(rows, 2), rows[:, :, 1::2] - rows[:, :, ::2]
    grain = np.diff(steps, prepend=np.nan)
    variance = (box_sums(np.nansum(grain**2, 2), 16) / 4 + 1) / (box_sums(np.isfinite(grain).sum(2), 16) + 1)
    stuck = np.diff(np.where((steps == 0).all(2), means, np.nan), prepend=np.nan, append=np.nan) == 0
    shows = np.isfinite(means) & ~stuck[..., 1:] & ~stuck[..., :-1]

    found = strips_of(pixels, 0.5, ops)
    assert_allclose(found.values, np.where(shows, means, 0), atol=1e-5)
    assert_allclose(found.noise, np.where(shows, variance / np.isfinite(rows).sum(2), np.inf), rtol=1e-4)


@quickly
@given(shapes, st.integers(0, 3))
def test_runs_favour_the_strips_that_stray_least(shape, phase):
    strips = strips_of(awkward(shape), 1, ops)
    (planes, count, width), runs = strips.values.shape, (phase + strips.values.shape[1] - 1) // 4 + 2
    means, precision = np.zeros((2, SCALES, planes, runs, width + 2 * MARGIN), np.float32)
    precision += TINY
    ops.run_means(ops.haar_details(*(each.reshape(-1, width) for each in strips)), phase, means, precision)

    details = plain_details(*strips)
    for run in range(runs):
        members, scene = abs(np.arange(count) + 0.5 - (4 * run - phase)) < 12, 0
        for scale, (values, noise) in enumerate(details[..., members, :]):
            expected, box = noise + scene, max(2**scale, 8)
            rough = (values / expected).sum(1) / ((1 / expected).sum(1) + TINY)
            scene = np.maximum(box_sums((values - rough[:, None]) ** 2, box) / box - 1.5 * noise, 0)
            weights = 1 / (expected + scene)
            total = weights.sum(1) + TINY
            assert_allclose(precision[scale, :, run, MARGIN:-MARGIN], total, rtol=1e-3)
            assert_allclose(
                means[scale, :, run, MARGIN:-MARGIN], (weights * values).sum(1) / total, atol=1e-4
            )
    assert not means[..., -MARGIN:].any() and (precision[..., -MARGIN:] == TINY).all()


@quickly
@given(shapes, st.integers(0, 3))
def test_a_strip_gets_as_much_of_its_runs_offsets_as_it_shows(shape, phase):
    strips = strips_of(awkward(shape), 1, ops)
    (planes, count, width), (finest, noise) = strips.values.shape, plain_details(*strips)[0]
    run, place = np.divmod(np.arange(count) + phase, 4)
    profiles = np.float32(3 * rng(1).normal(size=width) + rng(3).normal(0, 0.2, (planes, run[-1] + 2, width)))
    steps = np.diff(profiles, append=np.float32(0)) / 2
    details = ops.haar_details(*(each.reshape(-1, width) for each in strips))

    share = np.array([0, 0.25, 0.75, 1])[place, None]
    offsets, expected = (each[:, run] * (1 - share) + each[:, run + 1] * share for each in (profiles, steps))
    expected *= noise < np.inf
    left_over = finest - expected
    power, agreement, energy = box_sums(np.array([expected**2, expected * left_over, left_over**2]), 32)
    explained = agreement**2 / (power + TINY)
    sureness = np.maximum(1 - 4.5**2 / 32 * np.maximum(energy - explained, 0) / (explained + TINY), 0)
    offsets *= (1 + sureness * agreement / (power + TINY)).clip(0, 4) * (strips.noise < np.inf)
    assert_allclose(ops.strip_offsets(profiles, steps, phase, details, strips.noise), offsets, atol=1e-3)


def details_of(profiles):
    """Of (runs, X) profiles, which are 0 beyond their ends."""
    wide = np.pad(profiles, [(0, 0), (64, 64)])[None]
    return plain_details(wide, np.ones_like(wide))[:, 0, 0, :, 64:-64]


@pytest.mark.parametrize("width", [1, 37, 100])
def test_the_haar_details_hold_all_but_a_tent_shaped_mean(width):
    profile = np.pad(rng().normal(size=width), 64)
    coarse = np.convolve(profile, np.bartlett(65) / 32, "same")
    found = ops.haar_profile(np.ascontiguousarray(details_of(profile[None])[:5], np.float32))
    assert_allclose(found[0], profile - coarse, atol=1e-5)


@quickly
@given(st.integers(1, 3), st.integers(1, 70))
def test_details_shrink_where_they_are_loud_unsure_or_the_scenes(runs, width):
    means, precision = np.float32(rng().lognormal(size=(2, SCALES, runs, width + 2 * MARGIN)))
    profiles = np.float32(rng(1).normal(0, 2, (3, *means.shape[1:])))
    found = ops.shrink_details(means, precision, *profiles)

    fringes, edges, roads = (details_of(each) * (np.arange(SCALES) < 4)[:, None, None] for each in profiles)
    for scale, detail in enumerate(means - fringes):
        power, box, doubt = 0.5 ** (scale + 1), min(2 ** (scale + 1), 32), 2 ** (scale / 4) / precision[scale]
        doubt += np.maximum(box_sums(detail**2, box) / box - 8 * (power + doubt), 0)
        doubt += 4 * (roads[scale] ** 2 + np.maximum(edges[scale] ** 2 - 0.25, 0))
        expected = (detail * power / (power + doubt))[:, MARGIN:-MARGIN]
        assert_allclose(found[scale], np.pad(expected, [(0, 0), (MARGIN, MARGIN)]), atol=1e-5)


@quickly
@given(st.integers(1, 3), st.integers(25, 300), st.sampled_from([3, 9, 25]))
def test_the_running_median(count, width, side):
    values = np.float32(rng().normal(size=(count, width)).round(1))
    assert_array_equal(ops.running_median(values, side), np.median(sliding_window_view(values, side, 1), -1))
