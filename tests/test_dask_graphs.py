"""What a Dask graph does beyond denoising: how many tasks it has, and what they load and copy."""

from collections import Counter
from unittest import mock

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparsenb import NoiseModel, denoise, sparse_encode
from sparsenb.arrays.chunked import graph
from sparsenb.arrays.chunked.mosaic import Mosaic
from sparsenb.arrays.chunked.tiles import tile_chunks
from sparsenb.engine.job import Job
from sparsenb.engine.settings import Settings
from sparsenb.geometry.fields import FIELD
from sparsenb.sparse import lasso
from tests.lazy import as_if_large
from tests.scenes import rng


def chunkings(size):
    """With empty chunks, too."""
    edges = st.lists(st.integers(0, size), max_size=4).map(sorted)
    return edges.map(lambda inner: tuple(np.diff([0, *inner, size]).tolist()))


@settings(max_examples=40)
@given(st.data(), st.lists(st.integers(1, 9), min_size=2, max_size=3), st.booleans(), st.booleans())
def test_any_chunks_become_any_others(drawn, shape, is_large, is_masked):
    old, new = (tuple(drawn.draw(chunkings(size)) for size in shape) for _ in range(2))
    values = np.arange(np.prod(shape)).reshape(shape)
    values = np.ma.masked_array(values, values % 3 == 0) if is_masked else values
    with mock.patch.object(graph, "_SMALL_BYTES", 0 if is_large else values.nbytes):
        result = graph.rechunked(da.from_array(values, old), new, "new")
    windows = graph.windows_of(new).values()
    blocks = dask.compute(*result.to_delayed().flat, scheduler="sync")
    assert [block.tolist() for block in blocks] == [values[window].tolist() for window in windows]


def test_a_window_within_one_chunk_is_not_copied():
    left, right = np.zeros((2, 4, 5))
    mosaic = Mosaic([(10, 14), (0, 5, 10)], left, right)
    assert np.shares_memory(mosaic.read(np.s_[11:14, 5:9]), right)
    assert mosaic.read(np.s_[11:14, 4:9]).shape == (3, 5)


@settings(max_examples=40)
@given(st.data(), st.sampled_from(["YX", "ZYX", "TYX", "YXS", "TCZYX", "IYX"]), st.integers(1, 16))
def test_tiles_cover_the_image_in_whole_bands_fields_and_stretches(drawn, axes, threads):
    most = {"Y": 9000, "X": 9000, "T": 3000, "I": 3000, "Z": 200}
    shape = [drawn.draw(st.integers(1, most.get(letter, 4))) for letter in axes]
    chunks = da.core.normalize_chunks([drawn.draw(st.integers(1, size)) for size in shape], shape)
    job = Job.create(shape, "u2", Settings(axes=axes))
    for axis, sizes in enumerate(tile_chunks(job, chunks, threads)):
        edges = graph.edges_of(sizes)
        assert edges[-1] == shape[axis]
        assert min(sizes) > 0
        assert axes[axis] != "S" or len(sizes) == 1
        assert not job.fields.is_cut[axis] or not any(edge % FIELD for edge in edges[:-1])
        if job.runs and axes[axis] == "T":
            starts = {job.runs.frames_of(range(at, at + 1))[0] for at in range(job.runs.stretch_count)}
            assert set(job.runs.edges) <= set(edges) <= {*starts, shape[axis]}


@pytest.mark.parametrize("chunk", [100, 700, 4000])
def test_a_chunk_takes_one_task_and_a_tile_few(chunk):
    lazy = da.from_array(np.zeros((4000, 4000), "u2"), chunk, name=False)
    with dask.config.set(num_workers=2):
        assert len(denoise(lazy).dask) - len(lazy.dask) < lazy.npartitions + 20


def test_the_planes_of_a_long_wide_movie_take_few_tasks_each():
    lazy = da.zeros((2000, 2048, 2048), dtype="u2", chunks=(1, -1, -1))
    assert len(denoise(lazy, axes="TYX").dask) < 20 * lazy.npartitions


def test_rechunking_in_stages_gives_the_same_bits(monkeypatch):
    as_if_large(monkeypatch, X=16)
    monkeypatch.setattr(graph, "_FEW_TASKS", 0)
    stack = rng().normal(size=(24, 16, 160))
    lazy = denoise(da.from_array(stack, (1, -1, -1)), method="fast")
    assert any("rechunk" in name for name in lazy.dask.layers)
    np.testing.assert_array_equal(lazy, denoise(stack, method="fast"))


def test_one_chunk_is_not_cut_for_one_thread():
    lazy = da.zeros((2000, 2000), chunks=-1)
    with dask.config.set(scheduler="sync"):
        alone = denoise(lazy)
    with dask.config.set(num_workers=4):
        assert len(denoise(lazy).dask) >= len(alone.dask) + 4


def test_a_small_array_is_loaded_once():
    loads = Counter()

    def load(block_id=None):
        loads[block_id] += 1
        return rng(block_id[0]).normal(size=(10, 50, 50))

    lazy = da.map_blocks(load, chunks=((10, 10, 10), 50, 50), meta=np.empty((0, 0, 0)))
    denoise(lazy, axes="TYX", method="fast").compute(scheduler="sync")
    assert list(loads.values()) == [1, 1, 1]


def test_the_sample_reads_only_its_windows_from_a_large_store(monkeypatch):
    as_if_large(monkeypatch, Y=500, X=500)

    class Store:
        shape, ndim, dtype = (40_000, 40_000), 2, np.dtype("f4")

        def __getitem__(self, window):
            shape = [len(range(side)[part]) for side, part in zip(self.shape, window, strict=True)]
            assert np.prod(shape) <= 96**2 or max(part.stop for part in window) <= 1000
            return np.float32(rng(window[0].start).normal(size=shape))

    corner = denoise(da.from_array(Store(), 500, name=False), method="fast")[:50, :50]
    assert corner.compute(scheduler="sync").std() < 0.5


def test_a_radar_movie_takes_no_means(monkeypatch):
    as_if_large(monkeypatch, T=16)
    movie = np.float32(rng().gamma(4, 25, (40, 24, 24)))
    options = {"axes": "TYX", "method": "fast", "noise": NoiseModel.speckle(4)}
    monkeypatch.setattr("sparsenb.arrays.chunked.denoising.stretch_means", None)
    np.testing.assert_array_equal(denoise(da.from_array(movie, 8), **options), denoise(movie, **options))


@pytest.mark.parametrize(("chunks", "tasks"), [(-1, 4), ((-1, 10, -1), 10)])
def test_signals_are_coded_in_worthwhile_chunks_that_share_their_operands(chunks, tasks, monkeypatch):
    monkeypatch.setattr("sparsenb.sparse.coding._CODES_OF_A_TASK", 3 * 30 * 64)
    signals, atoms = rng().normal(size=(3, 300, 4)), rng(1).normal(size=(64, 4))
    with dask.config.set(num_workers=4), mock.patch.object(lasso, "prepare", wraps=lasso.prepare) as prepare:
        lazy = sparse_encode(da.from_array(signals, chunks), atoms, penalty=1)
        codes = lazy.compute(scheduler="sync")
    assert (lazy.numblocks, prepare.call_count) == ((1, tasks, 1), 1)
    np.testing.assert_array_equal(codes, sparse_encode(signals, atoms, penalty=1))
