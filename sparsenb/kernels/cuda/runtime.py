"""The one place that imports CUDA, and that sets how its kernels are compiled and launched.

CuPy owns the memory. Under Numba's simulator, NumPy stands in for it.
"""

import importlib
import threading
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np
from numba import config
from numba.extending import is_jitted

from sparsenb.kernels.jit import Compiled, Function
from sparsenb.support.array_types import ArrayModule, Shape

cuda: Any = importlib.import_module("numba.cuda")
_SIMULATED = bool(config.ENABLE_CUDASIM)
arrays: ArrayModule = np if _SIMULATED else importlib.import_module("cupy")
ALIGNMENT = None if _SIMULATED else 16  # bytes, of shared memory, for loads of four values at once
_launching = threading.Lock()  # the simulator runs one kernel at a time, and a real launch returns at once


def kernel(function: Function) -> Compiled:
    return cuda.jit(function)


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


def launch(
    function: Compiled, blocks: int | Shape, threads: int, *arguments: object, shared_floats: int = 0
) -> None:
    """Queue a kernel on CuPy's current stream, which keeps it in order with CuPy's own work."""
    pointer = 0 if _SIMULATED else arrays.cuda.get_current_stream().ptr
    with _launching:
        stream = cuda.external_stream(pointer) if pointer else 0
        # Small tiles make small grids, of which Numba warns, though a user can do nothing about it.
        warns = config.CUDA_LOW_OCCUPANCY_WARNINGS
        config.CUDA_LOW_OCCUPANCY_WARNINGS = 0
        try:
            function[blocks, threads, stream, 4 * shared_floats](*arguments)
        finally:
            config.CUDA_LOW_OCCUPANCY_WARNINGS = warns


def launch_each(function: Compiled, count: int, *arguments: object) -> None:
    """Queue a kernel with a thread for each of `count` items, and a few more. It gets `count` first."""
    if count:
        threads = min(count, 256)
        launch(function, -(-count // threads), threads, count, *arguments)
