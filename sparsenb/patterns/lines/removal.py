"""Takes the offsets or gains of rows and columns out of a band's pixels."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from sparsenb.geometry.tiling import whole
from sparsenb.kernels.cells import CELL
from sparsenb.kernels.cpu import ops as cpu_ops
from sparsenb.noise.channel import ChannelNoise
from sparsenb.noise.estimate.sample import Sample
from sparsenb.noise.stabiliser import stabiliser_for
from sparsenb.patterns.correction import Margin, Slab
from sparsenb.patterns.lines.measuring import Lines
from sparsenb.patterns.lines.offsets import REACH, column_offsets
from sparsenb.patterns.lines.strips import Strips, strips_of
from sparsenb.support.array_types import Array, Mask


@dataclass(frozen=True)
class LineRemoval:
    """Rows and columns do not disturb each other's estimate, so both come from the same pixels."""

    reach: ClassVar[Margin] = REACH, REACH
    found: tuple[Lines, ...]
    typical: float
    ceiling: float | None

    @property
    def name(self) -> str:
        return " and ".join(lines.name.replace("_", " ") for lines in self.found)

    def corrected(self, slab: Slab) -> Array:
        xp, result = slab.ops.xp, slab.as_floats()
        unknown = [] if slab.missing is None else [slab.missing]
        if self.ceiling is not None:  # saturated pixels show no offset
            unknown.append(slab.pixels == self.ceiling)
        for lines in self.found:
            top, left = slab.window[lines.along].start, slab.window[3 - lines.along].start
            shifts = column_offsets(self._strips(slab, unknown, lines), top, left, lines.fringes, slab.ops)
            shifts = shifts.astype(result.dtype) * lines.sigma
            undo, amounts = (xp.divide, xp.exp(shifts)) if lines.are_gains else (xp.subtract, shifts)
            amounts = amounts.swapaxes(1, lines.along).repeat(CELL, lines.along)
            undo(result, amounts[whole(result.shape)], out=result)
        for mask in unknown:
            xp.copyto(result, slab.pixels, where=mask)
        return result

    def _strips(self, slab: Slab, unknown: list[Mask], lines: Lines) -> Strips:
        """In sigmas, and of the logarithm if the lines are gains."""
        xp = slab.ops.xp
        unit = lines.sigma * (abs(self.typical) or 1) if lines.are_gains else lines.sigma
        stabiliser = stabiliser_for(ChannelNoise((0,), (unit**2,)), self.typical, 1, lines.are_gains)
        plain = stabiliser.plain(slab.pixels, xp)
        for mask in unknown:
            xp.copyto(plain, np.nan, where=mask)
        strips = strips_of(plain.swapaxes(1, lines.along), stabiliser.unit / stabiliser.sigma, slab.ops)
        return strips.logarithm(lines.sigma, xp) if lines.are_gains else strips

    def added_to(self, noise: ChannelNoise) -> ChannelNoise:
        sigmas: dict[str, Any] = {lines.name: lines.sigma for lines in self.found}
        return replace(noise, **sigmas)

    def from_sample(self, sample: Sample) -> Sample:
        """The sample without its offsets, so that they do not count as noise."""
        slab = Slab(sample.pixels, sample.missing, whole(sample.pixels.shape), cpu_ops)
        return replace(sample, pixels=self.corrected(slab))
