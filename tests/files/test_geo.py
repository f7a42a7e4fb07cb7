import warnings
from contextlib import nullcontext
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import rasterio
import tifffile
import xarray
from PIL import Image
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp
from rasterio.rpc import RPC

import sparsenb
from sparsenb.files import MetadataWarning
from sparsenb.io.reading import read_source
from tests.files.helpers import UTM, noisy, refusal, run, write_geotiff

pytestmark = [
    pytest.mark.usefixtures("small_tiles"),
    pytest.mark.filterwarnings("error::sparsenb.files.MetadataWarning"),
]


def read(path):
    with rasterio.open(path) as file:
        return file.read()


@pytest.mark.parametrize("format", ["geotiff", "cog"])
def test_geotiff_keeps_everything(format):
    bands = noisy(2, 600, 70, dtype="int16")
    bands[:, :20] = -9999
    terms = {f"{a}_{b}_coeff": list(np.arange(1.0, 21)) for a in ("line", "samp") for b in ("num", "den")}
    ranges = {f"{a}_{b}": 1.5 for a in ("height", "lat", "long", "line", "samp") for b in ("off", "scale")}
    write_geotiff("in.tif", bands, nodata=-9999, rpcs=RPC(**terms, **ranges))
    with rasterio.open("in.tif", "r+") as file:
        file.scales, file.offsets, file.descriptions, file.units = (
            (1e-4, 1e-3),
            (-0.1, 0),
            ("red <é>", "nir"),
            ("W", "K"),
        )
        file.update_tags(SENSOR="MSI")
        file.update_tags(1, wavelength="665", STATISTICS_MEAN="100")
    sparsenb.denoise_file("in.tif", "out.tif", format=format)

    stored = tifffile.imread("out.tif")
    np.testing.assert_array_equal(
        np.moveaxis(stored, -1, 0), sparsenb.denoise(bands, axes="SYX", nodata=-9999)
    )
    with rasterio.open("in.tif") as before, rasterio.open("out.tif") as after:
        for name in ("crs", "transform", "nodata", "scales", "offsets", "descriptions", "units", "rpcs"):
            assert getattr(after, name) == getattr(before, name), name
        assert (after.tags()["SENSOR"], after.tags(1)) == ("MSI", {"wavelength": "665"})
        assert (
            (after.tags(ns="IMAGE_STRUCTURE").get("LAYOUT") == "COG")
            == bool(after.overviews(1))
            == (format == "cog")
        )
    with tifffile.TiffFile("out.tif") as file:
        assert file.geotiff_metadata["ProjectedCSTypeGeoKey"] == 32633


def test_ground_control_points():
    points = [
        GroundControlPoint(row, col, 10 + col / 100, 50 - row / 100, 3) for row in (0, 40) for col in (0, 50)
    ]
    write_geotiff("in.tif", noisy(1, 40, 50), gcps=points, crs="EPSG:4326", transform=None)
    with rasterio.open(sparsenb.denoise_file("in.tif", "out.tif")) as file:
        kept, crs = file.gcps
    assert [(p.row, p.col, p.x, p.y, p.z) for p in kept] == [(p.row, p.col, p.x, p.y, p.z) for p in points]
    assert crs == "EPSG:4326"


def test_pixel_is_point_does_not_shift():
    write_geotiff("in.tif", noisy(1, 40, 50))
    with rasterio.open("in.tif", "r+") as file:
        file.update_tags(AREA_OR_POINT="Point")
    with (
        rasterio.open("in.tif") as before,
        rasterio.open(sparsenb.denoise_file("in.tif", "out.tif")) as after,
    ):
        assert (after.transform, after.tags()["AREA_OR_POINT"]) == (before.transform, "Point")


@pytest.mark.parametrize(
    "names",
    [
        "in.tif in.tfw",
        "SCAN.TIF SCAN.TFW",
        "Scan.tif scan.tfw",
        "in.tiff in.tiffw",
        "in.png in.PNGW",
        "in.jpeg in.jgw",
    ],
)
def test_a_world_file_counts(names):
    name, world = names.split()
    Image.fromarray(noisy(40, 50, dtype="uint8")).save(name)
    Path(world).write_text("10\n0\n0\n-10\n500005\n3999995\n")
    assert [file.name for file in read_source(name).files] == [name, world]
    with rasterio.open(sparsenb.denoise_file(name, "out.tif")) as file:
        assert file.transform == UTM["transform"]


@pytest.mark.parametrize("kind", ["alpha", "mask"])
def test_masked_pixels_stay_masked_and_touch_nothing(kind):
    bands, valid = noisy(4 if kind == "alpha" else 3, 60, 90), np.ones((60, 90), bool)
    valid[:, :30] = False
    bands[:, ~valid] = 60000
    if kind == "alpha":
        bands[3] = 65535 * valid
    write_geotiff("in.tif", bands, photometric="rgb", alpha="yes" if kind == "alpha" else "unspecified")
    if kind == "mask":
        with rasterio.open("in.tif", "r+") as file:
            file.write_mask(valid)
    with rasterio.open(sparsenb.denoise_file("in.tif", "out.tif")) as file:
        result = file.read()
        np.testing.assert_array_equal(file.read_masks(1) > 0, valid)
        assert (file.colorinterp[-1] == ColorInterp.alpha) == (kind == "alpha")
    np.testing.assert_array_equal(result[:, ~valid], bands[:, ~valid])
    np.testing.assert_array_equal(result[3:], bands[3:])
    assert result[:3, valid].max() < 170


def test_a_class_band_is_copied_and_named(capsys):
    bands = noisy(3, 120, 130)
    bands[2] = np.random.default_rng(0).choice([4, 5, 8, 9], (12, 13)).repeat(10, 0).repeat(10, 1)
    write_geotiff("in.tif", bands)
    with rasterio.open("in.tif", "r+") as file:
        file.descriptions = ("red", "nir", "SCL")
    assert run("denoise", "in.tif", "out.tif") == 0
    assert "2 (SCL)" in capsys.readouterr().err
    assert [np.array_equal(a, b) for a, b in zip(read("out.tif"), bands, strict=True)] == [False, False, True]
    assert run("denoise", "in.tif", "nir.tif", "--bands", "nir") == 0
    assert [np.array_equal(a, b) for a, b in zip(read("nir.tif"), bands, strict=True)] == [True, False, True]


def test_32_bit_flags_and_nodata_keep_every_digit():
    bands = noisy(2, 40, 50, dtype="int32")
    bands[1], bands[0, :5] = 2**30 + bands[1], 1 - 2**31
    write_geotiff("in.tif", bands, nodata=1 - 2**31)
    for dtype in (None, "same"):
        result = read(sparsenb.denoise_file("in.tif", f"{dtype}.tif", bands=[0], dtype=dtype))
        np.testing.assert_array_equal(result[1], bands[1])
        np.testing.assert_array_equal(result[0] == 1 - 2**31, bands[0] == 1 - 2**31)


def test_a_cloud_mask(capsys, tmp_path):
    bands, cloud = noisy(2, 60, 90), np.zeros((60, 90), bool)
    cloud[10:30, 20:60] = True
    bands[:, cloud] += 5000
    write_geotiff("in.tif", bands)
    Image.fromarray(cloud).save("cloud.png")
    sparsenb.denoise_file("in.tif", "out.tif", mask="cloud.png")
    expected = sparsenb.denoise(np.ma.MaskedArray(bands, [cloud, cloud]), axes="SYX")
    np.testing.assert_array_equal(read("out.tif"), expected.data)
    Image.fromarray(cloud.T).save("turned.png")
    assert "does not fit" in refusal(
        capsys, tmp_path, "denoise", "in.tif", "other.tif", "--mask", "turned.png"
    )
    write_geotiff("moved.tif", cloud[None].astype("uint8"), transform=rasterio.Affine(10, 0, 0, 0, -10, 0))
    assert "another grid" in refusal(
        capsys, tmp_path, "denoise", "in.tif", "other.tif", "--mask", "moved.tif"
    )


def test_rounding_never_makes_a_valid_pixel_nodata():
    band = np.random.default_rng(0).normal(0, 3, (1, 60, 90)).astype("float32")
    band[:, :10] = 0
    write_geotiff("in.tif", band, nodata=0)
    for dtype in ("uint8", "int16"):
        result = read(sparsenb.denoise_file("in.tif", f"{dtype}.tif", dtype=dtype))
        assert result.dtype == dtype
        np.testing.assert_array_equal(result == 0, band == 0)


def test_a_dtype_that_cannot_mark_missing_pixels_is_refused(capsys, tmp_path):
    band = noisy(1, 40, 50, dtype="float32")
    write_geotiff("nodata.tif", band, nodata=-9999)
    assert "-9999" in refusal(capsys, tmp_path, "denoise", "nodata.tif", "out.tif", "--dtype", "uint16")
    band[0, 5, 5] = np.nan
    write_geotiff("nan.tif", band)
    assert "NaN" in refusal(capsys, tmp_path, "denoise", "nan.tif", "out.tif", "--dtype", "uint16", "--quiet")
    assert read(sparsenb.denoise_file("nan.tif", "out.tif", dtype="uint16", nodata=0))[0, 5, 5] == 0


def test_georeferencing_goes_to_netcdf_and_back():
    write_geotiff("in.tif", band := noisy(1, 40, 50), nodata=0)
    sparsenb.denoise_file("in.tif", "out.nc")
    with pytest.warns(MetadataWarning):
        sparsenb.denoise_file("out.nc", "back.tif", strength=0)
    for name in ("out.nc", "back.tif"):
        with rasterio.open(name) as file:
            assert (file.crs, file.transform, file.nodata) == (UTM["crs"], UTM["transform"], 0)
            np.testing.assert_array_equal(file.read(1), sparsenb.denoise(band[0], nodata=0))


def test_what_a_format_cannot_hold_is_named():
    write_geotiff("in.tif", noisy(1, 40, 50), nodata=0)
    with pytest.warns(MetadataWarning, match="georeferencing; nodata value"):
        sparsenb.denoise_file("in.tif", "out.npy")


@pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF4"])
@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_a_packed_dataset(format, suffix):
    packed, flags = noisy(3, 50, 60, dtype="int16"), noisy(3, 50, 60, dtype="int32", seed=1) << 20 | 1
    packed[:, :5] = -999
    with netCDF4.Dataset("in.nc", "w", format=format) as file:
        file.title = "sea"
        for name, size in {"time": 3, "nj": 50, "ni": 60, "ends": 2}.items():
            file.createDimension(name, size)
        for name, dims, values, attrs in [
            ("time", ["time"], np.arange(3.0), {"units": "days since 2020-01-01"}),
            ("time_bounds", ["time", "ends"], np.ones((3, 2)), {}),
            ("lat", ["nj", "ni"], noisy(50, 60, dtype="float32"), {}),
            (
                "sst",
                ["time", "nj", "ni"],
                packed,
                {"scale_factor": 0.01, "add_offset": 273.0, "coordinates": "lat"},
            ),
            ("quality", ["time", "nj", "ni"], flags, {"flag_masks": [1, 2]}),
        ]:
            variable = file.createVariable(
                name, values.dtype, dims, fill_value=-999 if name == "sst" else None
            )
            variable[:] = values
            variable.setncatts(attrs)
    output = sparsenb.denoise_file("in.nc", "out" + suffix)
    engine = "netcdf4" if suffix == ".nc" else "zarr"
    with xarray.open_dataset("in.nc") as before, xarray.open_dataset(output, engine=engine) as after:
        expected = np.ma.masked_equal(sparsenb.denoise(packed, axes="TYX", nodata=-999), -999).astype(float)
        np.testing.assert_allclose(after.sst, (273 + 0.01 * expected).filled(np.nan), rtol=1e-12)
        del after.attrs["sparsenb"]
        xarray.testing.assert_identical(after.drop_vars("sst"), before.drop_vars("sst"))
        assert after.quality.dtype == np.int32


def test_results_stay_within_a_valid_range():
    values = np.clip(np.random.default_rng(0).normal(0, 5, (50, 60)), 0, 100).astype("float32")
    values[:, 30:] += 80
    values[0, 0] = 250
    attrs = {"valid_range": np.float32([0, 100])}
    xarray.Dataset({"ice": (("y", "x"), values, attrs)}).to_netcdf("in.nc")
    with netCDF4.Dataset(sparsenb.denoise_file("in.nc", "out.nc", sigma=5)) as file:
        np.testing.assert_array_equal(file["ice"][:].mask, values > 100)


def test_every_file_behind_a_vrt_is_an_input(capsys, tmp_path):
    def save_vrt(name, source):
        band = f'<SimpleSource><SourceFilename relativeToVRT="1">{source}</SourceFilename></SimpleSource>'
        band = f'<VRTRasterBand dataType="UInt16" band="1">{band}</VRTRasterBand>'
        Path(name).write_text(f'<VRTDataset rasterXSize="50" rasterYSize="40">{band}</VRTDataset>')

    write_geotiff("raw.tif", noisy(1, 40, 50))
    xarray.Dataset({name: (("y", "x"), noisy(40, 50)) for name in "ab"}).to_netcdf("raw.nc")
    for name, source in (("raw.tif", "raw.tif"), ("raw.nc", 'NETCDF:"raw.nc":a')):
        save_vrt("inner.vrt", source)
        save_vrt("outer.vrt", "inner.vrt")
        assert "input" in refusal(capsys, tmp_path, "denoise", "outer.vrt", name, "--overwrite")


@pytest.mark.parametrize(("dtype", "nodata"), [("uint8", 0), ("float32", None)])
def test_an_alpha_that_gdal_ignores_becomes_no_mask(dtype, nodata):
    bands = noisy(4, 40, 50, dtype=dtype)
    bands[:3, :5], bands[3, -5:] = 0, 0
    write_geotiff("in.tif", bands, photometric="rgb", alpha="yes", nodata=nodata)
    with (
        rasterio.open("in.tif") as before,
        rasterio.open(sparsenb.denoise_file("in.tif", "out.tif")) as after,
        warnings.catch_warnings(action="ignore"),
    ):
        np.testing.assert_array_equal(after.read_masks(), before.read_masks())


def save_with_colours(values, photometric, **options):
    place = [(33550, "d", 3, (10, 10, 0), True), (33922, "d", 6, (0, 0, 0, 5e5, 4e6, 0), True)]
    options |= {"subsampling": (1, 1)} if photometric == "ycbcr" else {}
    tifffile.imwrite("in.tif", values, photometric=photometric, extratags=place, metadata=None, **options)


@pytest.mark.parametrize("space", ["cielab", "ycbcr"])
def test_other_colour_spaces_become_rgb_or_are_refused(space, capsys, tmp_path):
    save_with_colours(noisy(40, 50, 3, dtype="uint8"), space)
    with pytest.warns(MetadataWarning, match="CIELAB") if space == "cielab" else nullcontext():
        sparsenb.denoise_file("in.tif", "out.tif", strength=0)
    with rasterio.open("out.tif") as file:
        assert file.colorinterp[:3] == (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
        np.testing.assert_array_equal(file.read(), read("in.tif"))
    save_with_colours(noisy(40, 50, 3), space)
    assert "saved as RGB" in refusal(capsys, tmp_path, "denoise", "in.tif", "deep.tif")


@pytest.mark.parametrize(("photometric", "shape"), [("miniswhite", (40, 50)), ("separated", (40, 50, 4))])
def test_inverted_greys_and_inks_stay_what_they_are(photometric, shape):
    save_with_colours(values := noisy(*shape), photometric)
    with tifffile.TiffFile(sparsenb.denoise_file("in.tif", "out.tif")) as file:
        assert file.pages.first.photometric.name.lower() == photometric
        np.testing.assert_array_equal(file.asarray(), sparsenb.denoise(values, axes="YXS"[: len(shape)]))


def test_a_colour_table_is_a_tint_or_a_palette(capsys, tmp_path):
    save_with_colours(
        values := noisy(40, 50, dtype="uint8"),
        "palette",
        colormap=np.outer([0, 257, 0], range(256)).astype("uint16"),
    )
    with pytest.warns(MetadataWarning, match="colour table"):
        np.testing.assert_array_equal(
            read(sparsenb.denoise_file("in.tif", "out.tif"))[0], sparsenb.denoise(values)
        )
    save_with_colours(
        values, "palette", colormap=np.random.default_rng(0).integers(0, 2**16, (3, 256), "uint16")
    )
    assert "palette" in refusal(capsys, tmp_path, "denoise", "in.tif", "classes.tif")
