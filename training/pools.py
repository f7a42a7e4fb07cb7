"""Drawings take a while to make, so they are kept between runs."""

from pathlib import Path

import numpy as np

WORK = Path(__file__).resolve().parents[1] / "build" / "training"


def kept(draw, seed, size):
    """`draw(rng, size)`, a dict of arrays."""
    path = WORK / f"{draw.__name__}-{seed}-{size}.npz"
    if not path.exists():
        WORK.mkdir(parents=True, exist_ok=True)
        np.savez(path, **draw(np.random.default_rng(seed), size))
    return dict(np.load(path))
