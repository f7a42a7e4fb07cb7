"""A real `dask scheduler` and `dask worker` processes, on loopback."""

import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import pytest
from distributed import Client

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextmanager
def dask_process(*arguments, log, env=None):
    with log.open("a") as file:
        command = [sys.executable, "-m", "dask", *map(str, arguments), *LOOPBACK]
        process = subprocess.Popen(command, stdout=file, stderr=file, env=env)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def start_worker(address, folder, env=None):
    options = ["--nthreads", "1", "--no-nanny", "--memory-limit", "4GB", "--local-directory", folder]
    return dask_process("worker", address, *options, log=folder / "workers.log", env=env)


@contextmanager
def running_cluster(folder, workers=2):
    """Yields the scheduler's address. It is also in the folder's scheduler.json."""
    file, log = folder / "scheduler.json", folder / "scheduler.log"
    with ExitStack() as stack:
        scheduler = stack.enter_context(
            dask_process("scheduler", "--port", "0", "--scheduler-file", file, log=log)
        )
        while not file.exists():
            assert scheduler.poll() is None, log.read_text()
            time.sleep(0.05)
        with Client(scheduler_file=str(file), set_as_default=False) as client:
            for _ in range(workers):
                stack.enter_context(start_worker(client.scheduler.address, folder))
            client.wait_for_workers(workers, timeout=120)
            address = client.scheduler.address
        yield address


@pytest.fixture(scope="session")
def scheduler_address(tmp_path_factory):
    """A cluster of two workers with one thread each."""
    with running_cluster(tmp_path_factory.mktemp("cluster")) as address:
        yield address
