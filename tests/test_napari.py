"""The plug-in, in a real napari on a screen of its own."""

import shlex
import subprocess
import sys
import threading
import time
from importlib.resources import files

import numpy as np
import pytest
import rasterio
import tifffile
import xarray as xr
import zarr

import sparsenb
from sparsenb.cli import main
from sparsenb.io.registry import all_formats

napari = pytest.importorskip("napari")


def noisy(*shape, dtype="uint16"):
    """Stripes across the last axis."""
    return np.random.default_rng(0).poisson(20 + 15 * np.sin(np.arange(shape[-1]) / 9), shape).astype(dtype)


class Vast:
    """A lazy image that notes where and by whom it is read, and can keep its readers waiting."""

    dtype, ndim, chunks = np.dtype("uint16"), 2, (512, 512)

    def __init__(self, side):
        self.shape, self.size, self.pattern = (side, side), side**2, noisy(512, 512)
        self.reads, self.is_open, self.error = [], threading.Event(), None
        self.is_open.set()

    def __getitem__(self, key):
        places = [np.arange(self.shape[0])[part] for part in key]
        if threading.current_thread() is not threading.main_thread():
            self.reads.append(places)
            self.is_open.wait(60)
            if self.error:
                raise self.error
        return self.pattern[np.ix_(*(place % 512 for place in places))]


@pytest.fixture(scope="module")
def window(display):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DISPLAY", display)
        patch.setenv("QT_QPA_PLATFORM", "xcb")
        patch.setenv("NAPARI_CONFIG", "")  # the user's own settings are neither read nor written
        viewer = napari.Viewer()
        viewer.window.resize(1100, 800)
        yield viewer, viewer.window.add_plugin_dock_widget("sparsenb")[1]
        viewer.close()


@pytest.fixture
def viewer(window):
    return window[0]


@pytest.fixture
def panel(window):
    viewer, panel = window
    panel.method.value, panel.strength.value, panel.removed.value = "fast", 1, False
    yield panel
    # After a screenshot, napari would free its buffers in the wrong OpenGL context, and crash.
    viewer.window._qt_viewer.canvas.native.makeCurrent()
    viewer.layers.clear()


def wait(condition, seconds=240):
    """Run the window's events, for at least a few of its polls."""
    from qtpy.QtWidgets import QApplication

    start = time.monotonic()
    while time.monotonic() < start + 0.25 or not condition():
        assert time.monotonic() < start + seconds
        QApplication.processEvents()
        time.sleep(0.01)


def denoise(panel):
    wait(lambda: panel.denoise.enabled)
    panel.denoise.native.click()
    settle(panel)


def settle(panel):
    wait(lambda: "…" not in panel.status.text)


def save(panel, path):
    wait(lambda: panel.save.enabled)
    panel.output.value = path
    panel.save.native.click()
    wait(lambda: panel.save.enabled)
    return panel.saved.text


def grain(viewer):
    """How much the middle of the screen changes from row to row."""
    picture = viewer.screenshot(flash=False)[..., :3].astype(float)
    y, x = np.array(picture.shape[:2]) // 2
    assert picture[y - 40 : y + 40, x - 40 : x + 40].std() > 5
    return np.abs(np.diff(picture[y - 40 : y + 40, x - 40 : x + 40], axis=0)).mean()


def test_channels_are_denoised_together_keep_their_look_and_equal_what_is_saved(viewer, panel, tmp_path):
    fields = {"axes": "CYX", "PhysicalSizeX": 0.2, "PhysicalSizeY": 0.2, "Channel": {"Name": ["<b>a", "b"]}}
    tifffile.imwrite(path := tmp_path / "<i>it's $a.ome.tif", pixels := noisy(2, 300, 320), metadata=fields)
    inputs = viewer.open(path, plugin="sparsenb")
    inputs[0].contrast_limits, inputs[0].gamma = (1, 40), 0.9
    before = grain(viewer)
    denoise(panel)
    assert (panel.axes.value, panel.meaning.text) == ("CYX", "2 channels, 300 rows, 320 columns")
    assert "<b>a: Poisson" in panel.noise.text
    assert grain(viewer) < before / 4
    results = [viewer.layers[f"{layer.name} denoised"] for layer in inputs]
    for input, result in zip(inputs, results, strict=True):
        assert (list(result.scale), str(result.units[0])) == ([0.2, 0.2], "micrometer")
        for name in ("colormap", "contrast_limits", "gamma", "blending"):
            assert getattr(result, name) == getattr(input, name)

    panel.removed.value, panel.strength.value = True, 0.8
    settle(panel)
    assert len(viewer.layers) == 5
    output = tmp_path / "out.ome.tif"
    assert save(panel, output) == f"Saved {output}"
    saved = tifffile.imread(output)
    np.testing.assert_array_equal([result.data for result in results], saved)
    np.testing.assert_array_equal(viewer.layers[-1].data, pixels[1] - saved[1])

    output.unlink()
    assert main(shlex.split(panel.command.text)[1:]) == 0
    np.testing.assert_array_equal(tifffile.imread(output), saved)


@pytest.mark.parametrize("is_async", [False, True])
def test_only_the_view_is_computed_and_the_window_never_waits(viewer, panel, monkeypatch, is_async):
    monkeypatch.setattr(napari.settings.get_settings().experimental, "async_", is_async)
    levels = [Vast(2**18 >> level) for level in range(0, 10, 3)]
    viewer.add_image(levels, contrast_limits=(0, 50), visible=False)
    denoise(panel)
    assert "Zoom in" in panel.status.text
    full = levels[0]
    full.reads.clear()
    full.is_open.clear()
    viewer.scene.camera.update({"center": (0, 100_000, 200_000), "zoom": 3})
    wait(lambda: full.reads and "0 of" in panel.status.text)  # events are handled while the reading hangs
    full.is_open.set()
    settle(panel)
    wait(lambda: viewer.layers[-1].loaded)
    assert grain(viewer) < 1.5
    for rows, columns in full.reads:
        assert abs(rows.mean() - 100_000) < 3000 and abs(columns.mean() - 200_000) < 3000


def test_closing_a_layer_stops_its_work(viewer, panel):
    full = Vast(2**16)
    viewer.add_image([full, Vast(512)], contrast_limits=(0, 50), visible=False)
    denoise(panel)
    full.reads.clear()
    full.is_open.clear()
    viewer.scene.camera.update({"center": (0, 30_000, 30_000), "zoom": 0.15})
    wait(lambda: full.reads)
    working = [thread for thread in threading.enumerate() if "_fill" in thread.name]
    viewer.layers.pop()
    full.is_open.set()
    wait(lambda: not any(thread.is_alive() for thread in working))
    assert working and np.ptp(np.concatenate([rows for rows, _ in full.reads])) < 2500

    full.is_open.clear()  # and the input, while its noise is measured
    panel.denoise.native.click()
    viewer.layers.pop()
    full.is_open.set()
    settle(panel)
    assert (len(viewer.layers), panel.status.text) == (0, "")


def test_a_failed_read_is_reported(viewer, panel):
    full = Vast(2**14)
    viewer.add_image([full, Vast(512)], contrast_limits=(0, 50), visible=False)
    denoise(panel)
    full.error = OSError("the disk is gone")
    viewer.scene.camera.zoom = 1
    wait(lambda: "the disk is gone" in panel.status.text)


def test_a_wrong_guess_of_axes_can_be_corrected_and_an_array_is_saved_with_its_scale(viewer, panel, tmp_path):
    movie = noisy(10, 96, 96)
    viewer.add_image(movie, name="movie", scale=(2, 0.5, 0.5), units=("s", "um", "um"))
    wait(lambda: panel.axes.value == "TYX" and panel.denoise.enabled)
    panel.axes.value = "TYXZ"
    denoise(panel)
    assert "one letter for each axis" in panel.status.text
    assert len(viewer.layers) == 1
    for axes in ("nyx", "tyx"):
        panel.axes.value = axes
        denoise(panel)
        expected = sparsenb.denoise(movie, axes=axes, method="fast")
        np.testing.assert_array_equal(viewer.layers["movie denoised"].data, expected)
    viewer.dims.set_current_step(0, 9)
    settle(panel)
    assert viewer.layers["movie denoised"].get_value((9, 5, 7)) == expected[9, 5, 7]

    viewer.add_image(noisy(64, 64))
    wait(lambda: panel.axes.value == "YX")
    panel.strength.value = 0.5
    viewer.layers.selection.active = viewer.layers["movie denoised"]
    wait(lambda: (panel.axes.value, panel.strength.value) == ("TYX", 1))

    assert save(panel, tmp_path / "out.tif").startswith("Saved")
    saved = sparsenb.open(tmp_path / "out.tif")
    np.testing.assert_array_equal(saved, expected)
    assert (float(saved.time[1]), float(saved.x[1]), saved.x.units) == (2, 0.5, "micrometer")


@pytest.mark.parametrize("samples", [3, 4])
def test_a_photograph_stays_one(viewer, panel, samples):
    pixels = np.moveaxis(4 * noisy(samples, 200, 200, dtype="uint8").clip(0, 63), 0, -1)
    pixels[..., 3:] = 255
    viewer.add_image(pixels)
    before = grain(viewer)
    denoise(panel)
    result = viewer.layers[-1]
    assert (panel.axes.value, result.rgb, result.dtype) == ("YXS", True, np.uint8)
    assert grain(viewer) < before / 3
    assert (np.asarray(result.data)[..., 3:] == 255).all()


def test_cancelling_leaves_nothing_and_errors_are_shown(viewer, panel, tmp_path):
    np.save(path := tmp_path / "wide.npy", np.tile(noisy(512, 512), (7, 14)))
    (layer,) = viewer.open(path, plugin="sparsenb")
    assert layer.multiscale
    panel.method.value = "best"
    wait(lambda: panel.save.enabled)
    assert panel.output.value == tmp_path / "denoised-wide.npy"
    panel.save.native.click()
    wait(lambda: panel.saved.text == "Saving: denoising…")
    panel.cancel.native.click()
    wait(lambda: panel.save.enabled)
    assert (panel.saved.text, list(tmp_path.iterdir())) == ("Saving was cancelled.", [path])
    assert "cannot tell a format" in save(panel, tmp_path / "out.doc")


def test_another_readers_layer_stands_for_its_file_only_until_it_is_edited(viewer, tmp_path, panel):
    from sparsenb.napari.subject import Subject

    tifffile.imwrite(path := tmp_path / "a.tif", noisy(6, 64, 64), imagej=True, metadata={"axes": "TYX"})
    (layer,) = viewer.open(path, plugin="napari")
    assert (Subject.of(layer).origin.path, Subject.of(layer).image.axes) == (str(path), "TYX")
    layer.data[0, 0, 0] += 1
    assert Subject.of(layer).file is None


def test_the_reader_gives_a_pyramid_true_colours_and_contrast_without_nodata(viewer, panel, tmp_path):
    pixels = noisy(3, 600, 700, dtype="int16")
    pixels[:, :50] = -9999
    profile = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 0, 0, -10, 0), "photometric": "RGB"}
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 700, 600, 3, dtype="int16", **profile) as file:
        file.nodata = -9999
        file.write(pixels)
        file.build_overviews([2, 4])
    (layer,) = viewer.open(tmp_path / "a.tif", plugin="sparsenb")
    assert (layer.rgb, layer.data.shapes) == (True, ((600, 700, 3), (300, 350, 3), (150, 175, 3)))
    assert layer.contrast_limits[0] >= 0
    denoise(panel)
    expected = sparsenb.denoise(sparsenb.open(tmp_path / "a.tif"), method="fast")
    np.testing.assert_array_equal(viewer.layers[-1].data[0], np.moveaxis(expected.values, 0, -1))
    quarter = expected.coarsen(y=4, x=4).mean().transpose("y", "x", "band")
    np.testing.assert_allclose(viewer.layers[-1].data[2][20:], quarter[20:], rtol=1e-5)


def test_the_reader_opens_folders_stores_datasets_and_complex_values(viewer, panel, tmp_path):
    (tmp_path / "planes").mkdir()
    for z in range(5):
        tifffile.imwrite(tmp_path / "planes" / f"z{z}.tif", noisy(40, 50))
    zarr.save_array(tmp_path / "a.zarr", noisy(6, 2, 40, 50))
    np.save(tmp_path / "radar.npy", noisy(40, 50) * 1j)
    xr.Dataset({name: (("y", "x"), noisy(40, 50)) for name in "ab"}).to_netcdf(
        tmp_path / "a.nc", engine="h5netcdf"
    )
    shapes = {
        "planes": [(5, 40, 50)],
        "a.zarr": [(6, 40, 50)] * 2,
        "radar.npy": [(40, 50)],
        "a.nc": [(40, 50)] * 2,
    }
    for name, expected in shapes.items():
        assert [layer.data.shape for layer in viewer.open(tmp_path / name, plugin="sparsenb")] == expected
    np.testing.assert_array_equal(viewer.layers["radar.npy"].data, noisy(40, 50) ** 2)
    denoise(panel)
    assert viewer.layers[-1].name == "a.nc: b denoised"
    assert "--series 1" in panel.command.text


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((9, 64, 64), "ZYX"),
        ((3, 64, 64), "CYX"),
        ((64, 64, 2), "YXC"),
        ((9, 2, 64, 64), "ZCYX"),
        ((1, 9, 64, 64), "NZYX"),
        ((20, 2, 9, 64, 64), "TCZYX"),
    ],
)
def test_guessed_axes(shape, axes):
    from sparsenb.napari.origin import guessed_axes

    assert guessed_axes(shape, "?" * len(shape)) == axes


def test_the_manifest_lists_every_format():
    manifest = files("sparsenb.napari").joinpath("napari.yaml").read_text("utf-8")
    assert [
        suffix for format in all_formats() for suffix in format.suffixes if f'"*{suffix}"' not in manifest
    ] == []


def test_nothing_else_imports_napari():
    code = "import sys, sparsenb, sparsenb.cli; sparsenb.denoise_file; sys.exit('napari' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
