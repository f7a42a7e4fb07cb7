import os
import runpy
from pathlib import Path

from distributed import Client


def test_each_worker_sees_its_own_gpu():
    gpu_cluster = runpy.run_path(Path(__file__).parents[2] / "cluster" / "gpu.py")["gpu_cluster"]
    with gpu_cluster(["2", "5"]) as cluster, Client(cluster) as client:
        client.wait_for_workers(2, timeout=120)
        seen = client.run(os.getenv, "CUDA_VISIBLE_DEVICES")
    assert sorted(seen.values()) == ["2", "5"]
    assert all(address.startswith("tcp://127.0.0.1:") for address in seen)
