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
from sparsenb.patterns.lines.strips import Strips, strips_of
from sparsenb.support.array_types import Array, Mask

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
            top, left = slab.window[lines.along].start, slab.window[3 - lines.along].start
            shifts = column_offsets(self._strips(slab, valid, lines), top, left, lines.fringes, slab.ops)
            shifts = shifts.astype(result.dtype) * lines.sigma
            undo, amounts = (xp.divide, xp.exp(shifts)) if lines.are_gains else (xp.subtract, shifts)
            turned, known = (array.swapaxes(1, lines.along) for array in (result, valid))
            for y in range(CELL):
                rows = turned[:, y::CELL]
                xp.copyto(rows, undo(rows, amounts[:, : rows.shape[1]]), where=known[:, y::CELL])
        return result

    def _strips(self, slab: Slab, valid: Mask, lines: Lines) -> Strips:
        """In sigmas, and of the logarithm if the lines are gains."""
        xp = slab.ops.xp
        unit = lines.sigma * (abs(self.typical) or 1) if lines.are_gains else lines.sigma
        stabiliser = stabiliser_for(ChannelNoise((0,), (unit**2,)), self.typical, 1, lines.are_gains)
        values = stabiliser.stabilise(slab.pixels.swapaxes(1, lines.along), None, slab.ops)[0]
        known = xp.ascontiguousarray(valid.swapaxes(1, lines.along))
        xp.clip(values, -_FARTHEST, _FARTHEST, out=values)
        values *= known
        strips = strips_of(values, known, xp)
        return strips.logarithm(lines.sigma, xp) if lines.are_gains else strips

    def added_to(self, noise: ChannelNoise) -> ChannelNoise:
        sigmas: dict[str, Any] = {lines.name: lines.sigma for lines in self.found}
        return replace(noise, **sigmas)

    def from_sample(self, sample: Sample) -> Sample:
        """The sample without its offsets, so that they do not count as noise."""
        slab = Slab(sample.pixels, sample.missing, whole(sample.pixels.shape), cpu_ops)
        return replace(sample, pixels=self.corrected(slab))
