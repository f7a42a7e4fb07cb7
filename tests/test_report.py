"""The report's figures are true, and its page stands alone."""

import html
import re
import shlex
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import tifffile
import xarray as xr
from scipy import ndimage

import sparsenb
from sparsenb.cli import main
from sparsenb.files.conversion import Conversion
from sparsenb.files.inputs import Request
from sparsenb.files.options import RunOptions
from sparsenb.files.preview import Preview
from sparsenb.files.written import written_pixels
from sparsenb.io.output_path import OutputPath
from sparsenb.report import page, write_report
from sparsenb.report.measures import measure
from sparsenb.report.result import Result
from tests.files.helpers import write_geotiff

pytest.importorskip("matplotlib")

NOISE = np.random.default_rng(0).normal(size=(300, 270))
WAVES = 100 + 30 * np.sin(np.arange(270) / 11) * np.ones((300, 1))

SMALL = (WAVES + 5 * NOISE)[:96, :96]


def measured(image, **options):
    return measure(Result(Preview.of_array(image, **options)), 0)


@pytest.fixture
def report(tmp_path, monkeypatch):
    """The text of the page for a run on a file, without its pictures."""
    monkeypatch.chdir(tmp_path)
    for drawing in ("_crop_picture", "_noise_picture"):
        monkeypatch.setattr(page, drawing, lambda *_: {})

    def text_for(image, *options, output="out.npy"):
        if not isinstance(image, str):
            np.save("in.npy", image)
        path = image if isinstance(image, str) else "in.npy"
        assert (
            main(["denoise", path, output, "--report", "page.html", "--overwrite", "--quiet", *options]) == 0
        )
        return html.unescape(Path("page.html").read_text("utf-8"))

    return text_for


def paragraph(text):
    return re.search("<blockquote>(.*)</blockquote>", text)[1]


def percent_kept(text):
    return float(re.search(r"<td>([\d.]+)%<", text)[1])


def test_the_figures_are_those_of_the_result():
    noisy = WAVES + 5 * NOISE
    noisy[:50, :80] = np.nan
    removed = noisy - sparsenb.denoise(noisy, sigma=5)
    found = measured(noisy, sigma=5)
    assert found.pixel_count == np.isfinite(noisy).sum()
    assert found.totals.kept == pytest.approx(1 - np.nansum(removed) / np.nansum(noisy), abs=1e-9)
    assert found.removed_sigmas == pytest.approx(np.nanmean(removed**2) ** 0.5 / 5)
    assert np.abs(found.correlation[[7, 8], [8, 7]]).max() < 0.05


def test_correlated_residuals_show_along_their_own_axis():
    smeared = ndimage.uniform_filter1d(NOISE, 2, axis=1)
    found = measured(smeared, sigma=2)
    assert found.correlation[[8, 7], [7, 8]] == pytest.approx([0, 0.5], abs=0.05)
    assert found.totals.kept is None


def test_a_huge_image_is_measured_on_a_megapixel():
    huge = da.random.default_rng(0).normal(100, 5, (20_000, 20_000), chunks=250)
    found = measured(huge, method="fast", sigma=5)
    assert 900_000 < found.pixel_count < 1_100_000


def test_the_methods_paragraph_says_what_was_done(report):
    cube = WAVES[:64, :64] + NOISE[:64, :256].reshape(4, 64, 64)
    joint = paragraph(report(cube, "--axes", "SYX", "--method", "ista", "--strength", "0.9"))
    apart = paragraph(report(cube, "--axes", "CYX", "--sigma", "1"))
    assert all(
        words in joint for words in ('"ista", strength 0.9', "estimated", "jointly", "No detector pattern")
    )
    assert all(words in apart for words in ("given: Gaussian, sigma 1", "separately"))
    assert not re.search("planes|rounded|copied|left out|stabilised", joint + apart)


@pytest.mark.parametrize(
    ("image", "options", "words"),
    [
        (SMALL, ["--strength", "0"], "removed no noise"),
        (SMALL, ["--sigma", "0"], "No noise was assumed"),
        (SMALL, ["--sigma", "0.05"], "removed little"),
        (SMALL.astype("u1"), ["--sigma", "0.0001", "--dtype", "same"], "removed no noise"),
        (np.add.outer(np.arange(96.0), np.arange(96.0) / 3), [], "were passed through"),
    ],
)
def test_an_unchanged_image_is_not_called_denoised(report, image, options, words):
    text = paragraph(report(image, *options))
    assert words in text
    assert "were denoised" not in text


def test_each_channel_is_said_to_have_had_what_it_had(report):
    cube = np.stack([SMALL, SMALL[::-1], SMALL.T])
    text = paragraph(report(cube, "--axes", "CYX", "--bands", "1"))
    assert text.startswith("Data in channel 1 were denoised")
    assert "Values in channels 0, 2 were copied unchanged." in text
    assert not re.search("each of|separately", text)
    text = paragraph(report(cube, "--axes", "CYX", "--sigma", "1=5"))
    assert "in channel 1 was given: Gaussian, sigma 5" in text
    assert re.search("estimated from the data for each of channels 0, 2|channels 0, 2 was estimated", text)


def test_the_flux_is_that_of_the_whole_output(report, monkeypatch):
    monkeypatch.setattr("sparsenb.report.measures._MOST_CROPS", 1)
    image = WAVES + 5 * NOISE
    image[:100, :100] += 2000
    text = report(image, "--dtype", "uint8", "--method", "fast")
    assert percent_kept(text) == pytest.approx(100 * np.load("out.npy").sum() / image.sum(), abs=1e-3)
    assert f"{100**2 / image.size:.3%} of the input's pixels lie beyond the range of uint8" in text
    assert "rounded to uint8, and values beyond its range were clipped" in paragraph(text)


def test_decibels_are_judged_by_their_power(report):
    power = np.random.default_rng(0).gamma(1, 0.05, (96, 96))
    text = report(10 * np.log10(power), "--noise", "speckle-db")
    assert "Mean power kept" in text
    assert f"{10 * np.log10(power.mean()):.3f} dB" in text
    assert percent_kept(text) == pytest.approx(
        100 * np.mean(10 ** (np.load("out.npy") / 10)) / power.mean(), abs=1e-3
    )
    assert 'class="warning"' not in text


def test_only_a_bad_result_gets_a_warning(report):
    uneven = WAVES + NOISE * np.where(np.arange(270) > 200, 15, 4)
    hot = SMALL + 900 * (NOISE[:96, 100:196] > 2.6)
    for text in (report(uneven), with_hot := report(hot, "--hot-pixels")):
        assert 'class="warning"' not in text
        assert 0.8 < float(re.search(r"<td>([\d.]+) σ", text)[1]) < 1.2
    assert "hot pixels" in paragraph(with_hot)
    assert "16×16" not in with_hot
    textured = 100 + 30 * ndimage.gaussian_filter(NOISE[:96, 100:196], 1.5) + NOISE[:96, :96]
    assert "was lost" in report(textured, "--sigma", "20")


def test_the_page_is_enough_to_repeat_the_run(report):
    np.save("my mask.npy", np.tri(96, k=-60, dtype="u1"))
    text = report(
        SMALL, "--mask", "my mask.npy", "--dtype", "int16", "--calm", "0:50,10:90", "--method", "fast"
    )
    assert '"mask": "my mask.npy"' in text
    assert '"dtype": "int16"' in text
    assert all(words in paragraph(text) for words in ("missing or masked were left out", "calm region"))
    first = Path("out.npy").rename("first.npy")
    Path("out.npy.sparsenb.json").unlink()
    assert main(shlex.split(re.search('id="call">(.*)</pre>', text)[1])[1:]) == 0
    assert Path("out.npy").read_bytes() == first.read_bytes()


@pytest.mark.filterwarnings("ignore::sparsenb.MetadataWarning")
@pytest.mark.parametrize("axes", ["XY", "YXS", "SYX", "YXC", "TXY", "CZYX", "ZTYX", "YXZS"])
def test_an_output_is_lined_up_with_its_input(tmp_path, axes):
    image = np.arange(3 ** len(axes), dtype="u2").reshape([3] * len(axes)) * 7
    np.save(path := tmp_path / "in.npy", image)
    options = {"axes": axes, "strength": 0, "sigma": 1, "bands": range(3) if set(axes) & set("CS") else [0]}
    compared = 0
    for number, (format, kind) in enumerate(sparsenb.io.registry.outputs().items()):
        output = tmp_path / f"{number}{kind.suffixes[0]}"
        try:
            conversion = Conversion.of(
                path, OutputPath.of(output), Request.of(**options), RunOptions(format=format)
            )
        except sparsenb.InputError:  # it cannot hold these axes
            continue
        sparsenb.denoise_file(path, output, format=format, **options)
        np.testing.assert_array_equal(written_pixels(conversion)[0].read_all(), image, format)
        compared += 1
    assert compared > 5


@pytest.mark.filterwarnings("ignore::sparsenb.MetadataWarning")
@pytest.mark.parametrize("suffix", [".tif", ".ome.tif", ".nc", ".h5", ".zarr", ".ome.zarr"])
def test_each_series_is_found_in_the_output(tmp_path, suffix):
    images = [SMALL[:9, :9].astype("f4") + number for number in range(11)]
    with tifffile.TiffWriter(path := tmp_path / "in.ome.tif") as file:
        for number, image in enumerate(images):
            file.write(image, metadata={"Name": f"well {-number}"})
    output = sparsenb.denoise_file(path, tmp_path / f"out{suffix}", sigma=0)
    written = written_pixels(Conversion.of(path, OutputPath.of(output), Request.of(sigma=0), RunOptions()))
    np.testing.assert_array_equal([written[number].read_all() for number in range(11)], images)


def test_scenes_and_their_variables(report):
    bands = np.stack([SMALL, SMALL + 4 * NOISE[100:196, :96]]).astype("f4")
    bands[:, :20] = -9999
    write_geotiff("in.tif", bands, nodata=-9999)
    names = dict(zip(("red", "nir"), bands[:, 20:], strict=True))
    xr.Dataset({name: (("y", "x"), band) for name, band in names.items()}).to_netcdf("in.nc")
    for text in (report("in.tif", output="out.tif"), report("in.nc", output="out.nc")):
        assert percent_kept(text) == pytest.approx(100, abs=0.05)
        assert paragraph(text).startswith("Data were denoised")


def test_the_page_stands_alone_and_keeps_names_as_text(tmp_path):
    name = "<script>alert(1)</script> é"
    image = xr.DataArray(WAVES + NOISE, dims=("<i>", "b"), name=name)
    page = write_report(image, tmp_path / "report.html").read_text("utf-8")
    assert "&lt;script&gt;alert(1)&lt;/script&gt; é" in page
    assert not re.search("<script|<i>|http:|https:", page)
    assert re.findall('src="(.{14})', page) == ["data:image/png"] * 3
    with pytest.raises(sparsenb.InputError, match="exists"):
        write_report(image, tmp_path / "report.html")


@pytest.mark.parametrize(
    ("image", "words"),
    [(np.full((9, 9), np.nan), "missing"), (np.full((2, 5), 7.0), "100.000%"), (NOISE[:1], "Methods")],
)
def test_odd_images_get_a_page(tmp_path, image, words):
    page = write_report(image, tmp_path / "report.html").read_text("utf-8")
    assert words in page
    assert not re.search(r"\bnan\b", re.sub('src="[^"]*', "", page))


def test_from_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    metadata = {"axes": "CYX", "Channel": {"Name": ["DAPI", "<GFP>"]}}
    tifffile.imwrite("in.ome.tif", (WAVES + 5 * NOISE)[:200, :100].reshape(2, 100, 100), metadata=metadata)
    for clash in ("in.ome.tif", "out.ome.tif", "absent/report.html"):
        assert main(["denoise", "in.ome.tif", "out.ome.tif", "--report", clash, "--overwrite"]) == 1
        assert [path.name for path in tmp_path.iterdir()] == ["in.ome.tif"]
    assert main(["denoise", "in.ome.tif", "out.ome.tif", "--report", "report.html", "--sigma", "5"]) == 0
    page = (tmp_path / "report.html").read_text("utf-8")
    assert all(words in page for words in ("DAPI", "&lt;GFP&gt;", "Gaussian, sigma 5"))


def test_a_movie_is_said_to_be_used_whole(report):
    movie = WAVES[:32, :32] + 5 * NOISE.ravel()[: 40 * 32**2].reshape(40, 32, 32)
    text = paragraph(report(movie, "--axes", "TYX", "--method", "fast"))
    assert all(words in text for words in ("Neighbouring frames", "motion", "learned from all 40 frames"))
    assert "all 40" not in paragraph(report(movie, "--axes", "ZYX", "--method", "fast"))
