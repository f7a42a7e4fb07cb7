"""Which values mark a pixel as missing."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from sparsenb.support.array_types import AnyArray, Array, Mask

Range = tuple[float, float]

# What NetCDF leaves in floats that were never written, unless the file names another value.
NETCDF_FILL = 9.969209968386869e36
_ROUNDED = 1e-3  # -3.4e38 still means the least float32


def held(value: float, dtype: np.dtype) -> float | None:
    """`value` as an array of this type holds it, or None if it cannot."""
    value, dtype = value.real, _of_real_part(dtype)
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            rounded = float(dtype.type(value))
        return rounded if math.isinf(rounded) == math.isinf(value) else None
    low, high = limits(dtype)
    return int(value) if low <= value <= high and value == int(value) else None


def _of_real_part(dtype: np.dtype) -> np.dtype:
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def limits(dtype: np.dtype) -> Range:
    if dtype.kind == "f":
        return float(np.finfo(dtype).min), float(np.finfo(dtype).max)
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def held_range(valid_range: Range, dtype: np.dtype) -> Range:
    """The least and the greatest value of this type that lie in the range."""
    least, greatest = limits(dtype)
    low, high = (min(max(end, least), greatest) for end in valid_range)
    if dtype.kind == "f":
        return float(dtype.type(low)), float(dtype.type(high))
    return math.ceil(low), math.floor(high)


def _meanings(marker: float, dtype: np.dtype) -> list[float]:
    """A marker is often written with too few digits, or was a float32 before the pixels were widened."""
    if dtype.kind != "f":
        return [marker]
    single = np.dtype(np.float32)
    is_exact = marker % 1 == 0 and abs(marker) <= 2**32  # as the marker of 32-bit integers is
    candidates = () if is_exact else (held(marker, single), *limits(single), *limits(dtype))
    return [marker, *(c for c in candidates if c is not None and math.isclose(c, marker, rel_tol=_ROUNDED))]


@dataclass(frozen=True)
class Validity:
    """The values of one type that are missing, beside NaN and infinity. Make one with `of`."""

    markers: tuple[float, ...] = ()
    valid_range: Range | None = None

    @classmethod
    def of(cls, dtype: np.dtype, markers: Iterable[float | None], valid_range: Range | None = None) -> Self:
        if dtype.kind == "c":
            dtype, valid_range = _of_real_part(dtype), None
        if dtype.kind not in "iuf":
            return cls()
        finite = [marker for marker in markers if marker is not None and math.isfinite(marker)]
        meant = (held(meaning, dtype) for marker in finite for meaning in _meanings(marker, dtype))
        distinct = tuple(dict.fromkeys(marker for marker in meant if marker is not None))
        return cls(distinct, valid_range and held_range(valid_range, dtype))

    @property
    def nodata(self) -> float | None:
        return self.markers[0] if self.markers else None

    @property
    def needs_mask(self) -> bool:
        """Whether `nodata` alone does not say it all."""
        return len(self.markers) > 1 or self.valid_range is not None

    def missing(self, values: AnyArray) -> AnyArray:
        """True where a marker or the range says so. It is lazy or labelled if `values` is."""
        low, high = self.valid_range or (-math.inf, math.inf)
        found = (values < low) | (values > high)
        for marker in self.markers:
            found = found | (values == marker)
        return found

    def keep_valid(self, values: Array, wanted: Array, valid: Mask) -> None:
        """Move the `valid` pixels of `values` into the range, and off each marker towards `wanted`."""
        low, high = self.valid_range or limits(values.dtype)
        if self.valid_range:
            np.clip(values, low, high, out=values, where=valid)
        for marker in self.markers:
            below, above = (self._nearest_valid(marker, side, values.dtype) for side in (-1, 1))
            clash = valid & (values == marker)
            has_room_above, has_room_below = above <= high, below >= low
            if has_room_above and has_room_below:
                values[clash] = np.where(wanted[clash] >= marker, above, below)
            elif has_room_above or has_room_below:
                values[clash] = above if has_room_above else below

    def _nearest_valid(self, value: float, side: int, dtype: np.dtype) -> float:
        while value in self.markers:
            if dtype.kind == "f":
                with np.errstate(over="ignore"):
                    value = float(np.nextafter(dtype.type(value), dtype.type(side * math.inf)))
            else:
                value += side
        return value
