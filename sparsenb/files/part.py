"""One image on its way to the output."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from sparsenb.engine.job import Job
from sparsenb.engine.plan import Plan
from sparsenb.engine.planning import make_plan
from sparsenb.files.dither import Dither
from sparsenb.files.inputs import Input
from sparsenb.files.layout import half_tile, needs_unpacking
from sparsenb.files.passes import Copy, Denoise, Halve, Pass
from sparsenb.files.tile_store import TileStore
from sparsenb.files.values import nodata_as
from sparsenb.io.model import Image
from sparsenb.io.pixels import Array, Shape
from sparsenb.io.writer import Writer, level_shape

_HALVED_BYTES = 2**22


@dataclass
class Part:
    """It is copied if it has no job."""

    input: Input
    image: Image
    job: Job | None
    unpacked: TileStore | None = None
    plan: Plan | None = None

    def unpacking(self, tile: Shape, folder: Path) -> list[Pass]:
        """The step that makes a faster copy of the input, if it needs one."""
        pixels = self.image.pixels
        if self.job is None or not needs_unpacking(self.job, pixels, tile):
            return []
        self.unpacked = TileStore(folder, pixels.shape, pixels.dtype, pixels.block_shape())
        return [Copy(self.unpacked, self.input)]

    def make_plan(self) -> None:
        if self.job is None or self.plan:
            return
        self.plan = make_plan(self.job, self.input.to_denoise(self.unpacked).read_masked)
        if (flags := self.copied_bands()) is not None and flags.all():
            self.job = self.plan = None
            self.image = replace(self.image, copied="an array of labels, classes or flags")

    def copied_bands(self) -> Array | None:
        """True for each band that passes through, with the image's axes."""
        if self.job is None:
            return np.ones([1] * len(self.image.shape), bool)
        if self.plan is None or not self.plan.copied_bands:
            return None
        axes, shape = self.job.axes, self.image.shape
        channels, bands = (
            np.arange(shape[axes.index(a)]).reshape([-1 if b == a else 1 for b in axes]) if a in axes else 0
            for a in "CS"
        )
        numbers = np.zeros([1] * len(axes), int) + channels * np.size(bands) + bands
        return np.isin(numbers, self.plan.copied_bands)

    def output(self, wanted: str | None, kind: type[Writer] | None = None) -> Image:
        """The image with the dtype in which it is written. Its pixels cannot be read yet."""
        image, has_classes = self.image, self.copied_bands() is not None
        if self.job is None or wanted == "same":
            return replace(image, has_classes=has_classes)
        result = self.job.result_dtype
        dtype = np.dtype(wanted or (kind.default_dtype(image.dtype, result) if kind else result))
        nodata, *_ = (nodata_as(marker, dtype) for marker in (image.nodata, *image.also_missing))
        return replace(
            image, pixels=replace(image.pixels, dtype=dtype), nodata=nodata, has_classes=has_classes
        )

    def steps(self, writer: Writer, number: int, tile: Shape, folder: Path) -> list[Pass]:
        """One for each level of the writer's image, and none if it can read that from the input."""
        image, copied = writer.source.images[number], self.copied_bands()
        if self.plan is None and writer.levels(image) == 1 and writer.target(number, 0) is None:
            return []

        def store(level: int, cores: Shape) -> TileStore:
            shape, target = level_shape(image, level), writer.target(number, level)
            return TileStore(folder / f"tiles-{number}-{level}", shape, image.dtype, cores, target)

        full = larger = store(0, tile)
        unit = writer.chunks(image) or tuple(512 if letter in "YX" else 1 for letter in image.axes)
        halvings: list[Halve] = []
        matching = 0
        for level in range(1, writer.levels(image)):
            if matching == len(halvings) and (
                cores := half_tile(larger.tile, larger.shape, image.axes, unit)
            ):
                matching += 1
            else:
                cores = replace(image.pixels, shape=level_shape(image, level)).block_shape(
                    _HALVED_BYTES, unit
                )
            halvings.append(
                Halve(store(level, cores), larger, image.axes, image.nodata, copied, Dither.of(image, level))
            )
            larger = halvings[-1].store
        if self.plan is None:
            return [Copy(full, self.input), *halvings]
        return [
            Denoise(full, self.input, self.unpacked, self.plan, copied, tuple(halvings[:matching])),
            *halvings,
        ]

    def note(self) -> str | None:
        """A line on what is copied."""
        if self.plan is None:
            return f"{self.image.name} is copied as it is: it is {self.image.copied}"
        names = dict(enumerate(self.image.names))
        bands = [
            f"{band} ({names[band]})" if names.get(band) else str(band) for band in self.plan.copied_bands
        ]
        return f"{self.image.name}: bands copied as they are: {', '.join(bands)}" if bands else None

    def describe(self) -> dict[str, Any]:
        return {
            "name": self.image.name,
            **(self.plan.describe() if self.plan else {"copied": self.image.copied}),
        }
