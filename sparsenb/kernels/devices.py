"""Where arrays live and kernels run. CUDA is imported only once it is asked for."""

import importlib
import importlib.util
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Self

import numpy as np

from sparsenb.errors import InputError, MissingExtraError, SparsenbError
from sparsenb.support.array_types import (
    AnyArray,
    Array,
    ArrayModule,
    on_gpu,
)

_INSTALL = 'run pip install ".[cuda13]" in the sparsenb checkout, or ".[cuda12]" for a CUDA 12 driver'


@dataclass(frozen=True)
class Device:
    """The CPU or a GPU. Their kernel modules of the same name have the same functions."""

    name: str
    arrays: ArrayModule  # NumPy or CuPy
    working_bytes: int  # what one call may take for temporary arrays

    def kernels(self, module: str) -> ModuleType:
        return _kernels(self.name, module)

    def put(self, values: AnyArray) -> Array:
        """`values` on this device, copied only if they are elsewhere."""
        if on_gpu(values):
            return values.get() if self.name == "cpu" else self.arrays.asarray(values)
        values = np.asarray(values)
        return values if self.name == "cpu" else self.kernels("copies").upload(values)


@cache
def _kernels(device: str, module: str) -> ModuleType:
    return importlib.import_module(f"sparsenb.kernels.{device}.{module}")


CPU = Device("cpu", np, 32 << 20)


def home_of(values: AnyArray) -> Device:
    return _cuda() if on_gpu(values) else CPU


def choose(name: str | None, values: AnyArray = None) -> Device:
    """The device of that name or, for None, the one that holds `values`."""
    if name not in (None, "cpu", "cuda"):
        raise InputError(f"device must be 'cpu' or 'cuda', not {name!r}")
    if name is None:
        return home_of(values)
    return _cuda() if name == "cuda" else CPU


@dataclass(frozen=True)
class CallersGpu:
    """The GPU that was current for a call. A thread that takes on its work would start on the first GPU.

    Another process has GPUs of its own, so there it stands for whichever is current.
    """

    number: int | None = None

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()

    def noted(self, device: str | None) -> Self:
        """With the current GPU, if one is to be used and none has been noted."""
        if device != "cuda" or self.number is not None:
            return self
        return type(self)(_cuda().arrays.cuda.Device().id)

    def made_current(self) -> AbstractContextManager[object]:
        return nullcontext() if self.number is None else _cuda().arrays.cuda.Device(self.number)


@cache
def _cuda() -> Device:
    # Without it, Numba's own CUDA target would be imported in its place.
    if importlib.util.find_spec("numba_cuda") is None:
        raise MissingExtraError(f'device="cuda" needs numba-cuda and CuPy: {_INSTALL}')
    try:
        from sparsenb.kernels.cuda import runtime
    except ImportError as error:
        cause = " ".join(str(error).split())[:200]
        raise MissingExtraError(f'device="cuda" cannot load its libraries ({cause}): {_INSTALL}') from error
    if not runtime.cuda.is_available():
        cause = " ".join(str(runtime.cuda.cuda_error() or "no device, or no CUDA compiler").split())[:200]
        raise SparsenbError(
            f'device="cuda" found no usable GPU ({cause}). If nvidia-smi lists one, {_INSTALL}'
        )
    return Device("cuda", runtime.arrays, 1 << 30)
