"""One image of a file, with the user's options applied."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from sparsenb.engine.intensity import for_intensity, intensity
from sparsenb.engine.job import Job
from sparsenb.engine.settings import Settings, unknown_name
from sparsenb.engine.variables import NOT_CHOSEN, Candidate, choose, refusal
from sparsenb.errors import InputError
from sparsenb.files.tile_store import TileStore
from sparsenb.geometry.axes import resolve_axes
from sparsenb.io.location import Location, PathLike
from sparsenb.io.model import Image, Source
from sparsenb.io.pixels import Pixels
from sparsenb.io.reading import Reference, with_axes
from sparsenb.labels.masks import NamedMask


@dataclass(frozen=True)
class Request:
    """What decides the result of a file: the settings, the mask, and which of its images."""

    settings: Settings
    mask: PathLike | None = None
    series: int | str | None = None
    settings_files: Sequence[PathLike] = ()  # that a noise model or a dictionary was loaded from

    @classmethod
    def of(cls, *, mask: PathLike | None = None, series: int | str | None = None, **options: Any) -> Self:
        if not isinstance(mask, str | os.PathLike | None):
            raise InputError("a file's mask must be a file, or the name of one of its bands or variables")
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
    copied: str | None = None  # why the image is not denoised, if it is not

    def mask_files(self) -> list[Location]:
        return self.mask.open().files if self.mask else []

    def mask_bytes(self) -> int:
        """What decoding one chunk of the mask takes."""
        mask = self._mask_image()
        return 2 * mask.pixels.chunk_bytes if mask else 0

    def image(self) -> Image:
        """The image as the output describes it."""
        image = replace(self.source.open().images[self.index], copied=self.copied)
        if image.copied:
            return image
        image = with_axes(image, self.settings.axes).with_nodata(self.settings.nodata)
        if image.dtype.kind == "c":
            image = _as_intensity(image)
        # A fourth band that is really infrared is often flagged as alpha.
        if image.alpha is not None and self._job_for(image).is_named(image.alpha):
            image = replace(image, alpha=None)
        return image

    def to_denoise(self, unpacked: TileStore | None = None) -> Image:
        """The image with the user's mask added, and optionally with its pixels from a faster copy."""
        image = replace(self.image(), pixels=unpacked.pixels()) if unpacked else self.image()
        axes = _job_axes(image, self.settings)
        if image.alpha is not None and axes[image.axes.index("S")] not in "SC":
            image = replace(image, alpha=None)
        named = self.settings.mask_name
        if mask := self._mask_image():
            pixels = _aligned(mask, self.mask.open().name if self.mask else mask.name, image, axes)
        elif named:
            pixels = _band_named(named.name, image, axes)
        else:
            return image
        hides = (named or NamedMask("")).hides
        user_mask = replace(pixels, dtype=np.dtype(bool), read=lambda window: hides(pixels.read(window)))
        return replace(image, user_mask=user_mask)

    def _mask_image(self) -> Image | None:
        """That of the mask's file, or the variable that is named as the mask."""
        if self.mask:
            return self.mask.open().images[0]
        named, images = self.settings.mask_name, self.source.open().images
        return named and next(
            (image for image in images if _candidate(image, self.settings).is_called(named.name)), None
        )

    def job(self) -> Job:
        return self._job_for(self.to_denoise())

    def _job_for(self, image: Image) -> Job:
        settings = self.settings
        if self.source.open().images[self.index].dtype.kind == "c":
            settings = for_intensity(settings)
        axes = _job_axes(image, settings)
        settings = replace(settings, axes=axes, nodata=image.validity.nodata, labels=image.labels(axes))
        return Job.create(image.shape, image.dtype, settings)


def _job_axes(image: Image, settings: Settings) -> str:
    return resolve_axes(image.shape, settings.axes or image.axes)


def _as_intensity(image: Image) -> Image:
    stored, nodata = image.pixels, image.validity.nodata
    pixels = replace(
        stored, dtype=np.finfo(stored.dtype).dtype, read=lambda window: intensity(stored.read(window), nodata)
    )
    scales = tuple(scale**2 for scale in image.scales)
    return replace(image, pixels=pixels, scales=scales, units=(), valid_range=None)


def _band_named(name: str, image: Image, axes: str) -> Pixels:
    names = [label.name for label in image.labels(axes)]
    axis = next((axes.index(letter) for letter in "CS" if letter in axes), None)
    if name not in names or axis is None:
        raise unknown_name("mask", name, names)
    band = names.index(name) * image.shape[axis] // len(names)
    return image.pixels.crop(axis, slice(band, band + 1))


def _aligned(mask: Image, name: str, image: Image, axes: str) -> Pixels:
    """A mask's pixels with the image's axes. It may cover the plane alone, or all but the bands."""
    if mask.geo and image.geo and mask.geo.transform and image.geo.transform:
        pixel = abs(image.geo.transform[1]) + abs(image.geo.transform[2])
        if not np.allclose(mask.geo.transform, image.geo.transform, rtol=0, atol=pixel / 100):
            raise InputError(f"the mask {name} lies on another grid than the image")
    sizes = dict(zip(image.grid, image.shape, strict=False))
    if mask.grid and all(sizes.get(dim) == size for dim, size in zip(mask.grid, mask.shape, strict=True)):
        return mask.pixels.select([mask.grid.index(dim) if dim in mask.grid else None for dim in image.grid])
    for letters in (axes, "YX", set(axes) - set("CS")):
        shape = tuple(
            size if letter in letters else 1 for letter, size in zip(axes, image.shape, strict=True)
        )
        if [size for size in shape if size > 1] == [size for size in mask.shape if size > 1]:
            return mask.pixels.reshape(shape)
    raise InputError(f"the mask {name} has shape {mask.shape}, which does not fit {image.shape}")


def _candidate(image: Image, settings: Settings) -> Candidate:
    axes = settings.axes.upper() if settings.axes and len(settings.axes) == len(image.axes) else image.axes
    return Candidate(image.name, [label.name for label in image.labels(axes)], image.copied)


def _mask_name(mask: PathLike | None, candidates: Sequence[Candidate]) -> NamedMask | None:
    """A band or variable of the input, unless a file has the same name."""
    named = NamedMask.of(mask) if isinstance(mask, str) else None
    if named and any(one.has(named.name) for one in candidates) and not Location.of(str(mask)).exists():
        return named
    return None


def open_inputs(
    path: PathLike | Location | Reference, request: Request
) -> tuple[Source, list[Input], set[int]]:
    """The file, an input for each of its images, and the indices of those to denoise."""
    reference = Reference.to(path)
    source = reference.open()
    candidates = [_candidate(image, request.settings) for image in source.images]
    settings = replace(request.settings, mask_name=_mask_name(request.mask, candidates))
    mask = None if request.mask is None or settings.mask_name else Reference.to(request.mask)
    wanted = range(len(candidates)) if request.series is None else [source.index_of(request.series)]
    choices = dict(zip(wanted, choose([candidates[at] for at in wanted], settings), strict=True))
    inputs = []
    for at, image in enumerate(source.images):
        own = choices.get(at, image.copied or NOT_CHOSEN)
        inputs.append(Input(reference, at, mask, *((settings, own) if isinstance(own, str) else (own, None))))
    chosen = {at for at, input in enumerate(inputs) if not input.copied}
    if not chosen:
        raise refusal(source.name, str(inputs[wanted[0]].copied))
    return source, inputs, chosen
