"""Shrinkage of every value of an array."""

from sparsenb.kernels.cuda.runtime import cuda, from_formula, kernel, launch_each
from sparsenb.kernels.formulas import shrinkage as formulas
from sparsenb.kernels.formulas.shrinkage import Number, Rule
from sparsenb.support.array_types import Array

_shrunk = from_formula(formulas.shrunk)


def shrink(values: Array, weights: Array, rule: Rule, out: Array, threads: int) -> None:
    """As on the CPU, whose `threads` play no part."""
    launch_each(_shrink, len(values), values, weights, *rule, out)


@kernel
def _shrink(
    count: int, values: Array, weights: Array, slope: Number, power: Number, floor: Number, out: Array
) -> None:
    at = cuda.grid(1)
    if at < count:
        out[at] = _shrunk(values[at], weights[min(at, len(weights) - 1)], slope, power, floor)
