"""A scheduler here and one worker on each host, started over SSH and talking TLS.

python cluster/ssh.py ADDRESS HOST[,HOST...] IN OUT [options of sparsenb denoise]

ADDRESS is this machine's name as the hosts see it. They must share this Python environment and the working
directory. Set SSH to use another command than `ssh`.
"""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dask
from distributed import LocalCluster, Security
from tls import write_configuration

from sparsenb.cli import main


def start_worker(host, scheduler, configuration):
    command = [
        "env",
        f"DASK_CONFIG={configuration}",
        "DASK_LOGGING__DISTRIBUTED=warning",
        sys.executable,
        "-m",
        "distributed.cli.dask_worker",
        scheduler,
    ]
    command += ["--no-nanny", "--death-timeout", "60", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    ssh = shlex.split(os.environ.get("SSH", "ssh"))
    return subprocess.Popen([*ssh, "--", host, shlex.join(command)], stdin=subprocess.DEVNULL)


if __name__ == "__main__":
    if len(sys.argv) < 5:
        sys.exit(__doc__)
    address, hosts, *arguments = sys.argv[1:]
    with tempfile.TemporaryDirectory(dir=Path.cwd(), prefix=".tls-") as private:
        configuration = Path(private, "tls.yaml")
        dask.config.update(dask.config.config, write_configuration(configuration))
        options = {"protocol": "tls", "security": Security(), "dashboard_address": "127.0.0.1:0"}
        with LocalCluster(n_workers=0, host=address, **options) as cluster:
            workers = [
                start_worker(host, cluster.scheduler_address, configuration) for host in hosts.split(",")
            ]
            try:
                while len(cluster.scheduler.workers) < len(workers):
                    if any(worker.poll() is not None for worker in workers):
                        sys.exit("a worker did not start: see its messages above")
                    time.sleep(0.2)
                status = main(["denoise", *arguments, "--scheduler", cluster.scheduler_address])
            finally:
                cluster.sync(
                    cluster.scheduler.retire_workers, list(cluster.scheduler.workers), close_workers=True
                )
            for worker in workers:
                worker.wait()
    sys.exit(status)
