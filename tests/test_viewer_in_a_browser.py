"""The viewer as a user meets it: from `sparsenb view` and in Jupyter, in Chromium."""

import re
import shlex
import shutil
import urllib.error
import urllib.request
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest
import tifffile
from numpy.testing import assert_array_equal

import sparsenb
from sparsenb.cli import main
from tests.files.helpers import noisy

pytest.importorskip("panel")
pytest.importorskip("playwright")
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")

from harness import browser  # noqa: E402


@pytest.fixture
def page():
    """It must meet no error, and ask no other host for anything."""
    requests, errors = [], []
    with browser.browser_page() as page:
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert not [url for url in requests if urlsplit(url).hostname not in ("localhost", None)]
    assert not [error for error in errors if "reading 'schema'" not in error.message]  # that is Jupyter's own


def assert_private(port):
    servers = [link.laddr for child in psutil.Process().children() for link in child.net_connections()]
    assert {link.ip for link in servers if link.port == port} == {"127.0.0.1"}
    for guess in ("", "view"):
        with pytest.raises(urllib.error.HTTPError, match="404"):
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                f"http://127.0.0.1:{port}/{guess}"
            )


def hover_readings(page, count):
    tip, last = page.locator(".bk-tooltip-content").first, None
    for step in range(count):
        browser.point_at(page, 23 * step - 100, 3 * step)
        page.wait_for_timeout(50)
        while (text := tip.inner_text()) == last:
            page.wait_for_timeout(20)
        yield map(int, re.search(r"(\d+), (\d+)\s+Noisy:\s+(\d+)", last := text).groups())


def test_from_the_command_line(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name, image = "<b>my cells & $HOME.tif", noisy(2, 200, 2600)
    tifffile.imwrite(name, image, ome=True, metadata={"axes": "CYX", "Channel": {"Name": ["DAPI", "<i>GFP"]}})
    with browser.served(name, "--sigma", "10") as address:
        browser.open_viewer(page, address)
        assert_private(urlsplit(address).port)
        page.get_by_label("Method").select_option("fast")
        page.get_by_text("--method fast").wait_for()
        page.get_by_role("slider").nth(1).press("ArrowRight")
        page.get_by_text(", C 1, ").wait_for()
        assert (
            page.get_by_text("<i>GFP").count() >= 4
        )  # on the slider, in the lists, the legend and the notes
        assert not page.locator("i").count()
        for row, column, value in hover_readings(page, 8):
            assert value == image[1, row, column]

        page.get_by_role("button", name="Whole image").click()
        page.get_by_text("Too wide").wait_for()
        browser.point_at(page, 200)
        page.mouse.down()
        page.mouse.up()
        page.get_by_text("X 1576:2600").wait_for()
        page.mouse.wheel(0, -400)
        page.mouse.wheel(0, -400)
        page.wait_for_url(re.compile(r"span=[1-3]?\d\d\b"))
        browser.wait_until_done(page)
        browser.drag(page, 60, 10)
        browser.wait_until_done(page)

        corner = page.evaluate(browser.CORNER)
        browser.open_viewer(page, page.url)
        assert page.evaluate(browser.CORNER) == corner
        page.get_by_role("button", name="Copy").click()
        words = shlex.split(page.evaluate("navigator.clipboard.readText()"))
        pixels, (height, width) = page.evaluate(browser.DENOISED), page.evaluate(browser.SHAPE)
    page.get_by_text("Cut off").wait_for()

    assert main(words[1:]) == 0
    top, left = np.add(corner, 0.5).astype(int)
    assert_array_equal(pixels, tifffile.imread(words[3])[1, top : top + height, left : left + width].ravel())


def test_in_a_notebook(page, tmp_path):
    pytest.importorskip("notebook")
    np.save(tmp_path / "image.npy", image := noisy(3, 100, 120))
    # Any compiling happens here, and not while the page waits.
    expected = sparsenb.denoise(image, sigma=10, method="fast")
    code = "import numpy, sparsenb.viewer\nsparsenb.viewer.explore(numpy.load('image.npy'), sigma=10)"
    with browser.notebook_served(tmp_path, code) as address:
        browser.run_notebook(page, address)
        page.get_by_label("Method").select_option("fast")
        page.get_by_role("slider").nth(1).press("ArrowRight")
        page.get_by_text("method='fast')[2, 0:100, 0:120]").wait_for()
        browser.wait_until_done(page)
        assert_array_equal(page.evaluate(browser.DENOISED), expected[2].ravel())
        browser.point_at(page)
        page.mouse.wheel(0, -400)
        page.get_by_text("[2, 0:100, 0:120]").wait_for(state="hidden")
        browser.wait_until_done(page)
        assert len(page.evaluate(browser.DENOISED)) < image[0].size
