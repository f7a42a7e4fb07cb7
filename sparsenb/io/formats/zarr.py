"""Plain Zarr arrays and groups, and datasets as xarray stores them."""

from dataclasses import replace
from typing import Any

from sparsenb.io import containers, zarr_store
from sparsenb.io.location import Location
from sparsenb.io.model import Family, Feature, Image, Source
from sparsenb.io.registry import Format, Match, Output, Probe, register
from sparsenb.io.writer import DATASETS, Pyramid, Target, Writer
from sparsenb.io.zarr_store import (
    StoreWriter,
    ZarrTarget,
    copy_store,
    create,
    library,
    open_root,
    record_of,
    seal,
    version_like,
)

STORE = "other Zarr arrays and attributes"
_ATTRS = "Zarr attributes"
_DIMS_KEY = "_ARRAY_DIMENSIONS"


def arrays_in(root: Any) -> dict[str, Any]:
    if isinstance(root, library().Array):
        return {"": root}
    return {path: node for path, node in sorted(root.members(None)) if isinstance(node, library().Array)}


def dims_of(array: Any) -> list[str | None]:
    return list(
        getattr(array.metadata, "dimension_names", None) or array.attrs.get(_DIMS_KEY) or [None] * array.ndim
    )


def read(location: Location) -> Source:
    root = open_root(location)
    arrays = arrays_in(root)
    if arrays and "" not in arrays and all(all(dims_of(array)) for array in arrays.values()):
        from sparsenb.io import cf

        return cf.read_zarr(location)
    images = [
        replace(
            containers.array_image(
                path or "image", containers.stored_pixels(a, a.chunks), dims_of(a), a.attrs
            ),
            extras={_ATTRS: (path, dims_of(a), dict(a.attrs))} if len(a.attrs) or path else {},
        )
        for path, a in arrays.items()
        if containers.is_array(a.shape, a.dtype)
    ]
    extras = {} if isinstance(root, library().Array) else {STORE: location}
    return Source(
        "Zarr", [location], containers.without_tables(images), extras, record_of(root), "zarr", Family.DATASET
    )


class ZarrWriter(StoreWriter):
    """One bare array, or a group laid out like the input."""

    title = "Zarr"
    holds = (Feature.AXES,)

    @classmethod
    def mirrors(cls, source: Source) -> bool:
        return STORE in source.extras

    def keeps(self, feature: str) -> bool:
        return self.source.own_output == "zarr" or super().keeps(feature)

    def _place(self, image: Image) -> str:
        return image.extras[_ATTRS][0] if STORE in self.source.extras else ""

    def prepare(self) -> None:
        version = version_like(self.source)
        for image in self.source.images:
            _, dims, attrs = image.extras.get(_ATTRS, ("", [], {}))
            if not any(dims):
                dims = image.dims
            attrs = attrs | ({_DIMS_KEY: dims} if version == 2 else {})
            if image.nodata is not None and "_FillValue" not in attrs:
                attrs["nodata"] = float(image.nodata)
            options = {"chunks": self.chunks(image), "attributes": attrs}
            create(self.path / self._place(image), image, version, dims, **options)

    def target(self, index: int, level: int) -> Target:
        image = self.source.images[index]
        return ZarrTarget.of(self.path / self._place(image), image)

    def finish(self, results: list[Pyramid], record: str) -> None:
        if STORE in self.source.extras:
            copy_store(self.source.extras[STORE], self.path, set(map(self._place, self.source.images)))
        seal(self.path, record)


def _writer(source: Source) -> type[Writer]:
    is_bare = len(source.images) == 1 and source.features() <= {Feature.AXES}
    if DATASETS not in source.extras and (is_bare or source.own_output == "zarr"):
        return ZarrWriter
    from sparsenb.io.cf import ZarrDatasetWriter

    return ZarrDatasetWriter


def _recognise(probe: Probe) -> Match:
    return Match.CONTENT if not probe.head and zarr_store.is_zarr(probe.location) else Match.NONE


register(
    Format(
        suffixes=(".zarr",), recognise=_recognise, read=read, outputs=(Output("zarr", (".zarr",), _writer),)
    )
)
