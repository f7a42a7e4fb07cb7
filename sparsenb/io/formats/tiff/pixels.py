"""Windows of a TIFF series.

tifffile parses and decodes. Its Zarr view is not used, since that needs zarr and loads whole strips even
where they are not compressed.
"""

import functools
import math
from contextlib import ExitStack
from operator import add
from typing import Any

import numpy as np
from tifffile import TiffFile, TiffFrame, TiffPage, TiffPageSeries

from sparsenb.errors import InputError
from sparsenb.io.location import Location
from sparsenb.io.pixels import Array, Pixels, check_length, chunked, in_memory, raw, stacked
from sparsenb.support.array_types import Mask, Shape

MOST_PLANES = 10**7

Page = TiffPage | TiffFrame


def opened(file: Location, stack: ExitStack, **options: Any) -> TiffFile:
    handle = file.path if file.is_local else stack.enter_context(file.open())
    return stack.enter_context(TiffFile(handle, name=file.name, **options))


def file_of(page: Page, location: Location) -> Location:
    """The pages of a series may lie in other files than the one that was opened."""
    if not location.is_local:
        return location
    path = page.parent.filehandle.path
    return location if path == location.path or path == location.real_path else location.at(path)


def check_directories(tiff: TiffFile, location: Location) -> None:
    """Refuse a file whose list of pages breaks off, or runs into the zeros of an unfinished copy.

    That of a file which was closed after an early stop ends properly.
    """

    def is_zero(position: int, size: int) -> bool:
        tiff.filehandle.seek(position)
        return tiff.filehandle.read(size) == bytes(size)

    layout = tiff.tiff
    if tiff.is_mmstack:  # its index stays good when the program is killed
        last_page = int((tiff.micromanager_metadata or {})["IndexMap"][:, -1].max())
        is_whole = not is_zero(last_page, layout.tagnosize)
    else:
        ends_properly = is_zero(tiff.pages.next_page_offset or 0, layout.offsetsize)
        is_whole = ends_properly and not is_zero(tiff.pages.get(-1).offset, layout.tagnosize)
    if not is_whole:
        raise InputError(f"{location.name} is truncated or damaged: its list of planes breaks off")


def _page_counts(series: TiffPageSeries) -> Shape:
    """The series' shape, with 1 for the axes that lie within a page."""
    long_axes = [axis for axis, size in enumerate(series.shape) if size != 1]
    across_pages = long_axes[: len(long_axes) - sum(size != 1 for size in series.keyframe.shaped)]
    return tuple(size if axis in across_pages else 1 for axis, size in enumerate(series.shape))


def _is_one_block(series: TiffPageSeries) -> bool:
    return series.dataoffset is not None and (
        series.is_truncated or len(series) >= math.prod(_page_counts(series))
    )


def _pages(series: TiffPageSeries) -> list[Page | None]:
    """One for each plane that the series announces."""
    pages, count = list(series.pages), math.prod(_page_counts(series))
    if len(pages) > count or count > MOST_PLANES:
        name = series.keyframe.parent.filename
        raise InputError(f"{name} has a wrong header: it announces {count:,} planes and holds {len(pages):,}")
    return pages + [None] * (count - len(pages))


def absent_planes(series: TiffPageSeries) -> Mask:
    if _is_one_block(series):
        return np.zeros((1,) * len(series.shape), bool)
    return np.reshape([page is None for page in _pages(series)], _page_counts(series))


def series_pixels(series: TiffPageSeries, location: Location) -> Pixels:
    """Absent planes are zero."""
    key, shape = series.keyframe, tuple(series.shape)
    if key.dtype is None:
        raise InputError(
            f"{location.name} has a kind of {key.bitspersample}-bit samples that is not supported"
        )
    stored = np.dtype(key.parent.byteorder + series.dtype.char)
    if _is_one_block(series):
        home, offset = file_of(key, location), series.dataoffset or 0
        check_length(home, offset + math.prod(shape) * stored.itemsize)
        return raw(home, offset, shape, stored)

    pages = _pages(series)
    saved = [page for page in pages if page is not None]
    check_pages(saved, location)
    first = _page_pixels(saved[0], file_of(saved[0], location))

    @functools.lru_cache(maxsize=4)
    def page_pixels(number: int) -> Pixels:
        if (page := pages[number]) is None:
            return in_memory(np.broadcast_to(np.zeros((), first.dtype), first.shape))
        return _page_pixels(page, file_of(page, location))

    return stacked(_page_counts(series), first, page_pixels).reshape(shape)


def _layout(key: TiffPage) -> tuple[Shape, Shape]:
    """The shape of a strip or tile and their counts, along (samples, depth, Y, X, samples)."""
    depth, length, width = (
        (key.tiledepth, key.tilelength, key.tilewidth)
        if key.is_tiled
        else (1, min(key.rowsperstrip, key.imagelength), key.imagewidth)
    )
    segment = (1, depth, length, width, key.shaped[-1])
    return segment, tuple(-(-size // step) for size, step in zip(key.shaped, segment, strict=True))


def check_pages(pages: list[Page], location: Location) -> None:
    """Refuse pages whose pixels are not all in their files."""
    ends: dict[Location, int] = {}
    for page in pages:
        key, file = page.keyframe or page.aspage(), file_of(page, location)
        if not page.offset and not any(page.dataoffsets):  # as tifffile marks a page past the end of its file
            raise InputError(f"{file.name} is truncated")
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


def _page_pixels(page: Page, location: Location) -> Pixels:
    key = page.keyframe or page.aspage()
    dtype = np.dtype(key.dtype)
    offsets, lengths = page.dataoffsets, page.databytecounts
    if key.is_final and offsets[-1] + lengths[-1] - offsets[0] == key.nbytes:
        return raw(location, offsets[0], key.shaped, key.parent.byteorder + dtype.char)

    segment, grid = _layout(key)
    # Thin strips are decoded in runs, since each visit to the file has a cost.
    run = 1 if key.is_tiled else max(1, 2**18 // (math.prod(segment) * dtype.itemsize))
    decode = key.decode

    def decode_run(index: Shape) -> Array:
        first = int(np.ravel_multi_index((*index[:2], index[2] * run, *index[3:]), grid))
        parts = []
        with location.open() as file:
            for number in range(first, first + min(run, grid[2] - index[2] * run)):
                file.seek(offsets[number])
                data = file.read(lengths[number]) if offsets[number] and lengths[number] else None
                values, _, shape = decode(data, number, jpegtables=page.jpegtables, jpegheader=key.jpegheader)
                parts.append(np.full(shape, key.nodata, dtype) if values is None else values)
        return (parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1))[np.newaxis]

    return chunked(key.shaped, dtype, (*segment[:2], segment[2] * run, *segment[3:]), decode_run)
