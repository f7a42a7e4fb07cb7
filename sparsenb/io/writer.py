"""What every output format provides."""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Protocol

import numpy as np

from sparsenb.errors import InputError
from sparsenb.geometry.tiling import Window
from sparsenb.io.model import Image, Source
from sparsenb.io.output_path import OutputPath
from sparsenb.io.pixels import BLOCK_BYTES, Array, Pixels
from sparsenb.labels.attributes import RECORD_KEY as RECORD_KEY
from sparsenb.support.array_types import Shape

RECORD_SUFFIX = ".sparsenb.json"
# GDAL takes these for the metadata, overviews and mask of a file in any format.
_GDAL_SIDECARS = (".aux.xml", ".ovr", ".msk")
DATASETS = "other variables, coordinates and attributes"

Pyramid = list[Pixels]


class Target(Protocol):
    """An array of the output that tasks write themselves, in whole files. It can be pickled."""

    @property
    def has_one_marker(self) -> bool:
        """Whether it wants nodata in every missing pixel, as `Image.with_one_marker` gives it."""

    def write(self, window: Window, values: Array) -> None: ...

    def is_written(self, window: Window) -> bool:
        """Whether every file under a window is there."""

    def pixels(self) -> Pixels: ...


class Writer(ABC):
    """Writes the images of `source`, which already have their final dtype, to `path`, which is local.

    Making one touches no file, and refuses what the format cannot hold.
    """

    title: ClassVar[str]
    holds: ClassVar[Collection[str]] = ()
    holds_several: ClassVar[bool] = False
    dtypes: ClassVar[tuple[str, ...]] = ()
    # What is added to an output's name for the files beside it that describe it.
    sidecars: ClassVar[tuple[str, ...]] = ()
    # Suffixes, in place of its own, of the files from which GDAL would take its place on the ground.
    world_files: ClassVar[tuple[str, ...]] = ()

    def __init__(self, source: Source, path: Path) -> None:
        self.source, self.path = source, path
        if len(source.images) > 1 and not self.holds_several:
            names = ", ".join(image.name for image in source.images[:8])
            raise InputError(
                f"{self.title} holds one image and {source.name} has {len(source.images)} ({names}): "
                "choose one with --series, or another format"
            )
        for image in source.images:
            if self.dtypes and image.dtype.name not in self.dtypes:
                raise InputError(
                    f"{self.title} cannot hold {image.dtype}: choose another format, "
                    f"or round with --dtype ({', '.join(self.dtypes)})"
                )
            self.check(image)

    @classmethod
    def companions(cls, name: str) -> list[str]:
        """The names beside an output that belong to it. One left from before would misdescribe it."""
        stem = posixpath.splitext(name)[0]
        worlds = [stem + case for suffix in cls.world_files for case in (suffix, suffix.upper())]
        return [name + suffix for suffix in (*_GDAL_SIDECARS, *cls.sidecars)] + worlds

    @classmethod
    def own_files(cls, folder: OutputPath, names: Collection[str]) -> set[str]:
        """Those of a folder's files that belong to an output of this format. No other may be deleted."""
        return set()

    @classmethod
    def mirrors(cls, source: Source) -> bool:
        """Whether the output has the input's structure, in which every array has its place."""
        return False

    @classmethod
    def default_dtype(cls, stored: np.dtype, result: np.dtype) -> np.dtype:
        return result

    @classmethod
    def chunks(cls, image: Image) -> Shape | None:
        """For a format that tasks write themselves, the shape of which each must write a multiple."""
        return None

    @property
    def is_sharded(self) -> bool:
        """Whether the chunks of each tile go into one file."""
        return False

    def check(self, image: Image) -> None:  # noqa: B027
        """Refuse an image that this format cannot hold."""

    def require_axes(self, image: Image, letters: str) -> None:
        spare = [a for a, size in zip(image.axes, image.shape, strict=True) if size > 1 and a not in letters]
        if spare:
            raise InputError(
                f"{self.title} cannot hold the {spare[0]} axis of an image with axes {image.axes}: "
                "choose another format"
            )

    def keeps(self, feature: str) -> bool:
        return feature in self.holds

    def resolutions(self, image: Image) -> int:
        """How many resolutions to write, each half the size of the one before."""
        return 1

    def bytes_to_finish(self) -> int:
        """About the peak memory of `finish`."""
        return 4 * BLOCK_BYTES

    def prepare(self, chunks_in: OutputPath, tiles: Sequence[Sequence[Shape]]) -> None:  # noqa: B027
        """Lay out the targets, given the tile of each image at each level.

        They put their files under `chunks_in`, which is merged with `path` after `finish`.
        """

    def target(self, index: int, level: int) -> Target | None:
        """Where tasks write a level of an image, or None if `finish` does."""
        return None

    @abstractmethod
    def finish(self, results: list[Pyramid], record: str) -> None:
        """Complete the output."""

    def is_whole(self, output: OutputPath) -> bool:
        """Whether an output that this writer made still has all its files."""
        return True

    def only_image(self, results: list[Pyramid]) -> Image:
        return replace(self.source.images[0], pixels=results[0][0])

    def write_record_beside(self, record: str) -> None:
        self.path.with_name(self.path.name + RECORD_SUFFIX).write_text(record, encoding="utf-8")


def with_record_beside(source: Source) -> Source:
    """For formats that have no room for the record."""
    main = source.files[0]
    beside = main.at(main.path + RECORD_SUFFIX)
    if not main.is_local or not beside.exists():
        return source
    return replace(
        source, files=[*source.files, beside], record=Path(beside.path).read_text("utf-8-sig", "replace")
    )


def resolutions_down_to(side: int, image: Image) -> int:
    """How many levels it takes until the plane fits in a square."""
    return 1 + ((max(image.size("Y"), image.size("X")) - 1) // side).bit_length()


def level_shape(image: Image, level: int) -> Shape:
    return tuple(-(-n >> level) if a in "YX" else n for a, n in zip(image.axes, image.shape, strict=True))


def write_raw(path: Path, offset: int, pixels: Pixels) -> None:
    """Write pixels uncompressed, in C order, into a file whose header is there."""
    with path.open("r+b") as file:
        file.seek(offset)
        file.writelines(block.data for block in pixels.in_order())
