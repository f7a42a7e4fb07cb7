"""What tells one run from another, so that work is kept or skipped only where it would come out the same."""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from sparsenb.files.walking import entries_under
from sparsenb.io.location import Location
from sparsenb.io.remote.threads import concurrently

Identity = dict[str, str]  # a digest of each thing that decides the result, under its name in messages

_READ_WHOLE_BYTES = 2**25
_SAMPLES, _SAMPLE_BYTES = 256, 2**14


def digest(value: object) -> str:
    """Of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def fingerprint(files: Sequence[Location]) -> str:
    """Changes with the sizes, times and content of these files and folders.

    Where they are too large or too far away to read whole, their place counts too.
    """
    marks = concurrently(_remote_mark, [file for file in files if not file.is_local])
    sizes: dict[Path, int] = {}
    for root in [Path(file.path) for file in files if file.is_local]:
        for path in [Path(entry) for entry in entries_under(root) if entry.is_file()] or [root]:
            status = path.stat()
            sizes[path] = status.st_size
            name = "." if path is root else path.relative_to(root).as_posix()
            marks.append([name, status.st_size, status.st_mtime_ns])
    content = hashlib.sha256()
    if sum(sizes.values()) <= _READ_WHOLE_BYTES:
        parts: Iterator[bytes] = (path.read_bytes() for path in sizes if path.is_file())
    else:
        parts = _samples(sizes)
        marks.append(os.path.realpath(next(iter(sizes))))
    for part in parts:
        content.update(part)
    return digest([marks, content.hexdigest()])


def _remote_mark(file: Location) -> object:
    """Without the query, which may be a signature that expires."""
    return [file.url, file.container.stamps()]


def _samples(sizes: dict[Path, int]) -> Iterator[bytes]:
    """Evenly spaced parts of the files, laid end to end."""
    spacing, offset = sum(sizes.values()) // _SAMPLES, 0
    for path, size in sizes.items():
        while offset < size:
            with path.open("rb") as file:
                file.seek(offset)
                yield file.read(_SAMPLE_BYTES)
            offset += spacing
        offset -= size
