"""The lock and the commit, on a disk and in buckets: killed, or held up and overtaken, at every step."""

import itertools
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from sparsenb.errors import InputError, SparsenbError
from sparsenb.files import lock
from sparsenb.files.workspace import Workspace
from sparsenb.io.buckets import BucketPath, S3Path
from sparsenb.io.formats.npy import NpyWriter
from sparsenb.io.output_path import DiskPath, OutputPath

# The files of three outputs in turn, each with the one that readers start from first.
LAYOUTS = {
    "store": [
        ["out/zarr.json", "out/0/zarr.json", "out/0/c/0", "out/0/c/1"],
        ["out/zarr.json", "out/0/zarr.json", "out/0/c/0", "out/0/c/2"],
        ["out/zarr.json", "out/0/zarr.json", "out/0/c/0", "out/0/c/1"],
    ],
    "another Zarr": [["out/zarr.json", "out/c"], ["out/.zarray", "out/.zattrs", "out/0"], ["out/zarr.json"]],
    "same layout": [["out/zarr.json", "out/0/zarr.json", "out/0/c"]] * 3,
    "file": [["out"]] * 3,
    "side files": [["out", "out.aux.xml"], ["out", "out.sparsenb.json"], ["out", "out.aux.xml"]],
    "new store": [[], ["out/zarr.json", "out/c/0"], ["out/zarr.json", "out/c/1"]],
}


class Killed(BaseException):
    pass


@pytest.fixture
def new_folder(request, tmp_path):
    root = {"disk": lambda: tmp_path, "memory": lambda: "memory://bucket"}.get(
        request.param, lambda: request.getfixturevalue("bucket")
    )()
    return lambda: OutputPath.of(root) / uuid.uuid4().hex


@pytest.fixture
def steps(monkeypatch):
    """Calls `before` with the number of each change to the storage."""

    class Steps:
        def watch(self, before):
            self.before, self.numbers = before, itertools.count()

    def counted(method):
        def step(*arguments):
            if threading.current_thread() is threading.main_thread():
                steps.before(next(steps.numbers))
            return method(*arguments)

        return step

    copy = counted(BucketPath.copy_in)

    def copy_one_by_one(self, sources):
        for name, source in sources.items():
            copy(self, {name: source})

    steps = Steps()
    steps.watch(lambda number: None)
    monkeypatch.setattr(BucketPath, "copy_in", copy_one_by_one)
    for kind, names in {
        DiskPath: ("write", "delete", "delete_folder"),
        Path: ("rename",),
        BucketPath: ("write", "delete", "delete_files"),
    }.items():
        for name in names:
            monkeypatch.setattr(kind, name, counted(getattr(kind, name)))
    return steps


def version(layout, number):
    """The last has the bytes of the first, as when a user goes back to the earlier settings."""
    return {name: f"{number % 2} {name}".encode() for name in LAYOUTS[layout][number]}


def contents(folder):
    return {name: (folder / name).read() for name in folder.files() if "sparsenb-partial" not in name}


def seen_by_a_reader(folder):
    """All the files, or None if the output does not open."""
    files = contents(folder)
    tops = [files.get(name, b"") for name in ("out", "out/zarr.json", "out/.zarray")]
    return files if any(top[:1].isdigit() for top in tops) else None


def publish(folder, files, when_staged=lambda: None):
    workspace = Workspace(folder / "out")
    with workspace.claimed():
        workspace.recover()
        workspace.resume_or_start({}, restart=True)
        workspace.result.parent.write_all(files)
        when_staged()
        workspace.publish(NpyWriter)


def recover(folder):
    workspace = Workspace(folder / "out")
    with workspace.claimed():
        workspace.recover()


def killed_at(step, steps, action):
    """Whether there were that many steps. From then on nothing is done, as after SIGKILL."""

    def die(number):
        if number >= step:
            raise Killed

    try:
        action(lambda: steps.watch(die))
    except Killed:
        return True
    finally:
        steps.watch(lambda number: None)
        lock._held_here.clear()
    return False


@pytest.mark.parametrize("new_folder", ["disk", "memory"], indirect=True)
@pytest.mark.parametrize("loses_a_file", [False, True])
@pytest.mark.parametrize("layout", [layout for layout in LAYOUTS if layout != "same layout"])
def test_killed_at_any_step_an_output_is_whole_or_closed_and_then_whole(
    new_folder, steps, layout, loses_a_file
):
    old, new = version(layout, 0), version(layout, 1)
    outcomes = []
    for step in itertools.count():
        (folder := new_folder()).write_all(old | {"out2": b"mine"})
        if not killed_at(step, steps, lambda start, at=folder: publish(at, new, start)):
            break
        whole = [files | {"out2": b"mine"} for files in (old, new)]
        assert seen_by_a_reader(folder) in (None, *whole)
        is_closed = seen_by_a_reader(folder) is None
        assert not (layout == "file" and is_closed and not folder.is_local)
        for name in folder.files() if loses_a_file else ():
            if name.endswith(f"/result/{next(iter(new))}"):
                (folder / name).delete()
                if folder.is_local:
                    (folder / name.rpartition("/result/")[0] / "result").delete_folder()
        for again in itertools.count():  # the runs that recover are killed too
            if not killed_at(again, steps, lambda start, at=folder: (start(), recover(at))):
                break
            assert seen_by_a_reader(folder) in (None, *whole)
        outcomes.append(whole.index(contents(folder)))
        assert not (is_closed and old and loses_a_file and outcomes[-1])
    assert outcomes == sorted(outcomes)
    assert set(outcomes) == {0, 1}
    assert folder.files() == sorted([*new, "out2"])


@pytest.mark.parametrize(
    ("new_folder", "layout"),
    [
        *(("disk", layout) for layout in LAYOUTS),
        *(("memory", layout) for layout in ("same layout", "file", "new store")),
    ],
    indirect=["new_folder"],
)
def test_a_run_that_wakes_up_at_any_step_leaves_the_next_one_s_output_alone(
    new_folder, steps, monkeypatch, layout
):
    monkeypatch.setattr(lock, "_has_ended", lambda claim: True)
    old, late, last = (version(layout, number) for number in range(3))
    for step in itertools.count():
        (folder := new_folder()).write_all(old)

        def overtake(number, step=step, folder=folder):
            if number == step:
                steps.watch(lambda number: None)
                publish(folder, last)

        try:
            publish(folder, late, lambda overtake=overtake: steps.watch(overtake))
        except SparsenbError as error:
            assert "another has taken over" in str(error)
        if steps.before is overtake:
            break
        assert {name: (folder / name).read() for name in folder.files()} == last
    assert step > 5


@pytest.mark.parametrize("layout", ["store", "side files"])
def test_a_deletion_that_reaches_s3_late_spares_the_next_run_s_file(bucket, monkeypatch, layout):
    def overtaken(self, versions, delete=S3Path.delete_files):
        monkeypatch.setattr(S3Path, "delete_files", delete)
        publish(folder, version(layout, 2))
        delete(self, versions)

    (folder := OutputPath.of(bucket)).write_all(version(layout, 0))
    monkeypatch.setattr(lock, "_has_ended", lambda claim: True)
    monkeypatch.setattr(S3Path, "delete_files", overtaken)
    with pytest.raises(SparsenbError, match="taken over"):
        publish(folder, version(layout, 1))
    assert contents(folder) == version(layout, 2)


@pytest.fixture
def quick_pulse(monkeypatch):
    monkeypatch.setattr(lock, "PULSE_SECONDS", 0.02)


@pytest.mark.parametrize("new_folder", ["disk", "s3"], indirect=True)
def test_of_runs_that_start_together_one_gets_the_lock(new_folder, quick_pulse):
    folder, start, refused = new_folder(), threading.Barrier(3), threading.Semaphore(0)

    def contend(_):
        start.wait()
        with suppress(InputError), lock.Lock(folder, "out").held():
            return refused.acquire(timeout=30) and refused.acquire(timeout=30)
        refused.release()
        return None

    with ThreadPoolExecutor(3) as executor:
        assert sorted(executor.map(contend, range(3)), key=bool) == [None, None, True]
    assert not folder.names()


def test_a_claim_from_another_machine_is_taken_over_only_once_it_is_silent(
    tmp_path, quick_pulse, monkeypatch
):
    folder = OutputPath.of(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(lock.socket, "gethostname", lambda: "elsewhere")
        held = (first := lock.Lock(folder, "out")).held()
        held.__enter__()
    with pytest.raises(InputError, match="another run is writing out"), lock.Lock(folder, "out").held():
        pass
    monkeypatch.setattr(lock, "SILENCE_SECONDS", 0.2)
    monkeypatch.setattr(first, "is_held", lambda: False)  # stops its pulse
    with lock.Lock(folder, "out").held():
        monkeypatch.undo()
        with pytest.raises(SparsenbError, match="taken over"):
            first.check()
        held.__exit__(None, None, None)
        assert not lock.Lock(folder, "out").is_free()


def test_the_claim_of_a_killed_process_on_this_machine_costs_no_wait(tmp_path, monkeypatch):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as process:
        (tmp_path / f"claim-{lock._machine()}-{process.pid}-{'0' * 12}").touch()
        process.kill()
    monkeypatch.setattr(lock.Lock, "_wait_for_silence", None)
    with lock.Lock(OutputPath.of(tmp_path), "out").held():
        pass
    assert not list(tmp_path.iterdir())
