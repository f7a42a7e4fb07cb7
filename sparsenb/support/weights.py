"""Reads the trained weights that ship in the package."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from sparsenb.errors import SparsenbError
from sparsenb.support.array_types import Doubles

FORMAT_VERSION = 1


def read_weights(path: Path) -> dict[str, Doubles]:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as saved:
            if saved["version"] != FORMAT_VERSION:
                raise ValueError(f"format version {saved['version']}")
            return {name: saved[name].astype(np.float64) for name in saved.files if name != "version"}
    except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile, zlib.error) as error:
        raise SparsenbError(f"the weights in {path} are damaged ({error}): install sparsenb again") from error
