"""The tasks. Each step fills a store, one core per call, and can be pickled."""

from dataclasses import dataclass
from typing import Protocol

from sparsenb.engine.plan import Plan
from sparsenb.engine.tile import denoise_tile
from sparsenb.files.inputs import Input
from sparsenb.files.tile_store import TileStore
from sparsenb.files.values import halved, stored_as
from sparsenb.geometry.tiling import Window
from sparsenb.io.pixels import Array, broadcast_window, forget_chunks


class Pass(Protocol):
    @property
    def store(self) -> TileStore: ...

    def __call__(self, core: Window) -> None: ...


@dataclass(frozen=True)
class Copy:
    store: TileStore
    input: Input

    def __call__(self, core: Window) -> None:
        self.store.save(core, self.input.image().pixels.read(core))
        forget_chunks()


@dataclass(frozen=True)
class Halve:
    """The next level of a pyramid."""

    store: TileStore
    larger: TileStore
    axes: str
    nodata: float | None
    copied_bands: Array | None

    def __call__(self, core: Window) -> None:
        window = tuple(
            slice(2 * part.start, min(2 * part.stop, size)) if letter in "YX" else part
            for letter, part, size in zip(self.axes, core, self.larger.shape, strict=True)
        )
        self.save_half_of(window, self.larger.pixels().read(window))

    def save_half_of(self, window: Window, values: Array) -> tuple[Window, Array]:
        """Fill in the core that a window of the larger level shrinks to, and return it with its pixels."""
        core = tuple(
            slice(part.start // 2, (part.stop + 1) // 2) if letter in "YX" else part
            for letter, part in zip(self.axes, window, strict=True)
        )
        self.store.save(core, half := halved(values, self.axes, self.nodata, _part(self.copied_bands, core)))
        return core, half


@dataclass(frozen=True)
class Denoise:
    """`copied_bands` has the image's axes, and is True for each band that passes through.

    `halvings` are the next levels whose tiles match this one's. They are made while it is in memory.
    """

    store: TileStore
    input: Input
    unpacked: TileStore | None
    plan: Plan
    copied_bands: Array | None
    halvings: tuple[Halve, ...]

    def __call__(self, core: Window) -> None:
        image = self.input.to_denoise(self.unpacked)
        values = denoise_tile(self.plan, image.read_masked, core)
        values = stored_as(values, image, self.store.dtype, _part(self.copied_bands, core))
        self.store.save(core, values)
        for halving in self.halvings:
            core, values = halving.save_half_of(core, values)


def _part(flags: Array | None, core: Window) -> Array | None:
    return None if flags is None else flags[broadcast_window(flags.shape, core)]
