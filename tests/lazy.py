"""Lets small Dask arrays take the paths of large ones."""

import threading
import weakref

import dask.array as da
import numpy as np

from sparsenb import denoise
from tests.scenes import noisy


def as_if_large(monkeypatch, **sides):
    """Tiles have about these sides, by the axes' letters, and chunks are cut and loaded anew."""

    def tile_shape(job, _):
        return tuple(min(sides.get(axis, size), size) for axis, size in zip(job.axes, job.shape, strict=True))

    monkeypatch.setattr("sparsenb.engine.sizing.lazy_tile_shape", tile_shape)
    monkeypatch.setattr("sparsenb.arrays.chunked.graph._SMALL_BYTES", 0)


def most_chunks_alive(chunk_shape, count, **options):
    """While two threads denoise so many chunks of noise, which lie along the first axis."""
    alive, counts, lock = set(), [], threading.Lock()

    def load(block_id=None):
        chunk = np.float32(noisy(np.zeros(chunk_shape), 1, block_id[0]))
        with lock:
            alive.add(id(chunk))
            counts.append(len(alive))
        weakref.finalize(chunk, alive.discard, id(chunk))
        return chunk

    lazy = da.map_blocks(
        load, chunks=(chunk_shape[:1] * count, *chunk_shape[1:]), meta=np.empty((0, 0, 0), "f4")
    )
    denoise(lazy, **options).sum().compute(scheduler="threads", num_workers=2)
    return max(counts)
