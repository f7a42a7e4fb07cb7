"""Worker processes on this machine, listening on loopback.

python cluster/local.py WORKERS IN OUT [options of sparsenb denoise]
"""

import sys

from distributed import LocalCluster

from sparsenb.cli import main

if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    workers, *arguments = sys.argv[1:]
    with LocalCluster(
        n_workers=int(workers), threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        status = main(["denoise", *arguments, "--scheduler", cluster.scheduler_address])
    sys.exit(status)
