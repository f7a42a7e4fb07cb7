"""Defaults follow the container or the batch job, and machines that share a folder keep their own kernels."""

import os

import numba
import pytest

from sparsenb.files.pools import Threads
from sparsenb.kernels import jit
from sparsenb.support import allocation

GIB = 2**30


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Of 64 cores. Takes what this process belongs to, and the files of the cgroups."""

    def describe(membership="0::/", files=()):
        (tmp_path / "membership").write_text(membership)
        for name, text in dict(files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(allocation, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(allocation, "_CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)
    allocation.cpu_count.cache_clear()
    yield describe
    allocation.cpu_count.cache_clear()


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"cpu.max": "250000 100000", "memory.max": GIB}),
        (
            "0::/slurm/job_1/step_0",
            {
                "slurm/job_1/step_0/cpu.max": "max 100000",
                "slurm/job_1/step_0/memory.max": "max",
                "slurm/job_1/cpu.max": "300000 100000",
                "slurm/job_1/memory.max": GIB,
                "slurm/memory.max": 2 * GIB,
            },
        ),
        (
            "4:memory:/docker/a\n2:cpu,cpuacct:/docker/a\n0::/",
            {"cpu/cpu.cfs_quota_us": 300, "cpu/cpu.cfs_period_us": 100, "memory/memory.limit_in_bytes": GIB},
        ),
    ],
)
def test_cgroups(host, membership, files):
    host(membership, files)
    assert (allocation.cpu_count(), allocation.memory_limit()) == (3, GIB)


@pytest.mark.parametrize(
    "job",
    [{"CPUS_PER_TASK": 2, "CPUS_ON_NODE": 8, "MEM_PER_NODE": 700}, {"CPUS_ON_NODE": 2, "MEM_PER_CPU": 350}],
)
def test_slurm(host, monkeypatch, job):
    for name, value in job.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert allocation.cpu_count() == 2
    assert Threads.of() == Threads(1, 700 * 2**20, is_limit=False)


def test_no_limit(host, monkeypatch):
    host("1:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100})
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "0")
    assert allocation.cpu_count() == 64
    assert allocation.memory_limit() > GIB


def test_arrays_use_the_cores_given(host, monkeypatch):
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert jit.thread_count() == 1


def double(value):
    return 2 * value


def test_machines_that_compile_at_once_never_load_each_others_code(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    ours, theirs = (jit.kernel(double)._cache._cache_file for _ in range(2))
    ours.save(("float32", "haswell"), "code for haswell")
    # They read the index before we wrote it, and we wrote it last.
    monkeypatch.setattr(theirs, "_load_index", dict)
    monkeypatch.setattr(theirs, "_save_index", lambda index: None)
    theirs.save(("float32", "znver5"), "code for znver5")
    assert ours.load(("float32", "haswell")) == "code for haswell"
    assert ours.load(("float32", "znver5")) is None
