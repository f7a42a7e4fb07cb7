"""Parallel kernels give the serial ones' bits, and stand down where Numba's threads are not safe."""

import os
import subprocess
import sys

import numba
import pytest

from sparsenb.kernels import jit

SCRIPT = """
import multiprocessing, os
from concurrent.futures import ThreadPoolExecutor
import dask.array as da, numba, numpy as np, sparsenb
from sparsenb.kernels.cpu import coding, shrink

parallel_calls = []
for module, name in ((coding, "_encode_in_parallel"), (shrink, "_shrink_in_parallel")):
    def spy(*arguments, driver=getattr(module, name)):
        assert driver.targetoptions["parallel"]
        parallel_calls.append(driver)
        driver(*arguments)
    setattr(module, name, spy)

random = np.random.default_rng(0)
signals, atoms = random.normal(size=(7001, 19)).astype("f"), random.normal(size=(30, 19))
start = random.normal(size=(7001, 30))

def results(values):
    return [
        sparsenb.shrink(values, 1),
        sparsenb.sparse_encode(values, atoms, penalty=3),
        sparsenb.sparse_encode(values, atoms, penalty=3, solver="ista", max_steps=5, initial=start),
        sparsenb.sparse_encode(values, atoms, penalty=3, solver="fista", max_steps=5, nonnegative=True),
    ]

def check(values=signals):
    assert all(map(np.array_equal, results(values), serial))

numba.set_num_threads(1)
serial = results(signals)
assert all(result.any() for result in serial)
numba.set_num_threads(3)
check(da.from_array(signals))
check(da.from_array(signals, (1750, -1)))
assert not parallel_calls
check()
assert len(parallel_calls) == 4

with ThreadPoolExecutor(4) as pool:
    list(pool.map(check, [signals] * 8))
with multiprocessing.get_context("fork").Pool(2) as pool:
    pool.map_async(check, [signals] * 2).get(60)
if not (child := os.fork()):
    check()
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
"""


@pytest.mark.parametrize("layer", ["workqueue", "default"])
def test_threads_dask_and_forks_get_the_same_bits(layer):
    threads = {"NUMBA_THREADING_LAYER": layer, "NUMBA_NUM_THREADS": "3", "DASK_NUM_WORKERS": "4"}
    subprocess.run([sys.executable, "-c", SCRIPT], env=os.environ | threads, check=True, timeout=300)


def test_one_caller_at_a_time_gets_the_threads_and_an_error_frees_them():
    with pytest.raises(KeyError), jit.claim_threads(True) as first, jit.claim_threads(True) as second:
        raise KeyError
    with jit.claim_threads(False) as unwanted, jit.claim_threads(True) as third:
        assert (first, second, unwanted, third) == (True, False, False, True)


def double(value):
    return 2 * value


def test_a_kernel_is_compiled_again_only_after_a_change_to_any_source(tmp_path, monkeypatch, caplog):
    def compiles():
        caplog.clear()
        jit._announce_compiling.cache_clear()
        assert jit.kernel(double)(2) == 4
        return "is compiling" in caplog.text

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert [compiles(), compiles()] == [True, False]
    monkeypatch.setattr(jit, "sources_digest", lambda: "edited")
    assert compiles()
