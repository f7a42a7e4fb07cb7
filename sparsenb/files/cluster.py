"""Running tasks on a Dask cluster."""

import itertools
import logging
import pickle
import time
import uuid
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from distributed import Client, Future, KilledWorker, as_completed

from sparsenb.errors import InputError, SparsenbError
from sparsenb.files.memory import memory_bytes, require_room, room_within
from sparsenb.files.pools import Task, Work
from sparsenb.io.failures import may_pass
from sparsenb.io.location import PathLike, is_url
from sparsenb.io.output_path import OutputPath
from sparsenb.support.build import build_name

logger = logging.getLogger(__name__)

_PAUSES = (0, 1, 10)  # seconds before each attempt at a task


@contextmanager
def connected(scheduler: PathLike | Client, memory: int | str | None) -> Iterator["Cluster"]:
    """For a client, an address, or the file that `dask scheduler --scheduler-file` wrote."""
    if isinstance(scheduler, Client):
        yield Cluster(scheduler, memory)
        return
    is_file = not is_url(scheduler) and Path(scheduler).is_file()
    if not is_file and ":" not in str(scheduler):
        raise InputError(
            f"scheduler must be an address such as tcp://host:8786 or a scheduler file, not {scheduler}"
        )
    try:
        place: dict[str, Any] = {"scheduler_file" if is_file else "address": str(scheduler)}
        client = Client(**place, set_as_default=False, timeout=10)
    except Exception as error:
        raise InputError(f"cannot connect to the scheduler at {scheduler}: {error}") from error
    with client:
        yield Cluster(client, memory)


def _run_task(task: Task, shipped: tuple[str, Sequence[Work]], pause: float = 0) -> None:
    time.sleep(pause)
    version, works = shipped
    if version != build_name():  # of a worker that joined after the check
        raise SparsenbError(f"a worker has sparsenb {build_name()}, and the client {version}")
    works[task[0]](task[1])


class Cluster:
    def __init__(self, client: Client, memory: int | str | None) -> None:
        self.client = client
        if not client.nthreads():
            logger.info("waiting for the first worker")
            client.wait_for_workers(1)
        limits = client.run(
            lambda dask_worker: (dask_worker.memory_manager.memory_limit, dask_worker.state.nthreads)
        )
        self.threads = sum(threads for _, threads in limits.values())
        self._most_threads = max(threads for _, threads in limits.values())
        self._limit = None if memory is None else memory_bytes(memory)
        # Dask pauses a worker at 80% of its own limit, so tasks get half.
        self._shares = [limit // 2 // threads for limit, threads in limits.values() if limit]

    def task_bytes(self, usual: int) -> int:
        if self._limit is None:
            return min([*self._shares, usual])
        return min(self._limit // 2, room_within(self._limit)) // self._most_threads

    def holding(self, task_bytes: int, own_bytes: int = 0) -> Self:
        """Each of a worker's threads takes a task, whatever its size."""
        if self._limit is not None:
            require_room(self._most_threads * task_bytes, self._limit, "each worker")
        return self

    def check(self, inputs: Sequence[str], folder: OutputPath) -> None:
        # Nested, so that it travels as code and runs where sparsenb is missing.
        def probe(version: str, paths: Sequence[str]) -> str | None:
            import importlib.util
            import os

            if importlib.util.find_spec("sparsenb") is None:
                return "does not have sparsenb installed"
            try:
                installed = importlib.import_module("sparsenb.support.build").build_name()
            except ImportError:
                installed = importlib.import_module("sparsenb").__version__
            if installed != version:
                return f"has sparsenb {installed}, and this machine {version}"
            if unseen := [path for path in paths if not os.access(path, os.R_OK)]:
                return f"cannot read {unseen[0]}: workers need the same paths, on a shared file system"
            return None

        if fault := self.client.run_on_scheduler(probe, build_name(), ()):
            raise InputError(f"the scheduler {fault}")
        for question, *arguments in ((probe, build_name(), list(inputs)), (folder.why_unwritable,)):
            for address, fault in self.client.run(question, *arguments).items():
                if fault:
                    raise InputError(f"the worker at {address} {fault}")

    def run(self, works: Sequence[Work], tasks: Iterable[Task]) -> Generator[Task, None, None]:
        """Keeps a few tasks per thread submitted, so that the scheduler's load is the same for any image."""
        name = f"sparsenb-{uuid.uuid4().hex}"
        # A task and not scattered data, so that it is made again if its worker dies.
        shipped = self.client.submit(pickle.loads, pickle.dumps((build_name(), works)), key=f"works-{name}")
        waiting, finished = enumerate(tasks), as_completed(loop=self.client.loop)
        running: dict[Future, Task] = {}
        attempts: dict[Future, int] = {}  # of the tasks that have failed

        def top_up() -> int:
            """Submit a batch, and return how few tasks may be left before the next."""
            room = max(64, 4 * sum(self.client.nthreads().values()))
            numbered = itertools.islice(waiting, max(0, room - len(running)))
            batch = {f"tile-{name}-{number}": task for number, task in numbered}
            if not batch:
                return 0
            futures = self.client.map(_run_task, list(batch.values()), key=list(batch), shipped=shipped)
            running.update(zip(futures, batch.values(), strict=True))
            finished.update(futures)
            return room // 2

        def try_again(failed: Future) -> None:
            """Dask's own retries would also repeat what fails for bad input."""
            error, count = failed.exception(), attempts.pop(failed, 1)
            if count == len(_PAUSES) or not may_pass(error):
                raise error
            logger.info("trying a tile again: %s", error)
            task = running.pop(failed)
            future = self.client.submit(_run_task, task, shipped, _PAUSES[count], key=f"{failed.key}-again")
            running[future], attempts[future] = task, count + 1
            finished.add(future)

        try:
            low_mark = top_up()
            for future in finished:
                if future.status == "error":
                    try_again(future)
                    continue
                if future.status != "finished":
                    future.result()
                yield running.pop(future)
                if len(running) <= low_mark:
                    low_mark = top_up()
        except KilledWorker as error:
            raise SparsenbError(
                "workers keep dying on one tile: give them more memory, and run again"
            ) from error
        except CancelledError as error:
            raise SparsenbError("the scheduler went away: run the same command again to resume") from error
        finally:
            if running and self.client.status == "running":
                self.client.cancel(list(running))
