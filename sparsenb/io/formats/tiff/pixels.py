"""Windows of a TIFF series.

tifffile parses and decodes. Its Zarr view is not used, since that needs zarr and loads whole strips even
where they are not compressed.
"""

import functools
import math
from operator import add
from typing import Any

import numpy as np

from sparsenb.errors import InputError
from sparsenb.io.location import Location
from sparsenb.io.pixels import Array, Pixels, Shape, check_length, chunked, raw, stacked


def file_of(page: Any, location: Location) -> Location:
    """The pages of an OME-TIFF may lie in other files than the one that was opened."""
    return location.at(page.parent.filehandle.path) if location.is_local else location


def series_pixels(series: Any, location: Location) -> Pixels:
    key = series.keyframe
    stored = np.dtype(key.parent.byteorder + series.dtype.char)
    if series.dataoffset is not None:
        home = file_of(key, location)
        check_length(home, series.dataoffset + math.prod(series.shape) * stored.itemsize)
        return raw(home, series.dataoffset, tuple(series.shape), stored)

    pages = list(series.pages)
    if absent := sum(page is None for page in pages):
        raise InputError(f"{location.name} lacks {absent} of its {len(pages)} planes: is a file missing?")
    check_pages(pages, location)

    @functools.lru_cache(maxsize=4)
    def page_pixels(number: int) -> Pixels:
        return _page_pixels(pages[number], file_of(pages[number], location))

    long_sides = [size for size in series.shape if size != 1]
    counts = tuple(long_sides[: len(long_sides) - sum(size != 1 for size in key.shaped)])
    if math.prod(counts) != len(pages):
        raise InputError(f"{location.name} is truncated: it has {len(pages)} of {math.prod(counts)} pages")
    return stacked(counts, page_pixels(0), page_pixels).reshape(tuple(series.shape))


def _layout(key: Any) -> tuple[Shape, Shape]:
    """The shape of a strip or tile and their counts, along (samples, depth, Y, X, samples)."""
    depth, length, width = (
        (key.tiledepth, key.tilelength, key.tilewidth)
        if key.is_tiled
        else (1, min(key.rowsperstrip, key.imagelength), key.imagewidth)
    )
    segment = (1, depth, length, width, key.shaped[-1])
    return segment, tuple(-(-size // step) for size, step in zip(key.shaped, segment, strict=True))


def check_pages(pages: list[Any], location: Location) -> None:
    """Refuse pages whose pixels are not all in their files."""
    ends: dict[Location, int] = {}
    for page in pages:
        key, file = page.keyframe, file_of(page, location)
        if len(page.dataoffsets) < math.prod(_layout(key)[1]):
            raise InputError(
                f"{file.name} has a wrong header: too few strips or tiles for a size of {key.shape}"
            )
        end = (
            page.dataoffsets[0] + key.nbytes
            if key.is_final
            else max(map(add, page.dataoffsets, page.databytecounts))
        )
        ends[file] = max(end, ends.get(file, 0))
    for file, end in ends.items():
        check_length(file, end)


def _page_pixels(page: Any, location: Location) -> Pixels:
    key = page.keyframe
    offsets, lengths = page.dataoffsets, page.databytecounts
    if key.is_final and offsets[-1] + lengths[-1] - offsets[0] == key.nbytes:
        return raw(location, offsets[0], key.shaped, key.parent.byteorder + key.dtype.char)

    segment, grid = _layout(key)
    # Thin strips are decoded in runs, since each visit to the file has a cost.
    run = 1 if key.is_tiled else max(1, 2**18 // (math.prod(segment) * key.dtype.itemsize))
    decode = key.decode

    def decode_run(index: Shape) -> Array:
        first = int(np.ravel_multi_index((*index[:2], index[2] * run, *index[3:]), grid))
        parts = []
        with location.open() as file:
            for number in range(first, first + min(run, grid[2] - index[2] * run)):
                file.seek(offsets[number])
                data = file.read(lengths[number]) if offsets[number] and lengths[number] else None
                values, _, shape = decode(data, number, jpegtables=page.jpegtables, jpegheader=key.jpegheader)
                parts.append(np.full(shape, key.nodata, key.dtype) if values is None else values)
        return (parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1))[np.newaxis]

    return chunked(key.shaped, key.dtype, (*segment[:2], segment[2] * run, *segment[3:]), decode_run)
