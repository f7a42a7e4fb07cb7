"""PNG and JPEG. Pillow reads the metadata, and imagecodecs the pixels, since it keeps 16-bit colour."""

import struct
from collections.abc import Callable
from io import BytesIO
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from PIL import ExifTags, ImageDraw, JpegImagePlugin, PngImagePlugin
from PIL.Image import fromarray

from sparsenb.errors import InputError
from sparsenb.io.location import Location
from sparsenb.io.model import PALETTE, Feature, Image, Source
from sparsenb.io.pixels import Array, Shape, chunked
from sparsenb.io.units import calibration, size_in
from sparsenb.io.writer import RECORD_KEY, Pyramid, Writer

_TEXT = "PNG text"
_HEADER_END = 33  # the signature and the IHDR chunk
_BIT_DEPTH, _COLOR_TYPE = 24, 25
_PNG_SAMPLES = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
_LARGEST_RATIO = 1100  # deflate cannot shrink data further


def read_png(location: Location) -> Source:
    with location.open() as file:
        header = file.read(_HEADER_END)
        file.seek(0)
        picture = PngImagePlugin.PngImageFile(file)
    if picture.is_animated:
        raise InputError(f"{location.name} is an animated PNG: save its frames as a stack or a folder")
    is_indexed = picture.mode == "P" or header[_BIT_DEPTH] < 8
    samples = _PNG_SAMPLES[header[_COLOR_TYPE]]
    if picture.width * picture.height * samples * header[_BIT_DEPTH] // 8 > _LARGEST_RATIO * location.size():
        raise InputError(
            f"{location.name} is truncated, or its header is wrong: it claims a size of {picture.size}"
        )
    text = {key: value for key, value in picture.info.items() if isinstance(value, str)}
    record = text.pop(RECORD_KEY, None)
    transparent = picture.info.get("transparency")
    image = _image(
        location,
        picture,
        samples,
        np.uint16 if header[_BIT_DEPTH] == 16 else np.uint8,
        _by_pillow(PngImagePlugin.PngImageFile) if is_indexed else imagecodecs.png_decode,
        copied=PALETTE if is_indexed else None,
        alpha=samples - 1 if samples in (2, 4) else None,
        nodata=transparent if samples == 1 and not is_indexed else None,
        extras=({_TEXT: text} if text else {})
        | ({"transparent colour": None} if samples == 3 and transparent else {}),
    )
    return Source("PNG", [location], [image], {}, record)


def read_jpeg(location: Location) -> Source:
    with location.open() as file:
        picture = JpegImagePlugin.JpegImageFile(file)
        exif = picture.getexif()
    if picture.mode not in ("L", "RGB"):
        raise InputError(f"{location.name} is a {picture.mode} JPEG: convert it to grey or RGB")

    decode = _by_pillow(JpegImagePlugin.JpegImageFile)  # unlike imagecodecs, it refuses a truncated JPEG
    turned = exif.get(ExifTags.Base.Orientation, 1) != 1
    extras = {"EXIF data and orientation" if turned else "EXIF data": None} if exif else {}
    image = _image(location, picture, len(picture.mode), np.uint8, decode, extras=extras)
    return Source("JPEG", [location], [image])


def _by_pillow(kind: Any) -> Callable[[bytes], Array]:
    return lambda data: np.asarray(kind(BytesIO(data)))


def _image(location: Location, picture: Any, samples: int, dtype: type, decode: Any, **fields: Any) -> Image:
    stored = (picture.height, picture.width, samples)

    def decode_all(_: Shape) -> Array:
        return decode(location.fs.cat_file(location.path)).reshape(*stored[:2], -1)[..., :samples]

    if picture.info.get("icc_profile"):
        fields["extras"] |= {"colour profile": None}
    dots = zip("XY", picture.info.get("dpi", ()), strict=False)
    return Image(
        "image",
        chunked(stored, dtype, stored, decode_all).reshape(stored if samples > 1 else stored[:2]),
        "YXS" if samples > 1 else "YX",
        spacing=calibration({letter: (1 / count, "inch") for letter, count in dots if count}),
        rgb=samples >= 3,
        **fields,
    )


def write_side_by_side(path: Path, panels: dict[str, Array], title: str) -> None:
    """A PNG of equal grey panels, from 0 to 1, each under its caption."""
    margin, top = 8, 40
    padded = [
        np.pad(panel, ((top, margin), (margin, margin)), constant_values=1) for panel in panels.values()
    ]
    picture = fromarray(np.rint(255 * np.hstack(padded)).astype(np.uint8))
    for number, caption in enumerate(panels):
        ImageDraw.Draw(picture).text((margin + number * padded[0].shape[1], margin), caption, 0, font_size=22)
    _write_png(path, np.asarray(picture), [(b"tEXt", _title_chunk(title))])


def _title_chunk(title: str) -> bytes:
    return b"Title\0" + title.encode("latin-1")


def is_titled(path: Path, title: str) -> bool:
    """Whether `write_side_by_side` wrote this file, with this title."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _title_chunk(title) in file.read(256)


def _write_png(path: Path, pixels: Array, chunks: list[tuple[bytes, bytes]]) -> None:
    encoded = imagecodecs.png_encode(np.ascontiguousarray(pixels), level=3)
    with path.open("wb") as file:
        file.write(encoded[:_HEADER_END])
        for kind, data in chunks:
            PngImagePlugin.putchunk(file, kind, data)
        file.write(encoded[_HEADER_END:])


class PngWriter(Writer):
    title = "PNG"
    holds = (Feature.ALPHA, _TEXT)
    dtypes = ("uint8", "uint16")

    @classmethod
    def default_dtype(cls, stored: np.dtype, result: np.dtype) -> np.dtype:
        return stored

    def check(self, image: Image) -> None:
        self.require_axes(image, "YXS")
        samples = image.size("S")
        if samples not in ((1, 3) if image.alpha is None else (2, 4)) or image.alpha not in (
            None,
            samples - 1,
        ):
            raise InputError(f"PNG holds grey or RGB, with or without alpha, not {samples} bands")
        if image.pixels.nbytes > 2**31:
            raise InputError(
                "a PNG is written in one piece, and this one would pass 2 GB: choose TIFF or Zarr"
            )

    def keeps(self, feature: str) -> bool:
        if feature == Feature.NODATA:
            return self.source.images[0].size("S") == 1
        return bool(self._per_meter()) if feature == Feature.PIXEL_SIZE else super().keeps(feature)

    def _per_meter(self) -> list[int]:
        sizes = [size_in(self.source.images[0].spacing.get(letter), "meter") or 0 for letter in "XY"]
        return [round(1 / size) for size in sizes] if all(2**-31 < size < 0.01 for size in sizes) else []

    def finish(self, results: list[Pyramid], record: str) -> None:
        image = self.only_image(results)
        info = PngImagePlugin.PngInfo()
        for key, value in (image.extras.get(_TEXT, {}) | {RECORD_KEY: record}).items():
            info.add_text(key, value)
        chunks = [(kind, data) for kind, data, *_ in info.chunks]
        if per_meter := self._per_meter():
            chunks.append((b"pHYs", struct.pack(">IIB", *per_meter, 1)))
        if image.nodata is not None and self.keeps(Feature.NODATA):
            chunks.append((b"tRNS", struct.pack(">H", int(image.nodata))))
        _write_png(self.path, image.arranged("YXS" if image.size("S") > 1 else "YX").read_all(), chunks)
