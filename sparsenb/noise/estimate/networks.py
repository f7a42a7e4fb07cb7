"""The estimator's networks. `python -m training.estimator` fits them."""

from functools import cache
from pathlib import Path

import numpy as np

from sparsenb.support.array_types import Doubles
from sparsenb.support.weights import read_weights

PATH = Path(__file__).with_name("networks.npz")


@cache
def layers_of(name: str, path: Path = PATH) -> list[tuple[Doubles, Doubles]]:
    arrays = read_weights(path)
    return [(arrays[f"{name}/{layer}/weight"], arrays[f"{name}/{layer}/bias"]) for layer in range(3)]


def judge(name: str, features: Doubles, path: Path = PATH, together: bool = False) -> Doubles:
    """A network's outputs for (..., features). Its last layer sees the features too.

    Rows that are judged `together` also see the mean and the greatest of one another's first hidden values.
    """
    first, second, last = layers_of(name, path)
    hidden = _silu(_linear(first, features))
    if together:
        shared = np.r_[hidden.mean(0), hidden.max(0)]
        hidden = np.column_stack([hidden, np.tile(shared, (len(hidden), 1))])
    return _linear(last, np.concatenate([_silu(_linear(second, hidden)), features], -1))


def _silu(values: Doubles) -> Doubles:
    return values * (1 + np.tanh(values / 2)) / 2


def _linear(layer: tuple[Doubles, Doubles], values: Doubles) -> Doubles:
    weight, bias = layer
    return np.einsum("oi,...i->...o", weight, values) + bias  # BLAS's bits would follow the thread count
