"""Nikon ND2, Leica LIF and Zeiss CZI. Each stage position or scene is a series."""

import functools
import itertools
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree

import numpy as np

from sparsenb.errors import InputError, require
from sparsenb.geometry.tiling import Window, shape_of
from sparsenb.io.location import Location
from sparsenb.io.model import Image, Source
from sparsenb.io.pixels import Array, Pixels, Shape, check_length, chunked, paste
from sparsenb.io.units import calibration


class _Handle:
    """An open file that threads take turns on, and that closes once nothing can read from it."""

    def __init__(self, file: Any) -> None:
        self.file, self.lock = file, threading.Lock()
        weakref.finalize(self, file.close)


def _frames(
    handle: _Handle,
    sizes: dict[str, int],
    in_frame: str,
    dtype: Any,
    read_frame: Callable[[dict[str, int]], Array],
) -> Pixels:
    """An array of frames, which `read_frame` finds by their position along the other axes."""
    chunks = tuple(size if name in in_frame else 1 for name, size in sizes.items())

    def decode(index: Shape) -> Array:
        with handle.lock:
            frame = read_frame(
                {name: at for name, at in zip(sizes, index, strict=True) if name not in in_frame}
            )
            return np.array(frame).reshape(chunks)  # a copy, since it may be a view of a mapped file

    return chunked(tuple(sizes.values()), dtype, chunks, decode)


def read_nd2(location: Location) -> Source:
    handle = _Handle(require("nd2", extra="microscopy", purpose="ND2").ND2File(location.local_path("ND2")))
    file = handle.file
    loops = {name: size for name, size in file.sizes.items() if name not in "CYXS"}
    sizes = {name: size for name, size in file.sizes.items() if name != "P"}

    def read_frame(position: int, index: dict[str, int]) -> Array:
        place = [(index | {"P": position})[name] for name in loops]
        return file.read_frame(int(np.ravel_multi_index(place, tuple(loops.values()))) if loops else 0)

    channels = [] if file.is_legacy else file.metadata.channels or []
    known = channels[0].volume.axesCalibrated if channels else (False,) * 3
    steps = {a: (size, "um") for a, size, ok in zip("XYZ", file.voxel_size(), known, strict=True) if ok}
    periods = [loop.parameters.periodMs for loop in file.experiment if loop.type == "TimeLoop"]
    images = [
        Image(
            f"position{position}",
            _frames(handle, sizes, "CYXS", file.dtype, functools.partial(read_frame, position)),
            "".join(sizes),
            spacing=calibration(steps | {"T": (periods[0] / 1000 if periods else None, "s")}),
            names=tuple(entry.channel.name for entry in channels),
            colors=tuple(bytes(entry.channel.color[:3]).hex().upper() for entry in channels),
            rgb=file.is_rgb,
        )
        for position in range(file.sizes.get("P", 1))
    ]
    return Source("ND2", [location], images, {"ND2 acquisition metadata": None})


_LIF_COLORS = {
    "red": "FF0000", "green": "00FF00", "blue": "0000FF", "cyan": "00FFFF",
    "magenta": "FF00FF", "yellow": "FFFF00", "gray": "FFFFFF",
}  # fmt: skip


def read_lif(location: Location) -> Source:
    handle = _Handle(
        require("liffile", extra="microscopy", purpose="LIF").LifFile(location.local_path("LIF"))
    )
    extras: dict[str, Any] = {"LIF acquisition metadata": None}
    images = []
    for series in handle.file.images:
        if series.is_flim or not {"Y", "X"} <= set(series.dims):
            extras[f"series {series.path}, which has no plane of intensities"] = None
            continue
        check_length(location, series.memory_block.offset + series.nbytes)
        images += [_lif_image(handle, series, tile) for tile in range(series.sizes.get("M", 1))]
    return Source("LIF", [location], images, extras)


def _lif_image(handle: _Handle, series: Any, tile: int) -> Image:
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
        _frames(handle, sizes, in_frame, series.dtype, lambda index: series.frame(**index, **fixed)),
        axes,
        spacing=calibration(steps),
        names=tuple(names),
        colors=tuple(_LIF_COLORS.get(name, "FFFFFF") for name in tables) if "C" in sizes else (),
        rgb="S" in sizes,
    )


_CZI_ZSTD = (5, 6)


def read_czi(location: Location) -> Source:
    """Reads subblocks, the one interface that czifile's releases for Python 3.11 and 3.12 share."""
    handle = _Handle(
        require("czifile", extra="microscopy", purpose="CZI").CziFile(location.local_path("CZI"))
    )
    scenes = defaultdict(list)
    entries = handle.file.subblock_directory
    if any(not hasattr(entry, "dims") and entry.compression in _CZI_ZSTD for entry in entries):
        raise InputError(
            f"{location.name} is compressed with Zstandard, which czifile reads only on Python 3.12+"
        )
    for entry in sorted(entries, key=lambda entry: entry.mosaic_index or 0):
        if not entry.pyramid_type and tuple(entry.stored_shape) == tuple(entry.shape):
            *letters, _ = entry.dims if hasattr(entry, "dims") else entry.axes
            place = {
                a: slice(at, at + n)
                for a, at, n in zip([*letters, "samples"], entry.start, entry.shape, strict=True)
            }
            scene = place.pop("S").start if "S" in place else getattr(entry, "scene_index", 0)
            scenes[scene].append((place, entry))
    if not scenes:
        raise InputError(f"{location.name} has no pixels at full resolution")
    root = ElementTree.fromstring(handle.file.metadata())
    steps = {
        item.get("Id", ""): (float(item.findtext("Value", "0")) * 1e6, "um")
        for item in root.iterfind(".//Scaling/Items/Distance")
    }
    interval = root.findtext(".//Information/Image/Dimensions/T/Positions/Interval/Increment")
    channels = root.findall(".//Information/Image/Dimensions/Channels/Channel")
    colors = [channel.findtext("Color", "")[-6:] for channel in channels]
    images = []
    for scene, blocks in sorted(scenes.items()):
        image = _czi_scene(handle, f"scene{scene}", blocks)
        named = len(channels) == image.size("C") and not image.rgb
        images.append(
            replace(
                image,
                spacing=calibration({a: steps[a] for a in "ZYX" if a in steps} | {"T": (interval, "s")}),
                names=tuple(channel.get("Name", "") for channel in channels) if named else (),
                colors=tuple(colors) if named and all(colors) else (),
                levels=2 if any(entry.pyramid_type for entry in entries) else 1,
            )
        )
    return Source("CZI", [location], images, {"CZI acquisition metadata and attachments": None})


def _czi_scene(handle: _Handle, name: str, blocks: list[tuple[dict[str, slice], Any]]) -> Image:
    first = blocks[0][0]
    low = {key: min(place[key].start for place, _ in blocks) for key in first}
    sizes = {key: max(place[key].stop for place, _ in blocks) - low[key] for key in first}
    keys = [key for key in first if sizes[key] > 1 or key in "YX"]
    starts = np.array([[place[key].start - low[key] for key in keys] for place, _ in blocks])
    stops = np.array([[place[key].stop - low[key] for key in keys] for place, _ in blocks])
    dtype = np.result_type(*{np.dtype(entry.dtype).base for _, entry in blocks})

    def read_block(number: int, window: Window) -> Array:
        block = blocks[number][1]
        with handle.lock:
            segment = block.read_segment_data(handle.file) if hasattr(block, "dims") else block.data_segment()
            return segment.data().reshape(stops[number] - starts[number])[window]

    def read(window: Window) -> Array:
        target = np.zeros(shape_of(window), dtype)  # a mosaic need not cover its bounds
        touched = (starts < [part.stop for part in window]) & (stops > [part.start for part in window])
        for number in np.flatnonzero(touched.all(axis=1)).tolist():
            place = tuple(
                itertools.starmap(slice, zip(starts[number].tolist(), stops[number].tolist(), strict=True))
            )
            paste(target, window, functools.partial(read_block, number), place)
        return target

    pixels = Pixels(tuple(sizes[key] for key in keys), dtype, tuple((stops[0] - starts[0]).tolist()), read)
    axes = "".join("S" if key == "samples" else key for key in keys)
    return Image(name, pixels, axes, rgb="S" in axes, alpha=3 if sizes["samples"] == 4 else None)
