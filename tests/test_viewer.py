"""The viewer shows exactly what `denoise` gives, in Python and in a browser."""

import shlex
import shutil
import socket
import urllib.error
import urllib.request
from urllib.parse import urlsplit

import dask.array as da
import numpy as np
import psutil
import pytest
import tifffile
import xarray as xr
from numpy.testing import assert_array_equal

import sparsenb
from sparsenb.cli import main

pn = pytest.importorskip("panel")

from bokeh.events import RangesUpdate  # noqa: E402
from bokeh.models import ColumnDataSource  # noqa: E402

from sparsenb.viewer import explore  # noqa: E402


def counts(*shape):
    y, x = np.indices(shape[-2:])
    return np.random.default_rng(0).poisson(30 + 20 * np.sin(x / 9) * np.cos(y / 14), shape).astype("u2")


def shown(explorer, title="Denoised"):
    return explorer.layout[1].object.select_one({"type": ColumnDataSource}).data[title][0]


def release(slider, value):
    """What letting go of a slider does."""
    slider._process_events({"value": value, "value_throttled": value})


@pytest.mark.parametrize(
    ("dims", "shape", "options"),
    [
        (("z", "c", "y", "x"), (3, 2, 70, 90), {}),
        (("x", "y", "band"), (90, 70, 3), {"sigma": [5, 5, np.float32(6)], "method": "fast"}),
        (("time", "y", "x"), (4, 64, 64), {"method": sparsenb.Ista(stride=4), "strength": 0.8}),
    ],
)
def test_the_call_reproduces_the_screen(dims, shape, options):
    values = counts(3, 70, 90).T if dims[0] == "x" else counts(*shape)
    data = xr.DataArray(values, dims=dims).chunk(y=40)
    explorer = data.sparsenb.explore(**options)
    for change in (lambda: None, lambda: setattr(explorer.method, "value", "best")):
        change()
        expected = eval(explorer.call.object, {"data": data, **options}).transpose("y", "x")
        assert_array_equal(shown(explorer), expected)
        release(explorer.strength, 1.5)
        for slider in explorer.sliders.values():
            release(slider, slider.end)
    assert "'best'" in explorer.call.object
    assert "strength=1.5" in explorer.call.object
    assert_array_equal(shown(explorer, "Removed"), shown(explorer, "Noisy") - shown(explorer))


def test_the_channel_in_view_is_named():
    data = xr.DataArray(counts(2, 40, 50), {"channel": ["DAPI", "GFP"]}, ("channel", "y", "x"))
    explorer = data.sparsenb.explore()
    release(explorer.sliders[0], 1)
    assert explorer.status.object.startswith("GFP, noise: ")


def test_missing_pixels_are_blank():
    image, mask = counts(80, 80), np.zeros((80, 80), bool)
    image[:20], mask[50:, 60:] = 9999, True
    explorer = explore(image, nodata=9999, mask=mask)
    assert_array_equal(np.isnan(shown(explorer)), mask | (image == 9999))
    assert "mask=mask" in explorer.call.object
    assert np.isnan(shown(explore(np.full((2, 5), np.nan)))).all()


def test_only_the_view_of_a_huge_image_is_read():
    reads, tile = [], counts(1000, 1000)

    def read(block):
        reads.append(block.shape)
        return tile

    huge = da.empty((40_000, 40_000), chunks=1000).map_blocks(read, meta=tile[:0, :0])
    explorer = explore(huge, method="fast")
    reads.clear()
    release(explorer.sliders[0], 5000)
    assert explorer.core[0].start < 5000 < explorer.core[0].stop
    assert len(reads) == 4

    reads.clear()
    picture = explorer.layout[1].object.children[0][0]
    picture._trigger_event(RangesUpdate(picture, x0=8499.5, x1=9523.5, y0=3523.5, y1=2499.5))
    assert explorer.core == np.s_[2500:3524, 8500:9524]
    assert [slider.value for slider in explorer.sliders.values()] == [3011, 9011]
    assert len(reads) == 4


def test_a_failed_read_is_shown_and_the_viewer_goes_on():
    broken = []

    def read(block):
        if broken:
            raise OSError("the disk is gone")
        return block

    explorer = explore(da.from_array(counts(64, 64)).map_blocks(read))
    broken.append(True)
    release(explorer.strength, 0)
    assert "the disk is gone" in explorer.status.object
    broken.clear()
    release(explorer.strength, 0.5)
    assert "64 × 64" in explorer.status.object


def test_bad_input_names_its_cause(tmp_path, capsys):
    with pytest.raises(sparsenb.InputError, match="one variable"):
        xr.Dataset({"a": (("y", "x"), counts(9, 9))}).sparsenb.explore()
    with pytest.raises(sparsenb.InputError, match="axes"):
        explore(counts(9, 9, 3))
    np.save(path := tmp_path / "in.npy", counts(64, 64))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["view", str(path), "--no-browser", "--port", str(taken.getsockname()[1])]) == 1
    assert "cannot listen on port" in capsys.readouterr().err


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_in_a_browser(tmp_path, monkeypatch):
    pytest.importorskip("playwright")
    from harness.browser import CORNER, DENOISED, browser_page, drag, open_viewer, served

    monkeypatch.chdir(tmp_path)
    name = "<b>my cells & $HOME.tif"
    tifffile.imwrite(name, counts(2, 200, 300), imagej=True, metadata={"axes": "CYX"})
    requests, errors = [], []
    with served(name) as address, browser_page() as page:
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        open_viewer(page, address)
        drag(page, -100, -120)
        page.get_by_label("Method").select_option("fast")
        page.get_by_text("--method fast").wait_for()
        page.get_by_role("slider").last.press("ArrowRight")
        command = page.get_by_text("C=1:2").inner_text()
        (top, left), pixels = np.add(page.evaluate(CORNER), 0.5).astype(int), page.evaluate(DENOISED)

        port = urlsplit(address).port
        servers = [link.laddr for child in psutil.Process().children() for link in child.net_connections()]
        assert {link.ip for link in servers if link.port == port} == {"127.0.0.1"}
        for guess in ("", "view"):
            with pytest.raises(urllib.error.HTTPError, match="404"):
                urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                    f"http://127.0.0.1:{port}/{guess}"
                )

    assert main([word.replace("OUT", "out.npy") for word in shlex.split(command, comments=True)[1:]]) == 0
    assert top > 0 < left
    assert_array_equal(pixels, np.load("out.npy")[1, top:, left:].ravel())
    assert {urlsplit(url).hostname for url in requests} <= {"localhost", None}
    assert not errors
