"""File to file: speed, memory, planning and the cost of a task.

`--full` uses a 32,000² image and a 2,000-plane stack, and needs 15 GB of disk.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import tifffile
import zarr
from distributed import Client, LocalCluster

import sparsenb
from benchmarks.common import Page, command_line, race
from sparsenb.files.cluster import Cluster

SPARSENB = [sys.executable, "-m", "sparsenb"]


class Sizes(NamedTuple):
    side: int  # of the plane
    planes: int  # of the deep stack
    cluster_side: int
    laps: int  # of each cluster


TRIAL, USUAL, FULL = Sizes(1000, 20, 1000, 1), Sizes(20_000, 600, 9000, 2), Sizes(32_000, 2000, 16_000, 4)


def scene(shape):
    """Photon counts of waves. One block is repeated, so that drawing it costs little."""
    block = [min(size, 2048 if len(shape) == 2 else 512 if axis else 16) for axis, size in enumerate(shape)]
    waves = sum(np.sin(axis * 2 * np.pi / 64) for axis in np.indices(block, sparse=True))
    counts = np.random.default_rng(0).poisson(100 + 25 * waves).astype(np.uint16)
    return np.pad(counts, [(0, size - side) for size, side in zip(shape, block, strict=True)], "wrap")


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


def in_memory(shape):
    """Seconds per pixel, on all cores."""
    image = scene(shape)
    return race({"": partial(sparsenb.denoise, image)}, repeats=1)[""] / image.size


def scale_rows(folder, side, planes):
    plane, tenth = (side, side), (round(side / 10**0.5),) * 2
    band = (side // 4, side), (tenth[0] // 4, tenth[1])
    cases = {
        "A plane, uncompressed": (plane, tenth, {}),
        "A plane in compressed strips": (*band, {"compression": "zstd", "rowsperstrip": 16}),
        "A plane in one compressed strip": (*band, {"compression": "zstd", "rowsperstrip": side}),
        "A deep stack": ((planes, 500, 500), (planes // 10, 500, 500), {}),
        "A wide stack": ((planes // 10, 2000, 2000), (planes // 20, 894, 894), {}),
    }
    for name, (shape, small, options) in cases.items():
        runs = []
        for size in (small, shape):
            with tempfile.TemporaryDirectory(dir=folder) as run:
                tifffile.imwrite(f"{run}/in.tif", scene(size), **options)
                runs.append(
                    measure([*SPARSENB, "denoise", f"{run}/in.tif", f"{run}/out.ome.zarr", "--threads", 2])
                )
        (_, small_peak), (seconds, peak) = runs
        pixels = np.prod(shape)
        reference = in_memory(
            (side // 5,) * 2 if len(shape) == 2 else (min(shape[0], planes // 30 + 2), *shape[1:])
        )
        size = " × ".join(f"{n:,}" for n in shape)
        speed = f"{pixels / seconds / 1e6:.1f}"
        yield name, size, speed, reference * pixels / seconds, round(peak), peak / small_peak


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
    (manifest,) = folder.glob("huge.ome.zarr.*/manifest.json")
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
        for client in clients.values():  # a lone worker lets zarr compress on the idle core
            for core, pid in zip(
                psutil.Process().cpu_affinity(), client.run(os.getpid).values(), strict=False
            ):
                for thread in psutil.Process(pid).threads():
                    os.sched_setaffinity(thread.id, [core])
        yield "The same, with each worker held to one core", speed_up()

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
    parser.add_argument("tables", nargs="*", help="scale or clusters; by default both")
    parser.add_argument("--full", action="store_true")
    options = parser.parse_args()
    sizes = FULL if options.full else USUAL
    sizes = TRIAL if options.trial else sizes
    header = ["Input", "Shape", "MP/s", "Of the speed in memory", "Peak, MB", "Over the peak for a tenth"]
    with tempfile.TemporaryDirectory() as name:
        tables = {
            "scale": (header, scale_rows(Path(name), sizes.side, sizes.planes)),
            "clusters": (["What", "Measured"], cluster_rows(Path(name), sizes)),
        }
        Page("files", write=not options.trial).tables(tables, options.tables)


if __name__ == "__main__":
    main()
