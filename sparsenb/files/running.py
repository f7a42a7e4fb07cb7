"""Carries out a conversion: the checks, rounds of tasks in a workspace, and the move into place."""

import itertools
import logging
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from sparsenb.errors import InputError, RefusedError, SparsenbError
from sparsenb.files import record, stacks
from sparsenb.files.conversion import Conversion
from sparsenb.files.guard import Guard, check_apart, check_file, check_folder, check_image, companions_of
from sparsenb.files.identity import digest
from sparsenb.files.inputs import Request
from sparsenb.files.needs import Needs, choose_tiles, planners_for
from sparsenb.files.options import RunOptions
from sparsenb.files.passes import Copy, Pass
from sparsenb.files.pools import Pool
from sparsenb.files.pyramid import levels_of
from sparsenb.files.rounds import forget_damaged, run_round
from sparsenb.files.tile_store import VANISHED
from sparsenb.files.workspace import Workspace, workspace_root
from sparsenb.io.location import PathLike
from sparsenb.io.output_path import OutputPath
from sparsenb.io.reading import forget_sources
from sparsenb.support.array_types import Shape

logger = logging.getLogger(__name__)

_TITLES = {0: "denoising", 1: "pyramid"}  # smaller levels take too little time for a bar
_NOISE_MODEL = "noise model"


def convert_file(
    input: PathLike,
    output: PathLike,
    request: Request,
    options: RunOptions,
    also_written: Sequence[OutputPath] = (),
) -> Path | str:
    """`also_written` are files that the caller will write afterwards. They are checked with the output."""
    path = OutputPath.of(output)
    with releasing_files():
        conversion = Conversion.of(input, path, request, options)
        guard = Guard([*conversion.files_read, *request.files(), *options.files()])
        for other in also_written:
            check_file(other, guard, options.overwrite)
            check_apart(other, [path, *companions_of(path, conversion.kind), workspace_root(path)])
        with options.pool() as pool:
            carry_out(conversion, pool, guard, options)
    return path.for_caller()


@contextmanager
def releasing_files() -> Iterator[None]:
    try:
        yield
    finally:
        forget_sources()


def carry_out(conversion: Conversion, pool: Pool, guard: Guard, options: RunOptions) -> None:
    output, workspace = conversion.output, Workspace(conversion.output)

    def check_names() -> None:
        guard.check(output, *companions_of(output, conversion.kind), workspace.root)

    def check_output() -> None:
        check_image(output, conversion.kind, conversion.source.files[0], guard, options.overwrite)

    check_names()
    check_folder(output.parent)
    if not workspace.was_publishing():
        check_output()
    choices = _choices(conversion, pool)
    with workspace.claimed():
        if workspace.was_publishing():
            if _is_done_by_recovering(conversion, workspace):
                return
            check_names()
            check_output()
        workspace.resume_or_start(conversion.identity, options.restart, choices)
        pool.check([file.path for file in conversion.files_read if file.is_local], workspace.folder)
        with workspace.scratch() as scratch:
            _check_disk(conversion, workspace, scratch)
            try:
                _write(conversion, workspace, scratch, pool, options.progress)
            except InputError as error:
                # Damaged pixels leave nothing behind. Missing rights or an expired link can be put right.
                is_refused = getattr(error.__cause__, "strerror", None)
                is_local = all(file.is_local for file in conversion.files_read)
                if is_local and not (workspace.resumed or is_refused):
                    workspace.discard()
                raise
        try:
            conversion.check_unchanged()
        except InputError as error:
            if not isinstance(error, RefusedError):  # as for a link that has expired
                workspace.discard()  # its tiles are a mixture
            raise
        check_names()
        check_output()
        workspace.publish(conversion.kind)


def _choices(conversion: Conversion, pool: Pool) -> dict[str, object]:
    """What a resumed run must take over, as far as it is known at the start."""
    if not conversion.is_denoised:
        return {"tiles": choose_tiles(conversion, pool)}
    tiles = [part.image.shape if part.job else part.tile(conversion.kind, 0, 1) for part in conversion.parts]
    return {"tiles": tiles, _NOISE_MODEL: digest(conversion.described_parts)}


def _is_done_by_recovering(conversion: Conversion, workspace: Workspace) -> bool:
    workspace.recover()
    with suppress(InputError):  # the output is another, which may be replaced as any other
        if record.is_done(conversion):
            workspace.discard()
            return True
    return False


def _write(conversion: Conversion, workspace: Workspace, scratch: Path, pool: Pool, progress: bool) -> None:
    def run_while_locked(pool: Pool, passes: Sequence[Pass], title: str | None) -> None:
        run_round(pool, passes, title if progress else None, workspace.lock.check_last_pulse)

    tiles: list[Shape] = [tuple(tile) for tile in workspace.state["tiles"]]
    for_tiles = pool
    if not conversion.is_denoised:
        for_unpacking, for_tiles = _pools(conversion, tiles, pool)
        parts = [
            part.with_unpacked_copy(tile, workspace.folder / f"tiles-{number}-input")
            for number, (part, tile) in enumerate(zip(conversion.parts, tiles, strict=True))
        ]
        unpacking = [Copy(part.unpacked, part.input) for part in parts if part.unpacked]
        if workspace.resumed:
            forget_damaged(for_unpacking, unpacking)
        run_while_locked(for_unpacking, unpacking, "unpacking")
        conversion = _planned(replace(conversion, parts=parts))
    _require_measurements(conversion)
    workspace.settle(_NOISE_MODEL, digest(conversion.described_parts))

    (draft := scratch / "result").mkdir()
    writer = conversion.writer(draft)
    record.announce(conversion, writer)
    levels = map(levels_of, writer.source.images, itertools.repeat(writer), tiles)
    with conversion.source.files[0].watching():
        writer.prepare(workspace.result, [[level.tile for level in pyramid] for pyramid in levels])
    prepared = OutputPath.of(draft).files()

    pyramids = [
        part.passes(writer, at, tiles[at], workspace.folder) for at, part in enumerate(conversion.parts)
    ]
    pyramids = stacks.together(conversion.parts, pyramids)
    if workspace.resumed:
        forget_damaged(for_tiles, [each for pyramid in pyramids for each in pyramid])
    for level in range(max(map(len, pyramids))):
        for passes in stacks.in_turn([pyramid[level] for pyramid in pyramids if level < len(pyramid)]):
            run_while_locked(for_tiles, passes, _TITLES.get(level))
    results = [
        [each.store.finished_pixels(scratch) for each in pyramid] or [part.ready_pixels()]
        for part, pyramid in zip(conversion.parts, pyramids, strict=True)
    ]
    if not OutputPath.of(draft).has_all(prepared):  # temporary folders are cleaned during long runs too
        raise SparsenbError(VANISHED)
    if conversion.result_bytes > 2**30:
        logger.info("finishing %s", conversion.output.name)
    with conversion.source.files[0].watching():
        writer.finish(results, record.record_of(conversion, writer))
    workspace.lock.check()
    workspace.result.parent.take_in(draft)


def _pools(conversion: Conversion, tiles: Sequence[Shape], pool: Pool) -> tuple[Pool, Pool]:
    """For unpacking, and for making tiles."""
    needs = Needs.of(conversion, tiles)
    try:
        return pool.holding(needs.unpacking), pool.holding(needs.tile)
    except InputError as error:  # the tiles of a first run were chosen to fit
        raise InputError(f"{error}: pass --restart to start again with smaller tiles") from None


def _planned(conversion: Conversion) -> Conversion:
    if (planners := planners_for(conversion)) == 1:
        parts = stacks.planned(conversion.parts)
    else:
        with ThreadPoolExecutor(planners) as executor:
            parts = stacks.planned(conversion.parts, executor.map)
    return replace(conversion, parts=parts)


def _require_measurements(conversion: Conversion) -> None:
    if not any(part.job for part in conversion.parts):
        raise InputError(
            f"{conversion.source.name} cannot be denoised: it holds labels, classes or flags. "
            "If it is a measurement, name its bands, as in --bands 0"
        )


def _check_disk(conversion: Conversion, workspace: Workspace, scratch: Path) -> None:
    # Unless tasks write the output themselves, their tiles wait on disk uncompressed, and are then copied.
    tiles_wait = conversion.kind.chunks(conversion.parts[0].image) is None
    needs_new_room = not workspace.resumed if conversion.output.is_local else tiles_wait
    if not needs_new_room:
        return
    needed, free = conversion.result_bytes, shutil.disk_usage(scratch).free
    if (2 * needed if tiles_wait else needed) <= free:
        return
    from dask.utils import format_bytes  # slow to import

    sizes = f"the result has {format_bytes(needed)} uncompressed, and {format_bytes(free)} are free"
    if not conversion.output.is_local:
        sizes += f" in {scratch.parent}, where it is put together (TMPDIR chooses another folder)"
    if tiles_wait and needed > free:
        raise InputError(f"there is no room for {conversion.output.name}: {sizes}")
    logger.warning("the disk may fill up: %s", sizes)
