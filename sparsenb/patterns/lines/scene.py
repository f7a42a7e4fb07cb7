"""What the scene has along a whole run of rows. Offsets are white and Gaussian, and these are neither."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from sparsenb.kernels import Kernels
from sparsenb.support.array_types import ArrayModule, Floats

_HOP = 32  # half of a window in which fringes are sought
_FEWEST_WAVES = 3  # in a window. Slower ones stand out at their own Haar scale
_PEAK = 12  # times the offsets' power: beyond chance, even if that was measured a fifth too low
_MEDIAN_RADIUS = 12
_ROAD_WIDTHS = (1, 2, 3, 4, 6, 8)
_ROAD = 4.5  # standard deviations, which chance gives one column in about 30,000


def fringes_in(steps: Floats, precision: Floats, left: int, known: Sequence[float], ops: Kernels) -> Floats:
    """The peaks of a profile's spectrum, from its finest Haar details as (runs, X), and their precision.

    Peaks at the `known` frequencies count however weak.
    The windows overlap by half, on the image's own grid. `left` is the global X of the first column.
    """
    xp, (count, width), before = ops.xp, steps.shape, _HOP + left % _HOP
    analysis, synthesis, white = _fourier_tables()

    def windows(values: Floats) -> Floats:
        halves = _padded(values, before, _HOP + -(before + width) % _HOP, xp).reshape(count, -1, _HOP)
        return xp.concatenate([halves[:, :-1], halves[:, 1:]], 2).transpose(2, 0, 1)

    cosines, sines = waves = _mixed(analysis, windows(steps), ops).reshape(2, len(white), count, -1)
    noise = 2 * _HOP / _total(windows(precision), ops)
    power = (cosines * cosines + sines * sines) / (xp.asarray(white)[:, None, None] + noise)
    is_peak = power > _PEAK * xp.maximum(xp.sort(power, 0)[len(white) // 2], 1)  # a road raises all alike
    for frequency in known:
        is_peak[round(2 * _HOP * frequency) - _FEWEST_WAVES] = True
    with_skirts = is_peak.copy()
    with_skirts[1:] |= is_peak[:-1]
    with_skirts[:-1] |= is_peak[1:]
    pieces = _mixed(synthesis, (waves * with_skirts).reshape(len(analysis), count, -1), ops).transpose(
        1, 2, 0
    )
    halves = pieces[:, :-1, _HOP:] + pieces[:, 1:, :_HOP]
    return halves.reshape(count, -1)[:, before - _HOP :][:, :width]


@cache
def _fourier_tables() -> tuple[Floats, Floats, Floats]:
    """From details to waves, from waves to the profile that has such details, and the offsets' power."""
    side = 2 * _HOP
    x, waves = np.arange(side), np.arange(_FEWEST_WAVES, _HOP + 1)[:, None]
    taper, turns = np.sin((x + 0.5) * np.pi / side), np.exp(2j * np.pi * waves * x / side)
    response = (np.exp(2j * np.pi * waves / side) - 1) / 2
    forth = taper * turns.conj() / _HOP**0.5
    back = taper * turns / response * np.where(waves == _HOP, 0.5, 1) / _HOP**0.5
    tables = np.r_[forth.real, forth.imag], np.r_[back.real, -back.imag].T, abs(response[:, 0]) ** 2
    analysis, synthesis, white = (np.ascontiguousarray(table, np.float32) for table in tables)
    return analysis, synthesis, white


def edges_and_roads_in(profile: Floats, variance: Floats, ops: Kernels) -> tuple[Floats, Floats]:
    """A profile's running median, and narrow lines that stand out from that beyond its white `variance`."""
    xp, width = ops.xp, profile.shape[-1]
    median = ops.running_median(_padded(profile, _MEDIAN_RADIUS, _MEDIAN_RADIUS, xp), 2 * _MEDIAN_RADIUS + 1)
    heights = _padded((profile - median) / xp.sqrt(variance), 0, max(_ROAD_WIDTHS), xp)
    sums, is_road = xp.zeros_like(profile), xp.zeros(heights.shape, bool)
    for size in range(1, max(_ROAD_WIDTHS) + 1):
        sums += heights[..., size - 1 :][..., :width]
        if size in _ROAD_WIDTHS and (starts := abs(sums) > _ROAD * size**0.5).any():
            for x in range(size):
                is_road[..., x : x + width] |= starts
    return median, (profile - median) * is_road[..., :width]


def _mixed(matrix: Floats, values: Floats, ops: Kernels) -> Floats:
    """`matrix` times the first axis, in one order for every element."""
    result = ops.xp.zeros((len(matrix), *values.shape[1:]), np.float32)
    ops.add_mixture(matrix, ops.xp.ascontiguousarray(values), result)
    return result


def _total(values: Floats, ops: Kernels) -> Floats:
    """The sum over the first axis."""
    return _mixed(np.ones((1, len(values)), np.float32), values, ops)[0]


def _padded(values: Floats, before: int, after: int, xp: ArrayModule) -> Floats:
    """With zeros along the last axis. `pad` takes longer to set up than this to run."""
    *others, width = values.shape
    result = xp.zeros((*others, before + width + after), values.dtype)
    result[..., before : before + width] = values
    return result
