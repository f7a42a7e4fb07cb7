"""Zeiss CZI. Each scene is a series."""

import functools
import itertools
import struct
from collections import defaultdict
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree

import numpy as np

from sparsenb.errors import InputError, require
from sparsenb.geometry.tiling import Window, shape_of
from sparsenb.io.acquisition import as_acquired, mark_absent
from sparsenb.io.frames import Handle
from sparsenb.io.location import Location
from sparsenb.io.model import Image, Source
from sparsenb.io.pixels import Array, Pixels, paste
from sparsenb.io.registry import Format, register
from sparsenb.io.units import calibration

_ZSTD = (5, 6)
_FILE_HEADER = struct.Struct("<80xiqq")  # the number of this part, and where the directory and metadata lie


def read(location: Location) -> Source:
    """Reads subblocks, the one interface that czifile's releases for Python 3.11 and 3.12 share."""
    czifile = require("czifile", extra="microscopy", purpose="CZI")
    count = _count_subblocks(location)
    handle = Handle(czifile.CziFile(location.path_or_file()))
    entries = handle.file.subblock_directory
    if len(entries) < count or any(entry.file_part for entry in entries):
        raise InputError(f"{location.name} is a CZI in several files, which is not supported: save it as one")
    if any(not hasattr(entry, "dims") and entry.compression in _ZSTD for entry in entries):
        raise InputError(
            f"{location.name} is compressed with Zstandard, which czifile reads only on Python 3.12+"
        )
    scenes = defaultdict(list)
    whole_planes, all_planes = set(), set()
    for entry in sorted(entries, key=lambda entry: entry.mosaic_index or 0):
        *letters, _ = entry.dims if hasattr(entry, "dims") else entry.axes
        spans = zip([*letters, "samples"], entry.start, entry.shape, strict=True)
        place = {letter: slice(start, start + size) for letter, start, size in spans}
        scene = place.pop("S").start if "S" in place else getattr(entry, "scene_index", 0)
        plane = tuple(place[letter].start for letter in "CZT" if letter in place)
        all_planes.add(plane)
        if not entry.pyramid_type and tuple(entry.stored_shape) == tuple(entry.shape):
            scenes[scene].append((place, entry))
            whole_planes.add(plane)
    if not scenes or whole_planes != all_planes:
        raise InputError(
            f"{location.name} has planes that are not stored at full resolution: export it from ZEN"
        )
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


def _count_subblocks(location: Location) -> int:
    """Without a directory, czifile would return the subblocks before the damage, as if they were all."""
    with location.open() as file:
        header = file.read(_FILE_HEADER.size)
        if len(header) < _FILE_HEADER.size or not header.startswith(b"ZISRAWFILE"):
            raise InputError(f"{location.name} is not a .czi file, whatever its name says")
        part, directory, metadata = _FILE_HEADER.unpack(header)
        if part:
            raise InputError(f"{location.name} is one part of a CZI in several files, which is not supported")
        for position, kind in ((metadata, b"ZISRAWMETADATA"), (directory, b"ZISRAWDIRECTORY")):
            file.seek(position)
            if not (segment := file.read(36)).startswith(kind):
                raise InputError(
                    f"{location.name} is truncated or damaged: it has no {kind[6:].decode().lower()}"
                )
    return int.from_bytes(segment[32:], "little")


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
    across = [key not in ("Y", "X", "samples") for key in keys]
    absent = np.ones(np.where(across, pixels.shape, 1), bool)
    for start, stop in zip(np.where(across, starts, 0), np.where(across, stops, 1), strict=True):
        absent[tuple(map(slice, start, stop))] = False
    image = Image(name, pixels, axes, rgb="S" in axes, alpha=3 if sizes["samples"] == 4 else None)
    return as_acquired(mark_absent(image, absent))


register(Format(suffixes=(".czi",), read=read, reads_together=False))
