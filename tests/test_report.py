"""The report's figures are true, and its page stands alone."""

import re

import dask.array as da
import numpy as np
import pytest
import tifffile
import xarray as xr
from scipy import ndimage

import sparsenb
from sparsenb.cli import main
from sparsenb.files.preview import Preview
from sparsenb.report import write_report
from sparsenb.report.measures import measure
from sparsenb.report.wording import methods_paragraph

pytest.importorskip("matplotlib")

NOISE = np.random.default_rng(0).normal(size=(300, 270))
WAVES = 100 + 30 * np.sin(np.arange(270) / 11) * np.ones((300, 1))


def test_the_figures_are_those_of_the_result():
    noisy = WAVES + 5 * NOISE
    noisy[:50, :80] = np.nan
    removed = noisy - sparsenb.denoise(noisy, sigma=5)
    found = measure(Preview.of_array(noisy, sigma=5), 0)
    assert found.pixel_count == np.isfinite(noisy).sum()
    assert found.flux_kept == pytest.approx(1 - np.nansum(removed) / np.nansum(noisy), abs=1e-9)
    assert found.removed_sigmas == pytest.approx(np.nanmean(removed**2) ** 0.5 / 5)
    assert np.abs(found.correlation[[7, 8], [8, 7]]).max() < 0.05


def test_correlated_residuals_show_along_their_own_axis():
    smeared = ndimage.uniform_filter1d(NOISE, 2, axis=1)
    found = measure(Preview.of_array(smeared, sigma=2), 0)
    assert found.correlation[[8, 7], [7, 8]] == pytest.approx([0, 0.5], abs=0.05)
    assert found.flux_kept is None


def test_a_huge_image_is_measured_on_a_megapixel():
    huge = da.random.default_rng(0).normal(100, 5, (20_000, 20_000), chunks=250)
    found = measure(Preview.of_array(huge, method="fast", sigma=5), 0)
    assert 900_000 < found.pixel_count < 1_100_000


def test_the_methods_paragraph_says_what_was_done():
    cube = WAVES[:64, :64] + NOISE[:64, :256].reshape(4, 64, 64)
    joint = methods_paragraph(Preview.of_array(cube, axes="SYX", method="ista", strength=0.5).plan)
    apart = methods_paragraph(Preview.of_array(cube, axes="CYX", sigma=1).plan)
    assert all(words in joint for words in ('"ista", strength 0.5', "estimated", "jointly"))
    assert all(words in apart for words in ("given: Gaussian, sigma 1", "separately", sparsenb.__version__))
    assert "planes" not in joint + apart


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
