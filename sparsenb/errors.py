"""Errors and warnings whose message is one line for the user."""

import importlib
from types import ModuleType

from sparsenb.support.secrets import without_secrets


class SparsenbError(Exception):
    """Anything that the user can put right."""

    def __init__(self, message: str) -> None:
        super().__init__(without_secrets(message))


class InputError(SparsenbError, ValueError):
    """An array, file or option that cannot be used."""


class RefusedError(InputError):
    """A server will not give what was asked for, and would say so again."""


class StorageError(SparsenbError, OSError):
    """A server or disk failed for a reason that may pass, so that the same work is worth trying again."""


class MissingExtraError(SparsenbError, ImportError):
    """An optional library is not installed."""


class MetadataWarning(UserWarning):
    """The output's format cannot hold something that the input has."""


def require(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Import an optional library, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f'{purpose} needs {module} ({error}): run pip install ".[{extra}]" in the sparsenb checkout'
        ) from error
