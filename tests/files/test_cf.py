"""NetCDF and Zarr: projections in both directions, fill values, and what lies around the images."""

import json

import dask
import netCDF4
import numpy as np
import pyproj
import pytest
import rasterio
import xarray as xr
import zarr

import sparsenb
from tests.files.helpers import UTM, noisy, refusal, write_geotiff

pytestmark = pytest.mark.filterwarnings(
    "ignore::sparsenb.files.MetadataWarning", "ignore:Consolidated metadata"
)

RAW, PLANE = noisy(40, 50, dtype="float32"), ("y", "x")
ZONE_33 = {
    "grid_mapping_name": "transverse_mercator",
    "longitude_of_central_meridian": 15.0,
    "latitude_of_projection_origin": 0.0,
    "scale_factor_at_central_meridian": 0.9996,
    "false_easting": 500000.0,
    "false_northing": 0.0,
    "semi_major_axis": 6378137.0,
    "inverse_flattening": 298.257223563,
}
X, Y = 500005 + 10.0 * np.arange(50), 3999995 - 10.0 * np.arange(40)


def converted(source, name):
    return sparsenb.denoise_file(source, name, strength=0, sigma=1)


def mapped(mapping, x=X, y=Y, units="m", grid_mapping="crs"):
    coords = {"x": ("x", x, {"units": units}), "y": ("y", y, {"units": units})}
    return xr.Dataset({"v": (PLANE, RAW, {"grid_mapping": grid_mapping}), "crs": ((), 0, mapping)}, coords)


def degrees(crs, x, y):
    return pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True).transform(x, y)


def last_pixel(path):
    with rasterio.open(path) as file:
        return degrees(file.crs.to_wkt(version="WKT2_2019"), *file.xy(file.height - 1, file.width - 1))


IN_ZONE_33 = {
    "parameters": lambda: mapped(ZONE_33),
    "kilometres": lambda: mapped(ZONE_33 | {"false_easting": 500.0}, X / 1000, Y / 1000, "km"),
    "kilometres and WKT": lambda: mapped({"crs_wkt": pyproj.CRS(32633).to_wkt()}, X / 1000, Y / 1000, "km"),
    "an EPSG code": lambda: mapped({"epsg_code": "EPSG:32633"}),
    "several mappings": lambda: mapped(ZONE_33, grid_mapping="wgs84: lat lon crs: x y"),
    "five numbers": lambda: mapped(ZONE_33 | {"GeoTransform": "500000 10 0 4000000 -10"}),
    "no numbers": lambda: mapped(ZONE_33 | {"GeoTransform": "unknown"}),
    "a stale transform": lambda: mapped(ZONE_33 | {"GeoTransform": "400000 10 0 4000000 0 -10"}),
    "no coordinates": lambda: mapped(ZONE_33 | {"GeoTransform": [5e5, 10, 0, 4e6, 0, -10]}).drop_vars(PLANE),
    "columns first": lambda: mapped(ZONE_33).transpose(),
    "packed coordinates": lambda: mapped(ZONE_33).assign_coords(
        x=("x", np.arange(50, dtype="int16"), {"scale_factor": 10.0, "add_offset": X[0]})
    ),
    "in the parent group": lambda: xr.DataTree.from_dict(
        {"/": mapped(ZONE_33).drop_vars("v"), "/scene": mapped(ZONE_33)[["v"]].drop_vars(PLANE)}
    ),
}


@pytest.mark.parametrize("kind", IN_ZONE_33)
def test_a_geotiff_lies_where_the_dataset_does(kind):
    IN_ZONE_33[kind]().to_netcdf("in.nc")
    assert last_pixel(converted("in.nc", "out.tif")) == pytest.approx(degrees(32633, X[-1], Y[-1]), abs=1e-8)
    assert "crs" in sparsenb.open("in.nc").coords
    xr.testing.assert_equal(xr.load_datatree(converted("in.nc", "out.nc")), xr.load_datatree("in.nc"))


def test_a_geostationary_satellites_angles():
    height = 35786023.0
    mapping = {
        "grid_mapping_name": "geostationary",
        "perspective_point_height": height,
        "longitude_of_projection_origin": -75.0,
        "latitude_of_projection_origin": 0.0,
        "sweep_angle_axis": "x",
    }
    x, y = 0.02 + 5.6e-5 * np.arange(50), 0.09 - 5.6e-5 * np.arange(40)
    mapped(mapping, x, y, "rad").to_netcdf("in.nc")
    expected = degrees(f"+proj=geos +h={height} +lon_0=-75 +sweep=x", x[-1] * height, y[-1] * height)
    assert last_pixel(converted("in.nc", "out.tif")) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("name", ["out.tif", "out.cog.tif"])
def test_a_rotated_pole(name):
    pole = {"grid_north_pole_latitude": 39.25, "grid_north_pole_longitude": -162.0}
    mapping = {"grid_mapping_name": "rotated_latitude_longitude"} | pole
    mapped(mapping, np.arange(-49, 1) / 10, np.arange(39, -1, -1) / 10, "degrees").to_netcdf("in.nc")
    assert last_pixel(converted("in.nc", name)) == pytest.approx((18, 50.75))


def test_an_unknown_projection_is_kept_or_refused(capsys, tmp_path):
    mapped({"grid_mapping_name": "orange_peel"}).to_netcdf("in.nc")
    assert "projection" in refusal(capsys, tmp_path, "denoise", "in.nc", "out.tif")
    assert xr.load_dataset(converted("in.nc", "out.nc")).crs.grid_mapping_name == "orange_peel"


@pytest.mark.parametrize("code", [32633, 3035, 2263, 4326])
@pytest.mark.parametrize("name", ["out.nc", "out.zarr"])
def test_a_dataset_has_the_parameters_of_a_geotiffs_projection(code, name):
    transform = rasterio.Affine(0.1, 0, 10, 0, -0.1, 50) if code == 4326 else UTM["transform"]
    write_geotiff("in.tif", RAW[None], crs=f"EPSG:{code}", transform=transform)
    dataset = xr.load_dataset(converted("in.tif", name))
    assert last_pixel(converted(name, "back.tif")) == last_pixel("in.tif")
    for key in ("crs_wkt", "spatial_ref", "GeoTransform"):
        del dataset.spatial_ref.attrs[key]
    dataset.drop_encoding().to_netcdf("bare.nc")
    assert last_pixel(converted("bare.nc", "bare.tif")) == pytest.approx(last_pixel("in.tif"), abs=1e-7)


@pytest.mark.parametrize("crs", ["EPSG:3857", "EPSG:2053", "+proj=ob_tran +o_proj=longlat +o_lat_p=39"])
def test_projections_that_cf_has_no_parameters_for(crs):
    write_geotiff("in.tif", RAW[None], crs=crs, transform=rasterio.Affine(0.1, 0, 10, 0, -0.1, 50))
    assert last_pixel(converted(converted("in.tif", "out.nc"), "back.tif")) == last_pixel("in.tif")


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("name", [None, "v"])
def test_a_fill_value_of_zero_under_counts_is_no_nodata(version, name):
    counts = np.random.default_rng(0).poisson(1.5, (40, 50)).astype("uint16")
    dims = {"attributes": {"_ARRAY_DIMENSIONS": PLANE}} if version == 2 else {"dimension_names": PLANE}
    zarr.create_array("in.zarr", name=name, data=counts, fill_value=0, zarr_format=version, **dims)
    expected = sparsenb.denoise(counts)
    np.testing.assert_array_equal(sparsenb.denoise(sparsenb.open("in.zarr")), expected)
    for output in ("out.zarr", "out.nc"):
        np.testing.assert_array_equal(
            sparsenb.open(sparsenb.denoise_file("in.zarr", output), decode=True), expected
        )
    assert zarr.open_array("out.zarr", path=name or "").fill_value == 0


def test_a_fill_value_of_zero_in_a_mapped_variable_is_nodata():
    dataset = mapped(ZONE_33)
    dataset["v"] = dataset.v.where(RAW > 80).assign_attrs(dataset.v.attrs)
    dataset.to_zarr("in.zarr", zarr_format=2, encoding={"v": {"dtype": "uint16", "_FillValue": 0}})
    output = sparsenb.denoise_file("in.zarr", "out.zarr")
    for array in (xr.load_dataset(output).v, sparsenb.open(output, decode=True)):
        np.testing.assert_array_equal(array.isnull(), RAW <= 80)


def test_all_that_surrounds_an_image_in_netcdf_is_kept():
    with netCDF4.Dataset("in.nc", "w") as file:
        for name, size in {"time": None, "y": 40, "x": 50}.items():
            file.createDimension(name, size)
        file.createVariable("time", "i4", ["time"])[:] = [0]
        file["time"].units = "months since 2020-01"
        file.createVariable("v", "f4", ["time", *PLANE], zlib=True)[0] = RAW
        sky = file.createEnumType("u1", "sky_t", {"clear": 0, "cloud": 1})
        file.createVariable("sky", sky, PLANE, fill_value=0)[:] = RAW > 100
        file.createVariable("count", ">i4", PLANE, endian="big", fill_value=-1)[:] = RAW
        file["count"].flag_masks = [1, 2]
        file.createVariable("site", str, ["time"])[0] = "Åre"
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("the user's scheduler was used")):
        output = sparsenb.denoise_file("in.nc", "out.nc")
    with netCDF4.Dataset("in.nc") as old, netCDF4.Dataset(output) as new:
        assert new.dimensions["time"].isunlimited()
        assert new["sky"].datatype.enum_dict == {"clear": 0, "cloud": 1}
        for name, variable in old.variables.items():
            assert new[name].ncattrs() == variable.ncattrs()
            assert np.array_equal(new[name][:], variable[:]) == (name != "v")
    np.testing.assert_array_equal(
        xr.load_dataset(converted("in.nc", "out.zarr"), decode_cf=False).sky, RAW > 100
    )
    assert sparsenb.open(output).time.units == "months since 2020-01"


def test_attributes_that_netcdf_cannot_hold_become_text():
    attrs = {"settings": {"gain": [1, 2]}, "checked": True, "sizes": [1, 2]}
    xr.Dataset({"v": (PLANE, RAW, attrs)}, attrs={"author": None}).to_zarr("in.zarr")
    found = xr.load_dataset(converted("in.zarr", "out.nc")).v
    assert (json.loads(found.settings), found.checked, list(found.attrs["sizes"])) == (
        attrs["settings"],
        "true",
        [1, 2],
    )


def test_arrays_that_share_names_but_not_sizes():
    for name, values in {"fine": RAW, "coarse": RAW[::2, ::2]}.items():
        zarr.create_array("in.zarr", name=name, data=values, dimension_names=PLANE)
    output = zarr.open(sparsenb.denoise_file("in.zarr", "out.zarr"))
    np.testing.assert_array_equal(output["fine"], sparsenb.denoise(RAW))


def test_the_users_nodata_is_not_declared_for_classes():
    classes = np.uint8(np.hypot(*np.indices(RAW.shape)) // 20)
    xr.Dataset({"v": (PLANE, RAW), "cover": (PLANE, classes)}).to_netcdf("in.nc")
    output = xr.load_dataset(sparsenb.denoise_file("in.nc", "out.nc", nodata=0))
    np.testing.assert_array_equal(output.cover.values, classes, strict=True)
    assert output.v.encoding["_FillValue"] == 0
