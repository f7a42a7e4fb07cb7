"""Real schedulers and workers, and the recipes in cluster/."""

import errno
import functools
import os
import shutil
import subprocess
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import tifffile
from distributed import Client

import sparsenb
from sparsenb.errors import StorageError
from sparsenb.files import cluster
from tests.cluster import dask_process, start_worker
from tests.files.helpers import noisy, refusal, run

RECIPES = Path(__file__).resolve().parents[2] / "cluster"
# Tasks get no memory, so that each plane is a tile.
SLOW_RUN = "from sparsenb import cli; from sparsenb.engine import sizing; sizing.TASK_BYTES = 0; cli.main()"


@pytest.mark.parametrize("output", ["out.tif", "out.ome.zarr"])
def test_a_cluster_gives_the_same_bits(scheduler_address, small_tiles, output):
    tifffile.imwrite("in.tif", stored := noisy(7, 100, 530))
    assert run("denoise", "in.tif", output, "--scheduler", scheduler_address) == 0
    np.testing.assert_array_equal(sparsenb.open(output), sparsenb.denoise(stored))


def test_an_open_file_computes_on_a_cluster(scheduler_address):
    tifffile.imwrite("in.tif", stored := noisy(5, 40, 50), compression="zlib")
    with Client(scheduler_address):
        np.testing.assert_array_equal(sparsenb.open("in.tif").sparsenb.denoise(), sparsenb.denoise(stored))


def test_workers_must_have_the_same_code_and_weights(scheduler_address, capsys, tmp_path, monkeypatch):
    tifffile.imwrite("in.tif", noisy(30, 40))
    monkeypatch.setattr("sparsenb.files.cluster.build_name", lambda: "99")
    assert "99" in refusal(capsys, tmp_path, "denoise", "in.tif", "out.tif", "--scheduler", scheduler_address)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a path that differs between processes")
def test_workers_must_see_the_paths(scheduler_address, capsys, tmp_path):
    tifffile.imwrite("in.tif", noisy(30, 40))
    line = refusal(
        capsys, tmp_path, "denoise", "/proc/self/cwd/in.tif", "out.tif", "--scheduler", scheduler_address
    )
    assert "shared file system" in line


def test_a_limit_that_a_worker_cannot_keep_is_refused(scheduler_address, capsys, tmp_path):
    tifffile.imwrite("in.tif", noisy(30, 40))
    command = ["denoise", "in.tif", "out.tif", "--scheduler", scheduler_address, "--memory"]
    needed = (
        refusal(capsys, tmp_path, *command, "2MB").partition("each worker needs --memory ")[2].split(",")[0]
    )
    assert run(*command, needed) == 0


@pytest.mark.parametrize(
    ("error", "times", "attempts"),
    [
        (StorageError("503"), 2, 3),
        (OSError(errno.ESTALE, "stale"), 1, 2),
        (StorageError("503"), 9, 3),
        (sparsenb.InputError("damaged"), 1, 1),
        (OSError(errno.ENOSPC, "full"), 1, 1),
    ],
)
def test_a_task_is_tried_again_only_for_a_passing_reason(
    scheduler_address, tmp_path, monkeypatch, error, times, attempts
):
    monkeypatch.setattr(cluster, "_PAUSES", (0, 0, 0))
    # Workers cannot import this module, so the work is made of what they can.
    source = f"open({str(tmp_path / 'attempts')!r}, 'ab').write(b'.')\n"
    source += f"if os.path.getsize({str(tmp_path / 'attempts')!r}) <= {times}: raise error"
    work = functools.partial(exec, "import os\n" + source, {"error": error})
    outcome = pytest.raises(type(error)) if times >= attempts else nullcontext()
    with cluster.connected(scheduler_address, None) as pool, outcome:
        assert list(pool.run([work], [(0, {})])) == [(0, {})]
    assert (tmp_path / "attempts").stat().st_size == attempts


def finished_tiles():
    return list(Path().glob("*.sparsenb-partial/*/tiles-0-0/[0-9]*"))


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def wait_for_tiles(count, process):
    wait_until(lambda: len(finished_tiles()) >= count or process.poll() is not None)
    assert process.poll() is None


@pytest.fixture
def movie():
    tifffile.imwrite("in.tif", stored := noisy(100, 260, 260))
    return sparsenb.denoise(stored, axes="NYX")


def start_client(*arguments):
    return subprocess.Popen(
        [sys.executable, "-c", SLOW_RUN, "denoise", "in.tif", *arguments, "--axes", "NYX", "--quiet"]
    )


def test_a_killed_worker_and_a_killed_client_change_nothing(scheduler_address, movie, tmp_path, capsys):
    with (
        start_worker(scheduler_address, tmp_path) as worker,
        Client(scheduler_address, set_as_default=False) as client,
    ):
        client.wait_for_workers(3, timeout=120)
        with start_client("out.ome.zarr", "--scheduler", scheduler_address) as process:
            wait_for_tiles(20, process)
            worker.kill()
            wait_for_tiles(70, process)
            process.kill()
    assert not Path("out.ome.zarr").exists()
    assert run("denoise", "in.tif", "out.ome.zarr", "--axes", "NYX") == 0
    assert int(capsys.readouterr().err.partition("resuming: ")[2].split()[0]) >= 70
    np.testing.assert_array_equal(sparsenb.open("out.ome.zarr"), movie)


def recipe(name, *arguments, **options):
    return subprocess.run([sys.executable, RECIPES / name, *arguments], check=True, timeout=180, **options)


def test_the_recipe_for_one_machine():
    tifffile.imwrite("in.tif", stored := noisy(60, 70))
    recipe("local.py", "2", "in.tif", "out.tif")
    np.testing.assert_array_equal(tifffile.imread("out.tif"), sparsenb.denoise(stored))


def test_the_recipe_by_hand_lets_in_only_those_with_the_key(tmp_path, capsys):
    tifffile.imwrite("in.tif", stored := noisy(60, 70))
    recipe("tls.py", "tls.yaml")
    assert Path("tls.yaml").stat().st_mode & 0o077 == 0
    env, file = os.environ | {"DASK_CONFIG": str(tmp_path / "tls.yaml")}, tmp_path / "scheduler.json"
    options = {"log": tmp_path / "log", "env": env}
    with (
        dask_process("scheduler", "--protocol", "tls", "--port", 0, "--scheduler-file", file, **options),
        dask_process("worker", "--scheduler-file", file, "--protocol", "tls", "--no-nanny", **options),
    ):
        wait_until(file.exists)
        arguments = ["denoise", "in.tif", "out.tif", "--scheduler", file]
        subprocess.run([sys.executable, "-m", "sparsenb", *arguments], env=env, check=True, timeout=180)
        assert run(*arguments, "--overwrite") == 1
    assert "cannot connect" in capsys.readouterr().err
    np.testing.assert_array_equal(tifffile.imread("out.tif"), sparsenb.denoise(stored))


def test_the_recipe_for_ssh(tmp_path):
    """With a stand-in for ssh that, like it, hands one string to a shell."""
    (folder := tmp_path / "it's a $folder").mkdir()
    tifffile.imwrite(folder / "in.tif", stored := noisy(60, 70))
    ssh = "sh -c 'exec sh -c \"$3\"' ssh"
    recipe("ssh.py", "127.0.0.1", "one", "in.tif", "out.tif", cwd=folder, env=os.environ | {"SSH": ssh})
    np.testing.assert_array_equal(tifffile.imread(folder / "out.tif"), sparsenb.denoise(stored))
    assert sorted(path.name for path in folder.iterdir()) == ["in.tif", "out.tif"]


def test_the_slurm_recipe_asks_for_tls():
    script = recipe("slurm.py", "--show", "--address", "127.0.0.1", capture_output=True, text=True).stdout
    assert all(text in script for text in ("#SBATCH --cpus-per-task=8", "tls://127.0.0.1:", "--tls-key"))


def test_the_kubernetes_manifests_are_valid():
    import kubernetes_validate
    import yaml

    kinds = []
    for path in sorted(RECIPES.glob("kubernetes/*.yaml")):
        for resource in yaml.safe_load_all(path.read_text()):
            kubernetes_validate.validate(resource, "1.33", strict=True)
            kinds.append(resource["kind"])
        assert "persistentVolumeClaim" not in path.read_text()
    assert kinds == ["Service", "Deployment", "Deployment", "Job"]


def test_hosts_that_die_fall_silent_and_join_change_nothing(tmp_path):
    alone = ["unshare", "--user", "--map-root-user", "--net"]
    trial = "ip link add bridge0 type bridge && ip link add type veth && unshare --net nsenter --version"
    if (
        not shutil.which("unshare")
        or subprocess.run([*alone, "sh", "-c", trial], capture_output=True).returncode
    ):
        pytest.skip("network namespaces cannot be made here")
    recipe("tls.py", "tls.yaml")
    env = os.environ | {"DASK_CONFIG": str(tmp_path / "tls.yaml"), "PYTHONPATH": str(RECIPES.parent)}
    limited = ["timeout", "--signal=KILL", "500"]  # which also ends every process that the head started
    subprocess.run([*limited, *alone, sys.executable, "-m", "tests.files.hosts"], env=env, check=True)
