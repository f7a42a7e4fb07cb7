"""Gives GDAL a file at a URL, and those beside it."""

import io
import posixpath
import re
from collections.abc import Callable
from contextlib import suppress
from typing import IO

from rasterio.abc import FileContainer

from sparsenb.errors import SparsenbError
from sparsenb.io.location import Location

_TOP = "server/"  # GDAL's name for the top of the file system


class Opener(FileContainer):
    """`is_there` decides which of the many names that GDAL tries are worth a request, and finds out."""

    def __init__(self, location: Location, is_there: Callable[[Location], bool]) -> None:
        self._location, self._is_there = location, is_there
        site = re.match(r"\w+://[^/]*/|/", location.path)
        self._site = site[0] if site else ""
        self.name = _TOP + location.path.removeprefix(self._site)

    def located(self, name: str) -> Location | None:
        """None for a name that leads off this server, since a request would take our token along."""
        path = posixpath.normpath(name)
        return self._location.at(self._site + path.removeprefix(_TOP)) if path.startswith(_TOP) else None

    def _found(self, name: str) -> Location:
        if name == self.name:
            return self._location
        with suppress(SparsenbError):  # `Location.watching` raises it later
            if (file := self.located(name)) and self._is_there(file):
                return file
        raise FileNotFoundError(name)

    def open(self, path: str, mode: str = "rb", **options: object) -> "_Unfailing":
        return _Unfailing(self._found(path).open())

    def isfile(self, path: str) -> bool:
        with suppress(FileNotFoundError):
            return bool(self._found(path))
        return False

    def isdir(self, path: str) -> bool:
        return False

    def ls(self, path: str) -> list[str]:
        return []

    def mtime(self, path: str) -> int:
        return 0

    def size(self, path: str) -> int:
        return self._found(path).size()

    def rm(self, path: str) -> None:
        raise PermissionError(path)


class _Unfailing(io.RawIOBase):
    """An exception in GDAL's read would abort the process. `Location.watching` raises it later."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._has_failed = file, False

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._file.seek(offset, whence)

    def read(self, size: int = -1) -> bytes:
        if not self._has_failed:
            with suppress(BaseException):
                return self._file.read(size)
        self._has_failed = True
        return b""
