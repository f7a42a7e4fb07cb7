"""The places that a run writes to, on a disk or in a bucket, behind the same few operations."""

import os
import posixpath
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import ClassVar, Self

from sparsenb.errors import SparsenbError
from sparsenb.io.location import Location, PathLike, is_url
from sparsenb.support.atomic import is_draft, replacing

Bytes = bytes | memoryview


@dataclass(frozen=True)
class OutputPath(ABC):
    """A file or folder, which need not exist. It travels as its address alone, with no credentials.

    A `name` below it may have slashes. Folders are made as they are needed.
    """

    url: str
    is_local: ClassVar[bool]

    @staticmethod
    def of(path: "PathLike | OutputPath") -> "OutputPath":
        if isinstance(path, OutputPath):
            return path
        text = os.fspath(path)
        if is_url(text) and not text.startswith("file://"):
            return import_module("sparsenb.io.buckets").bucket_path(text)
        return DiskPath(Location.of(text).path)

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> Self:
        return type(self)(posixpath.join(self.url, name)) if name else self

    @property
    def name(self) -> str:
        return posixpath.basename(self.url)

    @property
    @abstractmethod
    def parent(self) -> Self: ...

    @property
    def location(self) -> Location:
        return Location.of(self.url)

    def for_caller(self) -> Path | str:
        """As the public functions return it. A `Path` would spoil a URL."""
        return Path(self.url) if self.is_local else self.url

    def reaching(self, verb: str) -> AbstractContextManager[None]:
        """Around a library's own access to this place."""
        return nullcontext()

    def why_unwritable(self) -> str | None:
        """Asked on each worker, about a folder in which the client has put something."""
        hint = "the same paths, on a shared file system" if self.is_local else "the same endpoint and rights"
        try:
            if not self.names():
                return f"does not see {self}: workers need {hint}"
            (self / "probe").write(b"")
        except (OSError, SparsenbError) as error:
            return f"cannot write to {self} ({error}): workers need {hint}"
        return None

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def is_dir(self) -> bool: ...

    @abstractmethod
    def names(self) -> list[str]:
        """What lies directly in this folder."""

    @abstractmethod
    def files(self) -> list[str]:
        """The files and links at any depth in this folder."""

    @abstractmethod
    def has_all(self, names: Collection[str]) -> bool: ...

    @abstractmethod
    def read(self, start: int | None = None) -> bytes | None:
        """None if there is no such file. A negative `start` counts from the end."""

    @abstractmethod
    def write(self, *parts: Bytes) -> None:
        """Whole or not at all."""

    def write_all(self, files: Mapping[str, Bytes]) -> None:
        for name, content in files.items():
            (self / name).write(content)

    @abstractmethod
    def delete(self) -> None:
        """A file, if it is there."""

    @abstractmethod
    def delete_folder(self) -> None:
        """With all that is in it."""

    def delete_drafts(self) -> None:  # noqa: B027
        """What processes left in this folder that were killed in the middle of a `write`."""

    @abstractmethod
    def take_in(self, folder: Path) -> None:
        """Add the files of a local folder to this one, each whole or not at all. They may be used up."""

    @abstractmethod
    def on_disk(self, room: Path) -> "DiskPath":
        """This folder, or a copy at `room` if it is far away."""

    @contextmanager
    def as_local_file(self) -> Iterator[Path]:
        """A file to write, which then takes this one's place."""
        with tempfile.TemporaryDirectory(
            dir=self.parent.url if self.is_local else None, prefix="."
        ) as folder:
            yield Path(folder, self.name)
            self.parent.take_in(Path(folder))


class DiskPath(OutputPath):
    is_local = True

    @property
    def parent(self) -> Self:
        return type(self)(os.path.dirname(self.url))

    @property
    def location(self) -> Location:
        return Location.on_disk(self.url)

    def exists(self) -> bool:
        return os.path.lexists(self.url)

    def is_dir(self) -> bool:
        return os.path.isdir(self.url)

    def names(self) -> list[str]:
        try:
            return os.listdir(self.url)
        except (FileNotFoundError, NotADirectoryError):
            return []

    def files(self) -> list[str]:
        found = []
        with suppress(OSError), os.scandir(self.url) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    found += [f"{entry.name}/{name}" for name in (self / entry.name).files()]
                else:
                    found.append(entry.name)
        return sorted(found)

    def has_all(self, names: Collection[str]) -> bool:
        return all(os.path.isfile((self / name).url) for name in names)

    def read(self, start: int | None = None) -> bytes | None:
        with suppress(FileNotFoundError, NotADirectoryError), open(self.url, "rb", buffering=0) as file:
            if start:
                file.seek(start if start > 0 else max(file.seek(0, os.SEEK_END) + start, 0))
            return file.read()
        return None

    def write(self, *parts: Bytes) -> None:
        self.parent.make_folder()
        with replacing(self.url) as draft, open(draft, "wb") as file:
            file.writelines(parts)

    def make_folder(self) -> None:
        if not self.is_dir():
            os.makedirs(self.url, exist_ok=True)

    def delete(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self.url)

    def delete_folder(self) -> None:
        shutil.rmtree(self.url, ignore_errors=True)

    def take_in(self, folder: Path) -> None:
        for name in DiskPath(folder.as_posix()).files():
            (self / name).parent.make_folder()
            os.replace(f"{folder}/{name}", (self / name).url)

    def on_disk(self, room: Path) -> "DiskPath":
        return self

    def delete_drafts(self) -> None:
        for name in self.files():
            if is_draft(posixpath.basename(name)):
                (self / name).delete()
