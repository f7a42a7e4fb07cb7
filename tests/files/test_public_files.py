"""Files from other projects' test suites."""

import warnings

import numpy as np
import pytest
import yaozarrs
from PIL import Image

import sparsenb
from sparsenb.files import MetadataWarning
from sparsenb.io.reading import read_source, with_axes
from sparsenb.io.writing import name_in_folder

REFUSED = {
    "geo/cint16.tif": "complex",
    "tiff/palette-1c-8b.tiff": "palette",
    "ome/multifile": "labels",
    "tiff/BigTIFFMotorola.tif": "labels",
}
DENOISED = """
    geo/RGBA.uint16.tif geo/all-nodata.tif geo/cog_rgb_mask.tif geo/cog_scale.tif geo/float_nan.tif
    geo/test_rpcs.tif hdf5/two-subs.h5 imagej/xy_float__h2b_bg_corr.tif imagej/xyzc_16bit__spots.tif
    mrc/EMD-3197.map netcdf/MODIS_ARRAY.nc netcdf/PLANET_SCOPE_3D.nc netcdf/reduced.nc
    ome/multi-channel.ome.tif ome/rand_uint16.ome.tiff
    tiff/12bit.cropped.tiff tiff/int16_zstd.tif tiff/minisblack-2c-8b-alpha.tiff
    tiff/predictor-3-gray-f32.tif tiff/rgb-3c-16b.tiff tiff/tiled-jpeg-ycbcr.tif
    vendor/LeicaLASX_wavelength-sweep_example.lif vendor/cluster.nd2 vendor/xyz__multiple_images.czi
    zarr/v04.ome.zarr zarr/v05.ome.zarr zarr/v05_plate.ome.zarr
""".split()  # noqa: SIM905


@pytest.mark.parametrize("name", REFUSED)
def test_refused(data, name):
    with pytest.raises(sparsenb.InputError, match=REFUSED[name]):
        sparsenb.denoise_file(data / "formats" / name, "out.tif")


@pytest.mark.parametrize("name", ["", "multifile-Z1.ome.tiff", "multifile-Z3.ome.tiff"])
def test_any_file_of_an_ome_set_stands_for_all(data, name, tmp_path):
    (tmp_path / "link").symlink_to(data.resolve())
    folder = tmp_path / "link/formats/ome/../ome/multifile"
    planes = [np.asarray(Image.open(path)) for path in sorted(folder.iterdir())]
    np.testing.assert_array_equal(sparsenb.open(folder / name), planes)


@pytest.mark.parametrize("name", DENOISED)
def test_values_and_metadata_are_kept(data, name):
    before = read_source(path := data / "formats" / name)
    with warnings.catch_warnings(
        action="ignore" if name.startswith("vendor") else "error", category=MetadataWarning
    ):
        output = sparsenb.denoise_file(path, name_in_folder(before, before.name, None), strength=0)
    after = read_source(output)
    for old, new in zip(before.images, after.images, strict=True):
        old = with_axes(old)
        assert (new.geo, new.alpha, new.scales) == (old.geo, old.alpha, old.scales)
        np.testing.assert_equal(new.nodata, old.nodata)
        assert new.names == old.names or not any(new.names + old.names)
        for letter, step in old.spacing.items():
            assert new.spacing[letter].size == pytest.approx(step.size)
        np.testing.assert_array_equal(new.pixels.read_all(), old.pixels.read_all())
    if "plate" in name:  # the others have labels that are not valid to begin with
        yaozarrs.validate_zarr_store(output)
    if name.startswith("zarr"):
        for label in path.glob("labels/**/*"):
            assert label.is_dir() or (output / label.relative_to(path)).read_bytes() == label.read_bytes()
