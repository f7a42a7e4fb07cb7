"""Keeps what a run writes and deletes away from the user's files."""

import filecmp
import os
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from sparsenb.errors import InputError
from sparsenb.files.walking import entries_under
from sparsenb.io.location import Location, PathLike, absolute, is_url
from sparsenb.io.writer import Writer


def local_output(path: PathLike) -> Path:
    if is_url(path):
        raise InputError("the output must be a local or mounted path, not a URL")
    return Path(absolute(path))


def _identities(path: Path) -> set[Hashable]:
    """What every name of one file shares, through links, mounts and spellings in another case."""
    identities: set[Hashable] = {os.path.realpath(path)}
    with suppress(OSError):
        if (status := path.stat()).st_ino:  # some file systems have no such numbers
            identities.add((status.st_dev, status.st_ino))
    return identities


def _real_lineage(path: Path) -> list[Path]:
    """Where a path leads, and every folder around that."""
    real = Path(os.path.realpath(path))
    return [real, *real.parents]


class Guard:
    """The files and folders that must outlive a run. Nothing may be written over, around or inside them."""

    def __init__(self, inputs: Iterable[Location] = ()) -> None:
        self._protected: dict[Hashable, str] = {}
        self._folders_around: dict[Hashable, str] = {}
        self._seen: set[Path] = set()
        self.protect(inputs)

    def protect(self, files: Iterable[Location], role: str = "the input") -> None:
        for path in (Path(file.path) for file in files if file.is_local):
            if path not in self._seen:
                self._seen.add(path)
                # A store may keep some of its pixels elsewhere.
                links = [Path(entry) for entry in entries_under(path) if entry.is_symlink()]
                for each in (path, *links):
                    self._protect(each, f"{role} {path.name}")

    def _protect(self, path: Path, description: str) -> None:
        self._protected |= dict.fromkeys(_identities(path), description)
        for folder in (*_real_lineage(path.parent), *_real_lineage(path)[1:]):  # a link's own, and its file's
            if str(folder) not in self._folders_around:
                self._folders_around |= dict.fromkeys(_identities(folder), description)

    def check(self, *written: Path) -> None:
        """Refuse to write or delete any of these."""
        for path in written:
            for identity in _identities(path):
                if found := self._protected.get(identity) or self._folders_around.get(identity):
                    raise InputError(f"writing {path.name} would replace {found}: choose another name")
        for parent, name in {path.parent: path.name for path in reversed(written)}.items():
            for folder in _real_lineage(parent):
                for identity in _identities(folder) & self._protected.keys():
                    raise InputError(f"{name} would lie inside {self._protected[identity]}")


def check_file(path: Path, guard: Guard, overwrite: bool) -> None:
    """Refuse to write a single file, such as a report, where it would cost the user something."""
    guard.check(path)
    if path.is_dir():
        raise InputError(f"{path.name} is a folder, and will not be replaced")
    _check_is_free(path, overwrite)


def check_image(path: Path, kind: type[Writer], source: Location, guard: Guard, overwrite: bool) -> None:
    """The same for an output of this kind, with the files that go with it."""
    guard.check(path, *kind.companions(path))
    if path.is_dir() and (foreign := _foreign_file(path, kind, source)):
        raise InputError(
            f"{path.name} is a folder of other files, such as {foreign}, and will not be replaced"
        )
    _check_is_free(path, overwrite)
    if path.exists():
        return
    # One with the output's whole name was left by a deleted output. A world file may be another image's.
    for companion in kind.companions(path):
        if not companion.name.startswith(path.name) and companion.exists():
            raise InputError(
                f"{companion.name} would be taken to describe {path.name}: move it, or choose another name"
            )


def check_apart(path: Path, others: Sequence[Path]) -> None:
    """Refuse a second thing to write at or inside the first, neither of which need exist yet."""

    def folded(path: Path) -> Path:
        return Path(os.path.realpath(path).casefold())

    for other in others:
        if folded(path).is_relative_to(folded(other)):
            raise InputError(f"{path.name} needs a path of its own, apart from the output's {other.name}")


def _check_is_free(path: Path, overwrite: bool) -> None:
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"{path.name} exists: pass --overwrite to replace it")
    if not path.parent.is_dir():
        raise InputError(f"the folder {path.parent} does not exist")


def _foreign_file(folder: Path, kind: type[Writer], source: Location) -> Path | None:
    """Something in an earlier output that is not its format's, nor a copy of what the input still has."""
    own = set(kind.files_at(folder))
    for entry in entries_under(folder):
        if entry.is_dir(follow_symlinks=False) or Path(entry) in own:
            continue
        inner = Path(entry).relative_to(folder)
        original = Path(source.path, inner)
        if not (source.is_local and original.is_file() and filecmp.cmp(original, entry, shallow=False)):
            return inner
    return None
