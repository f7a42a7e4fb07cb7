"""The viewer, from `sparsenb view` or in a notebook, driven in headless Chromium."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

# In a notebook, Panel adds a document of its own, which may come before or after the viewer's.
_SOURCE = "Bokeh.documents.flatMap(each => [...each.all_models]).find(model => model.data?.picture0)"
CORNER = f"[{_SOURCE}.data.y[0], {_SOURCE}.data.x[0]]"
SHAPE = f"{_SOURCE}.data.Denoised[0].shape"
DENOISED = f"Array.from({_SOURCE}.data.Denoised[0])"


@contextmanager
def _running(*arguments, **options):
    with subprocess.Popen([sys.executable, "-m", *map(str, arguments)], text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def served(path, *options):
    """The address of `sparsenb view`, while it runs."""
    with _running("sparsenb", "view", path, "--no-browser", *options, stdout=subprocess.PIPE) as process:
        yield process.stdout.readline().split()[1]


@contextmanager
def notebook_served(folder, code):
    """The address of a notebook of one cell in Jupyter, which keeps all its files in `folder`."""
    cell = {
        "cell_type": "code",
        "id": "a",
        "source": code,
        "metadata": {},
        "outputs": [],
        "execution_count": None,
    }
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = {"cells": [cell], "metadata": kernel, "nbformat": 4, "nbformat_minor": 5}
    (folder / "view.ipynb").write_text(json.dumps(notebook))
    token, places = (
        secrets.token_hex(),
        ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"),
    )
    environment = os.environ | dict.fromkeys(places, str(folder / "jupyter")) | {"JUPYTER_TOKEN": token}
    flags = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--log-level=ERROR"]
    flags += ["--LabApp.extension_manager=readonly", "--LabApp.news_url=None"]  # both would use the network
    with _running("notebook", *flags, cwd=folder, env=environment) as process:
        while not (pages := list(folder.glob("jupyter/jpserver-*-open.html"))):
            assert process.poll() is None
            time.sleep(0.1)
        port = json.loads(pages[0].with_name(pages[0].name.replace("-open.html", ".json")).read_text())[
            "port"
        ]
        yield f"http://localhost:{port}/notebooks/view.ipynb?token={token}"


@contextmanager
def browser_page():
    """A page in the system's Chromium, which can reach no host but this one."""
    flags = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page(
            viewport={"width": 1500, "height": 900}, permissions=["clipboard-read", "clipboard-write"]
        )
        page.set_default_timeout(90_000)
        yield page
        browser.close()


def open_viewer(page, address):
    page.goto(address)
    page.get_by_text("pixels in").wait_for()
    page.wait_for_function("Bokeh.documents[0].is_idle")
    wait_until_done(page)


def run_notebook(page, address):
    page.goto(address)
    page.locator(".jp-Notebook-ExecutionIndicator[data-status=idle]").wait_for(state="attached")
    page.get_by_text("Python 3 (ipykernel)").first.wait_for()
    page.locator(".jp-Cell .cm-content").first.click()
    page.keyboard.press("Control+Enter")
    page.get_by_text("pixels in").wait_for()


def wait_until_done(page):
    page.get_by_text("Working…").wait_for(state="hidden")


def point_at(page, right=0, down=0):
    """Move the mouse to so many screen pixels from the first picture's centre."""
    box = page.locator(".bk-Figure").first.bounding_box()
    place = box["x"] + box["width"] / 2 + right, box["y"] + box["height"] / 2 + down
    page.mouse.move(*place, steps=3)


def drag(page, right, down):
    """Pan the first picture by so many screen pixels, and wait until the new pixels are drawn."""
    corner = page.evaluate(CORNER)
    point_at(page)
    page.mouse.down()
    point_at(page, right, down)
    start = time.perf_counter()
    page.mouse.up()
    page.wait_for_function(f"corner => String({CORNER}) != String(corner)", arg=corner)
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return time.perf_counter() - start
