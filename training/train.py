"""Train one preset: `python -m training.train balanced`."""

import argparse
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from sparsenb.methods.learned.weights import FOLDER, FORMAT_VERSION
from training.examples import SHAPES, WHITE, Examples, draw_pools
from training.model import Cascade
from training.photographs import held_out
from training.soap import Soap

WORK = Path(__file__).resolve().parents[1] / "build" / "training"
_MATRICES = ("analysis", "synthesis", "mix", "heads")
_FLUX_WEIGHT = 1.6


class Recipe(NamedTuple):
    levels: tuple[int, ...]
    hidden: int
    radii: tuple[int, ...]
    steps: tuple[int, ...]  # of each phase, in the order of SHAPES


RECIPES = {
    "fast": Recipe((2, 1, 0), 32, (1, 1, 2), (8_000, 8_000, 6_000, 2_500, 5_000, 2_500, 3_000)),
    "balanced": Recipe(
        (2, 1, 0, 0, 0), 48, (1, 1, 1, 4, 2), (32_000, 6_000, 8_000, 2_500, 10_000, 3_000, 24_000)
    ),
    "best": Recipe(
        (2, 1, 0, 0, 0, 0, 0, 0),
        80,
        (1, 1, 1, 1, 3, 1, 1, 1),
        (9_000, 14_000, 9_000, 1_500, 2_000, 3_500, 9_000),
    ),
}
# The phase whose weights each starts from, its batch size and its peak rate. Drafts do not ship.
_PHASES = {
    "draft": (None, 12, 5e-3),
    "plane-draft": ("draft", 12, 2.5e-3),
    "tissue-draft": ("plane-draft", 12, 1.5e-3),
    "plane": ("tissue-draft", 12, 4e-4),
    "stack-draft": ("plane-draft", 3, 3.5e-3),
    "stack": ("stack-draft", 3, 1.5e-3),
    "bands": ("plane-draft", 4, 2e-3),
}


def load_pools(seed, size):
    path = WORK / f"pools-{seed}-{size}.npz"
    if not path.exists():
        np.savez(path, **draw_pools(np.random.default_rng(seed), size))
    return dict(np.load(path))


def errors(model, batch):
    """Each example's error, mean square error and share of spot flux gained."""
    clean, noisy, autocovariance, aperture, _, counted = map(torch.from_numpy, batch)
    error = noisy - model(noisy, autocovariance) - clean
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
    error = noise - model(clean + noise, torch.tensor(WHITE, dtype=torch.float32).expand(len(clean), 15, 15))
    psnr = -10 * (error.square().mean((1, 2, 3)) * (25 / 255) ** 2).log10().mean()
    return f"{report}, photographs {psnr:.3f} dB"


def fit(model, use, steps):
    _, batch_size, peak_rate = _PHASES[use]
    examples = Examples(np.random.default_rng(0), load_pools(0, 800), use)
    validation = Examples(np.random.default_rng(1), load_pools(1, 60), use).batch(12 * batch_size)
    soap = Soap([model.p[name] for name in _MATRICES])
    vectors = [values for name, values in model.p.items() if name not in _MATRICES]
    adam = torch.optim.Adam(vectors, betas=(0.9, 0.99), fused=True)
    start = time.monotonic()
    for step in range(1, steps + 1):
        batch = examples.batch(batch_size)
        square, gained = errors(model, batch)
        loss = (square + torch.from_numpy(batch.floor)).log() + _FLUX_WEIGHT * torch.maximum(
            -gained, gained / 2
        )
        model.zero_grad()
        loss.mean().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        rate = peak_rate * min(1, step / 150) * (1.005 - step / steps)
        adam.param_groups[0]["lr"] = 2 * rate
        adam.step()
        soap.step(rate)
        if step % (steps // 5) == 0:
            print(f"step {step}, {time.monotonic() - start:.0f} s: {validate(model, validation)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", choices=RECIPES)
    parser.add_argument("--only", choices=SHAPES, help="run one phase, after those that it starts from")
    arguments = parser.parse_args()
    preset, recipe = arguments.preset, RECIPES[arguments.preset]
    WORK.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    for use in [arguments.only] if arguments.only else SHAPES:
        torch.manual_seed(0)
        radii = {1: None, 3: (1,) * len(recipe.levels)}.get(SHAPES[use][0], recipe.radii)
        model = Cascade(recipe.levels, recipe.hidden, radii)
        if earlier := _PHASES[use][0]:
            model.start_from(torch.load(WORK / f"{preset}-{earlier}.pt"), pull=-0.8 if use == "bands" else 0)
        fit(model, use, recipe.steps[list(SHAPES).index(use)])
        torch.save(model.state_dict(), WORK / f"{preset}-{use}.pt")
        if not use.endswith("draft"):
            np.savez(FOLDER / f"{preset}-{use}.npz", version=FORMAT_VERSION, **model.export())


if __name__ == "__main__":
    main()
