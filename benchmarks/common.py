"""Data, scores, timing and tables that the benchmarks share."""

import argparse
import os
import re
import time
from dataclasses import dataclass
from pathlib import Path

import numba
import numpy as np
from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("SPARSENB_DATA", ROOT.parent / "shared" / "data"))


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


def race(calls, repeats=5, in_a_row=1):
    """Each named call's best time in seconds. They take turns, after one round to warm up.

    A virtual machine takes back the memory that one call has freed, and the next pays to have it again. Calls
    that are made twice `in_a_row` do not depend on the one before.
    """
    best = dict.fromkeys(calls, float("inf"))
    for lap in range(repeats + 1):
        for name, call in calls.items():
            for _ in range(in_a_row if lap else 1):
                start = time.perf_counter()
                call()
                if lap:
                    best[name] = min(best[name], time.perf_counter() - start)
    return best


def on_threads(count, call):
    """`call`, held to so many of Numba's threads."""

    def run():
        before = numba.get_num_threads()
        numba.set_num_threads(count)
        try:
            return call()
        finally:
            numba.set_num_threads(before)

    return run


def command_line(description):
    """A parser with the option that every benchmark has."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--trial", action="store_true", help="try the command briefly, and write no page")
    return parser


def print_table(header, rows):
    """A Markdown table, printed row by row as `rows` yields them."""
    lines = [_table_row(header), "|---" * len(header) + "|"]
    print("", *lines, sep="\n")
    for row in rows:
        lines.append(_table_row(row))
        print(lines[-1], flush=True)
    return "\n".join(lines)


def _table_row(cells):
    return "| " + " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |"


@dataclass(frozen=True)
class Page:
    """A page of docs/benchmarks. Each table stands between `<!-- table: NAME -->` and `<!-- end -->`."""

    name: str
    write: bool

    def table(self, name, header, rows):
        """Print a table, and put it in its place on the page."""
        path = ROOT / "docs" / "benchmarks" / f"{self.name}.md"
        start = f"<!-- table: {name} -->"
        place = re.compile(f"(?<={re.escape(start)}).*?(?=<!-- end -->)", re.DOTALL)
        if len(place.findall(path.read_text("utf-8"))) != 1:  # before the rows take their minutes
            raise SystemExit(f"{path} needs one {start}, and <!-- end --> after it")
        table = print_table(header, rows)
        if self.write:
            path.write_text(place.sub(lambda _: f"\n{table}\n\n", path.read_text("utf-8")), "utf-8")

    def tables(self, tables, names):
        """Those of `{name: (header, rows)}` that are named, or else all."""
        if unknown := set(names) - set(tables):
            raise SystemExit(f"no table {min(unknown)!r}: choose among {', '.join(tables)}")
        for name in names or tables:
            self.table(name, *tables[name])
