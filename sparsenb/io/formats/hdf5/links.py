"""The objects of an HDF5 file under all their names, and the other files that it takes data from."""

import atexit
import functools
import glob
import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from sparsenb.errors import InputError, require
from sparsenb.io.location import Location
from sparsenb.io.remote.snapshot import RemoteFile

if TYPE_CHECKING:
    from h5py import Dataset, File, HLObject


def library() -> ModuleType:
    return require("h5py", extra="hdf5", purpose="HDF5 or NetCDF-4")


def opened(location: Location) -> "File":
    h5py = library()
    if not location.is_local:
        _close_remote_files_at_exit(h5py)
    return h5py.File(location.path_or_file())


@functools.cache
def _close_remote_files_at_exit(h5py: ModuleType) -> None:
    """HDF5 would close them only once Python has ended, and crash. xarray keeps a NetCDF file open."""

    @atexit.register
    def close() -> None:
        for file in h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE):
            if file.valid and RemoteFile.__name__.encode() in file.name:
                h5py.File(file).close()


class Entry(NamedTuple):
    """A name in the tree: the first of an object, another for the one at `same_as`, or a soft link."""

    path: str
    node: "HLObject | None" = None
    same_as: str | None = None
    soft_link: str | None = None


def identity(node: "HLObject") -> tuple[str, tuple[int, int]]:
    """The same under every name of an object."""
    return os.path.realpath(node.file.filename), library().h5g.get_objinfo(node.id).objno


def entries(file: "File") -> Iterator[Entry]:
    """Every name, each after its group's, and with external links followed."""
    h5py, home = library(), identity(file)
    first_paths, groups = {home: "/"}, deque([("", file["/"])])
    while groups:
        parent, group = groups.popleft()
        is_linked_in = identity(group)[0] != home[0]
        for name in group:
            path, link = f"{parent}/{name}", group.get(name, getlink=True)
            # The paths in another file's soft links would mean something else in this one.
            if isinstance(link, h5py.SoftLink) and not is_linked_in:
                yield Entry(path, soft_link=link.path)
            elif (node := group.get(name)) is not None:
                first = first_paths.setdefault(identity(node), path)
                yield Entry(path, node) if first == path else Entry(path, same_as=first)
                if first == path and isinstance(node, h5py.Group):
                    groups.append((path, node))


def files_of(location: Location) -> list[Location]:
    """The file and all that it leads to. One that is gone is refused, since HDF5 would give zeros for it."""
    with opened(location) as file:
        waiting = deque(_needs(file, location))
    found, checked = {location.real_path: location}, set()
    while waiting:
        path, name = need = waiting.popleft()
        other = location.at(path.absolute().as_posix())
        if name is not None and need not in checked:
            checked.add(need)
            with opened(other) as file:
                if file.get(name) is None:
                    raise InputError(
                        f"{location.name} needs {name} in {other.name}, which has no such object"
                    )
                if other.real_path not in found:
                    waiting += _needs(file, other)
        found.setdefault(other.real_path, other)
    return list(found.values())


def _needs(file: "File", location: Location) -> list[tuple[Path, str | None]]:
    """The files that this one names, each with the object that is wanted from it, or None for raw bytes."""
    h5py, needs = library(), []
    links: dict[str, object] = {}
    file.visititems_links(links.__setitem__)  # an exception within a visit would come out as another
    for name, link in links.items():
        if isinstance(link, h5py.ExternalLink):
            needs.append((_found(link.filename, location, "HDF5_EXT_PREFIX")[0], link.path))
        elif isinstance(link, h5py.HardLink) and isinstance(node := file[name], h5py.Dataset):
            needs.extend(_storage(node, location))
    return needs


def _storage(dataset: "Dataset", location: Location) -> Iterator[tuple[Path, str | None]]:
    for name, _, _ in dataset.external or ():
        location.local_path("Linked HDF5")
        if not Path(name).is_file():  # HDF5 looks for these in the working directory alone
            raise InputError(
                f"{location.name} keeps the values of {dataset.name} in {name}, which is missing"
            )
        yield Path(name), None
    layout = dataset.id.get_create_plist()
    for at in range(layout.get_virtual_count() if dataset.is_virtual else 0):
        file_name, name = layout.get_virtual_filename(at), layout.get_virtual_dsetname(at)
        wanted = "/" if "%b" in name else name.replace("%%", "%")
        if file_name != ".":
            pattern = glob.escape(file_name).replace("%b", "[0-9]*").replace("%%", "%")
            yield from ((path, wanted) for path in _found(file_name, location, "HDF5_VDS_PREFIX", pattern))
        elif wanted not in dataset.file:
            raise InputError(f"{location.name} needs {name} for {dataset.name}, and has no such object")


def _found(name: str, location: Location, variable: str, pattern: str | None = None) -> list[Path]:
    """Where HDF5 finds a file, in its order of search. A virtual dataset may name a numbered series."""
    home, wanted = Path(location.local_path("Linked HDF5")), Path(pattern or glob.escape(name))
    prefixes = os.environ.get(variable, "").replace("${ORIGIN}", str(home.parent)).split(os.pathsep)
    folders = [*filter(None, prefixes), home.parent, Path.cwd(), home.resolve().parent]
    relative = wanted.name if wanted.is_absolute() else wanted
    places = [Path(glob.escape(str(folder)), relative) for folder in folders]
    for place in [wanted, *places] if wanted.is_absolute() else places:
        if matches := sorted(glob.glob(str(place))):  # noqa: PTH207
            return list(map(Path, matches))
    raise InputError(f"{location.name} takes data from {name}, which is missing")
