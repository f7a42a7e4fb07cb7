"""Takes the offsets of rows and columns out of a band's pixels."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from sparsenb.geometry.tiling import whole
from sparsenb.kernels.cells import CELL
from sparsenb.kernels.cpu import ops as cpu_ops
from sparsenb.noise.channel import ChannelNoise
from sparsenb.noise.estimate.sample import Sample
from sparsenb.noise.stabiliser import stabiliser_for
from sparsenb.patterns.correction import Margin, Slab
from sparsenb.patterns.lines.measuring import ALONG, Lines
from sparsenb.patterns.lines.offsets import REACH, column_offsets
from sparsenb.patterns.lines.strips import strips_of
from sparsenb.support.array_types import Array, Mask

_FARTHEST = 1e8  # offsets' sigmas from the typical pixel, so that float32 holds the fourth power


@dataclass(frozen=True)
class LineRemoval:
    """Neither kind of offset disturbs the other's estimate, so both come from the same pixels."""

    reach: ClassVar[Margin] = REACH, REACH
    found: Mapping[str, Lines]  # for "row" and "column"
    typical: float
    ceiling: float | None

    @property
    def name(self) -> str:
        return f"{' and '.join(self.found)} offsets"

    def corrected(self, slab: Slab) -> Array:
        xp, result = slab.ops.xp, slab.as_floats()
        valid = xp.ones(result.shape, bool) if slab.missing is None else ~slab.missing
        if self.ceiling is not None:  # saturated pixels show no offset
            valid &= slab.pixels != self.ceiling
        for kind, lines in self.found.items():
            result -= self._offsets(slab, valid, ALONG[kind], lines, result.dtype)
        return result

    def _offsets(self, slab: Slab, valid: Mask, along: int, lines: Lines, dtype: np.dtype) -> Array:
        """Each pixel's, of the lines that run `along` an axis."""
        xp = slab.ops.xp
        stabiliser = stabiliser_for(ChannelNoise((0,), (lines.sigma**2,)), self.typical, 1, False)
        values = stabiliser.stabilise(slab.pixels, None, slab.ops)[0].clip(-_FARTHEST, _FARTHEST) * valid
        turned = (xp.ascontiguousarray(array.swapaxes(1, along)) for array in (values, valid))
        top, left = slab.window[along].start, slab.window[3 - along].start
        offsets = column_offsets(strips_of(*turned, xp), top, left, lines.fringes, slab.ops)
        offsets = offsets.astype(dtype) * lines.sigma
        return offsets.repeat(CELL, 1)[:, : valid.shape[along]].swapaxes(1, along) * valid

    def added_to(self, noise: ChannelNoise) -> ChannelNoise:
        rows, columns = (self.found[kind].sigma if kind in self.found else 0 for kind in ALONG)
        return replace(noise, row_sigma=rows, column_sigma=columns)

    def from_sample(self, sample: Sample) -> Sample:
        """The sample without its offsets, so that they do not count as noise."""
        slab = Slab(sample.pixels, sample.missing, whole(sample.pixels.shape), cpu_ops)
        return replace(sample, pixels=self.corrected(slab))
