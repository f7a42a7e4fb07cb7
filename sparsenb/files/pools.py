"""Running tasks on this machine's threads."""

import itertools
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Protocol

import psutil
from dask.system import CPU_COUNT
from dask.utils import parse_bytes

from sparsenb.errors import InputError
from sparsenb.files.layout import TASK_BYTES
from sparsenb.files.passes import Pass
from sparsenb.geometry.tiling import Window

Task = tuple[int, Window]
# Python, the libraries and the compiled kernels, and the buffers of reading and writing.
BASE_BYTES = 400 * 2**20


class Pool(Protocol):
    threads: int
    task_bytes: int

    def check(self, inputs: Sequence[str], folder: Path) -> None:
        """Refuse to start if the tasks could not read the inputs or write to the folder."""

    def run(self, steps: Sequence[Pass], tasks: Iterable[Task]) -> Generator[Task, None, None]:
        """Call the numbered step on each core, and yield each task as it finishes."""


def memory_bytes(memory: int | str) -> int:
    try:
        return parse_bytes(memory)
    except ValueError:
        raise InputError(f"memory must be a size such as 4GB, not {memory!r}") from None


class Threads:
    def __init__(self, threads: int | None = None, memory: int | str | None = None) -> None:
        if threads is not None and threads < 1:
            raise InputError(f"threads must be at least 1, not {threads}")
        limit = (
            max(psutil.virtual_memory().available // 2, 2 * BASE_BYTES)
            if memory is None
            else memory_bytes(memory)
        )
        if limit < BASE_BYTES * 1.25:
            raise InputError(f"memory must be at least {BASE_BYTES * 1.25 / 2**20:.0f}MiB")
        spare = limit - BASE_BYTES
        self.threads = threads or max(1, min(CPU_COUNT, spare // (TASK_BYTES // 2)))
        # A quarter is left for converting and compressing the tile.
        self.task_bytes = min(spare * 3 // 4 // self.threads, TASK_BYTES if memory is None else limit)
        self._executor = ThreadPoolExecutor(self.threads)

    def check(self, inputs: Sequence[str], folder: Path) -> None:
        pass

    def run(self, steps: Sequence[Pass], tasks: Iterable[Task]) -> Generator[Task, None, None]:
        waiting, running = iter(tasks), dict[Future[None], Task]()
        try:
            while True:
                for number, core in itertools.islice(waiting, 2 * self.threads - len(running)):
                    running[self._executor.submit(steps[number], core)] = (number, core)
                if not running:
                    return
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    future.result()
                    yield running.pop(future)
        finally:
            wait([future for future in running if not future.cancel()])
