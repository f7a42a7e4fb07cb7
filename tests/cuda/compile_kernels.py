"""Compile every kernel as the public API launches it, without a GPU, and print a report as JSON."""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from cuda.pathfinder import find_nvidia_binary_utility
from numba import cuda
from numba.cuda.typing.typeof import typeof

import sparsenb
from sparsenb.kernels.cuda import runtime
from tests.cuda import strict_cupy
from tests.cuda.cases import ATOMS, CHEAP, SIGNALS, STEPS_AROUND_A_METHOD, TOO_LARGE_TO_SIMULATE, scene


def record_launches():
    """Every kernel that is defined, with the argument types of its launches. None runs."""
    launches = {}

    def kernel(function, define=runtime.kernel):
        launches[function] = set()
        return define(function)

    def queue(function, blocks, threads, shared_bytes, arguments):
        assert 0 < blocks < 2**31 and threads <= 1024 and shared_bytes <= 48 * 1024
        assert all(np.size(argument) for argument in arguments if isinstance(argument, np.ndarray))
        launches[function.py_func].add(tuple(map(typeof, arguments)))

    runtime.kernel, cuda.is_available = kernel, lambda: True
    strict_cupy.install()
    strict_cupy.take_values_from_the_cpu(queue=queue)
    sparsenb.shrink(SIGNALS, 1, device="cuda")
    sparsenb.sparse_encode(SIGNALS, ATOMS, penalty=1, max_steps=1, device="cuda")
    for method in ("fast", "balanced", "best", "ista", "global"):
        for image in (scene(9, 9), scene(3, 9, 9)):
            sparsenb.denoise(image, sigma=2, method=method, device="cuda")
    for image, options in STEPS_AROUND_A_METHOD.values():
        sparsenb.denoise(image, method=CHEAP, device="cuda", **options)
    sparsenb.denoise(scene(20, 9, 9), sigma=2, method="fast", axes="TYX", device="cuda")
    image, options = TOO_LARGE_TO_SIMULATE["lines"]
    sparsenb.denoise(image, method=CHEAP, device="cuda", **options)
    return launches


def assemble(function, signature, capability, folder):
    cuda.dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=capability)
    ptx, _ = cuda.compile_ptx(function, signature, cc=capability)
    source, architecture = Path(folder, "kernel.ptx"), "sm_{}{}".format(*capability)
    source.write_text(ptx)
    command = [
        find_nvidia_binary_utility("ptxas"),
        "-v",
        f"-arch={architecture}",
        source,
        "-o",
        "kernel.cubin",
    ]
    log = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stderr
    return {
        "architecture": architecture,
        "float64": len(re.findall(r"\.f64\b", ptx)),
        "atomics": len(re.findall(r"\b(?:atom|red)\.(?!or\.pred)", ptx)),
        "linked functions": len(re.findall(r"\.extern\s+\.func", ptx)),  # Numba cannot cache those
        "local bytes": sum(map(int, re.findall(r"(\d+) bytes (?:stack frame|spill)", log))),
        "registers": int(re.search(r"Used (\d+) registers", log)[1]),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        reports = [
            (
                f"{function.__module__}.{function.__name__}",
                [assemble(function, types, cc, folder) for types in signatures for cc in ((8, 0), (9, 0))],
            )
            for function, signatures in record_launches().items()
        ]
    json.dump(reports, sys.stdout)
