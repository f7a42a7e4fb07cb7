"""A threaded product's bits follow the thread count, so a plan's products run on one thread."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy  # noqa: F401  Its BLAS must be loaded before the libraries are listed
from threadpoolctl import ThreadpoolController

_libraries = cache(ThreadpoolController)  # listing them takes milliseconds

_counting, _limit = threading.Lock(), ExitStack()
_users = 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is the whole process's, so it lasts until the last of any overlapping plans is made."""
    global _users
    with _counting:
        if not _users:
            _limit.enter_context(_libraries().limit(limits=1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with _counting:
            _users -= 1
            if not _users:
                _limit.close()
