"""PNG and JPEG. Pillow reads the metadata, and imagecodecs the pixels, since it keeps 16-bit colour."""

from collections.abc import Callable
from io import BytesIO
from typing import Any

import imagecodecs
import numpy as np
from PIL import ExifTags, JpegImagePlugin, PngImagePlugin

from sparsenb.errors import InputError
from sparsenb.io.location import Location
from sparsenb.io.model import PALETTE, Image, Source
from sparsenb.io.pixels import Array, Shape, chunked
from sparsenb.io.units import calibration
from sparsenb.io.writer import RECORD_KEY

TEXT = "PNG text"
HEADER_END = 33  # the signature and the IHDR chunk
_BIT_DEPTH, _COLOR_TYPE = 24, 25
_PNG_SAMPLES = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
_LARGEST_RATIO = 1100  # deflate cannot shrink data further


def read_png(location: Location) -> Source:
    with location.open() as file:
        header = file.read(HEADER_END)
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
        extras=({TEXT: text} if text else {})
        | ({"transparent colour": None} if samples == 3 and transparent else {}),
    )
    return Source("PNG", [location], [image], record=record, own_output="png")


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
