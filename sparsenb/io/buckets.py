"""Writing to object stores, which have no folders and cannot rename."""

import itertools
import posixpath
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

from fsspec import AbstractFileSystem

from sparsenb.errors import InputError, SparsenbError
from sparsenb.io.output_path import Bytes, DiskPath, OutputPath
from sparsenb.io.remote.threads import AT_ONCE, Item, concurrently
from sparsenb.support.secrets import without_secrets

Versions = Mapping[str, str | None]  # the version tags of files, by name

_PAGE = 1000  # the most that S3 deletes in one request


class FileInfo(NamedTuple):
    size: int
    version: str | None


def bucket_path(url: str) -> "BucketPath":
    scheme, _, path = url.rstrip("/").partition("://")
    if scheme not in _KINDS or "::" in path:
        shown = without_secrets(url)
        raise InputError(
            f"cannot write to {shown}: give a local path, or a bucket's as s3://, gs:// or az://"
        )
    if without_secrets(url) != url or "?" in path:
        raise InputError(
            "an output's address cannot hold a query or a password: give credentials apart from it"
        )
    if {"", ".", ".."} & set(path.split("/")):  # some servers resolve these, and others keep them
        raise InputError(f'cannot write to {url}: a path in a bucket cannot have "//", "." or ".." in it')
    return _KINDS[scheme](f"{scheme}://{path}")


def _pages(items: Iterable[Item]) -> Iterator[list[Item]]:
    waiting = iter(items)
    while page := list(itertools.islice(waiting, _PAGE)):
        yield page


def _for_each(request: Callable[[Item], object], items: Iterable[Item]) -> None:
    for page in _pages(items):  # so that few wait in memory
        concurrently(request, page)


class BucketPath(OutputPath):
    is_local = False
    _UPLOADING: ClassVar[dict[str, int]] = {}
    _DOWNLOADING: ClassVar[dict[str, int]] = {}

    @property
    def parent(self) -> Self:
        if "/" not in self.url.partition("://")[2]:
            raise InputError(f"{self} is a whole bucket: give a name in it")
        return type(self)(posixpath.dirname(self.url))

    @contextmanager
    def reaching(self, verb: str) -> Iterator[None]:
        try:
            with self.location.reaching(verb):
                yield
        except InputError as error:  # no fault of the input: credentials may just have expired
            raise SparsenbError(str(error)) from None

    @contextmanager
    def _requests(self, verb: str) -> Iterator[tuple[AbstractFileSystem, str]]:
        location = self.location
        with self.reaching(verb):
            yield location.fs, location.path

    def _type(self) -> str | None:
        with self._requests("reach") as (fs, path), suppress(FileNotFoundError):
            return fs.info(path)["type"]
        return None

    def exists(self) -> bool:
        return self._type() is not None

    def is_dir(self) -> bool:
        return self._type() == "directory"

    def file_info(self) -> FileInfo | None:
        with self._requests("reach") as (fs, path), suppress(FileNotFoundError):
            if (info := fs.info(path))["type"] == "file":
                return FileInfo(info["size"], info.get("ETag"))
        return None

    def names(self) -> list[str]:
        with self._requests("list") as (fs, path), suppress(FileNotFoundError):
            found = (entry.rstrip("/") for entry in fs.ls(path, detail=False))
            return [posixpath.basename(entry) for entry in found if entry != path]
        return []

    def versions(self) -> Versions:
        """Of the files at any depth. Those whose names end in a slash only stand for folders."""
        with self._requests("list") as (fs, path), suppress(FileNotFoundError):
            return {
                key.removeprefix(f"{path}/"): info.get("ETag")
                for key, info in fs.find(path, detail=True).items()
                if key.startswith(f"{path}/") and not key.endswith("/")
            }
        return {}

    def files(self) -> list[str]:
        return sorted(self.versions())

    def has_all(self, names: Collection[str]) -> bool:
        # The chunks of a window share the start of their names, and a listing answers for a thousand.
        if len(names) <= AT_ONCE:
            return all((self / name).exists() for name in names)
        folder = posixpath.commonpath([posixpath.dirname(name) for name in names])
        return set(names) <= {posixpath.join(folder, name) for name in (self / folder).files()}

    def read(self, start: int | None = None) -> bytes | None:
        with self._requests("read") as (fs, path), suppress(FileNotFoundError):
            return fs.cat_file(path, start=start)
        return None

    def write(self, *parts: Bytes) -> None:
        with self._requests("write") as (fs, path):
            fs.pipe_file(path, b"".join(parts))

    def write_all(self, files: Mapping[str, Bytes]) -> None:
        with self._requests("write to") as (fs, path):
            _for_each(lambda name: fs.pipe_file(f"{path}/{name}", bytes(files[name])), files)

    def delete(self) -> None:
        with self._requests("delete") as (fs, path), suppress(FileNotFoundError):
            fs.rm_file(path)

    def delete_folder(self) -> None:
        self.delete_files(dict.fromkeys(self.files()))

    def delete_files(self, versions: Versions) -> None:
        """Where the store can, a file that has another version than the given one by now is left alone."""
        _for_each(lambda name: (self / name).delete(), versions)

    def copy_in(self, sources: Mapping[str, "BucketPath"]) -> None:
        """Have the server make each named file a copy of its source."""
        with self._requests("write to") as (fs, path):
            _for_each(lambda name: fs.cp_file(sources[name].url, f"{path}/{name}"), sources)

    def take_in(self, folder: Path) -> None:
        def upload(name: str) -> None:
            fs.put_file(str(folder / name), f"{path}/{name}", **self._UPLOADING)

        with self._requests("write to") as (fs, path):
            _for_each(upload, DiskPath(folder.as_posix()).files())

    def on_disk(self, room: Path) -> DiskPath:
        def download(name: str) -> None:
            (room / name).parent.mkdir(parents=True, exist_ok=True)
            fs.get_file(f"{path}/{name}", str(room / name), **self._DOWNLOADING)

        with self._requests("download") as (fs, path):
            _for_each(download, self.files())
        return DiskPath(room.as_posix())


class S3Path(BucketPath):
    # By default, s3fs holds 500 MB of each file at a time.
    _UPLOADING: ClassVar = {"chunksize": 2**24, "max_concurrency": 2}
    _DOWNLOADING: ClassVar = {"max_concurrency": 1}

    def names(self) -> list[str]:
        """For an empty folder, s3fs would go on to list all of the one around it."""
        found: list[str] = []
        with self._requests("list") as (fs, path), suppress(FileNotFoundError):
            bucket, prefix, _ = fs.split_path(path)
            request = {"Bucket": bucket, "Prefix": posixpath.join(prefix, ""), "Delimiter": "/"}
            while request.get("ContinuationToken", True):
                page = fs.call_s3("list_objects_v2", **request)
                found += [file["Key"] for file in page.get("Contents", ()) if not file["Key"].endswith("/")]
                found += [folder["Prefix"].rstrip("/") for folder in page.get("CommonPrefixes", ())]
                request["ContinuationToken"] = page.get("NextContinuationToken")
        return list(map(posixpath.basename, found))

    def delete_files(self, versions: Versions) -> None:
        def delete(names: list[str]) -> None:
            objects = [
                {"Key": posixpath.join(prefix, name)} | ({"ETag": tag} if (tag := versions[name]) else {})
                for name in names
            ]
            answer = fs.call_s3("delete_objects", Bucket=bucket, Delete={"Objects": objects, "Quiet": True})
            for error in answer.get("Errors", ()):
                if error["Code"] not in ("PreconditionFailed", "NoSuchKey"):
                    raise OSError(f"{error['Message']} for {error['Key']}")

        with self._requests("delete in") as (fs, path):
            bucket, prefix, _ = fs.split_path(path)
            _for_each(delete, _pages(versions))


_KINDS = dict.fromkeys(("gs", "gcs", "az", "abfs", "memory"), BucketPath) | dict.fromkeys(
    ("s3", "s3a"), S3Path
)
