"""How long the viewer takes to show a new 1024² view of a gigapixel file, in headless Chromium."""

import statistics
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import tifffile

from benchmarks.common import Page, command_line
from harness.browser import browser_page, drag, open_viewer, served, wait_until_done
from sparsenb.cli.demo import draw_cells

TILE, MOVES = 512, 8


def write_plane(path, side):
    noisy = np.random.default_rng(0).poisson(2 + 30 * draw_cells()).astype(np.uint8)
    corners = np.arange(0, side, TILE) % len(noisy)
    tiles = (noisy[y : y + TILE, x : x + TILE] for y in corners for x in corners)
    tifffile.imwrite(path, tiles, shape=(side, side), dtype=np.uint8, tile=(TILE, TILE))


def write_stack(path, depth):
    planes = np.random.default_rng(0).poisson(2 + 30 * draw_cells(), (16, 2048, 2048)).astype(np.uint8)
    tifffile.imwrite(path, planes[np.arange(depth) % len(planes)])


def rows(path, side, depth):
    for name, write in (
        (f"A tiled plane of {side:,}²", partial(write_plane, side=side)),
        (f"A stack of {depth} × 2,048²", partial(write_stack, depth=depth)),
    ):
        write(path)
        with served(path) as address, browser_page() as page:
            open_viewer(page, address)
            for method in ("balanced", "fast", "best"):
                page.get_by_label("Method").select_option(method)
                page.get_by_text(f"--method {method}").wait_for(
                    state="hidden" if method == "balanced" else "visible"
                )
                wait_until_done(page)
                totals, server = [], []
                for move in range(MOVES):  # to and fro, but never to a view that is kept
                    totals.append(drag(page, *[(-1) ** move * (100 + 10 * move)] * 2))
                    server.append(float(page.get_by_text("pixels in").inner_text().split()[-2]))
                yield name, method, statistics.median(server[1:]), statistics.median(totals[1:])


def main():
    trial = command_line(__doc__).parse_args().trial
    side, depth = (2048, 2) if trial else (32_768, 256)
    header = ["File", "Method", "Reading, denoising and colouring, s", "Mouse release to drawn, s"]
    with tempfile.TemporaryDirectory() as folder:
        Page("viewer", write=not trial).table("panning", header, rows(Path(folder, "noisy.tif"), side, depth))


if __name__ == "__main__":
    main()
