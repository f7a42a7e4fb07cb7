"""File to file: speed, memory, planning and the cost of a task.

`--full` uses a 32,768² image and a 2,000-plane stack, and needs 15 GB of disk.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import tifffile
import zarr
from distributed import Client

import sparsenb
from benchmarks.common import race
from sparsenb.files.cluster import Cluster
from tests.cluster import running_cluster

SPARSENB = [sys.executable, "-m", "sparsenb"]


def scene(shape):
    """Photon counts of waves. One block is repeated, so that drawing it costs little."""
    block = [min(size, 2048 if len(shape) == 2 else 512 if axis else 16) for axis, size in enumerate(shape)]
    waves = sum(np.sin(axis * 2 * np.pi / 64) for axis in np.indices(block, sparse=True))
    counts = np.random.default_rng(0).poisson(100 + 25 * waves).astype(np.uint16)
    return np.pad(counts, [(0, size - side) for size, side in zip(shape, block, strict=True)], "wrap")


def measure(command, until=None):
    """Seconds, CPU seconds and peak memory in MB of a command, which is ended once `until` holds."""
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
    assert until or ended[1] == 0, command
    return time.perf_counter() - start, ended[2].ru_utime + ended[2].ru_stime, peak / 1024


def in_memory(shape):
    """Seconds and CPU seconds per pixel, on all cores."""
    image = scene(shape)
    sparsenb.denoise(image[..., :64, :64])
    start, cpu = time.perf_counter(), time.process_time()
    sparsenb.denoise(image)
    return (time.perf_counter() - start) / image.size, (time.process_time() - cpu) / image.size


def scale(folder, full, only=""):
    side, planes = (32768, 2000) if full else (10240, 200)
    plane, tenth = (side, side), (round(side / 10**0.5),) * 2
    band = (side // 4, side), (tenth[0] // 4, tenth[1])
    cases = {
        "plane, uncompressed": (plane, tenth, {}),
        "plane, compressed strips": (*band, {"compression": "zstd", "rowsperstrip": 16}),
        "plane, one compressed strip": (*band, {"compression": "zstd", "rowsperstrip": side}),
        "stack": ((planes, 512, 512), (planes // 10, 512, 512), {}),
    }
    print(
        "| TIFF to OME-Zarr | Shape | MP/s | Of in-memory speed | By CPU time | Peak, MB | Over a tenth's |"
    )
    print("|---|---|---|---|---|---|---|")
    for name, (shape, small, options) in cases.items():
        if (options and not full) or only not in name:
            continue
        runs = []
        for size in (small, shape):
            with tempfile.TemporaryDirectory(dir=folder) as run:
                tifffile.imwrite(f"{run}/in.tif", scene(size), **options)
                wall, cpu = (
                    in_memory((6144, 6144) if len(size) == 2 else (120, 512, 512))
                    if size == shape
                    else (0, 0)
                )
                runs.append(
                    measure([*SPARSENB, "denoise", f"{run}/in.tif", f"{run}/out.ome.zarr", "--threads", 2])
                )
        (seconds, cpu_seconds, peak), pixels = runs[1], np.prod(shape)
        ratios = f"{wall * pixels / seconds:.2f} | {cpu * pixels / cpu_seconds:.2f}"
        memory = f"{peak:.0f} | {peak / runs[0][2]:.2f}"
        size = " × ".join(f"{n:,}" for n in shape)
        print(
            f"| {name} | {size} | {pixels / seconds / 1e6:.1f} | {ratios} | {memory} |",
            flush=True,
        )


def planning(folder):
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
    seconds, _, peak = measure(command, until=lambda: any(folder.glob("huge.ome.zarr.*/*/tiles-0-0/*")))
    (manifest,) = folder.glob("huge.ome.zarr.*/manifest.json")
    tiles = np.prod(np.ceil(640_000 / np.array(json.loads(manifest.read_text())["tiles"][0])))
    print(f"| 410 gigapixels in {tiles:,.0f} tiles, to the first one | {seconds:.1f} s, {peak:.0f} MB |")


def start_up(folder):
    tifffile.imwrite(folder / "small.tif", scene((1024, 1024)))
    commands = {
        "`sparsenb --help`": [*SPARSENB, "--help"],
        "`sparsenb denoise` of 1 MP": [
            *SPARSENB,
            "denoise",
            folder / "small.tif",
            folder / "clean.tif",
            "--overwrite",
        ],
        "`import numba, dask.array, xarray`": [sys.executable, "-c", "import numba, dask.array, xarray"],
    }
    calls = {
        name: lambda c=command: subprocess.run(c, check=True, capture_output=True)
        for name, command in commands.items()
    }
    for name, seconds in race(calls, repeats=2).items():
        print(f"| {name} | {seconds:.2f} s |")


def workers(folder):
    tifffile.imwrite(folder / "plane.tif", scene((8192, 16384)))
    seconds, busiest = {}, {}
    for count in (1, 2):
        (home := folder / f"cluster{count}").mkdir()
        with running_cluster(home, count) as address, Client(address, set_as_default=False) as client:
            tifffile.imwrite(home / "warm.tif", scene((2048, 2048)))
            sparsenb.denoise_file(home / "warm.tif", home / "warm.ome.zarr", scheduler=client)
            start, used = time.perf_counter(), client.run(time.process_time)
            sparsenb.denoise_file(folder / "plane.tif", home / "out.ome.zarr", scheduler=client)
            seconds[count] = time.perf_counter() - start
            busiest[count] = max(now - used[worker] for worker, now in client.run(time.process_time).items())
            if count == 2:
                tasks = [(0, (slice(0, 1), slice(0, 1)))] * 2000
                before = client.run_on_scheduler(time.process_time), time.process_time()
                list(Cluster(client, None).run([len], tasks))
                costs = np.subtract(
                    (client.run_on_scheduler(time.process_time), time.process_time()), before
                ) / len(tasks)
    print(f"| Two worker processes over one, 134 MP | {seconds[1] / seconds[2]:.2f}× |")
    print(f"| The same, by the busiest worker's CPU time | {busiest[1] / busiest[2]:.2f}× |")
    print(f"| CPU time per task: scheduler, client | {costs[0] * 1e3:.2f} ms, {costs[1] * 1e3:.2f} ms |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--only", default="", help="of the large files, only those with this in their name")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        print("| What | Measured |\n|---|---|")
        for part in (start_up, planning, workers):
            part(Path(name))
        print()
        scale(Path(name), options.full, options.only)
