"""The methods beside their peers in one run, on one thread and on two; shapes; compiling time; memory."""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from functools import partial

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
OURS = {method: partial(denoise, method=method) for method in METHODS}
RIVALS = {f"bm3dcpu, step {step}": partial(peers.bm3dcpu, sigma=SIGMA, step=step) for step in (8, 4)}
OTHERS = {name: partial(peer, sigma=SIGMA) for name, peer in peers.SLOW.items()}


def speeds(noisy, denoisers, threads, repeats):
    """Megapixels a second for each (name, threads)."""
    calls = {
        (name, count): on_threads(count, partial(run, noisy))
        for name, run in denoisers.items()
        for count in (threads if name in OURS else [1])
    }
    return {key: noisy.size / 1e6 / seconds for key, seconds in race(calls, repeats, in_a_row=2).items()}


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


def shapes(side):
    """Named (noisy image, options), the first of which is a plane of this side."""
    rng, plane, frame = np.random.default_rng(0), mosaic(side), mosaic(side // 4)
    tints = np.stack([plane, plane**2 / 255, 200 - plane / 2 + np.roll(plane, side // 40, 0) / 6], -1)
    fading = frame * np.linspace(1, 0.5, 60)[:, None, None]
    drifting = np.array([np.roll(frame, step // 3, 1) for step in range(60)])
    materials = cut_into(plane, 8)[rng.choice(64, 6, replace=False)]
    spectra = 0.2 + np.sin(np.linspace(0, 1, 180)[:, None] * rng.uniform(2, 12, 6) + rng.uniform(0, 6, 6)) / 8
    tiny = cut_into(plane, side // 50)

    def noisy(clean, axes="YX", **options):
        return add_noise(clean, SIGMA), {"axes": axes, **options}

    return {
        f"A plane of {side}²": noisy(plane),
        "The same, σ given": noisy(plane, sigma=SIGMA),
        "The same as uint16 photon counts": (rng.poisson(plane / 4).astype("u2"), {}),
        f"One image of {side // 8}²": noisy(materials[0]),
        f"{len(tiny):,} images of 50²": noisy(tiny, "IYX"),
        f"A stack of 60 × {len(frame)}²": noisy(fading, "ZYX"),
        "The same, drifting": noisy(drifting, "ZYX"),
        f"RGB of {side}²": noisy(tints, "YXS"),
        f"A cube of 180 × {side // 8}²": noisy(np.tensordot(spectra, materials, 1), "SYX"),
    }


def shape_rows(side):
    of_plane = None
    for name, (image, options) in shapes(side).items():
        calls = {
            (method, threads): on_threads(threads, partial(denoise, image, method=method, **options))
            for method, threads in (("fast", 1), ("balanced", 1), ("balanced", 2))
        }
        times = race(calls, repeats=2 if image.size > side**2 / 2 else 20, in_a_row=2)
        fast, balanced, on_two = (image.size / 1e6 / seconds for seconds in times.values())
        of_plane = of_plane or balanced
        yield name, fast, balanced, balanced / of_plane, on_two / balanced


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
    sides = (40, 200, 200) if options.trial else (500, 2000, 4000)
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

    header = ["Million values a second, 1 thread", "fast", "balanced", "Over the plane", "2 threads over 1"]
    page.table("shapes", header, shape_rows(len(medium)))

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
