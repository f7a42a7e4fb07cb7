"""Opening a Zarr store anywhere, and finding its files where no folder can be listed."""

import itertools
import posixpath
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from sparsenb.errors import RefusedError, require
from sparsenb.io.location import ZARR_METADATA, Location
from sparsenb.io.logs import ignoring
from sparsenb.io.remote.threads import AT_ONCE
from sparsenb.io.writer import RECORD_KEY

if TYPE_CHECKING:
    pass

OME_DOCUMENT = "OME/METADATA.ome.xml"


def library() -> ModuleType:
    return require("zarr", extra="zarr", purpose="Zarr")


def is_zarr(location: Location) -> bool:
    if location.suffix != ".zarr" and location.is_offered():
        return False
    return any(location.for_each(Location.is_offered, [location / name for name in ZARR_METADATA[:3]]))


def store_of(location: Location) -> Any:
    if location.is_local:
        return Path(location.path)
    library()
    from sparsenb.io.remote.store import RemoteStore

    return RemoteStore(location.as_input())


def open_root(location: Location) -> Any:
    return library().open(store_of(location), mode="r")


def record_of(root: Any) -> str | None:
    return root.attrs.get(RECORD_KEY)


def is_consolidated(location: Location) -> bool:
    """Whether to use a store's own list of members. A local folder's is as quick, and never stale."""
    return not location.is_local and open_root(location).metadata.consolidated_metadata is not None


def stored_files(location: Location, leave_out: set[str]) -> Iterator[tuple[str, bytes]]:
    """The key and content of every file of a store, but for those in the named folders."""
    location = location.as_input()

    def content(key: str) -> bytes | None:
        file = location / key
        if location.is_local:
            return file.read_bytes()
        is_optional = file.name in ZARR_METADATA or key == OME_DOCUMENT
        with suppress(FileNotFoundError, *[RefusedError] * is_optional):
            return location.fs.whole(file.path, may_refuse=is_optional)
        return None

    is_listed = location.is_local or (not location.is_on_web and location.fs.can_list(location.path))
    keys = (_listed_keys if is_listed else _implied_keys)(location, leave_out)
    while batch := list(itertools.islice(keys, AT_ONCE)):
        for key, data in zip(batch, location.for_each(content, batch), strict=True):
            if data is not None:
                yield key, data


def _listed_keys(location: Location, leave_out: set[str], folder: str = "") -> Iterator[str]:
    for entry in location.fs.ls((location / folder).path.rstrip("/"), detail=True):
        key = posixpath.join(folder, posixpath.basename(entry["name"]))
        if (location / key).is_file():
            yield key
        elif key not in leave_out and (location / key).exists():
            yield from _listed_keys(location, leave_out, key)


def _implied_keys(location: Location, leave_out: set[str]) -> Iterator[str]:
    """Those that the metadata allows. Chunks that were never written are among them."""
    root = open_root(location)
    yield OME_DOCUMENT
    for node in _nodes(root):
        if node.path in leave_out:
            continue
        keys: Iterator[str] = iter(["zarr.json"] if root.metadata.zarr_format == 3 else ZARR_METADATA[1:])
        if isinstance(node, library().Array):
            counts = [
                -(-size // step) for size, step in zip(node.shape, node.shards or node.chunks, strict=True)
            ]
            keys = itertools.chain(
                keys, map(node.metadata.encode_chunk_key, itertools.product(*map(range, counts)))
            )
        yield from (posixpath.join(node.path, key) for key in keys)


def _nodes(node: Any) -> Iterator[Any]:
    yield node
    if isinstance(node, library().Group):
        with ignoring(UserWarning):  # of a user's own files in the folder
            members = dict(node.members())
        members |= {name: node.get(name) for name in _named_by_ome(node) - members.keys()}
        for member in members.values():
            if member is not None:
                yield from _nodes(member)


def _named_by_ome(group: Any) -> set[str]:
    """The paths, and their parents, at which OME-Zarr metadata says that a group may have members."""
    fields = group.attrs.get("ome", group.attrs)
    entries = [*fields.get("plate", {}).get("wells", ()), *fields.get("well", {}).get("images", ())]
    paths = []
    if isinstance(multiscales := fields.get("multiscales"), list):
        entries += [dataset for multiscale in multiscales for dataset in multiscale.get("datasets", ())]
        paths.append("labels")
    if "bioformats2raw.layout" in fields:
        paths += ["OME", *itertools.takewhile(group.__contains__, map(str, itertools.count()))]
        paths += group["OME"].attrs.get("ome", group["OME"].attrs).get("series", ()) if "OME" in group else ()
    if group.basename == "labels":
        paths += fields.get("labels", ())
    paths += [entry["path"] for entry in entries]
    return {"/".join(path.split("/")[: depth + 1]) for path in paths for depth in range(path.count("/") + 1)}
