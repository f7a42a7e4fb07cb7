"""The one place that imports CUDA, and that sets how its kernels are compiled and launched.

CuPy owns the memory.
"""

import importlib
import threading
from contextlib import suppress
from functools import cache, lru_cache
from types import FunctionType
from typing import Any

from numba import config
from numba.extending import is_jitted

from sparsenb.kernels.jit import Compiled, Function
from sparsenb.support.array_types import ArrayModule

cuda: Any = importlib.import_module("numba.cuda")
arrays: ArrayModule = importlib.import_module("cupy")
_SIMULATED = bool(config.ENABLE_CUDASIM)
ALIGNMENT = None if _SIMULATED else 16  # bytes, of shared memory, for loads of four values at once
_configuring = threading.Lock()


def kernel(function: Function) -> Compiled:
    """Compiled at its first launch, unless an earlier process has left it in the cache."""
    dispatcher = cuda.jit(function)
    if not _SIMULATED:
        from sparsenb.kernels.cuda.caching import KernelCache

        with suppress(RuntimeError):  # no writable cache folder: compile in each process instead
            dispatcher._cache = KernelCache(function)
    return dispatcher


def device_function(function: Function) -> Compiled:
    return cuda.jit(device=True)(function)


@cache
def from_formula(formula: Compiled) -> Compiled:
    """A formula of the CPU's kernels, and those that it calls, as device functions."""
    source = formula.py_func
    names = {
        name: source.__globals__[name] for name in source.__code__.co_names if name in source.__globals__
    }
    scope = {name: from_formula(value) if is_jitted(value) else value for name, value in names.items()}
    return device_function(FunctionType(source.__code__, {"__name__": source.__module__, **scope}))


def launch(function: Compiled, blocks: int, threads: int, *arguments: object, shared_floats: int = 0) -> None:
    """Queue a kernel on CuPy's current stream, which keeps it in order with CuPy's own work."""
    _queue(function, blocks, threads, 4 * shared_floats, arguments)


def _queue(function: Compiled, blocks: int, threads: int, shared_bytes: int, arguments: tuple) -> None:
    stream = _numba_stream(arrays.cuda.get_current_stream().ptr)
    # Small tiles make small grids, of which Numba warns, though a user can do nothing about it.
    with _configuring:
        warns, config.CUDA_LOW_OCCUPANCY_WARNINGS = config.CUDA_LOW_OCCUPANCY_WARNINGS, 0
        try:
            configured = function[blocks, threads, stream, shared_bytes]
        finally:
            config.CUDA_LOW_OCCUPANCY_WARNINGS = warns
    configured(*arguments)


@lru_cache(maxsize=64)  # Numba reuses a launch's configuration only for the very same object
def _numba_stream(pointer: int) -> object:
    return cuda.external_stream(pointer) if pointer and not _SIMULATED else 0


def launch_each(function: Compiled, count: int, *arguments: object) -> None:
    """Queue a kernel with a thread for each of `count` items, and a few more. It gets `count` first."""
    if count:
        threads = min(count, 256)
        launch(function, -(-count // threads), threads, count, *arguments)
