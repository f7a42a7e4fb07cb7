"""MRC and CCP4 maps."""

import math
from types import ModuleType

import numpy as np

from sparsenb.errors import InputError, require
from sparsenb.io.location import Location
from sparsenb.io.model import Feature, Image, Source
from sparsenb.io.pixels import Pixels, check_length, raw
from sparsenb.io.registry import Format, Output, register
from sparsenb.io.units import calibration, size_in
from sparsenb.io.writer import RECORD_SUFFIX, Pyramid, Writer, with_record_beside
from sparsenb.version import __version__

_SUFFIXES = (".mrc", ".mrcs", ".map", ".ccp4", ".rec", ".st", ".ali")
_HEADER = "MRC header"
_HEADER_BYTES = 1024
# Fields that describe how the pixels are stored, and so are not taken over from the input.
_STORAGE_FIELDS = ("nx", "ny", "nz", "mode", "nsymbt", "map", "machst", "nversion", "extra2")


def _mrcfile() -> ModuleType:
    return require("mrcfile", extra="microscopy", purpose="MRC")


def read(location: Location) -> Source:
    mrcfile = _mrcfile()
    with location.open() as file:
        mrc = mrcfile.mrcinterpreter.MrcInterpreter(file, header_only=True)
    header = mrc.header
    shape = tuple(map(int, mrcfile.utils.data_shape_from_header(header)))
    dtype = mrcfile.utils.data_dtype_from_header(header)
    if dtype == np.int8 and header.dmin >= 0 and header.dmax > 127:  # IMOD long wrote unsigned bytes
        dtype = np.dtype(np.uint8)
    offset = _HEADER_BYTES + int(header.nsymbt)
    check_length(location, offset + math.prod(shape) * dtype.itemsize)
    # Space group 0 marks separate images, such as particles or a tilt series.
    axes = "NYX" if header.ispg == 0 and len(shape) == 3 else "NZYX"[-len(shape) :]
    steps = {
        letter: (float(str(header.cella[name])) / count, "angstrom", header.origin[name])
        for letter, name in zip("ZYX", "zyx", strict=True)
        if (count := int(header[f"m{name}"]))
    }
    image = Image(
        "image",
        raw(location, offset, shape, dtype),
        axes,
        spacing=calibration(steps),
        extras={_HEADER: (header, mrc.extended_header)},
    )
    return with_record_beside(Source("MRC", [location], [image], own_output="mrc"))


class MrcWriter(Writer):
    title = "MRC"
    sidecars = (RECORD_SUFFIX,)
    dtypes = ("int8", "int16", "uint16", "float16", "float32")

    def check(self, image: Image) -> None:
        _mrcfile()
        if len(self._stack_axes(image)) > (2 if image.axes == "NZYX" else 1):
            raise InputError(f"MRC holds one stack, not axes {image.axes}: choose another format")

    def keeps(self, feature: str) -> bool:
        image = self.source.images[0]
        if feature in (Feature.AXES, Feature.STACK_SPACING):
            return set(self._stack_axes(image)) <= set("NZ")
        if feature == Feature.PIXEL_SIZE:
            return bool(size_in(image.spacing.get("X"), "angstrom"))
        return feature == _HEADER or (feature == Feature.ORIGIN and _HEADER in image.extras)

    @staticmethod
    def _stack_axes(image: Image) -> str:
        return "".join(letter for letter in image.axes if letter not in "YX" and image.size(letter) > 1)

    def finish(self, results: list[Pyramid], record: str) -> None:
        mrcfile, image = _mrcfile(), self.only_image(results)
        pixels = image.arranged(self._stack_axes(image) + "YX")
        original, extended = image.extras.get(_HEADER, (None, None))
        mode = mrcfile.utils.mode_from_dtype(pixels.dtype)
        with mrcfile.new_mmap(self.path, pixels.shape, mode, overwrite=True, extended_header=extended) as mrc:
            header = mrc.header
            if original is not None:
                for name in set(header.dtype.names) - set(_STORAGE_FIELDS):
                    header[name] = original[name]
            else:
                if len(pixels.shape) == 3 and "Z" not in image.axes:
                    mrc.set_image_stack()
                mrc.voxel_size = tuple(size_in(image.spacing.get(a), "angstrom") or 0 for a in "XYZ")
            if header.nlabl < len(header.label):
                mrc.add_label(f"Denoised by sparsenb {__version__}")
            header.dmin, header.dmax, header.dmean, header.rms = self._fill(
                pixels, _HEADER_BYTES + header.nsymbt
            )
        self.write_record_beside(record)

    def _fill(self, pixels: Pixels, offset: int) -> tuple[float, ...]:
        """Write the pixels and return the header's statistics, for which mrcfile would load them all."""
        rows = []
        with self.path.open("r+b") as file:
            file.seek(offset)
            for block in pixels.in_order():
                file.write(block.data)
                rows.append(
                    (block.size, block.min(), block.max(), block.mean(dtype=float), block.var(dtype=float))
                )
        sizes, lows, highs, means, variances = np.array(rows, float).T
        mean = np.average(means, weights=sizes)
        return (
            lows.min(),
            highs.max(),
            mean,
            np.sqrt(np.average(variances + (means - mean) ** 2, weights=sizes)),
        )


register(Format(suffixes=_SUFFIXES, read=read, outputs=(Output("mrc", _SUFFIXES, lambda source: MrcWriter),)))
