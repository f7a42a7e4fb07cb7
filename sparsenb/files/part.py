"""One image on its way to the output."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from sparsenb.engine import footprint, sizing
from sparsenb.engine.job import Job
from sparsenb.engine.plan import Plan, ReadWindow
from sparsenb.engine.planning import make_plan
from sparsenb.engine.tile import denoise_tile
from sparsenb.files.inputs import Input
from sparsenb.files.passes import Copy, Denoise, Pass
from sparsenb.files.pyramid import halvings_of
from sparsenb.files.tile_store import TileStore
from sparsenb.files.values import stored_as
from sparsenb.geometry.tiling import whole
from sparsenb.io.model import Image
from sparsenb.io.output_path import OutputPath
from sparsenb.io.pixels import Array, Pixels, in_memory
from sparsenb.io.writer import Writer, level_shape
from sparsenb.support.array_types import Shape

SMALL_BYTES = 2**24  # an image that is quick to decode again and again


@dataclass(frozen=True)
class Stack:
    """Variables that are the bands of one job, along its first axis. `indices` are those in their file."""

    job: Job
    images: tuple[Image, ...]
    indices: tuple[int, ...]
    plan: Plan | None = None


@dataclass(frozen=True)
class Part:
    """It is copied if it has no job. One that was denoised in memory has its `result`, as it is stored."""

    input: Input
    image: Image
    job: Job | None
    unpacked: TileStore | None = None
    plan: Plan | None = None
    stack: Stack | None = None
    result: Array | None = None

    @property
    def is_small(self) -> bool:
        return self.image.pixels.nbytes <= SMALL_BYTES

    @property
    def follows(self) -> bool:
        """Whether the tasks of another variable make its tiles too."""
        return self.stack is not None and self.input.index != self.stack.indices[0]

    @property
    def work(self) -> Job:
        """The job that its tasks run."""
        assert self.job is not None
        return self.stack.job if self.stack else self.job

    def _in_work(self, sides: Shape) -> Shape:
        return (len(self.stack.images), *sides) if self.stack else sides

    def written_chunk(self, kind: type[Writer]) -> Shape | None:
        """What a tile must be a multiple of, for each variable that it is written to."""
        chunks = [kind.chunks(image) for image in (self.stack.images if self.stack else [self.image])]
        return tuple(map(math.lcm, *filter(None, chunks))) if all(chunks) else None

    def storage(self, kind: type[Writer] | None = None) -> sizing.Storage:
        written = self.written_chunk(kind) if kind else None
        return sizing.Storage(self._in_work(self._stored_chunk), written and self._in_work(written))

    @property
    def _stored_chunk(self) -> Shape:
        return tuple(map(min, self.image.pixels.chunks, self.image.shape))

    def tile(self, kind: type[Writer], task_bytes: int, threads: int) -> Shape:
        if self.job is None:
            return self.image.pixels.block_shape(unit=kind.chunks(self.image))
        tile = sizing.tile_shape(self.work, task_bytes - self.input.mask_bytes(), threads, self.storage(kind))
        return tile[-len(self.image.shape) :]

    def task_bytes(self, kind: type[Writer], tile: Shape) -> int:
        """About the peak memory of making a tile."""
        if self.job is None:
            return self.copying_bytes(tile)
        return sizing.task_bytes(self.work, self._in_work(tile), self.storage(kind)) + self.input.mask_bytes()

    def planning_bytes(self) -> int:
        return footprint.planning_bytes(self.work) if self.job else 0

    def copying_bytes(self, tile: Shape) -> int:
        """About the peak memory of copying a tile: the tile, and the chunk that is being decoded."""
        return self.image.dtype.itemsize * (math.prod(tile) + math.prod(self._stored_chunk))

    def needs_unpacking(self, tile: Shape) -> bool:
        """Whether tiles would decode the same chunks so often that it pays to decode each once, to disk."""
        if self.job is None or self.is_small:
            return False
        window = footprint.window_shape(self.job, tile)
        decoded = [
            chunk if side == 1 else min(size, side + chunk - 1)
            for size, side, chunk in zip(self.image.shape, window, self._stored_chunk, strict=True)
        ]
        return math.prod(decoded) > 3 * math.prod(window)

    def with_unpacked_copy(self, tile: Shape, folder: OutputPath) -> Self:
        """With a place for a faster copy of the input, if it needs one."""
        if not self.needs_unpacking(tile):
            return self
        pixels = self.image.pixels
        return replace(self, unpacked=TileStore(folder, pixels.shape, pixels.dtype, pixels.block_shape()))

    def planned(self) -> Self:
        """With its plan, if it is denoised alone."""
        if self.job is None or self.plan or self.stack:
            return self
        return self.with_plan(self.plan_from(self.input.to_denoise(self.unpacked).read_masked))

    def denoised(self, dtype: str | None, kind: type[Writer], threads: int) -> Self:
        """With its plan and result, from one reading of all its pixels."""
        core = whole(self.image.shape)
        pixels = self.input.to_denoise().read_masked(core)
        part = self.with_plan(make_plan(self.work, pixels.__getitem__))
        if part.plan is None:
            return part
        result = denoise_tile(part.plan, pixels.__getitem__, core, threads=threads)
        stored = stored_as(
            result, pixels, core, self.image, part.output(dtype, kind).dtype, part.copied_bands()
        )
        return replace(part, result=stored)

    def plan_from(self, read_window: ReadWindow) -> Plan:
        """For its `work`. At a URL, the windows are fetched all at once."""
        is_light = self.unpacked is None and self.image.pixels.has_small_chunks
        return make_plan(
            self.work, read_window, self.input.source.open().files[0].for_each if is_light else map
        )

    def with_plan(self, plan: Plan) -> Self:
        """Or as a part to copy, if the plan finds nothing but classes and flags."""
        if len(plan.copied_bands) < len(plan.bands):
            return replace(self, plan=plan)
        return replace(
            self, job=None, image=replace(self.image, copied="an array of labels, classes or flags")
        )

    def copied_bands(self) -> Array | None:
        """True for each band that passes through, with the image's axes."""
        if self.job is None:
            return np.ones([1] * len(self.image.shape), bool)
        if self.plan is None or not self.plan.copied_bands:
            return None
        layout = self.job.layout
        channels, bands = layout.canonical_shape[-5:-3]
        copied = np.zeros(layout.from_canonical((channels, bands, 1, 1, 1), 1), bool)
        layout.view(copied).flat[list(self.plan.copied_bands)] = True
        return copied

    def output(self, wanted: str | None, kind: type[Writer] | None = None) -> Image:
        """The image with the dtype in which it is written. Its pixels cannot be read yet."""
        image, has_classes = self.image, self.copied_bands() is not None
        if self.job is None or wanted == "same":
            return replace(image, has_classes=has_classes)
        result = self.job.result_dtype
        dtype = np.dtype(wanted or (kind.default_dtype(image.dtype, result) if kind else result))
        return replace(image.stored_as(dtype), has_classes=has_classes)

    def passes(self, writer: Writer, number: int, tile: Shape, folder: OutputPath) -> list[Pass]:
        """One for each level of the writer's image, and none if it can read that from `ready_pixels`."""
        image, copied = writer.source.images[number], self.copied_bands()
        is_ready = self.plan is None or self.result is not None
        if is_ready and writer.resolutions(image) == 1 and writer.target(number, 0) is None:
            return []

        def store(level: int, tile: Shape) -> TileStore:
            shape, target = level_shape(image, level), writer.target(number, level)
            return TileStore(folder / f"tiles-{number}-{level}", shape, image.dtype, tile, target)

        full = store(0, tile)
        in_step, later = halvings_of(full, image, writer, copied, store)
        if self.plan is None:
            return [Copy(full, self.input), *in_step, *later]
        first = Denoise(full, self.input, self.unpacked, self.plan, copied, tuple(in_step), self.result)
        return [first, *in_step, *later]

    def ready_pixels(self) -> Pixels:
        """Those to write, if it has no passes."""
        return self.image.pixels if self.result is None else in_memory(self.result)

    def note(self) -> str | None:
        """A line on what is copied."""
        if self.plan is None:
            return f"{self.image.name} is copied as it is: it is {self.image.copied}"
        names = dict(enumerate(self.plan.job.band_names))
        bands = [
            f"{band} ({names[band]})" if names.get(band) else str(band) for band in self.plan.copied_bands
        ]
        return f"{self.image.name}: bands copied as they are: {', '.join(bands)}" if bands else None

    def describe(self) -> dict[str, Any]:
        return {
            "name": self.image.name,
            **(self.plan.describe() if self.plan else {"copied": self.image.copied}),
            **({"together": list(self.stack.job.band_names)} if self.stack and self.plan else {}),
        }
