"""Streams for work on the host's pixels, so that one thread copies while another's kernels run.

No array passes from one stream to another, so none waits for another.
"""

import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from queue import LifoQueue
from typing import Any

from sparsenb.kernels.cuda.runtime import arrays

_MOST_STREAMS = 4
_BYTES_FOR_A_STREAM = 6 << 30  # of the GPU's memory: the largest piece of work, with room to spare
_PER_THREAD_STREAM = 2  # CUDA's handle for it, the same in every thread

_idle: dict[int, LifoQueue[Any]] = {}  # by GPU. They last, since CuPy keeps freed memory for each stream
_this_thread = threading.local()


@contextmanager
def own_stream() -> Iterator[None]:
    """Work on a stream of the current GPU that no other thread has, once there is one.

    So however many threads there are, only as many as the GPU has room for use it at once.
    """
    if getattr(_this_thread, "has_stream", False):  # as while a movie's still part is denoised
        yield
        return
    gpu = arrays.cuda.Device()
    idle = _idle.get(gpu.id) or _idle.setdefault(gpu.id, _new_streams(gpu))
    stream = idle.get()
    try:
        _this_thread.has_stream = True
        with stream:
            yield
    finally:
        _this_thread.has_stream = False
        idle.put(stream)


def _new_streams(gpu: Any) -> LifoQueue[Any]:
    _, total_bytes = gpu.mem_info
    streams: LifoQueue[Any] = LifoQueue()
    for _ in range(min(max(total_bytes // _BYTES_FOR_A_STREAM, 1), _MOST_STREAMS)):
        streams.put(arrays.cuda.Stream(non_blocking=True))
    return streams


def current_stream() -> Hashable:
    """What tells CuPy's current stream from every other, on any GPU."""
    stream = arrays.cuda.get_current_stream()
    return arrays.cuda.Device().id, stream, stream.ptr == _PER_THREAD_STREAM and threading.get_ident()
