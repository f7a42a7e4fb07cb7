"""Loads the trained stages, and fits them to a noise spectrum."""

import zipfile
import zlib
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sparsenb.errors import SparsenbError
from sparsenb.kernels.cascade_stage import StageWeights
from sparsenb.kernels.cpu.simd import aligned_copy

FOLDER = Path(__file__).resolve().parent / "trained"
FORMAT_VERSION = 1

Stage = dict[str, NDArray[np.float64]]

_QUARTERS = np.arange(64).reshape(2, 4, 2, 4).transpose(0, 2, 1, 3).ravel()
_LAG_Y, _LAG_X = (place[:, None] - place + 7 for place in np.divmod(np.arange(64), 8))
_LAGS = np.arange(-7, 8)
_HALVING = np.maximum(2 - np.abs(2 * _LAGS[:, None] - _LAGS), 0) / 4  # a 2-pixel mean's effect on each lag


@cache
def load_stages(name: str) -> tuple[Stage, ...]:
    """The arrays of each stage, from coarse to fine."""
    path = FOLDER / f"{name}.npz"
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as saved:
            if saved["version"] != FORMAT_VERSION:
                raise ValueError(f"format version {saved['version']}")
            stages: dict[int, Stage] = {}
            for key in set(saved.files) - {"version"}:
                index, part = key.split("/")
                stages.setdefault(int(index), {})[part] = saved[key].astype(np.float64)
            for stage in stages.values():  # float16 storage leaves the atoms not quite blind to an offset
                stage["analysis"][1:] -= stage["analysis"][1:].mean(1, keepdims=True)
            return tuple(stages[index] for index in range(len(stages)))
    except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile, zlib.error) as error:
        raise SparsenbError(f"the weights in {path} are damaged ({error}): install sparsenb again") from error


def fit_to_noise(name: str, autocovariance: NDArray[np.float64]) -> tuple[StageWeights, ...]:
    """Each stage's weights, with its atoms scaled so that this noise has unit variance on each."""
    return _fit_to_noise(name, autocovariance.tobytes())


@lru_cache(maxsize=16)
def _fit_to_noise(name: str, autocovariance: bytes) -> tuple[StageWeights, ...]:
    fitted = []
    for stage in load_stages(name):
        lags, atoms = np.frombuffer(autocovariance).reshape(15, 15), stage["analysis"]
        for _ in range(int(stage["level"])):
            lags = _HALVING @ lags @ _HALVING.T
        sigma = np.sqrt(np.maximum(((atoms @ lags[_LAG_Y, _LAG_X]) * atoms).sum(1), 0) + 1e-4)
        parts = stage | {
            "analysis": atoms.T / sigma,
            "synthesis": stage["synthesis"][:, _QUARTERS] * sigma[:, None],
            "bias": stage["bias"] + (np.log(sigma) - np.log(sigma).mean()) @ stage["colour"],
            "taps": stage.get("taps", np.zeros(0)),
            "trust": np.reshape(stage.get("trust", 0), 1),
        }
        fitted.append(StageWeights(*(aligned_copy(parts[field]) for field in StageWeights._fields)))
    return tuple(fitted)
