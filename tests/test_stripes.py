"""`stripes=`: shadows and curtains go, scenes stay, and chunks leave no trace."""

from functools import cache, partial

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from harness.shadows import KINDS, cast
from sparsenb import denoise
from sparsenb.engine import shared_stripes
from sparsenb.engine.job import Job
from sparsenb.engine.notes import notes_on
from sparsenb.engine.pattern import pattern_tile, removed_patterns
from sparsenb.engine.planning import make_plan
from sparsenb.engine.settings import Settings
from sparsenb.engine.tile import denoise_tile
from sparsenb.geometry import tiling
from sparsenb.kernels.cpu import ops
from sparsenb.patterns.correction import Slab
from sparsenb.patterns.stripes import network
from sparsenb.patterns.stripes.evidence import FEATURES
from sparsenb.patterns.stripes.removal import MOST_TILT, Stripes
from sparsenb.support.weights import read_weights
from tests.scenes import cells, decibels_worse, noisy, rms, rng

fast = partial(denoise, method="fast")
SHAPE = 384, 256


@cache
def light(shape=SHAPE):
    return 30 + 400 * cells(shape)


@cache
def shadowed(kind="cast", shape=SHAPE):
    return noisy(rng(1).poisson(light(shape) * KINDS[kind](shape, rng(2))), 2)


def plan_for(image, **options):
    job = Job.create(image.shape, image.dtype, Settings.of(**{"method": "fast", "stripes": "Y"} | options))
    return make_plan(job, image.__getitem__)


@pytest.mark.parametrize("kind", KINDS)
def test_shadows_and_curtains_go(kind):
    image = shadowed(kind)
    assert decibels_worse(fast(image, stripes="Y"), fast(image), light()) < (
        -2 if kind in ("curtains", "diffracted") else -3
    )


def test_they_may_run_along_either_axis():
    image = shadowed("tilted")
    assert rms(fast(image.T, stripes="X").T - light()) == pytest.approx(
        rms(fast(image, stripes="Y") - light()), 0.05
    )


def test_an_image_with_no_stripes_hardly_changes():
    image = noisy(rng(1).poisson(light()), 2)
    result = fast(image, stripes="Y")
    assert decibels_worse(result, fast(image), light()) < 0.2
    assert result.mean() == pytest.approx(image.mean(), 0.005)


@pytest.mark.parametrize("degrees", [-3, 0, 1])
def test_the_tilt_is_measured(degrees):
    plan = plan_for(noisy(light() * cast(SHAPE, rng(), degrees), 5))
    assert np.degrees(np.arctan(plan.bands[0].stripes.tilt)) == pytest.approx(degrees, abs=0.15)


@pytest.mark.parametrize(("unit", "offset"), [(1e-20, 0), (1e20, 0), (2, 1000), (1, -5000), (1, 1e9)])
def test_units_and_a_cameras_offset_do_not_matter(unit, offset):
    result = (fast(shadowed() * unit + offset, stripes="Y") - offset) / unit
    assert decibels_worse(result, fast(shadowed(), stripes="Y"), light()) < 1


def test_an_image_with_no_noise_is_corrected_too():
    image = light() * cast(SHAPE, rng(2))
    assert decibels_worse(denoise(image, stripes="Y", sigma=0), image, light()) < -4


def test_missing_and_saturated_pixels_stay_and_spread_nothing():
    image = shadowed().copy()
    image[100:140, 50:90], image[:, 200], image[300, 10] = np.nan, np.nan, np.inf
    image[200:230, 120:150] = 600
    plan = plan_for(image)
    assert not pattern_tile(plan, image.__getitem__, np.s_[200:230, 120:150]).any()
    result, plain = fast(image, stripes="Y"), np.isfinite(image) & (image != 600)
    np.testing.assert_array_equal(np.isfinite(result), np.isfinite(image))
    assert rms((result - light())[plain]) < 1.25 * rms((fast(shadowed(), stripes="Y") - light())[plain])


@pytest.mark.parametrize("shape", [(1, 40), (40, 1), (2, 5), (9, 17)])
@pytest.mark.parametrize("axis", "YX")
def test_tiny_and_flat_images_work(shape, axis):
    assert np.isfinite(fast(noisy(np.zeros(shape), 1), stripes=axis)).all()
    np.testing.assert_array_equal(fast(np.full(shape, 7), stripes=axis), 7)


@pytest.mark.parametrize("axes", ["ZYX", "TYX", "CYX", "SYX"])
def test_each_plane_has_its_own_shadows(axes):
    scene = light((256, 96))
    image = noisy(np.array([scene * cast(scene.shape, rng(seed)) for seed in range(4)]), 8)
    result = fast(image, axes=axes, stripes="Y")
    assert decibels_worse(result, fast(image, axes=axes), scene) < -3
    np.testing.assert_array_equal(fast(da.from_array(image, (1, 100, 37)), axes=axes, stripes="Y"), result)


def test_notes_and_the_pattern_show_them():
    image = shadowed("tilted")
    plan = plan_for(image)
    assert removed_patterns(plan) == {"stripes": [0]}
    assert any("Stripes along Y, 1." in note for note in notes_on(plan))
    taken = pattern_tile(plan, image.__getitem__, tiling.whole(SHAPE))
    assert rms(image - taken - light()) < 0.8 * rms(image - light())


def test_their_reach_counts_only_when_asked_for():
    halos = [Job.create((4096, 4096), "u2", Settings.of(stripes=axis)).halo for axis in (None, "Y", "X")]
    assert halos[0][0] < halos[1][1] == halos[2][0] < halos[1][0] == halos[2][1]


@pytest.mark.parametrize(("shape", "axis"), [((2100, 45), "Y"), ((1200, 70), "X")])
def test_any_window_on_any_threads_has_the_same_bits(shape, axis, monkeypatch):
    turned = axis == "X"
    image = shadowed("tilted", shape[::-1] if turned else shape).astype(np.float32)
    image = (image.T if turned else image).copy()
    image[600:630, 20:30] = np.nan
    plan, draws = plan_for(image, stripes=axis, hot_pixels=True), rng(3)
    whole = denoise_tile(plan, image.__getitem__, tiling.whole(shape))
    monkeypatch.setattr(shared_stripes, "_LONGEST", 400)
    monkeypatch.setattr(shared_stripes, "_WIDEST", 200)
    np.testing.assert_array_equal(
        denoise_tile(plan, image.__getitem__, tiling.whole(shape), threads=3), whole
    )
    for _ in range(4):
        starts = draws.integers(shape)
        core = tuple(map(slice, starts.tolist(), np.minimum(starts + 64, shape).tolist()))
        np.testing.assert_array_equal(denoise_tile(plan, image.__getitem__, core), whole[core])


@settings(max_examples=8, deadline=None)
@given(st.sampled_from([0, MOST_TILT, -MOST_TILT, 0.011]), st.integers(0, 140), st.integers(0, 50))
def test_nothing_beyond_the_reach_matters(tilt, row, column):
    image, stripes = shadowed("cast", (1133, 413))[None], Stripes("Y", tilt, 0.0, 5.0, None)

    def corrected(window):
        return stripes.corrected(Slab(image[window], None, window, ops))

    core = tiling.grow(
        np.s_[0:1, 8 * row : 8 * row + 1, 8 * column : 8 * column + 1], (0, 0, 0), (1, 8, 8), image.shape
    )
    read = tiling.grow(core, (0, *stripes.reach), (1, 1, 1), image.shape)
    np.testing.assert_array_equal(
        corrected(read)[tiling.within(core, read)], corrected(tiling.whole(image.shape))[core]
    )


def plain_level(depth, finer, known, weights):
    level, name = network.LEVELS[depth], f"levels.{depth}"
    tall, wide = level.fold

    def folded(values):
        return values.reshape(*values.shape[:-2], -1, tall, values.shape[-1] // wide, wide)

    def biased(part, values):
        return values + weights[f"{part}.bias"][:, None, None]

    def block(part, radius, values):
        gate = biased(f"{part}.gate", np.tensordot(weights[f"{part}.gate.weight"][..., 0, 0], values, 1))
        taken = values.clip(-network.LARGEST, network.LARGEST)
        if radius < 2:
            taken = taken * gate.clip(0, 1)
        else:
            shares = np.exp(gate.clip(-network.LARGEST, network.LARGEST)) * known
            sums = partial(ndimage.correlate1d, weights=np.ones(2 * radius + 1), axis=1, mode="constant")
            taken = sums(shares * taken) / (sums(shares) + 1)
        filtered = [
            sum(
                ndimage.correlate(each * known, taps, mode="constant")
                for each, taps in zip(taken, row, strict=True)
            )
            for row in weights[f"{part}.filter.weight"]
        ]
        return values + biased(f"{part}.filter", np.array(filtered))

    values = biased(
        f"{name}.fold", np.einsum("oiab,iyaxb->oyx", weights[f"{name}.fold.weight"], folded(finer * known))
    )
    known = folded(known).max((1, 3))
    for index, radius in enumerate(level.down):
        values = block(f"{name}.down.{index}", radius, values)
    if depth + 1 < len(network.LEVELS):
        values = values + plain_level(depth + 1, values, known, weights)
    for index, radius in enumerate(level.up):
        values = block(f"{name}.up.{index}", radius, values)
    unfolded = np.einsum("ioab,iyx->oyaxb", weights[f"{name}.unfold.weight"], values)
    return biased(f"{name}.unfold", unfolded.reshape(-1, *finer.shape[1:]))


def test_the_network_agrees_with_a_plain_one():
    evidence = rng().normal(size=(FEATURES, 24, 64)).astype(np.float32)
    evidence[-1] = np.pad(rng().random((19, 43)) < 0.9, [(0, 5), (0, 21)])
    expected = network.OUTPUT_UNIT * plain_level(0, evidence, evidence[-1], read_weights(network.PATH))[0]
    np.testing.assert_allclose(
        network.log_gains(evidence, ops) * evidence[-1], expected * evidence[-1], atol=1e-4
    )
