"""MRC and CCP4 maps."""

import math
from typing import IO

import numpy as np

from sparsenb.errors import InputError
from sparsenb.io.formats.mrc.header import HEADER_BYTES, MAP_ID, STACK_SUFFIXES, Header, library
from sparsenb.io.location import Location
from sparsenb.io.model import Calibration, Feature, Image, Source
from sparsenb.io.pixels import Pixels, check_length, raw
from sparsenb.io.registry import Format, Match, Output, Probe, register
from sparsenb.io.units import size_in
from sparsenb.io.writer import RECORD_SUFFIX, Pyramid, Writer, with_record_beside

_SUFFIXES = (".mrc", ".map", ".ccp4", ".rec", *STACK_SUFFIXES)
_HEADER = "MRC header"
_SKEW = "cell angles"


def read(location: Location) -> Source:
    with location.open() as file:
        header = Header.parse(file.read(HEADER_BYTES), location.name)
        offset = HEADER_BYTES + int(header.fields.nsymbt)
        check_length(location, offset + math.prod(header.shape) * header.dtype.itemsize)
        extended = file.read(offset - HEADER_BYTES)
    axes = header.axes(location.suffix)
    is_skewed = "Z" in axes and not set(header.fields.cellb.item()) <= {0, 90}
    image = Image(
        "image",
        raw(location, offset, header.shape, header.dtype),
        axes,
        spacing={letter: step for letter, step in header.spacing().items() if letter in axes},
        extras={_HEADER: (header, extended)} | ({_SKEW: None} if is_skewed else {}),
    )
    return with_record_beside(Source("MRC", [location], [image], own_output="mrc"))


class MrcWriter(Writer):
    title = "MRC"
    holds = (_HEADER, _SKEW)
    dtypes = ("int8", "uint8", "int16", "uint16", "float16", "float32")
    sidecars = (RECORD_SUFFIX,)

    def check(self, image: Image) -> None:
        library()
        if _HEADER in image.extras:
            return
        if image.dtype == np.uint8:
            raise InputError("MRC has no standard for uint8: choose uint16 with --dtype, or another format")
        if len(stack := _stack_axes(image)) > 1 and stack != "NZ":
            raise InputError(f"MRC holds one stack, not axes {image.axes}: choose another format")

    def keeps(self, feature: str) -> bool:
        image = self.source.images[0]
        if feature in (Feature.AXES, Feature.STACK_SPACING):
            return set(_stack_axes(image)) <= set("NZ")
        if feature in (Feature.PIXEL_SIZE, Feature.ORIGIN):
            return bool(size_in(image.spacing.get("X"), "angstrom"))
        return super().keeps(feature)

    def finish(self, results: list[Pyramid], record: str) -> None:
        image = self.only_image(results)
        if _HEADER in image.extras:
            pixels, (original, extended) = image.pixels, image.extras[_HEADER]
        else:
            pixels = image.arranged(_stack_axes(image) + "YX")
            original, extended = self._new_header(image, pixels), b""
        is_stack = len(pixels.shape) == 3 and "Z" not in _stack_axes(image) and pixels.shape[0] > 1
        header = original.for_output(pixels.dtype, self.path.suffix.lower(), is_stack)
        fields = header.fields
        with self.path.open("wb") as file:
            file.write(bytes(HEADER_BYTES) + extended)
            fields.dmin, fields.dmax, fields.dmean, fields.rms = _write(file, pixels, header.byte_order)
            file.seek(0)
            file.write(fields.tobytes())
        self.write_record_beside(record)

    def _new_header(self, image: Image, pixels: Pixels) -> Header:
        steps = [image.spacing.get(letter, Calibration(1.0)) for letter in "XYZ"]
        with library().new_mmap(self.path, pixels.shape, overwrite=True) as mrc:
            mrc.voxel_size = tuple(abs(size_in(step, "angstrom") or 0) for step in steps)
            mrc.header.origin = tuple(
                size_in(step._replace(size=step.origin), "angstrom") or 0 for step in steps
            )
            return Header.of(mrc.header.tobytes(), "=")


def _stack_axes(image: Image) -> str:
    return "".join(letter for letter in image.axes if letter not in "YX" and image.size(letter) > 1)


def _write(file: IO[bytes], pixels: Pixels, byte_order: str) -> tuple[float, ...]:
    """Write the pixels and return the header's statistics, for which mrcfile would load them all."""
    rows = []
    with np.errstate(invalid="ignore"):
        for block in pixels.in_order():
            file.write(block.astype(byte_order + block.dtype.char, copy=False).tobytes())
            rows.append(
                (block.size, block.min(), block.max(), block.mean(dtype=float), block.var(dtype=float))
            )
    if not np.isfinite(rows).all():
        return 0, -1, -2, -1  # how MRC2014 says that they are not known
    sizes, lows, highs, means, variances = np.array(rows, float).T
    mean = np.average(means, weights=sizes)
    variance = np.average(variances + (means - mean) ** 2, weights=sizes)
    return lows.min(), highs.max(), mean, np.sqrt(variance)


def _recognise(probe: Probe) -> Match:
    # The word is weak evidence so far into a file, and old files lack it.
    return Match.SUFFIX if probe.head[MAP_ID] == b"MAP" or probe.location.suffix in _SUFFIXES else Match.NONE


register(
    Format(
        suffixes=_SUFFIXES,
        recognise=_recognise,
        read=read,
        outputs=(Output("mrc", _SUFFIXES, lambda source: MrcWriter),),
    )
)
