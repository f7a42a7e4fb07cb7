"""From a path to a `Source`: choosing the reader, and one line for whatever goes wrong."""

import fnmatch
import glob
import math
import posixpath
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import psutil

from sparsenb.errors import InputError, SparsenbError
from sparsenb.geometry.axes import resolve_axes
from sparsenb.geometry.tiling import Window
from sparsenb.io import planes, zarr_store
from sparsenb.io.location import Location, PathLike, absolute
from sparsenb.io.model import UNNAMED, Image, Source, distinct
from sparsenb.io.pixels import Array, Pixels, forget_chunks
from sparsenb.io.registry import HEAD_BYTES, Match, Probe, all_formats
from sparsenb.io.unsupported import MISLEADING_SUFFIXES, why_unread

MOST_SAMPLES = 2**44
_MOST_OPEN = 8


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    """Libraries raise every kind of exception for a damaged file."""
    try:
        yield
    except (SparsenbError, MemoryError):
        raise
    except Exception as error:
        cause = error.__cause__ or error
        detail = getattr(cause, "strerror", None) or str(cause).partition("\n")[0] or type(cause).__name__
        hint = "" if isinstance(cause, OSError) and cause.errno else ", which may be truncated or damaged"
        raise InputError(f"cannot read {name}{hint}: {detail}") from error


def image_files(path: PathLike) -> list[Location]:
    """The path itself, or the images that a folder holds or a pattern matches."""
    location = Location.of(path)
    with _blaming(location.name):
        fs, exists = location.fs, location.exists()
        if zarr_store.is_zarr(location) or fs.isfile(location.path):
            return [location]
        if not exists and not glob.has_magic(location.path):
            raise InputError(f"{location.path if location.is_local else location.name} does not exist")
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
    if glob.has_magic(folder) and fs.isdir(folder):
        return [
            path for path in fs.ls(folder, detail=False) if fnmatch.fnmatch(posixpath.basename(path), name)
        ]
    return fs.glob(pattern.path)


def read_source(path: PathLike) -> Source:
    """Read a file's metadata, and check that its pixels are there."""
    files = image_files(path)
    source = planes.read(files, _read_file)
    for image in source.images:
        _check_size(source.name, image.pixels)
    return source


def _read_file(location: Location) -> Source:
    with _blaming(location.name):
        source = _read_as_best_match(location)
    if not source.images:
        raise InputError(f"{location.name} holds no array of two or more dimensions")
    images = [
        replace(
            image,
            pixels=_guarded(location.name, image.pixels),
            mask=image.mask and _guarded(location.name, image.mask),
        )
        for image in source.images
    ]
    return replace(source, images=images)


def _probe(location: Location) -> Probe:
    if zarr_store.is_zarr(location):
        return Probe(location, b"")
    with location.open() as file:
        head = file.read(HEAD_BYTES)
    if not head:
        raise InputError(f"{location.name} is empty")
    return Probe(location, head)


def _read_as_best_match(location: Location) -> Source:
    probe = _probe(location)
    if location.suffix in MISLEADING_SUFFIXES:
        raise InputError(why_unread(probe))
    is_known = False
    try:
        matches = {format: format.match(probe) for format in all_formats()}
        best = max(matches, key=matches.__getitem__)
        is_known = matches[best] > Match.SUFFIX
        return best.read(location)
    except Exception as error:
        if not is_known and (why := why_unread(probe)):
            raise InputError(why) from None
        if not is_known and "not recognized as" in str(error):  # GDAL's words
            raise InputError(f"{location.name} is in a format that is not supported") from None
        raise


def _guarded(name: str, pixels: Pixels) -> Pixels:
    def read(window: Window) -> Array:
        with _blaming(name):
            return pixels.read(window)

    return replace(pixels, read=read)


def _check_size(name: str, pixels: Pixels) -> None:
    if not 0 < math.prod(pixels.shape) <= MOST_SAMPLES:
        raise InputError(f"{name} claims a size of {pixels.shape}, which is not between 1 and 2^44 samples")
    chunk_bytes = math.prod(map(min, pixels.chunks, pixels.shape)) * pixels.dtype.itemsize
    if chunk_bytes > psutil.virtual_memory().total:
        raise InputError(
            f"{name} claims a size of {pixels.shape} in pieces of {chunk_bytes / 1e9:,.0f} GB, "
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
    fingerprint: str

    @classmethod
    def to(cls, path: PathLike) -> "Reference":
        source = read_source(path)
        with _blaming(source.name):
            reference = cls(absolute(path), source.fingerprint())
        with _opening:
            _remember(reference, source)
        return reference

    def open(self) -> Source:
        with _opening:
            return _remember(self, _open_sources.get(self) or read_source(self.path))


_opening = threading.Lock()
_open_sources: dict[Reference, Source] = {}


def _remember(reference: Reference, source: Source) -> Source:
    _open_sources.pop(reference, None)
    _open_sources[reference] = source
    if len(_open_sources) > _MOST_OPEN:
        del _open_sources[next(iter(_open_sources))]
    return source


def forget_sources() -> None:
    """Close what this process holds open, and free what it has decoded."""
    with _opening:
        _open_sources.clear()
    forget_chunks()
