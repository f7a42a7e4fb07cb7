"""NumPy's .npy files."""

import math

import numpy as np

from sparsenb.errors import InputError
from sparsenb.io.location import Location
from sparsenb.io.model import UNNAMED, Image, Source
from sparsenb.io.pixels import check_length, raw
from sparsenb.io.registry import Format, Output, register
from sparsenb.io.writer import RECORD_SUFFIX, Pyramid, Writer, with_record_beside, write_raw


def read(location: Location) -> Source:
    with location.open() as file:
        first = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0
        shape, fortran_order, dtype = read_header(file)
        offset = file.tell()
    if dtype.kind not in "biufc":
        raise InputError(f"{location.name} holds {dtype} values, which are no pixels")
    check_length(location, offset + math.prod(shape) * dtype.itemsize)
    pixels = raw(location, offset, shape[::-1] if fortran_order else shape, dtype)
    if fortran_order:
        pixels = pixels.select(range(len(shape))[::-1])
    image = Image("image", pixels, UNNAMED * len(shape))
    return with_record_beside(Source("NumPy", [location], [image], own_output="npy"))


class NpyWriter(Writer):
    title = ".npy"
    sidecars = (RECORD_SUFFIX,)

    def finish(self, results: list[Pyramid], record: str) -> None:
        pixels = results[0][0]
        with self.path.open("wb") as file:
            header = {"descr": pixels.dtype.str, "fortran_order": False, "shape": pixels.shape}
            np.lib.format.write_array_header_1_0(file, header)
        write_raw(self.path, self.path.stat().st_size, pixels)
        self.write_record_beside(record)


register(
    Format(
        suffixes=(".npy",),
        signatures=(b"\x93NUMPY",),
        read=read,
        outputs=(Output("npy", (".npy",), lambda source: NpyWriter),),
    )
)
