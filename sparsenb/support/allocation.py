"""The cores and memory that this process was given, which in a container or a batch job are not the host's.

Dask looks only at the top of the cgroups, and Slurm and systemd set their limits further down.
"""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

import psutil

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


@cache
def cpu_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limits = [cores, _slurm_cores()]
    for folder in _cgroups("cpu"):
        quota = _numbers(folder / "cpu.max") or _numbers(
            folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us"
        )
        if quota:
            limits.append(math.ceil(quota[0] / quota[1]))
    return min(filter(None, limits))


def dask_threads() -> int:
    """Those that a lazy array is cut for: as many as Dask is set to use, or else the cores."""
    import dask  # slow to import, and only lazy arrays need it

    if dask.config.get("scheduler", None) in ("sync", "synchronous", "single-threaded"):
        return 1
    return dask.config.get("num_workers", None) or cpu_count()


def memory_limit() -> int:
    """In bytes."""
    megabytes = _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * (_slurm_cores() or 1)
    limits = [psutil.virtual_memory().total, megabytes * 2**20]
    for folder in _cgroups("memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            limits += _numbers(folder / name)
    return min(filter(None, limits))


def _slurm(name: str) -> int:
    """0 where it sets no limit."""
    text = os.environ.get(f"SLURM_{name}", "")
    return int(text) if text.isdecimal() else 0


def _slurm_cores() -> int:
    return _slurm("CPUS_PER_TASK") or _slurm("CPUS_ON_NODE")


def _cgroups(controller: str) -> Iterator[Path]:
    """This process's and all above it, in either version. A container shows its own at the top."""
    with suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = PurePosixPath(path.lstrip("/"))
                yield from (_CGROUPS / (controllers and controller) / group for group in (own, *own.parents))


def _numbers(*files: Path) -> list[int]:
    """Nothing if a file is absent or says that there is no limit, as "max" or -1."""
    with suppress(OSError):
        words = [word for file in files for word in file.read_text().split()]
        if all(word.isdecimal() for word in words):
            return list(map(int, words))
    return []
