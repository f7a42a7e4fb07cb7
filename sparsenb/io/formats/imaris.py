"""Imaris 5.5 and later: HDF5 with a padded array for each resolution, time and channel."""

import itertools
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING

import numpy as np

from sparsenb.errors import InputError
from sparsenb.io.formats.hdf5 import links
from sparsenb.io.formats.hdf5.reading import dataset_pixels
from sparsenb.io.location import Location
from sparsenb.io.model import Calibration, Family, Image, Source
from sparsenb.io.pixels import Array, Pixels, stacked
from sparsenb.io.registry import Format, Match, Probe, register
from sparsenb.io.units import calibration

if TYPE_CHECKING:
    from h5py import File, Group

_FULL_RESOLUTION = "ResolutionLevel 0"


def _recognise(probe: Probe) -> Match:
    if probe.location.suffix == ".ims":  # older ones are TIFFs that show only a thumbnail
        return Match.CONVENTION
    if not probe.head.startswith(b"\x89HDF"):
        return Match.NONE
    with links.opened(probe.location) as file:
        return Match.CONVENTION if f"DataSet/{_FULL_RESOLUTION}" in file else Match.NONE


def read(location: Location) -> Source:
    with location.open() as stream:
        if stream.read(4) != b"\x89HDF":
            raise InputError(
                f"{location.name} is not of Imaris 5.5 or later, and older files are not supported"
            )
    files = links.files_of(location)
    with links.opened(location) as file:
        endings = ["", *itertools.takewhile(lambda n: f"DataSet{n}" in file, map(str, itertools.count(1)))]
        images = [_image(location, file, ending) for ending in endings]
    extras = {"Imaris display settings, objects and acquisition metadata": None}
    return Source("Imaris", files, images, extras, family=Family.MICROSCOPY)


def _text(group: "Group | None", key: str) -> str:
    """Attributes are arrays of single characters."""
    value = b"" if group is None else group.attrs.get(key, b"")
    text = (
        b"".join(np.ravel(value)).decode(errors="replace") if np.asarray(value).dtype.kind == "S" else value
    )
    return str(text).strip("\0 ")


def _count(group: "Group", prefix: str) -> int:
    return sum(name.startswith(prefix) for name in group)


def _level(location: Location, file: "File", ending: str, level: int) -> Pixels:
    """The TCZYX pixels of one resolution."""
    group, info = f"DataSet{ending}/ResolutionLevel {level}", file.get(f"DataSetInfo{ending}/Image")
    counts = (_count(file[group], "TimePoint "), _count(file[group]["TimePoint 0"], "Channel "))
    stacks: list[Pixels] = []
    for time, channel in np.ndindex(counts):
        path = f"{group}/TimePoint {time}/Channel {channel}"
        if (data := file.get(f"{path}/Data")) is None:
            raise InputError(f"{location.name} is damaged: it lacks channel {channel} of time {time}")
        # The array is padded to whole chunks.
        sides = [_text(file[path], f"ImageSize{a}") or _text(info, a) for a in "ZYX"]
        shape = tuple(int(side or padded) for side, padded in zip(sides, data.shape, strict=True))
        if np.greater(shape, data.shape).any() or (stacks and shape != stacks[0].shape):
            raise InputError(f"{location.name} has a wrong header: {path} cannot have a size of {shape}")
        stacks.append(replace(dataset_pixels(location, f"{path}/Data", data), shape=shape))
    widest = replace(stacks[0], dtype=np.result_type(*{stack.dtype for stack in stacks}))
    return stacked(counts, widest, stacks.__getitem__)


def _image(location: Location, file: "File", ending: str) -> Image:
    info, pixels = file.get(f"DataSetInfo{ending}", {}), _level(location, file, ending, 0)
    counts, resolutions = pixels.shape[:2], _count(file[f"DataSet{ending}"], "ResolutionLevel ")
    channels = [info.get(f"Channel {number}") for number in range(counts[1])]
    colors = [np.array(_text(channel, "Color").split(), float).clip(0, 1) for channel in channels]
    image = Image(
        f"image{ending}",
        pixels,
        "TCZYX",
        spacing=_spacing(info, pixels.shape[2:], counts[0]),
        names=tuple(_text(channel, "Name") for channel in channels),
        colors=tuple(map(_hex, colors)) if all(len(color) == 3 for color in colors) else (),
        resolutions=resolutions,
    )
    axes = "".join(letter for letter in image.axes if letter in "YX" or image.size(letter) > 1)

    def open_levels() -> list[Pixels]:
        levels = []
        with links.opened(location) as again, suppress(InputError, KeyError):  # the image itself is whole
            for level in range(1, resolutions):
                levels.append(image.arranged(axes, _level(location, again, ending, level)))
        return levels

    return replace(image, pixels=image.arranged(axes), axes=axes, open_levels=open_levels)


def _hex(color: Array) -> str:
    return np.rint(255 * color).astype(np.uint8).tobytes().hex().upper()


def _spacing(info: "Group", shape: tuple[int, ...], times: int) -> dict[str, Calibration]:
    """The extents are those of the image's outer faces."""
    steps: dict[str, tuple[float | str, ...]] = {}
    image = info.get("Image")
    for number, (letter, count) in enumerate(zip("XYZ", shape[::-1], strict=True)):
        low, high = (_text(image, f"Ext{end}{number}") for end in ("Min", "Max"))
        if low and high:
            size = (float(high) - float(low)) / count
            steps[letter] = (size, _text(image, "Unit") or "um", float(low) + size / 2)
    try:
        first, last = (
            datetime.fromisoformat(_text(info.get("TimeInfo"), f"TimePoint{n}")) for n in (1, times)
        )
    except ValueError:  # the times are optional
        return calibration(steps)
    return calibration(steps | {"T": ((last - first).total_seconds() / max(1, times - 1), "s")})


register(Format(suffixes=(".ims",), recognise=_recognise, read=read, reads_together=False))
