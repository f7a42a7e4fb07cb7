"""Waiting for servers in several threads."""

import gc
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

AT_ONCE = 32


def concurrently(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Like `map`. A failure cancels what has not begun."""
    if len(items := list(items)) <= 1:
        return list(map(function, items))
    with ThreadPoolExecutor(AT_ONCE) as executor:
        return list(executor.map(function, items))


_pausing = threading.Lock()
_pauses = 0


@contextmanager
def collecting_garbage_afterwards() -> Iterator[None]:
    """h5py holds its lock while it waits for bytes, and needs that lock to free any of its objects.

    If the thread that fetches the bytes happened to collect one, both would wait forever.
    """
    global _pauses
    with _pausing:
        is_needed = "h5py" in sys.modules and (_pauses > 0 or gc.isenabled())
        if is_needed:
            _pauses += 1
            gc.disable()
    try:
        yield
    finally:
        with _pausing:
            _pauses -= is_needed
            if is_needed and not _pauses:
                gc.enable()
        if is_needed and _pauses:  # overlapping reads may never all end
            gc.collect(0)


_own = threading.local()


@contextmanager
def on_one_of(cores: threading.Semaphore) -> Iterator[None]:
    """Run a task once a core is free. `stepping_aside` lends the core to another task."""
    with cores:
        _own.cores = cores
        try:
            yield
        finally:
            _own.cores = None


@contextmanager
def stepping_aside() -> Iterator[None]:
    """Around a wait for a server."""
    if cores := getattr(_own, "cores", None):
        cores.release()
    try:
        yield
    finally:
        if cores:
            cores.acquire()
