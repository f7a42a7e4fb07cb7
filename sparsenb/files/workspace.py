"""The folder beside an output in which it is made, and from which an interrupted run resumes."""

import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import locket

from sparsenb.errors import InputError
from sparsenb.files.identity import Identity
from sparsenb.io.writer import Writer
from sparsenb.support.atomic import replacing

_RUN_DIGITS = 12
_RUN_FOLDERS = "[0-9a-f]" * _RUN_DIGITS


def workspace_root(output: Path) -> Path:
    return output.with_name(output.name + ".sparsenb-partial")


class Workspace:
    """`state` is what a resumed run must take over from the first one."""

    def __init__(self, output: Path) -> None:
        self.output = output
        self.root = workspace_root(output)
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
    def claimed(self, identity: Identity, restart: bool) -> Iterator[None]:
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
            if finished:
                self.discard()
            lock.release()
            if finished:
                with suppress(OSError):  # whatever else someone has put here stays
                    (self.root / "lock").unlink()
                    self.root.rmdir()

    def _has_progress(self) -> bool:
        return self._manifest.exists() and any(self.root.glob(f"{_RUN_FOLDERS}/tiles-*/[0-9]*"))

    def _resume_or_start(self, identity: Identity, restart: bool) -> None:
        self.state = {} if restart or not self._has_progress() else self._saved_state()
        self.resumed = bool(self.state)
        if self.resumed:
            for name, value in identity.items():
                self.settle(name, value)
            return
        self.discard()
        self.state = {"run": uuid.uuid4().hex[:_RUN_DIGITS], **identity}
        self.folder.mkdir()
        self._save()

    def _saved_state(self) -> dict[str, Any]:
        try:
            return json.loads(self._manifest.read_text(encoding="utf-8"))
        except ValueError:  # as a power cut may leave it
            return {}

    def prepare_result(self, prepare: Callable[[Path], None]) -> None:
        """Lay out the empty result, again on resuming, since any of its files may have been lost."""
        empty = self.folder / "empty"
        shutil.rmtree(empty, ignore_errors=True)
        empty.mkdir()
        prepare(empty / self.output.name)
        if self.result.parent.exists():
            shutil.copytree(empty, self.result.parent, dirs_exist_ok=True)
        else:
            empty.rename(self.result.parent)

    def settle(self, name: str, value: object) -> None:
        """Record a value, or refuse to go on if the interrupted run had another."""
        if name not in self.state:
            self.state[name] = value
            self._save()
        elif self.state[name] != value:
            raise InputError(
                f"the {name} changed since {self.output.name} was interrupted: "
                f"pass --restart, or delete {self.root.name}, to start again"
            )

    def _save(self) -> None:
        with replacing(self._manifest) as draft:
            draft.write_text(json.dumps(self.state), encoding="utf-8")

    def discard(self) -> None:
        self._manifest.unlink(missing_ok=True)
        for folder in self.root.glob(_RUN_FOLDERS):
            shutil.rmtree(folder, ignore_errors=True)

    def publish(self, kind: type[Writer]) -> None:
        """Swap the result for any earlier output, each with the files that go with it, or change nothing.

        An output goes first and comes last, so that it never lies beside files that describe another.
        """
        previous = Path(tempfile.mkdtemp(dir=self.folder))
        beside = [path for path in kind.companions(self.output) if not path.is_dir()]
        moves = [(path, previous) for path in (self.output, *beside)]
        moves += [(path, self.output.parent) for path in (*kind.companions(self.result), self.result)]
        with ExitStack() as undo:
            for path, folder in moves:
                if os.path.lexists(path):
                    undo.callback(path.rename(folder / path.name).rename, path)
            undo.pop_all()
        self._manifest.unlink()
