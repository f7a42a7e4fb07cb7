"""Shrinkage of every value of an array."""

import numba
import numpy as np
from numpy.typing import NDArray

from sparsenb.kernels.formulas.shrinkage import ONE, Number, Rule, shrunk
from sparsenb.kernels.jit import claim_threads, formula, kernel, parallel_kernel

_RUN = 1 << 14
_FEWEST_FOR_THREADS = 1 << 17


def shrink(
    values: NDArray[np.floating],
    weights: NDArray[np.floating],
    rule: Rule,
    out: NDArray[np.floating],
    threads: int,
) -> None:
    """Shrink flat `values` into `out`, by one weight for all or one for each."""
    with claim_threads(threads > 1 and len(values) >= _FEWEST_FOR_THREADS) as parallel:
        run = _shrink_in_parallel if parallel else _shrink
        run(values, weights, rule.slope, rule.power, rule.floor, out)


@formula
def _loop(
    values: NDArray[np.floating],
    weights: NDArray[np.floating],
    slope: Number,
    power: Number,
    floor: Number,
    out: NDArray[np.floating],
) -> None:
    if len(weights) == 1:
        weight = weights[0]
        for at in range(len(values)):
            out[at] = shrunk(values[at], weight, slope, power, floor)
    else:
        for at in range(len(values)):
            out[at] = shrunk(values[at], weights[at], slope, power, floor)


@kernel
def _shrink(
    values: NDArray[np.floating],
    weights: NDArray[np.floating],
    slope: Number,
    power: Number,
    floor: Number,
    out: NDArray[np.floating],
) -> None:
    if power == ONE:  # a constant power lets the loop vectorise
        _loop(values, weights, slope, ONE, floor, out)
    else:
        _loop(values, weights, slope, power, floor, out)


@parallel_kernel
def _shrink_in_parallel(
    values: NDArray[np.floating],
    weights: NDArray[np.floating],
    slope: Number,
    power: Number,
    floor: Number,
    out: NDArray[np.floating],
) -> None:
    for run in numba.prange(-(-len(values) // _RUN)):
        start, stop = run * _RUN, (run + 1) * _RUN
        own = weights if len(weights) == 1 else weights[start:stop]
        _shrink(values[start:stop], own, slope, power, floor, out[start:stop])
