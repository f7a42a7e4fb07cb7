"""Opening a raster, with the files beside it that belong to it."""

import functools
import os
import posixpath
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from sparsenb.io.formats.gdal.library import environment
from sparsenb.io.location import Location

if TYPE_CHECKING:
    from rasterio import DatasetReader

# TIFF, PNG, JPEG and JPEG 2000, which hold all their pixels themselves.
_SELF_CONTAINED = (b"II", b"MM", b"\x89PNG", b"\xff\xd8", b"\0\0\0\x0cjP", b"\xffO\xffQ")
# For the URLs that a VRT names, which GDAL fetches itself.
_RETRIES = {"GDAL_HTTP_MAX_RETRY": "5", "GDAL_HTTP_RETRY_DELAY": "0.5"}

# Each opener adds to GDAL's table of file systems, which every opening reads and nothing in GDAL guards.
_opening = threading.RLock()


def sidecars(location: Location) -> list[Location]:
    """Those that may georeference or mask a file. At a URL, each spelling costs a request."""
    stem, suffix = posixpath.splitext(location.name)
    kind = suffix[1:].lower()
    world_files = (f".{kind[:1]}{kind[-1:]}w", f".{kind}w", ".wld")
    endings = {
        stem: (*world_files, ".tab", ".aux", ".rpb", "_rpc.txt"),
        location.name: (".aux.xml", ".aux", ".msk"),
    }
    names = set()
    for start, end in ((start, end) for start, some in endings.items() for end in some):
        names.add(start + end)
        if location.is_local or suffix.isupper() or "rp" in end:
            names.add(start + end.upper())
        if location.is_local:
            names |= {(start + end).lower(), (start + end).upper()}
    return location.offered_beside(sorted(names))


def has_sidecar(location: Location) -> bool:
    """Listing a large folder would be slow."""
    return bool(sidecars(location))


def located(location: Location, name: str) -> Location | None:
    """A file that GDAL lists for a raster at a URL, unless it lies elsewhere."""
    from sparsenb.io.formats.gdal.opener import Opener

    is_ours = name.startswith("/vsiriopener")
    return Opener(location, Location.is_offered).located(name.split("/", 2)[2]) if is_ours else None


@contextmanager
def opened(location: Location, name: str, **options: str) -> Iterator["DatasetReader"]:
    """`name` is the file's path, or GDAL's name for a part of it.

    Datasets are not thread-safe, so every read opens its own. That also frees GDAL's cache.
    """
    options |= {key: value for key, value in _RETRIES.items() if key not in os.environ}
    if location.is_local:
        with environment(**options) as rasterio:
            with _opening:
                dataset = rasterio.open(name)
            with dataset:
                yield dataset
        return

    # GDAL's own threads cannot use an opener.
    options = {"GDAL_DISABLE_READDIR_ON_OPEN": "YES", "GDAL_NUM_THREADS": "1"} | options
    with environment(**options) as rasterio, ExitStack() as turn, ExitStack() as datasets:
        from sparsenb.io.formats.gdal.opener import Opener

        with location.open() as file:
            is_self_contained = file.read(8).startswith(_SELF_CONTAINED)
        beside = functools.cache(lambda: sidecars(location))  # most reads of pixels never ask
        opener = Opener(
            location, (lambda file: file in beside()) if is_self_contained else Location.is_offered
        )
        turn.enter_context(_opening)
        dataset = datasets.enter_context(rasterio.open(opener.name, opener=opener))
        if name != location.path:
            dataset = datasets.enter_context(rasterio.open(name.replace(location.path, dataset.name)))
        if is_self_contained:  # others open more files as they are read
            turn.close()
        try:
            yield dataset
        finally:
            turn.enter_context(_opening)
