"""Everything in a local folder, but for what merely looking at it leaves there."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

# macOS writes a "._" file beside any other, on a disk that has no place for its attributes.
_LEFT_BY_FILE_BROWSERS = re.compile(r"\.DS_Store|\._.+|Thumbs\.db|desktop\.ini")


def is_left_by_a_file_browser(name: str) -> bool:
    return bool(_LEFT_BY_FILE_BROWSERS.fullmatch(name))


def entries_under(folder: Path) -> Iterator[os.DirEntry[str]]:
    """The files, folders and links at any depth, also behind links. Nothing if `folder` is a file."""
    waiting = [os.fspath(folder)] if folder.is_dir() else []
    entered = set(map(os.path.realpath, waiting))
    while waiting:
        with os.scandir(waiting.pop()) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        for entry in entries:
            if is_left_by_a_file_browser(entry.name):
                continue
            yield entry
            if entry.is_dir() and (real := os.path.realpath(entry)) not in entered:  # links may form a loop
                entered.add(real)
                waiting.append(entry.path)
