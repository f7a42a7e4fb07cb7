"""One band's pixels on the device, with their holes found and their corrections made."""

from collections.abc import Callable, Sequence

from sparsenb.engine.corrections import reach_of
from sparsenb.engine.job import PATCH_REACH, Job
from sparsenb.engine.plan import BandPlan
from sparsenb.geometry import tiling
from sparsenb.geometry.tiling import Window, within
from sparsenb.kernels.devices import choose
from sparsenb.patterns.correction import Correction, Slab
from sparsenb.support.array_types import Array, Mask


class BandPixels:
    """Takes the (planes, Y, X) pixels of `window`, which holds `Job.read_around` whatever is asked for.

    `read`, if given, is a quicker way to any part of the same pixels.
    """

    def __init__(
        self,
        job: Job,
        plan: BandPlan,
        window: Window,
        pixels: Array,
        mask: Mask | None,
        corrections: Sequence[Correction],
        read: Callable[[Window], Array] | None = None,
    ) -> None:
        device = choose(job.device)
        self._ops, self._shape = device.kernels("ops"), job.layout.canonical_shape[-3:]
        self._pixels, self._window, self._read = device.put(pixels), window, read
        self._missing = plan.missing.find(
            self.raw_in(window), None if mask is None else device.put(mask), device.arrays
        )
        self._corrections = corrections
        self._in_fields = any(job.fields.is_cut)
        self.is_corrected = bool(self._corrections)

    def raw_in(self, region: Window) -> Array:
        return self._pixels[within(region, self._window)] if self._read is None else self._read(region)

    def holes_in(self, region: Window) -> Mask | None:
        return None if self._missing is None else self._missing[within(region, self._window)]

    def corrected(self, region: Window) -> Slab:
        """The corrected pixels of a region on the cells' grid, and those that its holes are patched from."""
        # At the rim of a field the slab's edge shows in the result, so holes elsewhere must not move it.
        patching = PATCH_REACH if self._missing is not None or self._in_fields else 0

        def needed_from(step: int) -> Window:
            margin = (0, *(patching + side for side in reach_of(self._corrections[step:])))
            return tiling.grow(region, margin, (1, 1, 1), self._shape)

        needed = needed_from(0)
        slab = self._slab(self.raw_in(needed), needed, needed)
        for done, correction in enumerate(self._corrections, 1):
            pixels = correction.corrected(slab)
            slab = self._slab(slab.pixels if pixels is None else pixels, slab.window, needed_from(done))
        return slab

    def _slab(self, pixels: Array, window: Window, part: Window) -> Slab:
        return Slab(pixels[within(part, window)], self.holes_in(part), part, self._ops)


def some_planes(window: Window, planes: slice) -> Window:
    """`planes` counts from the window's first."""
    chosen = range(window[0].start, window[0].stop)[planes]
    return slice(chosen.start, chosen.stop), *window[1:]
