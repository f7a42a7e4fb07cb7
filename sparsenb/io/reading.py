"""From a path to a `Source`: choosing the reader, and one line for whatever goes wrong."""

import fnmatch
import functools
import glob
import math
import posixpath
import threading
import uuid
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from sparsenb.errors import InputError
from sparsenb.geometry.axes import resolve_axes
from sparsenb.geometry.tiling import Window
from sparsenb.io import planes
from sparsenb.io.failures import explained
from sparsenb.io.location import Location, PathLike
from sparsenb.io.model import UNNAMED, Image, Source, distinct
from sparsenb.io.pixels import Array, Pixels, forget_chunks, read_in_parts
from sparsenb.io.registry import HEAD_BYTES, Match, Probe, all_formats
from sparsenb.io.remote.cache import fetched
from sparsenb.io.remote.threads import concurrently, stepping_aside
from sparsenb.io.unsupported import MISLEADING_SUFFIXES, why_unread
from sparsenb.io.zarr_reading import is_zarr
from sparsenb.support import allocation

MOST_SAMPLES = 2**44
_MOST_OPEN = 8


@contextmanager
def _blaming(location: Location) -> Iterator[None]:
    """Libraries raise every kind of exception for a damaged file."""
    with (
        location.watching(),
        explained(f"cannot read {location.name}", guess=", which may be truncated or damaged"),
    ):
        yield


def image_files(path: PathLike | Location) -> list[Location]:
    """The path itself, or the images that a folder holds or a pattern matches."""
    location = Location.of(path).as_input()
    with _blaming(location):
        if is_zarr(location) or location.is_file():
            return [location]
        exists = location.exists()
        if not exists and not glob.has_magic(location.path):
            raise InputError(f"{location.url} does not exist")
        matches = [location.at(path) for path in sorted(_matching(location))]
    visible = [match for match in matches if not match.name.startswith(".")]
    named_suffix = not exists and location.suffix and not glob.has_magic(location.suffix)
    suffixes = {suffix for format in all_formats() for suffix in format.suffixes}
    found = visible if named_suffix else [match for match in visible if match.suffix in suffixes]
    if not found:
        raise InputError(f"{location.name} {'holds' if exists else 'matches'} no image files")
    return found


def _matching(pattern: Location) -> list[str]:
    """All in a folder, or what a pattern matches. A folder that exists is no pattern, whatever its name."""
    fs, (folder, name) = pattern.fs, posixpath.split(pattern.path)
    if pattern.exists():
        return fs.ls(pattern.path, detail=False)
    if not pattern.is_local and not glob.has_magic(folder) and not fs.can_list(folder):
        raise InputError(f"{pattern.at(folder).url} is empty, or its server does not list it: name each file")
    if glob.has_magic(folder) and fs.isdir(folder):
        return [
            path for path in fs.ls(folder, detail=False) if fnmatch.fnmatch(posixpath.basename(path), name)
        ]
    return fs.glob(pattern.path)


def read_source(path: PathLike | Location) -> Source:
    """Read a file's metadata, and check that its pixels are there."""
    files = image_files(path)
    if files[0].is_local or len(files) == 1:
        source = planes.read(files, _read_file)
    else:
        concurrently(_fetch_ends, files)
        source = _with_pixels(planes.read(files, _read_file), read_in_parts)
    if not files[0].is_local:
        source = _with_pixels(source, _waiting_aside)
    for image in source.images:
        _check_size(source.name, image.pixels)
    return source


def _waiting_aside(pixels: Pixels) -> Pixels:
    return replace(pixels, read=stepping_aside()(pixels.read)) if pixels.has_small_chunks else pixels


def _fetch_ends(file: Location) -> None:
    """Files are read in turn, so their headers are fetched ahead."""
    with _blaming(file):
        if file.is_file():
            with file.open() as opened:
                opened.read(1)
                opened.seek(max(file.size() - 1, 0))
                opened.read(1)


def _with_pixels(source: Source, change: Callable[[Pixels], Pixels]) -> Source:
    def changed(image: Image) -> Image:
        return replace(
            image,
            pixels=change(image.pixels),
            mask=image.mask and change(image.mask),
            open_levels=lambda: list(map(change, image.open_levels())),
        )

    return replace(source, images=list(map(changed, source.images)))


def _read_file(location: Location) -> Source:
    with _blaming(location):
        source = _read_as_best_match(location)
    if not source.images:
        raise InputError(f"{location.name} holds no array of two or more dimensions")
    return _with_pixels(source, functools.partial(_guarded, location))


def _probe(location: Location) -> Probe:
    if is_zarr(location):
        return Probe(location, b"")
    with location.open() as file:
        head = file.read(HEAD_BYTES)
    if not head:
        raise InputError(f"{location.name} is empty")
    return Probe(location, head)


def _read_as_best_match(location: Location) -> Source:
    probe = _probe(location)
    if location.suffix in MISLEADING_SUFFIXES and (why := why_unread(probe)):
        raise InputError(why)
    is_known = False
    try:
        matches = {format: format.match(probe) for format in all_formats()}
        best = max(matches, key=matches.__getitem__)
        is_known = matches[best] > Match.SUFFIX
        source = replace(best.read(location), closes_files=best.closes_files)
        return source if location.is_local or not best.reads_together else _with_pixels(source, read_in_parts)
    except Exception as error:
        if not is_known and (why := why_unread(probe)):
            raise InputError(why) from None
        if not is_known and "not recognized as" in str(error):  # GDAL's words
            raise InputError(f"{location.name} is in a format that is not supported") from None
        raise


def _guarded(location: Location, pixels: Pixels) -> Pixels:
    def read(window: Window) -> Array:
        with _blaming(location):
            return pixels.read(window)

    return replace(pixels, read=read)


def _check_size(name: str, pixels: Pixels) -> None:
    if not 0 < math.prod(pixels.shape) <= MOST_SAMPLES:
        raise InputError(f"{name} claims a size of {pixels.shape}, which is not between 1 and 2^44 samples")
    if not pixels.has_small_chunks and pixels.chunk_bytes > allocation.memory_limit():
        raise InputError(
            f"{name} claims a size of {pixels.shape} in pieces of {pixels.chunk_bytes / 1e9:,.0f} GB, "
            "which must be decoded whole and do not fit in memory"
        )


def with_axes(image: Image, axes: str | None = None) -> Image:
    """The image with a letter for every axis. `axes` counts only where the file leaves one unnamed."""
    if UNNAMED not in image.axes:
        return image
    if axes is not None:
        axes = distinct(resolve_axes(image.shape, axes))
        if "S" in image.axes and axes[image.axes.index("S")] != "S":
            image = replace(image, rgb=False, alpha=None)
        return replace(image, axes=axes)
    open_sides = [size for letter, size in zip(image.axes, image.shape, strict=True) if letter == UNNAMED]
    if set(image.axes) <= {UNNAMED, "Y", "X"} and len(image.shape) <= 3:
        return replace(image, axes=resolve_axes(image.shape))
    if "X" not in image.axes or sum(size > 1 for size in open_sides) > 1:
        raise InputError(
            f"the file does not say what the axes of shape {image.shape} are: give axes, such as --axes TZYX"
        )
    spare = [letter for letter in "ZTNOPQRUVW" if letter not in image.axes]
    stack = spare.pop(0)
    letters = [
        a if a != UNNAMED else stack if n > 1 else spare.pop()
        for a, n in zip(image.axes, image.shape, strict=True)
    ]
    return replace(image, axes="".join(letters))


@dataclass(frozen=True)
class Reference:
    """A source as tasks carry it: by its path. Each process opens it once."""

    path: str
    origin: str = field(repr=False)  # as in a `Location`
    fingerprint: str

    @classmethod
    def to(cls, path: "PathLike | Location | Reference") -> "Reference":
        """To the source as it is now. An earlier reference serves if its files have not changed."""
        if isinstance(path, Reference):
            return path if path._is_current() else cls.to(path._location())
        location = Location.of(path)
        return cls.of(location, read_source(location))

    @classmethod
    def of(cls, location: Location, source: Source) -> "Reference":
        """To a source that has just been read."""
        # What a worker fetched for an earlier run may be stale, and not every server can tell.
        reference = cls(
            location.path, location.origin, _fingerprint(source) if location.is_local else uuid.uuid4().hex
        )
        with _opening:
            _remember(reference, source)
        return reference

    def _location(self) -> Location:
        return Location.of(self.origin or self.path).at(self.path)

    def _is_current(self) -> bool:
        with _opening:
            source = _open_sources.get(self)
        return source is not None and _fingerprint(source) == self.fingerprint

    def open(self) -> Source:
        with _opening:
            return _remember(self, _open_sources.get(self) or read_source(self._location()))


def _fingerprint(source: Source) -> str:
    with _blaming(source.files[0]):
        return source.fingerprint()


_opening = threading.Lock()
_open_sources = weakref.WeakValueDictionary[Reference, Source]()  # for as long as anyone holds them
_recent_sources: dict[Reference, Source] = {}


def _remember(reference: Reference, source: Source) -> Source:
    _recent_sources.pop(reference, None)
    _recent_sources[reference] = _open_sources[reference] = source
    if len(_recent_sources) > _MOST_OPEN:
        del _recent_sources[next(iter(_recent_sources))]
    return source


def is_reading_urls() -> bool:
    with _opening:
        return any(reference.origin for reference in _recent_sources)


def forget_sources() -> None:
    """Close what this process holds open, and free what it has decoded."""
    with _opening:
        _open_sources.clear()
        _recent_sources.clear()
    forget_chunks()
    fetched.clear()
