"""Data, scores and timing that the benchmarks share."""

import os
import time
from pathlib import Path

import numpy as np
from PIL import Image

DATA = Path(os.environ.get("SPARSENB_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))


def read(path):
    return np.asarray(Image.open(path), float)


def add_noise(clean, sigma, seed=0):
    return (clean + sigma * np.random.default_rng(seed).standard_normal(clean.shape)).astype(np.float32)


def noisy_set(name, sigma):
    """(clean, noisy) for each photograph of a set."""
    images = [read(path) for path in sorted((DATA / name).glob("*.png"))]
    return [(clean, add_noise(clean, sigma, seed)) for seed, clean in enumerate(images)]


def mosaic(side):
    """A clean square of any size, tiled from the larger photographs of Set12."""
    images = [read(path) for path in sorted((DATA / "set12").glob("*.png"))[7:]]
    count = -(-side // 512)
    rows = [[images[(2 * i + j) % len(images)] for j in range(count)] for i in range(count)]
    return np.block(rows)[:side, :side]


def psnr(estimate, clean):
    return 10 * np.log10(255**2 / np.mean((np.clip(estimate, 0, 255) - clean) ** 2))


def mean_psnr(denoise, pairs):
    return float(np.mean([psnr(denoise(noisy), clean) for clean, noisy in pairs]))


def race(calls, repeats=5):
    """Each named call's best time in seconds. They take turns, after one round to warm up."""
    best = dict.fromkeys(calls, float("inf"))
    for lap in range(repeats + 1):
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            if lap:
                best[name] = min(best[name], time.perf_counter() - start)
    return best


def print_table(header, rows):
    """A Markdown table, printed row by row as `rows` yields them."""
    print("\n| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        print(
            "| " + " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row) + " |",
            flush=True,
        )
