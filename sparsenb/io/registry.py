"""The formats, each of which registers itself from its own module in `formats/`.

All of those modules are imported before any file is opened, so they leave slow libraries until they are used.
"""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Set
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import NamedTuple

from sparsenb.io import formats
from sparsenb.io.location import Location
from sparsenb.io.model import Source
from sparsenb.io.writer import Writer

HEAD_BYTES = 1024


class Probe(NamedTuple):
    """A file and its first bytes, or a folder and none."""

    location: Location
    head: bytes


class Match(IntEnum):
    """How well a format knows a file. The best match reads it."""

    NONE = 0
    LAST_RESORT = auto()
    SUFFIX = auto()
    CONTENT = auto()
    # A convention on top of another format, as GeoTIFF is on TIFF.
    CONVENTION = auto()


class Fit(IntEnum):
    """How well an output suits an input. Of the outputs that share a suffix, the best fit is written."""

    ON_REQUEST = auto()
    SECOND_CHOICE = auto()
    USUAL = auto()
    KEEPS_MORE = auto()
    SAME_FORMAT = auto()
    # Nothing else with this suffix could say where the image lies.
    KEEPS_PLACE = auto()


@dataclass(frozen=True)
class Output:
    """A choice of `--format`.

    Attributes
    ----------
    suffixes
        The names that imply it, the usual one first.
    writer
        The class that writes a source, and says what it can hold.
    fit
        Given the source and the names of the result's dtypes.
    """

    name: str
    suffixes: tuple[str, ...]
    writer: Callable[[Source], type[Writer]]
    fit: Callable[[Source, Set[str]], Fit] = lambda source, dtypes: Fit.USUAL


@dataclass(frozen=True, kw_only=True)
class Format:
    """A kind of file.

    Attributes
    ----------
    suffixes
        In lower case. They pick the images out of a folder.
    signatures
        What its files start with. A format that has none is known by its suffixes.
    recognise
        In place of both rules, for a format that must look further.
    reads_together
        Whether a window at a URL is best read in parts, by many threads at once. Not so behind a lock.
    closes_files
        Whether its sources hold no file open between reads, so that many may be kept.
    """

    suffixes: tuple[str, ...]
    read: Callable[[Location], Source]
    signatures: tuple[bytes, ...] = ()
    recognise: Callable[[Probe], Match] | None = None
    outputs: tuple[Output, ...] = ()
    reads_together: bool = True
    closes_files: bool = False

    def match(self, probe: Probe) -> Match:
        if self.recognise:
            return self.recognise(probe)
        if self.signatures:
            return Match.CONTENT if probe.head.startswith(self.signatures) else Match.NONE
        return Match.SUFFIX if probe.location.suffix in self.suffixes else Match.NONE


_registered: list[Format] = []


def register(format: Format) -> None:
    _registered.append(format)


@functools.cache
def _import_formats() -> None:
    for module in pkgutil.iter_modules(formats.__path__):
        importlib.import_module(f"{formats.__name__}.{module.name}")


def all_formats() -> list[Format]:
    _import_formats()
    return list(_registered)


def outputs() -> dict[str, Output]:
    """What can be written, by name."""
    found = [output for format in all_formats() for output in format.outputs]
    return {output.name: output for output in sorted(found, key=lambda output: output.name)}
