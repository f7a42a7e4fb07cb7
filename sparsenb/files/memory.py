"""From a limit on a process's memory to what its tasks may take, and back."""

import math

from sparsenb.errors import InputError

# Python, the libraries and the kernels, on a first run that compiles them.
BASE_BYTES = 340 * 2**20
_IN_USE = 3 / 4  # of the rest. The allocator holds on to freed memory, and a task's need is an estimate.


def memory_bytes(memory: int | str) -> int:
    from dask.utils import parse_bytes  # slow to import, and most runs set no limit

    try:
        return parse_bytes(memory)
    except (ValueError, OverflowError):
        raise InputError(f"memory must be a size such as 4GB, not {memory!r}") from None


def room_within(limit: int) -> int:
    """What all tasks together may take."""
    return max(int((limit - BASE_BYTES) * _IN_USE), 0)


def limit_for(room: int) -> int:
    return BASE_BYTES + math.ceil(room / _IN_USE)


def require_room(room: int, limit: int, who: str = "this run") -> None:
    if room > room_within(limit):
        needed = 10 * (limit_for(room) // (10 * 2**20) + 1)
        raise InputError(f"{who} needs --memory {needed}MiB, and the limit is {limit / 2**20:.0f}MiB")
