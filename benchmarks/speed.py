"""The presets beside their peers in one run, on one thread and on two; compiling time; memory."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from functools import partial

import dask.array as da
import numba
import numpy as np

from benchmarks import peers
from benchmarks.common import add_noise, mean_psnr, mosaic, noisy_set, print_table, race
from sparsenb import denoise
from sparsenb.engine.job import METHODS

SIGMA = 25


def on_threads(count, call):
    def run():
        numba.set_num_threads(count)
        return call()

    return run


def against_peers(noisy):
    """Returns each contender's megapixels per second on one thread."""
    ours = {method: partial(denoise, noisy, sigma=SIGMA, method=method) for method in METHODS}
    calls = {(name, threads): on_threads(threads, call) for name, call in ours.items() for threads in (1, 2)}
    rivals = {f"bm3dcpu, step {step}": partial(peers.bm3dcpu, noisy, SIGMA, step) for step in (8, 4)}
    times = race(calls | {(name, 1): call for name, call in rivals.items()}, repeats=4)
    rate = {key: noisy.size / 1e6 / seconds for key, seconds in times.items()}
    print_table(
        ["MP/s", "1 thread", "Over step 8", "Over step 4", "2 threads", "Over 1 thread"],
        (
            (name, rate[name, 1], *(rate[name, 1] / rate[rival, 1] for rival in rivals))
            + ((rate[name, 2], rate[name, 2] / rate[name, 1]) if name in ours else ("", ""))
            for name in [*ours, *rivals]
        ),
    )
    return {name: speed for (name, threads), speed in rate.items() if threads == 1}


def overheads(noisy):
    counts, lazy = (
        np.random.default_rng(0).poisson(noisy.clip(0) / 4).astype("u2"),
        da.from_array(noisy, 2048),
    )
    stack, small = (
        noisy.reshape(n, -1, n, 4096 // n).swapaxes(1, 2).reshape(n * n, 4096 // n, -1) for n in (8, 64)
    )
    cases = {
        "Sigma given": lambda m: denoise(noisy, sigma=SIGMA, method=m),
        "Blind": lambda m: denoise(noisy, method=m),
        "Blind, uint16 photon counts": lambda m: denoise(counts, method=m),
        "Blind, Dask in 2048² chunks": lambda m: denoise(lazy, method=m).compute(scheduler="sync"),
        "Blind, 64 planes of 512² as a stack": lambda m: denoise(stack, method=m),
        "Blind, 4,096 images of 64²": lambda m: denoise(small, axes="IYX", method=m),
    }
    methods = ("fast", "balanced", "ista")
    times = race(
        {(name, m): on_threads(1, partial(case, m)) for name, case in cases.items() for m in methods}, 2
    )
    rows = ((name, *(noisy.size / 1e6 / times[name, m] for m in methods)) for name in cases)
    print_table(["MP/s on 16.8 MP, 1 thread", *methods], rows)


def first_call(method):
    script = (
        f"import numpy, sparsenb; sparsenb.denoise(numpy.random.poisson(9, (256, 256)), method={method!r})"
    )
    with tempfile.TemporaryDirectory() as cache:
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-c", script], env=os.environ | {"NUMBA_CACHE_DIR": cache}, check=True
        )
        return time.perf_counter() - start


def working_megabytes(noisy, method):
    tracemalloc.start()
    result = on_threads(2, partial(denoise, noisy, method=method))()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return round((peak - result.nbytes) / 1e6)


def chart(speeds, path):
    import matplotlib.pyplot as plt

    pairs, ours = noisy_set("set12", SIGMA), {m: partial(denoise, sigma=SIGMA, method=m) for m in METHODS}
    rivals = {f"bm3dcpu, step {step}": partial(peers.bm3dcpu, sigma=SIGMA, step=step) for step in (8, 4)}
    rivals |= {name: partial(peer, sigma=SIGMA) for name, peer in peers.SLOW.items()}
    figure, axes, rows = *plt.subplots(figsize=(7, 4.2), layout="constrained"), []
    for name, run in (ours | rivals).items():
        start = time.process_time()
        score = mean_psnr(run, pairs)
        speed = speeds.get(name, sum(clean.size for clean, _ in pairs) / 1e6 / (time.process_time() - start))
        axes.semilogx(speed, score, "o", color="C0" if name in ours else "grey")
        axes.annotate(name, (speed, score), (0, 6), textcoords="offset points", ha="center", fontsize=9)
        rows.append((name, score, f"{speed:.3g}"))
    axes.set(xlabel="Megapixels per second, one thread", ylabel="PSNR on Set12 at σ = 25, dB")
    axes.margins(0.1)
    figure.savefig(path, dpi=100)
    print_table(["Set12, σ = 25", "PSNR, dB", "MP/s"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chart", metavar="PNG", help="also score every peer, and plot PSNR against speed")
    parser.add_argument("--peers-only", action="store_true", help="stop after the first table")
    arguments, noisy = parser.parse_args(), add_noise(mosaic(4096), SIGMA)
    speeds = against_peers(noisy[:2048, :2048].copy())
    if not arguments.peers_only:
        overheads(noisy)
        rows = ((method, first_call(method), working_megabytes(noisy, method)) for method in METHODS)
        print_table(
            ["Method", "First call with imports and compiling, s", "Working memory on 2 threads, MB"], rows
        )
    if arguments.chart:
        chart(speeds, arguments.chart)


if __name__ == "__main__":
    main()
