"""Dictionaries in files: a NumPy .npz archive with a format version, and nothing pickled."""

import os
import zipfile
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from sparsenb.dictionaries.base import Dictionary, as_dictionary
from sparsenb.errors import InputError
from sparsenb.support.atomic import replacing

VERSION = 1
MAX_BYTES = 1 << 31
_VERSION_KEY = "sparsenb_dictionary"


def save_dictionary(dictionary: ArrayLike, path: str | os.PathLike[str]) -> None:
    """Write a dictionary to exactly `path`, whole or not at all.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save_dictionary(np.eye(4), f"{folder}/atoms.npz")
    ...     load_dictionary(f"{folder}/atoms.npz").patch_shape
    (2, 2)
    """
    source = as_dictionary(dictionary)
    atoms = source.atoms.reshape(-1, *source.patch_shape)
    try:
        with replacing(path) as draft, draft.open("xb") as file:
            np.savez(file, sparsenb_dictionary=VERSION, atoms=atoms, name=source.name)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


def load_dictionary(path: str | os.PathLike[str]) -> Dictionary:
    """Read what `save_dictionary` or `sparsenb learn` wrote, in this release or an earlier one."""
    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            if _VERSION_KEY not in archive:
                raise InputError("it is an archive of other arrays")
            if sum(member.file_size for member in zipfile.ZipFile(file).infolist()) > MAX_BYTES:
                raise InputError(f"it holds more than {MAX_BYTES >> 30} GiB")
            if (version := int(archive[_VERSION_KEY])) > VERSION:
                raise InputError(f"its format, version {version}, needs a newer sparsenb")
            atoms = archive["atoms"]
            return Dictionary(atoms, atoms.shape[1:], str(archive["name"]))
    except (OSError, InputError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read the dictionary {path}: {reason}") from error
    except Exception as error:  # zipfile and NumPy raise a dozen kinds for damaged bytes
        raise InputError(
            f"cannot read the dictionary {path}: damaged, or another kind of file ({error})"
        ) from error
