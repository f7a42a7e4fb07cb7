"""Carries out a conversion: the checks, rounds of tasks in a workspace, and the move into place."""

import logging
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from dask.utils import format_bytes

from sparsenb.errors import InputError
from sparsenb.files import record
from sparsenb.files.conversion import Conversion
from sparsenb.files.guard import Guard, check_apart, check_file, check_image, local_output
from sparsenb.files.identity import digest
from sparsenb.files.inputs import Request
from sparsenb.files.needs import Needs, choose_tiles, planners_for
from sparsenb.files.options import RunOptions
from sparsenb.files.part import Part
from sparsenb.files.passes import Copy
from sparsenb.files.pools import Pool
from sparsenb.files.rounds import forget_damaged, run_round
from sparsenb.files.workspace import Workspace, workspace_root
from sparsenb.io.location import PathLike
from sparsenb.io.pixels import Shape
from sparsenb.io.reading import forget_sources
from sparsenb.io.writer import Writer

logger = logging.getLogger(__name__)

_TITLES = {0: "denoising", 1: "pyramid"}  # smaller levels take too little time for a bar


def convert_file(
    input: PathLike,
    output: PathLike,
    request: Request,
    options: RunOptions,
    also_written: Sequence[Path] = (),
) -> Path:
    """`also_written` are files that the caller will write afterwards. They are checked with the output."""
    path = local_output(output)
    with releasing_files():
        conversion = Conversion.of(input, path, request, options)
        guard = Guard([*conversion.files_read, *request.files(), *options.files()])
        for other in also_written:
            check_file(other, guard, options.overwrite)
            check_apart(other, [path, *conversion.kind.companions(path), workspace_root(path)])
        with options.pool() as pool:
            carry_out(conversion, pool, guard, options)
    return path


@contextmanager
def releasing_files() -> Iterator[None]:
    try:
        yield
    finally:
        forget_sources()


def carry_out(conversion: Conversion, pool: Pool, guard: Guard, options: RunOptions) -> None:
    def check_output() -> None:
        check_image(conversion.output, conversion.kind, conversion.source.files[0], guard, options.overwrite)

    workspace = Workspace(conversion.output)
    check_output()
    guard.check(workspace.root)
    tiles = choose_tiles(conversion, pool)
    with workspace.claimed(conversion.identity, options.restart):
        pool.check([file.path for file in conversion.files_read if file.is_local], workspace.folder)
        if not workspace.resumed:
            _check_disk(conversion, workspace)
            workspace.settle("tiles", tiles)
        try:
            _write(conversion, workspace, pool, options.progress)
        except InputError as error:
            # Damaged pixels leave nothing behind. A disk or a network may just have failed for a while.
            may_pass = getattr(error.__cause__, "strerror", None) or not conversion.source.files[0].is_local
            if not workspace.resumed and not may_pass:
                workspace.discard()
            raise
        try:
            conversion.check_unchanged()
        except InputError:
            workspace.discard()  # its tiles are a mixture
            raise
        check_output()
        workspace.publish(conversion.kind)


def _write(conversion: Conversion, workspace: Workspace, pool: Pool, progress: bool) -> None:
    tiles: list[Shape] = [tuple(tile) for tile in workspace.state["tiles"]]
    needs = Needs.of(conversion, tiles)
    try:
        for_unpacking, for_tiles = pool.holding(needs.unpacking), pool.holding(needs.tile)
    except InputError as error:  # the tiles of a first run were chosen to fit
        raise InputError(f"{error}: pass --restart to start again with smaller tiles") from None

    parts = [
        part.with_unpacked_copy(tile, workspace.folder / f"tiles-{number}-input")
        for number, (part, tile) in enumerate(zip(conversion.parts, tiles, strict=True))
    ]
    unpacking = [Copy(part.unpacked, part.input) for part in parts if part.unpacked]
    if workspace.resumed:
        forget_damaged(for_unpacking, unpacking)
    run_round(for_unpacking, unpacking, "unpacking" if progress else None)

    conversion = _planned(replace(conversion, parts=parts))
    workspace.settle("noise model", digest([part.describe() for part in conversion.parts]))
    writer = conversion.writer(workspace.result)
    record.announce(conversion, writer)
    workspace.prepare_result(lambda path: conversion.writer(path).prepare())

    pyramids = [
        part.passes(writer, at, tiles[at], workspace.folder) for at, part in enumerate(conversion.parts)
    ]
    if workspace.resumed:
        forget_damaged(for_tiles, [each for pyramid in pyramids for each in pyramid])
    for level in range(max(map(len, pyramids))):
        passes = [pyramid[level] for pyramid in pyramids if level < len(pyramid)]
        run_round(for_tiles, passes, _TITLES.get(level) if progress else None)
    results = [
        [each.store.finished_pixels() for each in pyramid] or [part.image.pixels]
        for part, pyramid in zip(conversion.parts, pyramids, strict=True)
    ]
    if _result_bytes(writer) > 2**30:
        logger.info("finishing %s", conversion.output.name)
    writer.finish(results, record.record_of(conversion, writer))


def _planned(conversion: Conversion) -> Conversion:
    if (planners := planners_for(conversion)) == 1:
        parts = [part.planned() for part in conversion.parts]
    else:
        with ThreadPoolExecutor(planners) as executor:
            parts = list(executor.map(Part.planned, conversion.parts))
    if not any(part.job for part in parts):
        raise InputError(f"{conversion.source.name} cannot be denoised: it holds labels, classes or flags")
    return replace(conversion, parts=parts)


def _result_bytes(writer: Writer) -> int:
    return sum(image.pixels.nbytes for image in writer.source.images)


def _check_disk(conversion: Conversion, workspace: Workspace) -> None:
    needed, free = _result_bytes(conversion.writer(conversion.output)), shutil.disk_usage(workspace.root).free
    sizes = f"the result has {format_bytes(needed)} uncompressed, and {format_bytes(free)} are free"
    # Unless tasks write the output themselves, their tiles wait on disk uncompressed, and are then copied.
    tiles_wait = conversion.kind.chunks(conversion.parts[0].image) is None
    if tiles_wait and needed > free:
        raise InputError(f"there is no room for {conversion.output.name}: {sizes}")
    if (2 * needed if tiles_wait else needed) > free:
        logger.warning("the disk may fill up: %s", sizes)
