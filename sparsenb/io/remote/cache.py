"""What was fetched lately, so that overlapping windows and threads fetch no byte twice."""

import itertools
import shutil
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from typing import IO

MOST_BYTES = 2**31  # holds a row of tiles across a large scene
_MOST_BLOCKS = 2**17


class BlockCache:
    """A ring in a temporary file without a name: it takes no memory, and a killed run leaves nothing."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._file: IO[bytes] | None = None
        self._capacity = self._written = 0
        self._places: OrderedDict[Hashable, tuple[int, int]] = OrderedDict()  # `_written` then, and length
        self._coming: dict[Hashable, Future[None]] = {}

    def get(self, keys: Sequence[Hashable], fetch: Callable[[int], Sequence[bytes]]) -> bytes:
        """The first key's block. If nobody has it, `fetch` is told how many are absent from there on."""
        while True:
            with self._lock:
                if (held := self.held(keys[0])) is not None:
                    return held
                if (coming := self._coming.get(keys[0])) is None:
                    absent = list(itertools.takewhile(self._is_absent, keys))
                    self._coming |= dict.fromkeys(absent, mine := Future[None]())
                    break
            coming.result()
        try:
            blocks = fetch(len(absent))
            for key, block in zip(absent, blocks, strict=True):
                self.put(key, block)
        except BaseException as error:
            mine.set_exception(error)
            raise
        else:
            mine.set_result(None)
        finally:
            with self._lock:
                for key in absent:
                    del self._coming[key]
        return blocks[0]

    def held(self, key: Hashable, start: int = 0, end: int | None = None) -> bytes | None:
        """A block, or a part of it, if it is here."""
        with self._lock:
            if self._file is None or key not in self._places:
                return None
            written, length = self._places[key]
            self._file.seek(written % self._capacity + start)
            return self._file.read(min(end or length, length) - start)

    def _is_absent(self, key: Hashable) -> bool:
        return key not in self._places and key not in self._coming

    def put(self, key: Hashable, block: bytes) -> None:
        with self._lock:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                self._capacity = min(MOST_BYTES, shutil.disk_usage(tempfile.gettempdir()).free // 4 + 1)
            if key in self._places or len(block) > self._capacity:
                return
            if len(block) > (room := -self._written % self._capacity):  # no block wraps around
                self._written += room
            start, self._written = self._written, self._written + len(block)
            while self._places and (
                next(iter(self._places.values()))[0] < self._written - self._capacity
                or len(self._places) >= _MOST_BLOCKS
            ):
                self._places.popitem(last=False)
            self._file.seek(start % self._capacity)
            self._file.write(block)
            self._places[key] = start, len(block)

    def clear(self) -> None:
        with self._lock:
            if self._file:
                self._file.close()
            self._file, self._written = None, 0
            self._places.clear()


fetched = BlockCache()
