"""Many inputs, each into its own output in one folder."""

import itertools
import logging
from collections import Counter, deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from sparsenb.engine import sizing
from sparsenb.errors import InputError, SparsenbError, StorageError
from sparsenb.files.conversion import Conversion
from sparsenb.files.guard import Guard, companions_of, is_same_place
from sparsenb.files.inputs import Request
from sparsenb.files.options import RunOptions
from sparsenb.files.part import SMALL_BYTES
from sparsenb.files.pools import Pool
from sparsenb.files.record import is_done
from sparsenb.files.running import carry_out, releasing_files
from sparsenb.files.workspace import Workspace, workspace_root
from sparsenb.io.location import Location, PathLike
from sparsenb.io.model import Source
from sparsenb.io.output_path import DiskPath, OutputPath
from sparsenb.io.reading import Reference, image_files, read_source
from sparsenb.io.writing import format_for, name_in_folder, writer_for

logger = logging.getLogger(__name__)

_MOST_KEPT = 1024  # sources, each of which takes some tens of kilobytes


class _Entry(NamedTuple):
    file: Location
    output: OutputPath | SparsenbError  # or why it can have none
    kept: tuple[Reference, Source] | None = None  # since reading a small file's metadata again is slow


class _Prepared(NamedTuple):
    conversion: Conversion
    is_done: bool


def convert_files(
    inputs: Sequence[PathLike], output: PathLike, request: Request, options: RunOptions
) -> list[Path | str]:
    files = list(dict.fromkeys(file for path in inputs for file in image_files(path)))
    folder = OutputPath.of(output)
    _check_names(files, folder)

    failures = []
    with options.pool() as pool, releasing_files():
        entries, guard = _checked_entries(files, folder, request, options)
        at_once = min(pool.threads, len(entries)) if _may_denoise_ahead(options) else 1
        prepare = partial(_prepared, request, options, pool, pool.threads // at_once)
        with closing(_ahead(prepare, entries, at_once)) as preparations:
            for number, (entry, prepared) in enumerate(zip(entries, preparations, strict=True)):
                name = entry.file.name
                try:
                    conversion, done = prepared.result()
                    if done:
                        logger.info("%s is already done", conversion.output.name)
                    else:
                        logger.info("%s (%d of %d)", name, number + 1, len(entries))
                        if isinstance(folder, DiskPath):
                            folder.make_folder()
                        carry_out(conversion, pool, guard, options)
                    # Another name may mean the same file, where case does not count.
                    guard.protect([conversion.output.location], "the output")
                except (InputError, StorageError) as error:
                    if len(files) == 1:
                        raise
                    logger.error("%s", error if name in str(error) else f"{name}: {error}")
                    failures.append(name)
    if failures:
        raise SparsenbError(f"{len(failures)} of {len(files)} files failed: {', '.join(failures[:8])}")
    return [entry.output.for_caller() for entry in entries if isinstance(entry.output, OutputPath)]


def _may_denoise_ahead(options: RunOptions) -> bool:
    """A memory limit leaves no room to work on one file while another is written."""
    return options.memory is None and options.scheduler is None


def _prepared(request: Request, options: RunOptions, pool: Pool, threads: int, entry: _Entry) -> _Prepared:
    """All that can be done for a file before its turn, and so without writing. A small one is denoised."""
    if isinstance(entry.output, SparsenbError):
        raise entry.output
    conversion = Conversion.of(entry.kept[0] if entry.kept else entry.file, entry.output, request, options)
    may_be_skipped = not (options.overwrite or Workspace(entry.output).was_publishing())
    if may_be_skipped and is_done(conversion):
        return _Prepared(conversion, is_done=True)
    if _may_denoise_ahead(options) and conversion.fits_in(pool.task_bytes(sizing.TASK_BYTES)):
        conversion = conversion.denoised(threads)
    elif options.memory is None:
        conversion = conversion.with_small_parts_planned()
    return _Prepared(conversion, is_done=False)


def _check_names(files: Sequence[Location], folder: OutputPath) -> None:
    for name, count in Counter(file.name for file in files).items():
        if count > 1:
            raise InputError(f"{count} inputs are named {name}, so their outputs would replace each other")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder.name} is a file, and several inputs need a folder")
    if any(is_same_place(folder, file.container.beside("")) for file in files):
        raise InputError(f"{folder.name} holds the inputs: give another folder for the outputs")


def _checked_entries(
    files: Sequence[Location], folder: OutputPath, request: Request, options: RunOptions
) -> tuple[list[_Entry], Guard]:
    """Name every output, and refuse the batch if any of its runs would write over what any of them reads."""
    guard = Guard([*files, *request.files(), *options.files()])
    if request.mask is not None:
        guard.protect(read_source(request.mask).files)
    entries: list[_Entry] = []
    written = []
    first_files: set[Location] = set()
    owners: dict[OutputPath, str] = {}
    for file in files:
        try:
            source = read_source(file)
            if source.files[0] in first_files:  # another file of the same OME-TIFF set
                continue
            first_files.add(source.files[0])
            guard.protect(source.files)
            output = folder / name_in_folder(source, source.name, options.format)
            if owners.setdefault(output, source.name) != source.name:
                raise InputError(f"{output.name} is also the output of {owners[output]}")
            kind = writer_for(options.format or format_for(output.name, source, {"float32"}), source)
        except (InputError, StorageError) as error:
            entries.append(_Entry(file, error))
            continue
        is_kept = options.memory is None and len(entries) < _MOST_KEPT and _is_cheap_to_keep(source)
        entries.append(_Entry(file, output, (Reference.of(file, source), source) if is_kept else None))
        written += [output, *companions_of(output, kind), workspace_root(output)]
    guard.check(*written)
    return entries, guard


def _is_cheap_to_keep(source: Source) -> bool:
    is_small = sum(image.pixels.nbytes for image in source.images) <= SMALL_BYTES
    return is_small and source.closes_files and source.files[0].is_local


def _ahead(
    prepare: Callable[[_Entry], _Prepared], entries: Sequence[_Entry], at_once: int
) -> Generator[Future[_Prepared], None, None]:
    """Each entry's preparation, while so many of the next ones' are under way."""
    executor = ThreadPoolExecutor(at_once)
    futures = (executor.submit(prepare, entry) for entry in entries)
    try:
        started = deque(itertools.islice(futures, at_once))
        while started:
            started.extend(itertools.islice(futures, 1))
            yield started.popleft()
    finally:
        executor.shutdown(cancel_futures=True)
