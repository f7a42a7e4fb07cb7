"""Takes the offsets or gains of rows and columns out of a band's pixels."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

from sparsenb.geometry.tiling import whole
from sparsenb.kernels.cells import CELL
from sparsenb.kernels.cpu import ops as cpu_ops
from sparsenb.noise.channel import ChannelNoise
from sparsenb.noise.estimate.sample import Sample
from sparsenb.noise.stabiliser import stabiliser_for
from sparsenb.patterns.correction import Margin, Slab
from sparsenb.patterns.lines.measuring import Lines
from sparsenb.patterns.lines.offsets import REACH, column_offsets
from sparsenb.patterns.lines.strips import strips_of
from sparsenb.support.array_types import Array, ArrayModule, Floats, Mask

_FARTHEST = 1e8  # offsets' sigmas from the typical pixel, so that float32 holds the fourth power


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
        valid = xp.ones(result.shape, bool) if slab.missing is None else ~slab.missing
        if self.ceiling is not None:  # saturated pixels show no offset
            valid &= slab.pixels != self.ceiling
        for lines in self.found:
            shifts = self._shifts(slab, valid, lines).astype(result.dtype) * lines.sigma
            if lines.are_gains:
                result *= _at_pixels(xp.exp(-shifts), lines, valid, 1, xp)
            else:
                result -= _at_pixels(shifts, lines, valid, 0, xp)
        return result

    def _shifts(self, slab: Slab, valid: Mask, lines: Lines) -> Floats:
        """For each strip, in sigmas: the offsets, or the logarithms of the gains."""
        xp, along = slab.ops.xp, lines.along
        unit = lines.sigma * (abs(self.typical) or 1) if lines.are_gains else lines.sigma
        stabiliser = stabiliser_for(ChannelNoise((0,), (unit**2,)), self.typical, 1, lines.are_gains)
        values = stabiliser.stabilise(slab.pixels, None, slab.ops)[0].clip(-_FARTHEST, _FARTHEST) * valid
        turned, known = (xp.ascontiguousarray(array.swapaxes(1, along)) for array in (values, valid))
        strips = strips_of(turned, known, xp)
        if lines.are_gains:
            strips = strips.logarithm(lines.sigma, xp)
        top, left = slab.window[along].start, slab.window[3 - along].start
        return column_offsets(strips, top, left, lines.fringes, slab.ops)

    def added_to(self, noise: ChannelNoise) -> ChannelNoise:
        sigmas: dict[str, Any] = {lines.name: lines.sigma for lines in self.found}
        return replace(noise, **sigmas)

    def from_sample(self, sample: Sample) -> Sample:
        """The sample without its offsets, so that they do not count as noise."""
        slab = Slab(sample.pixels, sample.missing, whole(sample.pixels.shape), cpu_ops)
        return replace(sample, pixels=self.corrected(slab))


def _at_pixels(of_strips: Array, lines: Lines, valid: Mask, elsewhere: int, xp: ArrayModule) -> Array:
    values = of_strips.repeat(CELL, 1)[:, : valid.shape[lines.along]].swapaxes(1, lines.along)
    return xp.where(valid, values, elsewhere)
