"""A threaded product's bits follow the thread count, so a plan's products run on one thread."""

from contextlib import AbstractContextManager
from functools import cache

import numpy  # noqa: F401  Its BLAS must be loaded before the libraries are listed
from threadpoolctl import ThreadpoolController

_libraries = cache(ThreadpoolController)  # listing them takes milliseconds


def one_blas_thread() -> AbstractContextManager[object]:
    return _libraries().limit(limits=1, user_api="blas")
