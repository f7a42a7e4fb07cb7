"""How long the viewer takes to show a new 1024² view of a gigapixel file, in headless Chromium."""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import tifffile
from playwright.sync_api import sync_playwright

from benchmarks.common import print_table
from sparsenb.cli.demo import draw_cells

SIDE, TILE, MOVES = 32_768, 512, 8
_SOURCE = "[...Bokeh.documents[0].all_models].find(model => model.data?.Denoised)"
CORNER = f"[{_SOURCE}.data.y[0], {_SOURCE}.data.x[0]]"
DENOISED = f"Array.from({_SOURCE}.data.Denoised[0])"


@contextmanager
def served(path, *options):
    """The address of `sparsenb view`, while it runs."""
    command = [sys.executable, "-m", "sparsenb", "view", path, "--no-browser", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[1]
        finally:
            process.terminate()


@contextmanager
def browser_page():
    """A page in the system's Chromium, which can reach no host but this one."""
    flags = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page(viewport={"width": 1500, "height": 800})
        page.set_default_timeout(90_000)
        yield page
        browser.close()


def open_viewer(page, address):
    page.goto(address)
    page.wait_for_function("window.Bokeh?.documents[0]?.is_idle")


def drag(page, right, down):
    """Pan the first picture by so many screen pixels, and wait until the new pixels are drawn."""
    corner, box = page.evaluate(CORNER), page.locator(".bk-Figure").first.bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + right, y + down, steps=3)
    start = time.perf_counter()
    page.mouse.up()
    page.wait_for_function(f"corner => String({CORNER}) != String(corner)", arg=corner)
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return time.perf_counter() - start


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
