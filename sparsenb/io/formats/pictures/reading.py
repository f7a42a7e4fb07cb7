"""PNG and JPEG. Pillow reads the metadata, and imagecodecs the pixels, since it keeps 16-bit colour."""

import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from io import BytesIO
from typing import IO

import imagecodecs
import numpy as np
from numpy.typing import DTypeLike
from PIL import ExifTags
from PIL.Image import Exif
from PIL.ImageFile import ImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from sparsenb.errors import InputError
from sparsenb.io.display import COLOR_TABLE, ORIENTATION, is_ramp, ramp_color
from sparsenb.io.location import Location
from sparsenb.io.logs import ignoring
from sparsenb.io.model import PALETTE, Image, Source
from sparsenb.io.pixels import Array, chunked
from sparsenb.io.units import calibration
from sparsenb.io.writer import RECORD_KEY
from sparsenb.support.array_types import Shape

Chunk = tuple[bytes, bytes]  # its kind and its data

# Names in `Image.extras`.
TEXT = "PNG text"
COLOR_SPACE = "PNG gamma and colour profile"
EXIF = "EXIF data"

HEADER_END = 33  # the signature and the IHDR chunk
BIT_DEPTH, COLOR_TYPE = 24, 25
_PNG_SAMPLES = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
_COLOR_SPACE_CHUNKS = (b"gAMA", b"cHRM", b"sRGB", b"iCCP", b"cICP")
_LARGEST_RATIO = 1100  # deflate cannot shrink data further


def read_png(location: Location) -> Source:
    with location.open() as file:
        header = file.read(HEADER_END)
        others = _other_chunks(file, location)
    # Pillow looks only before the pixels, and text may follow them.
    outline = header + b"".join(others) + struct.pack(">I4s", 0, b"IDAT")
    picture = PngImageFile(BytesIO(outline))
    if picture.is_animated:
        raise InputError(f"{location.name} is an animated PNG: save its frames as a stack or a folder")
    samples, bits = _PNG_SAMPLES[header[COLOR_TYPE]], header[BIT_DEPTH]
    if picture.width * picture.height * samples * bits // 8 > _LARGEST_RATIO * location.size():
        raise InputError(
            f"{location.name} is truncated, or its header is wrong: it claims a size of {picture.size}"
        )
    decode = _by_pillow(PngImageFile) if picture.mode == "P" or bits < 8 else imagecodecs.png_decode
    image = _image(location, picture, samples, np.uint16 if bits == 16 else np.uint8, decode)

    text = {key: value for key, value in picture.info.items() if isinstance(value, str)}
    record = text.pop(RECORD_KEY, None)
    color_space = [(chunk[4:8], chunk[8:-4]) for chunk in others if chunk[4:8] in _COLOR_SPACE_CHUNKS]
    extras = image.extras | {
        name: value for name, value in ((TEXT, text), (COLOR_SPACE, color_space)) if value
    }
    transparent = picture.info.get("transparency")
    is_nodata = isinstance(transparent, int) and bits >= 8
    if transparent is not None and not is_nodata:
        extras["transparent colours"] = None
    image = replace(
        image,
        alpha=samples - 1 if samples in (2, 4) else None,
        nodata=transparent if is_nodata else None,
        copied="a black-and-white image" if picture.mode == "1" else None,
        extras=extras,
    )
    if picture.mode == "P":
        table = next(chunk[8:-4] for chunk in others if chunk[4:8] == b"PLTE")
        image = _with_table(image, np.frombuffer(table, np.uint8).reshape(-1, 3).T)
    return Source("PNG", [location], [image], record=record, own_output="png")


def _other_chunks(file: IO[bytes], location: Location) -> list[bytes]:
    """All after the header but those of pixels, each with its length, kind and checksum."""
    chunks: list[bytes] = []
    end = location.size()
    while len(start := file.read(8)) == 8:
        size, kind = struct.unpack(">I4s", start)
        if kind == b"IEND":
            return chunks
        if file.tell() + size > end:
            break
        if kind in (b"IDAT", b"fdAT", b"fcTL"):
            file.seek(size + 4, 1)
        else:
            chunks.append(start + file.read(size + 4))
    raise InputError(f"{location.name} is truncated")


def _with_table(image: Image, table: Array) -> Image:
    """Values are intensities under a smooth table. Under a table of one colour's shades, its entries are."""
    if is_ramp(table):
        return replace(image, colors=(ramp_color(table),), extras=image.extras | {COLOR_TABLE: table})
    shades = table.max(axis=0)
    is_lit = table.any(axis=1)
    if (table[is_lit] != shades).any() or image.nodata is not None:
        return replace(image, copied=PALETTE)
    indices = image.pixels
    pixels = replace(indices, read=lambda window: shades.take(indices.read(window), mode="clip"))
    if is_lit.all():
        return replace(image, pixels=pixels)
    return _with_table(replace(image, pixels=pixels), np.outer(is_lit, np.arange(256)).astype(np.uint8))


def read_jpeg(location: Location) -> Source:
    with location.open() as file:
        picture = JpegImageFile(file)
    if picture.mode not in ("L", "RGB"):
        raise InputError(f"{location.name} is a {picture.mode} JPEG: convert it to grey or RGB")
    decode = _by_pillow(JpegImageFile)  # unlike imagecodecs, it refuses a truncated JPEG
    image = _image(location, picture, len(picture.mode), np.uint8, decode)
    profile = {"colour profile": None} if picture.info.get("icc_profile") else {}
    return Source("JPEG", [location], [replace(image, extras=image.extras | profile)])


def _by_pillow(kind: Callable[[IO[bytes]], ImageFile]) -> Callable[[bytes], Array]:
    return lambda data: np.asarray(kind(BytesIO(data)))


def _orientation(data: bytes) -> int | None:
    """Damaged EXIF data is no reason to refuse the pixels."""
    exif = Exif()
    with suppress(SyntaxError, struct.error), ignoring(UserWarning):
        exif.load(data)
        return exif.get(ExifTags.Base.Orientation)
    return None


def _image(
    location: Location, picture: ImageFile, samples: int, dtype: DTypeLike, decode: Callable[[bytes], Array]
) -> Image:
    stored = (picture.height, picture.width, samples)

    def decode_all(_: Shape) -> Array:
        return decode(location.read_bytes()).reshape(*stored[:2], -1)[..., :samples]

    extras: dict[str, object] = {}
    if data := picture.info.get("exif"):
        extras[EXIF] = data.removeprefix(b"Exif\0\0")
        if (orientation := _orientation(data)) in range(2, 9):
            extras[ORIENTATION] = orientation
    dots = zip("XY", picture.info.get("dpi", ()), strict=False)
    return Image(
        "image",
        chunked(stored, dtype, stored, decode_all).reshape(stored if samples > 1 else stored[:2]),
        "YXS" if samples > 1 else "YX",
        spacing=calibration({letter: (1 / count, "inch") for letter, count in dots if count}),
        rgb=samples >= 3,
        extras=extras,
    )
