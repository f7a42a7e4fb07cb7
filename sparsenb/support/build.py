"""Which sparsenb this is. Two checkouts with one version number may give different pixels."""

import functools
import hashlib
import os
from pathlib import Path

from sparsenb.version import __version__

_PACKAGE = Path(__file__).resolve().parents[1]
_ONLY_FOR_SHOWING = ("cli", "report", "viewer", "plot.py")


@functools.cache
def build_name() -> str:
    """The version, with a digest of the code and the weights that results depend on."""
    digest = hashlib.sha256()
    for folder, inner, names in os.walk(_PACKAGE):
        parts = Path(folder).parts[len(_PACKAGE.parts) :]
        left_out = ("__pycache__", *(() if parts else _ONLY_FOR_SHOWING))
        inner[:] = sorted(name for name in inner if name not in left_out)
        for name in sorted(names):
            if name.endswith((".py", ".npz")) and not name.startswith(".") and name not in left_out:
                digest.update("/".join((*parts, name)).encode())
                digest.update(Path(folder, name).read_bytes())
    return f"{__version__}+{digest.hexdigest()[:12]}"
