"""Writing PNG."""

import struct
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import ExifTags, PngImagePlugin
from PIL.Image import Exif

from sparsenb.errors import InputError
from sparsenb.io.display import COLOR_TABLE, ORIENTATION
from sparsenb.io.formats.pictures.reading import COLOR_SPACE, COLOR_TYPE, EXIF, HEADER_END, TEXT, Chunk
from sparsenb.io.model import Feature, Image
from sparsenb.io.pixels import Array
from sparsenb.io.units import size_in
from sparsenb.io.writer import RECORD_KEY, Pyramid, Writer

_INDEXED = 3  # PNG's colour type


def write_png(path: Path, pixels: Array, chunks: list[Chunk]) -> None:
    # Trying every filter on each row would take twice as long, for a file of the same size.
    paeth = imagecodecs.PNG.FILTER.PAETH
    encoded = bytearray(imagecodecs.png_encode(np.ascontiguousarray(pixels), level=3, filter=paeth))
    if any(kind == b"PLTE" for kind, _ in chunks):  # indices are stored just as grey is
        encoded[COLOR_TYPE] = _INDEXED
    with path.open("wb") as file:
        file.write(encoded[:8])
        for kind, data in [(b"IHDR", bytes(encoded[16 : HEADER_END - 4])), *chunks]:
            PngImagePlugin.putchunk(file, kind, data)
        file.write(encoded[HEADER_END:])


class PngWriter(Writer):
    title = "PNG"
    holds = (Feature.ALPHA, TEXT, COLOR_SPACE, EXIF, ORIENTATION)
    dtypes = ("uint8", "uint16")
    world_files = (".pgw",)

    @classmethod
    def default_dtype(cls, stored: np.dtype, result: np.dtype) -> np.dtype:
        return stored

    def check(self, image: Image) -> None:
        self.require_axes(image, "YXS")
        samples = image.size("S")
        is_plain = image.alpha is None and samples in (1, 3)
        ends_in_alpha = image.alpha == samples - 1 and samples in (2, 4)
        if not is_plain and not ends_in_alpha:
            raise InputError(f"PNG holds grey or RGB, with or without alpha, not {samples} bands")
        if image.pixels.nbytes > 2**31:
            raise InputError(
                "a PNG is written in one piece, and this one would pass 2 GB: choose TIFF or Zarr"
            )

    def keeps(self, feature: str) -> bool:
        image = self.source.images[0]
        if feature == Feature.NODATA:
            return image.size("S") == 1
        if feature in (COLOR_TABLE, Feature.COLORS):
            return COLOR_TABLE in image.extras and image.dtype == np.uint8
        return bool(self._per_meter()) if feature == Feature.PIXEL_SIZE else super().keeps(feature)

    def bytes_to_finish(self) -> int:
        return 4 * self.source.images[0].pixels.nbytes

    def _per_meter(self) -> list[int]:
        sizes = [size_in(self.source.images[0].spacing.get(letter), "meter") or 0 for letter in "XY"]
        return [round(1 / size) for size in sizes] if all(2**-31 < size < 0.01 for size in sizes) else []

    def finish(self, results: list[Pyramid], record: str) -> None:
        image = self.only_image(results)
        info = PngImagePlugin.PngInfo()
        for key, value in (image.extras.get(TEXT, {}) | {RECORD_KEY: record}).items():
            info.add_text(key, value)
        chunks = [(kind, data) for kind, data, *_ in info.chunks]
        chunks += image.extras.get(COLOR_SPACE, ())
        if exif := image.extras.get(EXIF) or _exif_of_orientation(image):
            chunks.append((b"eXIf", exif))
        if has_table := self.keeps(COLOR_TABLE):
            chunks.append((b"PLTE", image.extras[COLOR_TABLE].T.tobytes()))
        if per_meter := self._per_meter():
            chunks.append((b"pHYs", struct.pack(">IIB", *per_meter, 1)))
        if image.nodata is not None and self.keeps(Feature.NODATA):
            value = int(image.nodata)
            chunks.append((b"tRNS", b"\xff" * value + b"\0" if has_table else struct.pack(">H", value)))
        write_png(self.path, image.arranged("YXS" if image.size("S") > 1 else "YX").read_all(), chunks)


def _exif_of_orientation(image: Image) -> bytes | None:
    if ORIENTATION not in image.extras:
        return None
    exif = Exif()
    exif[ExifTags.Base.Orientation] = image.extras[ORIENTATION]
    return exif.tobytes().removeprefix(b"Exif\0\0")
