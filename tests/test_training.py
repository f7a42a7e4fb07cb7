"""The parts of training that need no PyTorch."""

import numpy as np
import pytest

from tests.scenes import rng
from training import stage

GRID, WIDTH = (1, 3, 4), 16


def random(seed, *shape, scale=1.0):
    return np.float32(scale * rng(seed).normal(size=shape))


@pytest.mark.parametrize("stacked", [False, True])
def test_the_hand_written_gradient_matches_differences(stacked):
    patches, kinds = int(np.prod(GRID)), 4 if stacked else 2
    shapes = stage.Weights(
        analysis=(64, 64),
        synthesis=(64, 64),
        bias=(WIDTH,),
        mix=(64 * kinds, WIDTH),
        carry=(WIDTH,),
        context=(9, WIDTH),
        context_bias=(WIDTH,),
        heads=(WIDTH, 32 * kinds),
        head_bias=(32 * kinds,),
        direct=(kinds, 64),
        blends=(3, 64),
        blend=(64,),
    )
    weights = {
        name: random(seed, *shape, scale=0.2) for seed, (name, shape) in enumerate(shapes._asdict().items())
    }
    inputs = {"noise": (patches, 64), "bends": (patches * stacked, 64), "carried": (patches, WIDTH)}
    inputs = {name: random(20 + seed, *shape) for seed, (name, shape) in enumerate(inputs.items())}
    noisy, d_out, d_hidden = random(30, patches, 64), random(31, patches, 64), random(32, patches, WIDTH)

    def run(**changed):
        values = inputs | weights | changed
        given = stage.Weights(*(values[name] for name in weights))
        return stage.forward(noisy, *(values[name] for name in inputs), GRID, given)

    def loss(**changed):
        out, hidden, _ = run(**changed)
        return (out * d_out).sum(dtype=float) + (hidden * d_hidden).sum(dtype=float)

    d_weights = stage.Weights(*map(np.zeros_like, weights.values()))
    d_inputs = stage.backward(
        d_out, d_hidden, noisy, *inputs.values(), GRID, *run()[1:], stage.Weights(**weights), d_weights
    )
    for (name, values), gradient in zip((inputs | weights).items(), (*d_inputs, *d_weights), strict=True):
        # Along the gradient itself a wrong part shows as a wrong slope, and along any other a missing one.
        for direction in (gradient / (abs(gradient).max(initial=0) or 1), random(40, *values.shape)):
            step = np.float32(1e-4) * direction
            measured = loss(**{name: values + step}) - loss(**{name: values - step})
            size = np.linalg.norm(gradient) * np.linalg.norm(step)
            assert measured == pytest.approx(2 * (gradient * step).sum(), abs=0.01 * float(size) + 3e-5), name
