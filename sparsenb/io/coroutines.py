"""Running a library's coroutine in the thread that asks for it."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Any, TypeVar

_Result = TypeVar("_Result")


class _WithoutThreads(ThreadPoolExecutor):
    """A loop takes no other kind of executor."""

    def submit(
        self, function: Callable[..., _Result], /, *arguments: Any, **keywords: Any
    ) -> Future[_Result]:
        future: Future[_Result] = Future()
        future.set_result(function(*arguments, **keywords))
        return future


def _has_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def run_here(coroutine: Coroutine[Any, Any, object]) -> None:
    """Its buffers reuse what this thread has freed. Each other thread would keep memory of its own."""
    if _has_a_loop():  # as in a notebook, and a thread cannot run two
        with ThreadPoolExecutor(1) as other:
            return other.submit(run_here, coroutine).result()
    with closing(asyncio.new_event_loop()) as loop:
        loop.set_default_executor(_WithoutThreads())
        loop.run_until_complete(coroutine)
