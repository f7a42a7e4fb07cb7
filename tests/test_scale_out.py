"""The same bits however the work is cut, and nothing computed early."""

import os
import subprocess
import sys
import textwrap
import tracemalloc
from unittest import mock

import dask
import dask.array as da
import numba
import numpy as np
import pytest
from distributed import Client
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy import ndimage

from sparsenb import ChannelNoise, NoiseModel, denoise, estimate_noise
from sparsenb.arrays.chunked.tiles import tile_chunks
from sparsenb.engine import costs, footprint, sizing
from sparsenb.engine.job import Job
from sparsenb.engine.planning import make_plan
from sparsenb.engine.sampling import sample_windows
from sparsenb.engine.settings import Settings
from sparsenb.engine.tile import denoise_tile, window_to_read
from sparsenb.geometry import tiling
from sparsenb.geometry.axes import Layout
from tests.lazy import as_if_large, most_chunks_alive
from tests.scenes import rng


@pytest.fixture(autouse=True)
def _small_images_are_cut_too(monkeypatch):
    as_if_large(monkeypatch, Y=600, X=600)
    monkeypatch.setattr("sparsenb.geometry.fields._WIDEST_UNCUT_IF_LIGHT", 768)


def blobs_on_a_ramp(shape):
    blobs = ndimage.gaussian_filter(rng().normal(size=shape), 3)
    return np.float32(rng(1).poisson(20 + 30 * (blobs > 0) + np.linspace(0, 40, shape[-1])))


def with_holes(image):
    image = image.copy()
    image[..., :, 300:420][..., :30, :] = 0
    image[..., :, 500:503] = np.nan
    image[..., 5, ::37] += 500
    return image


@pytest.mark.parametrize("method", ["balanced", "ista", "global"])
@pytest.mark.parametrize("chunks", [37, 64, (1, -1), (-1, 540)])
def test_planes_give_the_same_bits_in_any_chunks(method, chunks):
    image = blobs_on_a_ramp((70, 1150))
    lazy = da.from_array(image, chunks)
    result = denoise(lazy, method=method)
    assert (result.chunks, result.dtype) == (lazy.chunks, np.float32)
    np.testing.assert_array_equal(result.compute(), denoise(image, method=method))


@pytest.mark.parametrize("axes", ["ZYX", "CYX", "SYX", "IYX", "YXT"])
def test_stacks_give_the_same_bits_in_chunks_of_one_plane(axes, monkeypatch):
    as_if_large(monkeypatch, Z=9, T=9, C=1, I=5, X=20)
    image = blobs_on_a_ramp((24, 24, 40))
    np.testing.assert_array_equal(
        denoise(da.from_array(image, (1, -1, 11)), axes=axes), denoise(image, axes=axes)
    )


def awkward(**habits):
    return NoiseModel((ChannelNoise((0, 100), (1, 101), **habits),))


VARIANTS = {
    "fast": ("YX", {"method": "fast"}),
    "best": ("YX", {"method": "best", "sigma": 6}),
    "ista": ("YX", {"method": "ista"}),
    "least halo": ("YX", {"method": "ista", "sigma": 6, "patterns": False, "guess_fill": False}),
    "hot pixels": ("YX", {"hot_pixels": True}),
    "levels": ("YX", {"noise": awkward(levels=(0.5, 2))}),
    "copies": ("YX", {"noise": awkward(replication=(3, 6, 1, 4))}),
    "copied stack": ("ZYX", {"noise": awkward(replication=(2, 2, 0, 1)), "method": "fast"}),
    "copies by ista": ("YX", {"noise": awkward(replication=(4, 4, 0, 0)), "method": "ista"}),
    "decibels": ("YX", {"noise": NoiseModel.speckle(4, scale="db")}),
    "bands": ("SYX", {}),
    "stack": ("ZYX", {"method": "fast"}),
    "awkward stack": ("ZYX", {"method": "fast", "hot_pixels": True, "noise": awkward(levels=(0.5, 2))}),
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("tall", [False, True])
def test_any_window_has_the_bits_of_the_whole(variant, tall):
    axes, options = VARIANTS[variant]
    image = with_holes(blobs_on_a_ramp((10, 35, 803)[-len(axes) :]))
    image = image.swapaxes(-1, -2) if tall else image
    plan = make_plan(
        Job.create(image.shape, image.dtype, Settings.of(axes=axes, **options)), image.__getitem__
    )
    whole, draws = denoise_tile(plan, image.__getitem__, tiling.whole(image.shape)), rng(7)
    assert not np.array_equal(whole, image, equal_nan=True)
    for _ in range(8):
        starts = draws.integers(image.shape)
        stops = np.minimum(starts + draws.integers(1, 90, image.ndim), image.shape)
        core = tuple(map(slice, starts.tolist(), stops.tolist()))
        np.testing.assert_array_equal(denoise_tile(plan, image.__getitem__, core), whole[core])


@pytest.mark.parametrize(
    ("options", "halo"),
    [
        ({"method": "ista", "sigma": 5, "patterns": False, "guess_fill": False}, 40),
        ({"method": "ista", "sigma": 5, "patterns": False}, 64),
        ({"method": "ista", "sigma": 5}, 176),
        ({"method": "fast", "noise": awkward(), "patterns": False}, 160),
        ({"method": "ista", "patterns": False}, 224),
    ],
)
def test_the_halo_follows_the_settings(options, halo):
    assert Job.create((4000, 4000), "u2", Settings.of(**options)).halo == (halo, halo)


@pytest.mark.parametrize(
    "options",
    [
        {"noise": {0: NoiseModel.gaussian(5), 1: awkward(replication=(2, 2, 0, 0))}, "bands": [0]},
        {"noise": {0: awkward(levels=(0.5, 2))}, "bands": [0]},
        {"sigma": {0: 5}},
    ],
)
def test_a_plan_reads_no_more_than_its_job_said(options):
    image, core = blobs_on_a_ramp((2, 30, 900)), np.s_[0:2, 0:30, 440:450]
    job = Job.create(
        image.shape, image.dtype, Settings.of(axes="CYX", method="ista", patterns=False, **options)
    )
    window = window_to_read(make_plan(job, image.__getitem__), core)
    assert tiling.shared(window, job.window(core)) == window


@pytest.mark.parametrize("variant", ["stack", "awkward stack", "copied stack"])
@pytest.mark.parametrize("planes", [1, 3])
def test_planes_pass_in_slabs_of_any_depth(variant, planes, monkeypatch):
    image, (_, options) = with_holes(blobs_on_a_ramp((14, 35, 510))), VARIANTS[variant]
    monkeypatch.setattr("sparsenb.kernels.cpu.ops.SLAB_PIXELS", image.size)
    expected = denoise(image, **options)
    monkeypatch.setattr("sparsenb.kernels.cpu.ops.SLAB_PIXELS", planes * image[0].size)
    np.testing.assert_array_equal(denoise(image, **options), expected)


@pytest.mark.parametrize(
    ("axes", "shape"), [("YX", (900, 900)), ("ZYX", (80, 300, 300)), ("SYX", (20, 400, 400))]
)
def test_the_memory_that_tiles_are_sized_by_is_what_they_take(axes, shape):
    image = rng().poisson(30, shape).astype("u2")
    plan = make_plan(Job.create(shape, image.dtype, Settings.of(axes=axes)), image.__getitem__)
    denoise_tile(plan, image.__getitem__, tiling.whole([2] * len(shape)))  # compiles
    tracemalloc.start()
    result = denoise_tile(plan, image.__getitem__, tiling.whole(shape))
    taken = tracemalloc.get_traced_memory()[1] - result.nbytes
    tracemalloc.stop()
    assert 0.3 < taken / footprint.work_bytes(plan.job, shape) < 1.25


@pytest.mark.parametrize("cut", ["Y", "X", "Z", "ZY", "XZ", "YX"])
@settings(max_examples=4, phases=[Phase.generate])
@given(st.data(), st.permutations("YXZC"), st.sampled_from(["u2", "i4", "f4", "f8"]))
def test_seams_leave_no_trace_for_random_shapes_chunkings_and_dtypes(cut, drawn, order, dtype):
    axes = "".join(order)
    options = {"axes": axes, "method": "fast", "sigma": 6}
    halo = Job.create([9] * 4, dtype, Settings.of(**options)).halo
    shape, chunks, sides = [], [], {}
    for letter, depth in zip(axes, halo, strict=True):
        if letter in cut:  # long enough for no tile to read all of it
            shape.append(drawn.draw(st.integers(2 * depth, 2 * depth + 20)))
            chunks.append(drawn.draw(st.integers(depth // 4, 2 * depth)))
            sides[letter] = drawn.draw(st.integers(depth // 2, depth))
        else:
            shape.append(drawn.draw(st.integers(4, 30) if letter in "YX" else st.integers(1, 2)))
            chunks.append(drawn.draw(st.integers(-(-shape[-1] // 2), shape[-1])))
    image = rng().poisson(30, shape).astype(dtype)
    with (
        pytest.MonkeyPatch.context() as patches,
        mock.patch("sparsenb.arrays.chunked.denoising.denoise_tile", wraps=denoise_tile) as tasks,
    ):
        as_if_large(patches, **sides)
        patches.setattr("sparsenb.arrays.chunked.tiles._BUSY_SHARE", 2)  # so that any chunk is cut
        result = denoise(da.from_array(image, chunks), **options).compute(scheduler="sync")
    for letter in cut:
        assert any(call.args[2][axes.index(letter)].start for call in tasks.call_args_list)
    assert result.std() < 0.5 * image.std()
    np.testing.assert_array_equal(result, denoise(image, **options))


@pytest.mark.parametrize(
    ("axes", "shape"), [("YX", (20000, 20000)), ("SYX", (12, 200, 200)), ("CYX", (6, 400, 400))]
)
def test_the_memory_that_planning_is_given_is_what_it_takes(axes, shape):
    job, draws = Job.create(shape, "u2", Settings(axes=axes)), rng()
    estimate_noise(blobs_on_a_ramp((99, 99)))  # compiles
    tracemalloc.start()
    make_plan(job, lambda window: draws.integers(90, 110, tiling.shape_of(window), "u2"))
    taken = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0.3 < taken / footprint.planning_bytes(job) < 4 / 3


@pytest.mark.parametrize(
    ("axes", "shape"),
    [
        *(("YX", (side, side)) for side in range(1000, 4001, 300)),
        ("YXS", (2500, 2500, 3)),
        ("ZYX", (150, 500, 500)),
    ],
)
def test_two_threads_get_equal_shares_and_little_more_halo(axes, shape):
    job = Job.create(shape, "u2", Settings(axes=axes))

    def longest_share(threads):
        shares = [0] * threads
        for piece in sizing.pieces(job, tiling.whole(shape), threads):
            worked_on = tiling.grow(piece, costs.costly_halo(job), job.alignment, shape)
            shares[np.argmin(shares)] += np.prod(tiling.shape_of(worked_on))
        return max(shares)

    assert longest_share(1) / longest_share(2) > (1.85 if np.prod(shape) > 1500**2 else 1.74)


@pytest.mark.parametrize(
    ("axes", "shape"), [("TZYX", (50, 100, 1024, 1024)), ("TYXS", (2000, 1080, 1920, 3))]
)
def test_large_movies_get_tiles_that_are_not_nearly_all_halo(axes, shape):
    job = Job.create(shape, "u2", Settings(axes=axes))
    for tile in (sizing.tile_shape(job, sizing.usual_task_bytes(job)), sizing.lazy_tile_shape(job, 2)):
        assert np.prod(footprint.window_shape(job, tile)) < 7 * np.prod(tile)


def test_thread_counts_give_the_same_bits():
    image, most = blobs_on_a_ramp((400, 500)), numba.get_num_threads()
    plan = make_plan(Job.create(image.shape, image.dtype), image.__getitem__)
    for threads in {1, 3, most}:
        result = denoise_tile(plan, image.__getitem__, tiling.whole(image.shape), threads=threads)
        np.testing.assert_array_equal(result, denoise(image))


def test_masked_chunks_and_a_lazy_mask():
    image = blobs_on_a_ramp((40, 1100))
    hidden = image > 95
    expected = denoise(np.ma.masked_array(image, hidden))
    result = denoise(da.ma.masked_array(da.from_array(image, 300), hidden)).compute()
    np.testing.assert_array_equal(result.mask, hidden)
    np.testing.assert_array_equal(result.data, expected.data)
    np.testing.assert_array_equal(
        denoise(da.from_array(image, 300), mask=da.from_array(hidden, 70)), expected.data
    )


def test_a_real_cluster_gives_the_same_bits(scheduler_address):
    image = blobs_on_a_ramp((60, 1200))
    with Client(scheduler_address):
        for lazy in (da.from_array(image, 200), (da.from_array(image, 200) + 0).persist()):
            np.testing.assert_array_equal(denoise(lazy).compute(), denoise(image))
        assert estimate_noise(lazy).compute() == estimate_noise(image)
        for method in ("tasks", "p2p"):
            np.testing.assert_array_equal(
                denoise(lazy.rechunk((50, -1), method=method)).compute(), denoise(image)
            )


def test_nothing_computes_until_asked_and_a_huge_array_gets_a_small_graph(monkeypatch):
    monkeypatch.undo()

    def refuse(*_, **__):
        raise AssertionError("computed")

    huge = da.zeros((37, 30_000, 30_000), dtype="u2", chunks=(37, 1500, 1500))
    with dask.config.set(scheduler=refuse):
        model, result = estimate_noise(huge), denoise(huge)
        assert denoise(huge, noise=model).shape == huge.shape
    assert len(result.dask) < 25 * huge.npartitions
    assert dask.is_dask_collection(model)


def test_whole_huge_planes_are_cut_into_tiles_that_fit(monkeypatch):
    monkeypatch.undo()
    huge = da.zeros((37, 30_000, 30_000), dtype="u2", chunks=(1, -1, -1))
    chunks = tile_chunks(job := Job.create(huge.shape, huge.dtype), huge.chunks, 2)
    assert tuple(map(sum, chunks)) == denoise(huge).shape == huge.shape
    assert 2**28 < sizing.task_bytes(job, [max(sizes) for sizes in chunks]) <= 2**30


@pytest.mark.parametrize(
    ("axes", "shape"),
    [("YX", (40, 9000)), ("ZYX", (200, 40, 48)), ("SYX", (3, 30, 4000)), ("IYX", (99, 64, 64))],
)
def test_one_large_chunk_is_shared_among_the_cores(axes, shape, monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr("sparsenb.support.allocation.cpu_count", lambda: 4)
    lazy = da.from_array(image := blobs_on_a_ramp(shape), -1)
    tiles = tile_chunks(Job.create(shape, "f4", Settings(axes=axes)), lazy.chunks, 4)
    assert np.prod(list(map(len, tiles))) >= 4
    result = denoise(lazy, axes=axes, method="fast")
    assert result.chunks == lazy.chunks
    np.testing.assert_array_equal(result, denoise(image, axes=axes, method="fast"))


MADE_BY = {
    "rechunk": lambda lazy: lazy.rechunk((1, -1, -1)),
    "slicing": lambda lazy: lazy[1:, ::-1, 3:],
    "indexing": lambda lazy: lazy[np.arange(len(lazy))[::-1]],
    "joining": lambda lazy: da.concatenate([lazy, da.stack([lazy[0], lazy[5]])]),
    "reshaping": lambda lazy: lazy.reshape(2, -1, *lazy.shape[1:]).sum(0),
    "a reduction": lambda lazy: lazy - lazy.max(0),
    "overlap": lambda lazy: lazy.map_overlap(np.sqrt, depth=2, boundary="reflect"),
    "a delayed argument": lambda lazy: lazy.map_blocks(np.add, dask.delayed(float)(3), dtype="f4"),
    "delayed planes": lambda lazy: da.stack(
        [da.from_delayed(dask.delayed(plane), plane.shape, "f4") for plane in lazy]
    ),
    "assignment": lambda lazy: da.where(lazy > 60, 60, da.pad(lazy, 1, "edge")[1:-1, 1:-1, 1:-1]),
    "random numbers": lambda lazy: lazy + da.random.default_rng(0).random(lazy.shape, chunks=lazy.chunks),
    "persisting": lambda lazy: lazy.persist().rechunk(30),
}


@pytest.mark.parametrize("how", MADE_BY)
def test_an_array_may_come_from_any_dask_operation(how):
    lazy = MADE_BY[how](da.from_array(blobs_on_a_ramp((40, 48, 52)), (10, 24, 30)))
    options = {"axes": "TYX", "method": "fast"}
    np.testing.assert_array_equal(
        denoise(lazy, **options)[:-1].compute(), denoise(lazy.compute(), **options)[:-1]
    )


def test_a_lazy_model_can_be_passed_on():
    image = blobs_on_a_ramp((64, 64))
    model = estimate_noise(da.from_array(image, 32))
    np.testing.assert_array_equal(denoise(da.from_array(image, 32), noise=model), denoise(image))
    np.testing.assert_array_equal(denoise(image, noise=model), denoise(image))


def test_a_blind_run_holds_no_more_chunks_than_one_with_sigma(monkeypatch):
    as_if_large(monkeypatch, I=1)
    for sigma in (None, 1):
        assert most_chunks_alive((1, 512, 512), 60, axes="IYX", method="fast", sigma=sigma) <= 6


@given(st.lists(st.integers(1, 40_000), min_size=4, max_size=4), st.sampled_from(["ZYXS", "CTYX", "XIYI"]))
def test_the_sample_is_bounded_and_inside_the_image(shape, axes):
    shape = [side % 400 + 1 if letter in "CS" else side for side, letter in zip(shape, axes, strict=True)]
    windows = sample_windows(Layout(tuple(shape), axes))
    (size,) = {tiling.shape_of(window) for window in windows}
    assert len(windows) == len({str(window) for window in windows}) <= 256
    assert len(windows) * np.prod(size) < 2**24
    assert all(
        0 <= part.start < part.stop <= side for w in windows for part, side in zip(w, shape, strict=True)
    )


def test_threads_dask_and_forks_under_the_workqueue_layer():
    script = """
        import multiprocessing
        from concurrent.futures import ThreadPoolExecutor
        import dask.array as da, numpy as np, sparsenb

        image = np.random.default_rng(0).normal(size=(4, 300, 300))
        expected = sparsenb.denoise(image, axes="CYX")
        lazy = sparsenb.denoise(da.from_array(image, (1, 150, 150)), axes="CYX")
        assert np.array_equal(lazy.compute(scheduler="threads", num_workers=4), expected)
        with ThreadPoolExecutor(4) as threads:
            assert np.allclose(list(threads.map(sparsenb.denoise, image)), expected, atol=0.2)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert np.array_equal(pool.map(sparsenb.denoise, image)[0], sparsenb.denoise(image[0]))
    """
    environment = os.environ | {"NUMBA_THREADING_LAYER": "workqueue", "NUMBA_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], env=environment, check=True, timeout=300)
