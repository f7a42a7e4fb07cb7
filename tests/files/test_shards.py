"""Large Zarr outputs keep each tile in one file."""

import asyncio
import math
import threading
from pathlib import Path

import numpy as np
import pytest
import tensorstore
import xarray
import yaozarrs
import zarr
from numpy.testing import assert_array_equal

import sparsenb
from sparsenb.files.conversion import Conversion
from sparsenb.files.inputs import Request
from sparsenb.files.memory import room_within
from sparsenb.files.needs import Needs, choose_tiles
from sparsenb.files.options import RunOptions
from sparsenb.files.pools import Threads
from sparsenb.files.pyramid import levels_of
from sparsenb.geometry.tiling import tile_count
from sparsenb.io.coroutines import run_here
from sparsenb.io.output_path import OutputPath
from sparsenb.io.writer import level_shape
from tests.files.helpers import noisy

QUICK = {"sigma": 10, "method": "fast", "threads": 2}


def files_in(folder):
    return [path for path in Path(folder).rglob("*") if path.is_file() and path.name != "zarr.json"]


@pytest.mark.parametrize("least_samples", [0, 2**20])
def test_shards_hold_the_same_pyramid_as_chunks(monkeypatch, least_samples):
    np.save("in.npy", noisy(21, 9001))
    sparsenb.denoise_file("in.npy", "small.ome.zarr", dtype="same", **QUICK)
    monkeypatch.setattr("sparsenb.io.zarr_writing.SHARDED_SAMPLES", 0)
    monkeypatch.setattr("sparsenb.files.pyramid._SMALLEST_SHARD", least_samples)
    monkeypatch.setattr("sparsenb.files.pyramid._HALVED_BYTES", 1)
    sparsenb.denoise_file("in.npy", "large.ome.zarr", dtype="same", **QUICK)
    yaozarrs.validate_zarr_store("large.ome.zarr")
    small, large = (zarr.open_group(f"{name}.ome.zarr") for name in ("small", "large"))
    assert large["0"].shards and large["1"].shards and not small["0"].shards
    assert len(files_in("large.ome.zarr")) < len(files_in("small.ome.zarr")) / 2
    for level, array in small.arrays():
        assert large[level].chunks == array.chunks
        other_reader = tensorstore.open(
            {"driver": "zarr3", "kvstore": f"file://{Path.cwd()}/large.ome.zarr/{level}"}
        )
        assert_array_equal(other_reader.result().read().result(), array)


def test_a_coroutine_and_its_work_run_in_the_caller_s_thread_unless_that_has_a_loop():
    async def note_thread():
        threads.append(await asyncio.to_thread(threading.current_thread))

    async def notebook():
        run_here(note_thread())

    threads = []
    run_here(note_thread())
    asyncio.run(notebook())
    assert threads[0] is threading.current_thread() is not threads[1]


@pytest.mark.parametrize("kind", ["array", "dataset", "ome"])
def test_an_input_s_shards_do_not_become_many_files(kind):
    stored, grid = noisy(4, 260, 600), {"chunks": (1, 20, 100), "shards": (4, 260, 300)}
    if kind == "dataset":
        dataset = xarray.Dataset({"a": (("channel", "y", "x"), stored)})
        dataset.to_zarr("in.zarr", encoding={"a": grid}, consolidated=False)
    else:
        zarr.create_array("in.zarr", data=stored, dimension_names=["channel", "y", "x"], **grid)
    output = sparsenb.denoise_file("in.zarr", "out.ome.zarr" if kind == "ome" else "out.zarr", **QUICK)
    assert len(files_in(output)) <= len(files_in("in.zarr")) + (kind == "ome")
    assert_array_equal(sparsenb.open(output), sparsenb.denoise(stored, axes="CYX", sigma=10, method="fast"))


@pytest.mark.parametrize(
    ("shape", "dims", "shards"),
    [
        ((60000, 60000), "yx", None),
        ((60000, 60000), "yx", (8192, 8192)),
        ((500, 8192, 8192), "zyx", (128, 1024, 1024)),
        ((300, 1024, 1024), "cyx", (20, 1024, 1024)),
    ],
)
@pytest.mark.parametrize("memory", [700 * 2**20, 2**32])
def test_shards_are_large_and_fit_the_memory(shape, dims, shards, memory):
    chunks = (1, 256, 256)[-len(shape) :]
    zarr.create_array(
        "in.zarr", shape=shape, dtype="u2", chunks=chunks, shards=shards, dimension_names=list(dims)
    )
    conversion = Conversion.of("in.zarr", OutputPath.of("out.ome.zarr"), Request.of(), RunOptions())
    (tile,) = choose_tiles(conversion, Threads.of(1, memory))
    assert 4 * 4 * math.prod(tile) <= Needs.of(conversion, [tile]).tile <= room_within(memory)
    image = (writer := conversion.writer()).source.images[0]
    counts = [
        tile_count(level_shape(image, at), level.tile)
        for at, level in enumerate(levels_of(image, writer, tile))
    ]
    assert sum(counts) < 2.5 * counts[0]
    if memory > 2**31:
        assert counts[0] <= 2 * tile_count(shape, shards or (2048, 2048))
