"""A Zarr store that reads through a `Snapshot`."""

import asyncio
import os
import posixpath
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn

from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype

from sparsenb.errors import RefusedError
from sparsenb.io.location import ZARR_METADATA, Location

# Zarr's own few threads decode, and should not be kept waiting for a server.
_waiters = ThreadPoolExecutor(64, "sparsenb-zarr")


async def _off_loop(function: Callable, *arguments: object) -> Any:
    return await asyncio.get_running_loop().run_in_executor(_waiters, function, *arguments)


class RemoteStore(Store):
    """A refusal counts as absence only for metadata. For a chunk, it would read as zeros."""

    supports_writes = supports_deletes = False
    supports_listing = True

    def __init__(self, location: Location) -> None:
        super().__init__(read_only=True)
        self._location = location

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RemoteStore) and other._location == self._location

    def __repr__(self) -> str:
        return self._location.url

    def _read(self, key: str, span: ByteRequest | None) -> bytes | None:
        file = self._location / key
        is_optional = file.name in ZARR_METADATA
        try:
            if span is None:
                return file.fs.whole(file.path, may_refuse=is_optional)
            with file.open() as opened:
                if isinstance(span, RangeByteRequest):
                    opened.seek(span.start)
                    return opened.read(span.end - span.start)
                size = opened.seek(0, os.SEEK_END)
                opened.seek(
                    span.offset if isinstance(span, OffsetByteRequest) else max(size - span.suffix, 0)
                )
                return opened.read()
        except FileNotFoundError:
            return None
        except RefusedError:
            if is_optional:
                return None
            raise

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        data = await _off_loop(self._read, key, byte_range)
        return None if data is None else prototype.buffer.from_bytes(data)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return await asyncio.gather(*(self.get(key, prototype, span) for key, span in key_ranges))

    async def exists(self, key: str) -> bool:
        return await _off_loop((self._location / key).is_offered)

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        try:
            paths = await _off_loop(self._location.fs.ls, (self._location / prefix).path, False)
        except (FileNotFoundError, RefusedError):
            return
        for path in paths:
            yield posixpath.basename(path)

    def _unsupported(self, *arguments: object, **options: object) -> NoReturn:
        raise NotImplementedError

    set = delete = list = list_prefix = _unsupported  # type: ignore[assignment]
