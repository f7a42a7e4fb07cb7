"""Many inputs, each into its own output in one folder."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from sparsenb.errors import InputError, SparsenbError, StorageError
from sparsenb.files.conversion import Conversion
from sparsenb.files.guard import Guard, companions_of, is_same_place
from sparsenb.files.inputs import Request
from sparsenb.files.options import RunOptions
from sparsenb.files.record import is_done
from sparsenb.files.running import carry_out, releasing_files
from sparsenb.files.workspace import Workspace, workspace_root
from sparsenb.io.location import Location, PathLike
from sparsenb.io.output_path import OutputPath
from sparsenb.io.reading import image_files, read_source
from sparsenb.io.writing import format_for, name_in_folder, writer_for

logger = logging.getLogger(__name__)


class _Entry(NamedTuple):
    file: Location
    output: OutputPath | SparsenbError  # or why it can have none


class _Prepared(NamedTuple):
    conversion: Conversion
    is_done: bool


def convert_files(
    inputs: Sequence[PathLike], output: PathLike, request: Request, options: RunOptions
) -> list[Path | str]:
    files = list(dict.fromkeys(file for path in inputs for file in image_files(path)))
    folder = OutputPath.of(output)
    _check_names(files, folder)

    def prepare(entry: _Entry) -> _Prepared:
        if isinstance(entry.output, SparsenbError):
            raise entry.output
        conversion = Conversion.of(entry.file, entry.output, request, options)
        may_be_skipped = not (options.overwrite or Workspace(entry.output).was_publishing())
        if may_be_skipped and is_done(conversion):
            return _Prepared(conversion, is_done=True)
        # A small file takes as long to plan as to denoise. A memory limit leaves no room to do both at once.
        if options.memory is None:
            conversion = conversion.with_small_parts_planned()
        return _Prepared(conversion, is_done=False)

    failures = []
    with options.pool() as pool, releasing_files(), ThreadPoolExecutor(1) as planner:
        entries, guard = _checked_entries(files, folder, request, options)
        for number, ((file, _), prepared) in enumerate(_one_ahead(planner, prepare, entries)):
            try:
                conversion, done = prepared.result()
                if done:
                    logger.info("%s is already done", conversion.output.name)
                else:
                    logger.info("%s (%d of %d)", file.name, number + 1, len(entries))
                    if folder.is_local:
                        Path(folder.url).mkdir(parents=True, exist_ok=True)
                    carry_out(conversion, pool, guard, options)
                # Another name may mean the same file, where case does not count.
                guard.protect([conversion.output.location], "the output")
            except (InputError, StorageError) as error:
                if len(files) == 1:
                    raise
                logger.error("%s", error if file.name in str(error) else f"{file.name}: {error}")
                failures.append(file.name)
    if failures:
        raise SparsenbError(f"{len(failures)} of {len(files)} files failed: {', '.join(failures[:8])}")
    return [output.for_caller() for _, output in entries if isinstance(output, OutputPath)]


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
    entries, written = [], []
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
        entries.append(_Entry(file, output))
        written += [output, *companions_of(output, kind), workspace_root(output)]
    guard.check(*written)
    return entries, guard


def _one_ahead(
    executor: Executor, prepare: Callable[[_Entry], _Prepared], entries: Sequence[_Entry]
) -> Iterator[tuple[_Entry, Future[_Prepared]]]:
    """Each entry with its preparation, while the next one's is under way."""
    started = [executor.submit(prepare, entry) for entry in entries[:1]]
    for number, entry in enumerate(entries):
        started += [executor.submit(prepare, following) for following in entries[number + 1 : number + 2]]
        yield entry, started.pop(0)
