"""Keeps what a run writes and deletes away from the user's files."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path, PurePath, PurePosixPath

import fsspec

from sparsenb.errors import InputError
from sparsenb.files.walking import entries_under, is_left_by_a_file_browser
from sparsenb.io.location import Location, PathLike
from sparsenb.io.output_path import OutputPath
from sparsenb.io.writer import Writer
from sparsenb.io.zarr_writing import METADATA_FILES

_COMPARED_BYTES = 2**20  # at a time


def local_output(path: PathLike) -> Path:
    """For a command that cannot write to a bucket."""
    if not (output := OutputPath.of(path)).is_local:
        raise InputError(f"{output.name} must be a local or mounted path, not a URL")
    return Path(output.url)


def companions_of(path: OutputPath, kind: type[Writer]) -> list[OutputPath]:
    folder = path.parent
    return [folder / name for name in kind.companions(path.name)]


def _file_system(location: Location) -> str:
    """The same for every name of a protocol, such as s3 and s3a."""
    return fsspec.get_filesystem_class(fsspec.core.split_protocol(location.url)[0]).__name__


def _as_path(location: Location) -> PurePath:
    """A `Path` if it is local. Others start with their file system, so that none equals a local one."""
    if location.is_local:
        return Path(location.path)
    return PurePosixPath(posixpath.normpath(f"{_file_system(location)}/{location.path}"))


def _real(path: PurePath) -> PurePath:
    return Path(os.path.realpath(path)) if isinstance(path, Path) else path


def _identities(path: PurePath) -> set[Hashable]:
    """What every name of one file shares, through links, mounts and spellings in another case."""
    return _identities_of_real(_real(path))


def _identities_of_real(path: PurePath) -> set[Hashable]:
    identities: set[Hashable] = {str(path)}
    with suppress(OSError):
        if isinstance(path, Path) and (status := path.stat()).st_ino:  # some disks have no such numbers
            identities.add((status.st_dev, status.st_ino))
    return identities


def _real_lineage(path: PurePath) -> list[PurePath]:
    """Where a path leads, and every folder around that."""
    real = _real(path)
    return [real, *real.parents]


def is_same_place(path: OutputPath, other: Location) -> bool:
    return bool(_identities(_as_path(path.location)) & _identities(_as_path(other)))


class Guard:
    """The files and folders that must outlive a run. Nothing may be written over, around or inside them."""

    def __init__(self, inputs: Iterable[Location] = ()) -> None:
        self._protected: dict[Hashable, str] = {}
        self._folders_around: dict[Hashable, str] = {}
        self._by_name: dict[str, dict[PurePath, Location]] = {}
        self._has_urls = False
        self.protect(inputs)

    def protect(self, files: Iterable[Location], role: str = "the input") -> None:
        for file in (file.container for file in files):
            path, namesakes = _as_path(file), self._by_name.setdefault(file.name, {})
            self._has_urls |= not file.is_local
            if path not in namesakes:
                namesakes[path] = file
                # A store may keep some of its pixels elsewhere.
                entries = entries_under(path) if isinstance(path, Path) else ()
                for each in (path, *(Path(entry) for entry in entries if entry.is_symlink())):
                    self._protect(each, f"{role} {file.name}")

    def _protect(self, path: PurePath, description: str) -> None:
        real = _real(path)
        self._protected |= dict.fromkeys(_identities_of_real(real), description)
        for parent in {path.parent, real.parent}:  # a link's own, and its file's
            for folder in () if str(parent) in self._folders_around else _real_lineage(parent):
                if str(folder) not in self._folders_around:
                    self._folders_around |= dict.fromkeys(_identities_of_real(folder), description)

    def check(self, *outputs: OutputPath) -> None:
        """Refuse to write or delete any of these."""
        by_folder = defaultdict(list)
        for output in outputs:
            by_folder[os.path.dirname(output.url)].append(output)
        for neighbours in by_folder.values():
            lineage = _real_lineage(_as_path(neighbours[0].parent.location))
            for output in neighbours:
                self._check_replaces_nothing(output, lineage[0])
            for folder in lineage:
                for identity in _identities_of_real(folder) & self._protected.keys():
                    raise InputError(f"{neighbours[0].name} would lie inside {self._protected[identity]}")

    def _check_replaces_nothing(self, output: OutputPath, real_folder: PurePath) -> None:
        if output.is_local and not output.exists():  # so it is no link, and has no number
            identities: set[Hashable] = {os.path.join(real_folder, output.name)}
        else:
            identities = _identities(_as_path(output.location))
        for identity in identities:
            if found := self._protected.get(identity) or self._folders_around.get(identity):
                raise InputError(f"writing {output.name} would replace {found}: choose another name")

    def check_lookalikes(self, output: OutputPath, inside: Iterable[str] = ()) -> None:
        """Refuse an output that is, holds or lies in what has an input's name and content.

        A bucket has web addresses and may be mounted, and a folder may be served. No path shows that.
        """
        here = output.location
        if here.is_local and not self._has_urls:
            return
        paths = {here.path, *map(str, PurePosixPath(here.path).parents)}
        for name in inside:
            paths.add(f"{here.path}/{posixpath.dirname(name) if _is_metadata(name) else name}".rstrip("/"))
        for path in sorted(paths):
            for file in self._by_name.get(posixpath.basename(path), {}).values():
                if _file_system(file) != _file_system(here) and _looks_like(here.at(path), file):
                    raise InputError(
                        f"writing {output.name} would replace the input {file.name}, or change it, "
                        "unless that is only a copy: choose another name"
                    )


def _is_metadata(name: str) -> bool:
    return posixpath.basename(name) in METADATA_FILES


def _looks_like(found: Location, input: Location) -> bool:
    """Stores are compared by their outermost metadata, in which an output has its record."""
    if found.is_file():
        return _have_same_content(found, input)
    names = [name for name in METADATA_FILES if (found / name).is_file()]
    return bool(names) and all(_have_same_content(found / name, input / name) for name in names)


def _have_same_content(file: Location, other: Location) -> bool:
    if not (file.is_file() and other.is_offered()):
        return False
    with file.open() as first, other.open() as second:
        while (part := first.read(_COMPARED_BYTES)) == second.read(_COMPARED_BYTES):
            if not part:
                return True
    return False


def check_folder(folder: OutputPath) -> None:
    if folder.is_local and not folder.is_dir():
        raise InputError(f"the folder {folder} does not exist")


def check_file(file: PathLike | OutputPath, guard: Guard, overwrite: bool) -> None:
    """Refuse to write a single file, such as a report, where it would cost the user something."""
    path = OutputPath.of(file)
    guard.check(path)
    guard.check_lookalikes(path)
    if path.is_dir():
        raise InputError(f"{path.name} is a folder, and will not be replaced")
    _check_is_free(path, overwrite)
    check_folder(path.parent)


def check_image(
    path: OutputPath, kind: type[Writer], source: Location, guard: Guard, overwrite: bool
) -> None:
    """The same for an output of this kind and its companions, whose names `guard` has checked."""
    companions, inside = companions_of(path, kind), path.files()
    guard.check_lookalikes(path, inside)
    if foreign := _foreign_file(path, inside, kind, source):
        raise InputError(
            f"{path.name} is a folder of other files, such as {foreign}, and will not be replaced"
        )
    _check_is_free(path, overwrite)
    # One with the output's whole name was left by a deleted output. A world file may be another image's.
    for companion in companions:
        if not companion.name.startswith(path.name) and companion.exists() and not path.exists():
            raise InputError(
                f"{companion.name} would be taken to describe {path.name}: move it, or choose another name"
            )


def check_apart(path: OutputPath, others: Sequence[OutputPath]) -> None:
    """Refuse a second thing to write at or inside the first, neither of which need exist yet."""

    def folded(path: OutputPath) -> PurePath:
        return PurePath(str(_real(_as_path(path.location))).casefold())

    for other in others:
        if folded(path).is_relative_to(folded(other)):
            raise InputError(f"{path.name} needs a path of its own, apart from the output's {other.name}")


def _check_is_free(path: OutputPath, overwrite: bool) -> None:
    if not overwrite and path.exists():
        raise InputError(f"{path.name} exists: pass --overwrite to replace it")


def _foreign_file(
    folder: OutputPath, names: Sequence[str], kind: type[Writer], source: Location
) -> str | None:
    """Something in an earlier output that is not its format's, nor a copy of what the input still has."""
    own = kind.own_files(folder, names)
    for name in names:
        if name in own or is_left_by_a_file_browser(posixpath.basename(name)):
            continue
        if not _have_same_content((folder / name).location, source / name):
            return name
    return None
