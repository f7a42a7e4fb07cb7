"""Finding the images of an OME-Zarr store."""

import copy
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from sparsenb.errors import InputError
from sparsenb.io import containers, zarr_reading
from sparsenb.io.formats.zarr import missing_fill
from sparsenb.io.location import Location
from sparsenb.io.logs import ignoring
from sparsenb.io.model import Family, Image, Source
from sparsenb.io.pixels import Pixels
from sparsenb.io.units import calibration
from sparsenb.support.array_types import Doubles, Shape

if TYPE_CHECKING:
    from zarr import Array, Group

Json = dict[str, Any]

STORE = "labels, layout and other OME-Zarr metadata"
SERIES_KEY = "bioformats2raw.layout"
VERSIONS = {2: "0.4", 3: "0.5"}  # by the format of Zarr


@dataclass(frozen=True)
class Place:
    """Where an image lies in its store.

    Attributes
    ----------
    fields
        The OME metadata of its group.
    multiscale
        The first entry there that starts at its full resolution.
    pyramids
        For each entry that does, the shape of every array by its path in the store.
    is_fixed
        Whether labels or other entries rely on these shapes.
    """

    group: str
    fields: Json
    multiscale: Json
    pyramids: list[dict[str, Shape]]
    is_fixed: bool


def _fields(group: "Group | Array") -> Json:
    attrs: Json = copy.deepcopy(dict(group.attrs))
    return attrs.get("ome", attrs)


def _multiscales(group: "Group") -> list[Json]:
    """Pyramids of xarray datasets use the same key, with another layout or with groups as levels."""
    entries = _fields(group).get("multiscales")
    if not isinstance(entries, list) or not all(isinstance(e, dict) and e.get("datasets") for e in entries):
        return []
    firsts = [group.get(entry["datasets"][0]["path"]) for entry in entries]
    return [] if any(map(_is_group, firsts)) else entries


def _members(group: "Group") -> dict[str, "Group | Array"]:
    with ignoring(UserWarning):  # of a user's own files in the folder
        return {name: node for name, node in sorted(group.members()) if name != "labels"}


def is_ome(root: "Group | Array") -> bool:
    """Also a collection of OME images, unless it has other arrays too, which would then stay noisy."""
    has_images, waiting = False, [root]
    while waiting:
        node = waiting.pop()
        if not _is_group(node):
            if getattr(node, "ndim", 0) >= 2:
                return False
        elif _multiscales(node) or _fields(node).keys() & {"plate", "well", SERIES_KEY}:
            has_images = True
        else:
            waiting += _members(node).values()
    return has_images


def _is_group(node: object) -> TypeGuard["Group"]:
    return isinstance(node, zarr_reading.library().Group)


def _image_groups(group: "Group | Array") -> Iterator["Group"]:
    if not _is_group(group):
        return
    fields = _fields(group)
    if _multiscales(group):
        yield group
        return
    if "plate" in fields:
        paths = [well["path"] for well in fields["plate"]["wells"]]
    elif "well" in fields:
        paths = [image["path"] for image in fields["well"]["images"]]
    elif SERIES_KEY in fields:
        paths = _fields(group["OME"]).get("series", []) if "OME" in group else []
        while (not paths or paths[-1].isdecimal()) and str(len(paths)) in group:
            paths.append(str(len(paths)))
    else:  # a user's own collection
        paths = list(_members(group))
    for path in paths:
        if path not in group:
            raise InputError(f"the OME-Zarr store lists {posixpath.join(group.path, path)}, which is missing")
        yield from _image_groups(group[path])


def read(location: Location) -> Source:
    root = zarr_reading.open_root(location)
    places = [place for group in _image_groups(root) for place in _places(group)]
    version = VERSIONS[root.metadata.zarr_format]
    return Source(
        f"OME-Zarr {version}",
        [location],
        [_image(root, place) for place in places],
        {STORE: places},
        zarr_reading.record_of(root),
        f"ome-zarr-{version}",
        Family.MICROSCOPY,
    )


def _places(group: Any) -> list[Place]:
    entries = _multiscales(group)
    is_fixed = "labels" in group or len(entries) > 1
    places: dict[str, Place] = {}
    for entry in entries:
        if "coordinateSystems" in entry:
            raise InputError("OME-Zarr after version 0.5 is not supported")
        paths = [dataset["path"] for dataset in entry["datasets"]]
        if missing := [path for path in (paths if is_fixed else paths[:1]) if path not in group]:
            raise InputError(
                f"the OME-Zarr store lists {posixpath.join(group.path, missing[0])}, which is missing"
            )
        pyramid = {posixpath.join(group.path, path): group[path].shape if is_fixed else () for path in paths}
        # An entry may start at any level of an earlier one.
        first = next(iter(pyramid))
        place = next((p for p in places.values() if any(first in other for other in p.pyramids)), None)
        if place is None:
            place = places[first] = Place(group.path, _fields(group), entry, [], is_fixed)
        place.pyramids.append(pyramid)
    return list(places.values())


def _transform(multiscale: Json, count: int) -> tuple[Doubles, Doubles]:
    """The scale and translation of the full resolution."""
    scale, shift = np.ones(count), np.zeros(count)
    for holder in (multiscale["datasets"][0], multiscale):
        for step in holder.get("coordinateTransformations", ()):
            factor = np.asarray(step.get("scale", 1.0))
            scale, shift = scale * factor, shift * factor + step.get("translation", 0.0)
    return scale, shift


def _image(root: Any, place: Place) -> Image:
    multiscale, path = place.multiscale, next(iter(place.pyramids[0]))
    array = root[path]
    axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in multiscale.get("axes", "tczyx")]
    if len(axes) != array.ndim:
        raise InputError(f"the OME-Zarr store names {len(axes)} axes for {path}, which has {array.ndim}")
    by_type = {"time": "t", "channel": "c"}
    letters = containers.axes_of([by_type.get(axis.get("type", ""), axis["name"]) for axis in axes])
    steps = zip(letters, axes, *_transform(multiscale, len(axes)), strict=True)
    channels = place.fields.get("omero", {}).get("channels", ())
    if len(channels) != (array.shape[letters.index("C")] if "C" in letters else 1):
        channels = ()
    colors = [(channel.get("color") or "").lstrip("#") for channel in channels]
    is_first = multiscale == place.fields["multiscales"][0]

    def open_levels() -> list[Pixels]:
        levels = (root.get(level) for level in place.pyramids[0] if level != path)
        return [containers.stored_pixels(level, level.chunks) for level in levels if level is not None]

    return Image(
        (place.group or multiscale.get("name") or "image") if is_first else path,
        containers.stored_pixels(array, array.chunks),
        letters,
        spacing=calibration(
            {
                letter: (size, axis.get("unit"), origin)
                for letter, axis, size, origin in steps
                if letter in "TZYX" and (size != 1 or origin or "unit" in axis)
            }
        ),
        names=tuple(channel.get("label") or "" for channel in channels),
        colors=tuple(colors) if all(re.fullmatch("[0-9A-Fa-f]{6}", color) for color in colors) else (),
        nodata=missing_fill(array),
        resolutions=len(multiscale["datasets"]),
        open_levels=open_levels,
        copied="a label image" if "image-label" in place.fields else None,
    )
