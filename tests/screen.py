"""A screen of its own for tests that open windows."""

import atexit
import shutil
import subprocess

import pytest


@pytest.fixture(scope="session")
def display():
    if not shutil.which("Xvfb"):
        pytest.skip("no Xvfb")
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "1400x1000x24"]
    server = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    atexit.register(server.terminate)  # Qt keeps its connection for as long as the process lives
    return f":{server.stdout.readline().strip()}"
