"""Leica LIF. Each image, and each tile of a mosaic, is a series."""

from typing import Any

from sparsenb.errors import require
from sparsenb.io.frames import Handle, framed
from sparsenb.io.location import Location
from sparsenb.io.model import Image, Source
from sparsenb.io.pixels import check_length
from sparsenb.io.registry import Format, register
from sparsenb.io.units import calibration

_COLORS = {
    "red": "FF0000", "green": "00FF00", "blue": "0000FF", "cyan": "00FFFF",
    "magenta": "FF00FF", "yellow": "FFFF00", "gray": "FFFFFF",
}  # fmt: skip


def read(location: Location) -> Source:
    handle = Handle(require("liffile", extra="microscopy", purpose="LIF").LifFile(location.local_path("LIF")))
    extras: dict[str, Any] = {"LIF acquisition metadata": None}
    images = []
    for series in handle.file.images:
        if series.is_flim or not {"Y", "X"} <= set(series.dims):
            extras[f"series {series.path}, which has no plane of intensities"] = None
            continue
        check_length(location, series.memory_block.offset + series.nbytes)
        images += [_image(handle, series, tile) for tile in range(series.sizes.get("M", 1))]
    return Source("LIF", [location], images, extras)


def _image(handle: Handle, series: Any, tile: int) -> Image:
    sizes = {name: size for name, size in series.sizes.items() if name != "M"}
    fixed = {"M": tile} if "M" in series.dims else {}
    spectral = next((name for name in sizes if name in "λΛ"), None) if "S" not in sizes else None
    spare = iter("NOPQRUVW")
    axes = "".join(
        "S" if name == spectral else name if name in tuple("TZCYXS") else next(spare) for name in sizes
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
    return Image(
        series.path + (f" tile {tile}" if fixed else ""),
        framed(handle, sizes, in_frame, series.dtype, lambda index: series.frame(**index, **fixed)),
        axes,
        spacing=calibration(steps),
        names=tuple(names),
        colors=tuple(_COLORS.get(name, "FFFFFF") for name in tables) if "C" in sizes else (),
        rgb="S" in sizes,
    )


register(Format(suffixes=(".lif",), read=read))
