"""One input to one output: checks, plans, rounds of tasks, and the move into place."""

import hashlib
import json
import logging
import shutil
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from dask.system import CPU_COUNT
from numpy.typing import DTypeLike

from sparsenb.errors import InputError
from sparsenb.files.inputs import Input, Options, open_inputs
from sparsenb.files.layout import choose_tile, needs_unpacking
from sparsenb.files.pools import Pool
from sparsenb.files.progress import run_round
from sparsenb.files.stage import Stage
from sparsenb.files.steps import Copy, Denoise, Halve, Step
from sparsenb.files.values import nodata_as
from sparsenb.files.workspace import Workspace, check_output
from sparsenb.io.location import PathLike
from sparsenb.io.model import PALETTE, PREVIEW, Image
from sparsenb.io.pixels import Array, Shape
from sparsenb.io.suffixes import FORMATS
from sparsenb.io.writer import Writer, level_shape
from sparsenb.io.writing import format_for, writer_for
from sparsenb.job import Job
from sparsenb.plan import Plan, make_plan
from sparsenb.version import __version__

logger = logging.getLogger(__name__)

RECORD_FORMAT = 1
_DTYPES = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "float16", "float32", "float64")


class MetadataWarning(UserWarning):
    """The output's format cannot hold something that the input has."""


@dataclass
class Part:
    """One image on its way to the output. It is copied if it has no job."""

    input: Input
    image: Image
    job: Job | None
    unpacked: Stage | None = None
    plan: Plan | None = None

    def make_plan(self) -> None:
        if self.job:
            self.plan = make_plan(self.job, self.input.to_denoise(self.unpacked).read_masked)

    def copied_bands(self) -> Array | None:
        """True for each band that passes through, with the image's axes."""
        if self.plan is None or not self.plan.copied_bands:
            return None
        axes, shape = self.plan.job.axes, self.image.shape
        channels, bands = (
            np.arange(shape[axes.index(a)]).reshape([-1 if b == a else 1 for b in axes]) if a in axes else 0
            for a in "CS"
        )
        numbers = np.zeros([1] * len(axes), int) + channels * np.size(bands) + bands
        return np.isin(numbers, self.plan.copied_bands)


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


class Conversion:
    """Making one reads only metadata, and refuses what cannot be done."""

    def __init__(
        self, path: PathLike, output: Path, options: Options, dtype: DTypeLike | None, format: str | None
    ) -> None:
        if format is not None and format not in FORMATS:
            raise InputError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
        self.dtype = _dtype_name(dtype)
        self.source, inputs, chosen = open_inputs(path, options)
        self.workspace = Workspace(output)
        self.files = inputs[0].files()
        parts = {
            at: Part(inputs[at], inputs[at].image(), inputs[at].job(options.settings))
            for at in sorted(chosen)
        }

        dtypes = {self._dtype(part).name for part in parts.values()}
        described = replace(self.source, images=[part.image for part in parts.values()])
        self.format = format or format_for(output, described, dtypes)
        self.kind = writer_for(self.format, described)
        self.left_out = []
        for at, image in enumerate(self.source.images):
            if at in chosen:
                continue
            if self.kind.mirrors(self.source) or (
                self.kind.holds_several and options.series is None and image.copied in (PREVIEW, PALETTE)
            ):
                parts[at] = Part(inputs[at], replace(image, copied=image.copied or "not chosen"), None)
            elif options.series is None:
                self.left_out.append(f"array {image.name}")
        self.parts = [parts[at] for at in sorted(parts)]
        self._writer(output)
        settings = [[part.input.index, part.job and part.job.describe()] for part in self.parts]
        self.identity = {
            "version of sparsenb": __version__,
            "input": _digest([inputs[0].source.fingerprint, inputs[0].mask and inputs[0].mask.fingerprint]),
            "settings": _digest([settings, self.format, self.dtype, options.nodata]),
        }
        self.key = _digest(self.identity)

    def _dtype(self, part: Part, kind: type[Writer] | None = None) -> np.dtype:
        if part.job is None or self.dtype == "same":
            return part.image.dtype
        result = part.job.result_dtype
        if part.copied_bands() is not None:
            result = np.result_type(result, part.image.dtype)  # 32-bit flags need float64
        return np.dtype(self.dtype or (kind.default_dtype(part.image.dtype, result) if kind else result))

    def _writer(self, path: Path) -> Writer:
        images = []
        for part in self.parts:
            dtype = self._dtype(part, self.kind)
            for marker in part.image.also_missing:
                nodata_as(marker, dtype)
            pixels, has_classes = replace(part.image.pixels, dtype=dtype), part.copied_bands() is not None
            nodata = nodata_as(part.image.nodata, dtype)
            images.append(replace(part.image, pixels=pixels, nodata=nodata, has_classes=has_classes))
        return self.kind(replace(self.source, images=images), path)

    def run(self, pool: Pool, *, overwrite: bool, restart: bool, progress: bool) -> None:
        workspace = self.workspace
        check_output(workspace.output, self.files, overwrite)
        with workspace.claimed(self.identity, restart):
            pool.check([file.path for file in self.files if file.is_local], workspace.folder)
            try:
                writer = self._write(pool, progress)
            except InputError as error:
                # Damaged pixels leave nothing behind. A disk or a network may just have failed for a while.
                may_pass = getattr(error.__cause__, "strerror", None) or not self.files[0].is_local
                if not workspace.resumed and not may_pass:
                    workspace.discard()
                raise
            if self.source.fingerprint() != self.parts[0].input.source.fingerprint:
                raise InputError(f"{self.source.name} changed while it was being read")
            check_output(workspace.output, self.files, overwrite)
            workspace.publish(writer.sidecars)

    def _write(self, pool: Pool, progress: bool) -> Writer:
        workspace = self.workspace

        def run(steps: list[Step], title: str) -> None:
            run_round(pool, steps, title if progress else None)

        if not workspace.resumed:
            self._check_disk()
            workspace.settle("tiles", [self._tile(part, pool) for part in self.parts])
        tiles = [tuple(tile) for tile in workspace.state["tiles"]]
        run(self._unpack_steps(tiles), "unpacking")
        self._make_plans()
        workspace.settle("noise model", _digest([part.plan and part.plan.describe() for part in self.parts]))

        writer = self._writer(workspace.result)
        lost = self._announce(writer)
        if not workspace.state.get("prepared"):
            shutil.rmtree(workspace.result, ignore_errors=True)
            writer.prepare()
            workspace.settle("prepared", True)
        pyramids = [self._steps(writer, number, tile) for number, tile in enumerate(tiles)]
        for level in range(max(map(len, pyramids))):
            steps = [pyramid[level] for pyramid in pyramids if level < len(pyramid)]
            run_round(pool, steps, None if not progress or level > 1 else "pyramid" if level else "denoising")
        results = [
            [step.stage.pixels() for step in pyramid] or [part.image.pixels]
            for part, pyramid in zip(self.parts, pyramids, strict=True)
        ]
        if sum(levels[0].nbytes for levels in results) > 2**30:
            logger.info("finishing %s", workspace.output.name)
        writer.finish(results, self._record(lost))
        return writer

    def _check_disk(self) -> None:
        needed = sum(image.pixels.nbytes for image in self._writer(self.workspace.result).source.images)
        free = shutil.disk_usage(self.workspace.root).free
        sizes = f"the result has {needed / 1e9:,.1f} GB uncompressed, and {free / 1e9:,.1f} GB are free"
        if self.kind.chunks(self.parts[0].image) is None and needed > free:
            raise InputError(f"there is no room for {self.workspace.output.name}: {sizes}")
        if needed * (1 if self.kind.chunks(self.parts[0].image) else 2) > free:
            logger.warning("the disk may fill up: %s", sizes)

    def _tile(self, part: Part, pool: Pool) -> Shape:
        written = self.kind.chunks(part.image)
        if part.job is None:
            return part.image.pixels.block_shape(unit=written)
        return choose_tile(
            part.job, part.image.pixels, written, pool.task_bytes, -(-pool.threads // len(self.parts))
        )[0]

    def _unpack_steps(self, tiles: list[Shape]) -> list[Step]:
        for number, (part, tile) in enumerate(zip(self.parts, tiles, strict=True)):
            pixels = part.image.pixels
            if part.job and needs_unpacking(part.job, pixels, tile):
                folder = self.workspace.folder / f"tiles-{number}-input"
                part.unpacked = Stage(folder, pixels.shape, pixels.dtype, pixels.block_shape())
        return [Copy(part.unpacked, part.input) for part in self.parts if part.unpacked]

    def _make_plans(self) -> None:
        with ThreadPoolExecutor(min(4, CPU_COUNT)) as executor:
            list(executor.map(Part.make_plan, self.parts))
        for part in self.parts:
            if (flags := part.copied_bands()) is not None and flags.all():
                part.job, part.image = (
                    None,
                    replace(part.image, copied="an array of labels, classes or flags"),
                )
        if not any(part.job for part in self.parts):
            raise InputError(f"{self.source.name} cannot be denoised: it holds labels, classes or flags")

    def _announce(self, writer: Writer) -> list[str]:
        """Name what is copied and what the output will lack, and return the latter."""
        for part in self.parts:
            if part.job is None:
                logger.info("%s is copied as it is: it is %s", part.image.name, part.image.copied)
            elif part.plan and part.plan.copied_bands:
                names = part.image.names
                bands = [
                    f"{b} ({names[b]})" if b < len(names) and names[b] else str(b)
                    for b in part.plan.copied_bands
                ]
                logger.info("%s: bands copied as they are: %s", part.image.name, ", ".join(bands))
        features = [
            *(name for image in writer.source.images for name in image.features()),
            *self.source.extras,
        ]
        lost = [str(name) for name in dict.fromkeys(features) if not writer.keeps(name)] + self.left_out
        if lost:
            message = (
                f"{self.workspace.output.name} ({writer.title}) will not have the input's {'; '.join(lost)}"
            )
            warnings.warn(message, MetadataWarning, stacklevel=2)
        return lost

    def _steps(self, writer: Writer, number: int, tile: Shape) -> list[Step]:
        """One for each level of the image, and none if the writer can read it from the input."""
        part, image = self.parts[number], writer.source.images[number]
        count = writer.levels(image)
        if part.job is None and count == 1 and writer.target(number, 0) is None:
            return []
        unit = self.kind.chunks(image) or tuple(512 if letter in "YX" else 1 for letter in image.axes)
        whole = np.ones([1] * len(tile), bool)
        steps: list[Step] = []
        for level in range(count):
            shape = level_shape(image, level)
            cores = replace(image.pixels, shape=shape).block_shape(2**22, unit) if level else tile
            folder = self.workspace.folder / f"tiles-{number}-{level}"
            stage = Stage(folder, shape, image.dtype, cores, writer.target(number, level))
            if level:
                steps.append(
                    Halve(
                        stage,
                        steps[-1].stage,
                        image.axes,
                        image.nodata,
                        whole if part.job is None else part.copied_bands(),
                    )
                )
            elif part.job and part.plan:
                steps.append(Denoise(stage, part.input, part.unpacked, part.plan, part.copied_bands()))
            else:
                steps.append(Copy(stage, part.input))
        return steps

    def _record(self, lost: list[str]) -> str:
        images = [
            {
                "name": part.image.name,
                **(part.plan.describe() if part.job and part.plan else {"copied": part.image.copied}),
            }
            for part in self.parts
        ]
        record = {"format": RECORD_FORMAT, "version": __version__, "input": self.source.name, "key": self.key}
        earlier = {"input_record": self.source.record} if self.source.record else {}
        return json.dumps(record | {"images": images, "not_kept": lost} | earlier)


def _dtype_name(dtype: DTypeLike | None) -> str | None:
    if dtype is None or (isinstance(dtype, str) and dtype == "same"):
        return dtype
    name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    if name not in _DTYPES:
        raise InputError(f"dtype must be one of same, {', '.join(_DTYPES)}, not {name!r}")
    return name
