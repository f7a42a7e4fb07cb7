import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

from sparsenb import InputError, denoise
from tests.scenes import cells, noisy

VALUES = np.float32(noisy(np.array([100 * cells((48, 56))] * 3), 10))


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
    xr.testing.assert_identical(result, array.copy(data=denoise(VALUES, axes=axes)))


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
    xr.testing.assert_identical(result, dataset.assign(red=(plane, denoise(VALUES[0]))))
    assert dataset[["red", "crs"]].sparsenb.estimate_noise().keys() == {"red"}


@pytest.mark.parametrize("imports", ["sparsenb, xarray", "xarray, sparsenb"])
def test_importing_registers_the_accessors_and_loads_nothing_heavy(imports):
    script = (
        f"import sys, {imports}; assert xarray.DataArray.sparsenb and xarray.Dataset.sparsenb;"
        "assert not {'numba', 'dask', 'tifffile', 'zarr', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
