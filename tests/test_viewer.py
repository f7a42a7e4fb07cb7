"""The viewer shows exactly what `denoise` gives. Nothing here needs a browser."""

import asyncio
import shlex
import socket
from dataclasses import asdict, replace
from pathlib import Path
from urllib.parse import parse_qsl

import dask.array as da
import imagecodecs
import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

import sparsenb
from sparsenb.cli import main
from sparsenb.files.marks import Mark
from sparsenb.files.preview import Preview

pn = pytest.importorskip("panel")

from bokeh.events import RangesUpdate, Tap  # noqa: E402

from sparsenb.viewer import explore  # noqa: E402


def counts(*shape):
    y, x = np.indices(shape[-2:])
    return np.random.default_rng(0).poisson(30 + 20 * np.sin(x / 9) * np.cos(y / 14), shape).astype("u2")


def shown(explorer, title="Denoised"):
    return explorer._canvas.source.data[title][0]


def banner(explorer):
    return explorer._canvas.banner.text


def legend(explorer):
    return explorer._canvas.legend.text


def press(button):
    button.clicks += 1


def viewer_of(monkeypatch, *arguments):
    """The explorer that `sparsenb view` would serve."""
    made = []

    def no_server(make_explorer, port):
        made.append(make_explorer())
        raise sparsenb.InputError("no server")

    monkeypatch.setattr("sparsenb.viewer.start_server", no_server)
    main(["view", *map(str, arguments)])
    return made[0]


def run_the_command(explorer):
    words = shlex.split(explorer.call.object)
    assert main([*words[1:], "--quiet"]) == 0
    return words[3]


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
    explorer.colour.value = False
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
    assert explorer.sliders[0].label == "channel (GFP)"
    assert "16×16" not in explorer.status.object


def test_missing_and_saturated_pixels_are_told_apart_and_keep_their_values():
    image, mask = counts(160, 160), np.zeros((160, 160), bool)
    image[:20], image[60:100, 10:60], mask[150:, 60:] = 9999, 4095, True
    explorer = explore(image, nodata=9999, mask=mask)
    assert_array_equal(
        shown(explorer, "mark"), Mark.MISSING * (mask | (image == 9999)) + Mark.SATURATED * (image == 4095)
    )
    assert_array_equal(shown(explorer, "Noisy"), image)
    picture = shown(explorer, "picture1")
    assert not set(picture[:20].flat) & set(picture[image == 4095])
    assert all(words in legend(explorer) for words in ("Missing", "Saturated"))
    assert "fill" not in legend(explorer)
    assert "mask=mask" in explorer.call.object
    assert "nothing to denoise" in banner(explore(np.full((2, 5), np.nan)))


def test_a_wide_view_keeps_point_sources_and_names_the_pixels_that_it_shows():
    image = np.random.default_rng(0).normal(100, 5, (700, 1024)).astype("f4")
    stars = np.s_[7::41, 5::37]
    image[stars] += 60
    explorer = explore(image, method="fast", sigma=5)
    rows, columns = shown(explorer, "row"), shown(explorer, "column")
    assert rows.shape == (350, 512)
    assert_array_equal(shown(explorer, "Noisy"), image[rows, columns])
    seen = np.zeros(image.shape, bool)
    seen[rows, columns] = True
    assert seen[stars].all()
    assert np.std(image[rows, columns][image[rows, columns] < 135]) == pytest.approx(5, rel=0.05)


def test_the_whole_image_fills_in_and_can_be_clicked(monkeypatch):
    monkeypatch.setattr("sparsenb.viewer.screens._SECONDS_BETWEEN_FILLS", 0)
    image = np.tile(np.random.default_rng(0).poisson(30, (300, 1100)).astype("u1"), 4)
    image[200, 4301] = 90
    explorer = explore(image, method="fast", sigma=5)
    wide = replace(explorer.view, span=1e9).fitted(explorer._preview)
    assert [screen.message[:12] for screen in explorer._screens.of(wide, 512)] == [
        "Reading: 33%",
        "Reading: 67%",
        "Too wide to ",
    ]
    press(explorer.whole)
    values, brightest = shown(explorer, "Noisy"), shown(explorer, "picture0").argmax()
    assert_array_equal(values, image[shown(explorer, "row"), shown(explorer, "column")])
    assert values.max() == 90
    assert shown(explorer, "picture0").flat[values.argmax()] == shown(explorer, "picture0").flat[brightest]
    picture = explorer._canvas.figures[0]
    picture._trigger_event(Tap(picture, x=4300, y=200))
    assert explorer.core == np.s_[0:300, 3376:4400]
    assert "Denoised" in explorer._canvas.source.data


def test_a_pyramid_is_used(tmp_path, monkeypatch):
    image = np.tile(counts(128, 1100), 4)
    with tifffile.TiffWriter(path := tmp_path / "in.ome.tif") as file:
        file.write(image, subifds=2, tile=(128, 512))
        for step in (4, 32):
            file.write(image[::step, ::step] + 1000 * step, subfiletype=1)
    explorer = viewer_of(monkeypatch, path, "--method", "fast", "--sigma", 5)
    press(explorer.whole)
    assert_array_equal(shown(explorer, "Noisy") // 1000, np.full((8, 275), 4))
    assert "a mean" in str(explorer._canvas._hover.tooltips)


def test_the_view_stays_on_the_image_and_sliders_always_move_it():
    explorer = explore(counts(60, 3000), method="fast", sigma=5)
    picture = explorer._canvas.figures[0]
    for _ in range(2):
        release(explorer.sliders[1], 2999)
        assert explorer.core[1] == slice(1976, 3000)
        picture._trigger_event(RangesUpdate(picture, x0=-900, x1=124, y0=1500, y1=476))
        assert explorer.core == np.s_[0:60, 0:1024]
        assert (picture.x_range.start, picture.y_range.start) == (-0.5, 59 + 512)
    release(explorer.strength, 0)
    assert "strength of 0" in banner(explorer)
    press(explorer.reset)
    assert (explorer.core[1], explorer.strength.value) == (slice(988, 2012), 1)


def test_the_address_holds_the_view():
    explorer = explore(counts(2, 3, 64, 80), axes="CZYX", method="fast", sigma=5)
    first, preview = explorer.view, explorer._preview
    view = replace(first, place=(1, 2, 0, 0), centre=(20.5, 30), span=40, method="best", strength=0.5)
    view = replace(view, noise="sigma", sigma="3,4", colour=False, contrast=(10, 60)).measuring_here(preview)
    assert first.with_query(dict(parse_qsl(view.as_query(first))), preview) == view
    for name in asdict(first).keys() - {"sigma"}:
        for text in ("", "<b>", "NaN", "[[1]]", '["a"]', "null", "{}", "[1e999]"):
            assert first.with_query({name: text}, preview).core(preview) == first.core(preview)
    assert (
        first.with_query({"place": "[9,9,9,9]", "span": "1e9"}, preview).core(preview)
        == np.s_[1:2, 2:3, 0:64, 0:80]
    )


def test_channels_open_in_colour_and_contrast_holds_across_frames():
    movie = counts(3, 2, 50, 60) * np.array([1, 2, 4], "u2")[:, None, None, None]
    explorer = explore(movie, axes="ICYX", method="fast")
    red, green, blue, _ = np.moveaxis(shown(explorer, "picture0")[..., None].view("u1"), -1, 0)
    assert_array_equal(red, blue)
    assert (red != green).mean() > 0.5
    assert_array_equal(
        shown(explorer, "Denoised1"), eval(explorer.call.object, {"data": movie, **globals()})[1]
    )
    before = legend(explorer)
    release(explorer.sliders[0], 2)
    assert legend(explorer) == before
    press(explorer.fit)
    assert legend(explorer) != before
    release(explorer.contrast, (0, 20))
    assert (shown(explorer, "picture1") == 2**32 - 1).mean() > 0.5
    explorer.channels[0].value = -1
    assert not shown(explorer, "picture1")[..., None].view("u1")[..., 1].any()


@pytest.mark.parametrize("name", ["planes.npy", "variables.nc"])
def test_the_noise_can_be_stated_or_measured_and_the_command_follows(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    image = counts(2, 64, 80).astype("f4")
    np.save("planes.npy", image)
    xr.Dataset({"red": (("y", "x"), image[0]), "nir": (("y", "x"), image[1])}).to_netcdf("variables.nc")
    explorer = viewer_of(monkeypatch, name, "--method", "fast", "--sigma", 0.1)
    assert "Little was removed" in banner(explorer)
    monkeypatch.chdir("/")
    changes = {
        "--sigma ": lambda: setattr(explorer.sigma, "value", "5" if name == "planes.npy" else "5, 6"),
        "--calm ": lambda: press(explorer.measure),
        "--noise speckle": lambda: setattr(explorer.noise, "value", "speckle"),
    }
    for option, change in changes.items():
        change()
        assert [word for word in changes if word in explorer.call.object] == [option]
        output = run_the_command(explorer)
        written = (
            np.load(output)[1]
            if name == "planes.npy"
            else xr.load_dataset(output)[explorer._preview.channel_name(0)]
        )
        assert_array_equal(shown(explorer), written)
        assert not banner(explorer)
    explorer.sigma.value = "five"
    assert "sigma must be a number" in banner(explorer)


@pytest.mark.parametrize("path", ["a.png", "b.ome.tif", "planes", "planes/*.tif", "c.zarr/image"])
def test_the_command_runs_for_any_kind_of_input(tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    image = counts(40, 50)
    Path("planes").mkdir()
    for name in ("b.ome.tif", "planes/z0.tif", "planes/z1.tif"):
        tifffile.imwrite(name, image)
    Path("a.png").write_bytes(imagecodecs.png_encode(image))
    zarr.open_group("c.zarr", mode="w").create_array("image", data=image)
    output = run_the_command(viewer_of(monkeypatch, path, "--method", "fast", "--sigma", 5))
    assert Path(output).parent == tmp_path


def test_the_pattern_can_be_shown_alone():
    image = counts(64, 64)
    image[20, 30] = 900
    assert not explore(image, method="fast").pattern.visible
    explorer = explore(image, method="fast", hot_pixels=True)
    explorer.pattern.value = True
    assert np.argwhere(shown(explorer, "Pattern")).tolist() == [[20, 30]]
    assert "Taken as pattern: " in explorer.status.object


def test_neighbouring_frames_and_bands_are_computed_once(monkeypatch):
    movie = counts(40, 2, 40, 40)
    explorer = explore(movie, axes="TSYX", method="fast", sigma=5)
    expected = sparsenb.denoise(movie, axes="TSYX", method="fast", sigma=5)
    monkeypatch.setattr("sparsenb.engine.movies.means.stretch_means", None)
    release(explorer.sliders[0], 0)
    monkeypatch.setattr(Preview, "compare", None)
    release(explorer.sliders[1], 1)
    for frame in (1, 15, 31):
        release(explorer.sliders[0], frame)
        assert_array_equal(shown(explorer), expected[frame, 1])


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
    picture = explorer._canvas.figures[0]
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
    assert "the disk is gone" in banner(explorer)
    broken.clear()
    release(explorer.strength, 0.5)
    assert "64 × 64" in explorer.status.object


def test_a_busy_viewer_says_so_and_skips_to_the_latest_view():
    explorer = explore(counts(64, 64), method="fast", sigma=5)
    picture, screens = explorer._canvas.figures[1], explorer._screens

    async def use():
        with screens.lock:
            explorer.strength.value = 0.5
            explorer.strength.value = 1.5
            explorer._pan([(0, 40), (0, 40)])
            assert (banner(explorer), picture.title.text) == ("Working…", "Denoised (fast, strength 1)")
            assert picture.renderers[0].glyph.global_alpha < 1
        while banner(explorer) == "Working…":
            await asyncio.sleep(0.01)

    asyncio.run(use())
    assert (picture.title.text, picture.renderers[0].glyph.global_alpha) == (
        "Denoised (fast, strength 1.5)",
        1,
    )
    assert screens._plan_for.cache_info().misses == 2


def test_bad_input_names_its_cause(tmp_path, capsys):
    with pytest.raises(sparsenb.InputError, match="one variable"):
        xr.Dataset({"a": (("y", "x"), counts(9, 9))}).sparsenb.explore()
    with pytest.raises(sparsenb.InputError, match="axes"):
        explore(counts(9, 9, 3))
    np.save(path := tmp_path / "in.npy", counts(64, 64))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["view", str(path), "--no-browser", "--port", str(taken.getsockname()[1])]) == 1
    assert "cannot listen on port" in capsys.readouterr().err
