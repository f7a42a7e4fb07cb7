import importlib.util
import os

import numpy as np
import pytest

from sparsenb import SparsenbError

SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"

if SIMULATED:
    from tests.cuda import strict_cupy, turns

    strict_cupy.install()
    turns.install()


@pytest.fixture(autouse=True)
def float32_on_the_cpu(monkeypatch):
    """As on a GPU, so that the two can be compared closely."""
    monkeypatch.setattr("sparsenb.kernels.cpu.ops.OPERAND", np.float32)


@pytest.fixture(scope="session")
def cuda_libraries():
    if not all(map(importlib.util.find_spec, ("numba_cuda", "cupy_backends"))):
        pytest.skip("needs the extra cuda12 or cuda13")


@pytest.fixture(scope="session")
def cupy():
    """CuPy on a GPU, or its stand-in under the simulator."""
    from sparsenb.kernels.devices import choose

    try:
        return choose("cuda").arrays
    except SparsenbError as error:
        pytest.skip(str(error))


@pytest.fixture
def quick_kernels(cupy, monkeypatch):
    """Under the simulator, the CPU's kernels stand in for the GPU's, which other tests compare them with."""
    if SIMULATED:
        strict_cupy.take_values_from_the_cpu(monkeypatch.setattr)
        monkeypatch.setattr(
            "sparsenb.kernels.cuda.ops.SLAB_PIXELS", 5000
        )  # so that a stack takes a few slabs


@pytest.fixture(scope="session")
def gpu(cupy):
    if SIMULATED:
        pytest.skip("too large for the simulator")
