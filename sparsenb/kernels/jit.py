"""The one place that sets how kernels are compiled, and when they may use Numba's threads."""

import hashlib
import logging
import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import numba
from numba.core import caching, compiler
from numba.core.runtime import rtsys

from sparsenb.support import allocation

Function: TypeAlias = Callable[..., Any]
Compiled: TypeAlias = Any  # a Numba dispatcher

# Full fastmath gives a loop's vector body and scalar tail different bits, so results would follow the tiling.
_OPTIONS = {"nogil": True, "fastmath": {"contract"}, "error_model": "numpy", "no_cfunc_wrapper": True}
_threading_layer = threading.Lock()
_first_process = os.getpid()


@cache
def _announce_compiling() -> None:
    logging.getLogger("sparsenb").warning("sparsenb is compiling its kernels for this machine, once.")


class _AnnouncingCompiler(compiler.Compiler):
    """Explains the pause of a first call. Numba makes a compiler only when its cache has no answer."""

    def define_pipelines(self) -> list[object]:
        _announce_compiling()
        return super().define_pipelines()


@cache
def sources_digest(with_cuda: bool = False) -> str:
    paths = sorted(Path(__file__).parent.rglob("*.py"))
    sources = (path.read_bytes() for path in paths if with_cuda or path.parent.name != "cuda")
    return hashlib.sha256(b"".join(sources)).hexdigest()[:12]


class _CacheFiles(caching.CompileResultCacheImpl):
    """Named after all the kernels' sources, since Numba would miss a change to a callee in another file."""

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        return f"{super().get_filename_base(fullname, abiflags)}.{sources_digest()}"


class CacheIndex(caching.IndexDataCacheFile):
    """Names compiled code after its key, which holds the CPU and the argument types.

    Numba numbers it without a lock, so machines that share a folder could load each other's.
    """

    def save(self, key: object, data: object) -> None:
        name = self._data_name(int(hashlib.sha256(repr(key).encode()).hexdigest()[:16], 16))
        self._save_data(name, data)
        self._save_index(self._load_index() | {key: name})


class _Cache(caching.FunctionCache):
    _impl_class = _CacheFiles

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = CacheIndex(self._cache_path, self._impl.filename_base, stamp)

    def load_overload(self, sig: object, target_context: object) -> object:
        """Numba would first import all that it can compile, which is a quarter of a command's start."""
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def _entry_point(function: Function, parallel: bool) -> Compiled:
    dispatcher = numba.njit(parallel=parallel, pipeline_class=_AnnouncingCompiler, **_OPTIONS)(function)
    with suppress(RuntimeError):  # no writable cache folder: compile in each process instead
        dispatcher._cache = _Cache(function)
    return dispatcher


def kernel(function: Function) -> Compiled:
    """Compile a serial entry point, which any thread may call."""
    return _entry_point(function, parallel=False)


def parallel_kernel(function: Function) -> Compiled:
    """Compile a `prange` entry point, to be called only where `claim_threads` grants it."""
    return _entry_point(function, parallel=True)


def helper(function: Function) -> Compiled:
    """Compile a function that only kernels call. Leaving out its Python wrapper shortens the first call."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def formula(function: Function) -> Compiled:
    """Compile a small function that is always inlined into its caller."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


def thread_count() -> int:
    """Threads to use, as set by `numba.set_num_threads` or `NUMBA_NUM_THREADS`, or else the cores given."""
    threads = int(numba.get_num_threads())
    is_set = "NUMBA_NUM_THREADS" in os.environ or threads != numba.config.NUMBA_DEFAULT_NUM_THREADS
    return threads if is_set else min(threads, allocation.cpu_count())


@contextmanager
def claim_threads(wanted: bool) -> Iterator[bool]:
    """Whether the block may call a parallel kernel. If not, it calls the serial one, and waits for nobody.

    Numba's workqueue layer aborts when two threads enter it, and GNU OpenMP kills a forked child that does.
    """
    may_be_forked = os.getpid() != _first_process or multiprocessing.parent_process() is not None
    granted = wanted and not may_be_forked and _threading_layer.acquire(blocking=False)
    try:
        yield granted
    finally:
        if granted:
            _threading_layer.release()
