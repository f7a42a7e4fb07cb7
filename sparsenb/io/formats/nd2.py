"""Nikon ND2. Each stage position is a series."""

import math

import numpy as np

from sparsenb.errors import require
from sparsenb.io.acquisition import as_acquired, by_position, mark_absent
from sparsenb.io.frames import Handle, framed
from sparsenb.io.location import Location
from sparsenb.io.model import Image, Source
from sparsenb.io.pixels import Array
from sparsenb.io.registry import Format, register
from sparsenb.io.units import calibration


def read(location: Location) -> Source:
    handle = Handle(require("nd2", extra="microscopy", purpose="ND2").ND2File(location.path_or_file()))
    file = handle.file
    loops = {name: size for name, size in file.sizes.items() if name not in "CYXS"}

    def read_frame(index: dict[str, int]) -> Array:
        place = [index[name] for name in loops]
        return file.read_frame(int(np.ravel_multi_index(place, tuple(loops.values()))) if loops else 0)

    channels = [] if file.is_legacy else file.metadata.channels or []
    known = channels[0].volume.axesCalibrated if channels else (False,) * 3
    steps = {a: (size, "um") for a, size, ok in zip("XYZ", file.voxel_size(), known, strict=True) if ok}
    periods = [loop.parameters.periodMs for loop in file.experiment if loop.type == "TimeLoop"]
    saved = math.inf if file.is_legacy else file.attributes.sequenceCount
    pixels, absent = framed(handle, dict(file.sizes), "CYXS", file.dtype, read_frame, saved)
    image = Image(
        "position0",
        pixels,
        "".join(file.sizes),
        spacing=calibration(steps | {"T": (periods[0] / 1000 if periods else None, "s")}),
        names=tuple(entry.channel.name for entry in channels),
        colors=tuple(bytes(entry.channel.color[:3]).hex().upper() for entry in channels),
        rgb=file.is_rgb,
    )
    images = list(map(as_acquired, by_position(mark_absent(image, absent), "P")))
    return Source("ND2", [location], images, {"ND2 acquisition metadata": None})


register(Format(suffixes=(".nd2",), read=read, reads_together=False))
