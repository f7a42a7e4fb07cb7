"""An input's file system, asked each question once. Every format reads a URL through it."""

import copy
import io
import os
import posixpath
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import IO, Any

from fsspec import AbstractFileSystem
from fsspec.archive import AbstractArchiveFileSystem
from fsspec.asyn import AsyncFileSystem
from fsspec.spec import AbstractBufferedFile

from sparsenb.errors import InputError, RefusedError, SparsenbError
from sparsenb.io.failures import explained
from sparsenb.io.remote.cache import fetched
from sparsenb.io.remote.threads import collecting_garbage_afterwards, concurrently

Info = dict[str, Any]

BLOCK_BYTES = 2**18
_LONGEST_REQUEST = 2**24
_MOST_IN_ONE_PIECE = 2**28  # from a server that cannot send parts of a file
_MOST_REMEMBERED = 2**17
# Headers may be strewn over a whole stack. The pixels that come with them are of use only while the cache
# holds them, so past a budget, headers are fetched in small blocks.
_HEADER_BYTES, _HEADER_BLOCK_BYTES, _HEADER_BUDGET = 2**12, 2**14, 2**29


def file_name(path: str) -> str:
    return posixpath.basename(path.partition("?")[0])


class Snapshot(AbstractFileSystem):
    """Read only. Its errors are our own, but for `FileNotFoundError`."""

    protocol = "sparsenb"
    cachable = False

    def __init__(self, fs: AbstractFileSystem, **options: Any) -> None:
        super().__init__(**options)
        self.live = fs
        self._name = uuid.uuid4()
        self._infos: dict[str, Info | Exception] = {}
        self._listings: dict[str, dict[str, Info] | Exception] = {}
        self._failure: SparsenbError | None = None
        self._spent_on_headers = 0
        # Archives, caches and the likes of FTP have one connection or position, which threads would share.
        self._is_concurrent = issubclass(type(fs), AsyncFileSystem)
        self._turn: AbstractContextManager = nullcontext() if self._is_concurrent else threading.RLock()
        self._last_opened: tuple[str, IO[bytes]] | None = None

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path.removeprefix(f"{cls.protocol}://").rstrip("/")

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Raise any request's failure meanwhile, which a library may have ignored or taken for damage."""
        before = self._failure
        try:
            with collecting_garbage_afterwards():
                yield
        except Exception:
            if self._failure is before:
                raise
        if self._failure is not before and self._failure:
            raise copy.copy(self._failure) from None

    @contextmanager
    def _asking(self, path: str, *, may_refuse: bool = False) -> Iterator[None]:
        absence = None
        try:
            with self._turn, explained(f"cannot read {file_name(path)}"):
                try:
                    yield
                except (FileNotFoundError, NotADirectoryError):
                    absence = FileNotFoundError(2, "it does not exist", file_name(path))
        except SparsenbError as error:
            if not (may_refuse and isinstance(error, RefusedError)):
                self._failure = error
            raise
        if absence:
            raise absence

    def _remembered(self, answers: dict[str, Any], path: str, ask: Callable[[str], Any]) -> Any:
        if (answer := answers.get(path)) is None:
            try:
                with self._asking(path, may_refuse=True):
                    answer = ask(path)
            except (FileNotFoundError, RefusedError) as error:
                answer = copy.copy(error)
            _remember(answers, path, answer)
        if isinstance(answer, Exception):
            raise copy.copy(answer)
        return answer

    def info(self, path: str, **_: Any) -> Info:
        path = self._strip_protocol(path)
        listing = self._listings.get(posixpath.dirname(path))
        if isinstance(listing, dict):
            if path not in listing and not file_name(path).startswith("."):  # which web servers hide
                raise FileNotFoundError(2, "it does not exist", file_name(path))
            if listing.get(path, {}).get("size") is not None:
                return listing[path]
        return self._remembered(self._infos, path, self.live.stat)  # a cache's own `info` needs listings

    def ls(self, path: str, detail: bool = True, **_: Any) -> list:
        def listed(folder: str) -> dict[str, Info]:
            entries = {entry["name"].rstrip("/"): entry for entry in self.live.ls(folder, detail=True)}
            # A web page also links to other folders, and to itself in another order, as "?C=N".
            inside = [name for name in entries if posixpath.dirname(name) == folder and file_name(name)]
            return {name: entries[name] | {"name": name} for name in inside}

        listing = self._remembered(self._listings, self._strip_protocol(path), listed)
        return list(listing.values() if detail else listing)

    def can_list(self, path: str) -> bool:
        with suppress(FileNotFoundError, RefusedError):
            return bool(self.ls(path))
        return False

    def find(self, path: str, maxdepth: int | None = None, **options: Any) -> Any:
        if maxdepth:
            return super().find(path, maxdepth, **options)
        with self._asking(path, may_refuse=True):  # a bucket lists all depths at once
            return self.live.find(path, **options)

    def get_file(self, rpath: str, lpath: str, **_: Any) -> None:
        with self._asking(rpath):
            self.live.get_file(self._strip_protocol(rpath), lpath)

    def _open(self, path: str, mode: str = "rb", unit: int | None = None, **options: Any) -> io.IOBase:
        if mode != "rb":
            raise InputError("a chain of URLs can only be read")
        if options.get("cache_type"):  # blockcache:: puts its own cache into fsspec's kind of file
            return AbstractBufferedFile(self, path, block_size=options["block_size"], cache_type="none")
        info = self.info(path)
        if (not self._is_concurrent or info.get("partial", True)) and info["size"] is not None:
            return RemoteFile(self, path, info["size"], unit or BLOCK_BYTES)
        if (info["size"] or 0) > _MOST_IN_ONE_PIECE:
            raise InputError(
                f"the server of {file_name(path)} cannot send parts of a file: "
                "download it, or put simplecache:: before its URL"
            )
        size = info["size"] or len(self.whole(path))
        return RemoteFile(self, path, size, max(size, 1))

    def whole(self, path: str, *, may_refuse: bool = False) -> bytes:
        """A small file, without first asking for its size."""
        known = self._infos.get(path)
        if isinstance(known, FileNotFoundError) or (may_refuse and isinstance(known, RefusedError)):
            raise copy.copy(known)
        if isinstance(known, dict) and (known["size"] or 0) > BLOCK_BYTES:
            return self.cat_file(path)  # a shard, of which we may have parts

        def fetch(count: int) -> list[bytes]:
            with self._asking(path, may_refuse=may_refuse):
                return [self.live.cat_file(path)]

        try:
            return fetched.get([(self._name, path)], fetch)
        except FileNotFoundError as error:
            _remember(self._infos, path, copy.copy(error))
            raise

    def fetch(self, path: str, spans: Iterable[tuple[int, int]]) -> None:
        """Have these parts of a file at hand. Neighbours share a request, and all go out together."""
        runs: list[list[int]] = []
        for start, end in sorted(spans):
            if runs and start <= runs[-1][1] + _HEADER_BYTES and end - runs[-1][0] <= 8 * BLOCK_BYTES:
                runs[-1][1] = max(end, runs[-1][1])
            else:
                runs.append([start, end])
        concurrently(lambda run: len(self.cat_file(path, *run)), runs)

    def block(self, file: "RemoteFile", unit: int, index: int, count: int) -> bytes:
        """One block of a file. If it must be fetched, up to `count` are."""

        def fetch(count: int) -> Sequence[bytes]:
            start, end = index * unit, min((index + count) * unit, file.size)
            with self._asking(file.path):
                held = fetched.held((self._name, file.path), start, end)  # if it was read whole
                data = held or self._span(file.path, start, end, unit)
                if len(data) != end - start:
                    raise InputError(f"{file.name} has changed or was cut short while it was being read")
            file.was_fetched(start, end)
            return [data[at : at + unit] for at in range(0, len(data), unit)]

        last = min(index + min(count, max(_LONGEST_REQUEST // unit, 1)), -(-file.size // unit))
        return fetched.get([(self._name, file.path, unit, at) for at in range(index, last)], fetch)

    def _span(self, path: str, start: int, end: int, unit: int) -> bytes:
        if self._is_concurrent:
            return self.live.cat_file(path, start=start, end=end)
        if self._last_opened is None or self._last_opened[0] != path:
            self._last_opened = path, self.live.open(path)
        file = self._last_opened[1]
        if isinstance(self.live, AbstractArchiveFileSystem):  # which must decompress all that it skips
            file.seek(min(file.tell() // unit * unit, start))
            while (at := file.tell()) < start and (skipped := file.read(unit)):
                fetched.put((self._name, path, unit, at // unit), skipped)
        file.seek(start)
        return file.read(end - start)

    def spend_on_headers(self, count: int) -> None:
        self._spent_on_headers += count

    @property
    def is_sparing(self) -> bool:
        return self._is_concurrent and self._spent_on_headers > _HEADER_BUDGET


def _remember(answers: dict[str, Any], path: str, answer: object) -> None:
    if len(answers) >= _MOST_REMEMBERED:
        answers.clear()
    answers[path] = answer


class RemoteFile(io.RawIOBase):
    """Reads further ahead the longer it is read in order."""

    mode = "rb"

    def __init__(self, snapshot: Snapshot, path: str, size: int, unit: int) -> None:
        self._snapshot, self.path, self.size, self._unit = snapshot, path, size, unit
        self.name = file_name(path)
        self._position = 0
        self._held = 0, b""  # the last block, and where it starts
        self._streak = 0, 0  # the span that was fetched in order
        self._is_in_header = False

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = int(offset) + (0, self._position, self.size)[whence]
        if position < 0:
            raise OSError(22, "a position before the start of the file")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        end = self.size if size is None or size < 0 else min(self._position + size, self.size)
        self._is_in_header, parts = end - self._position <= _HEADER_BYTES, []
        while self._position < end:
            start, block = self._held
            if not start <= self._position < start + len(block):
                start, block = self._held = self._block_here(end)
            parts.append(block[self._position - start : end - start])
            self._position += len(parts[-1])
        return b"".join(parts)

    readall = read

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)

    def _block_here(self, end: int) -> tuple[int, bytes]:
        unit, (first, last) = self._unit, self._streak
        if self._is_in_header and self._snapshot.is_sparing and unit == BLOCK_BYTES:
            unit = _HEADER_BLOCK_BYTES
        elif self._continues(self._position):
            end = max(end, self._position + (last - first) // 2)
        index = self._position // unit
        return index * unit, self._snapshot.block(self, unit, index, -(-end // unit) - index)

    def _continues(self, position: int) -> bool:
        return 0 <= position - self._streak[1] <= 4 * BLOCK_BYTES

    def was_fetched(self, start: int, end: int) -> None:
        self._streak = self._streak[0] if self._continues(start) else start, end
        self._snapshot.spend_on_headers(self._is_in_header * (end - start))
