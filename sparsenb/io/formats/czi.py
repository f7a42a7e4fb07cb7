"""Zeiss CZI. Each scene is a series."""

import functools
import itertools
from collections import defaultdict
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree

import numpy as np

from sparsenb.errors import InputError, require
from sparsenb.geometry.tiling import Window, shape_of
from sparsenb.io.frames import Handle
from sparsenb.io.location import Location
from sparsenb.io.model import Image, Source
from sparsenb.io.pixels import Array, Pixels, paste
from sparsenb.io.registry import Format, register
from sparsenb.io.units import calibration

_ZSTD = (5, 6)


def read(location: Location) -> Source:
    """Reads subblocks, the one interface that czifile's releases for Python 3.11 and 3.12 share."""
    handle = Handle(require("czifile", extra="microscopy", purpose="CZI").CziFile(location.local_path("CZI")))
    scenes = defaultdict(list)
    entries = handle.file.subblock_directory
    if any(not hasattr(entry, "dims") and entry.compression in _ZSTD for entry in entries):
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
        image = _scene(handle, f"scene{scene}", blocks)
        named = len(channels) == image.size("C") and not image.rgb
        images.append(
            replace(
                image,
                spacing=calibration({a: steps[a] for a in "ZYX" if a in steps} | {"T": (interval, "s")}),
                names=tuple(channel.get("Name", "") for channel in channels) if named else (),
                colors=tuple(colors) if named and all(colors) else (),
                resolutions=2 if any(entry.pyramid_type for entry in entries) else 1,
            )
        )
    return Source("CZI", [location], images, {"CZI acquisition metadata and attachments": None})


def _scene(handle: Handle, name: str, blocks: list[tuple[dict[str, slice], Any]]) -> Image:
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


register(Format(suffixes=(".czi",), read=read))
