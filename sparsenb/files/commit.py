"""Putting a finished result in an output's place, such that what opens there is always one whole output.

The earlier output is closed first and the new one opened last. A run that was thought dead may wake up at any
step, so each step needs a file of that run's, which the next run deletes before it does anything else.
"""

import itertools
import posixpath
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from sparsenb.io.buckets import BucketPath
from sparsenb.io.output_path import DiskPath, OutputPath
from sparsenb.io.zarr_writing import METADATA_FILES, NODE_FILES

_P = TypeVar("_P", bound=OutputPath)

_NOTICE = b"sparsenb is replacing this output. If it was interrupted, run it again to finish. "


@dataclass(frozen=True)
class Commit(ABC, Generic[_P]):
    """Names count from the output's folder, and from any folder that holds a version of the output.

    `own` is a folder of this run's, and `check` raises if the run has lost its lock.
    """

    output: _P
    own: _P
    check: Callable[[], None]

    @staticmethod
    def of(output: OutputPath, own: OutputPath, check: Callable[[], None]) -> "Commit":
        return (_ByRenaming if output.is_local else _ByCopying)(output, own, check)  # type: ignore[arg-type]

    @abstractmethod
    def contents(self, folder: _P, companions: Sequence[str]) -> list[str]:
        """The names of the output and its companions in a folder."""

    @abstractmethod
    def back_up(self, names: Sequence[str], earlier: _P, new: Sequence[str]) -> None:
        """See to it that the output is whole in `earlier` for as long as `swap` has it closed."""

    @abstractmethod
    def swap(self, source: _P, names: Sequence[str], replaced: Sequence[str], earlier: _P) -> None:
        """It may be called again after an interruption."""

    @abstractmethod
    def can_swap(self, source: _P, names: Sequence[str]) -> bool:
        """Whether none of the files has been lost since an interruption."""

    @abstractmethod
    def is_open(self) -> bool:
        """If so, a swap has not begun or is complete."""


class _ByRenaming(Commit[DiskPath]):
    def contents(self, folder: DiskPath, companions: Sequence[str]) -> list[str]:
        found = [name for name in (self.output.name, *companions) if (folder / name).exists()]
        return [name for name in found if name == self.output.name or not (folder / name).is_dir()]

    def back_up(self, names: Sequence[str], earlier: DiskPath, new: Sequence[str]) -> None:
        """`swap` moves it there."""

    def swap(
        self, source: DiskPath, names: Sequence[str], replaced: Sequence[str], earlier: DiskPath
    ) -> None:
        """A failure undoes it."""

        def move(name: str, origin: DiskPath, goal: DiskPath) -> None:
            self.check()
            Path(origin.url, name).rename(Path(goal.url, name))

        folder = self.output.parent
        waiting = [name for name in names if (source / name).exists()]
        leaving = [name for name in replaced if name in waiting or name not in names]
        moves = [(name, folder, earlier) for name in leaving if (folder / name).exists()]
        if moves:
            Path(earlier.url).mkdir(exist_ok=True)
        moves += [(name, source, folder) for name in reversed(waiting)]
        with ExitStack() as undo:
            for name, origin, goal in moves:
                move(name, origin, goal)
                undo.callback(move, name, goal, origin)
            undo.pop_all()

    def can_swap(self, source: DiskPath, names: Sequence[str]) -> bool:
        return all((source / name).exists() or (self.output.parent / name).exists() for name in names)

    def is_open(self) -> bool:
        return self.output.exists()


class _ByCopying(Commit[BucketPath]):
    def contents(self, folder: BucketPath, companions: Sequence[str]) -> list[str]:
        single = [name for name in (self.output.name, *companions) if (folder / name).file_info()]
        return single + [f"{self.output.name}/{name}" for name in (folder / self.output.name).files()]

    def _is_one_step(self, *versions: Sequence[str]) -> bool:
        return set().union(*versions) <= {self.output.name}

    def back_up(self, names: Sequence[str], earlier: BucketPath, new: Sequence[str]) -> None:
        if not self._is_one_step(names, new):
            self._copy(self.output.parent, earlier, names)

    def swap(
        self, source: BucketPath, names: Sequence[str], replaced: Sequence[str], earlier: BucketPath
    ) -> None:
        if replaced and not self._is_one_step(names, replaced):
            self._close(replaced, stale=set(replaced) - set(names))
        self._copy(source, self.output.parent, names)

    def _close(self, names: Sequence[str], stale: Collection[str]) -> None:
        """Cover the files that readers start from with a notice, and delete those that nothing will replace.

        A plain deletion could arrive late, and hit a later run's file. A copy fails once its source is gone,
        and a deletion that asks for this notice's version can hit nothing else.
        """
        folder, notice = self.output.parent, self.own / "notice"
        notice.write(_NOTICE + uuid.uuid4().hex.encode())
        self.check()
        others, *openers = self._in_order(names)
        for step in (*reversed(openers), [name for name in others if name in stale]):
            folder.copy_in(dict.fromkeys(step, notice))
        if not stale:
            return
        versions = {f"{self.output.name}/{name}": tag for name, tag in self.output.versions().items()}
        single = {name: (folder / name).file_info() for name in stale if "/" not in name}
        versions |= {name: info.version for name, info in single.items() if info}
        self.check()
        folder.delete_files({name: versions[name] for name in stale if name in versions})

    def _copy(self, source: BucketPath, goal: BucketPath, names: Iterable[str]) -> None:
        for step in self._in_order(names):
            goal.copy_in({name: source / name for name in step})

    def _in_order(self, names: Iterable[str]) -> list[list[str]]:
        """Chunks and companions, and then step by step what readers start from, the outermost last."""

        def rank(name: str) -> tuple[int, int]:
            file = posixpath.basename(name)
            return -name.count("/"), METADATA_FILES.index(file) if file in METADATA_FILES else 0

        rest = set(names)
        openers = {
            name for name in rest if name == self.output.name or posixpath.basename(name) in METADATA_FILES
        }
        steps = [list(step) for _, step in itertools.groupby(sorted(openers, key=rank), rank)]
        return [sorted(rest - openers), *steps]

    def can_swap(self, source: BucketPath, names: Sequence[str]) -> bool:
        return set(names) <= set(source.files())

    def is_open(self) -> bool:
        def opens(file: BucketPath) -> bool:
            if (info := file.file_info()) is None:
                return False
            return info.size > 2 * len(_NOTICE) or not (file.read() or b"").startswith(_NOTICE)

        return any(map(opens, (self.output, *(self.output / name for name in NODE_FILES))))
