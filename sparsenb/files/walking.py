"""Everything in a local folder."""

import os
from collections.abc import Iterator
from pathlib import Path


def entries_under(folder: Path) -> Iterator[os.DirEntry[str]]:
    """The files, folders and links at any depth, also behind links. Nothing if `folder` is a file."""
    waiting = [os.fspath(folder)] if folder.is_dir() else []
    entered = {os.path.realpath(folder)}
    while waiting:
        with os.scandir(waiting.pop()) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        for entry in entries:
            yield entry
            if entry.is_dir() and (real := os.path.realpath(entry)) not in entered:  # links may form a loop
                entered.add(real)
                waiting.append(entry.path)
