"""ImageJ's description of a hyperstack."""

import re
from dataclasses import replace

import numpy as np
from tifffile import TiffFile

from sparsenb.io.display import COLOR_TABLE, ramp_color
from sparsenb.io.formats.tiff.series import plane_spacing
from sparsenb.io.model import Family, Source
from sparsenb.io.units import calibration
from sparsenb.io.writer import RECORD_KEY

IMAGEJ = "ImageJ display settings, labels and overlays"
RECORD_PREFIX = f"{RECORD_KEY} = "
_STRAIGHT_LINE = 0  # of the functions that calibrate values


def described(source: Source, tiff: TiffFile) -> Source:
    (image,), fields = source.images, dict(tiff.imagej_metadata or {})
    units = {key: _unescaped(str(value)) for key, value in fields.items() if key.endswith("unit")}
    unit = units.get("unit")
    plane = plane_spacing(tiff.pages.first, unit)
    spacing = calibration(
        {
            "T": (fields.get("finterval"), units.get("tunit", "s")),
            "Z": (fields.get("spacing", 1 if unit else None), units.get("zunit", unit)),
            **{a: (step.size, units.get(f"{a.lower()}unit", unit)) for a, step in plane.items()},
        }
    )
    lines = str(fields.get("Info", "")).splitlines()
    record = next((line.removeprefix(RECORD_PREFIX) for line in lines[::-1] if RECORD_PREFIX in line), None)
    if "LUTs" not in fields and COLOR_TABLE in image.extras:
        fields["LUTs"] = [image.extras[COLOR_TABLE]]
    luts, labels = np.reshape(fields.get("LUTs", ()), (-1, 3, 256)), fields.get("Labels", ())
    # Labels are per plane. They name the channels if they repeat with them.
    count = image.size("C")
    named = count > 1 and isinstance(labels, list) and labels == labels[:count] * (len(labels) // count)
    is_scaled = fields.get("cf") == _STRAIGHT_LINE and "c0" in fields and "c1" in fields
    image = replace(
        image,
        spacing=(spacing if unit else spacing | image.spacing),
        names=tuple(labels[:count]) if named else (),
        colors=tuple(map(ramp_color, luts)) if len(luts) == count else (),
        scales=(float(fields["c1"]),) if is_scaled else (),
        offsets=(float(fields["c0"]),) if is_scaled else (),
        extras=image.extras | {IMAGEJ: fields},
    )
    return replace(
        source,
        format="ImageJ TIFF",
        images=[image],
        record=record,
        own_output="imagej",
        family=Family.MICROSCOPY,
    )


def _unescaped(text: str) -> str:
    """The description is ASCII, with Java's escapes."""
    return re.sub(r"\\u([0-9A-Fa-f]{4})", lambda found: chr(int(found[1], 16)), text)
