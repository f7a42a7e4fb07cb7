"""The folder beside an output in which it is made, and from which an interrupted run resumes."""

import json
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import locket

from sparsenb.errors import InputError
from sparsenb.io.location import Location
from sparsenb.io.zarr_arrays import is_zarr
from sparsenb.support.atomic import replacing

SUFFIX = ".sparsenb-partial"


def check_output(output: Path, inputs: Sequence[Location], overwrite: bool) -> None:
    """Refuse an output that would cost the user a file."""
    resolved = output.resolve()
    exists = output.exists()
    for path in (Path(file.path) for file in inputs if file.is_local):
        real = path.resolve()
        if real.is_relative_to(resolved) or (exists and path.samefile(output)):
            raise InputError(
                f"the output {output.name} would replace the input {path.name}: choose another name"
            )
        if resolved.is_relative_to(real):
            raise InputError(f"the output {output.name} would lie inside the input {path.name}")
    if output.is_dir() and not is_zarr(Location.of(output)) and any(output.iterdir()):
        raise InputError(f"{output.name} is a folder of other files, and will not be replaced")
    if exists and not overwrite:
        raise InputError(f"{output.name} exists: pass --overwrite to replace it")
    if not output.parent.is_dir():
        raise InputError(f"the folder {output.parent} does not exist")


class Workspace:
    """`state` is what a resumed run must take over from the first one."""

    def __init__(self, output: Path) -> None:
        self.output = output
        self.root = output.with_name(output.name + SUFFIX)
        self._manifest = self.root / "manifest.json"
        self.state: dict[str, Any] = {}
        self.resumed = False

    @property
    def folder(self) -> Path:
        """Each fresh start has its own, so that tasks left over from an earlier one cannot write into it."""
        return self.root / self.state["run"]

    @property
    def result(self) -> Path:
        return self.folder / "result" / self.output.name

    @contextmanager
    def claimed(self, identity: dict[str, str], restart: bool) -> Iterator[None]:
        """Resume or start. What has been done is kept when the run fails, unless that is nothing."""
        self.root.mkdir(exist_ok=True)
        lock = locket.lock_file(self.root / "lock", timeout=0)
        try:
            lock.acquire()
        except locket.LockError:
            raise InputError(f"another run is writing {self.output.name}") from None
        try:
            self._resume_or_start(identity, restart)
            yield
        finally:
            finished = not self._has_progress()
            lock.release()
            if finished:
                shutil.rmtree(self.root, ignore_errors=True)

    def _has_progress(self) -> bool:
        return self._manifest.exists() and any(self.root.glob("*/tiles-*/[0-9]*"))

    def _resume_or_start(self, identity: dict[str, str], restart: bool) -> None:
        self.resumed = not restart and self._has_progress()
        if self.resumed:
            self.state = json.loads(self._manifest.read_text(encoding="utf-8"))
            for name, value in identity.items():
                self.settle(name, value)
            return
        self.discard()
        self.state = {"run": uuid.uuid4().hex[:12], **identity}
        self.result.parent.mkdir(parents=True)
        self.save()

    def settle(self, name: str, value: Any) -> None:
        """Record a value, or refuse to go on if the interrupted run had another."""
        if name not in self.state:
            self.state[name] = value
            self.save()
        elif self.state[name] != value:
            raise InputError(
                f"the {name} changed since {self.output.name} was interrupted: "
                f"pass --restart, or delete {self.root.name}, to start again"
            )

    def save(self) -> None:
        with replacing(self._manifest) as draft:
            draft.write_text(json.dumps(self.state), encoding="utf-8")

    def discard(self) -> None:
        self._manifest.unlink(missing_ok=True)
        for entry in self.root.iterdir():
            if entry.is_dir():
                shutil.rmtree(entry, ignore_errors=True)

    def publish(self, stale_suffixes: Sequence[str]) -> None:
        """Move the result into place, after any files that go with it."""
        self._manifest.unlink()
        if self.output.exists():
            for suffix in stale_suffixes:
                self.output.with_name(self.output.name + suffix).unlink(missing_ok=True)
            if self.output.is_dir() or self.result.is_dir():  # a rename replaces only a file with a file
                self.output.rename(self.folder / "previous")
        for companion in self.result.parent.iterdir():
            if companion != self.result and companion.name.startswith(self.output.name):
                companion.replace(self.output.with_name(companion.name))
        self.result.replace(self.output)
