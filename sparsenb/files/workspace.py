"""The folder beside an output in which it is made, and from which an interrupted run resumes.

    claim-…               the lock
    RUN/manifest.json     what a resumed run must take over
    RUN/tiles-…/          a file for each finished tile
    RUN/result/           the chunks that tasks write, and at the end the whole output
    RUN/own-…/            what one process uses to put it in place
    RUN/earlier-…/        the output that it replaces
    RUN.commit.json       says that the result is complete, and what it replaces

Each fresh start has its own RUN, and a file of its tiles or result is only ever written with one content. So
it does no harm if a task, or a whole run that was thought dead, goes on.
"""

import json
import logging
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sparsenb.errors import InputError, SparsenbError
from sparsenb.files.commit import Commit
from sparsenb.files.identity import Identity
from sparsenb.files.lock import Lock
from sparsenb.io.output_path import OutputPath
from sparsenb.io.writer import Writer
from sparsenb.support.atomic import is_draft

logger = logging.getLogger(__name__)

Json = dict[str, Any]

_MANIFEST, _JOURNAL = "manifest.json", ".commit.json"
_RUN = re.compile("[0-9a-f]{12}")
_OF_EARLIER_RELEASES = ("lock", _MANIFEST)


def workspace_root(output: OutputPath) -> OutputPath:
    return output.parent / f"{output.name}.sparsenb-partial"


def _new_name() -> str:
    return uuid.uuid4().hex[:12]


class Workspace:
    """`state` is what a resumed run must take over from the first one."""

    def __init__(self, output: OutputPath) -> None:
        self.output = output
        self.root = workspace_root(output)
        self.lock = Lock(self.root, output.name)
        self.state: Json = {}
        self.resumed = False

    @property
    def folder(self) -> OutputPath:
        return self.root / self.state["run"]

    @property
    def result(self) -> OutputPath:
        return self.folder / "result" / self.output.name

    @property
    def _journal(self) -> OutputPath:
        return self.root / f"{self.folder.name}{_JOURNAL}"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """What has been done is kept when the run fails, unless that is nothing."""
        try:
            with self.lock.held():
                try:
                    yield
                except BaseException:
                    with suppress(OSError, SparsenbError):  # the first error says more
                        self._tidy_after_failure()
                    self.lock.check_last_pulse()
                    raise
        finally:
            if self.root.is_local:
                with suppress(OSError):  # whatever else someone has put here stays
                    Path(self.root.url).rmdir()

    def _tidy_after_failure(self) -> None:
        if self.lock.is_held():
            if not (self.was_publishing() or self._resumable_states()):
                self.discard()
        elif self.state and self.lock.is_free() and not (self.folder / _MANIFEST).exists():
            self.folder.delete_folder()  # what this run wrote after another had finished or discarded it
            self._journal.delete()

    def _resumable_states(self) -> list[Json]:
        def has_tiles(run: OutputPath) -> bool:
            folders = [run / name for name in run.names() if name.startswith("tiles-")]
            return any(not is_draft(name) for folder in folders for name in folder.names())

        runs = [self.root / name for name in self.root.names() if _RUN.fullmatch(name)]
        return [state for run in runs if (state := _loaded(run / _MANIFEST)) and has_tiles(run)]

    def resume_or_start(self, identity: Identity, restart: bool, choices: Json | None = None) -> None:
        """A fresh start records its `choices` too, which saves settling them one by one."""
        states = [] if restart else self._resumable_states()
        self.resumed = bool(states)
        if states:
            self.state = max(states, key=lambda state: identity.items() <= state.items())
            for name, value in identity.items():
                self.settle(name, value)
            return
        self.discard()
        self.state = {"run": _new_name(), **identity, **(choices or {})}
        _save(self.folder / _MANIFEST, self.state)

    def settle(self, name: str, value: object) -> None:
        """Record a value, or refuse to go on if the interrupted run had another."""
        if name not in self.state:
            self.state[name] = value
            self.lock.check()
            _save(self.folder / _MANIFEST, self.state)
        elif self.state[name] != value:
            raise InputError(
                f"the {name} changed since {self.output.name} was interrupted: "
                f"pass --restart, or delete {self.root.name}, to start again"
            )

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A local folder for this process alone, in which a writer makes what tasks do not."""
        disk = Path(self.folder.url if self.folder.is_local else tempfile.gettempdir())
        prefix = f"sparsenb-{self.state['run']}-"
        left_by_killed_runs = list(disk.glob(f"{prefix}*")) if self.resumed else []
        for left in left_by_killed_runs:
            self.lock.check()
            shutil.rmtree(left, ignore_errors=True)
        with tempfile.TemporaryDirectory(dir=disk, prefix=prefix, ignore_cleanup_errors=True) as folder:
            yield Path(folder)

    def discard(self) -> None:
        names = self.root.names()
        self.lock.check()  # after the listing, so that nothing in it is a later run's
        for run in filter(_RUN.fullmatch, names):
            (self.root / run / _MANIFEST).delete()
            self.lock.check()
            (self.root / run).delete_folder()
        for name in names:
            if _is_journal(name) or is_draft(name) or name in _OF_EARLIER_RELEASES:
                (self.root / name).delete()

    def publish(self, kind: type[Writer]) -> None:
        """Swap the result for any earlier output, each with the files that go with it."""
        commit, staged = self._commit(self.folder), self.result.parent
        companions = kind.companions(self.output.name)
        staged.delete_drafts()
        new, old = commit.contents(staged, companions), commit.contents(self.output.parent, companions)
        earlier = self.folder / f"earlier-{_new_name()}"
        commit.back_up(old, earlier, new)
        self.lock.check()
        _save(self._journal, {"new": new, "old": old, "earlier": earlier.name})
        self.lock.check()
        try:
            commit.swap(staged, new, old, earlier)
        except SparsenbError as error:
            copy = earlier / self.output.name
            whole = f", and the earlier one is whole in {copy}" if len(old) > 1 else ""
            raise type(error)(
                f"{error}. The result is complete{whole}: run the same command again to put it in place"
            ) from None
        try:
            self.discard()
        except (OSError, SparsenbError) as error:
            logger.warning("%s is complete, but %s is left: %s", self.output.name, self.root.name, error)

    def _commit(self, run: OutputPath) -> Commit:
        return Commit.of(self.output, run / f"own-{_new_name()}", self.lock.check)

    def was_publishing(self) -> bool:
        """Whether a run got as far as that, and has not tidied up."""
        return any(map(_is_journal, self.root.names()))

    def recover(self) -> None:
        """Leave a whole output, if a run stopped while it swapped: its result, or else the earlier one."""
        for name in filter(_is_journal, self.root.names()):
            run = self.root / name.removesuffix(_JOURNAL)
            journal = _loaded(self.root / name)
            if not journal or not (run / _MANIFEST).exists():  # the run was being discarded
                continue
            commit, inside = self._commit(run), run.names()
            self.lock.check()
            for own in (name for name in inside if name.startswith("own-")):
                (run / own).delete_folder()
            if not commit.is_open():
                self._finish_or_undo(commit, run, journal)
            self.lock.check()
            for earlier in (name for name in inside if name.startswith("earlier-")):
                (run / earlier).delete_folder()

    def _finish_or_undo(self, commit: Commit, run: OutputPath, journal: Json) -> None:
        new, old = journal["new"], journal["old"]
        staged, earlier = run / "result", run / journal["earlier"]
        if commit.can_swap(staged, new):
            logger.info("putting the interrupted run's result in place")
            commit.swap(staged, new, old, earlier)
            (run / _MANIFEST).delete()  # nothing is left to resume
        elif commit.can_swap(earlier, old):
            logger.info("the interrupted run's result has lost files: putting back what was there before")
            staged.delete_folder()
            commit.swap(earlier, old, list(dict.fromkeys(old + new)), commit.own)


def _is_journal(name: str) -> bool:
    return name.endswith(_JOURNAL) and bool(_RUN.fullmatch(name.removesuffix(_JOURNAL)))


def _save(file: OutputPath, value: Json) -> None:
    file.write(json.dumps(value).encode())


def _loaded(file: OutputPath) -> Json:
    try:
        return json.loads(file.read() or b"{}")
    except ValueError:  # as a power cut may leave it
        return {}
