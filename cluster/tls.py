"""Write a Dask configuration with a new TLS key, valid for a year. Only processes that have it can connect.

python cluster/tls.py tls.yaml
export DASK_CONFIG=$PWD/tls.yaml      # for the scheduler, every worker, and sparsenb
"""

import sys
from pathlib import Path

import yaml
from distributed import Security


def write_configuration(path):
    security = Security.temporary()
    pair = {"cert": security.tls_client_cert, "key": security.tls_client_key}
    tls = {"ca-file": security.tls_ca_file} | {role: dict(pair) for role in ("client", "scheduler", "worker")}
    configuration = {
        "distributed": {"comm": {"default-scheme": "tls", "require-encryption": True, "tls": tls}}
    }
    path.touch(mode=0o600, exist_ok=False)
    path.write_text(yaml.safe_dump(configuration))
    return configuration


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    if Path(sys.argv[1]).exists():
        sys.exit(f"{sys.argv[1]} exists")
    write_configuration(Path(sys.argv[1]))
