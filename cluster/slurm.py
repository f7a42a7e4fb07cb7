"""Workers as Slurm jobs, talking TLS. Run it where the nodes can reach it, in a folder that they share.

python cluster/slurm.py --jobs 8 --cores 16 --queue batch -- IN OUT [options of sparsenb denoise]
"""

import argparse
import shlex
import socket
import sys
import tempfile
from pathlib import Path

import dask
from dask_jobqueue import SLURMCluster
from distributed import Security
from tls import write_configuration

from sparsenb.cli import main

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--jobs", type=int, default=4)
parser.add_argument("--cores", type=int, default=8, help="per job")
parser.add_argument("--memory", help="per job; by default 1 GB a core, and 1 GB more")
parser.add_argument("--walltime", default="01:00:00")
parser.add_argument("--queue")
parser.add_argument("--account")
parser.add_argument("--address", default=socket.gethostname(), help="this machine's name as the nodes see it")
parser.add_argument("--show", action="store_true", help="print the job script and submit nothing")
parser.add_argument("arguments", nargs="*")

if __name__ == "__main__":
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=Path.cwd(), prefix=".tls-") as private:
        dask.config.update(dask.config.config, write_configuration(Path(private, "tls.yaml")))
        with SLURMCluster(
            cores=options.cores,
            processes=1,  # the kernels release the GIL, so threads do as well as processes
            memory=options.memory or f"{options.cores + 1}GB",
            walltime=options.walltime,
            queue=options.queue,
            account=options.account,
            python=shlex.quote(sys.executable),
            protocol="tls",
            security=Security(),
            shared_temp_directory=Path(private).name,
            scheduler_options={"host": options.address, "dashboard_address": "127.0.0.1:0"},
            worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
        ) as cluster:
            if options.show:
                print(cluster.job_script())
                sys.exit()
            cluster.scale(jobs=options.jobs)
            status = main(["denoise", *options.arguments, "--scheduler", cluster.scheduler_address])
    sys.exit(status)
