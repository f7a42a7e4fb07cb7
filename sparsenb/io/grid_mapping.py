"""Where an image lies on the ground, to and from CF's grid mappings and coordinates."""

import re
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from sparsenb.errors import require
from sparsenb.io.logs import ignoring
from sparsenb.io.model import UNKNOWN_CRS, Calibration, Geo
from sparsenb.io.units import calibration, size_in
from sparsenb.labels.attributes import Attributes, numbers, text
from sparsenb.labels.roles import direction

if TYPE_CHECKING:
    from pyproj import CRS

GRID_MAPPING = "spatial_ref"
_WGS84 = "EPSG:4326"
# Where a whole CRS may be written out: by CF, by GDAL, and by habit.
_CRS_KEYS = ("crs_wkt", "spatial_ref", "esri_pe_string")
_INFORMAL_CRS_KEYS = ("crs", "epsg_code", "proj4", "proj4_params", "proj4text", "proj4string")
_SAME_PLACE = 0.01  # pixels
_FEET = {"ft": 0.3048, "foot": 0.3048, "feet": 0.3048, "US_survey_foot": 1200 / 3937}

Transform = tuple[float, ...]


def _pyproj() -> ModuleType:
    return require("pyproj", extra="geo", purpose="A map projection")


def mapping_name(attrs: Attributes, dims: Sequence[Hashable]) -> str:
    """Of several, as in "utm: x y wgs84: lat lon", the one for the variable's own dimensions."""
    words = text(attrs, "grid_mapping").split()
    name = ""
    for word in words:
        if word.endswith(":"):
            name = word[:-1]
        elif word in dims and name:
            return name
    return words[0] if len(words) == 1 else ""


def read_geo(
    mapping: Attributes, attrs: Attributes, steps: Mapping[str, Calibration | None], size: tuple[int, int]
) -> Geo | None:
    """From the attributes of a grid mapping and of the image, whose `size` is (width, height).

    `steps` has "X" and "Y" if they have coordinates, and None for those that are not evenly spaced.
    """
    x, y = steps.get("X"), steps.get("Y")
    crs, written = _crs(mapping, attrs, x), _written_transform(mapping)
    wkt: str | None
    if crs is not None:
        wkt = crs.srs if _pyproj().crs.is_wkt(crs.srs) else crs.to_wkt()
    else:
        wkt = UNKNOWN_CRS if {"grid_mapping_name", *_CRS_KEYS} & mapping.keys() else None
    if wkt is None and written is None:
        return None
    is_rotated = written is not None and bool(written[2] or written[4])
    if is_rotated or not steps or 1 in size:  # coordinates cannot give these a transform
        return Geo(wkt, written)
    if not (x and y):
        return None
    x, y = (_in_units_of(crs, step, mapping) for step in (x, y))
    derived = (x.origin - x.size / 2, x.size, 0.0, y.origin - y.size / 2, 0.0, y.size)
    # The attribute has more digits, but goes stale when a dataset is cut.
    return Geo(wkt, written if written and _same_place(written, derived, size) else derived)


def _crs(mapping: Attributes, attrs: Attributes, x: Calibration | None) -> "CRS | None":
    """The first description that PROJ understands."""
    descriptions: list[str | dict] = [text(mapping, key) for key in _CRS_KEYS]
    if "grid_mapping_name" in mapping:
        descriptions.append(_parameters(mapping, x))
    informal = (text(labels, key) for labels in (mapping, attrs) for key in _INFORMAL_CRS_KEYS)
    # PROJ would look a bare word up, and take any CRS whose name is similar.
    descriptions += [words for words in informal if set(words) & set("+:[")]
    descriptions += [f"EPSG:{code:.0f}" for code in numbers(mapping, "epsg_code")]
    if not mapping and x and direction({"units": x.unit}):
        descriptions.append(_WGS84)
    for description in filter(None, descriptions):
        pyproj = _pyproj()
        parse = pyproj.CRS.from_cf if isinstance(description, dict) else pyproj.CRS
        # pyproj warns of "+init=epsg:", which rasterio once wrote.
        with ignoring(FutureWarning), suppress(pyproj.exceptions.CRSError, KeyError, ValueError, TypeError):
            return parse(description)
    return None


def _metres_in(step: Calibration | None) -> float | None:
    """The length of a coordinate's unit, which may be a multiple of another, as "100 km" is."""
    if step is None or step.unit is None:
        return None
    multiple = re.fullmatch(r"(\d+\.?\d*) +(\w+)", step.unit)
    count, unit = (float(multiple[1]), multiple[2]) if multiple else (1.0, step.unit)
    return (
        count * _FEET[unit] if unit in _FEET else size_in(calibration({"X": (count, unit)}).get("X"), "meter")
    )


def _parameters(mapping: Attributes, x: Calibration | None) -> dict:
    """As pyproj takes them. CF gives a false origin in the units of the coordinates, and pyproj in metres."""
    parameters = {}
    for key in mapping.keys() - set(_CRS_KEYS):
        values = numbers(mapping, key)
        parameters[key] = values[0] if len(values) == 1 else values or text(mapping, key)
    metres = _metres_in(x) or 1.0
    for key in parameters.keys() & {"false_easting", "false_northing"}:
        parameters[key] = sum(numbers(mapping, key)) * metres
    return parameters


def _in_units_of(crs: "CRS | None", step: Calibration, mapping: Attributes) -> Calibration:
    """Coordinates may be in kilometres, or be the angles at which a geostationary satellite looks."""
    if crs is None or not crs.is_projected:
        return step
    metres = _metres_in(step)
    if (step.unit or "").startswith("rad"):
        metres = next(iter(numbers(mapping, "perspective_point_height")), None)
    factor = metres / crs.axis_info[0].unit_conversion_factor if metres else 1.0
    return Calibration(step.size * factor, None, step.origin * factor)


def _written_transform(mapping: Attributes) -> Transform | None:
    try:
        terms = numbers(mapping, "GeoTransform") or list(map(float, text(mapping, "GeoTransform").split()))
    except ValueError:
        return None
    return tuple(terms) if len(terms) == 6 and np.isfinite(terms).all() else None


def _same_place(one: Transform, other: Transform, size: tuple[int, int]) -> bool:
    left, x_step, _, top, _, y_step = np.subtract(one, other)
    width, height = size
    x_shift = max(abs(left), abs(left + width * x_step)) / abs(other[1])
    y_shift = max(abs(top), abs(top + height * y_step)) / abs(other[5])
    return max(x_shift, y_shift) <= _SAME_PLACE


def geo_coordinates(geo: Geo, height: int, width: int) -> dict[str, tuple]:
    """The grid mapping and, unless the image is rotated, the centres of its columns and rows."""
    mapping: dict = {}
    axes = {a: {"axis": a, "standard_name": f"projection_{a.lower()}_coordinate"} for a in "XY"}
    if geo.crs:
        crs = _pyproj().CRS(geo.crs)
        # CF's parameters cannot describe every projection. The WKT beside them does.
        with ignoring(UserWarning), suppress(KeyError):
            mapping = crs.to_cf()
        mapping |= {"crs_wkt": geo.crs, "spatial_ref": geo.crs}
        described = {attrs["axis"]: attrs for attrs in crs.cs_to_cf()}
        axes = described if {"X", "Y"} <= described.keys() else axes
    coords: dict[str, tuple] = {}
    if geo.transform:
        mapping["GeoTransform"] = " ".join(map(repr, map(float, geo.transform)))
        left, x_step, x_shear, top, y_shear, y_step = geo.transform
        if not x_shear and not y_shear:
            coords["x"] = ("x", left + x_step * (np.arange(width) + 0.5), axes["X"])
            coords["y"] = ("y", top + y_step * (np.arange(height) + 0.5), axes["Y"])
    return coords | {GRID_MAPPING: ((), 0, mapping)}
