"""Writing a file whole or not at all."""

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A hidden name to write to, which takes the place of `path` unless the writing fails."""
    draft = Path(path).parent / f".{uuid.uuid4().hex}.part"
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def is_draft(name: str) -> bool:
    """Whether `replacing` gave this name. A process that is killed leaves its draft behind."""
    return bool(re.fullmatch(r"\.[0-9a-f]{32}\.part", name))
