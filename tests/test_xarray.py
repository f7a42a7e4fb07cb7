import subprocess
import sys

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from sparsenb import InputError, denoise, estimate_noise
from sparsenb.labels.validity import Validity
from tests.scenes import cells, noisy

VALUES = np.float32(noisy(np.array([100 * cells((48, 56))] * 3), 10))


def assert_same(found, expected):
    """But for the record of what was done."""
    for data in (found, expected):
        for node in getattr(data, "subtree", [data]):
            for part in (node, *getattr(node, "variables", {}).values()):
                part.attrs.pop("sparsenb", None)
    xr.testing.assert_identical(found, expected)


@pytest.mark.parametrize(
    ("dims", "axes"),
    [
        (("Time", "LAT", "lon"), "TYX"),
        (("band", "y", "x"), "SYX"),
        (("channel", "x", "y"), "CXY"),
        (("well", "latitude", "longitude"), "IYX"),
        (("depth", "row", "column"), "ZYX"),
        (("a", "b", "d"), "ZYX"),
    ],
)
@pytest.mark.parametrize("lazy", [False, True])
def test_dimensions_give_the_axes_and_labels_are_kept(dims, axes, lazy):
    array = xr.DataArray(VALUES, {dims[1]: np.arange(48) / 2, "day": 3}, dims, "light", {"units": "µW"})
    result = (array.chunk(20) if lazy else array).sparsenb.denoise()
    assert (result.chunks is not None) == lazy
    assert_same(result, array.copy(data=denoise(VALUES, axes=axes)))


def test_an_unclear_plane_asks_for_axes():
    with pytest.raises(InputError, match="pass axes"):
        xr.DataArray(VALUES, dims=("time", "band", "x")).sparsenb.denoise()


def test_fill_values_and_labelled_masks_are_honoured_and_packing_is_dropped():
    array = xr.DataArray(VALUES.copy(), dims=("z", "y", "x"), attrs={"_FillValue": -1})
    array[:, 3, ::5] = -1
    array.encoding = {"dtype": "int16", "scale_factor": 0.5, "zlib": True}
    cloud = xr.DataArray(np.arange(48) > 40, dims="y")
    result = array.sparsenb.denoise(mask=cloud)
    np.testing.assert_array_equal(result, denoise(array.values, nodata=-1, mask=cloud.values[:, None]))
    assert result.encoding == {"zlib": True}


def test_every_label_that_marks_missing_pixels_counts_at_once():
    values, valid, cloud = VALUES[0].copy(), VALUES[1] < 110, VALUES[2] > 110
    values[5, ::4], values[9, ::4], values[12, ::4] = -1, -2, -3
    attrs = {"_FillValue": -1, "missing_value": [-2], "nodata": "none"}
    array = xr.DataArray(values, {"valid": (("y", "x"), valid)}, ("y", "x"), attrs=attrs)
    expected = denoise(values, mask=np.isin(values, [-1, -2, -3]) | ~valid | cloud)
    np.testing.assert_array_equal(array.sparsenb.denoise(nodata=-3, mask=cloud), expected)


def test_a_dataset_denoises_its_images_and_passes_the_rest():
    plane = ("y", "x")
    dataset = xr.Dataset(
        {
            "red": (plane, VALUES[0]),
            "cover": (plane, np.uint8(np.hypot(*np.indices((48, 56))) // 20)),
            "quality": (plane, np.uint16(abs(VALUES[1])), {"flag_masks": [1, 2]}),
            "bounds": (("y", "side"), VALUES[0, :, :2]),
            "crs": 0,
        },
        attrs={"title": "scene"},
    )
    with pytest.warns(UserWarning, match="'cover' holds flags or classes"):
        result = dataset.sparsenb.denoise()
    assert_same(result, dataset.assign(red=(plane, denoise(VALUES[0]))))
    assert result.cover.dtype == np.uint8
    assert dataset[["red", "crs"]].sparsenb.estimate_noise().keys() == {"red"}


@pytest.mark.parametrize("lazy", [False, True])
def test_noise_and_sigma_may_be_given_by_variable(lazy):
    dataset = xr.Dataset({"a": (("y", "x"), VALUES[0]), "b": (("y", "x"), 3 * VALUES[1], {"units": "K"})})
    dataset = dataset.chunk() if lazy else dataset
    assert_same(denoise(dataset, noise=estimate_noise(dataset)), denoise(dataset))
    expected = dataset.assign(a=denoise(dataset.a, sigma=3), b=denoise(dataset.b))
    assert_same(denoise(dataset, sigma={"a": 3}), expected)
    with pytest.raises(InputError, match="sigma names 'c'"):
        denoise(dataset, sigma={"c": 3})


def test_a_tree_is_denoised_node_by_node():
    leaf = xr.Dataset({"light": (("y", "x"), VALUES[0]), "count": 3}, attrs={"lens": "40x"})
    tree = xr.DataTree.from_dict({"/": xr.Dataset(coords={"x": range(56)}), "a": leaf, "a/b": leaf})
    models = tree.sparsenb.estimate_noise()
    assert list(models) == ["a/light", "a/b/light"]
    expected = xr.DataTree.from_dict({"/": tree.to_dataset(), "a": denoise(leaf), "a/b": denoise(leaf)})
    assert_same(tree.sparsenb.denoise(noise=models), expected)
    assert_same(denoise(tree["a"])["b"].light, expected["a/b"].light)
    np.testing.assert_array_equal(tree["a/b/light"], VALUES[0])


def test_bands_may_be_named():
    array = xr.DataArray(VALUES, {"band": ["red", "nir", "swir"]}, ("band", "y", "x"))
    np.testing.assert_array_equal(denoise(array, bands=["nir"]), denoise(VALUES, axes="SYX", bands=[1]))


def test_the_range_of_a_packing_that_arithmetic_dropped_means_nothing():
    array = xr.DataArray(VALUES[0], dims=("y", "x"), attrs={"valid_range": np.int16([5000, 12000])})
    assert_same(denoise(array), xr.DataArray(denoise(VALUES[0]), dims=("y", "x")))


@given(
    dtype=st.sampled_from(["uint8", "int16", "float16", "float32"]),
    markers=st.lists(st.integers(-3, 6), max_size=3),
    valid_range=st.none() | st.tuples(st.floats(-3, 1), st.floats(4.5, 7)),
)
def test_no_valid_pixel_becomes_missing(dtype, markers, valid_range):
    validity, wanted = Validity.of(np.dtype(dtype), markers, valid_range), np.arange(-4, 8, 0.25)
    values = np.clip(wanted, 0 if dtype == "uint8" else -4, None).astype(dtype)
    before, valid = values.copy(), np.arange(len(values)) % 5 > 0
    validity.keep_valid(values, wanted, valid)
    assert not validity.missing(values)[valid].any()
    untouched = ~valid | ~validity.missing(before)
    np.testing.assert_array_equal(values[untouched], before[untouched])


@pytest.mark.parametrize("imports", ["sparsenb, xarray", "xarray, sparsenb"])
def test_importing_registers_the_accessors_and_loads_nothing_heavy(imports):
    script = (
        f"import sys, {imports}; assert xarray.DataArray.sparsenb and xarray.Dataset.sparsenb;"
        "assert not {'numba', 'dask', 'tifffile', 'zarr', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
