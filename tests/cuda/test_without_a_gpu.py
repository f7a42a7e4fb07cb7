"""Checks that need no GPU. The simulator and the compiler each need a process of their own."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent
ROOT = FOLDER.parents[1]


def python(*arguments, folder=ROOT, **variables):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=folder,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=1200,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.usefixtures("cuda_libraries")
def test_every_kernel_agrees_with_the_cpu_in_the_simulator():
    files = (FOLDER / f"test_{name}.py" for name in ("agreement", "containers", "host_work"))
    log = python("-m", "pytest", "-rs", *files, NUMBA_ENABLE_CUDASIM="1")
    assert all("too large for the simulator" in line for line in log.splitlines() if "SKIPPED" in line), log


@pytest.mark.usefixtures("cuda_libraries")
def test_every_kernel_compiles_to_float32_in_registers():
    from cuda.pathfinder import find_nvidia_binary_utility

    if find_nvidia_binary_utility("ptxas") is None:
        pytest.skip('needs ptxas: pip install "cuda-toolkit[nvcc]"')
    for name, reports in json.loads(python("-m", "tests.cuda.compile_kernels")):
        assert {report["architecture"] for report in reports} == {"sm_80", "sm_90"}, name
        faults = "float64", "atomics", "local bytes", "linked functions"
        assert not any(report[fault] for report in reports for fault in faults), (name, reports)


@pytest.mark.usefixtures("cuda_libraries")
def test_kernels_are_cached_for_one_kind_of_gpu_until_any_source_changes(tmp_path):
    for folder in ("sparsenb", "tests/cuda"):
        shutil.copytree(
            ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__", "*.npz")
        )

    def from_the_cache(capability):
        return int(python("-m", "tests.cuda.cached_kernels", capability, folder=tmp_path))

    assert [from_the_cache(capability) for capability in (90, 80, 90)] == [0, 0, 3]
    with (tmp_path / "sparsenb/kernels/cuda/boxes.py").open("a") as callee:
        callee.write("# changed\n")
    assert from_the_cache(90) == 0


REFUSALS = """
import sys
import sparsenb

assert not {"cupy", "cuda", "numba"} & set(sys.modules)
import dask.array as da, numpy as np, pytest  # Dask imports CuPy, if it is installed

image = np.random.default_rng(0).normal(size=(8, 8))
sparsenb.denoise(image, sigma=1, strength=0)
assert not {"numba.cuda", "sparsenb.kernels.cuda"} & set(sys.modules)
for values in (image, da.from_array(image)):
    for call in (
        lambda: sparsenb.denoise(values, device="cuda"),
        lambda: sparsenb.shrink(values, 1, device="cuda"),
        lambda: sparsenb.sparse_encode(values, np.eye(8), penalty=1, device="cuda"),
    ):
        with pytest.raises(sparsenb.SparsenbError, match=r'^device="cuda" .*pip install ".\\[cuda13\\]".*$'):
            call()
"""


def test_cuda_is_left_alone_until_asked_for_and_then_refused_at_once():
    python("-c", REFUSALS, CUDA_VISIBLE_DEVICES="")
