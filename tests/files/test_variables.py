"""Variables that help each other, options by name, calm regions and complex values, from file to file."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio
import xarray as xr

import sparsenb
from sparsenb.cli import main
from sparsenb.files import passes, workspace
from tests.files.helpers import write_geotiff
from tests.files.test_files_and_xarray import assert_agree
from tests.scenes import rms
from tests.test_classes import GRADES
from tests.test_variables import BANDS, FAST, PLANE, changed, scene, single_look

pytestmark = pytest.mark.filterwarnings(
    "ignore::sparsenb.files.MetadataWarning", "ignore:.*(copied exactly|Consolidated metadata)"
)


def saved(name, dataset=None):
    dataset = scene() if dataset is None else dataset
    (dataset.to_netcdf if name.endswith(".nc") else dataset.to_zarr)(name)
    return name


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("in.nc", {}, BANDS),
        ("in.zarr", {"mask": "SCL=3,8", "sigma": {"red": 60}}, BANDS),
        ("in.nc", {"bands": ["nir", "dem"], "calm": np.s_[:30, :40]}, ["nir", "dem"]),
        ("in.nc", {"mask": "cloud", "sigma": {"sun_zenith": 5}}, [*BANDS, "sun_zenith"]),
    ],
)
def test_a_file_gives_what_xarray_does(name, options, expected):
    output = assert_agree(saved(name), **options)
    assert changed(xr.load_dataset(name), xr.load_dataset(output)) == set(expected)


def test_variables_help_each_other_within_their_groups():
    still = scene()[["red", "nir"]].isel(time=1, drop=True)
    xr.DataTree.from_dict({"a": still, "b": still[["red"]]}).to_netcdf("in.nc")
    after = xr.load_datatree(assert_agree("in.nc"))
    xr.testing.assert_equal(after["a"].to_dataset(), sparsenb.denoise(still, **FAST))
    xr.testing.assert_equal(after["b"].red, sparsenb.denoise(still.red, **FAST))


def test_classes_among_them_keep_their_type():
    cover = np.uint8(np.hypot(*np.indices((64, 72))) // 20)
    dataset = scene()[["red", "nir"]].isel(time=1, drop=True).assign(a=(PLANE, cover))
    np.testing.assert_array_equal(
        xr.load_dataset(assert_agree(saved("in.nc", dataset))).a, cover, strict=True
    )


def test_the_work_is_done_once_and_a_lost_tile_is_made_again(monkeypatch):
    calls, denoise_tile = [], passes.denoise_tile
    monkeypatch.setattr(
        passes, "denoise_tile", lambda *given, **named: calls.append(1) or denoise_tile(*given, **named)
    )
    expected = xr.load_dataset(sparsenb.denoise_file(saved("in.nc"), "whole.nc", threads=1, **FAST))
    assert len(calls) == 1

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(workspace.Workspace, "publish", interrupt)
        sparsenb.denoise_file("in.nc", "out.nc", threads=1, **FAST)
    shutil.rmtree(next(Path("out.nc.sparsenb-partial").rglob("tiles-0-0")))
    with pytest.raises(sparsenb.InputError, match="settings"):
        sparsenb.denoise_file("in.nc", "out.nc", calm=np.s_[:30, :30], **FAST)
    xr.testing.assert_equal(xr.load_dataset(sparsenb.denoise_file("in.nc", "out.nc", **FAST)), expected)
    assert len(calls) == 3


def test_variables_of_different_types_share_their_shards():
    encoding = {name: {"chunks": (1, 32, 36), "shards": (2, 64, 72)} for name in ("red", "nir")}
    scene().to_zarr("in.zarr", encoding=encoding, zarr_format=3)
    assert_agree("in.zarr")


@pytest.mark.parametrize("tags", [{"LAYER_TYPE": "thematic"}, {"flag_values": "1 2"}, {"wavelength": "1375"}])
def test_what_a_geotiff_declares_comes_before_the_pixels(tags):
    is_measured, red = "wavelength" in tags, scene().red[1].values
    second = GRADES[:64, :72] if is_measured else scene().SCL[1].values
    write_geotiff("in.tif", np.array([red, second]))
    with rasterio.open("in.tif", "r+") as file:
        file.update_tags(2, **tags)
    result = sparsenb.open(assert_agree("in.tif", sigma=1))
    assert (result[1] != second).any() == is_measured


def named_bands():
    names = [*BANDS, "cloud_prob", "SCL"]
    write_geotiff("in.tif", scene()[names].isel(time=1).to_dataarray().values.astype("uint16"))
    with rasterio.open("in.tif", "r+") as file:
        file.descriptions = names
    return "in.tif"


def test_names_and_a_calm_region_on_the_command_line(capsys):
    options = ["--sigma", "red=60, green=70", "--mask", "SCL=3,8", "--calm", ":30,-40:", "--method", "fast"]
    assert main(["denoise", named_bands(), "out.tif", *options]) == 0
    said = {"sigma": {"red": 60, "green": 70}, "mask": "SCL=3,8", "calm": np.s_[:30, -40:]}
    result = sparsenb.open("out.tif")
    xr.testing.assert_equal(result, sparsenb.denoise(sparsenb.open("in.tif"), **said, **FAST))
    settings = json.loads(result.attrs["sparsenb"])["images"][0]["settings"]
    assert (settings["mask"], settings["calm"]["pixels"][1:]) == ("SCL=3,8", [[0, 30], [32, 72]])
    for path in ("in.tif", saved("in.nc")):
        assert main(["inspect", path, *options]) == 0
        shown = capsys.readouterr().out
        assert "channel red: Gaussian, sigma 60" in shown and "an array of probabilities" in shown


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--sigma blue=1", "'blue', and the image has red, green"),
        ("--sigma red=", "--sigma"),
        ("--sigma red=1 --noise red=speckle", "not both"),
        ("--mask cloud", "does not exist"),
        ("--calm 10,20", "rows and columns"),
        ("--calm 100:200,0:50", "outside the image"),
    ],
)
def test_bad_names_and_regions(options, cause, capsys):
    assert main(["denoise", named_bands(), "out.tif", *options.split()])
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["complex_int16", "complex64", "npy", "zarr"])
def test_complex_files_give_despeckled_intensity(kind):
    power, values = single_look()
    values = (100 * values).round()
    if kind == "npy":
        np.save(path := "in.npy", values)
    elif kind == "zarr":
        path = saved("in.zarr", xr.Dataset({"hh": (PLANE, values), "hv": (PLANE, values[::-1])}))
    else:
        place = {"crs": "EPSG:32630", "transform": rasterio.Affine.scale(10, -10), "nodata": 0}
        with rasterio.open(path := "in.tif", "w", "GTiff", 96, 96, 1, dtype=kind, **place) as file:
            file.write(values, 1)
    with pytest.raises(sparsenb.InputError, match="--noise speckle"):
        sparsenb.denoise_file(path, f"refused.{path.partition('.')[2]}")
    result = sparsenb.open(assert_agree(path, noise="speckle"), series=0)
    assert result.dtype == np.float32 and rms(result.values / 1e4 / power - 1) < 0.3
