"""Local paths and fsspec URLs."""

import hashlib
import itertools
import os
import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any, cast

import fsspec
from fsspec.implementations.local import LocalFileSystem

from sparsenb.errors import InputError, MissingExtraError, RefusedError
from sparsenb.io import urls
from sparsenb.io.failures import explained
from sparsenb.io.remote.snapshot import Info, Snapshot, file_name
from sparsenb.io.remote.threads import Item, Result, concurrently
from sparsenb.support.secrets import without_secrets

PathLike = str | os.PathLike[str]
Stamp = tuple[str, int, str]  # a file's path within a location, its size and its version

ZARR_METADATA = ("zarr.json", ".zgroup", ".zarray", ".zattrs", ".zmetadata")
_VERSION_KEYS = ("ETag", "etag", "mtime", "CRC", "last_modified")
_SAMPLES, _SAMPLE_BYTES = 4, 2**14
_DISK = LocalFileSystem()


def is_url(path: PathLike) -> bool:
    return "://" in os.fspath(path) or urls.is_chain(os.fspath(path))


def absolute(path: PathLike) -> str:
    """The spelling that means the same in any working directory."""
    text = os.fspath(path)
    if urls.is_chain(text):
        inner, _, last = text.rpartition("::")
        return f"{inner}::{absolute(last)}"
    # Unlike pathlib, os.path leaves a name such as "~x.tif" alone.
    return text if is_url(text) else str(Path(os.path.expanduser(text)).absolute())


@dataclass(frozen=True)
class Location:
    """A file or folder on any file system. `origin` is the URL that gave `fs`, with its secrets."""

    fs: fsspec.AbstractFileSystem = field(compare=False)
    path: str
    origin: str = field(default="", repr=False)

    @classmethod
    def of(cls, path: "PathLike | Location") -> "Location":
        if isinstance(path, Location):
            return path
        url = absolute(path)
        if not is_url(url):
            return cls.on_disk(Path(url).as_posix())
        first, *outer = urls.links(url)
        if not outer and (first.startswith("file://") or not is_url(first)):  # so that it is guarded as local
            return cls.of(LocalFileSystem._strip_protocol(first))
        with explained(f"cannot open {without_secrets(url)}"):
            try:
                fs, inner = urls.file_system(url)
            except ImportError as error:
                raise MissingExtraError(
                    f'{error}: for S3 and HTTP, run pip install ".[remote]" in the sparsenb checkout'
                ) from error
            except FileNotFoundError:
                raise InputError(f"{outer[-1] if outer else url} does not exist") from None
        return cls(fs, inner.rstrip("/"), url)

    @classmethod
    def on_disk(cls, path: str) -> "Location":
        """For a path that is absolute already, with forward slashes."""
        return cls(_DISK, path)

    def as_input(self) -> "Location":
        """For what does not change meanwhile: it and those made from it remember the server's answers."""
        return self if self.is_local or isinstance(self.fs, Snapshot) else replace(self, fs=Snapshot(self.fs))

    @property
    def is_local(self) -> bool:
        return not self.origin

    @property
    def is_on_web(self) -> bool:
        """A web server may list a folder in part, or not at all."""
        return self.path.lower().startswith(("http://", "https://"))

    @property
    def name(self) -> str:
        if self.is_local:
            return posixpath.basename(self.path)
        return file_name(self.path or self.url)  # the top of an archive has the archive's name

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.name)[1].lower()

    @property
    def real_path(self) -> str:
        """The same for every spelling of one file, through links and ".."."""
        return os.path.realpath(self.path).replace(os.sep, "/") if self.is_local else self.path

    @property
    def url(self) -> str:
        """Without secrets, and so for showing and storing but not for opening."""
        return self.path if self.is_local else urls.shown(self.origin, self.path)

    @contextmanager
    def reaching(self, verb: str = "read") -> Iterator[None]:
        """Around calls of `fs`: whatever they raise becomes one line, without secrets."""
        with explained(f"cannot {verb} {self.url}"):
            yield

    def watching(self) -> AbstractContextManager[None]:
        """Around a library that reads an input: raises a failed request, whatever it made of that."""
        return self.fs.watching() if isinstance(self.fs, Snapshot) else nullcontext()

    def for_each(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterable[Result]:
        """Like `map`, and all at once where each call waits for a server."""
        return map(function, items) if self.is_local else concurrently(function, items)

    def at(self, path: str) -> "Location":
        return Location(self.fs, path, self.origin)

    def beside(self, name: str) -> "Location":
        return self.at(posixpath.join(posixpath.dirname(self.path), name))

    def __truediv__(self, name: str) -> "Location":
        return self.at(posixpath.join(self.path, name))

    def info(self) -> Info | None:
        """None if there is no such file or folder. Unlike fsspec's own tests, it hides no other failure."""
        if self.is_local:
            return self.fs.info(self.real_path) if self.exists() else None
        with self.reaching():
            try:
                return self.fs.info(self.path)
            except FileNotFoundError:
                return None

    def exists(self) -> bool:
        return os.path.exists(self.path) if self.is_local else self.info() is not None

    def is_file(self) -> bool:
        if self.is_local:
            return os.path.isfile(self.path)
        return (info := self.info()) is not None and info["type"] == "file"

    def is_offered(self) -> bool:
        """For a file that need not be there. Of an absent one, servers may say "forbidden" or send a page."""
        try:
            return self.is_file() and (self.is_local or (self.info() or {}).get("mimetype") != "text/html")
        except RefusedError:
            return False

    def offered_beside(self, names: Sequence[str]) -> list["Location"]:
        """Those of the files with these names that are there."""
        if self.is_local:
            folder = posixpath.dirname(self.path)
            return [self.beside(name) for name in names if os.path.isfile(f"{folder}/{name}")]
        files = list(map(self.beside, names))
        return list(itertools.compress(files, concurrently(Location.is_offered, files)))

    def size(self) -> int:
        if self.is_local:
            return os.path.getsize(self.path)
        with self.open() as file:
            return file.seek(0, os.SEEK_END)

    def open(self) -> IO[bytes]:
        return open(self.path, "rb") if self.is_local else cast(IO[bytes], self.as_input().fs.open(self.path))

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return file.read()

    def path_or_file(self) -> Any:
        """For libraries that take either, and do better with a path."""
        return self.path if self.is_local else self.open()

    def local_path(self, kind: str) -> str:
        if not self.is_local:
            raise InputError(f"{kind} files cannot be read from a URL: download {self.name} first")
        return self.path

    @property
    def container(self) -> "Location":
        """The file or folder as it is now, past every cache. For what lies in an archive, the archive."""
        if self.is_local:
            return self
        *archives, last = urls.links(self.origin)
        return (Location.of(last) if archives else Location.of(last).at(self.path)).as_input()

    def stamps(self) -> list[Stamp]:
        """Of this file, or of each one in this folder. Of a store that cannot be listed, its top metadata."""
        if self.is_local and self.is_file():
            status = os.stat(self.path)
            return [("", status.st_size, str(status.st_mtime))]
        found = self._listed()
        if not found:
            files = [self / name for name in ZARR_METADATA]
            offered = self.for_each(Location.is_offered, files)
            found = {
                file.path: file.info() or {}
                for file, is_there in zip(files, offered, strict=True)
                if is_there
            }
            for file in () if found else (self, *files):
                file.info()  # raises any refusal
        return [
            (path.removeprefix(self.path), info["size"], self.at(path)._version(info))
            for path, info in sorted(found.items())
        ]

    def _listed(self) -> dict[str, Info]:
        try:
            if self.is_file():
                return {self.path: self.info() or {}}
            return {} if self.is_on_web else self.fs.find(self.path, detail=True)
        except RefusedError:
            return {}

    def _version(self, info: Info) -> str:
        """A web server may tell files apart by the query, which we cannot keep. So does their content."""
        version = str(next(filter(None, map(info.get, _VERSION_KEYS)), ""))
        if not self.is_on_web or info.get("ETag"):
            return version

        def sample(number: int) -> bytes:
            with self.fs.open(self.path, unit=_SAMPLE_BYTES) as file:
                file.seek(number * file.size // _SAMPLES // _SAMPLE_BYTES * _SAMPLE_BYTES)
                return file.read(_SAMPLE_BYTES)

        return f"{version} {hashlib.sha256(b''.join(concurrently(sample, range(_SAMPLES)))).hexdigest()}"
