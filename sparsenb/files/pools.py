"""What runs tasks, and this machine's threads as one way of doing so."""

import itertools
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from threading import Semaphore
from typing import Protocol, Self

import psutil

from sparsenb.errors import InputError
from sparsenb.files.memory import memory_bytes, require_room, room_within
from sparsenb.geometry.tiling import Window
from sparsenb.io.output_path import OutputPath
from sparsenb.io.reading import is_reading_urls
from sparsenb.io.remote.threads import on_one_of
from sparsenb.support import allocation

Work = Callable[[Window], None]
Task = tuple[int, Window]  # the number of a `Work`, and a core to call it on

_ROOM_FOR_A_THREAD = 160 * 2**20  # with less, its tiles would be mostly halo


class Pool(Protocol):
    @property
    def threads(self) -> int: ...

    def task_bytes(self, usual: int) -> int:
        """What each task may take. Only a limit that the user has set gives more than is `usual`."""

    def holding(self, task_bytes: int, own_bytes: int = 0) -> Self:
        """The pool for tasks of this size, or a refusal. This process needs `own_bytes` between them."""

    def check(self, inputs: Sequence[str], folder: OutputPath) -> None:
        """Refuse to start if the tasks could not read the inputs or write to the folder."""

    def run(self, works: Sequence[Work], tasks: Iterable[Task]) -> Generator[Task, None, None]:
        """Yield each task as it finishes."""


@dataclass(frozen=True)
class Threads:
    threads: int
    memory: int
    is_limit: bool  # whether the user set `memory`. Otherwise it is only an aim.

    @classmethod
    def of(cls, threads: int | None = None, memory: int | str | None = None) -> Self:
        if threads is not None and threads < 1:
            raise InputError(f"threads must be at least 1, not {threads}")
        if memory is None:
            given = allocation.memory_limit()
            limit = max(min(psutil.virtual_memory().available, given) // 2, min(800 * 2**20, given))
        else:
            limit = memory_bytes(memory)
        affordable = max(room_within(limit) // _ROOM_FOR_A_THREAD, 1)
        return cls(threads or min(allocation.cpu_count(), affordable), limit, is_limit=memory is not None)

    def task_bytes(self, usual: int) -> int:
        share = room_within(self.memory) // self.threads
        return share if self.is_limit else min(share, usual)

    def holding(self, task_bytes: int, own_bytes: int = 0) -> Self:
        if self.is_limit:
            require_room(max(task_bytes, own_bytes), self.memory)
        return replace(self, threads=self.at_once(task_bytes))

    def at_once(self, task_bytes: int) -> int:
        """How many tasks of this size to run at a time."""
        return min(self.threads, max(room_within(self.memory) // task_bytes, 1))

    def check(self, inputs: Sequence[str], folder: OutputPath) -> None:
        pass

    def run(self, works: Sequence[Work], tasks: Iterable[Task]) -> Generator[Task, None, None]:
        waiting, running = iter(tasks), dict[Future[None], Task]()
        # While some tasks compute, as many again fetch their pixels, unless memory is strictly limited.
        under_way = self.threads * (2 if is_reading_urls() and not self.is_limit else 1)
        executor, cores = ThreadPoolExecutor(under_way), Semaphore(self.threads)
        try:
            while True:
                for number, core in itertools.islice(waiting, under_way + self.threads - len(running)):
                    running[executor.submit(on_one_of(cores)(works[number]), core)] = (number, core)
                if not running:
                    return
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    future.result()
                    yield running.pop(future)
        finally:
            executor.shutdown(cancel_futures=True)
