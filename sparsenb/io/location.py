"""Local paths and fsspec URLs."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import fsspec

from sparsenb.errors import InputError, MissingExtraError
from sparsenb.io.failures import explained
from sparsenb.io.urls import without_secrets

PathLike = str | os.PathLike[str]


def is_url(path: PathLike) -> bool:
    return "://" in os.fspath(path)


def absolute(path: PathLike) -> str:
    """The spelling that means the same in any working directory."""
    # Unlike pathlib, os.path leaves a name such as "~x.tif" alone.
    return os.fspath(path) if is_url(path) else str(Path(os.path.expanduser(path)).absolute())  # noqa: PTH111


@dataclass(frozen=True)
class Location:
    """A file or folder on any file system."""

    fs: fsspec.AbstractFileSystem
    path: str

    @classmethod
    def of(cls, path: PathLike) -> "Location":
        if not is_url(path):
            return cls(fsspec.filesystem("file"), Path(absolute(path)).as_posix())
        try:
            fs, inner = fsspec.url_to_fs(os.fspath(path), use_listings_cache=False)
        except ImportError as error:
            raise MissingExtraError(
                f'{error}: for S3 and HTTP, run pip install ".[remote]" in the sparsenb checkout'
            ) from error
        except ValueError as error:
            raise InputError(str(error)) from error
        return cls(fs, inner.rstrip("/"))

    @property
    def is_local(self) -> bool:
        return "file" in self.fs.protocol

    @property
    def name(self) -> str:
        # The query of a URL may hold a secret, and names end up in messages and outputs.
        return posixpath.basename(self.path if self.is_local else self.path.partition("?")[0])

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.name)[1].lower()

    @property
    def real_path(self) -> str:
        """The same for every spelling of one file, through links and ".."."""
        return Path(self.path).resolve().as_posix() if self.is_local else self.path

    @property
    def url(self) -> str:
        return self.path if self.is_local else without_secrets(self.fs.unstrip_protocol(self.path))

    @contextmanager
    def reaching(self, verb: str = "read") -> Iterator[None]:
        """Around calls of `fs`: whatever they raise becomes one line, without secrets."""
        with explained(f"cannot {verb} {self.url}"):
            yield

    def at(self, path: str) -> "Location":
        return Location(self.fs, path)

    def beside(self, name: str) -> "Location":
        return self.at(posixpath.join(posixpath.dirname(self.path), name))

    def __truediv__(self, name: str) -> "Location":
        return self.at(posixpath.join(self.path, name))

    def exists(self) -> bool:
        return self.fs.exists(self.path)

    def size(self) -> int:
        return self.fs.size(self.path)

    def open(self) -> IO[bytes]:
        return Path(self.path).open("rb") if self.is_local else self.fs.open(self.path, block_size=2**20)

    def path_or_file(self) -> Any:
        """For libraries that take either, and do better with a path."""
        return self.path if self.is_local else self.open()

    def local_path(self, kind: str) -> str:
        if not self.is_local:
            raise InputError(f"{kind} files cannot be read from a URL: download {self.name} first")
        return self.path

    def stamps(self) -> list[tuple[str, int, str]]:
        """The name, size and version of this file, or of each one in this folder."""
        info = self.fs.info(self.path)
        found = self.fs.find(self.path, detail=True) if info["type"] == "directory" else {self.path: info}
        return [
            (path.removeprefix(self.path), entry["size"], str(entry.get("ETag") or entry.get("mtime")))
            for path, entry in sorted(found.items())
        ]
