"""Wide stacks are denoised in fixed square fields, each with a rim of its surroundings and no more.

A stack's full halo, times the planes around, would leave a task little room for its own pixels. What lies
beyond the rim changes the result by far less than the noise that is left, so no seam shows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from sparsenb.geometry import tiling
from sparsenb.geometry.tiling import Window

FIELD, RIM = 512, 96
_WIDEST_UNCUT, _WIDEST_UNCUT_IF_LIGHT = 768, 1280


@dataclass(frozen=True)
class Fields:
    shape: tuple[int, ...]
    is_cut: tuple[bool, ...]  # for each axis

    @classmethod
    def of(cls, shape: Sequence[int], axes: str, *, is_light: bool = False) -> Self:
        """`axes` names those that may be cut as Y and X. A light stack takes little memory for its width."""
        widest = _WIDEST_UNCUT_IF_LIGHT if is_light else _WIDEST_UNCUT
        is_cut = (letter in "YX" and side > widest for letter, side in zip(axes, shape, strict=True))
        return cls(tuple(shape), tuple(is_cut))

    @property
    def sides(self) -> tuple[int, ...]:
        return tuple(FIELD if cut else side for cut, side in zip(self.is_cut, self.shape, strict=True))

    def split(self, window: Window) -> list[Window]:
        """The window's part in each field."""
        fields = tiling.grow(window, [0] * len(window), self.sides, self.shape)
        return [tiling.shared(window, field) for field in tiling.split(fields, self.sides, self.sides)]

    def around(self, core: Window, beyond: Sequence[int] | None = None) -> Window:
        """The fields of `core` with their rim, and so many pixels `beyond` it on each axis."""
        margins = [RIM + more for more in beyond or [0] * len(core)]
        return tiling.grow(core, margins, self.sides, self.shape)

    def extent(self, tile: Sequence[int], beyond: Sequence[int] | None = None) -> tuple[int, ...]:
        """The most that `around` gives for any of the tiles of this shape that cover the image."""

        def along(side: int, field: int, more: int, most: int) -> int:
            straddles = side % field and field % side
            return tiling.with_halo(tiling.round_up(side, field) + field * bool(straddles), RIM + more, most)

        return tuple(map(along, tile, self.sides, beyond or [0] * len(tile), self.shape))
