"""Telling the kinds of TIFF apart, and reading the plain ones."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from tifffile import TiffFile, TiffPageSeries

from sparsenb.errors import InputError
from sparsenb.io.acquisition import as_acquired
from sparsenb.io.formats.tiff import imagej, instruments, ome
from sparsenb.io.formats.tiff.pixels import check_directories, check_pages, file_of, opened
from sparsenb.io.formats.tiff.series import PROPERTIES, image_of
from sparsenb.io.location import Location
from sparsenb.io.logs import logged_by
from sparsenb.io.model import PREVIEW, UNNAMED, Source
from sparsenb.io.pixels import stacked
from sparsenb.io.writer import RECORD_KEY

_GEO_TAGS = (33550, 33922, 34264, 34735, 42112, 50844)
_UNREMARKABLE = {
    *("uniform", "multipage", "shaped", "imagej", "ome", "gdal", "bigtiff", "tiled", "volumetric"),
    *("contiguous", "final", "memmappable", "subsampled", "jfif", "appendable", "virtual", "mmstack"),
}
_PLAIN = ("generic", "uniform")
_DAMAGE = re.compile("corrupt|invalid (page )?offset|failed to reshape|TiffTag 270 .*invalid")


def is_georeferenced(location: Location, has_sidecar: Callable[[Location], bool]) -> bool:
    """Whether it has tags, a mask or a file beside it that only GDAL can carry over."""
    with logged_by("tifffile"), ExitStack() as stack:
        tiff = opened(location, stack)
        if tiff.is_ome or not tiff.pages:
            return False
        check_pages([tiff.pages.first], location)  # GDAL would notice only once it reads that far
        if any(code in tiff.pages.first.tags for code in _GEO_TAGS) or any(
            page.keyframe and page.keyframe.is_mask for page in tiff.pages[1:2]
        ):
            return True
        return not tiff.is_imagej and has_sidecar(location) and tiff.series[0].axes in ("YX", "YXS", "SYX")


def read(location: Location) -> Source:
    with logged_by("tifffile") as messages, ExitStack() as stack:
        tiff = opened(location, stack)
        if not tiff.pages:
            raise InputError(f"{location.name} is truncated or damaged: it has no image")
        # In these, offsets wrap around past 4 GB, and tifffile mends them.
        if not (tiff.is_lsm or tiff.is_ndpi or (tiff.is_scanimage and not tiff.is_bigtiff)):
            check_directories(tiff, location)
        vendors = {f"{flag.upper()} metadata": None for flag in sorted(tiff.flags - _UNREMARKABLE)}
        source = _source(location, tiff, stack)
        if damage := next(filter(_DAMAGE.search, messages), None):
            raise InputError(f"{location.name} is truncated or damaged: {re.sub('<.*?> ', '', damage)}")
        return replace(source, extras=vendors | source.extras)


def read_companion(location: Location) -> Source:
    return read(ome.first_file(location))


def _source(location: Location, tiff: TiffFile, stack: ExitStack) -> Source:
    if not tiff.is_ome:
        return _as_other(location, tiff)
    # tifffile's own description is added when an array is saved, so it is newer than the OME one.
    source = None if tiff.is_shaped else ome.read(location, tiff, stack)
    return source or _as_other(location, opened(location, stack, is_ome=False))


def _as_other(location: Location, tiff: TiffFile) -> Source:
    kind = tiff.series[0].kind
    if kind in _PLAIN and tiff.is_imagej:
        raise InputError(f"{location.name} is truncated or damaged: it lacks planes that ImageJ announces")
    all_series = [part for series in tiff.series for part in _without_false_levels(series)]
    images = [image_of(series, location, number) for number, series in enumerate(all_series)]
    if not all(series.keyframe.is_reduced for series in all_series):
        images = [
            replace(image, copied=image.copied or PREVIEW) if series.keyframe.is_reduced else image
            for image, series in zip(images, all_series, strict=True)
        ]
    in_several = (series for series in all_series if series.is_multifile)
    homes = {file_of(page, location) for series in in_several for page in series.pages if page}
    source = Source("TIFF", sorted(homes | {location}, key=lambda file: file.path), images)
    if kind == "imagej":
        source = imagej.described(source, tiff)
    elif kind == "shaped":
        source = _shaped(replace(source, own_output="tiff"), tiff)
    elif kind in _PLAIN:
        source = replace(source, own_output="tiff")
    else:
        source = instruments.described(source, tiff)
    return replace(source, images=list(map(as_acquired, source.images)))


def _without_false_levels(series: TiffPageSeries) -> list[TiffPageSeries]:
    """tifffile takes any page of half the size for part of a pyramid, even an image of its own."""
    keys = [level.keyframe for level in series.levels[1:]]
    if series.kind not in _PLAIN or all(key.is_reduced or key.is_subifd or key.is_tiled for key in keys):
        return [series]
    levels, series.levels = series.levels, [series]
    return levels


def _shaped(source: Source, tiff: TiffFile) -> Source:
    """tifffile's own kind, with a JSON description of each series."""
    members, descriptions = source.images, list(tiff.shaped_metadata or ())
    first = members[0]
    are_bare = descriptions == [{"shape": list(first.shape)}] * len(members)
    are_alike = all(member.dtype == first.dtype for member in members)
    if len(members) > 1 and are_bare and are_alike and first.axes in ("YX", "YXS"):
        # Planes that were appended one by one.
        pixels = stacked((len(members),), first.pixels, lambda number: members[number].pixels)
        return replace(source, images=[replace(first, pixels=pixels, axes=UNNAMED + first.axes)])
    images, record = [], None
    for image, fields in zip(members, descriptions, strict=True):
        record = record or fields.get(RECORD_KEY)
        rest = {key: value for key, value in fields.items() if key not in ("shape", "axes", RECORD_KEY)}
        images.append(replace(image, extras=image.extras | ({PROPERTIES: rest} if rest else {})))
    return replace(source, images=images, record=record)
