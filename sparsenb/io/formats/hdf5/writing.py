"""A new HDF5 file with the tree of the input. It needs none of the files that the input links to."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import numpy as np

from sparsenb.geometry.tiling import tiles
from sparsenb.io import containers
from sparsenb.io.formats.hdf5.links import entries, identity, library, opened
from sparsenb.io.formats.hdf5.reading import FILE, attributes, fill_of
from sparsenb.io.model import Image, Source
from sparsenb.io.pixels import Pixels
from sparsenb.io.writer import RECORD_KEY, Pyramid, Writer
from sparsenb.labels.validity import held

if TYPE_CHECKING:
    from h5py import Dataset, File, Group, HLObject, Reference

_VERSIONS = ("v108", "latest")  # earlier ones cannot hold large attributes


class GuardedFile(io.FileIO):
    """A file that keeps a failed write to itself until it is closed, since HDF5 crashes on a full disk."""

    _failure: OSError | None = None

    def write(self, data: bytes) -> int:  # type: ignore[override]
        rest = memoryview(data).cast("B")
        with self._noting_failure():
            while rest:
                rest = rest[super().write(rest) :]
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        with self._noting_failure():
            super().truncate(size)
        return size or 0

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._failure = self._failure or error

    def __exit__(self, *_: object) -> None:
        self.close()
        if self._failure:
            raise self._failure


class Hdf5Writer(Writer):
    title = "HDF5"
    holds_several = True

    @classmethod
    def mirrors(cls, source: Source) -> bool:
        return True

    def keeps(self, feature: str) -> bool:
        return True

    def finish(self, results: list[Pyramid], record: str) -> None:
        location = self.source.extras[FILE]
        denoised = {
            f"/{image.name}": (image, pixels)
            for image, (pixels,) in zip(self.source.images, results, strict=True)
            if not image.copied
        }
        with opened(location) as old, GuardedFile(self.path, "w+") as stream:
            options = {"userblock_size": old.userblock_size, "track_order": _tracks_order(old["/"])}
            with library().File(stream, "w", libver=_VERSIONS, **options) as new:
                _TreeCopy(old, new, denoised).run()
                new.attrs[RECORD_KEY] = record
            with location.open() as original:
                stream.seek(0)
                stream.write(original.read(old.userblock_size))


def _tracks_order(group: "Group") -> bool:
    return bool(group.id.get_create_plist().get_link_creation_order())


class _TreeCopy:
    """Objects come first, and then attributes and references, which may point at any of them."""

    def __init__(self, old: "File", new: "File", denoised: dict[str, tuple[Image, Pixels]]) -> None:
        self._old, self._new, self._denoised = old, new, denoised
        self._paths = {identity(old): "/"}

    def run(self) -> None:
        h5py, new = library(), self._new
        for path, node, same_as, soft_link in entries(self._old):
            if node is None:
                new[path] = new[same_as] if same_as else h5py.SoftLink(soft_link)
                continue
            self._paths[identity(node)] = path
            if isinstance(node, h5py.Group):
                new.create_group(path, track_order=_tracks_order(node))
            elif path in self._denoised:
                self._create_like(node, path, self._denoised[path][1].dtype)
            elif _points_elsewhere(node):
                self._create_like(node, path, node.dtype)
            else:
                new.copy(node, path, without_attrs=True)
        for path in self._paths.values():
            self._complete(self._old[path], new[path], path)

    def _create_like(self, old: "Dataset", path: str, dtype: np.dtype) -> None:
        options: dict[str, object] = {}
        if old.chunks:
            options |= {"chunks": old.chunks, "maxshape": old.maxshape}
        if old.id.get_create_plist().get_nfilters():
            options |= {"compression": "gzip", "compression_opts": 1, "shuffle": True}
        if (fill := fill_of(old)) is not None:
            options["fillvalue"] = held(fill, dtype)
        self._new.create_dataset(path, old.shape, dtype, **options)

    def _complete(self, old: "HLObject", new: "HLObject", path: str) -> None:
        before = after = attributes(old)
        if path in self._denoised:
            image, pixels = self._denoised[path]
            after = containers.output_attributes(before, old.dtype, image, fill_of(new))
            self._fill(new, pixels)
        elif _points_elsewhere(old) and old.ndim:
            self._fill(new, containers.stored_pixels(old, None), old)
        elif _points_elsewhere(old) and old.size:
            new[()] = self._redirected(old[()], old)
        changed = {key: value for key, value in after.items() if value is not before.get(key)}
        for key in old.attrs:
            is_dropped = key in before and key not in after
            if not is_dropped and key not in changed:
                self._copy_attribute(old, new, key, key in before)
        new.attrs.update(changed)

    def _fill(self, new: "Dataset", pixels: Pixels, holder: "Dataset | None" = None) -> None:
        for window in tiles(pixels.shape, pixels.block_shape(unit=new.chunks)) if new.size else ():
            new[window] = self._redirected(pixels.read(window), holder)

    def _copy_attribute(self, old: "HLObject", new: "HLObject", key: str, is_readable: bool) -> None:
        h5py, attribute = library(), old.attrs.get_id(key)
        kind = attribute.get_type().copy()
        if kind.detect_class(h5py.h5t.REFERENCE):
            with suppress(LookupError):  # it points at something in another file that has no name in this one
                new.attrs.create(key, self._redirected(old.attrs[key], old), dtype=attribute.dtype)
        elif is_readable and attribute.dtype.hasobject:
            new.attrs.create(key, old.attrs[key], dtype=attribute.dtype)
        elif is_readable or not kind.detect_class(
            h5py.h5t.VLEN
        ):  # as bytes, since h5py would change the padding of text
            copy = h5py.h5a.create(new.id, attribute.name, kind, attribute.get_space())
            if attribute.shape is not None:
                values = np.empty(attribute.shape, f"V{kind.get_size()}")
                attribute.read(values, mtype=kind)
                copy.write(values, mtype=kind)

    def _redirected(self, value: object, holder: "HLObject") -> object:
        """With each reference, however deep in records and lists, pointing at the copy of its object."""
        if isinstance(value, library().Reference):
            return self._reference(value, holder)
        if not (isinstance(value, np.ndarray | np.void) and value.dtype.hasobject):
            return value
        copy = np.array(value)
        for part in copy.dtype.names or np.ndindex(copy.shape):
            copy[part] = self._redirected(copy[part], holder)
        return copy

    def _reference(self, reference: "Reference", holder: "HLObject") -> "Reference":
        if not reference:
            return reference
        h5r, target = library().h5r, holder.file[reference]
        copy = self._new[self._paths[identity(target)]]
        if isinstance(reference, h5r.RegionReference):
            return h5r.create(copy.id, b".", h5r.DATASET_REGION, h5r.get_region(reference, target.id))
        return copy.ref


def _points_elsewhere(node: "HLObject") -> bool:
    """Whether it is a dataset whose values lie in other files, or are references."""
    h5py = library()
    if not isinstance(node, h5py.Dataset):
        return False
    return node.is_virtual or bool(node.external) or node.id.get_type().detect_class(h5py.h5t.REFERENCE)
