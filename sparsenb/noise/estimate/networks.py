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

    @classmethod
    def of(cls, weight: Doubles, bias: Doubles) -> "Layer":
        padded = np.pad(weight.T, [(0, 0), (0, -len(weight) % LANES)])
        return cls(aligned_copy(padded), bias.astype(np.float32))

    def __call__(self, values: Floats) -> Floats:
        return product(values, self.weight)[:, : len(self.bias)] + self.bias


class Network(NamedTuple):
    first: Layer
    second: Layer
    of_shared: Layer | None  # if rows also see the mean and the greatest of one another's first hidden values
    last: Layer  # which sees the features too

    def __call__(self, features: Floats) -> Floats:
        hidden = _silu(self.first(features))
        sums = self.second(hidden)
        if self.of_shared is not None:
            sums += self.of_shared(np.concatenate([hidden.sum(0) / len(hidden), hidden.max(0)])[None])
        return self.last(np.concatenate([_silu(sums), features], 1))


def opinions(name: str, features: Doubles, path: Path = PATH) -> Doubles:
    """(fits, rows, outputs), for (rows, features)."""
    inputs = features.astype(np.float32, order="C")
    return np.array([network(inputs) for network in fits_of(name, path)], float)


def judge(name: str, features: Doubles, path: Path = PATH) -> Doubles:
    """The mean of the `opinions`, which errs less on what no simulation was like."""
    each = opinions(name, features, path)
    return each.sum(0) / len(each)


@cache
def fits_of(name: str, path: Path = PATH) -> list[Network]:
    arrays, fits = read_weights(path), []
    for index in range(len(arrays[f"{name}/0/bias"])):
        first, (weight, bias), last = (
            [arrays[f"{name}/{layer}/{part}"][index] for part in ("weight", "bias")] for layer in range(3)
        )
        own, shared = np.split(weight, [len(bias)], 1)
        of_shared = Layer.of(shared, np.zeros(len(shared))) if shared.size else None
        fits.append(Network(Layer.of(*first), Layer.of(own, bias), of_shared, Layer.of(*last)))
    return fits


def _silu(values: Floats) -> Floats:
    half = values * np.float32(0.5)
    return half + half * np.tanh(half)
