"""The one place that sets how kernels are compiled."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core import event

# Full fastmath gives a loop's vector body and scalar tail different bits, so results would follow the tiling.
_OPTIONS = {"nogil": True, "fastmath": {"contract"}, "error_model": "numpy", "no_cfunc_wrapper": True}


class _FirstCompileNotice(event.Listener):
    """Explains the pause of a first call. Numba sends this event only when its cache has no answer."""

    given = False

    def on_start(self, started: Any) -> None:
        if not self.given and started.data["dispatcher"].__module__.startswith("sparsenb."):
            self.given = True
            logging.getLogger("sparsenb").warning("sparsenb is compiling its kernels for this machine, once.")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _FirstCompileNotice())


def _cached(dispatcher: Any) -> Any:
    with suppress(RuntimeError):  # no writable cache folder: compile in each process instead
        dispatcher.enable_caching()
    return dispatcher


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a serial entry point, which any thread may call."""
    return _cached(numba.njit(**_OPTIONS)(function))


def parallel_kernel(function: Callable[..., Any]) -> Any:
    """Compile a `prange` entry point. Some threading layers abort if two threads call these at once."""
    return _cached(numba.njit(parallel=True, **_OPTIONS)(function))


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call. Leaving out its Python wrapper shortens the first call."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def formula(function: Callable[..., Any]) -> Any:
    """Compile a small function that is always inlined into its caller."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


def thread_count() -> int:
    """Threads to use, as set by `numba.set_num_threads` or `NUMBA_NUM_THREADS`."""
    return int(numba.get_num_threads())
