"""Long movies: cells' traces, scenes that change, volumes, speed and memory.

`--full` takes 20,000 frames from file to file, and needs 32 GB of disk and half an hour.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import tifffile
from scipy import ndimage

from benchmarks.common import DATA, Page, add_noise, command_line, on_threads, psnr, race, read
from benchmarks.files import SPARSENB, measure
from harness.movies import firing_cells, trace_scores
from sparsenb import denoise

SIGMA = 25
ON_DASK = """
import sys, sparsenb
movie = sparsenb.open(sys.argv[1]).data.rechunk((1, -1, -1))
sparsenb.denoise(movie, axes="TYX").mean((1, 2)).compute()
"""


def snr(result, clean):
    return float(10 * np.log10(clean.var() / np.mean((result - clean) ** 2)))


def cell_rows(frames, side):
    for photons in (1, 5, 8):
        drawn = firing_cells(frames, side, seed=1).scaled(photons)
        movie = np.random.default_rng(0).poisson(drawn.movie).astype(np.float32)
        blurs = (ndimage.gaussian_filter(movie, (t, s, s)) for t in (1, 2, 3, 4) for s in (0.7, 1, 1.3))
        in_time = (ndimage.gaussian_filter1d(movie, t, 0) for t in (0.4, 0.6, 0.8, 1, 1.3, 2))
        results = {
            "Raw": movie,
            "Best blur": max(blurs, key=partial(snr, clean=drawn.movie)),
            "Blur in time, best for traces": max(in_time, key=lambda x: trace_scores(x, drawn).correlation),
            "Nearby frames only": denoise(movie, axes="ZYX"),
            "**sparsenb**": denoise(movie, axes="TYX"),
        }
        errors = {name: np.mean((x - drawn.movie).mean(0) ** 2) for name, x in results.items()}
        for name, result in results.items():
            traces = trace_scores(result, drawn)
            yield (
                photons,
                name,
                f"{snr(result, drawn.movie):.1f}",
                float(errors[name] / errors["Raw"]),
                f"{traces.correlation:.3f}",
                f"{traces.height:.0%}",
                f"{max(traces.early, 0):.0%}",
                f"{traces.added_likeness:+.2f}",
            )


def scene_rows(frames, side):
    first, second = (
        read(DATA / "set12" / name)[200 : 200 + side, 200 : 200 + side] for name in ("08.png", "10.png")
    )
    time = np.arange(frames)[:, None, None]

    def moved(shifts):
        return np.array([ndimage.shift(first, shift, mode="mirror") for shift in shifts])

    scenes = {
        "Stands still": first + 0 * time,
        "Bleaches to half": first * 0.5 ** (time / frames),
        "Creeps by 2 px in all": moved(np.outer(time, (1.2, 1.6)) / frames),
        "Shakes by ±1 px": moved(np.random.default_rng(0).uniform(-1, 1, (frames, 2))),
        "Is cut to another": np.where(time < 0.43 * frames, first, second),
    }
    for name, clean in scenes.items():
        noisy = add_noise(clean, SIGMA)
        yield name, *(psnr(denoise(noisy, axes=axes), clean) for axes in ("IYX", "ZYX", "TYX"))


def volume_rows():
    head = tifffile.imread(DATA / "stacks" / "xyz_8bit__mri_head.tif").astype(float)[:, 48:176, 32:160]
    for frames, name, volume in (
        (40, "3 planes, far apart", head[4:25:10]),
        (40, "3 planes", head[12:15]),
        (8, "24 planes", head[:24]),
    ):
        clean = np.array([volume] * frames)
        noisy = add_noise(clean, SIGMA)
        yield (
            f"{name}, {frames} times",
            *(psnr(denoise(noisy, axes=axes), clean) for axes in ("IZYX", "TIYX", "TZYX")),
        )


def counts(frames, side):
    """A drawn recording at 3 photons. Its cells repeat across the frame, and its noise does not."""
    rng, drawn = np.random.default_rng(0), firing_cells(min(frames, 500), 128, seed=2).movie
    for frame in range(frames):
        cells = np.tile(drawn[frame % len(drawn)], (side // 128 + 1,) * 2)[:side, :side]
        yield rng.poisson(3 * cells).astype(np.uint16)


def speed_rows(frames, side, wide):
    movie, large = np.array(list(counts(frames, side))), np.array(list(counts(max(frames // 16, 16), wide)))
    lazy = da.from_array(movie, (1, -1, -1))
    cases = {
        f"One plane of {wide}²": (large[0], {}),
        f"{frames} frames of {side}²": (movie, {"axes": "TYX"}),
        f"{len(large)} frames of {wide}²": (large, {"axes": "TYX"}),
    }
    for name, (image, options) in cases.items():
        calls = {count: on_threads(count, partial(denoise, image, **options)) for count in (1, 2)}
        seconds = race(calls, repeats=1 if image.ndim > 2 else 5)
        yield name, *(f"{image.size / each / 1e6:.1f}" for each in seconds.values())
    seconds = race({"": lambda: denoise(lazy, axes="TYX").compute()}, repeats=1)[""]
    yield f"{frames} frames of {side}², on Dask", "", f"{movie.size / seconds / 1e6:.1f}"


def file_rows(lengths, side):
    for frames in lengths:
        with tempfile.TemporaryDirectory() as folder:
            source, target = Path(folder, "in.ome.tif"), Path(folder, "out.ome.tif")
            block = list(counts(min(frames, 500), side))
            pages = (block[frame % len(block)] for frame in range(frames))
            tifffile.imwrite(
                source, pages, shape=(frames, side, side), dtype="u2", bigtiff=True, metadata={"axes": "TYX"}
            )
            commands = {
                "File to file": [*SPARSENB, "denoise", source, target],
                "Dask, from the file": [sys.executable, "-c", ON_DASK, source],
            }
            for name, command in commands.items():
                seconds, peak = measure(command)
                yield name, f"{frames:,}", f"{frames / seconds:.0f}", f"{peak:,.0f}"


def main():
    parser = command_line(__doc__)
    parser.add_argument("tables", nargs="*")
    parser.add_argument("--full", action="store_true")
    options = parser.parse_args()
    frames, side, wide = (100, 64, 100) if options.trial else (1000, 512, 2000)
    lengths = [frames, 4 * frames] + [20_000] * options.full
    traces = ["Traces' correlation", "Onset's height", "A frame early", "Added likeness"]
    tables = {
        "cells": (["Photons", "", "SNR, dB", "Error of the mean", *traces], cell_rows(frames, min(side, 96))),
        "scenes": (
            ["The photograph", "Frame by frame", "Nearby frames only", "sparsenb"],
            scene_rows(frames // 2, min(side, 128)),
        ),
        "volumes": (["Still volumes", "Only Z", "Only T", "sparsenb"], volume_rows()),
        "speed": (["MP/s", "One thread", "Two"], speed_rows(frames * 6 // 10, side - 12, wide)),
        "files": (["512², uint16", "Frames", "Frames a second", "Peak, MB"], file_rows(lengths, side)),
    }
    Page("movies", write=not options.trial).tables(tables, options.tables)


if __name__ == "__main__":
    main()
