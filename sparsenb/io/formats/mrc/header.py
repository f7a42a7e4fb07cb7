"""What an MRC header means: MRC2014, the older forms of it, and IMOD's additions."""

import math
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from sparsenb.errors import InputError, require
from sparsenb.io.model import Calibration
from sparsenb.io.units import calibration
from sparsenb.support.array_types import Shape
from sparsenb.version import __version__

HEADER_BYTES = 1024
MAP_ID = slice(208, 211)
STACK_SUFFIXES = (".mrcs", ".st", ".ali", ".preali")

_MRC2014 = 20140
_MACHINE_STAMPS = (b"DA", b"DD", b"\x11\x11")
_UNREAD_MODES = {3: "complex integers", 16: "RGB", 101: "4-bit values"}
_PER_IMAGE_HEADERS = (b"SERI", b"AGAR", b"FEI1", b"FEI2")
_IMOD_STAMP, _PRIISM_STAMP = 1146047817, -16224
_SIGNED_BYTES, _STANDARD_ORIGIN, _PACKED_BYTES = 1, 4, 16
_TILT_SERIES = (1, 2)
# Fields in the bytes that MRC2014 leaves to others, or has since taken over: (type, offset).
_OTHER_FIELDS = {
    "priism_stamp": ("i2", 96),
    "nint": ("i2", 128),
    "nreal": ("i2", 130),
    "imod_stamp": ("i4", 152),
    "imod_flags": ("i4", 156),
    "idtype": ("i2", 160),
    "priism_times": ("i2", 180),
    "priism_wavelengths": ("i2", 196),
    "old_origin_zxy": ("3f4", 208),
}


def library() -> ModuleType:
    return require("mrcfile", extra="microscopy", purpose="MRC")


@dataclass(frozen=True)
class Header:
    """Two views of the same bytes, which keep their byte order, since the extended header must."""

    fields: np.recarray
    other: np.recarray
    byte_order: str

    @classmethod
    def of(cls, data: bytes, byte_order: str) -> "Header":
        buffer = bytearray(data)
        types = (library().dtypes.HEADER_DTYPE, np.dtype(_OTHER_FIELDS))  # type: ignore[call-overload]
        fields, other = (np.recarray((), dtype.newbyteorder(byte_order), buffer) for dtype in types)
        return cls(fields, other, byte_order)

    @classmethod
    def parse(cls, data: bytes, name: str) -> "Header":
        """Old files have no stamp of their byte order, or a wrong one. Read backwards, sizes are absurd."""
        if len(data) < HEADER_BYTES:
            raise InputError(f"{name} is truncated, or is no MRC file")
        readings = [cls.of(data, order) for order in "<>"]
        possible = [
            h for h in readings if min(h._sides) > 0 and 0 <= h.fields.mode < 256 and h.fields.nsymbt >= 0
        ]
        if not possible:
            raise InputError(f"{name} is no MRC file, or its header is damaged")
        header = min(possible, key=lambda header: math.prod(header._sides))
        if what := header._unsupported():
            raise InputError(f"{name} is an MRC file of {what}, which is not supported: convert it first")
        if data[MAP_ID] != b"MAP":
            header._modernise()
        if header.is_volume_stack and (header.fields.mz < 1 or header.fields.nz % header.fields.mz):
            raise InputError(f"{name} has a wrong header: its sections do not make whole volumes")
        return header

    @property
    def _sides(self) -> Shape:
        return int(self.fields.nz), int(self.fields.ny), int(self.fields.nx)

    @property
    def _imod_flags(self) -> int | None:
        return int(self.other.imod_flags) if self.other.imod_stamp == _IMOD_STAMP else None

    def _unsupported(self) -> str | None:
        other = self.other
        if other.priism_stamp == _PRIISM_STAMP and max(other.priism_times, other.priism_wavelengths) > 1:
            return "interleaved wavelengths or times (DeltaVision)"
        is_packed = self.fields.mode == 0 and (self._imod_flags or 0) & _PACKED_BYTES
        return _UNREAD_MODES.get(101 if is_packed else int(self.fields.mode))

    def _modernise(self) -> None:
        """Before the year 2000, the origin lay where "MAP " does now."""
        z, x, y = self.other.old_origin_zxy.tolist()
        # A later file that only lacks the word has a stamp or zeros here, and its origin elsewhere.
        if (z or x) and self.fields.machst.tobytes()[:2] not in _MACHINE_STAMPS:
            self.fields.origin = (x, y, z)
        self.fields.map = b"MAP "

    @property
    def shape(self) -> Shape:
        return tuple(map(int, library().utils.data_shape_from_header(self.fields)))

    @property
    def is_volume_stack(self) -> bool:
        return library().utils.spacegroup_is_volume_stack(self.fields.ispg)

    @property
    def dtype(self) -> np.dtype:
        dtype = library().utils.dtype_from_mode(self.fields.mode).newbyteorder(self.byte_order)
        if dtype != np.int8:
            return dtype
        if self._imod_flags is None:  # bytes were unsigned before MRC2014
            is_signed = not (self.fields.dmin >= 0 and self.fields.dmax > 127)
        else:
            is_signed = bool(self._imod_flags & _SIGNED_BYTES)
        return np.dtype(np.int8 if is_signed else np.uint8)

    def holds_separate_images(self, suffix: str) -> bool:
        """Such as particles or a tilt series. Many programs give volumes the space group of these, 0."""
        fields, other = self.fields, self.other
        if suffix in STACK_SUFFIXES and fields.ispg <= 1:
            return True
        per_image = fields.nsymbt > 0 and (
            fields.exttyp.item() in _PER_IMAGE_HEADERS or other.nint or other.nreal
        )
        is_tilted = self._imod_flags is not None and other.idtype in _TILT_SERIES
        return bool(fields.ispg == 0 and (fields.mz != fields.nz or per_image or is_tilted))

    def _directions(self) -> str:
        """Those of sections, rows and columns."""
        numbers = [abs(int(self.fields[name])) for name in ("maps", "mapr", "mapc")]
        return "".join("XYZ"[number - 1] for number in numbers) if sorted(numbers) == [1, 2, 3] else "ZYX"

    def axes(self, suffix: str) -> str:
        if len(self.shape) == 4:
            return "N" + self._directions()
        if len(self.shape) == 3 and not self.holds_separate_images(suffix):
            return self._directions()
        plane = "XY" if self._directions() == "ZXY" else "YX"
        return plane if len(self.shape) == 2 else "N" + plane

    def spacing(self) -> dict[str, Calibration]:
        fields = self.fields
        starts = dict(zip(self._directions(), (fields.nzstart, fields.nystart, fields.nxstart), strict=True))
        flags = self._imod_flags
        # IMOD long stored the origin with the opposite sign.
        is_negated = flags is not None and not flags & _STANDARD_ORIGIN and fields.nversion < _MRC2014
        steps = {}
        for letter, name in zip("ZYX", "zyx", strict=True):
            if count := int(fields[f"m{name}"]):
                size = float(str(fields.cella[name])) / count
                origin = -fields.origin[name] if is_negated else fields.origin[name]
                steps[letter] = (
                    size,
                    "angstrom",
                    origin if any(fields.origin.item()) else starts[letter] * size,
                )
        return calibration(steps)

    def for_output(self, dtype: np.dtype, suffix: str, separate_images: bool) -> "Header":
        header = Header.of(self.fields.tobytes(), self.byte_order)
        fields, utils, flags = header.fields, library().utils, self._imod_flags
        fields.machst = utils.machine_stamp_from_byte_order(self.byte_order)
        fields.mode = 0 if dtype == np.uint8 else utils.mode_from_dtype(dtype)
        if dtype == np.uint8:  # which only IMOD's flags can say
            header.other.imod_stamp = _IMOD_STAMP
            header.other.imod_flags = _STANDARD_ORIGIN if flags is None else flags & ~_SIGNED_BYTES
        elif flags is None:  # with flags, the version would change what the origin means
            fields.nversion = _MRC2014 + 1
        elif dtype == np.int8:
            header.other.imod_flags = flags | _SIGNED_BYTES
        if separate_images and not header.holds_separate_images(suffix):  # only the input's name said so
            fields.cella["z"] /= max(1, fields.mz)
            fields.ispg, fields.mz = 0, 1
        if 0 <= fields.nlabl < len(fields.label):
            fields.label[fields.nlabl] = f"Denoised by sparsenb {__version__}"
            fields.nlabl += 1
        return header
