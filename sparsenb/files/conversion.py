"""What one input is to become: its format, its images, and what tells it from other results."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from sparsenb.engine.variables import NOT_CHOSEN
from sparsenb.errors import InputError
from sparsenb.files.identity import Identity, digest, fingerprint
from sparsenb.files.inputs import Request, open_inputs
from sparsenb.files.options import RunOptions
from sparsenb.files.part import SMALL_BYTES, Part
from sparsenb.files.stacks import chosen_parts
from sparsenb.io.location import Location, PathLike
from sparsenb.io.model import PALETTE, PREVIEW, Source
from sparsenb.io.output_path import OutputPath
from sparsenb.io.reading import Reference
from sparsenb.io.writer import Writer
from sparsenb.io.writing import format_for, writer_for
from sparsenb.support.build import build_name


@dataclass(frozen=True)
class Conversion:
    """Making one with `of` decodes no pixel and writes nothing, and refuses what cannot be done."""

    source: Source
    mask_files: Sequence[Location]
    output: OutputPath
    kind: type[Writer]
    dtype: str | None
    parts: Sequence[Part]
    left_out: Sequence[str]  # the arrays for which the output has no place
    identity: Identity

    @classmethod
    def of(
        cls, path: PathLike | Location | Reference, output: OutputPath, request: Request, options: RunOptions
    ) -> Self:
        source, inputs, chosen = open_inputs(path, request)
        parts = chosen_parts(inputs)
        dtypes = {part.output(options.dtype_name).dtype.name for part in parts.values()}
        denoised = replace(source, images=[part.image for part in parts.values()])
        format = options.format or format_for(output.name, denoised, dtypes)
        kind = writer_for(format, denoised)

        left_out = []
        for at, image in enumerate(source.images):
            if at in chosen:
                continue
            goes_along = request.series is None and inputs[at].copied in (PREVIEW, PALETTE, NOT_CHOSEN)
            if (goes_along and kind.holds_several) or kind.mirrors(source):
                parts[at] = Part(inputs[at], inputs[at].image(), None)
            elif request.series is None:
                left_out.append(f"array {image.name}")

        settings = [[at, part.job and part.job.settings.describe()] for at, part in sorted(parts.items())]
        mask_files = inputs[0].mask_files()
        identity = {
            "version of sparsenb": build_name(),
            **_fingerprints(source, mask_files),
            "settings": digest([settings, format, options.dtype_name, request.settings.nodata]),
        }
        in_order = [parts[at] for at in sorted(parts)]
        conversion = cls(source, mask_files, output, kind, options.dtype_name, in_order, left_out, identity)
        conversion.writer()  # refuses what the format cannot hold
        return conversion

    @property
    def files_read(self) -> list[Location]:
        return [*self.source.files, *self.mask_files]

    @cached_property
    def _as_written(self) -> Source:
        return replace(self.source, images=[part.output(self.dtype, self.kind) for part in self.parts])

    @property
    def result_bytes(self) -> int:
        return sum(image.pixels.nbytes for image in self._as_written.images)

    def writer(self, folder: Path = Path()) -> Writer:
        """`folder` is where it writes, if it is to do more than answer questions."""
        return self.kind(self._as_written, folder / self.output.name)

    @cached_property
    def described_parts(self) -> list[dict[str, Any]]:
        return [part.describe() for part in self.parts]

    @property
    def is_denoised(self) -> bool:
        """Whether `denoised` has left nothing for tasks to compute."""
        return all(part.result is not None for part in self.parts if part.job)

    def fits_in(self, task_bytes: int) -> bool:
        """Whether it is small enough to denoise as one task, and to do again after an interruption."""
        parts = [part for part in self.parts if part.job]
        if sum(part.image.pixels.nbytes for part in parts) > SMALL_BYTES or any(part.stack for part in parts):
            return False
        return sum(part.task_bytes(self.kind, part.image.shape) for part in parts) <= task_bytes

    def denoised(self, threads: int) -> Self:
        """With the results in memory."""
        parts = [part.denoised(self.dtype, self.kind, threads) if part.job else part for part in self.parts]
        return replace(self, parts=parts)

    def with_small_parts_planned(self) -> Self:
        """Larger images wait for the run, which may unpack them first."""
        return replace(self, parts=[part.planned() if part.is_small else part for part in self.parts])

    def check_unchanged(self) -> None:
        for name, now in _fingerprints(self.source, self.mask_files).items():
            if now != self.identity[name]:
                raise InputError(f"the {name} changed while {self.source.name} was being denoised")


def _fingerprints(source: Source, mask_files: Sequence[Location]) -> Identity:
    return {"input": fingerprint(source.files), "mask": fingerprint(mask_files)}
