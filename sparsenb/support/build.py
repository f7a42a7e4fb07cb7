"""Which sparsenb this is. Two checkouts with one version number may give different pixels."""

import functools
import hashlib
from pathlib import Path

from sparsenb.version import __version__

_PACKAGE = Path(__file__).resolve().parents[1]
_ONLY_FOR_SHOWING = ("cli", "report", "viewer", "plot.py")


@functools.cache
def build_name() -> str:
    """The version, with a digest of the code and the weights that results depend on."""
    digest = hashlib.sha256()
    files = {path.relative_to(_PACKAGE).parts: path for path in _PACKAGE.rglob("[!.]*")}
    for parts, path in sorted(files.items()):
        if path.suffix in (".py", ".npz") and parts[0] not in _ONLY_FOR_SHOWING:
            digest.update("/".join(parts).encode())
            digest.update(path.read_bytes())
    return f"{__version__}+{digest.hexdigest()[:12]}"
