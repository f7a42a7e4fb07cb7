"""Shrinkage of one number, shared by the CPU and CUDA kernels.

Each formula returns the x that minimises ½(x − value)² + penalty(x). Constants are float32, since a bare
literal would promote a GPU's arithmetic to float64. Given float64, the formulas keep it.
"""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sparsenb.kernels.jit import formula, helper

Number: TypeAlias = Any  # one float inside a kernel: float32, unless its caller works in float64

ZERO, HALF, ONE, TWO, INFINITY = np.array([0, 0.5, 1, 2, np.inf], np.float32)
_ROUNDING = np.float32(2e-7)
_NEWTON_STEPS = 40
_NEWTON_PRECISION = np.float32(1e-4)  # of the last step taken, so the error is near its square


class Rule(NamedTuple):
    """The shape of a penalty. A `power` other than 1 selects ℓp shrinkage, and 1 selects firm shrinkage."""

    slope: Number = ONE
    power: Number = ONE
    floor: Number = -INFINITY  # 0 for non-negative results


@formula
def firm(size: Number, threshold: Number, slope: Number) -> Number:
    """Zero up to `threshold`, then `slope` until it meets the identity. A slope of 1 is soft thresholding."""
    return min(size, slope * max(size - threshold, ZERO))


@formula
def dead_zone(weight: Number, power: Number) -> Number:
    """The largest size that shrinks to zero."""
    if power >= ONE:
        return weight if power == ONE else ZERO * weight
    jump = (TWO * weight * (ONE - power)) ** (ONE / (TWO - power))
    return jump * (TWO - power) / (TWO - TWO * power)


@helper
def lp(size: Number, weight: Number, power: Number) -> Number:
    """Shrinkage for the penalty weight·xᵖ, where 0 < p ≤ 2."""
    if size <= dead_zone(weight, power):
        return ZERO
    if size == INFINITY or weight == ZERO:
        return size
    # The share s of `size` that is kept solves s + pull·s^(p − 1) = 1. That is convex in log s, so Newton's
    # method falls to the largest root from any start above it.
    bend = power - ONE
    log_pull = math.log(weight * power) + (bend - ONE) * math.log(size)
    log_share = min(ZERO, -log_pull / bend) if bend > ZERO else ZERO
    for _ in range(_NEWTON_STEPS):
        share, rest = math.exp(log_share), math.exp(log_pull + bend * log_share)
        step = (share + rest - ONE) / (share + bend * rest)
        log_share -= step
        if not step > _NEWTON_PRECISION:
            break
    return size * math.exp(log_share)


@formula
def shrunk(value: Number, weight: Number, slope: Number, power: Number, floor: Number) -> Number:
    """`value` under the `Rule` (slope, power, floor)."""
    size = abs(max(value, floor))
    size = firm(size, weight, slope) if power == ONE else lp(size, weight, power)
    return math.copysign(size, value) + ZERO  # adding zero turns −0 into 0


@formula
def stepped_slope(slope: Number, step: Number) -> Number:
    """The slope of firm shrinkage for the same penalty, times a gradient `step` of at most 1."""
    return ONE / (ONE - step * (ONE - ONE / slope))


@formula
def momentum(age: int) -> Number:
    """FISTA's share of the last move that is repeated, `age` steps after a restart."""
    return max(ONE - (ONE + TWO) / (np.float32(age) + TWO), ZERO)


@formula
def patch_weight(atoms_used: int, crowding: Number) -> Number:
    """A patch's say in the average. Each atom that it uses lets more noise through."""
    return ONE / (ONE + crowding * np.float32(atoms_used))


@formula
def resolution(peak: Number, size: int) -> Number:
    """The smallest correlation that float32 resolves, in a signal of `size` values that reach `peak`."""
    return _ROUNDING * math.sqrt(np.float32(size)) * peak
