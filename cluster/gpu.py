"""One worker process for each GPU of this machine, listening on loopback.

python cluster/gpu.py GPUS IN OUT [options of sparsenb denoise]

GPUS lists the devices as CUDA_VISIBLE_DEVICES does, such as 0,1,2,3.
"""

import sys

from distributed import Nanny, Scheduler, SpecCluster

from sparsenb.cli import main
from sparsenb.support.allocation import cpu_count


def gpu_cluster(gpus):
    """Each worker sees one GPU, and has a share of the cores to read and write tiles meanwhile."""
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    threads = max(cpu_count() // len(gpus), 2)
    workers = {
        f"gpu-{number}": {
            "cls": Nanny,
            "options": {**local, "nthreads": threads, "env": {"CUDA_VISIBLE_DEVICES": gpu}},
        }
        for number, gpu in enumerate(gpus)
    }
    return SpecCluster(workers, {"cls": Scheduler, "options": {**local, "port": 0}})


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    gpus, *arguments = sys.argv[1:]
    with gpu_cluster(gpus.split(",")) as cluster:
        status = main(["denoise", "--device", "cuda", *arguments, "--scheduler", cluster.scheduler_address])
    sys.exit(status)
