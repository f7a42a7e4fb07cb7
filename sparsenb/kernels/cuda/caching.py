"""Keeps compiled kernels on disk, for later processes."""

from typing import Any

import numba_cuda
from numba.cuda.dispatcher import CUDACache, CUDACacheImpl, CUDADispatcher

from sparsenb.kernels.jit import CacheIndex, Function, sources_digest


class _CacheFiles(CUDACacheImpl):
    """Named after all the kernels' sources, since Numba would miss a change to a callee in another file."""

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        return f"{super().get_filename_base(fullname, abiflags)}.{sources_digest(with_cuda=True)}"


class KernelCache(CUDACache):
    _impl_class = _CacheFiles

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = CacheIndex(self._cache_path, self._impl.filename_base, stamp)

    def _index_key(self, signature: object, codegen: Any) -> tuple[object, ...]:
        """The types, the compiler, the kind of GPU, and the sizes that the kernel was defined with.

        Numba's own key pickles a closure's device functions, which differ in every process.
        """
        enclosed = (cell.cell_contents for cell in self._py_func.__closure__ or ())
        sizes = tuple(value for value in enclosed if not isinstance(value, CUDADispatcher))
        return signature, codegen.magic_tuple(), numba_cuda.__version__, sizes
