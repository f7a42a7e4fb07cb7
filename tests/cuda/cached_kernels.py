"""Compile three kernels as their first launch would, without a GPU, and print how many came from the cache.

python -m tests.cuda.cached_kernels CAPABILITY
"""

import sys
from types import SimpleNamespace

from numba import cuda, float32, int64

from sparsenb.kernels.cuda import pyramid, runtime


def pretend_gpu(capability):
    """Everything runs but loading the machine code."""
    gpu = SimpleNamespace(compute_capability=capability)
    cuda.dispatcher.get_current_device = lambda: gpu
    cuda.cudadrv.devices.get_context = lambda: SimpleNamespace(device=gpu)
    cuda.dispatcher._Kernel.bind = lambda kernel: kernel.library.get_cubin()


def filler(size):
    """A closure over a size and a device function, as the cascade's kernels are."""

    @runtime.device_function
    def last():
        return size - 1

    @runtime.kernel
    def fill(values):
        values[last()] = size

    return fill


if __name__ == "__main__":
    pretend_gpu(divmod(int(sys.argv[1]), 10))
    planes, line = float32[:, :, ::1], float32[::1]
    launches = [(pyramid._halve, (int64, planes, planes)), (filler(3), (line,)), (filler(4), (line,))]
    code = {bytes(kernel.compile(types).library.get_cubin().code) for kernel, types in launches}
    assert len(code) == len(launches)
    print(sum(kernel.stats.cache_hits.total() for kernel, _ in launches))
