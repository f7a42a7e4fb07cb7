"""Writing PNG."""

import struct
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import PngImagePlugin

from sparsenb.errors import InputError
from sparsenb.io.formats.pictures.reading import HEADER_END, TEXT
from sparsenb.io.model import Feature, Image
from sparsenb.io.pixels import Array
from sparsenb.io.units import size_in
from sparsenb.io.writer import RECORD_KEY, Pyramid, Writer


def write_png(path: Path, pixels: Array, chunks: list[tuple[bytes, bytes]]) -> None:
    encoded = imagecodecs.png_encode(np.ascontiguousarray(pixels), level=3)
    with path.open("wb") as file:
        file.write(encoded[:HEADER_END])
        for kind, data in chunks:
            PngImagePlugin.putchunk(file, kind, data)
        file.write(encoded[HEADER_END:])


class PngWriter(Writer):
    title = "PNG"
    holds = (Feature.ALPHA, TEXT)
    dtypes = ("uint8", "uint16")
    sidecars = (".aux.xml",)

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
        for key, value in (image.extras.get(TEXT, {}) | {RECORD_KEY: record}).items():
            info.add_text(key, value)
        chunks = [(kind, data) for kind, data, *_ in info.chunks]
        if per_meter := self._per_meter():
            chunks.append((b"pHYs", struct.pack(">IIB", *per_meter, 1)))
        if image.nodata is not None and self.keeps(Feature.NODATA):
            chunks.append((b"tRNS", struct.pack(">H", int(image.nodata))))
        write_png(self.path, image.arranged("YXS" if image.size("S") > 1 else "YX").read_all(), chunks)
