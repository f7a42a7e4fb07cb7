"""File to file: speed, memory, many small files, planning and the cost of a task.

`--full` uses a 32,000² image and a 2,000-plane stack, and needs 15 GB of disk.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import imagecodecs
import numpy as np
import psutil
import rasterio
import tifffile
import zarr
from distributed import Client, LocalCluster

import sparsenb
from benchmarks.common import Page, command_line, on_threads, race
from sparsenb.files.cluster import Cluster

SPARSENB = [sys.executable, "-m", "sparsenb"]


class Sizes(NamedTuple):
    side: int  # of the plane
    planes: int  # of the deep stack
    cluster_side: int
    laps: int  # of each cluster
    files: int  # in a folder


TRIAL = Sizes(1000, 20, 1000, 1, 3)
USUAL = Sizes(15_800, 600, 9000, 2, 200)
FULL = Sizes(32_000, 2000, 16_000, 4, 1000)


def scene(shape, seed=0):
    """Photon counts of waves. One block is repeated, so that drawing it costs little."""
    block = [min(size, 2048 if len(shape) == 2 else 512 if axis else 16) for axis, size in enumerate(shape)]
    waves = sum(np.sin(axis * 2 * np.pi / 64) for axis in np.indices(block, sparse=True))
    counts = np.random.default_rng(seed).poisson(100 + 25 * waves).astype(np.uint16)
    return np.pad(counts, [(0, size - side) for size, side in zip(shape, block, strict=True)], "wrap")


def write_geotiff(path, plane):
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)}
    with rasterio.open(
        path, "w", "GTiff", *plane.shape[::-1], 1, dtype=plane.dtype, tiled=True, **place
    ) as file:
        file.write(plane, 1)


def write_zarr(path, plane):
    zarr.create_array(path, data=plane, chunks=(512, 512))


def measure(command, until=None):
    """Seconds and peak memory in MB of a command, which is ended once `until` holds."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [str(part) for part in command], stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL
    )
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        status = Path(f"/proc/{process.pid}/status").read_text()
        # The figure that wait4 gives would include this process's own peak.
        peak = max(peak, int(status.partition("VmHWM:")[2].split()[0]) if "VmHWM" in status else 0)
        if until and until():
            process.kill()
        time.sleep(0.02)
    assert until() if until else ended[1] == 0, command
    return time.perf_counter() - start, peak / 1024


@cache
def in_memory(shape):
    """Seconds per pixel, on all cores."""
    image = scene(shape)
    return race({"": partial(sparsenb.denoise, image)}, repeats=1)[""] / image.size


def scale_rows(folder, side, planes):
    def with_a_tenth(*shape):
        return shape, tuple(round(size / 10**0.5) for size in shape)

    large, middling, modest = (with_a_tenth(n, n) for n in (side, side * 3 // 5, side * 2 // 5))
    band = with_a_tenth(side // 4, side)
    deep = (planes, 500, 500), (planes // 10, 500, 500)
    wide = (planes // 10, 2000, 2000), (planes // 20, 894, 894)
    tiff, zstd = tifffile.imwrite, partial(tifffile.imwrite, compression="zstd")
    cases = [
        ("A plane, uncompressed", large, tiff, "in.tif", "out.ome.zarr"),
        ("The same", middling, tiff, "in.tif", "out.ome.zarr"),
        ("The same", modest, tiff, "in.tif", "out.ome.zarr"),
        ("Compressed strips", band, partial(zstd, rowsperstrip=16), "in.tif", "out.ome.zarr"),
        ("One compressed strip", band, partial(zstd, rowsperstrip=side), "in.tif", "out.ome.zarr"),
        ("Compressed tiles, to TIFF", middling, partial(zstd, tile=(256, 256)), "in.tif", "out.tif"),
        ("Zarr to Zarr", middling, write_zarr, "in.zarr", "out.zarr"),
        ("GeoTIFF to GeoTIFF", middling, write_geotiff, "in.tif", "out.tif"),
        ("A deep stack", deep, tiff, "in.tif", "out.ome.zarr"),
        ("A wide stack", wide, tiff, "in.tif", "out.ome.zarr"),
    ]
    for name, (shape, small), write, input, output in cases:
        runs = []
        for size in (small, shape):
            with tempfile.TemporaryDirectory(dir=folder) as run:
                write(f"{run}/{input}", scene(size))
                runs.append(
                    measure([*SPARSENB, "denoise", f"{run}/{input}", f"{run}/{output}", "--threads", 2])
                )
        (_, small_peak), (seconds, peak) = runs
        pixels = np.prod(shape)
        reference = in_memory(
            (side // 5,) * 2 if len(shape) == 2 else (min(shape[0], planes // 30 + 2), *shape[1:])
        )
        size = " × ".join(f"{n:,}" for n in shape)
        speed = f"{pixels / seconds / 1e6:.1f}"
        yield name, size, speed, reference * pixels / seconds, round(peak), peak / small_peak


@contextmanager
def held_to(count):
    """This thread, and all that it starts, on so many cores."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def many_rows(folder, count):
    images = [scene((512, 512), seed) for seed in range(count)]
    formats = {
        "TIFF": (".tif", tifffile.imwrite),
        "OME-TIFF": (".ome.tif", partial(tifffile.imwrite, metadata={"PhysicalSizeX": 0.1})),
        "PNG": (".png", imagecodecs.imwrite),
        "GeoTIFF": (".tif", write_geotiff),
    }
    for name, (suffix, write) in formats.items():
        (folder / name).mkdir()
        for number, image in enumerate(images):
            write(folder / name / f"{number:04}{suffix}", image)

    def timed(call):
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    def from_files(name, threads, output="", from_python=False):
        with tempfile.TemporaryDirectory(dir=folder) as run:
            if from_python:
                return timed(partial(sparsenb.denoise_files, folder / name, run, threads=threads))
            return measure([*SPARSENB, "denoise", folder / name, Path(run, output), "--threads", threads])[0]

    stack = np.stack(images)
    sparsenb.denoise(stack[:12])  # loads the kernels
    sparsenb.denoise_files(folder / "TIFF" / "0000.tif", folder / "first")
    for threads in (1, 2):
        with held_to(threads):
            alone = timed(on_threads(threads, lambda: [sparsenb.denoise(image).size for image in images]))
            together = timed(on_threads(threads, partial(sparsenb.denoise, stack)))
            runs = [
                (name, from_files(name, threads), alone) for name in (formats if threads == 1 else ["TIFF"])
            ]
            runs.append(("TIFF, by `denoise_files`", from_files("TIFF", threads, from_python=True), alone))
            runs.append(("TIFF, as one stack", from_files("TIFF", threads, "stack.tif"), together))
        for name, seconds, reference in runs:
            yield (
                name,
                threads,
                f"{1e3 * seconds / count:.1f}",
                f"{1e3 * reference / count:.1f}",
                reference / seconds,
            )


def planning_row(folder):
    """From the start of the command to the first finished tile."""
    zarr.create_array(
        folder / "huge.zarr", shape=(640_000, 640_000), dtype="uint16", chunks=(512, 512), fill_value=100
    )
    command = [
        *SPARSENB,
        "denoise",
        folder / "huge.zarr",
        folder / "huge.ome.zarr",
        "--memory",
        "640MiB",
        "--threads",
        2,
    ]
    seconds, peak = measure(command, until=lambda: any(folder.glob("huge.ome.zarr.*/*/tiles-*/[0-9]*")))
    (manifest,) = folder.glob("huge.ome.zarr.*/*/manifest.json")
    tiles = np.prod(np.ceil(640_000 / np.array(json.loads(manifest.read_text())["tiles"][0])))
    return f"410 gigapixels in {tiles:,.0f} tiles, to the first one", f"{seconds:.1f} s, {peak:.0f} MB"


def worker_rows(folder, side, laps):
    """The two clusters take turns. The scheduler and the client share the workers' cores."""
    tifffile.imwrite(folder / "plane.tif", scene((side, side)))
    with ExitStack() as stack:
        clients = {}
        for count in (1, 2):
            cluster = LocalCluster(
                host="127.0.0.1", dashboard_address="127.0.0.1:0", n_workers=count, threads_per_worker=1
            )
            clients[count] = stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))

        def seconds(client):
            start = time.perf_counter()
            output = sparsenb.denoise_file(folder / "plane.tif", folder / "out.ome.zarr", scheduler=client)
            taken = time.perf_counter() - start
            shutil.rmtree(output)
            return taken

        def speed_up():
            one, two = np.min([list(map(seconds, clients.values())) for _ in range(laps)], axis=0)
            return f"{one / two:.2f}× ({one:.1f} s, {two:.1f} s)"

        yield f"Two worker processes over one, on {side**2 / 1e6:.0f} MP", speed_up()

        client, tasks = clients[2], [(0, (slice(0, 1), slice(0, 1)))] * 2000
        start = time.process_time()
        list(Cluster(client, None).run([len], tasks))
        cost = (time.process_time() - start) / len(tasks)
        yield "CPU time per task, of the scheduler and the client together", f"{1e3 * cost:.2f} ms"


def cluster_rows(folder, sizes):
    yield planning_row(folder)
    yield from worker_rows(folder, sizes.cluster_side, sizes.laps)


def main():
    parser = command_line(__doc__)
    parser.add_argument("tables", nargs="*", help="scale, many or clusters; by default all")
    parser.add_argument("--full", action="store_true")
    options = parser.parse_args()
    sizes = FULL if options.full else USUAL
    sizes = TRIAL if options.trial else sizes
    header = ["Input", "Shape", "MP/s", "Of the speed in memory", "Peak, MB", "Over the peak for a tenth"]
    with tempfile.TemporaryDirectory() as name:
        tables = {
            "scale": (header, scale_rows(Path(name), sizes.side, sizes.planes)),
            "many": (
                ["Files", "Threads", "ms a file", "In memory, ms", "Of the speed in memory"],
                many_rows(Path(name), sizes.files),
            ),
            "clusters": (["What", "Measured"], cluster_rows(Path(name), sizes)),
        }
        Page("files", write=not options.trial).tables(tables, options.tables)


if __name__ == "__main__":
    main()
