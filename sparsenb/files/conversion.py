"""One input to one output: checks, plans, rounds of tasks, and the move into place."""

import hashlib
import json
import logging
import shutil
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from dask.utils import format_bytes
from numpy.typing import DTypeLike

from sparsenb.engine.notes import log_doubts
from sparsenb.errors import InputError
from sparsenb.files.inputs import Request, open_inputs
from sparsenb.files.layout import SMALL_BYTES, choose_tile
from sparsenb.files.part import Part
from sparsenb.files.pools import Pool
from sparsenb.files.progress import run_round
from sparsenb.files.workspace import Workspace, check_output
from sparsenb.io.location import PathLike
from sparsenb.io.model import PALETTE, PREVIEW
from sparsenb.io.pixels import Shape
from sparsenb.io.suffixes import FORMATS
from sparsenb.io.writer import Writer
from sparsenb.io.writing import format_for, writer_for
from sparsenb.version import __version__

logger = logging.getLogger(__name__)

RECORD_FORMAT = 1
_TITLES = {0: "denoising", 1: "pyramid"}  # smaller levels take too little time for a bar
_DTYPES = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "float16", "float32", "float64")


class MetadataWarning(UserWarning):
    """The output's format cannot hold something that the input has."""


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


class Conversion:
    """Making one reads only metadata, and refuses what cannot be done."""

    def __init__(
        self, path: PathLike, output: Path, request: Request, dtype: DTypeLike | None, format: str | None
    ) -> None:
        if format is not None and format not in FORMATS:
            raise InputError(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
        self.dtype = _dtype_name(dtype)
        self.source, inputs, chosen = open_inputs(path, request)
        self.workspace = Workspace(output)
        self.files = inputs[0].files()
        parts = {at: Part(inputs[at], inputs[at].image(), inputs[at].job()) for at in sorted(chosen)}

        dtypes = {part.output(self.dtype).dtype.name for part in parts.values()}
        described = replace(self.source, images=[part.image for part in parts.values()])
        self.format = format or format_for(output, described, dtypes)
        self.kind = writer_for(self.format, described)
        self.left_out = []
        for at, image in enumerate(self.source.images):
            if at in chosen:
                continue
            if self.kind.mirrors(self.source) or (
                self.kind.holds_several and request.series is None and image.copied in (PREVIEW, PALETTE)
            ):
                parts[at] = Part(inputs[at], replace(image, copied=image.copied or "not chosen"), None)
            elif request.series is None:
                self.left_out.append(f"array {image.name}")
        self.parts = [parts[at] for at in sorted(parts)]
        self._writer(output)
        settings = [[part.input.index, part.job and part.job.settings.describe()] for part in self.parts]
        self.identity = {
            "version of sparsenb": __version__,
            "input": _digest([inputs[0].source.fingerprint, inputs[0].mask and inputs[0].mask.fingerprint]),
            "settings": _digest([settings, self.format, self.dtype, request.settings.nodata]),
        }
        self.key = _digest(self.identity)

    def _writer(self, path: Path) -> Writer:
        images = [part.output(self.dtype, self.kind) for part in self.parts]
        return self.kind(replace(self.source, images=images), path)

    def plan_if_small(self) -> None:
        """Larger images wait for `run`, which may unpack them first."""
        for part in self.parts:
            if part.image.pixels.nbytes <= SMALL_BYTES:
                part.make_plan()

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

        if not workspace.resumed:
            self._check_disk()
            workspace.settle("tiles", [self._tile(part, pool) for part in self.parts])
        tiles = [tuple(tile) for tile in workspace.state["tiles"]]
        unpacking = [
            step
            for number, part in enumerate(self.parts)
            for step in part.unpacking(tiles[number], workspace.folder / f"tiles-{number}-input")
        ]
        run_round(pool, unpacking, "unpacking" if progress else None)
        self._make_plans()
        workspace.settle("noise model", _digest(list(map(Part.describe, self.parts))))

        writer = self._writer(workspace.result)
        lost = self._announce(writer)
        if not workspace.state.get("prepared"):
            shutil.rmtree(workspace.result, ignore_errors=True)
            writer.prepare()
            workspace.settle("prepared", True)
        pyramids = [part.steps(writer, at, tiles[at], workspace.folder) for at, part in enumerate(self.parts)]
        for level in range(max(map(len, pyramids))):
            steps = [pyramid[level] for pyramid in pyramids if level < len(pyramid)]
            run_round(pool, steps, _TITLES.get(level) if progress else None)
        results = [
            [step.store.pixels() for step in pyramid] or [part.image.pixels]
            for part, pyramid in zip(self.parts, pyramids, strict=True)
        ]
        if sum(levels[0].nbytes for levels in results) > 2**30:
            logger.info("finishing %s", workspace.output.name)
        writer.finish(results, self._record(lost))
        return writer

    def _check_disk(self) -> None:
        needed = sum(image.pixels.nbytes for image in self._writer(self.workspace.result).source.images)
        free = shutil.disk_usage(self.workspace.root).free
        sizes = f"the result has {format_bytes(needed)} uncompressed, and {format_bytes(free)} are free"
        if self.kind.chunks(self.parts[0].image) is None and needed > free:
            raise InputError(f"there is no room for {self.workspace.output.name}: {sizes}")
        if needed * (1 if self.kind.chunks(self.parts[0].image) else 2) > free:
            logger.warning("the disk may fill up: %s", sizes)

    def _tile(self, part: Part, pool: Pool) -> Shape:
        written = self.kind.chunks(part.image)
        if part.job is None:
            return part.image.pixels.block_shape(unit=written)
        threads = -(-pool.threads // len(self.parts))
        return choose_tile(part.job, part.image.pixels, written, pool.task_bytes, threads)[0]

    def _make_plans(self) -> None:
        for part in self.parts:
            part.make_plan()
        if not any(part.job for part in self.parts):
            raise InputError(f"{self.source.name} cannot be denoised: it holds labels, classes or flags")

    def _announce(self, writer: Writer) -> list[str]:
        """Name what is copied and what the output will lack, and return the latter."""
        for part in self.parts:
            if note := part.note():
                logger.info("%s", note)
            if part.plan:
                several = len(self.parts) > 1
                log_doubts(
                    part.plan, f"{self.source.name}: {part.image.name}" if several else self.source.name
                )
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

    def _record(self, lost: list[str]) -> str:
        images = list(map(Part.describe, self.parts))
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
