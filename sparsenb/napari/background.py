"""Work off the window's thread. The window polls for results, so that no thread ever calls into Qt."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from sparsenb.errors import SparsenbError
from sparsenb.support.secrets import without_secrets

POLL_MILLISECONDS = 100

Value = TypeVar("Value")


def in_background(work: Callable[[], Value]) -> Future[Value]:
    """On a thread that, unlike an executor's, does not hold up quitting."""
    future = Future[Value]()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def one_line(error: BaseException) -> str:
    text = str(error) if isinstance(error, SparsenbError) else f"{type(error).__name__}: {error}"
    return " ".join(without_secrets(text).splitlines())
