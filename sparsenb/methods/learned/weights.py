"""Loads the trained stages, and fits them to a noise spectrum."""

from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sparsenb.kernels import Kernels
from sparsenb.kernels.cascade_stage import StageWeights
from sparsenb.kernels.cpu.simd import aligned_copy
from sparsenb.kernels.jit import Function
from sparsenb.noise.channel import patch_covariance
from sparsenb.support.array_types import Doubles
from sparsenb.support.weights import read_weights

FOLDER = Path(__file__).resolve().parent / "trained"

Stage = dict[str, Doubles]

_QUARTERS = np.arange(64).reshape(2, 4, 2, 4).transpose(0, 2, 1, 3).ravel()
_LAGS, _LONG_LAGS = np.arange(-7, 8), np.arange(-15, 16)
_HALVING = np.maximum(2 - np.abs(2 * _LAGS[:, None] - _LONG_LAGS), 0) / 4  # a 2-pixel mean, on each lag
_SLOWEST_DECAY = 0.95


@cache
def load_stages(name: str) -> tuple[Stage, ...]:
    """The arrays of each stage, from coarse to fine."""
    stages: dict[int, Stage] = {}
    for key, values in read_weights(FOLDER / f"{name}.npz").items():
        index, part = key.split("/")
        stages.setdefault(int(index), {})[part] = values
    for stage in stages.values():  # float16 storage leaves the atoms not quite blind to an offset
        stage["analysis"][1:] -= stage["analysis"][1:].mean(1, keepdims=True)
    return tuple(stages[index] for index in range(len(stages)))


def at_half_size(lags: Doubles) -> Doubles:
    """The autocovariance of 2×2 means. Beyond the table, correlation keeps decaying as it did at its edge."""
    for _ in "YX":
        last, before = lags[14, 7], lags[13, 7]
        decay = min(last / before, _SLOWEST_DECAY) if last > 0 and before > 0 else 0.0
        beyond = np.maximum(abs(_LONG_LAGS) - 7, 0)
        continued = lags[_LONG_LAGS.clip(-7, 7) + 7] * decay ** beyond[:, None]
        lags = (_HALVING @ continued).T
    return lags


class Fitted(NamedTuple):
    """A stage's weights for one noise spectrum."""

    plain: StageWeights
    packed: Any  # as a device's `run_stage` takes them


def fit_to_noise(name: str, autocovariance: Doubles, ops: Kernels) -> tuple[Fitted, ...]:
    """Each stage's weights, with its atoms scaled so that this noise has unit variance on each."""
    return _fit_to_noise(name, autocovariance.tobytes(), ops.packed, ops.OPERAND)


@lru_cache(maxsize=16)
def _fit_to_noise(name: str, autocovariance: bytes, packed: Function, operand: type) -> tuple[Fitted, ...]:
    stages, lags = load_stages(name), [np.frombuffer(autocovariance).reshape(15, 15)]
    for _ in range(int(stages[0]["level"])):
        lags.append(at_half_size(lags[-1]))
    covariances, fitted = list(map(patch_covariance, lags)), []
    for stage, unscaled in zip(stages, _unscaled(name), strict=True):
        atoms = stage["analysis"]
        sigma = np.sqrt(np.maximum(((atoms @ covariances[int(stage["level"])]) * atoms).sum(1), 0) + 1e-4)
        plain = unscaled._replace(
            analysis=aligned_copy(atoms.T / sigma),
            synthesis=aligned_copy(unscaled.synthesis * sigma[:, None]),
            bias=aligned_copy(stage["bias"] + (np.log(sigma) - np.log(sigma).mean()) @ stage["colour"]),
        )
        fitted.append(Fitted(plain, packed(plain, operand)))
    return tuple(fitted)


@cache
def _unscaled(name: str) -> list[StageWeights]:
    """Each stage's weights, before they are fitted to any noise."""
    unscaled = []
    for stage in load_stages(name):
        parts = stage | {
            "synthesis": stage["synthesis"][:, _QUARTERS],
            "taps": stage.get("taps", np.zeros(0)),
            "trust": np.reshape(stage.get("trust", 0), 1),
        }
        unscaled.append(StageWeights(*(aligned_copy(parts[field]) for field in StageWeights._fields)))
    return unscaled
