"""Shrinkage of every value of an array."""

from typing import Any

from sparsenb.kernels.cuda.runtime import cuda, from_formula, kernel, launch_each
from sparsenb.kernels.formulas import shrinkage as formulas

_shrunk = from_formula(formulas.shrunk)


def shrink(values: Any, weights: Any, rule: formulas.Rule, out: Any, threads: int) -> None:
    """As on the CPU, whose `threads` play no part."""
    launch_each(_shrink, len(values), values, weights, *rule, out)


@kernel
def _shrink(count: int, values: Any, weights: Any, slope: Any, power: Any, floor: Any, out: Any) -> None:
    at = cuda.grid(1)
    if at < count:
        out[at] = _shrunk(values[at], weights[min(at, len(weights) - 1)], slope, power, floor)
