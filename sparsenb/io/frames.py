"""Pixels from a library that reads one whole frame at a time."""

import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from sparsenb.io.pixels import Array, Pixels, Shape, chunked


class Handle:
    """An open file that threads take turns on, and that closes once nothing can read from it."""

    def __init__(self, file: Any) -> None:
        self.file, self.lock = file, threading.Lock()
        weakref.finalize(self, file.close)


def framed(
    handle: Handle,
    sizes: dict[str, int],
    in_frame: str,
    dtype: Any,
    read_frame: Callable[[dict[str, int]], Array],
) -> Pixels:
    """An array of frames, which `read_frame` finds by their position along the other axes."""
    chunks = tuple(size if name in in_frame else 1 for name, size in sizes.items())

    def decode(index: Shape) -> Array:
        with handle.lock:
            frame = read_frame(
                {name: at for name, at in zip(sizes, index, strict=True) if name not in in_frame}
            )
            return np.array(frame).reshape(chunks)  # a copy, since it may be a view of a mapped file

    return chunked(tuple(sizes.values()), dtype, chunks, decode)
