"""Outputs in a bucket, and on a disk without flock."""

import errno
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import uuid
from contextlib import ExitStack
from pathlib import Path

import fsspec
import numpy as np
import pytest
import rasterio
import tifffile
import xarray
import zarr
from distributed import Client
from numpy.testing import assert_array_equal

import sparsenb
from sparsenb.files import lock
from sparsenb.files.passes import Denoise
from sparsenb.io.output_path import OutputPath
from tests.files.helpers import noisy, refusal, run, write_geotiff

pytestmark = pytest.mark.filterwarnings("ignore::sparsenb.MetadataWarning")

RELEASED = next(Path(__file__).parents[1].glob("released/*/outputs"))
QUICK = ["--sigma", 10, "--method", "fast", "--threads", 1]


@pytest.fixture
def expected(small_tiles):
    tifffile.imwrite(
        "in.tif", stored := noisy(3, 48, 530), photometric="minisblack", metadata={"axes": "CYX"}
    )
    return sparsenb.denoise(stored, axes="CYX", sigma=10, method="fast")


@pytest.fixture
def memory():
    """A quicker bucket, which also stands for those that are not S3."""
    return f"memory://{uuid.uuid4().hex}"


def contents(folder):
    folder = OutputPath.of(folder)
    return {name: (folder / name).read() for name in folder.files()}


def upload(name, url):
    fsspec.url_to_fs(url)[0].put(str(name), url, recursive=True)


def refuse_from(s3, is_first):
    """Refuse every request from the first of some kind on, as if the run had been killed there."""
    seen = []
    s3.fault = lambda request: (403, seen.append(1))[0] if seen or is_first(request) else None


@pytest.mark.parametrize(
    ("kind", "name"),
    [("bucket", "out.ome.zarr"), ("bucket", "out.cog.tif"), ("memory", "out.zarr"), ("memory", "out.npy")],
)
def test_a_bucket_gets_the_same_files_as_a_disk(request, small_tiles, kind, name):
    bucket = request.getfixturevalue(kind)
    upload(write_geotiff("in.tif", noisy(2, 40, 530)), source := f"{bucket}/in.tif")
    Path("here").mkdir()
    sparsenb.denoise_file(source, f"here/{name}", sigma=10, method="fast")
    assert sparsenb.denoise_file(source, url := f"{bucket}/there/{name}", sigma=10, method="fast") == url
    assert contents(f"{bucket}/there") == contents("here")


@pytest.mark.parametrize("name", ["out.ome.zarr", "out.tif"])
def test_a_run_resumes_on_another_machine_and_the_earlier_output_is_intact(
    bucket, s3, expected, capsys, monkeypatch, name
):
    command = ["denoise", "in.tif", url := f"{bucket}/{name}", *QUICK, "--overwrite"]
    assert run(*command, "--strength", 0) == 0
    earlier = contents(bucket)
    refuse_from(s3, lambda request: request.method == "PUT" and "tiles-0-0/2_" in request.path)
    assert run(*command) == 1
    assert "403" in capsys.readouterr().err.splitlines()[-1]
    s3.reset()
    assert earlier.items() <= (left := contents(bucket)).items()
    assert not [key for key in left.keys() - earlier.keys() if key.endswith("zarr.json")]

    Path("elsewhere").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(Path("elsewhere").absolute()))
    monkeypatch.setattr(lock, "_machine", lambda: "0" * 32)
    monkeypatch.setattr(lock, "SILENCE_SECONDS", 0)
    assert run(*command) == 0
    assert "resuming" in capsys.readouterr().err
    assert_array_equal(sparsenb.open(url), expected)
    assert contents(bucket).keys() == earlier.keys()
    assert not list(Path("elsewhere").iterdir())


def test_a_store_does_not_open_while_it_is_replaced_and_the_next_run_finishes(bucket, s3, capsys):
    scene = xarray.Dataset({"a": (("y", "x"), noisy(40, 530))}, {"y": np.arange(40)})
    scene.to_zarr("out.zarr", zarr_format=2)
    command = ["denoise", "out.zarr", f"{bucket}/", *QUICK]
    url = f"{bucket}/out.zarr"
    assert run(*command, "--strength", 0) == 0
    refuse_from(
        s3,
        lambda request: (
            request.path.endswith("/a/0.1") and "partial" in request.headers.get("x-amz-copy-source", "")
        ),
    )
    assert run(*command, "--overwrite") == 1
    s3.reset()
    for opener in (xarray.open_zarr, sparsenb.open, lambda url: zarr.open(f"{url}/a", mode="r")):
        with pytest.raises(ValueError):
            opener(url)
    earlier = re.search(r"is whole in (\S+):", capsys.readouterr().err)[1]
    assert_array_equal(xarray.open_zarr(earlier).a, scene.a)

    s3.reset()
    assert run(*command) == 0
    assert not [request for request in s3.requests if "tiles" in request.path]
    assert_array_equal(xarray.open_zarr(url).a, sparsenb.denoise(scene.a, sigma=10, method="fast"))
    assert not [key for key in contents(bucket) if "partial" in key]


def test_workers_need_no_disk_in_common(bucket, memory, expected, scheduler_address, tmp_path):
    def move_to(folder):
        before = os.getcwd()  # noqa: PTH109
        os.chdir(folder)
        tempfile.tempdir = None if tempfile.tempdir == before else folder
        return before

    upload("in.tif", source := f"{bucket}/in.tif")
    Path("in.tif").unlink()
    with Client(scheduler_address, set_as_default=False) as client, ExitStack() as afterwards:
        for worker in client.nthreads():
            before = client.run(move_to, tempfile.mkdtemp(dir=tmp_path), workers=[worker])[worker]
            afterwards.callback(client.run, move_to, before, workers=[worker])
        for url in (f"{bucket}/out.ome.zarr", f"{bucket}/out.tif"):
            sparsenb.denoise_file(source, url, sigma=10, method="fast", scheduler=client)
            assert_array_equal(sparsenb.open(url), expected)
        with pytest.raises(sparsenb.InputError, match="does not see memory://"):
            sparsenb.denoise_file(source, f"{memory}/out.zarr", scheduler=client)
    assert not list(tmp_path.glob("*/*"))


@pytest.mark.parametrize("is_local", [True, False])
def test_a_late_task_of_a_discarded_run_changes_no_output(expected, memory, monkeypatch, is_local):
    url = f"{'.' if is_local else memory}/out.ome.zarr"
    late = []

    def hang(self, core):
        late.append((self, core))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Denoise, "__call__", hang)
        assert run("denoise", "in.tif", url, *QUICK, "--strength", 0) == 130
    assert run("denoise", "in.tif", url, *QUICK) == 0
    made = contents(url)
    for task, core in late:
        task(core)
    assert contents(url) == made


def test_no_spelling_of_an_input_is_overwritten(bucket, s3, web, capsys, tmp_path):
    tifffile.imwrite("a.tif", noisy(30, 40))
    zarr.open_group("study.zarr", mode="w").create_array("raw", data=noisy(30, 40))
    shutil.make_archive("archive", "zip", ".", "a.tif")
    for name in ("a.tif", "study.zarr", "archive.zip"):
        upload(name, f"{bucket}/{name}")
    before, name = contents(bucket), bucket.removeprefix("s3://")
    signed = fsspec.filesystem("s3").sign(f"{bucket}/a.tif")
    for source, output in [
        (f"s3a://{name}/a.tif", f"{bucket}/a.tif/"),
        (f"s3://made-up:made-up@{name}/a.tif", f"{bucket}/a.tif"),
        (f"simplecache::{bucket}/a.tif", f"s3a://{name}/a.tif"),
        (f"{bucket}/*.tif", f"{bucket}/a.tif"),
        (signed, f"{bucket}/a.tif"),
        (f"zip://a.tif::{bucket}/archive.zip", f"{bucket}/archive.zip"),
        (f"{bucket}/study.zarr/raw", f"{bucket}/study.zarr"),
        (f"{bucket}/study.zarr/", f"{bucket}/study.zarr/clean.zarr"),
        ("study.zarr/raw", f"{bucket}/study.zarr"),  # as if the bucket were mounted here
        ("study.zarr", f"{bucket}/study.zarr/clean.zarr"),
        (f"{web.url}/a.tif", "a.tif"),
        (f"{web.url}/study.zarr/raw", f"file://{tmp_path}/study.zarr"),
    ]:
        line = refusal(capsys, tmp_path, "denoise", source, output, "--overwrite", "--format", "zarr")
        assert "the input" in line
        assert "Signature" not in line
    assert contents(bucket) == before


def test_nothing_else_in_a_bucket_is_deleted(bucket, expected, capsys, tmp_path):
    mine = ["out.zarr2/c/0", "out.zarr.txt", "out.zarr.sparsenb-partial/notes.txt"]
    OutputPath.of(bucket).write_all(dict.fromkeys(mine, b"mine"))
    command = ["denoise", "in.tif", f"{bucket}/out.zarr", *QUICK, "--quiet"]
    assert run(*command) == 0
    assert "exists" in refusal(capsys, tmp_path, *command)
    (notes := OutputPath.of(f"{bucket}/out.zarr/notes.txt")).write(b"mine")
    assert "such as notes.txt" in refusal(capsys, tmp_path, *command, "--overwrite")
    notes.delete()
    assert run(*command, "--overwrite", "--format", "ome-zarr-0.4") == 0
    left = contents(bucket)
    assert [left.pop(name) for name in mine] == [b"mine"] * 3
    assert not [name for name in left if name.endswith("zarr.json") or "/c/" in name]


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("{web}/out.tif?token=hunter2", "give a local path"),
        ("s3://me:hunter2@bucket/out.tif", "credentials"),
        ("{bucket}/out.tif?signature=hunter2", "credentials"),
        ("simplecache::{bucket}/out.tif", "give a local path"),
        ("{bucket}/a/../out.tif", '".."'),
        ("s3://bucket.zarr", "whole bucket"),
        ("{bucket}-absent/out.tif", "NoSuchBucket"),
    ],
)
def test_an_output_that_cannot_be_written_is_refused_before_any_work(
    bucket, web, capsys, tmp_path, output, cause
):
    np.save("in.npy", noisy(30, 40))
    line = refusal(capsys, tmp_path, "denoise", "in.npy", output.format(web=web.url, bucket=bucket))
    assert cause in line
    assert "hunter2" not in line
    assert not web.requests


def test_an_input_s_secret_reaches_no_file(bucket, s3, web, monkeypatch):
    monkeypatch.setattr("sparsenb.report.page.write_file_report", lambda file, *_: file.write_text("page"))
    tifffile.imwrite("in.tif", noisy(30, 40))
    command = ["denoise", f"{web.url}/in.tif?token=hunter2", f"{bucket}/out.zarr", *QUICK]
    refuse_from(
        s3,
        lambda request: (
            request.method == "PUT"
            and request.path.endswith("/out.zarr/zarr.json")
            and "partial" not in request.path
        ),
    )
    assert run(*command, "--report", f"{bucket}/checks.html") == 1
    s3.reset()
    stored = list(contents(bucket).items())
    assert run(*command, "--report", f"{bucket}/checks.html") == 0
    stored += contents(bucket).items()
    assert dict(stored)["checks.html"] == b"page"
    assert "hunter2" not in str(stored)


def test_a_batch_in_a_bucket_skips_what_is_done(memory, capsys):
    bucket = memory
    for name in "ab":
        np.save("in.npy", noisy(30, 40))
        upload("in.npy", f"{bucket}/raw/{name}.npy")
    arguments, options = (f"{bucket}/raw", f"{bucket}/clean"), {"format": "zarr", "sigma": 10}
    assert sparsenb.denoise_files(*arguments, **options) == [f"{bucket}/clean/{name}.zarr" for name in "ab"]
    OutputPath.of(f"{bucket}/clean/b.zarr/c/0/0").delete()
    assert run("denoise", *arguments, "--format", "zarr", "--sigma", 10) == 1
    assert re.search(
        "a.zarr is already done.*b.zarr exists, but has lost", capsys.readouterr().err, re.DOTALL
    )
    assert run("denoise", arguments[0], arguments[0], "--overwrite") == 1


@pytest.mark.parametrize("name", ["cells-0.4.ome.zarr", "scene.zarr", "plane.npy"])
def test_an_output_and_a_workspace_of_the_first_release_are_replaced(name):
    shutil.copytree(RELEASED, "clean")
    workspace = OutputPath.of(f"clean/{name}.sparsenb-partial")
    workspace.write_all(
        {"lock": b"", "manifest.json": b'{"run": "0123456789ab"}', "0123456789ab/tiles-0-0/0": b""}
    )
    np.save("in.npy", stored := noisy(30, 40))
    assert run("denoise", "in.npy", f"clean/{name}", "--overwrite", "--sigma", 1, "--strength", 0) == 0
    assert_array_equal(sparsenb.open(f"clean/{name}"), stored)
    assert not workspace.exists()


KILLED_WITHOUT_FLOCK = """
import fcntl, os, signal
from sparsenb import cli
from sparsenb.engine import sizing
from sparsenb.files.tile_store import TileStore
del fcntl.flock, fcntl.lockf
sizing.TASK_BYTES, save = 0, TileStore.save
TileStore.save = lambda *arguments: (save(*arguments), os.kill(os.getpid(), signal.SIGKILL))
cli.main()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGKILL")
def test_a_killed_run_resumes_at_once_on_a_disk_without_flock(expected, monkeypatch, capsys):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    command = list(map(str, ["denoise", "in.tif", "out.nc", *QUICK]))
    killed = subprocess.run([sys.executable, "-c", KILLED_WITHOUT_FLOCK, *command], capture_output=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    monkeypatch.setattr("fcntl.flock", unsupported)
    monkeypatch.setattr("fcntl.lockf", unsupported)
    monkeypatch.setattr(lock.Lock, "_wait_for_silence", None)
    assert run(*command) == 0
    assert "resuming" in capsys.readouterr().err
    assert_array_equal(sparsenb.open("out.nc"), expected)
    assert sorted(map(str, Path().iterdir())) == ["in.tif", "out.nc"]


def test_a_folder_is_listed_past_the_first_page_and_without_its_neighbours(bucket, s3, monkeypatch):
    (folder := OutputPath.of(bucket) / "a").write_all(dict.fromkeys(["1", "2", "3/4", "5"], b""))
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "2")
    s3.reset()
    assert sorted(folder.names()) == ["1", "2", "3", "5"]
    assert not (folder / "absent").names()
    assert [request.args["prefix"] for request in s3.requests] == ["a/", "a/", "a/absent/"]


def test_tasks_mark_masked_pixels_in_a_dataset_themselves(memory, small_tiles):
    valid = np.indices((40, 530))[1] % 100 > 20
    with rasterio.open(write_geotiff("in.tif", noisy(2, 40, 530)), "r+") as file:
        file.write_mask(valid)
    url = sparsenb.denoise_file("in.tif", f"{memory}/out.zarr", sigma=10, method="fast")
    assert_array_equal(sparsenb.open(url).notnull(), [valid, valid])
