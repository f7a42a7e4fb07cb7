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


def judge(name: str, features: Doubles, path: Path = PATH) -> Doubles:
    """A network's outputs for (..., features). Its last layer sees the features too."""
    *hidden_layers, last_layer = layers_of(name, path)
    hidden = features
    for layer in hidden_layers:
        hidden = _linear(layer, hidden)
        hidden *= (1 + np.tanh(hidden / 2)) / 2
    return _linear(last_layer, np.concatenate([hidden, features], -1))


def _linear(layer: tuple[Doubles, Doubles], values: Doubles) -> Doubles:
    weight, bias = layer
    return np.einsum("oi,...i->...o", weight, values) + bias  # BLAS's bits would follow the thread count
