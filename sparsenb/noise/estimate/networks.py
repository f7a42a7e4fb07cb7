"""The estimator's networks. `python -m training.estimator` fits them."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sparsenb.kernels.cpu.simd import LANES, aligned_copy
from sparsenb.kernels.cpu.statistics import product
from sparsenb.support.array_types import Doubles, Floats
from sparsenb.support.weights import read_weights

PATH = Path(__file__).with_name("networks.npz")


class Layer(NamedTuple):
    weight: Floats  # (inputs, outputs), with zeros up to a whole number of vectors
    bias: Floats

    def __call__(self, values: Floats) -> Floats:
        return product(values, self.weight)[:, : len(self.bias)] + self.bias


@cache
def layers_of(name: str, path: Path = PATH) -> tuple[Layer, Layer, Layer | None, Layer]:
    """The first, the second, any part of that for what rows share, and the last."""
    arrays = read_weights(path)
    first, second, last = ([arrays[f"{name}/{at}/{part}"] for part in ("weight", "bias")] for at in range(3))
    own, shared = np.split(second[0], [len(first[0])], 1)
    of_shared = _layer(shared, np.zeros(len(shared))) if shared.size else None
    return _layer(*first), _layer(own, second[1]), of_shared, _layer(*last)


def _layer(weight: Doubles, bias: Doubles) -> Layer:
    padded = np.pad(weight.T, [(0, 0), (0, -len(weight) % LANES)])
    return Layer(aligned_copy(padded), bias.astype(np.float32))


def judge(name: str, features: Doubles, path: Path = PATH) -> Doubles:
    """A network's outputs for (rows, features). Its last layer sees the features too.

    In some networks, rows also see the mean and the greatest of one another's first hidden values.
    """
    first, second, of_shared, last = layers_of(name, path)
    inputs = features.astype(np.float32, order="C")
    hidden = _silu(first(inputs))
    sums = second(hidden)
    if of_shared is not None:
        sums += of_shared(np.concatenate([hidden.sum(0) / len(hidden), hidden.max(0)])[None])
    return last(np.concatenate([_silu(sums), inputs], 1)).astype(float)


def _silu(values: Floats) -> Floats:
    half = values * np.float32(0.5)
    return half + half * np.tanh(half)
