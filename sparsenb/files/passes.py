"""The tasks. A pass writes a store's tiles, one for each call, and can be pickled."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

import numpy as np

from sparsenb.engine.movies.means import RecentMeans
from sparsenb.engine.plan import Plan, ReadWindow
from sparsenb.engine.tile import denoise_tile, window_to_read
from sparsenb.engine.variables import stacked_pixels
from sparsenb.files.inputs import Input
from sparsenb.files.tile_store import TileStore
from sparsenb.files.values import halved, stored_as, window_to_halve
from sparsenb.geometry.tiling import Window, shape_of, split, within
from sparsenb.io.dither import Dither
from sparsenb.io.model import Image
from sparsenb.io.pixels import Array, forget_chunks
from sparsenb.support.array_types import Shape


class Pass(Protocol):
    @property
    def store(self) -> TileStore: ...

    def __call__(self, core: Window) -> None: ...


def _as_marked_in(store: TileStore, image: Image) -> Image:
    wants_one_marker = store.target and store.target.has_one_marker
    return (image.with_one_marker() or image) if wants_one_marker else image


@dataclass(frozen=True)
class Copy:
    store: TileStore
    input: Input

    def __call__(self, core: Window) -> None:
        self.store.save(core, _as_marked_in(self.store, self.input.image()).pixels.read(core))
        forget_chunks()


@dataclass(frozen=True)
class Halve:
    """The next level of a pyramid. A tile is made one `piece` at a time."""

    store: TileStore
    larger: TileStore
    piece: Shape
    axes: str
    nodata: float | None
    copied_bands: Array | None
    dither: Dither

    def __call__(self, core: Window) -> None:
        values, larger = np.empty(shape_of(core), self.store.dtype), self.larger.pixels()
        for piece in split(core, self.piece, (1,) * len(core)):
            window = window_to_halve(piece, self.axes, larger.shape)
            values[within(piece, core)] = self._halved(larger.read(window), piece)
        self.store.save(core, values)

    def _halved(self, values: Array, core: Window) -> Array:
        return halved(values, core, self.axes, self.nodata, self.copied_bands, self.dither)

    def save_half_of(self, window: Window, values: Array) -> tuple[Window, Array]:
        """Write the core that a window of the larger level shrinks to, and return it with its pixels."""
        core = tuple(
            slice(part.start // 2, (part.stop + 1) // 2) if letter in "YX" else part
            for letter, part in zip(self.axes, window, strict=True)
        )
        half = self._halved(values, core)
        self.store.save(core, half)
        return core, half


@dataclass(frozen=True)
class Denoise:
    """`copied_bands` has the image's axes, and is True for each band that passes through.

    `halvings` are the next levels whose tiles match this one's. They are made while it is in memory.
    `result` is the whole image, if that is denoised already.
    """

    store: TileStore
    input: Input
    unpacked: TileStore | None
    plan: Plan
    copied_bands: Array | None
    halvings: tuple[Halve, ...]
    result: Array | None = None
    means: RecentMeans = field(default_factory=RecentMeans, compare=False)

    def __call__(self, core: Window) -> None:
        self.save(core, self._denoised(core) if self.result is None else self.result[core])

    def _denoised(self, core: Window) -> Array:
        read = self.input.to_denoise(self.unpacked).read_masked
        return self.stored(core, *_denoised_and_original(self.plan, read, self.means, core))

    def stored(self, core: Window, result: Array, original: Array) -> Array:
        return stored_as(result, original, core, self.input.image(), self.store.dtype, self.copied_bands)

    def save(self, core: Window, values: Array) -> None:
        values = self._marked(values, core)
        self.store.save(core, values)
        for halving in self.halvings:
            core, values = halving.save_half_of(core, values)

    def _marked(self, values: Array, core: Window) -> Array:
        image = self.input.image().stored_as(values.dtype)
        result = replace(image, pixels=replace(image.pixels, read=lambda _: values))
        return _as_marked_in(self.store, result).pixels.read(core)


@dataclass(frozen=True)
class DenoiseTogether:
    """The variables of a stack, which are its `sources` in order.

    `writes` has the passes to write for, with their places in the stack. The last is its own, so that a tile
    which is finished there is finished in all. One that `follows` writes only for itself.
    """

    plan: Plan
    sources: tuple[tuple[Input, TileStore | None], ...]
    writes: tuple[tuple[int, Denoise], ...]
    follows: bool
    means: RecentMeans = field(default_factory=RecentMeans, compare=False)

    @property
    def store(self) -> TileStore:
        return self.writes[-1][1].store

    def __call__(self, core: Window) -> None:
        images = [input.to_denoise(unpacked) for input, unpacked in self.sources]
        of_all = (slice(0, len(images)), *core)
        results, originals = _denoised_and_original(
            self.plan, partial(read_together, images), self.means, of_all
        )
        for place, own in self.writes:
            result = results[place].astype(own.plan.job.result_dtype, copy=False)
            original = np.ma.getdata(originals)[place].astype(images[place].dtype, copy=False)
            own.save(core, own.stored(core, result, original))


def turn_of(work: Pass, core: Window) -> tuple[int, ...]:
    """What to sort tiles by, so that those of a movie that need the same means follow each other."""
    if not isinstance(work, Denoise | DenoiseTogether) or not (runs := work.plan.job.runs):
        return ()
    starts = [part.start for part in core]
    frame = starts.pop(runs.axis - len(work.plan.job.shape))
    return runs.run_at(frame).start, *starts, frame


def _denoised_and_original(
    plan: Plan, read: ReadWindow, means: RecentMeans, core: Window
) -> tuple[Array, Array]:
    window = window_to_read(plan, core)
    pixels = read(window)
    result = denoise_tile(plan, lambda _: pixels, core, read_means=means.reader(plan, read))
    return result, pixels[within(core, window)]


def read_together(images: Sequence[Image], window: Window) -> Array:
    """A window of their stack, which takes in all of them."""
    return stacked_pixels([image.read_masked(window[1:]) for image in images])
