"""How long the viewer takes to show a new 1024² view of a gigapixel file, in headless Chromium."""

import statistics
import tempfile
from pathlib import Path

import numpy as np
import tifffile

from benchmarks.common import print_table
from harness.browser import CORNER, DENOISED, browser_page, drag, open_viewer, served  # noqa: F401
from sparsenb.cli.demo import draw_cells

SIDE, TILE, MOVES = 32_768, 512, 8


def write_gigapixel(path):
    noisy = np.random.default_rng(0).poisson(2 + 30 * draw_cells()).astype(np.uint8)
    corners = np.arange(0, SIDE, TILE) % len(noisy)
    tiles = (noisy[y : y + TILE, x : x + TILE] for y in corners for x in corners)
    tifffile.imwrite(path, tiles, shape=(SIDE, SIDE), dtype=np.uint8, tile=(TILE, TILE))


def write_stack(path):
    planes = np.random.default_rng(0).poisson(2 + 30 * draw_cells(), (16, 2048, 2048)).astype(np.uint8)
    tifffile.imwrite(path, np.tile(planes, (16, 1, 1)))


def rows(path):
    for name, write in (
        ("A tiled plane of 32,768²", write_gigapixel),
        ("A stack of 256 × 2,048²", write_stack),
    ):
        write(path)
        with served(path) as address, browser_page() as page:
            open_viewer(page, address)
            for method in ("balanced", "fast", "best"):
                page.get_by_label("Method").select_option(method)
                totals, server = [], []
                for move in range(MOVES):  # there and back; the first also waits for the new method
                    totals.append(drag(page, *[(-1) ** move * 150] * 2))
                    server.append(float(page.get_by_text("pixels in").inner_text().split()[-2]))
                yield name, method, statistics.median(server[1:]), statistics.median(totals[1:])


def main():
    header = ["File", "Method", "Reading and denoising, s", "Mouse release to drawn, s"]
    with tempfile.TemporaryDirectory() as folder:
        print_table(header, rows(Path(folder, "gigapixel.tif")))


if __name__ == "__main__":
    main()
