"""How a run goes about its work. What decides the pixels is in its `Request`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from sparsenb.errors import InputError
from sparsenb.files.pools import Pool, Threads
from sparsenb.io.location import Location, PathLike, is_url
from sparsenb.io.writing import output_named

if TYPE_CHECKING:
    from distributed import Client

Scheduler: TypeAlias = "PathLike | Client"

_DTYPES = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "float16", "float32", "float64")


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """As `denoise_file` describes them."""

    dtype: DTypeLike | None = None
    format: str | None = None
    overwrite: bool = False
    restart: bool = False
    scheduler: "Scheduler | None" = None
    threads: int | None = None
    memory: int | str | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        if self.dtype_name not in (None, "same", *_DTYPES):
            raise InputError(f"dtype must be one of same, {', '.join(_DTYPES)}, not {self.dtype_name!r}")
        if self.format is not None:
            output_named(self.format)
        if self.scheduler is not None and self.threads is not None:
            raise InputError("threads is for a run on this machine: a cluster's workers set their own")

    @property
    def dtype_name(self) -> str | None:
        return self.dtype if self.dtype is None or isinstance(self.dtype, str) else np.dtype(self.dtype).name

    def files(self) -> list[Location]:
        """The scheduler's file, if it may be one."""
        is_path = isinstance(self.scheduler, str | os.PathLike) and not is_url(self.scheduler)
        return [Location.of(str(self.scheduler))] if is_path else []

    @contextmanager
    def pool(self) -> Iterator[Pool]:
        if self.scheduler is None:
            yield Threads.of(self.threads, self.memory)
            return
        # Importing distributed takes longer than denoising a small image.
        with import_module("sparsenb.files.cluster").connected(self.scheduler, self.memory) as cluster:
            yield cluster
