"""Shrinkage of every value of an array."""

import multiprocessing
import os
import threading
from typing import Any

import numba

from sparsenb.kernels.formulas.shrinkage import ONE, Rule, shrunk
from sparsenb.kernels.jit import formula, kernel, parallel_kernel

_RUN = 1 << 14
_FEWEST_FOR_THREADS = 1 << 17
# Numba's workqueue layer aborts when two threads enter it, and GNU OpenMP kills a forked child that does.
_threading_layer = threading.Lock()
_first_process = os.getpid()


def shrink(values: Any, weights: Any, rule: Rule, out: Any, threads: int) -> None:
    """Shrink flat `values` into `out`, by one weight for all or one for each."""
    may_be_forked = os.getpid() != _first_process or multiprocessing.parent_process() is not None
    worthwhile = threads > 1 and len(values) >= _FEWEST_FOR_THREADS
    if worthwhile and not may_be_forked and _threading_layer.acquire(blocking=False):
        try:
            _shrink_in_parallel(values, weights, rule.slope, rule.power, rule.floor, out)
        finally:
            _threading_layer.release()
    else:
        _shrink(values, weights, rule.slope, rule.power, rule.floor, out)


@formula
def _loop(values: Any, weights: Any, slope: Any, power: Any, floor: Any, out: Any) -> None:
    if len(weights) == 1:
        weight = weights[0]
        for at in range(len(values)):
            out[at] = shrunk(values[at], weight, slope, power, floor)
    else:
        for at in range(len(values)):
            out[at] = shrunk(values[at], weights[at], slope, power, floor)


@kernel
def _shrink(values: Any, weights: Any, slope: Any, power: Any, floor: Any, out: Any) -> None:
    if power == ONE:  # a constant power lets the loop vectorise
        _loop(values, weights, slope, ONE, floor, out)
    else:
        _loop(values, weights, slope, power, floor, out)


@parallel_kernel
def _shrink_in_parallel(values: Any, weights: Any, slope: Any, power: Any, floor: Any, out: Any) -> None:
    for run in numba.prange(-(-len(values) // _RUN)):
        start, stop = run * _RUN, (run + 1) * _RUN
        own = weights if len(weights) == 1 else weights[start:stop]
        _shrink(values[start:stop], own, slope, power, floor, out[start:stop])
