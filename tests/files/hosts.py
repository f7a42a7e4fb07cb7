"""A run on several hosts, which are network namespaces, while workers die, fall silent and join.

test_clusters.py starts this in a namespace of its own, from which nothing else can be reached.
It is the head: it has the bridge, the scheduler, the bucket and the client.
"""

import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import fsspec
import numpy as np
import tifffile
from distributed import Client

import sparsenb
from harness.servers import keep_clients_on_loopback, s3_server
from sparsenb.engine import sizing
from sparsenb.files.cluster import Cluster
from tests.files.helpers import noisy

HEAD = "10.0.0.1"
OUTPUT = "s3://images/out.ome.zarr"
SCHEDULER = f"tls://{HEAD}:8786"
NO_DASHBOARD = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def ip(*commands, inside=()):
    subprocess.run([*inside, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def wait_until(condition):
    while not condition():
        time.sleep(0.05)


def start(stack, *command, **options):
    process = stack.enter_context(subprocess.Popen(command, **options))
    stack.callback(process.kill)
    return process


class Host:
    """A worker with its own address and folder. Its cable is not plugged in yet."""

    def __init__(self, stack, number):
        self.address, self._cable = f"10.0.0.{10 + number}", f"cable{number}"
        (folder := Path(f"host{number}")).mkdir()
        worker = [sys.executable, "-m", "dask", "worker", SCHEDULER, "--host", self.address, *NO_DASHBOARD]
        worker += ["--protocol", "tls", "--nthreads", "1", "--no-nanny", "--local-directory", "."]
        waiting = ["unshare", "--net", "sh", "-c", 'echo; read wired; exec "$@"', "sh"]
        self.process = start(
            stack, *waiting, *worker, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.process.stdout.readline()
        ip(f"link add {self._cable} master bridge0 type veth peer name eth0 netns {self.process.pid}")
        inside = ["nsenter", "--net", "--target", str(self.process.pid)]
        ip("link set lo up", f"address add {self.address}/24 dev eth0", "link set eth0 up", inside=inside)
        self.process.stdin.close()

    def plug(self, state):
        ip(f"link set {self._cable} {state}")

    def is_in(self, client):
        return any(self.address in worker for worker in client.nthreads())


def disturb(client, evicted, killed, cut_off, late):
    """In the end only the late one is left, so it must do the tiles that the others had."""
    killed.process.kill()
    cut_off.plug("down")
    evicted.process.terminate()
    late.plug("up")
    wait_until(lambda: late.is_in(client) and not evicted.is_in(client))
    (silent,) = (worker for worker in client.nthreads() if cut_off.address in worker)
    # As the scheduler does itself after five minutes. A shorter limit would also drop busy workers.
    client.sync(client.scheduler.unregister, address=silent, stimulus_id="silence")
    cut_off.plug("up")  # it may still write the tile that it was given


def main():
    ip(
        "link set lo up",
        "link add bridge0 type bridge",
        f"address add {HEAD}/24 dev bridge0",
        "link set bridge0 up",
    )
    keep_clients_on_loopback(HEAD)
    os.environ["DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT"] = "5s"  # to a worker that has gone
    movie = noisy(20, 40, 48)
    expected = sparsenb.denoise(movie, axes="NYX")  # first, so that the workers find the kernels compiled
    with ExitStack() as stack:
        start(
            stack,
            sys.executable,
            "-m",
            "dask",
            "scheduler",
            "--host",
            SCHEDULER,
            "--port",
            "8786",
            *NO_DASHBOARD,
        )
        evicted, killed, cut_off, late = (Host(stack, number) for number in range(4))
        for host in (evicted, killed, cut_off):
            host.plug("up")
        stack.enter_context(s3_server())
        tifffile.imwrite("in.tif", movie, compression="zlib")
        fsspec.filesystem("s3").mkdir("images")
        fsspec.filesystem("s3").put("in.tif", "images/in.tif")
        client = stack.enter_context(Client(SCHEDULER, timeout=120))
        client.wait_for_workers(3)

        def run(cluster, works, tasks, run=Cluster.run):
            for number, task in enumerate(run(cluster, works, tasks)):
                if number == 1 and not late.is_in(client):
                    disturb(client, evicted, killed, cut_off, late)
                yield task

        Cluster.run, sizing.tile_shape = run, lambda *_: (1, *movie.shape[1:])
        sparsenb.denoise_file("s3://images/in.tif", OUTPUT, axes="NYX", scheduler=client)
        np.testing.assert_array_equal(sparsenb.open(OUTPUT), expected)
        done = client.run(lambda dask_worker: dask_worker.state.executed_count)
        assert sum(count for worker, count in done.items() if late.address in worker) > 1


if __name__ == "__main__":
    main()
