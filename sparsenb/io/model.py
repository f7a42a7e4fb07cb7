"""What a file holds, whatever its format."""

import hashlib
import json
import math
import posixpath
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum, StrEnum, auto
from typing import Any, NamedTuple

import numpy as np

from sparsenb.errors import InputError
from sparsenb.geometry.tiling import Window
from sparsenb.io.location import Location
from sparsenb.io.pixels import Array, Pixels, broadcast_window
from sparsenb.labels.bands import BandLabel, band_labels
from sparsenb.labels.validity import NETCDF_FILL, Validity, held
from sparsenb.support.array_types import Shape

UNNAMED = "?"
PREVIEW = "a preview"
PALETTE = "a palette image, whose values are colour numbers"
UNKNOWN_CRS = "a projection that PROJ does not know"
_DIMS = {"Y": "y", "X": "x", "Z": "z", "T": "time", "C": "channel", "S": "band"}


class Feature(StrEnum):
    """Metadata that several formats can hold, as messages name it."""

    AXES = "axis names"
    PIXEL_SIZE = "pixel size"
    STACK_SPACING = "spacing along Z or T"
    ORIGIN = "origin"
    NAMES = "channel names"
    COLORS = "channel colours"
    GEO = "georeferencing"
    GCPS = "ground control points"
    RPCS = "RPCs"
    NODATA = "nodata value"
    VALIDITY = "valid range and other missing values"
    MASK = "mask"
    ALPHA = "alpha flag"
    SCALING = "scale and offset"
    UNITS = "units of the values"
    PYRAMID = "pyramid"


class Family(Enum):
    """The tools that a file was made for, whose users expect an output that the same tools read."""

    GENERAL = auto()
    MICROSCOPY = auto()
    GEOSPATIAL = auto()
    DATASET = auto()


class Calibration(NamedTuple):
    """The size of a step along an axis. Known units are spelled out, as in "micrometer"."""

    size: float
    unit: str | None = None
    origin: float = 0.0


@dataclass(frozen=True)
class Geo:
    """Where an image lies on the ground. `transform` is in GDAL's order; a GCP is (row, col, x, y, z)."""

    crs: str | None = None
    transform: tuple[float, ...] | None = None
    gcps: tuple[tuple[float, ...], ...] = ()
    rpcs: dict[str, str] | None = None


@dataclass(frozen=True)
class Image:
    """One array of a file, with its metadata.

    Attributes
    ----------
    axes
        One letter per axis, and `UNNAMED` where the file does not say.
    names, colors, scales, offsets, units
        One per band, or none. Colours are "RRGGBB".
    attributes
        Those of `labels.bands.DESCRIBING_KEYS` that it has, each with one value or a list of one per band.
    grid
        The names of its dimensions, if it is a variable of a dataset.
    also_missing, valid_range
        Other ways than `nodata` in which a value marks a missing pixel.
    user_nodata
        A value that this run takes for missing as well, and that no output declares.
    mask, user_mask
        True where pixels are missing, by the file or by the user. Each has the image's axes, of which
        some may have length 1.
    alpha
        The index of the alpha band along S.
    resolutions
        How many the file has. More than one is a pyramid.
    open_levels
        Opens the pyramid's other levels, which only `smaller` needs.
    alpha_is_ignored
        Whether GDAL, which reads the input, takes no mask from that band.
    copied
        Why this array is no picture to denoise, if it is not.
    has_classes
        Whether some bands hold flags or classes, which must not be averaged.
    extras
        Metadata that only its own format can hold, under the name that messages give it.
    """

    name: str
    pixels: Pixels
    axes: str
    spacing: dict[str, Calibration] = field(default_factory=dict)
    names: tuple[str, ...] = ()
    colors: tuple[str, ...] = ()
    rgb: bool = False
    geo: Geo | None = None
    nodata: float | None = None
    also_missing: tuple[float, ...] = ()
    valid_range: tuple[float, float] | None = None
    user_nodata: float | None = None
    mask: Pixels | None = None
    user_mask: Pixels | None = None
    alpha: int | None = None
    alpha_is_ignored: bool = False
    scales: tuple[float, ...] = ()
    offsets: tuple[float, ...] = ()
    units: tuple[str, ...] = ()
    attributes: dict[str, Any] = field(default_factory=dict)
    grid: tuple[str, ...] = ()
    resolutions: int = 1
    open_levels: Callable[[], list[Pixels]] = list
    copied: str | None = None
    has_classes: bool = False
    extras: dict[str, Any] = field(default_factory=dict)

    @property
    def shape(self) -> Shape:
        return self.pixels.shape

    @property
    def dtype(self) -> np.dtype:
        return self.pixels.dtype

    @property
    def band_axis(self) -> int | None:
        return next((self.axes.index(letter) for letter in "CS" if letter in self.axes), None)

    @property
    def dims(self) -> list[str]:
        """The names of the axes in xarray."""
        return [_DIMS.get(letter, f"dim_{axis}") for axis, letter in enumerate(self.axes)]

    @property
    def validity(self) -> Validity:
        return Validity.of(self.dtype, (self.nodata, *self.also_missing, self.user_nodata), self.valid_range)

    @property
    def has_mask(self) -> bool:
        """Whether anything but `nodata` and NaN can mark a pixel as missing."""
        return bool(self.validity.needs_mask or self.mask or self.user_mask) or self.alpha is not None

    @property
    def declares_nodata(self) -> bool:
        """Whether `nodata` is a number that someone chose, and so a sign that pixels may be missing."""
        return self.nodata is not None and not math.isnan(self.nodata) and self.nodata != NETCDF_FILL

    @property
    def smaller(self) -> tuple[Pixels, ...]:
        """The file's own reduced copies, for display: largest first, and reduced only along Z, Y and X."""

        def fits(level: Pixels) -> bool:
            if len(level.shape) != len(self.shape) or level.shape == self.shape or level.dtype != self.dtype:
                return False
            sides = zip(self.axes, level.shape, self.shape, strict=True)
            return all(0 < side <= full if letter in "ZYX" else side == full for letter, side, full in sides)

        return tuple(sorted(filter(fits, self.open_levels()), key=lambda level: -level.nbytes))

    def size(self, letter: str) -> int:
        return self.shape[self.axes.index(letter)] if letter in self.axes else 1

    def labels(self, axes: str) -> tuple[BandLabel, ...]:
        """For a job that gives the axes these letters."""
        units = self.units[0] if len(self.units) == 1 else self.units
        attrs = {**self.attributes, "units": units, "scales": self.scales, "offsets": self.offsets}
        alpha = self.alpha if self.alpha is not None and axes[self.axes.index("S")] in "CS" else None
        sizes = dict(zip(axes, self.shape, strict=True))
        return band_labels(posixpath.basename(self.name), attrs, self.names, sizes, alpha)

    def features(self) -> list[str]:
        """The names of all metadata that this image has."""
        geo = self.geo or Geo()
        present = {
            Feature.AXES: set(self.axes) - set("YXS" + UNNAMED),
            Feature.PIXEL_SIZE: self.spacing.keys() & set("YX"),
            Feature.STACK_SPACING: self.spacing.keys() & set("ZT") & set(self.axes),
            Feature.ORIGIN: any(step.origin for step in self.spacing.values()),
            Feature.NAMES: any(self.names),
            Feature.COLORS: self.colors,
            Feature.GEO: geo.transform or (geo.crs and not geo.gcps),
            Feature.GCPS: geo.gcps,
            Feature.RPCS: geo.rpcs,
            Feature.NODATA: self.declares_nodata,
            Feature.VALIDITY: self.also_missing or self.valid_range,
            Feature.MASK: self.mask,
            Feature.ALPHA: self.alpha is not None,
            Feature.SCALING: self.scales,
            Feature.UNITS: any(self.units),
            Feature.PYRAMID: self.resolutions > 1,
        }
        return [feature for feature, value in present.items() if value] + list(self.extras)

    def arranged(self, letters: str, pixels: Pixels | None = None) -> Pixels:
        """The pixels, or others with the same axes, in the order of `letters`."""
        return (pixels or self.pixels).select(
            [self.axes.index(a) if a in self.axes else None for a in letters]
        )

    def read_masked(self, window: Window) -> Array:
        """The pixels, as a masked array if the image `has_mask`. Those of `nodata` are not masked."""
        values = self.pixels.read(window)
        if not self.has_mask:
            return values
        validity = self.validity
        masks = [replace(validity, markers=validity.markers[1:]).missing(values)]
        masks += [
            mask.read(broadcast_window(mask.shape, window)) for mask in (self.mask, self.user_mask) if mask
        ]
        if self.alpha is not None:
            axis = self.axes.index("S")
            band = (*window[:axis], slice(self.alpha, self.alpha + 1), *window[axis + 1 :])
            has_all_bands = values.shape[axis] == self.shape[axis]
            masks.append((values.take([self.alpha], axis) if has_all_bands else self.pixels.read(band)) == 0)
        missing = np.zeros(values.shape, bool)
        for mask in masks:
            missing |= mask
        return np.ma.MaskedArray(values, missing)

    def with_nodata(self, nodata: float | None) -> "Image":
        """With the value that a user says is missing, which an output declares if the input has none."""
        if nodata is None or nodata == self.nodata:
            return self
        if self.declares_nodata:
            return replace(self, user_nodata=nodata)
        return replace(self, nodata=nodata, user_nodata=self.nodata)

    def stored_as(self, dtype: np.dtype) -> "Image":
        """How an output of this type describes the image. Its pixels are not converted."""
        markers = (self.nodata, *self.also_missing, self.user_nodata)
        stored = [held(marker, dtype) for marker in markers if marker is not None]
        kept = [marker for marker in stored if marker is not None]
        if self.declares_nodata and not kept:
            raise InputError(
                f"{dtype} cannot hold the nodata value {self.nodata:g}: "
                "choose another dtype, or give a nodata value that it can hold"
            )
        nodata = kept[0] if kept else None
        others = tuple(marker for marker in self.also_missing if held(marker, dtype) in kept[1:])
        return replace(self, pixels=replace(self.pixels, dtype=dtype), nodata=nodata, also_missing=others)

    def with_one_marker(self) -> "Image | None":
        """The image with `nodata` in each missing pixel, for a format that has no other way to mark them.

        None for integers that have no such value.
        """
        if not self.declares_nodata and self.dtype.kind != "f":
            return None
        nodata, declared = self.nodata if self.declares_nodata else math.nan, replace(self, user_nodata=None)

        def read(window: Window) -> Array:
            masked = declared.read_masked(window)
            values = np.ma.getdata(masked)
            missing = np.ma.getmaskarray(masked) | np.isnan(values) | (values == self.nodata)
            if self.alpha is not None:
                axis = self.axes.index("S")
                is_alpha = np.arange(window[axis].start, window[axis].stop) == self.alpha
                np.moveaxis(missing, axis, 0)[is_alpha] = False
            return np.where(missing, self.dtype.type(nodata), values)

        pixels = replace(self.pixels, read=read)
        return replace(self, pixels=pixels, nodata=nodata, also_missing=(), valid_range=None, mask=None)


def distinct(axes: str) -> str:
    """Other letters for axes of independent images that share one, so that a letter finds its axis."""
    spare = (letter for letter in "NOPQRUVWABDEFGHJKLM" if letter not in axes)
    return "".join(next(spare) if letter in axes[:at] else letter for at, letter in enumerate(axes))


@dataclass(frozen=True)
class Source:
    """The images of a file, and what belongs to it as a whole.

    Attributes
    ----------
    format
        What people call it. It is only ever shown.
    files
        Every file and folder that it is read from, the main one first. A folder stands for all in it.
    extras
        As for an image.
    record
        How sparsenb made this file, as JSON, if it did.
    own_output
        The name of the output that is this same format, if it can be written.
    links
        For each other name of an image or a group, the one that it has in `images`.
    closes_files
        As its format says.
    """

    format: str
    files: list[Location]
    images: list[Image]
    extras: dict[str, Any] = field(default_factory=dict)
    record: str | None = None
    own_output: str | None = None
    family: Family = Family.GENERAL
    links: dict[str, str] = field(default_factory=dict)
    closes_files: bool = False

    @property
    def name(self) -> str:
        return self.files[0].name

    def features(self) -> set[str]:
        return {feature for image in self.images for feature in image.features()}

    def fingerprint(self) -> str:
        """Changes when any of the files does."""
        return hashlib.sha256(json.dumps([file.stamps() for file in self.files]).encode()).hexdigest()

    def index_of(self, series: int | str) -> int:
        """The position of an image, given its name or number."""
        names = [image.name for image in self.images]
        if series in names:
            return names.index(str(series))
        path = ""
        for part in filter(None, str(series).split("/")) if self.links else ():
            path = posixpath.join(path, part)
            path = self.links.get(path, path)
        if path and path in names:
            return names.index(path)
        if str(series).isdecimal() and int(series) < len(names):
            return int(series)
        listed = ", ".join(f"{number} ({name})" for number, name in enumerate(names[:12]))
        raise InputError(f"{self.name} has no series {series!r}: it has {listed}")
