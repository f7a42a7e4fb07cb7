"""Classes are copied, and a measurement is data however few its levels."""

import numpy as np
import pytest
import xarray as xr
from scipy import ndimage

from sparsenb import denoise, estimate_noise
from sparsenb.labels.bands import band_labels
from sparsenb.noise.estimate.classes import holds_classes
from sparsenb.noise.estimate.sample import Sample

SIDE = 192


def field(rng, scale, count=1):
    values = ndimage.gaussian_filter(rng.normal(size=(count, SIDE, SIDE)), (0, scale, scale))
    return values / values.std()


def enlarged(rng, spread, sigma, factor, order):
    """A sensor with coarse pixels and coarse steps, resampled to the other bands' grid."""
    small = spread * field(rng, rng.uniform(2, 10) * factor)[0, ::factor, ::factor]
    return ndimage.zoom(small + rng.normal(0, sigma, small.shape), factor, order=order).round()


def winners(rng, codes, confusion=0.0, scale=None):
    """A classifier's map, in which some classes are rare."""
    scores = field(rng, scale or rng.uniform(3, 12), len(codes)) + rng.normal(0, 0.6, (len(codes), 1, 1))
    return np.array(codes)[(scores + rng.normal(0, confusion, scores.shape)).argmax(0)]


def with_gaps(values):
    return np.where((np.arange(SIDE)[:, None] + np.arange(SIDE) // 6) % 32 < 8, 0, values)


def bit_flags(rng):
    return 21824 + ((field(rng, 6, 5) > 0.8) * 2 ** np.arange(5)[:, None, None]).sum(0)


MEASUREMENTS = {
    "thermal": lambda rng: 135 + enlarged(rng, rng.uniform(1.5, 3), rng.uniform(0.3, 0.6), 4, 3),
    "thermal, rescaled": lambda rng: 9000 + 7 * enlarged(rng, 2, 0.5, 2, 1),
    "thermal, with scan gaps": lambda rng: with_gaps(135 + enlarged(rng, 2, 0.4, 2, 3)),
    "cirrus": lambda rng: 12 + enlarged(rng, rng.uniform(0.3, 1), rng.uniform(0.5, 0.8), 6, 0),
    "cirrus, rescaled and reprojected": lambda rng: ndimage.zoom(
        (12 + rng.uniform(0.6, 1.5) * enlarged(rng, 1.2, 0.6, 6, 0)).round(),
        (1, rng.uniform(1.1, 2)),
        order=0,
    ),
    "a quiet camera": lambda rng: 20 + enlarged(rng, 3, 0.3, 1, 0),
}
CLASSES = {
    "land cover": lambda rng: winners(rng, range(10, 101, 10)),
    "a scene classification": lambda rng: winners(rng, range(12), 0.1),
    "a noisy classifier's few": lambda rng: winners(rng, [41, 42, 43], 0.2),
    "small fields": lambda rng: winners(rng, range(1, 20), scale=4),
    "a mask": lambda rng: winners(rng, [0, 255], 0.2),
    "bit flags": bit_flags,
    "grades": lambda rng: (3 + field(rng, 10)[0] + rng.normal(0, 0.2, (SIDE, SIDE))).round().clip(1, 5),
    "contours": lambda rng: (10 + 3 * field(rng, rng.uniform(10, 20))[0]).round(),
    "objects": lambda rng: ndimage.label(field(rng, 5)[0] > 0.5)[0],
}


@pytest.mark.parametrize("kind", MEASUREMENTS | CLASSES)
def test_pixels_tell_classes_from_coarse_measurements(kind):
    for seed in range(8):
        values = (MEASUREMENTS | CLASSES)[kind](np.random.default_rng(seed))
        assert holds_classes(Sample(values[None], None, np.zeros((1, 2), int))) == (kind in CLASSES), seed


GRADES = np.uint8(CLASSES["grades"](np.random.default_rng(0)))


@pytest.mark.parametrize(
    ("attrs", "options"),
    [
        ({"units": "K"}, {}),
        ({"scale_factor": 0.05}, {}),
        ({"wavelength": 1375.0}, {}),
        ({"long_name": "Cirrus reflectance"}, {}),
        ({"flag_values": [1, 2]}, {"bands": [0]}),
        ({}, {"noise": {"v": "speckle"}}),
    ],
)
def test_labels_or_the_user_make_it_data(attrs, options):
    array = xr.DataArray(GRADES, dims=("y", "x"), name="v")
    assert estimate_noise(array).sigma == 0
    assert estimate_noise(array.assign_attrs(attrs), **options).sigma > 0


@pytest.mark.parametrize(("name", "attrs"), [("v", {"flag_masks": [1, 2]}), ("QA_PIXEL", {"units": "K"})])
def test_labels_make_it_flags_however_noisy(name, attrs):
    array = xr.DataArray(
        np.random.default_rng(0).integers(0, 8, (48, 48)), dims=("y", "x"), name=name, attrs=attrs
    )
    with pytest.warns(UserWarning, match=f"'{name}' holds flags or classes.*name it in bands"):
        np.testing.assert_array_equal(denoise(array, sigma=2), array)
    assert denoise(array, sigma={name: 2}).std() < array.std() / 2


def copied(name, axis="S", **attrs):
    attrs = {key: ["", value] for key, value in attrs.items()}
    return band_labels("", attrs, ["red", name], {axis: 2})[1].copied


@pytest.mark.parametrize(
    ("name", "attrs"),
    [
        *((name, {}) for name in ("SCL", "QA60", "qa_radsat", "Fmask", "dataMask", "landcover", "oa_fmask")),
        *((name, {}) for name in ("DEM", "cop_dem_30m", "elevation", "slope", "MSK_CLDPRB", "cloud_prob")),
        *(
            (name, {})
            for name in ("cloudProbability", "SZA", "sunZenithAngles", "angle", "view_azimuth", "AOT")
        ),
        ("z", {"units": "m"}),
        ("theta", {"units": "degrees"}),
        ("v", {"standard_name": "surface_altitude"}),
        ("v", {"long_name": "Probability of cloud (percent)"}),
        ("v", {"long_name": "Digital Elevation Model"}),
        ("v", {"LAYER_TYPE": "thematic"}),
    ],
)
def test_what_comes_along_with_imagery(name, attrs):
    assert copied(name, **attrs)


@pytest.mark.parametrize(
    ("name", "attrs"),
    [
        *(
            (name, {})
            for name in ("B10", "lwir11", "aqua", "cloud_masked_nir", "tandem", "gamma0_vv", "probe")
        ),
        ("v", {"long_name": "Reflectance at a nadir view angle"}),
        ("v", {"long_name": "Terrain-corrected gamma nought"}),
        ("ssh", {"units": "m", "standard_name": "sea_surface_height"}),
        ("sst", {"units": "degrees_C"}),
        ("Cell Mask", {"axis": "C"}),
    ],
)
def test_what_is_imagery(name, attrs):
    assert not copied(name, **attrs)
