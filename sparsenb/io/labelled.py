"""Images as xarray objects that follow the CF conventions."""

import uuid
from typing import Any

import dask.array
import numpy as np
import xarray

from sparsenb.geometry.tiling import shape_of
from sparsenb.io.grid_mapping import GRID_MAPPING, geo_coordinates
from sparsenb.io.model import Feature, Image
from sparsenb.io.pixels import Array, Pixels
from sparsenb.labels.attributes import range_attributes
from sparsenb.labels.validity import held
from sparsenb.labels.xarrays import ALPHA
from sparsenb.support.array_types import Shape


class Sliceable:
    """Pixels as Dask slices them."""

    def __init__(self, pixels: Pixels) -> None:
        self.read = pixels.read
        self.shape, self.dtype = pixels.shape, pixels.dtype
        self.ndim = len(pixels.shape)

    def __getitem__(self, key: tuple[int | slice, ...]) -> Array:
        picks = [range(size)[part] for size, part in zip(self.shape, key, strict=True)]
        spans = [range(pick, pick + 1) if isinstance(pick, int) else pick for pick in picks]
        if not all(spans):
            return np.empty([len(pick) for pick in picks if not isinstance(pick, int)], self.dtype)
        window = tuple(slice(min(s[0], s[-1]), max(s[0], s[-1]) + 1) for s in spans)
        steps = tuple(0 if isinstance(pick, int) else slice(None, None, pick.step) for pick in picks)
        return self.read(window).reshape(shape_of(window))[steps]


def lazy_array(pixels: Pixels, chunks: Shape, name: str | None = None) -> dask.array.Array:
    meta = np.empty((0,) * len(pixels.shape), pixels.dtype)
    name = f"read-{name or uuid.uuid4().hex}"
    return dask.array.from_array(Sliceable(pixels), chunks, name=name, fancy=False, meta=meta)


def as_dataarray(image: Image, data: dask.array.Array) -> xarray.DataArray:
    """The image's metadata around an array of its shape."""
    dims = image.dims
    coords: dict[str, Any] = {
        dim: (dim, step.origin + step.size * np.arange(size), {"units": step.unit} if step.unit else {})
        for dim, letter, size in zip(dims, image.axes, image.shape, strict=True)
        if (step := image.spacing.get(letter))
    }
    attrs = dict(image.attributes)
    if any(image.names) and image.band_axis is not None:
        coords[dims[image.band_axis]] = np.array(image.names, object)
    elif any(image.names):
        attrs["long_name"] = image.names[0]
    if image.geo and Feature.GEO in image.features():
        coords |= geo_coordinates(image.geo, image.size("Y"), image.size("X"))
        attrs["grid_mapping"] = GRID_MAPPING
    if image.alpha is not None:
        coords[ALPHA] = (dims[image.axes.index("S")], np.arange(image.size("S")) == image.alpha)
    attrs |= _missing_attributes(image)
    # CF has one value for all bands. The plural names are those that rioxarray uses otherwise.
    per_band = {"scale_factor": ("scales", image.scales), "add_offset": ("offsets", image.offsets)}
    uniform = len(set(zip(image.scales, image.offsets, strict=True))) == 1
    for single, (plural, values) in per_band.items():
        attrs |= {single: values[0]} if uniform else {plural: list(values)} if values else {}
    if any(image.units):
        attrs["units"] = image.units[0] if len(set(image.units)) == 1 else list(image.units)
    return xarray.DataArray(data, coords, dims, image.name, attrs)


def _missing_attributes(image: Image) -> dict[str, Any]:
    attrs = range_attributes(image.valid_range, image.dtype)
    if image.nodata is not None and held(image.nodata, image.dtype) is not None:
        attrs["_FillValue"] = image.dtype.type(image.nodata)
    if others := [marker for marker in image.also_missing if held(marker, image.dtype) is not None]:
        attrs["missing_value"] = np.array(others, image.dtype).squeeze()[()]
    return attrs
