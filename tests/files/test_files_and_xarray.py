"""`denoise(open(f))` equals `open(denoise_file(f))`, and an output has the missing pixels of its input."""

from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import rasterio
import tifffile
import xarray as xr
import zarr

import sparsenb
from sparsenb.io.reading import read_source
from sparsenb.io.writing import name_in_folder
from tests.files.helpers import noisy, write_geotiff

pytestmark = pytest.mark.filterwarnings(
    "ignore::sparsenb.files.MetadataWarning",
    "ignore::rasterio.errors.NotGeoreferencedWarning",
    "ignore:.*(flags or classes|valid_range not used|multiple fill values|Consolidated metadata)",
)

SHAPE, PLANE = (48, 56), ("y", "x")
HOLES = np.random.default_rng(1).random(SHAPE) < 0.03
FAST = {"method": "fast"}


def holed(marker, dtype, offset=0):
    return np.where(HOLES, marker, noisy(*SHAPE, dtype="int64") + offset).astype(dtype)


def netcdf(values, **attrs):
    dataset = xr.Dataset({"v": (PLANE, values, attrs)})
    dataset.to_netcdf("in.nc", encoding={} if "_FillValue" in attrs else {"v": {"_FillValue": None}})
    return "in.nc"


def geotiff(bands, mask=None, **options):
    write_geotiff("in.tif", bands.reshape(-1, *SHAPE), **options)
    if mask is not None:
        with rasterio.open("in.tif", "r+") as file:
            file.write_mask(mask)
    return "in.tif"


def rgba(dtype="uint8"):
    bands = noisy(4, *SHAPE, dtype=dtype)
    bands[3, HOLES] = 0
    return bands


def tiff_with_alpha():
    tifffile.imwrite("in.tif", np.moveaxis(rgba(), 0, -1), photometric="rgb", extrasamples=["unassalpha"])
    return "in.tif"


def zarr_array(version, in_group):
    dims = {"attributes": {"_ARRAY_DIMENSIONS": PLANE}} if version == 2 else {"dimension_names": PLANE}
    name = "v" if in_group else None
    zarr.create_array(
        "in.zarr", name=name, data=holed(-9999, "int16"), fill_value=-9999, zarr_format=version, **dims
    )
    return "in.zarr"


def zarr_variable():
    xr.Dataset({"v": (PLANE, holed(-9999, "float32"), {"_FillValue": -9999.0})}).to_zarr(
        "set.zarr", zarr_format=3
    )
    return "set.zarr/v"


def hdf5(values, fillvalue=None, **attrs):
    with h5py.File("in.h5", "w") as file:
        file.create_dataset("v", data=values, fillvalue=fillvalue).attrs.update(attrs)
    return "in.h5"


def bands_with_their_own_nodata():
    write_geotiff("a.tif", np.stack([holed(1, "int16"), holed(2, "int16")]))
    file = '<SourceFilename relativeToVRT="1">a.tif</SourceFilename>'
    inside = (
        f"<NoDataValue>{{0}}</NoDataValue><SimpleSource>{file}<SourceBand>{{0}}</SourceBand></SimpleSource>"
    )
    band = f'<VRTRasterBand dataType="Int16" band="{{0}}">{inside}</VRTRasterBand>'
    size = f'rasterXSize="{SHAPE[1]}" rasterYSize="{SHAPE[0]}"'
    Path("in.vrt").write_text(f"<VRTDataset {size}>{band.format(1)}{band.format(2)}</VRTDataset>")
    return "in.vrt"


def saved_with_its_mask():
    sparsenb.open(geotiff(noisy(*SHAPE), ~HOLES)).to_netcdf("in.nc")
    return "in.nc"


PACKED = {"scale_factor": np.float32(0.01), "add_offset": np.float32(285)}
LEAST = np.finfo("float32").min
# Each makes a file in which HOLES are missing.
WITH_HOLES = {
    "NaN": lambda: netcdf(holed(np.nan, "float32"), _FillValue=np.nan),
    "NaN and a fill value": lambda: netcdf(
        holed(np.where(np.arange(56) % 2, np.nan, -1), "float32"), _FillValue=-1
    ),
    "never written": lambda: netcdf(holed(netCDF4.default_fillvals["f4"], "float32")),
    "two markers": lambda: netcdf(
        holed(-1 - np.arange(56) % 2, "int16"), _FillValue=-1, missing_value=np.int16(-2)
    ),
    "a marker among the values": lambda: netcdf(
        np.where(HOLES, 101, noisy(*SHAPE) // 2 * 2).astype("int16"), _FillValue=101
    ),
    "valid_range": lambda: netcdf(holed(250, "int16"), valid_range=np.int16([0, 200])),
    "valid_min": lambda: netcdf(holed(-5, "float32"), valid_min=np.float32(0.1)),
    "packed range": lambda: netcdf(holed(900, "int16"), valid_range=np.int16([0, 500]), **PACKED),
    "unpacked range": lambda: netcdf(
        holed(5000, "int16"), valid_range=np.float32([280.16, 291.16]), **PACKED
    ),
    "stored range in floats": lambda: netcdf(holed(-5, "int16"), valid_range=[0.0, 1e4], scale_factor=1e-4),
    "_Unsigned": lambda: netcdf(holed(255, "uint8").view("int8"), _Unsigned="true", _FillValue=-1),
    "_Unsigned range": lambda: netcdf(
        holed(65533, "uint16", 32660).view("int16"),
        _Unsigned="true",
        valid_range=np.int16([0, -6]),
        _FillValue=-1,
    ),
    "a saved mask": saved_with_its_mask,
    "nodata": lambda: geotiff(holed(-9999, "int16"), nodata=-9999),
    "32-bit nodata": lambda: geotiff(holed(1 - 2**31, "int32"), nodata=1 - 2**31),
    "rounded nodata": lambda: geotiff(holed(LEAST, "float32"), nodata=-3.402823e38),
    "much rounded nodata": lambda: geotiff(holed(LEAST, "float32"), nodata=-3.4e38),
    "widened nodata": lambda: geotiff(holed(-9999.9, "float32").astype(float), nodata=-9999.9),
    "mask": lambda: geotiff(noisy(2, *SHAPE), ~HOLES),
    "alpha": lambda: geotiff(rgba(), photometric="rgb", alpha="yes"),
    "alpha in a TIFF": tiff_with_alpha,
    "nodata by band": bands_with_their_own_nodata,
    "Zarr 2 array": lambda: zarr_array(2, False),
    "Zarr 3 array": lambda: zarr_array(3, False),
    "Zarr 2 dataset": lambda: zarr_array(2, True),
    "Zarr 3 dataset": lambda: zarr_array(3, True),
    "one variable of a store": zarr_variable,
    "HDF5 fill value": lambda: hdf5(holed(-1, "int16"), -1),
    "HDF5 range": lambda: hdf5(holed(250, "uint8"), valid_max=np.uint8([200])),
}


NOT_COMPARABLE = {
    ("_Unsigned", "missing_in_gdal"),  # it cannot read the input
    ("a saved mask", "missing_in_netcdf4"),  # the variable has another name
    ("alpha in a TIFF", "missing_in_gdal"),  # it takes no mask from an alpha of floats
}


def denoised_file(path, **options):
    """Into the input's own format, if that holds floats."""
    source = read_source(path)
    name = name_in_folder(source, source.name, None)
    Path("out").mkdir()
    return sparsenb.denoise_file(path, Path("out", name.replace(".png", ".tif")), **FAST, **options)


def images_of(data):
    """OME has one name for bands and channels."""
    parts = [node.to_dataset() for node in data.leaves] if isinstance(data, xr.DataTree) else [data]
    return [
        part.rename(band="channel") if "band" in part.dims and "channel" not in part.dims else part
        for part in parts
    ]


def assert_agree(path, **options):
    output = denoised_file(path, **options)
    opened = sparsenb.denoise(sparsenb.open(path), **FAST, **options)
    for expected, found in zip(images_of(opened), images_of(sparsenb.open(output)), strict=True):
        xr.testing.assert_equal(found, expected)
    return output


def image_of(path, **options):
    opened = sparsenb.open(path, **options)
    return (opened.image if isinstance(opened, xr.Dataset) else opened).transpose(..., *PLANE)


def missing_in_sparsenb(path):
    """Of the first band."""
    return image_of(path, decode=True).isnull().values.reshape(-1, *SHAPE)[0]


def missing_in_gdal(path):
    with rasterio.open(path) as file:
        return file.read_masks(1) == 0


def missing_in_xarray(path):
    with xr.open_dataset(path) as dataset:
        (array,) = (array for array in dataset.data_vars.values() if array.ndim > 1)
        return array.isnull().transpose(..., *PLANE).values.reshape(-1, *SHAPE)[0]


def missing_in_netcdf4(path):
    with netCDF4.Dataset(path) as file:
        return np.ma.getmaskarray(file["v"][:])


@pytest.mark.parametrize("kind", WITH_HOLES)
def test_missing_pixels_stay_missing_and_touch_nothing(kind):
    path = WITH_HOLES[kind]()
    # No GeoTIFF has a nodata value for each band, so NaN replaces them.
    output = denoised_file(path) if kind == "nodata by band" else assert_agree(path)
    for file in (path, output):
        np.testing.assert_array_equal(missing_in_sparsenb(file), HOLES)
    readers = {".nc": [missing_in_gdal, missing_in_xarray, missing_in_netcdf4], ".tif": [missing_in_gdal]}
    readers = [missing_in_xarray] if "dataset" in kind else readers.get(Path(path).suffix, [])
    for reader in readers:
        if (kind, reader.__name__) in NOT_COMPARABLE:
            continue
        np.testing.assert_array_equal(reader(output), reader(path), reader.__name__)
    before, after = (image_of(file, decode=True) for file in (path, output))
    roughness = [float(abs(array.diff("x")).mean(PLANE).values.flat[0]) for array in (before, after)]
    assert roughness[1] < roughness[0] / 2


@pytest.mark.parametrize("kind", WITH_HOLES)
def test_missing_pixels_stay_missing_in_other_formats(kind):
    path = WITH_HOLES[kind]()
    for format, name in (("geotiff", "out.tif"), ("netcdf", "out.nc"), ("zarr", "out.zarr")):
        sparsenb.denoise_file(path, name, format=format, strength=0, sigma=1)
        np.testing.assert_array_equal(missing_in_sparsenb(name), HOLES, name)
    np.testing.assert_array_equal(missing_in_gdal("out.tif"), HOLES)
    if Path(path).suffix in (".tif", ".vrt"):
        for name in ("out.nc", "out.zarr"):
            np.testing.assert_array_equal(missing_in_xarray(name), HOLES, name)


@pytest.mark.parametrize("kind", WITH_HOLES)
def test_missing_pixels_stay_missing_in_another_type(kind):
    output = denoised_file(WITH_HOLES[kind](), dtype="uint16", nodata=0, sigma=5)
    assert image_of(output).dtype == "uint16"
    np.testing.assert_array_equal(missing_in_sparsenb(output), HOLES)


@pytest.mark.parametrize("kind", ["valid_range", "packed range", "unpacked range", "_Unsigned range"])
@pytest.mark.parametrize("decoded", [False, True])
def test_what_xarray_opened_can_be_denoised_and_saved(kind, decoded):
    path = WITH_HOLES[kind]()
    xr.load_dataset(path, mask_and_scale=decoded).sparsenb.denoise(**FAST).to_netcdf("saved.nc")
    found, expected = (sparsenb.open(file, decode=True) for file in ("saved.nc", denoised_file(path)))
    np.testing.assert_allclose(found, expected, atol=0.02 * float(expected.std()))
    if kind != "unpacked range" or decoded:
        np.testing.assert_array_equal(missing_in_netcdf4("saved.nc"), HOLES)


@pytest.mark.parametrize("options", [{"bands": [0, 3]}, {"bands": [1]}, {"axes": "CYX"}, {"nodata": 100}])
def test_options_mean_the_same(options):
    assert_agree(WITH_HOLES["alpha"](), sigma=8, **options)


def scene():
    """Two images among arrays that are none, all of them noisy."""

    def plane(seed, dtype="float32", **attrs):
        return ("row", "column"), noisy(*SHAPE, dtype=dtype, seed=seed), attrs

    named = {"coordinates": "across", "cell_measures": "area: size", "ancillary_variables": "error"}
    variables = {
        "red": plane(0, valid_range=[0.0, 140.0], **named),
        "nir": plane(1, valid_range=[70.0, 500.0]),
        "north": plane(2, units="degree_N", bounds="corners"),
        "corners": (("row", "column", "corner"), noisy(*SHAPE, 12, dtype="float32")),
        "east": plane(3, standard_name="longitude"),
        "lat_rho": plane(4),
        "across": plane(5),
        "size": plane(6),
        "error": plane(7),
        "when": plane(8, units="seconds since 2020-01-01"),
        "l2_flags": plane(9, "int32"),
        "state": plane(10, "uint8", flag_masks=[1, 2]),
        "table": (("entry", "field"), noisy(20, 30)),
    }
    axes = {
        name: (name, np.arange(size), {"axis": axis})
        for name, size, axis in zip(("row", "column"), SHAPE, "YX", strict=True)
    }
    return xr.Dataset(variables, axes)


@pytest.mark.parametrize("name", ["in.nc", "in.zarr"])
def test_only_images_are_denoised(name):
    (scene().to_netcdf if name == "in.nc" else scene().to_zarr)(name)
    output, before = assert_agree(name, sigma=8), xr.load_dataset(name)
    lazy = before.chunk().sparsenb.denoise(sigma=8, **FAST)
    for after in (xr.load_dataset(output), before.sparsenb.denoise(sigma=8, **FAST), lazy):
        same = {
            key
            for key, old in before.variables.items()
            if old.identical(after.variables[key]) and old.dtype == after[key].dtype
        }
        assert before.variables.keys() - same == {"red", "nir"}


def test_groups_and_series():
    xr.DataTree.from_dict({"a": scene(), "a/b": scene()[["red"]]}).to_netcdf("in.nc")
    output, before = assert_agree("in.nc", sigma=8), xr.load_datatree("in.nc")
    after = xr.load_datatree(output)
    xr.testing.assert_equal(after, before.sparsenb.denoise(sigma=8, **FAST))
    assert not after["a/b/red"].equals(before["a/b/red"])


def test_a_palette_is_refused_either_way():
    colours = np.random.default_rng(0).integers(0, 2**16, (3, 256), "uint16")
    tifffile.imwrite("in.tif", noisy(*SHAPE, dtype="uint8"), colormap=colours)
    with pytest.raises(sparsenb.InputError, match="palette"):
        sparsenb.denoise_file("in.tif", "out.tif")
    with pytest.raises(sparsenb.InputError, match="palette"):
        sparsenb.denoise(sparsenb.open("in.tif"))


@pytest.mark.parametrize(
    "folder",
    [
        f"formats/{name}"
        for name in ("geo", "hdf5", "imagej", "mrc", "netcdf", "ome", "tiff", "vendor", "zarr")
    ]
    + ["sar", "satellite", "stacks"],
)
def test_public_files(data, folder, tmp_path, monkeypatch):
    for path in sorted((data / folder).iterdir()):
        (tmp_path / path.name).mkdir()
        monkeypatch.chdir(tmp_path / path.name)
        try:
            output = assert_agree(path)
        except sparsenb.InputError as error:
            assert any(cause in str(error) for cause in ("complex", "palette", "labels")), path.name
            continue
        for old, new in zip(
            *(images_of(sparsenb.open(file, decode=True)) for file in (path, output)), strict=True
        ):
            xr.testing.assert_equal(new.isnull(), old.isnull())
        if read_source(path).own_output in ("geotiff", "cog"):
            with rasterio.open(path) as before, rasterio.open(output) as after:
                np.testing.assert_array_equal(after.read_masks(1) > 0, before.read_masks(1) > 0, path.name)


def test_a_zarr_group_with_no_names_for_its_dimensions():
    group = zarr.create_group("in.zarr", zarr_format=2)
    attrs = {"_Unsigned": "true", "valid_range": [0, -56]}
    group.create_array("raw", data=holed(250, "uint8").view("int8"), attributes=attrs, fill_value=None)
    group.create_array("cloud", data=HOLES)
    output = assert_agree("in.zarr")
    np.testing.assert_array_equal(missing_in_sparsenb(output), HOLES)
    np.testing.assert_array_equal(zarr.open_array(output / "cloud")[...], HOLES, strict=True)
