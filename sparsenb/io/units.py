"""Units of length and time, which every format spells differently."""

import math
from collections.abc import Mapping
from typing import Any

from sparsenb.io.model import Calibration

# Name in OME-Zarr: (size in meters or seconds, symbol in OME-XML, other spellings)
_LENGTHS = {
    "picometer": (1e-12, "pm", ()),
    "angstrom": (1e-10, "Å", ("a", "\u212b")),
    "nanometer": (1e-9, "nm", ("nanometre",)),
    "micrometer": (1e-6, "µm", ("um", "\u03bcm", "micron", "microns", "micrometre")),
    "millimeter": (1e-3, "mm", ("millimetre",)),
    "centimeter": (1e-2, "cm", ("centimetre",)),
    "inch": (0.0254, "in", ("inches",)),
    "meter": (1.0, "m", ("metre", "meters", "metres")),
    "kilometer": (1e3, "km", ("kilometre",)),
}
_TIMES = {
    "nanosecond": (1e-9, "ns", ()),
    "microsecond": (1e-6, "µs", ("us", "\u03bcs", "usec")),
    "millisecond": (1e-3, "ms", ("msec",)),
    "second": (1.0, "s", ("sec", "seconds")),
    "minute": (60.0, "min", ("minutes",)),
    "hour": (3600.0, "h", ("hr", "hours")),
    "day": (86400.0, "d", ("days",)),
}
_UNITS = _LENGTHS | _TIMES
_SPELLINGS = {
    spelling: name for name, (_, short, more) in _UNITS.items() for spelling in (name, short, *more)
}


def calibration(steps: Mapping[str, tuple[Any, ...]]) -> dict[str, Calibration]:
    """Steps by axis, from each (size, unit) or (size, unit, origin) that has a usable size."""
    return {
        letter: Calibration(_number(size), _name(unit), *map(float, origin))
        for letter, (size, unit, *origin) in steps.items()
        if 0 < abs(_number(size)) < math.inf
    }


def _number(size: str | float | None) -> float:
    """0 if there is none. Some programs write the decimal comma of the computer's language."""
    try:
        return float(size.replace(",", ".") if isinstance(size, str) else size or 0)
    except ValueError:
        return 0.0


def _name(unit: object) -> str | None:
    if unit in (None, "", "pixel", "pixels"):
        return None
    return _SPELLINGS.get(str(unit)) or _SPELLINGS.get(str(unit).lower(), str(unit))


def symbol(unit: str | None) -> str | None:
    """None if the unit is unknown."""
    return _UNITS[unit][1] if unit and unit in _UNITS else None


def size_in(step: Calibration | None, unit: str) -> float | None:
    """The step's size in another unit of length, if it is a known length."""
    if step is None or step.unit is None or step.unit not in _LENGTHS:
        return None
    return step.size * (_UNITS[step.unit][0] / _UNITS[unit][0])
