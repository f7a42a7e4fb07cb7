"""What the CF attributes of an array say about its values, and how they change with its type."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np

from sparsenb.labels.validity import Range, held, held_range, limits

Attributes: TypeAlias = Mapping[Any, Any]

# The attribute that says, as JSON, how sparsenb made an array or a file.
RECORD_KEY, RECORD_FORMAT = "sparsenb", 1
MARKER_KEYS = ("_FillValue", "missing_value", "nodata")
_STORED_RANGE_KEYS = ("valid_range", "valid_min", "valid_max")
# NOAA's name for a range in the units that scale and offset lead to. Other readers leave it alone.
_UNPACKED = "unpacked_"
RANGE_KEYS = (*_STORED_RANGE_KEYS, *(_UNPACKED + key for key in _STORED_RANGE_KEYS))
_WIDEST_UNPACKED = 4  # times what the stored type holds


def text(attrs: Attributes, key: str) -> str:
    """An attribute that holds text, which HDF5 may give as bytes or in an array. Otherwise ""."""
    value = attrs.get(key)
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str) else ""


def numbers(attrs: Attributes, key: str) -> list[float]:
    """An attribute that holds numbers, of which whole ones stay `int`. Otherwise none."""
    value = attrs.get(key, ())
    items = value if isinstance(value, list | tuple) else np.ravel(value).tolist()
    are_numbers = all(isinstance(item, int | float | complex | np.number) for item in items)
    return [np.asarray(item).real.item() for item in items] if are_numbers else []


def meant_dtype(attrs: Attributes, stored: np.dtype) -> np.dtype:
    """Classic NetCDF has only signed integers, so `_Unsigned` says what they stand for."""
    kind = {"true": "u", "false": "i"}.get(text(attrs, "_Unsigned").lower())
    return np.dtype(f"{kind}{stored.itemsize}") if kind and stored.kind in "iu" else stored


def _values(attrs: Attributes, key: str, stored: np.dtype) -> list[float]:
    """Numbers that are stored as the pixels are."""
    meant = meant_dtype(attrs, stored)
    return [
        np.array(value, stored).view(meant).item() if meant != stored and held(value, stored) else value
        for value in numbers(attrs, key)
    ]


def _range_in(attrs: Attributes, stored: np.dtype, prefix: str = "") -> Range | None:
    both, least, greatest = (_values(attrs, prefix + key, stored) for key in _STORED_RANGE_KEYS)
    low, high = both if len(both) == 2 else (min(least, default=-math.inf), max(greatest, default=math.inf))
    return (low, high) if low <= high and (math.isfinite(low) or math.isfinite(high)) else None


def range_attributes(valid_range: Range | None, dtype: np.dtype) -> dict[str, Any]:
    if valid_range is None:
        return {}
    ends = np.array(held_range(valid_range, dtype), dtype)
    low, high = valid_range
    if math.isfinite(low) and math.isfinite(high):
        return {"valid_range": ends}
    return {"valid_min": ends[0]} if math.isfinite(low) else {"valid_max": ends[1]}


@dataclass(frozen=True)
class Meaning:
    """What stored values stand for. Markers and range are in their units, before any scale and offset.

    Attributes
    ----------
    scales, offsets
        One for all bands, one for each, or none.
    range_is_unpacked
        Whether the attributes give the range after scale and offset, against CF but as many files do.
    """

    dtype: np.dtype
    markers: tuple[float, ...]
    valid_range: Range | None
    scales: tuple[float, ...]
    offsets: tuple[float, ...]
    range_is_unpacked: bool

    @classmethod
    def of(cls, attrs: Attributes, stored: np.dtype) -> Self:
        dtype = meant_dtype(attrs, stored)
        markers = [value for key in MARKER_KEYS for value in _values(attrs, key, stored)]
        markers.sort(key=math.isnan)  # a number says more
        # The plural names are rioxarray's, for bands that differ.
        scales = numbers(attrs, "scale_factor") or numbers(attrs, "scales")
        offsets = numbers(attrs, "add_offset") or numbers(attrs, "offsets")
        scales, offsets = scales or [1.0] * len(offsets), offsets or [0.0] * len(scales)
        valid_range, is_unpacked = _range_in(attrs, stored), False
        if len(scales) == len(offsets) == 1 and scales[0]:
            if valid_range is None:
                valid_range = _range_in(attrs, stored, _UNPACKED)
                is_unpacked = valid_range is not None
            else:
                is_unpacked = _is_unpacked(valid_range, scales[0], offsets[0], dtype)
            if valid_range and is_unpacked:
                valid_range = _packed(valid_range, scales[0], offsets[0])
        return cls(dtype, tuple(markers), valid_range, tuple(scales), tuple(offsets), is_unpacked)


def _packed(valid_range: Range, scale: float, offset: float) -> Range:
    """To the nearest step, since the ends were rounded when they were written."""
    low, high = sorted(float(np.rint((end - offset) / scale)) for end in valid_range)
    return low, high


def _is_unpacked(valid_range: Range, scale: float, offset: float, dtype: np.dtype) -> bool:
    """Floats on packed integers are, unless they are whole and the packing could hold little of them."""
    ends = [end for end in valid_range if math.isfinite(end)]
    if dtype.kind not in "iu" or not any(isinstance(end, float) for end in ends):
        return False
    reach = max(abs((end - offset) / scale) for end in ends)
    return any(end % 1 for end in ends) or reach <= _WIDEST_UNPACKED * limits(dtype)[1]


def attributes_as(attrs: Attributes, stored: np.dtype, dtype: np.dtype, nodata: float | None = None) -> dict:
    """The attributes for the same values in another type, with which the same pixels are missing.

    `nodata` is declared if no number that `dtype` holds is.
    """
    meaning = Meaning.of(attrs, stored)
    result = {key: value for key, value in attrs.items() if key != "_Unsigned"}
    if dtype != stored:
        for key in MARKER_KEYS:
            declared = _values(attrs, key, stored)
            kept = [value for value in declared if held(value, dtype) is not None]
            if kept:
                result[key] = np.array(kept, dtype).squeeze()[()]
            elif declared:
                del result[key]
    if stored.kind == "c" and dtype.kind != "c":  # its intensity, which is a square
        result = without(result, ("units", *RANGE_KEYS))
        result |= {key: np.square(attrs[key]) for key in ("scale_factor", "scales") if numbers(attrs, key)}
    elif meaning.range_is_unpacked:  # on floats, readers would take it for stored values and mask them all
        result |= {_UNPACKED + key: result.pop(key) for key in _STORED_RANGE_KEYS if key in result}
    elif meaning.valid_range and dtype != stored:
        result = without(result, _STORED_RANGE_KEYS) | range_attributes(meaning.valid_range, dtype)
    is_declared = any(not math.isnan(value) for key in MARKER_KEYS for value in numbers(result, key))
    if nodata is not None and not is_declared and held(nodata, dtype) is not None:
        result["_FillValue"] = dtype.type(nodata)
    return result


def denoised_attributes(
    attrs: Attributes, stored: np.dtype, dtype: np.dtype, nodata: float | None = None
) -> dict:
    """As `attributes_as`, without the statistics that no longer hold."""
    kept = {k: v for k, v in attrs.items() if k != "actual_range" and not str(k).startswith("STATISTICS_")}
    return attributes_as(kept, stored, dtype, nodata)


def without(attrs: Attributes, keys: tuple[str, ...]) -> dict:
    return {key: value for key, value in attrs.items() if key not in keys}
