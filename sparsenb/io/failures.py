"""From whatever a library raises to one line that names the cause."""

from collections.abc import Iterator
from contextlib import contextmanager

from sparsenb.errors import InputError, SparsenbError, StorageError
from sparsenb.io.urls import without_secrets


@contextmanager
def explained(what: str) -> Iterator[None]:
    try:
        yield
    except (SparsenbError, MemoryError):
        raise
    except Exception as error:
        kind = InputError if isinstance(error, PermissionError | FileNotFoundError) else StorageError
        raise kind(without_secrets(f"{what}: {error}")) from None
