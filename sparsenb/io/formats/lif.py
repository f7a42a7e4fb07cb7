"""Leica LIF. Each image, and each tile of a mosaic, is a series."""

import math
from typing import TYPE_CHECKING

from sparsenb.errors import require
from sparsenb.io.acquisition import as_acquired, by_position, mark_absent
from sparsenb.io.frames import Handle, framed
from sparsenb.io.location import Location
from sparsenb.io.model import Image, Source
from sparsenb.io.pixels import check_length
from sparsenb.io.registry import Format, register
from sparsenb.io.units import calibration

if TYPE_CHECKING:
    from liffile import LifImage

_COLORS = {
    "red": "FF0000", "green": "00FF00", "blue": "0000FF", "cyan": "00FFFF",
    "magenta": "FF00FF", "yellow": "FFFF00", "gray": "FFFFFF",
}  # fmt: skip


def read(location: Location) -> Source:
    handle = Handle(require("liffile", extra="microscopy", purpose="LIF").LifFile(location.path_or_file()))
    extras: dict[str, None] = {"LIF acquisition metadata": None}
    images: list[Image] = []
    for series in handle.file.images:
        if series.is_flim or not {"Y", "X"} <= set(series.dims):
            extras[f"series {series.path}, which has no plane of intensities"] = None
            continue
        block = series.memory_block
        if not block.size:
            extras[f"series {series.path}, which was never acquired"] = None
            continue
        check_length(location, block.offset + block.size)
        images += map(as_acquired, by_position(_image(handle, series), "M", f"{series.path} tile "))
    return Source("LIF", [location], images, extras)


def _image(handle: Handle, series: "LifImage") -> Image:
    sizes = dict(series.sizes)
    spectral = next((name for name in sizes if name in "λΛ"), None) if "S" not in sizes else None
    spare = iter("NOPQRUVW")
    axes = "".join(
        "S" if name == spectral else name if name in tuple("TZCYXSM") else next(spare) for name in sizes
    )
    coords = {
        name: values for name, values in series.coords.items() if name in tuple("TZYX") and len(values) > 1
    }
    steps = {
        name: ((values[1] - values[0]), "s") if name == "T" else (abs(values[1] - values[0]) * 1e6, "um")
        for name, values in coords.items()
    }
    tables = [
        entry.get("LUTName", "").lower()
        for entry in series.xml_element.iterfind("./Data/Image//ChannelDescription")
    ]
    names = [f"{meters * 1e9:g} nm" for meters in series.coords[spectral]] if spectral else []
    if "C" in sizes:
        names = list(map(str, series.coords.get("C", ())))
    in_frame = "".join(series.frames.frame_dims)
    frame_bytes = math.prod(series.frames.frame_shape) * series.dtype.itemsize
    saved = series.memory_block.size // frame_bytes
    pixels, absent = framed(
        handle, sizes, in_frame, series.dtype, lambda index: series.frame(out=None, **index), saved
    )
    image = Image(
        series.path,
        pixels,
        axes,
        spacing=calibration(steps),
        names=tuple(names),
        colors=tuple(_COLORS.get(name, "FFFFFF") for name in tables) if "C" in sizes else (),
        rgb="S" in sizes,
    )
    return mark_absent(image, absent)


register(Format(suffixes=(".lif",), read=read, reads_together=False))
