"""One image of a file, with the user's options applied."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sparsenb.engine.job import Job
from sparsenb.errors import InputError
from sparsenb.files.stage import Stage
from sparsenb.geometry.axes import resolve_axes
from sparsenb.geometry.tiling import Window
from sparsenb.io.location import Location, PathLike
from sparsenb.io.model import Image, Source
from sparsenb.io.pixels import Array, Pixels
from sparsenb.io.reading import Reference, with_axes


@dataclass(frozen=True, kw_only=True)
class Options:
    """What decides the result. `settings` go to the job as they are."""

    axes: str | None = None
    nodata: float | None = None
    bands: Sequence[int | str] | None = None
    mask: PathLike | None = None
    series: int | str | None = None
    settings: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, **keywords: Any) -> "Options":
        own = {
            name: keywords.pop(name)
            for name in ("axes", "nodata", "bands", "mask", "series")
            if name in keywords
        }
        return cls(**own, settings=keywords)


@dataclass(frozen=True)
class Input:
    """Small enough to send with every task."""

    source: Reference
    index: int
    mask: Reference | None
    axes: str | None
    nodata: float | None
    bands: tuple[int | str, ...] | None

    def files(self) -> list[Location]:
        return self.source.open().files + (self.mask.open().files if self.mask else [])

    def image(self) -> Image:
        """The image as the output describes it."""
        image = self.source.open().images[self.index]
        if image.copied:
            return image
        image = with_axes(image, self.axes)
        if self.nodata is not None and image.nodata != self.nodata:
            if image.nodata is None or math.isnan(image.nodata):
                image = replace(image, nodata=self.nodata)
            else:
                image = replace(image, also_missing=(*image.also_missing, self.nodata))
        # A fourth band that is really infrared is often flagged as alpha.
        if image.alpha in (self._chosen_bands(image) or ()):
            image = replace(image, alpha=None)
        return image

    def _job_axes(self, image: Image) -> str:
        return (self.axes or image.axes).upper()

    def _chosen_bands(self, image: Image) -> list[int] | None:
        if self.bands is None:
            return None
        if unknown := [band for band in self.bands if isinstance(band, str) and band not in image.names]:
            known = ", ".join(filter(None, image.names)) or "none with a name"
            raise InputError(f"bands names {unknown[0]!r}, and the image has {known}")
        return [image.names.index(band) if isinstance(band, str) else band for band in self.bands]

    def to_denoise(self, unpacked: Stage | None = None) -> Image:
        """The image with the user's mask added, and optionally with its pixels from a faster copy."""
        image = replace(self.image(), pixels=unpacked.pixels()) if unpacked else self.image()
        if image.alpha is not None and self._job_axes(image)[image.axes.index("S")] not in "SC":
            image = replace(image, alpha=None)
        if self.mask is None:
            return image
        return replace(image, user_mask=_aligned(self.mask.open(), image, self._job_axes(image)))

    def job(self, settings: dict[str, Any]) -> Job:
        image = self.image()
        axes, bands = resolve_axes(image.shape, self._job_axes(image)), self._chosen_bands(image)
        if bands is None and (alpha := self.to_denoise().alpha) is not None:
            count = image.size("S")
            bands = [band for band in range(count * image.size("C")) if band % count != alpha]
        return Job.create(image.shape, image.dtype, axes=axes, nodata=image.nodata, bands=bands, **settings)


def _aligned(source: Source, image: Image, axes: str) -> Pixels:
    """A mask file as booleans with the image's axes. It may cover the plane alone, or all but the bands."""
    mask = source.images[0]
    if mask.geo and image.geo and mask.geo.transform and image.geo.transform:
        pixel = abs(image.geo.transform[1]) + abs(image.geo.transform[2])
        if not np.allclose(mask.geo.transform, image.geo.transform, rtol=0, atol=pixel / 100):
            raise InputError(f"the mask {source.name} lies on another grid than the image")
    for letters in (axes, "YX", set(axes) - set("CS")):
        shape = tuple(
            size if letter in letters else 1 for letter, size in zip(axes, image.shape, strict=True)
        )
        if [size for size in shape if size > 1] == [size for size in mask.shape if size > 1]:
            break
    else:
        raise InputError(f"the mask {source.name} has shape {mask.shape}, which does not fit {image.shape}")
    pixels = mask.pixels.reshape(shape)

    def read(window: Window) -> Array:
        return pixels.read(window) != 0

    return replace(pixels, dtype=np.dtype(bool), read=read)


def open_inputs(path: PathLike, options: Options) -> tuple[Source, list[Input], set[int]]:
    """The file, an input for each of its images, and the indices of those to denoise."""
    reference = Reference.to(path)
    source = reference.open()
    mask = None if options.mask is None else Reference.to(options.mask)
    bands = None if options.bands is None else tuple(options.bands)
    inputs = [
        Input(reference, at, mask, options.axes, options.nodata, bands) for at in range(len(source.images))
    ]
    wanted = range(len(inputs)) if options.series is None else [source.index_of(options.series)]
    chosen = {at for at in wanted if not source.images[at].copied}
    if not chosen:
        raise InputError(f"{source.name} cannot be denoised: it is {source.images[wanted[0]].copied}")
    return source, inputs, chosen
