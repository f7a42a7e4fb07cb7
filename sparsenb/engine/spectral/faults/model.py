"""The faults that a cube's sample has shown, and how they are found in any square of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from sparsenb.engine.spectral.faults import outliers
from sparsenb.engine.spectral.faults.line_errors import LineErrors
from sparsenb.engine.spectral.faults.prediction import Predictor
from sparsenb.geometry.tiling import Window, round_up, whole
from sparsenb.kernels import Kernels
from sparsenb.kernels.cells import CELL
from sparsenb.support.array_types import Array, ArrayModule, Floats, Mask

FEWEST_BANDS = 10
SQUARE = 128  # the longest side of the parts of a plane that are each examined alone
FAULT_REACH = SQUARE - CELL  # from a window on the cells' grid to the edges of the squares that it touches
AXES = {1: "column", 2: "row"}
_PASSES = 4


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


class Findings(NamedTuple):
    """What is wrong in one square, in standard values."""

    predicted: Floats
    misfit: Floats  # in sigmas, and without the lines' errors
    dead: dict[int, Mask]  # along each axis, as (bands, 1, X) and (bands, Y, 1)
    impulses: Mask
    errors: dict[int, tuple[Floats, Floats]]  # the same for the lines: each adds a + b·scene

    @property
    def replaced(self) -> Mask:
        return self.impulses | self.dead[1] | self.dead[2]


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

    def may_change(self, band: int) -> bool:
        """A detector with stuck lines has more of them than the sample shows, in any band."""
        has_dead = any(lines.dead.any() for lines in self.lines.values())
        return band in self.bands and (has_dead or bool(self.kinds_in(band)))

    def examine(self, values: Floats, missing: Mask, ops: Kernels) -> Findings:
        """Of one square's standard values. Each pass predicts without the faults that the last one found."""
        xp, sigmas = ops.xp, ops.xp.asarray(self.sigmas)[:, None, None]
        stuck = {
            along: stuck_in(values, missing, along, lines.dead.any(), xp)
            for along, lines in self.lines.items()
        }
        dead, impulses = stuck, xp.zeros(values.shape, bool)
        for passes_left in reversed(range(_PASSES)):
            gaps = missing | impulses | dead[1] | dead[2]
            predicted = self.predictor.predict(values, gaps, ops)
            misfit = (values - predicted) / sigmas
            misfit[missing] = 0
            line_sizes = {
                along: self._line_sizes(misfit, missing, along, xp)
                for along in AXES
                if self.lines[along].dead.any()
            }
            errors = dict(self._take_line_errors(misfit, predicted, ~gaps, xp))
            sizes = abs(misfit)
            more_dead = dead | {
                along: stuck[along]
                | _unfolded(
                    outliers.likely_faults(
                        each,
                        xp.asarray(self.lines[along].dead),
                        _folded(dead[along]),
                        outliers.LINES_AROUND,
                        xp,
                    ),
                    along,
                )
                for along, each in line_sizes.items()
            }
            more = impulses
            if self.impulses.any():
                on_lines = dead[1] | dead[2]
                more = outliers.likely_faults(
                    sizes, xp.asarray(self.impulses), impulses | on_lines, outliers.PIXELS_AROUND, xp
                )
            is_settled = xp.array_equal(missing | more | more_dead[1] | more_dead[2], gaps)
            if is_settled or not passes_left:
                break
            dead, impulses = more_dead, more
        for along, each in line_sizes.items():
            dead = dead | {
                along: stuck[along] | _unfolded(outliers.confirmed(each, _folded(dead[along]), xp), along)
            }
        impulses = outliers.confirmed(sizes, impulses, xp) & ~(dead[1] | dead[2])
        return Findings(predicted, misfit, dead, impulses, errors)

    def _line_sizes(self, misfit: Floats, missing: Mask, along: int, xp: ArrayModule) -> Floats:
        """(bands, 1, lines): the size that half of a line's misfits reach, over what stripes explain."""
        offsets, gains, _ = self.lines[along]
        spread = xp.asarray(np.sqrt(1 + offsets.variances + gains.variances))[:, None]
        length = misfit.shape[along]
        sizes = xp.sort(xp.ascontiguousarray(abs(misfit).swapaxes(along, 2)), 2)
        middle = length - 1 - (~missing).sum(along) // 2
        sizes = xp.take_along_axis(sizes, middle[..., None], 2)[..., 0] / spread
        return (sizes * ((~missing).sum(along) >= outliers.SHORTEST_LINE))[:, None]

    def _take_line_errors(
        self, misfit: Floats, predicted: Floats, counted: Mask, xp: ArrayModule
    ) -> Iterator[tuple[int, tuple[Floats, Floats]]]:
        """Subtract them from `misfit`, and give them for each axis that has any."""
        sigmas, contrasts = (xp.asarray(each)[:, None, None] for each in (self.sigmas, self.contrasts))
        for along, (offsets, gains, _) in self.lines.items():
            if not self.lines[along].has_stripes.any():
                continue
            offset = xp.expand_dims(offsets.of_lines(misfit, counted.astype(np.float32), along, xp), along)
            misfit -= offset
            own_offset, own_gain = offsets.own_part(offset, xp), xp.zeros_like(offset)
            if gains.variances.any():
                level, scene = scene_along(predicted / contrasts, counted, along)
                gain = xp.expand_dims(gains.of_lines(misfit, scene * counted, along, xp), along)
                misfit -= gain * scene
                own_gain = gains.own_part(gain, xp)
                own_offset -= own_gain * level
            yield along, (own_offset * sigmas, own_gain * sigmas / contrasts)


def scene_along(predicted: Floats, counted: Mask, along: int) -> tuple[Floats, Floats]:
    """Each line's mean, and the rest."""
    count = counted.sum(along, np.float32, keepdims=True).clip(1, None)
    level = (predicted * counted).sum(along, keepdims=True) / count
    return level, predicted - level


def stuck_in(values: Array, missing: Mask, along: int, is_possible: bool, xp: ArrayModule) -> Mask:
    if not is_possible or values.shape[along] < outliers.SHORTEST_LINE:
        return xp.expand_dims(xp.zeros((len(values), values.shape[3 - along]), bool), along)
    return xp.expand_dims(outliers.stuck_lines(outliers.repeats_in(values, missing, along), xp), along)


def _folded(lines: Mask) -> Mask:
    return lines.reshape(len(lines), 1, -1)


def _unfolded(lines: Mask, along: int) -> Mask:
    return lines.swapaxes(along, 1)
