"""`sparsenb view`, driven in headless Chromium."""

import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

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
