"""The denoised and the removed pixels of a layer, as levels that are computed when they are looked at."""

import itertools
import math
import threading
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from napari.layers import Image as Layer

from sparsenb.engine.job import Job
from sparsenb.engine.notes import notes_on
from sparsenb.engine.plan import Plan
from sparsenb.errors import InputError
from sparsenb.files.preview import Preview
from sparsenb.geometry.tiling import Window
from sparsenb.io.model import Image
from sparsenb.io.pixels import Array, Pixels
from sparsenb.napari.origin import pixels_of
from sparsenb.napari.subject import Options, Subject, levels_of
from sparsenb.napari.tiles import WHOLE_SIDE, Tiles, halvings, longest_side, plane_tile, pyramid
from sparsenb.support import allocation
from sparsenb.support.array_types import Shape

# Levels up to this one are means of the denoised pixels. Denoising keeps local sums, so it would hardly
# change the smaller ones, which are the input's.
LAST_DENOISED_LEVEL = 2
_TILE_SIDES = (1024, 512, 256)
_MOST_TILE_PIXELS = 2**25
_PLANES = {"Z": 8, "T": 32}  # so that most of the work does not go to their neighbours, or to a movie's mean


@dataclass(frozen=True)
class Result:
    """`subject` is that of one layer, and `plan` that of its whole image."""

    subject: Subject
    plan: Plan
    denoised: list[Tiles]
    removed: list[Tiles]

    @classmethod
    def all_for(cls, layer: Layer, others: list[Layer], options: Options) -> list[Self]:
        """For a layer and its image's other channels. This measures the noise, and denoises nothing yet."""
        subject = Subject.of(layer)
        preview = subject.preview(options)
        denoised = _denoised(preview)
        return [cls._of(channel, preview.plan, denoised) for channel in subject.with_channels(others)]

    @classmethod
    def _of(cls, subject: Subject, plan: Plan, whole: Pixels) -> Self:
        axes = subject.origin.letters(plan.job.axes)
        if not {"Y", "X"} <= set(axes):
            raise InputError("the channels, each of which is a layer, cannot be Y or X")
        pixels, levels = subject.origin.picked(whole), levels_of(subject.layer)
        # napari takes colours that are not bytes to run from 0 to 1.
        is_photograph = subject.layer.rgb and subject.layer.dtype == np.uint8
        denoised = Tiles(_as_bytes(pixels) if is_photograph else pixels, _kept_bytes())
        image = Image("", denoised.pixels, axes, rgb=subject.layer.rgb, nodata=plan.job.settings.nodata)
        inputs = [_as_type(pixels_of(level), image.dtype) for level in levels]

        def read_removed(window: Window) -> Array:
            with np.errstate(invalid="ignore"):
                return np.subtract(inputs[0].read(window), denoised.pixels.read(window), dtype=whole.dtype)

        tile = plane_tile(image, *(denoised.pixels.chunks[axes.index(letter)] for letter in "YX"))
        removed = Tiles(replace(pixels, read=read_removed, chunks=tile))
        if len(inputs) == 1 and longest_side(image.shape, axes) <= WHOLE_SIDE:
            return cls(subject, plan, [denoised], [removed])
        near, near_removed = (
            [full, *itertools.islice(halvings(image, full, down_to=1), LAST_DENOISED_LEVEL)]
            for full in (denoised, removed)
        )
        side = longest_side(near[-1].pixels.shape, axes)
        far = [
            level for level in pyramid(image, inputs) if longest_side(level.pixels.shape, axes) < 0.75 * side
        ]
        nothing = [Tiles(_zeros_like(replace(level.pixels, dtype=whole.dtype))) for level in far]
        return cls(subject, plan, near + far, near_removed + nothing)

    @cached_property
    def in_words(self) -> str:
        return "\n".join([f"Noise: {self.plan.noise}", *notes_on(self.plan, fill_rules=False)])

    def sigma(self) -> float:
        """The noise at the image's usual brightness, or in the layer's channel."""
        bands, channel = self.plan.bands, self.subject.origin.channel
        if channel and self.plan.job.axes[channel[0]] == "C":
            count = len(bands) // self.plan.job.shape[channel[0]]
            bands = bands[channel[1] * count :][:count]
        return max(float(band.noise.sigma_at(band.typical)) for band in bands)


def _denoised(preview: Preview) -> Pixels:
    plan, job = preview.plan, preview.job
    one_at_a_time = threading.Lock()  # each tile has all threads, and much memory

    def read(core: Window) -> Array:
        with one_at_a_time:
            return preview.compare(plan, core).denoised

    return Pixels(job.shape, job.result_dtype, _tile(job), read)


def _kept_bytes() -> int:
    return min(allocation.memory_limit() // 16, 2**30)


def _tile(job: Job) -> Shape:
    """All bands, and several planes of a stack if a view of so many can be kept."""
    *_, bands, _, height, width = job.layout.canonical_shape
    view_bytes = bands * min(height * width, WHOLE_SIDE**2) * job.result_dtype.itemsize
    together = next((count for letter, count in _PLANES.items() if job.layout.planes_are(letter)), 1)
    planes = min(together, 2 ** int(math.log2(max(_kept_bytes() / view_bytes, 1))))
    tiles = [
        tuple(map(min, job.layout.from_canonical((bands, planes, side, side), 1), job.shape))
        for side in _TILE_SIDES
    ]
    return next((tile for tile in tiles if math.prod(tile) <= _MOST_TILE_PIXELS), tiles[-1])


def _as_type(pixels: Pixels, dtype: np.dtype) -> Pixels:
    return replace(pixels, dtype=dtype, read=lambda window: pixels.read(window).astype(dtype))


def _as_bytes(pixels: Pixels) -> Pixels:
    rounded = replace(pixels, read=lambda window: np.rint(pixels.read(window)).clip(0, 255))
    return _as_type(rounded, np.dtype(np.uint8))


def _zeros_like(pixels: Pixels) -> Pixels:
    return replace(pixels, read=np.broadcast_to(np.zeros((), pixels.dtype), pixels.shape).__getitem__)
