"""Pixels from a library that reads one whole frame at a time."""

import math
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from sparsenb.io.pixels import Array, Pixels, chunked
from sparsenb.support.array_types import Mask, Shape


class Handle:
    """An open file that threads take turns on, and that closes once nothing can read from it."""

    def __init__(self, file: Any) -> None:
        self.file, self.lock = file, threading.Lock()
        weakref.finalize(self, file.close)


def framed(
    handle: Handle,
    sizes: dict[str, int],
    in_frame: str,
    dtype: DTypeLike,
    read_frame: Callable[[dict[str, int]], Array],
    saved: float,
) -> tuple[Pixels, Mask]:
    """An array of frames, which `read_frame` finds by their position along the other axes.

    Only the first `saved` are in the file. The others are zero, and True in the mask.
    """
    frame = tuple(size if name in in_frame else 1 for name, size in sizes.items())
    counts = tuple(1 if name in in_frame else size for name, size in sizes.items())
    absent = (np.arange(math.prod(counts)) >= saved).reshape(counts)

    def decode(index: Shape) -> Array:
        if absent[index]:
            return np.zeros(frame, dtype)
        place = {name: at for name, at in zip(sizes, index, strict=True) if name not in in_frame}
        with handle.lock:
            return np.array(read_frame(place)).reshape(frame)  # a copy, since it may view a mapped file

    return chunked(tuple(sizes.values()), dtype, frame, decode), absent
