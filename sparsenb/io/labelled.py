"""Images as xarray objects that follow the CF conventions."""

import uuid
from typing import Any

import dask.array
import numpy as np
import xarray

from sparsenb.geometry.tiling import shape_of
from sparsenb.io.model import Feature, Geo, Image
from sparsenb.io.pixels import Array, Pixels, Shape

GRID_MAPPING = "spatial_ref"


class Sliceable:
    """Pixels as Dask slices them."""

    def __init__(self, pixels: Pixels) -> None:
        self.read, self.shape, self.dtype, self.ndim = (
            pixels.read,
            pixels.shape,
            pixels.dtype,
            len(pixels.shape),
        )

    def __getitem__(self, key: tuple[Any, ...]) -> Array:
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


def as_dataarray(image: Image, data: Any) -> xarray.DataArray:
    """The image's metadata around an array of its shape."""
    dims = image.dims
    coords: dict[str, Any] = {
        dim: (dim, step.origin + step.size * np.arange(size), {"units": step.unit} if step.unit else {})
        for dim, letter, size in zip(dims, image.axes, image.shape, strict=True)
        if (step := image.spacing.get(letter))
    }
    attrs: dict[str, Any] = {}
    if any(image.names) and image.band_axis is not None:
        coords[dims[image.band_axis]] = np.array(image.names, object)
    elif any(image.names):
        attrs["long_name"] = image.names[0]
    if image.geo and Feature.GEO in image.features():
        coords |= _geo_coords(image.geo, image.size("Y"), image.size("X"))
        attrs["grid_mapping"] = GRID_MAPPING
    if image.nodata is not None:
        attrs["_FillValue"] = np.array(image.nodata).astype(image.dtype)[()]
    # CF has one value for all bands. The plural names are those that rioxarray uses otherwise.
    per_band = {"scale_factor": ("scales", image.scales), "add_offset": ("offsets", image.offsets)}
    uniform = len(set(zip(image.scales, image.offsets, strict=True))) == 1
    for single, (plural, values) in per_band.items():
        attrs |= {single: values[0]} if uniform else {plural: list(values)} if values else {}
    if any(image.units):
        attrs["units"] = image.units[0] if len(set(image.units)) == 1 else list(image.units)
    return xarray.DataArray(data, coords, dims, image.name, attrs)


def _geo_coords(geo: Geo, height: int, width: int) -> dict[str, Any]:
    attrs = {"crs_wkt": geo.crs, "spatial_ref": geo.crs} if geo.crs else {}
    coords: dict[str, Any] = {}
    if geo.transform:
        attrs["GeoTransform"] = " ".join(map(repr, geo.transform))
        left, x_step, x_shear, top, y_shear, y_step = geo.transform
        if not x_shear and not y_shear:
            x_attrs, y_attrs = (
                (
                    {"standard_name": "longitude", "units": "degrees_east"},
                    {"standard_name": "latitude", "units": "degrees_north"},
                )
                if (geo.crs or "").startswith("GEOG")
                else (
                    {"standard_name": "projection_x_coordinate"},
                    {"standard_name": "projection_y_coordinate"},
                )
            )
            coords["x"] = ("x", left + x_step * (np.arange(width) + 0.5), x_attrs | {"axis": "X"})
            coords["y"] = ("y", top + y_step * (np.arange(height) + 0.5), y_attrs | {"axis": "Y"})
    return coords | {GRID_MAPPING: ((), 0, attrs)}
