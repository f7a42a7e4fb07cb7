"""A small U-shaped network that tells stripes from the scene. `python -m training.stripes` fits it.

Arrays are (channels, Y, X). Its products run through `add_mixture`, so every pixel has one order of sums.
"""

from collections.abc import Mapping
from functools import cache, reduce
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sparsenb.kernels import Kernels
from sparsenb.support.array_types import Floats
from sparsenb.support.weights import read_weights

PATH = Path(__file__).with_name("network.npz")
LARGEST = 6  # that a block takes in
OUTPUT_UNIT = 1 / 16


class Level(NamedTuple):
    """Its blocks come before and after the coarser levels, and are given by their radius along Y.

    Up to a radius of 1, a block filters gated values. Beyond, it filters their weighted means along Y.
    """

    fold: tuple[int, int]  # the finer level's values that each of its own stands for
    channels: int
    down: tuple[int, ...]
    up: tuple[int, ...]


LEVELS = (
    Level((1, 1), 8, (1, 3), (1,)),
    Level((4, 1), 16, (2, 1), (2, 0)),
    Level((1, 2), 16, (1,), (0,)),
    Level((1, 2), 24, (2,), (0,)),
    Level((1, 2), 24, (1,), (0,)),
    Level((1, 2), 32, (2, 0), ()),
)
_STEPS = np.cumprod([level.fold for level in LEVELS], 0)
GRID: tuple[int, int] = tuple(_STEPS[-1].tolist())  # of the coarsest level, to which the evidence is aligned
_TAPS = [(sum(level.down + level.up), len(level.down + level.up)) for level in LEVELS]
NETWORK_REACH: tuple[int, int] = tuple(((_STEPS * _TAPS).sum(0) + GRID).tolist())


@cache
def _weights() -> Mapping[str, Floats]:
    return {name: values.astype(np.float32) for name, values in read_weights(PATH).items()}


def log_gains(evidence: Floats, ops: Kernels) -> Floats:
    """(Y, X). The last row and column of the `GRID` must be unknown: filters wrap around through them."""
    return _level(0, evidence, evidence[-1], ops)[0] * np.float32(OUTPUT_UNIT)


def _level(depth: int, finer: Floats, known: Floats, ops: Kernels) -> Floats:
    """What this level and the coarser ones add to the finer one."""
    xp, level, name = ops.xp, LEVELS[depth], f"levels.{depth}"
    (tall, wide), weights = level.fold, _weights()
    height, width = known.shape[0] // tall, known.shape[1] // wide
    folded = (finer * known).reshape(-1, height, tall, width, wide).transpose(0, 2, 4, 1, 3)
    values = _mixed(f"{name}.fold", xp.ascontiguousarray(folded).reshape(-1, height, width), ops)
    known = reduce(xp.maximum, (known[y::tall, x::wide] for y, x in np.ndindex(tall, wide)))
    for index, radius in enumerate(level.down):
        _block(f"{name}.down.{index}", radius, values, known, ops)
    if depth + 1 < len(LEVELS):
        values += _level(depth + 1, values, known, ops)
    for index, radius in enumerate(level.up):
        _block(f"{name}.up.{index}", radius, values, known, ops)
    unfolded = _filled(weights[f"{name}.unfold.bias"].repeat(tall * wide), known.shape, ops)
    ops.add_mixture(weights[f"{name}.unfold.weight"].reshape(level.channels, -1).T, values, unfolded)
    return (
        unfolded.reshape(-1, tall, wide, height, width).transpose(0, 3, 1, 4, 2).reshape(-1, *finer.shape[1:])
    )


def _block(name: str, radius: int, values: Floats, known: Floats, ops: Kernels) -> None:
    xp, gate = ops.xp, _mixed(f"{name}.gate", values, ops)
    spare = values.shape[2] + 1
    room = ops.empty(values.size + 2 * spare)  # so that each shift of the filter is a view
    room[:spare] = room[-spare:] = 0

    def moved(y: int, x: int) -> Floats:
        start = spare + y * values.shape[2] + x
        return room[start : start + values.size].reshape(values.shape)

    biases = xp.asarray(_weights()[f"{name}.filter.bias"])[:, None, None]
    at_once = max(ops.SLAB_PIXELS // known.size, 1)  # channels: few for a CPU's cache, and many for a GPU
    for first in range(0, len(values), at_once):
        own, weights, taken, bias = (
            each[first : first + at_once] for each in (values, gate, moved(0, 0), biases)
        )
        own.clip(-LARGEST, LARGEST, out=taken)
        own += bias
        if radius < 2:
            taken *= weights.clip(0, 1, out=weights)
        else:
            xp.exp(weights.clip(-LARGEST, LARGEST, out=weights), out=weights)
            weights *= known
            taken *= weights
            xp.divide(_sums(taken, radius), _sums(weights, radius) + 1, out=taken)
        taken *= known
    taps = _weights()[f"{name}.filter.weight"]
    for y, x in np.ndindex(taps.shape[2:]):
        ops.add_mixture(taps[..., y, x], moved(y - taps.shape[2] // 2, x - 1), values)


def _sums(values: Floats, radius: int) -> Floats:
    sums = values.copy()
    for step in range(1, radius + 1):
        sums[:, step:] += values[:, :-step]
        sums[:, :-step] += values[:, step:]
    return sums


def _mixed(name: str, values: Floats, ops: Kernels) -> Floats:
    result = _filled(_weights()[f"{name}.bias"], values.shape[1:], ops)
    ops.add_mixture(_weights()[f"{name}.weight"].reshape(len(result), -1), values, result)
    return result


def _filled(biases: Floats, shape: tuple[int, ...], ops: Kernels) -> Floats:
    result = ops.empty(len(biases), *shape)
    result[...] = ops.xp.asarray(biases)[:, None, None]
    return result
