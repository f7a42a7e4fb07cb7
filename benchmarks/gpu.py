"""Count what the host asks of a GPU. If there is one, run the CUDA tests on it, and time it beside rivals."""

import importlib.util
import json
import os
import subprocess
import sys
from functools import partial

import numpy as np

import sparsenb
from benchmarks.common import ROOT, Page, add_noise, command_line, mean_psnr, mosaic, noisy_set, race
from benchmarks.lasso_problems import SIGMA, objective, problems
from sparsenb.kernels.devices import CPU, choose


def traffic_rows(trial):
    """The stand-in for CuPy needs a process of its own."""
    command = [sys.executable, "-m", "tests.cuda.traffic", *["128"] * trial]
    simulated = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    printed = subprocess.run(command, cwd=ROOT, env=simulated, stdout=subprocess.PIPE, check=True).stdout
    for case, counts in json.loads(printed).items():
        calls = (f"{counts[kind]:,}" for kind in ("launches", "array operations", "uploads", "waits"))
        megabytes = (f"{counts[f'{way}loaded bytes'] / 1e6:.1f}" for way in ("up", "down"))
        yield case, " × ".join(map(str, counts["shape"])), *calls, *megabytes


def timed(cupy, call):
    """The best time, up to the moment that the GPU is done."""
    return race({"call": lambda: (call(), cupy.cuda.Device().synchronize())}, 3)["call"]


def bm3d_triton(cupy, noisy):
    import torch
    from bm3d_triton import denoise

    # It clips its input to 0..1, so leave room for the noise on both sides.
    image = torch.from_dlpack((noisy + 128) / 512)[None, None]
    return cupy.from_dlpack(denoise(image, SIGMA / 512)[0, 0].clone()) * 512 - 128


def bm3d_cupy(cupy, noisy):
    from bm3d_cupy import bm3d_gpu

    return bm3d_gpu(noisy / 255, SIGMA / 255) * 255


def denoising_rows(cupy, side):
    pairs, noisy = noisy_set("set12", SIGMA), add_noise(mosaic(side), SIGMA)
    on_gpu, counts = cupy.asarray(noisy), (noisy + 256).round().astype(np.uint16)

    def score(denoise):
        return mean_psnr(lambda image: denoise(cupy.asarray(image)).get(), pairs)

    for method in ("fast", "balanced", "best", "ista", "global"):
        denoise = partial(sparsenb.denoise, sigma=SIGMA, method=method)
        quality = score(denoise)
        calls = partial(denoise, on_gpu), partial(denoise, counts, device="cuda")
        speeds = [f"{noisy.size / 1e9 / timed(cupy, call):.3f}" for call in calls]
        yield f'`"{method}"`', quality, f"{quality - mean_psnr(denoise, pairs):+.4f}", *speeds
    part = on_gpu[: side // 4, : side // 4].copy()
    for rival in (bm3d_triton, bm3d_cupy):
        if importlib.util.find_spec(rival.__name__) is None:
            yield f"`{rival.__name__}`", "not installed", "", "", ""
            continue
        denoise = partial(rival, cupy)
        speed = part.size / 1e9 / timed(cupy, partial(denoise, part))
        yield f"`{rival.__name__}`", score(denoise), "", f"{speed:.3f}", ""


def batched_fista(cupy, signals, atoms, penalty, steps):
    """Two products and one fused update a step."""
    step = 1 / float(np.linalg.norm(CPU.put(atoms), 2)) ** 2
    update = cupy.ElementwiseKernel(
        "float32 gradient, float32 step, float32 threshold, float32 inertia",
        "float32 code, float32 point",
        """float value = point + step * gradient, next = value - fminf(fmaxf(value, -threshold), threshold);
        point = next + inertia * (next - code);
        code = next;""",
        "fista_update",
    )
    codes, points = cupy.zeros((2, len(signals), len(atoms)), np.float32)
    for number in range(steps):
        gradients = (signals - points @ atoms) @ atoms.T
        update(gradients, *np.float32([step, step * penalty, number / (number + 3)]), codes, points)
    return codes


def coding_rows(cupy, count):
    """Both get the least work that brings the total objective within 0.1% of the minimum."""
    for name, signals, atoms, penalty in problems(count):
        cost, on_gpu = partial(objective, signals, atoms, penalty=penalty), cupy.asarray(signals)
        target = 1.001 * cost(sparsenb.sparse_encode(signals, atoms, penalty=penalty))
        fista = partial(batched_fista, cupy, on_gpu, cupy.asarray(atoms), penalty)
        encode = partial(sparsenb.sparse_encode, on_gpu, atoms, penalty=penalty)
        ladders = (
            (partial(fista, int(steps)) for steps in np.geomspace(10, 10_000, 38)),
            (partial(encode, tolerance=tolerance) for tolerance in np.geomspace(0.1, 1e-4, 38)),
        )
        enough = (next(call for call in ladder if cost(call().get()) <= target) for ladder in ladders)
        theirs, ours = (1e9 * timed(cupy, call) / len(signals) for call in enough)
        yield name, penalty, round(theirs), round(ours), f"{theirs / ours:.1f}×"


def main():
    trial = command_line(__doc__).parse_args().trial
    page = Page("gpu", write=not trial)
    if not all(map(importlib.util.find_spec, ("numba_cuda", "cupy"))):
        sys.exit('this needs numba-cuda and CuPy: pip install ".[cuda13]"')
    header = ["uint16 input", "Shape", "Launches", "CuPy calls", "Uploads", "Waits", "MB up", "MB down"]
    page.table("traffic", header, traffic_rows(trial))
    try:
        cupy = choose("cuda").arrays
    except sparsenb.SparsenbError as error:
        print(f"\nNothing is timed: {error}")
        return
    if not trial and subprocess.run([sys.executable, "-m", "pytest", ROOT / "tests" / "cuda"]).returncode:
        sys.exit("the kernels fail their tests on this GPU, so they are not timed")
    model = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
    header = [
        f"One {model}",
        "Set12, dB",
        "Beside the CPU, dB",
        "On the device, GP/s",
        "uint16 host to host, GP/s",
    ]
    page.table("denoising", header, denoising_rows(cupy, 500 if trial else 8000))
    header = ["Atoms", "λ", "Batched FISTA in CuPy, ns", "`sparse_encode`, ns", "Ratio"]
    page.table("coding", header, coding_rows(cupy, 1200 if trial else 120_000))


if __name__ == "__main__":
    main()
