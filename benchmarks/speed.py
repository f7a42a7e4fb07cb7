"""The methods beside their peers in one run, on one thread and on two; compiling time; memory."""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from functools import partial

import dask.array as da
import numpy as np

from benchmarks import peers
from benchmarks.common import (
    ROOT,
    Page,
    add_noise,
    command_line,
    mean_psnr,
    mosaic,
    noisy_set,
    on_threads,
    race,
)
from sparsenb import denoise
from sparsenb.engine.settings import METHODS

SIGMA = 25
OURS = {method: partial(denoise, sigma=SIGMA, method=method) for method in METHODS}
RIVALS = {f"bm3dcpu, step {step}": partial(peers.bm3dcpu, sigma=SIGMA, step=step) for step in (8, 4)}
OTHERS = {name: partial(peer, sigma=SIGMA) for name, peer in peers.SLOW.items()}
QUICK_METHODS = ("fast", "balanced", "ista")


def speeds(noisy, denoisers, threads, repeats):
    """Megapixels a second for each (name, threads)."""
    calls = {
        (name, count): on_threads(count, partial(run, noisy))
        for name, run in denoisers.items()
        for count in (threads if name in OURS else [1])
    }
    return {key: noisy.size / 1e6 / seconds for key, seconds in race(calls, repeats).items()}


def peer_rows(speed):
    for name in OURS | RIVALS:
        alone = speed[name, 1]
        over_rivals = [alone / speed[rival, 1] for rival in RIVALS]
        two_threads = (speed[name, 2], speed[name, 2] / alone) if name in OURS else ("", "")
        yield name, alone, *over_rivals, *two_threads


def cut_into(image, count):
    """A square image as count² smaller ones."""
    side = len(image) // count
    return image.reshape(count, side, count, side).swapaxes(1, 2).reshape(-1, side, side)


def overhead_rows(noisy):
    counts = np.random.default_rng(0).poisson(noisy.clip(0) / 4).astype("u2")
    lazy = da.from_array(noisy, len(noisy) // 2)
    stack, small = cut_into(noisy, 8), cut_into(noisy, len(noisy) // 50)
    cases = {
        "Sigma given": partial(denoise, noisy, sigma=SIGMA),
        "Noise estimated": partial(denoise, noisy),
        "Estimated, uint16 photon counts": partial(denoise, counts),
        "Estimated, Dask in four chunks": lambda method: denoise(lazy, method=method).compute(
            scheduler="sync"
        ),
        f"Estimated, a stack of 64 × {stack.shape[1]}²": partial(denoise, stack),
        f"Estimated, {len(small):,} images of 50²": partial(denoise, small, axes="IYX"),
    }
    for name, case in cases.items():
        calls = {method: on_threads(1, partial(case, method=method)) for method in QUICK_METHODS}
        yield name, *(noisy.size / 1e6 / seconds for seconds in race(calls, repeats=1).values())


def first_call(method):
    script = (
        f"import numpy, sparsenb; sparsenb.denoise(numpy.random.poisson(9, (250, 250)), method={method!r})"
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


def chart_rows(speed, pairs, picture):
    """Draws the chart once the last row is known."""
    from matplotlib.figure import Figure

    figure = Figure((7, 4.2), layout="constrained")
    axes = figure.subplots()
    for name, run in (OURS | RIVALS | OTHERS).items():
        point = speed[name, 1], mean_psnr(run, pairs)
        axes.semilogx(*point, "o", color="C0" if name in OURS else "grey")
        axes.annotate(name, point, (0, 6), textcoords="offset points", ha="center", fontsize=9)
        yield name, point[1], f"{point[0]:.3g}"
    axes.set(xlabel="Megapixels per second, one thread", ylabel="PSNR on Set12 at σ = 25, dB")
    axes.margins(0.1)
    figure.savefig(picture, dpi=100, format="png")


def main():
    parser = command_line(__doc__)
    parser.add_argument("--peers-only", action="store_true", help="stop after the first table")
    options = parser.parse_args()
    page = Page("presets", write=not options.trial)
    # A side that is a power of two makes rows collide in the cache, which slows bm3dcpu by 30%.
    sides = (40, 100, 200) if options.trial else (500, 2000, 4000)
    small, medium, large = (add_noise(mosaic(side), SIGMA) for side in sides)

    speed = speeds(medium, OURS | RIVALS, threads=(1, 2), repeats=3)
    held_to_avx2 = "-avx512f" in os.environ.get("NUMBA_CPU_FEATURES", "")
    header = [
        f"MP/s on {len(medium)}²",
        "1 thread",
        "Over step 8",
        "Over step 4",
        "2 threads",
        "Over 1 thread",
    ]
    page.table("peers with AVX2" if held_to_avx2 else "peers", header, peer_rows(speed))
    if options.peers_only:
        return

    page.table("overheads", [f"MP/s on {len(large)}², 1 thread", *QUICK_METHODS], overhead_rows(large))

    header = ["Method", "First call with imports and compiling, s", "Working memory on 2 threads, MB"]
    methods = ["fast"] if options.trial else METHODS
    page.table(
        "first call", header, ((name, first_call(name), working_megabytes(large, name)) for name in methods)
    )

    speed |= speeds(small, OTHERS, threads=[1], repeats=1)
    pairs = [(mosaic(len(small)), small)] if options.trial else noisy_set("set12", SIGMA)
    picture = os.devnull if options.trial else ROOT / "docs" / "images" / "speed.png"
    page.table("chart", ["Set12, σ = 25", "PSNR, dB", "MP/s"], chart_rows(speed, pairs, picture))


if __name__ == "__main__":
    main()
