"""Fits the small networks that `sparsenb.noise.estimate.networks` runs."""

import itertools
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from sparsenb.support.blas import one_blas_thread
from training.soap import Soap

_HELD_OUT = 20  # one sample in so many, which is only reported
_RATE, _WARM_UP, _DECAY = 4e-3, 200, 0.1


class Network(nn.Module):
    def __init__(self, features, hidden, outputs, together):
        super().__init__()
        sizes = [(features, hidden), (hidden * (3 if together else 1), hidden), (hidden + features, outputs)]
        self.layers = nn.ModuleList(itertools.starmap(nn.Linear, sizes))
        nn.init.zeros_(self.layers[-1].weight)

    def forward(self, features, sizes=None):
        """Runs of rows with these `sizes` are judged together."""
        first, second, last = self.layers
        hidden = nn.functional.silu(first(features))
        if sizes is not None:
            shared = [torch.segment_reduce(hidden, pick, lengths=sizes) for pick in ("mean", "max")]
            hidden = torch.cat([hidden, torch.cat(shared, -1).repeat_interleave(sizes, 0)], -1)
        return last(torch.cat([nn.functional.silu(second(hidden)), features], -1))


class Recipe(NamedTuple):
    name: str
    loss: Callable  # of the outputs and the truth
    hidden: int
    outputs: int
    steps: int
    jitter: float = 0.0  # noise on the features, which keeps a network from leaning on their fine points
    fits: int = 2


def in_parallel(job, arguments):
    with one_blas_thread(), ProcessPoolExecutor(initializer=torch.set_num_threads, initargs=(1,)) as pool:
        return list(pool.map(job, arguments))


def gathered(draw_rows, seeds):
    """The dicts of arrays that `draw_rows` gives for each seed, joined."""
    parts = in_parallel(draw_rows, seeds)
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def fit(recipe, rows, seed=0):
    """The weights of all the recipe's fits, by the names that they have in a file."""
    fits = in_parallel(partial(_fit_once, recipe, **rows), range(seed, seed + recipe.fits))
    return {f"{recipe.name}/{key}": np.array([weights[key] for weights in fits]) for key in fits[0]}


def _fit_once(recipe, seed, features, truth, sizes=None):
    """The last step's weights. With `sizes`, a sample is a run of so many rows."""
    torch.manual_seed(seed)
    features, truth, together = torch.from_numpy(features), torch.from_numpy(truth), sizes is not None
    network = Network(features.shape[1], recipe.hidden, recipe.outputs, together)
    sizes = torch.from_numpy(sizes) if together else torch.ones(len(features), dtype=int)
    ends, held_out = sizes.cumsum(0), len(sizes) // _HELD_OUT

    def loss_on(chosen, jitter=0.0):
        counts = sizes[chosen]
        rows = (ends[chosen] - counts.cumsum(0)).repeat_interleave(counts) + torch.arange(counts.sum())
        seen = features[rows].float() + jitter * torch.randn(len(rows), features.shape[1])
        return recipe.loss(network(seen, counts if together else None), truth[rows].float())

    matrices = Soap([layer.weight for layer in network.layers])
    biases = torch.optim.Adam([layer.bias for layer in network.layers])
    for step in range(recipe.steps):
        rate = _RATE * min((step + 1) / _WARM_UP, 1 - step / recipe.steps)
        network.zero_grad()
        loss_on(torch.randint(held_out, len(sizes), (64 if together else 512,)), recipe.jitter).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        for matrix in matrices.matrices:
            matrix.data *= 1 - rate * _DECAY
        matrices.step(rate)
        biases.param_groups[0]["lr"] = rate
        biases.step()
    with torch.no_grad():
        unseen, seen = (loss_on(part).item() for part in torch.arange(2 * held_out).split(held_out))
    print(f"{recipe.name}: loss {seen:.4f}, and {unseen:.4f} held out", flush=True)
    return {
        f"{index}/{part}": values.detach().half().numpy()
        for index, layer in enumerate(network.layers)
        for part, values in layer.named_parameters()
    }
