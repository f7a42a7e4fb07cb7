"""The GPU against the CPU, through the public API, on inputs small enough for the simulator."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sparsenb
from sparsenb import Global, Ista
from sparsenb.dictionaries import dct
from sparsenb.engine.spectral.residual import give_back_structure
from sparsenb.kernels import devices
from sparsenb.kernels.formulas.lines import MARGIN, SCALES
from sparsenb.kernels.formulas.motion import CLEAR, LOST
from sparsenb.patterns.lines.strips import strips_of
from tests.cuda.cases import ATOMS, CHEAP, SIGNALS, STEPS_AROUND_A_METHOD, moving, scene
from tests.test_band_structure import structured

pytestmark = pytest.mark.usefixtures("cupy")


def agree(image, atol=2e-4, **options):
    expected = sparsenb.denoise(image, **options)
    assert np.nanstd(expected - image) > 0.2
    assert_allclose(sparsenb.denoise(image, device="cuda", **options), expected, rtol=0, atol=atol)


@pytest.mark.parametrize(
    "options", [{}, {"kind": "nonnegative"}, {"kind": "firm"}, {"kind": "lp"}, {"kind": "lp", "p": 1.5}]
)
def test_shrink(options):
    values, thresholds = SIGNALS, np.arange(5)
    expected = sparsenb.shrink(values, thresholds, **options)
    assert_allclose(sparsenb.shrink(values, thresholds, device="cuda", **options), expected, rtol=1e-4)


def test_shrink_streams_host_arrays(monkeypatch):
    small = replace(devices.choose("cuda"), working_bytes=200)
    monkeypatch.setattr(devices, "_cuda", lambda: small)
    for threshold in (1, np.arange(5)):
        assert_array_equal(
            sparsenb.shrink(SIGNALS, threshold, device="cuda"), sparsenb.shrink(SIGNALS, threshold)
        )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"nonnegative": True, "initial": np.ones((5, 6))},
        {"solver": "fista"},
        {"solver": "ista", "nonnegative": True, "initial": np.ones((5, 6)), "max_steps": 3},
    ],
)
def test_sparse_encode(options):
    expected, theirs = sparsenb.sparse_encode(SIGNALS, ATOMS, penalty=1.5, report=True, **options)
    codes, ours = sparsenb.sparse_encode(SIGNALS, ATOMS, penalty=1.5, report=True, device="cuda", **options)
    assert_allclose(codes, expected, atol=0.02)
    assert_allclose(ours.objective, theirs.objective, rtol=1e-5)
    assert_array_equal(ours.converged, theirs.converged)


def test_a_dictionary_too_large_for_shared_memory(monkeypatch):
    from sparsenb.kernels.cuda import solvers

    signals = np.tile(SIGNALS, (2, 1))
    expected = sparsenb.sparse_encode(SIGNALS, ATOMS, penalty=4, device="cuda")
    monkeypatch.setattr(solvers, "_MOST_SHARED_FLOATS", 0)
    monkeypatch.setattr(solvers, "_MOST_OVERFLOWING_BLOCKS", 2)
    assert_array_equal(
        sparsenb.sparse_encode(signals, ATOMS, penalty=4, device="cuda"), np.tile(expected, (2, 1))
    )


@pytest.mark.parametrize(
    ("method", "shape"),
    [
        (Ista(patch=4, stride=3), (5, 6)),
        (Ista(dictionary=dct((2, 2, 3)), stride=2, solver="fista", p=0.5), (2, 2, 5)),
        (Ista(dictionary=np.tri(4), nonnegative=True, stride=2, steps=12), (3, 4)),
        (Global(patch=4, stride=4), (5, 6)),
        (Global(dictionary=dct(3), stride=3, solver="ista"), (3, 6)),
    ],
)
def test_lasso_estimators(method, shape):
    agree(scene(*shape), sigma=2, method=method, axes="ZYX"[-len(shape) :])


@pytest.mark.parametrize("preset", ["fast", "balanced", "best"])
def test_presets_on_a_plane(preset):
    agree(scene(3, 7) if preset == "best" else scene(5, 10), sigma=2, method=preset)


@pytest.mark.parametrize("preset", ["fast", "balanced", "best"])
def test_presets_on_a_stack(preset):
    agree(scene(3 if preset == "fast" else 2, 2, 4), sigma=2, method=preset, axes="ZYX")


def test_a_stack_deeper_than_the_rings(monkeypatch):
    monkeypatch.setattr("sparsenb.kernels.cuda.ops.SLAB_PIXELS", 1)
    agree(scene(8, 2, 2), sigma=2, method="fast", axes="ZYX")


def test_finding_and_following_motion(cupy):
    from sparsenb.kernels.cpu import ops as cpu
    from sparsenb.kernels.cuda import ops

    image = moving(3, 32, 30) / 2
    expected, found = np.zeros((3, 2, 2, 3), np.int16), cupy.zeros((3, 2, 2, 3), np.int16)
    cpu.find_motion(image, range(1, 3), 0.075, 7.0, expected)
    ops.find_motion(cupy.asarray(image), range(1, 3), 0.075, 7.0, found)
    assert (expected[1:, 0, 0, 2] == (CLEAR, LOST)).all()
    assert_allclose(found.get(), expected, atol=1)

    for level, pixels in enumerate((image, cpu.halve(image))):
        noise, bend, on_device = pixels[::-1] / 9, np.zeros_like(pixels), cupy.zeros(pixels.shape, np.float32)
        arguments = (
            np.float32([1, 2]),
            0.7,
            (range(3), range(10 >> level, 20 >> level), range(pixels.shape[2])),
            3,
        )
        cpu.find_bend(pixels, noise, *arguments, expected, level, bend)
        ops.find_bend(
            cupy.asarray(pixels), cupy.asarray(noise), *arguments, cupy.asarray(expected), level, on_device
        )
        assert_allclose(on_device.get(), bend, atol=1e-4)


@pytest.mark.parametrize("shape", [(2, 5, 6), (1, 1, 2), (1, 11, 9)])
def test_the_work_on_cells(cupy, shape):
    from sparsenb.kernels.cpu import ops as cpu
    from sparsenb.kernels.cuda import ops

    def results(ops, put):
        variance = put(np.float32(np.random.default_rng(0).choice([0.01, 0.5, 1, 1, 1, 1, 1, 2], shape)))
        means, held = put(scene(*shape)), put(scene(*shape))
        ops.hold_energy(held, 200)
        return (
            held,
            ops.blur(means, 2),
            *ops.judge_cells(variance + 1, means, tuple(np.float32([0.1, 1.2, 1.2, 1, 18, 30]))),
            *ops.map_cells(variance, means, ops.median_nearby(means)),
        )

    for found, expected in zip(results(ops, cupy.asarray), results(cpu, np.asarray), strict=True):
        assert_allclose(found.get(), expected, rtol=1e-5)


def test_the_work_on_strips(cupy):
    from sparsenb.kernels.cpu import ops as cpu
    from sparsenb.kernels.cuda import ops

    pixels = scene(2, 13, 7) + scene(7)[::-1]
    pixels[1, :8, :2], pixels[0, :8, 2], pixels[0, 3, 5] = 7, np.nan, np.nan

    def results(ops, put):
        strips = strips_of(put(pixels), 0.5, ops)
        details = ops.haar_details(*(each.reshape(-1, 7) for each in strips))
        means, precision = put(np.zeros((2, SCALES, 2, 3, MARGIN + 7 + MARGIN), np.float32))
        ops.run_means(details, 3, means, precision)
        means, precision = (
            ops.xp.ascontiguousarray(each[..., MARGIN:-MARGIN]) for each in (means, precision)
        )
        offsets = ops.strip_offsets(means[1], -means[0], 3, details, strips.noise)
        return *strips, details[..., :7], means, precision, offsets, ops.running_median(offsets, 3)

    for found, expected in zip(results(ops, cupy.asarray), results(cpu, np.asarray), strict=True):
        assert_allclose(found.get(), expected, rtol=1e-4, atol=1e-5)


def test_the_work_on_runs(cupy):
    from sparsenb.kernels.cpu import ops as cpu
    from sparsenb.kernels.cuda import ops

    def results(ops, put):
        means, precision = put(scene(2, SCALES, 2, MARGIN + 5 + MARGIN) / 9)
        details = ops.shrink_details(means, precision, *put(scene(3, *means.shape[1:])))
        return details, ops.haar_profile(details)

    for found, expected in zip(results(ops, cupy.asarray), results(cpu, np.asarray), strict=True):
        assert_allclose(found.get(), expected, atol=1e-5)


def test_several_blocks_of_patches_and_flux_tents():
    agree(scene(18, 35), sigma=2, method="fast")


@pytest.mark.parametrize("case", STEPS_AROUND_A_METHOD)
def test_the_steps_around_a_method(case):
    image, options = STEPS_AROUND_A_METHOD[case]
    agree(image, atol=2e-3, method=CHEAP, **options)


def test_structure_in_what_is_taken_from_bands(cupy):
    removed, chance = structured((10, 1, 5, 9), 0)
    expected, found = removed.copy(), cupy.asarray(removed)
    give_back_structure(expected, chance, devices.CPU.kernels("ops"))
    give_back_structure(found, chance, devices.choose("cuda").kernels("ops"))
    assert abs(expected - removed).max() > 1
    assert_allclose(found.get(), expected, atol=1e-4)
