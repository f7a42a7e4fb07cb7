"""One image of a file, with the user's options applied."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from sparsenb.engine.job import Job
from sparsenb.engine.settings import Settings
from sparsenb.errors import InputError
from sparsenb.files.tile_store import TileStore
from sparsenb.geometry.axes import resolve_axes
from sparsenb.geometry.tiling import Window
from sparsenb.io.location import Location, PathLike
from sparsenb.io.model import Image, Source
from sparsenb.io.pixels import Array, Pixels
from sparsenb.io.reading import Reference, with_axes
from sparsenb.labels.roles import bands_without_alpha


@dataclass(frozen=True)
class Request:
    """What decides the result of a file: the settings, the mask, and which of its images."""

    settings: Settings
    mask: PathLike | None = None
    series: int | str | None = None
    settings_files: Sequence[PathLike] = ()  # that a noise model or a dictionary was loaded from

    @classmethod
    def of(cls, *, mask: PathLike | None = None, series: int | str | None = None, **options: Any) -> Self:
        return cls(Settings.of(**options).with_computed_noise(), mask, series)

    def files(self) -> list[Location]:
        return [Location.of(path) for path in self.settings_files]


@dataclass(frozen=True)
class Input:
    """Small enough to send with every task."""

    source: Reference
    index: int
    mask: Reference | None
    settings: Settings

    def mask_files(self) -> list[Location]:
        return self.mask.open().files if self.mask else []

    def mask_bytes(self) -> int:
        """What decoding one chunk of the mask takes."""
        if self.mask is None:
            return 0
        pixels = self.mask.open().images[0].pixels
        return 2 * math.prod(map(min, pixels.chunks, pixels.shape)) * pixels.dtype.itemsize

    def image(self) -> Image:
        """The image as the output describes it."""
        image = self.source.open().images[self.index]
        if image.copied:
            return image
        image = with_axes(image, self.settings.axes).with_nodata(self.settings.nodata)
        # A fourth band that is really infrared is often flagged as alpha.
        if image.alpha in (self._chosen_bands(image) or ()):
            image = replace(image, alpha=None)
        return image

    def _job_axes(self, image: Image) -> str:
        return (self.settings.axes or image.axes).upper()

    def _chosen_bands(self, image: Image) -> Sequence[int | str] | None:
        return self.settings.with_band_indices(image.names).bands

    def to_denoise(self, unpacked: TileStore | None = None) -> Image:
        """The image with the user's mask added, and optionally with its pixels from a faster copy."""
        image = replace(self.image(), pixels=unpacked.pixels()) if unpacked else self.image()
        if image.alpha is not None and self._job_axes(image)[image.axes.index("S")] not in "SC":
            image = replace(image, alpha=None)
        if self.mask is None:
            return image
        return replace(image, user_mask=_aligned(self.mask.open(), image, self._job_axes(image)))

    def job(self) -> Job:
        image = self.image()
        axes, bands = resolve_axes(image.shape, self._job_axes(image)), self._chosen_bands(image)
        if bands is None and (alpha := self.to_denoise().alpha) is not None:
            bands = bands_without_alpha(alpha, image.size("S"), image.size("S") * image.size("C"))
        return Job.create(
            image.shape,
            image.dtype,
            replace(self.settings, axes=axes, nodata=image.validity.nodata, bands=bands),
        )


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


def open_inputs(path: PathLike, request: Request) -> tuple[Source, list[Input], set[int]]:
    """The file, an input for each of its images, and the indices of those to denoise."""
    reference = Reference.to(path)
    source = reference.open()
    mask = None if request.mask is None else Reference.to(request.mask)
    inputs = [Input(reference, at, mask, request.settings) for at in range(len(source.images))]
    wanted = range(len(inputs)) if request.series is None else [source.index_of(request.series)]
    chosen = {at for at in wanted if not source.images[at].copied}
    if not chosen:
        raise InputError(f"{source.name} cannot be denoised: it is {source.images[wanted[0]].copied}")
    return source, inputs, chosen
