"""Train the presets: `python -m training.train`."""

import argparse
import time
from typing import NamedTuple

import numpy as np
import torch

from sparsenb.methods.learned.weights import FOLDER
from sparsenb.support.weights import FORMAT_VERSION
from training.detectors import WHITE
from training.examples import Examples, draw_pools
from training.model import Cascade
from training.photographs import held_out
from training.polish import PolishExamples, draw_polish_pools
from training.pools import WORK, kept
from training.soap import Soap

_MATRICES = ("analysis", "synthesis", "mix", "heads")
_FLUX_WEIGHT = 1.6


class Recipe(NamedTuple):
    levels: tuple[int, ...]
    hidden: int
    radii: tuple[int, ...]
    steps: dict[str, int]
    grown_from: str | None = None  # the preset whose weights for planes it starts from


RECIPES = {
    "fast": Recipe(
        (2, 1, 0), 32, (1, 1, 2), {"plane": 24_000, "stack": 7_000, "bands": 4_000, "polish": 14_000}
    ),
    "balanced": Recipe(
        (2, 1, 0, 0, 0),
        48,
        (1, 1, 1, 4, 2),
        {"plane": 56_000, "stack": 12_000, "bands": 16_000, "polish": 26_000},
    ),
    "best": Recipe(
        (2, 1, 0, 0, 0, 0, 0, 0),
        80,
        (1, 1, 1, 1, 3, 1, 1, 1),
        {"plane": 30_000, "stack": 5_000, "bands": 6_000, "polish": 32_000},
        grown_from="balanced",
    ),
}
_BATCH_SIZES = {"plane": 8, "stack": 3, "bands": 4, "polish": 8}
_SHIPPED_AS = {"stack": "stack", "bands": "bands", "polish": "plane"}
_RATE_FROM_SCRATCH, _RATE_ONWARDS, _RATE_OF_POLISH = 4.5e-3, 2.5e-3, 1.8e-3


def errors(model, batch):
    """Each example's error, mean square error and share of spot flux gained."""
    clean, noisy, _, aperture, _, counted = map(torch.from_numpy, batch)
    error = noisy - model(noisy, batch.autocovariance) - clean
    return (counted * error.square()).mean((1, 2, 3)), (error * aperture).sum((1, 2, 3))


@torch.no_grad()
def validate(model, batch):
    """Scores on drawings from another seed and, for planes, on held-out photographs."""
    square, gained = errors(model, batch)
    report = (
        f"drawn {-10 * (square + 0.02).log10().mean():.3f} dB, spot flux {1 + gained[gained != 0].mean():.3f}"
    )
    if model.radii:
        return report
    clean = torch.tensor(np.array(held_out()))[:, None] / 25
    noise = torch.randn(clean.shape, generator=torch.Generator().manual_seed(0))
    error = noise - model(clean + noise, [WHITE] * len(clean))
    psnr = -10 * (error.square().mean((1, 2, 3)) * (25 / 255) ** 2).log10().mean()
    return f"{report}, photographs {psnr:.3f} dB"


def examples_for(phase, seed, pool_seed, pool_size):
    rng, pools = np.random.default_rng(seed), kept(draw_pools, pool_seed, pool_size)
    if phase == "polish":
        return PolishExamples(rng, pools | kept(draw_polish_pools, pool_seed + 2, pool_size))
    return Examples(rng, pools, phase)


def fit(model, phase, steps, peak_rate, seed):
    batch_size = _BATCH_SIZES[phase]
    examples = examples_for(phase, seed, 0, 800)
    validation = examples_for(phase, 1, 1, 60).batch(12 * batch_size)
    soap = Soap([model.p[name] for name in _MATRICES])
    vectors = [values for name, values in model.p.items() if name not in _MATRICES]
    adam = torch.optim.Adam(vectors, betas=(0.9, 0.99), fused=True)
    start = time.monotonic()
    for step in range(1, steps + 1):
        batch = examples.batch(batch_size)
        square, gained = errors(model, batch)
        loss = (square + torch.from_numpy(batch.floor)).log() + _FLUX_WEIGHT * gained.abs()
        model.zero_grad()
        loss.mean().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        rate = peak_rate * min(1, step / 150) * (1.005 - step / steps)
        adam.param_groups[0]["lr"] = 2 * rate
        adam.step()
        soap.step(rate)
        if step % (steps // 5) == 0:
            print(f"step {step}, {time.monotonic() - start:.0f} s: {validate(model, validation)}", flush=True)


def train(preset, phase):
    """The weights for planes come first, and every other phase starts from them."""
    recipe = RECIPES[preset]
    torch.manual_seed(0)
    radii = {"stack": recipe.radii, "bands": (1,) * len(recipe.levels)}.get(phase)
    model = Cascade(recipe.levels, recipe.hidden, radii)
    parent = recipe.grown_from if phase == "plane" else preset
    if parent:
        model.start_from(torch.load(WORK / f"{parent}-plane.pt"), pull=-0.8 if phase == "bands" else 0)
    rate, seed = (_RATE_ONWARDS, 2) if parent else (_RATE_FROM_SCRATCH, 0)
    if phase == "polish":
        rate, seed = _RATE_OF_POLISH, 3
    fit(model, phase, recipe.steps[phase], rate, seed)
    torch.save(model.state_dict(), WORK / f"{preset}-{phase}.pt")
    if phase in _SHIPPED_AS:
        np.savez(FOLDER / f"{preset}-{_SHIPPED_AS[phase]}.npz", version=FORMAT_VERSION, **model.export())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", metavar="PRESET", default=RECIPES, help="by default, all")
    parser.add_argument(
        "--only", choices=_BATCH_SIZES, help="run one phase, after the one that it starts from"
    )
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    for preset in arguments.presets:
        for phase in [arguments.only] if arguments.only else _BATCH_SIZES:
            train(preset, phase)


if __name__ == "__main__":
    main()
