"""What the host does for a GPU: its copies, streams and threads, as the stand-in for CuPy sees them."""

import pickle
import threading

import dask.array as da
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_array_equal

import sparsenb
import sparsenb.engine.tile
from sparsenb.engine import sizing
from sparsenb.engine.footprint import window_shape
from sparsenb.engine.job import Job
from sparsenb.engine.settings import Settings
from tests.cuda.cases import TOO_LARGE_TO_SIMULATE, scene
from tests.cuda.conftest import SIMULATED

if SIMULATED:
    from tests.cuda import strict_cupy, traffic

watched = pytest.mark.skipif(not SIMULATED, reason="only the stand-in for CuPy can be watched")
OPTIONS = {"sigma": 2, "method": "fast", "device": "cuda"}


@pytest.fixture
def streams_used(cupy, monkeypatch):
    """That of each launch."""
    streams = []
    strict_cupy.take_values_from_the_cpu(
        monkeypatch.setattr, lambda *_: streams.append(cupy.cuda.get_current_stream())
    )
    return streams


@pytest.fixture
def small_pieces(monkeypatch):
    """On many threads."""

    def piece_shape(job, core, *_, **__):
        return tuple(32 if letter in "YX" else side for letter, side in zip(job.axes, core, strict=True))

    monkeypatch.setattr("sparsenb.engine.sizing.piece_shape", piece_shape)
    monkeypatch.setattr("sparsenb.arrays.in_memory.thread_count", lambda: 6)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.data(), hnp.array_shapes(min_dims=0, max_dims=4), st.sampled_from(["?", ">u2", "f4", "f8"]))
def test_any_view_is_copied_there_and_back_in_strips(cupy, data, shape, dtype):
    from sparsenb.kernels.cuda import copies

    whole = np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)
    order = data.draw(st.permutations(range(len(shape))))
    window = (*(data.draw(st.slices(shape[axis])) for axis in order), ...)
    values, result = whole.transpose(order)[window], np.zeros(shape, dtype.strip(">"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(copies, "_STRIP_BYTES", data.draw(st.integers(8, 100)))
        with copies.bound_for(result.transpose(order)[window]) as on_gpu:
            on_gpu[...] = copies.upload(values)
    assert_array_equal(result.transpose(order)[window], values)
    assert np.count_nonzero(result) == np.count_nonzero(values)


def test_a_table_that_has_changed_is_uploaded_again(cupy):
    from sparsenb.kernels.cuda.copies import resident

    table = np.float32([1, 2])
    first = resident(table)
    assert resident(table.copy()) is first
    table[0] = 3
    assert resident(table).get().tolist() == [3, 2]


@pytest.mark.usefixtures("quick_kernels")
@pytest.mark.parametrize("case", ["blind", "stripes", "band faults", "movie", "colour stack"])
def test_threads_and_pieces_change_no_bit(case, request):
    image, options = TOO_LARGE_TO_SIMULATE[case]
    image = np.ma.masked_equal(image, image.flat[50])
    whole = sparsenb.denoise(image, method="fast", device="cuda", **options)
    request.getfixturevalue("small_pieces")
    assert_array_equal(sparsenb.denoise(image, method="fast", device="cuda", **options).data, whole.data)


@watched
@pytest.mark.usefixtures("small_pieces")
def test_no_more_threads_work_at_once_than_the_gpu_has_room_for(cupy, monkeypatch):
    streams, meeting = {}, threading.Barrier(2, timeout=60)

    def watched_channel(*arguments, denoise_channel=sparsenb.engine.tile.denoise_channel):
        streams[threading.get_ident()] = cupy.cuda.get_current_stream()
        meeting.wait()  # so two do work at once
        denoise_channel(*arguments)

    strict_cupy.take_values_from_the_cpu(monkeypatch.setattr)
    monkeypatch.setattr("sparsenb.engine.tile.denoise_channel", watched_channel)
    sparsenb.denoise(scene(128, 128), **OPTIONS)
    assert len(streams) > len(set(streams.values())) == 2


@watched
@pytest.mark.usefixtures("small_pieces")
def test_a_cupy_array_stays_on_the_callers_stream(cupy, streams_used):
    with cupy.cuda.Device(1), cupy.cuda.Stream(non_blocking=True) as stream:
        sparsenb.denoise(cupy.asarray(scene(64, 64)), **OPTIONS)
    assert set(streams_used) == {stream}


@watched
@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("interface", ["NumPy", "Dask", "file"])
def test_every_thread_uses_the_callers_gpu(cupy, streams_used, interface, tmp_path):
    movie, options = scene(20, 24, 64), OPTIONS | {"axes": "TYX", "hot_pixels": True}
    with cupy.cuda.Device(1):
        if interface == "file":
            tifffile.imwrite(tmp_path / "in.tif", movie)
            sparsenb.denoise_file(tmp_path / "in.tif", tmp_path / "out.tif", threads=2, **options)
        else:
            result = sparsenb.denoise(movie if interface == "NumPy" else da.from_array(movie), **options)
    if interface == "Dask":
        result.compute()
    assert {stream.device_id for stream in streams_used} == {1}


@watched
def test_another_process_uses_its_own_gpu(cupy):
    with cupy.cuda.Device(1):
        own = Settings(device="cuda")
    assert (own.gpu.number, pickle.loads(pickle.dumps(own)).gpu.number) == (1, None)


@watched
@pytest.mark.parametrize(
    ("case", "most_calls", "most_uploads", "most_waits"),
    [
        ("A plane, σ given", 55, 1, 2),
        ("A plane", 65, 1, 3),
        ("A plane with uneven noise", 100, 1, 4),
        ("A plane with line noise", 230, 3, 12),
        ("A plane, `stripes=`", 1400, 70, 6),
        ("RGB", 200, 1, 7),
        ("A stack", 180, 1, 6),
        ("A cube", 2500, 6, 125),
        ("A movie", 3800, 60, 120),
    ],
)
def test_the_host_asks_little_of_the_gpu(case, most_calls, most_uploads, most_waits, monkeypatch):
    strict_cupy.take_values_from_the_cpu(monkeypatch.setattr)
    counts = traffic.traffic_of(case, largest_side=320)
    assert 0 < counts["launches"] + counts["array operations"] <= most_calls
    assert counts["uploads"] <= most_uploads and counts["waits"] <= most_waits
    pixels = np.prod(counts["shape"])
    times_up, times_down = counts["uploaded bytes"] / (2 * pixels), counts["downloaded bytes"] / (4 * pixels)
    assert 1 <= times_up < (3 if case == "A movie" else 1.25) and 1 <= times_down < 1.2


@pytest.mark.usefixtures("cupy")
@pytest.mark.parametrize(
    ("shape", "axes", "most_read"),
    [
        ((30000, 30000), "YX", 1.4),
        ((20000, 20000, 3), "YXS", 1.6),
        ((2000, 500, 500), "ZYX", 1.3),
        ((500, 2000, 2000), "ZYX", 4.6),
        ((5000, 500, 500), "TYX", 1.4),
        ((5000, 250, 250), "IYX", 1),
    ],
)
def test_tiles_are_larger_for_a_gpu(shape, axes, most_read):
    def tile_for(device):
        job = Job.create(shape, "u2", Settings(axes=axes, device=device))
        storage = sizing.Storage(job.layout.from_canonical((256, 256), 1))
        return job, sizing.tile_shape(job, sizing.usual_task_bytes(job, storage), 16, storage)

    job, tile = tile_for("cuda")
    assert np.prod(tile) >= max(2**24, np.prod(tile_for("cpu")[1]))
    assert np.prod(sizing.lazy_tile_shape(job, 1)) >= 2**24
    assert np.prod(window_shape(job, tile)) <= most_read * np.prod(tile)


@pytest.mark.usefixtures("cupy")
@pytest.mark.parametrize(("shape", "axes"), [((9000, 700, 700), "ZYX"), ((900, 3, 2000, 2000), "ICYX")])
def test_a_piece_of_a_huge_array_fits_on_a_gpu(shape, axes):
    job = Job.create(shape, "f8", Settings(axes=axes, device="cuda"))
    assert 2**24 < np.prod(sizing.piece_shape(job, shape)) < (4 << 30) / 16
