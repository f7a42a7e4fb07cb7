"""The faults that a cube's sample has shown, and the squares in which they are then looked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import NamedTuple

from sparsenb.engine.spectral.faults.line_errors import LineErrors
from sparsenb.engine.spectral.faults.prediction import Predictor
from sparsenb.geometry.tiling import Window, round_up, whole
from sparsenb.kernels.cells import CELL
from sparsenb.support.array_types import Floats, Mask

FEWEST_BANDS = 10
SQUARE = 128  # the longest side of the parts of a plane that are each examined alone
FAULT_REACH = SQUARE - CELL  # from a window on the cells' grid to the edges of the squares that it touches
AXES = {1: "column", 2: "row"}


def squares_of(shape: Sequence[int], window: Window | None = None) -> list[Window]:
    """Parts of a (Y, X) plane that start on cells' corners, and are about equal so that none is thin.

    With a window, only those that it touches.
    """
    spans = []
    for side, part in zip(shape, window or whole(shape), strict=True):
        count = -(-side // SQUARE)
        edges = [min(round_up(side * index // count, CELL), side) for index in range(count + 1)]
        spans.append([slice(a, b) for a, b in pairwise(edges) if a < part.stop and b > part.start])
    return list(product(*spans))


class Lines(NamedTuple):
    """What is wrong with the lines along one axis."""

    offsets: LineErrors
    gains: LineErrors
    dead: Mask  # (bands,): those in which the sample has dead ones

    @property
    def has_stripes(self) -> Mask:
        return (self.offsets.variances > 0) | (self.gains.variances > 0)


@dataclass(frozen=True)
class BandFaults:
    """Its arrays have a value for each of `bands`."""

    bands: tuple[int, ...]  # the `S` indices that are compared
    predictor: Predictor
    sigmas: Floats  # of the misfit, in standard values
    contrasts: Floats  # of the prediction, likewise
    lines: dict[int, Lines]
    impulses: Mask

    def kinds_in(self, band: int) -> tuple[str, ...]:
        """What the sample has shown in an `S` index, in words."""
        if band not in self.bands:
            return ()
        at, kinds = self.bands.index(band), []
        for along, lines in self.lines.items():
            kinds += [f"striped {AXES[along]}s"] * bool(lines.has_stripes[at])
            kinds += [f"dead {AXES[along]}s"] * bool(lines.dead[at])
        return (*kinds, "impulses") if self.impulses[at] else tuple(kinds)

    def has_dead(self, along: int) -> bool:
        """In any band. The detector may then have more stuck lines than the sample shows, in all of them."""
        return bool(self.lines[along].dead.any())

    def may_change(self, band: int) -> bool:
        return bool(self.kinds_in(band)) or (band in self.bands and any(map(self.has_dead, AXES)))
