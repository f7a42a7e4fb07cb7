"""The steps before and after a method, for one band of one piece of an image."""

from typing import Any

import numpy as np

from sparsenb.job import Job, Regions
from sparsenb.kernels.cascade_stage import Floats
from sparsenb.kernels.devices import CPU, choose
from sparsenb.missing import equal_to
from sparsenb.noise.local import even_out, repair_hot_pixels
from sparsenb.plan import BandPlan
from sparsenb.tiling import Window, within

_MOST_OF_POWER = 0.8  # of a speckled estimate that returning flux may take, so that it stays positive


class Band:
    """Takes the (planes, Y, X) pixels of `regions.read`. Call `prepare`, run the method, then `finish`."""

    def __init__(self, job: Job, plan: BandPlan, regions: Regions, pixels: Any, mask: Any) -> None:
        device = choose(job.device)
        self._job, self._plan, self._regions = job, plan, regions
        self._ops, self._xp, self.stabiliser = device.kernels("ops"), device.arrays, plan.stabiliser(job)
        self._pixels, self._window = device.put(pixels), regions.read
        self._missing = plan.missing.find(self._pixels, None if mask is None else device.put(mask), self._xp)
        self._level: Any = None
        self.empty = self._missing is not None and bool(self._cut(self._missing, regions.core).all())

    def _cut(self, array: Any, region: Window) -> Any:
        return None if array is None else array[within(region, self._window)]

    def prepare(self) -> Floats:
        """The block with unit noise and its holes filled."""
        regions, noise, xp = self._regions, self._plan.noise, self._xp
        if self._missing is None and not self._job.hot_pixels:  # the margin for repairs is not needed
            self._pixels, self._window = self._cut(self._pixels, regions.levelled), regions.levelled
        plain, stable = self._stabilise()
        repaired = (
            repair_hot_pixels(self._pixels, stable, self._missing, xp) if self._job.hot_pixels else None
        )
        if repaired is not None:
            self._pixels = repaired
            plain, stable = self._stabilise()
        block = self._cut(stable, regions.block)
        if noise.levels:
            even, level = even_out(
                self._cut(stable, regions.levelled), noise.levels, noise.autocovariance, xp
            )
            block = even[within(regions.block, regions.levelled)]
            self._level = level[within(regions.denoised, regions.levelled)]
        # Copies, so that hundreds of bands do not each keep their halo alive.
        curved = self.stabiliser.shares is not None
        self._plain: Any = self._cut(plain, regions.denoised).copy() if curved else None
        self.stable = self._cut(stable, regions.denoised).copy()
        self._pixels, self._missing = (
            self._cut(array, regions.denoised) for array in (self._pixels, self._missing)
        )
        self._window = regions.denoised
        return xp.ascontiguousarray(block)

    def _stabilise(self) -> tuple[Floats, Floats]:
        plain = self.stabiliser.plain(self._pixels, self._xp)
        stable = self._ops.apply_curve(plain, self.stabiliser.forward)
        if self._missing is not None:
            self._ops.fill_holes(stable, self._xp.ascontiguousarray(~self._missing), self.stabiliser.typical)
        return plain, stable

    def finish(self, noise: Floats, out: Any) -> None:
        """Take the method's `noise` from the pixels, in their own units, and write the core to `out`."""
        xp, core = self._xp, self._regions.core
        pixels, removed = self._cut(self._pixels, core), self._cut(self._removed(noise), core)
        result = out if isinstance(out, xp.ndarray) else xp.empty(out.shape, out.dtype)
        self.stabiliser.subtract(pixels, removed, result, xp)
        for value in self._plan.missing.values:  # a valid pixel must not turn into nodata
            if (collides := equal_to(result, value)).any():
                result[collides] = xp.nextafter(result[collides], pixels[collides].astype(result.dtype))
        if self._missing is not None:
            xp.copyto(result, pixels, where=self._cut(self._missing, core))
        if result is not out:
            out[...] = CPU.put(result)

    def _removed(self, noise: Floats) -> Floats:
        """The noise in plain units, changed so that it carries no flux away."""
        xp, level, missing, ceiling = self._xp, self._level, self._missing, self._plan.ceiling
        if level is not None:
            noise *= level
        removed, shares = self.stabiliser.removed(self._plain, self.stable, noise, self._ops)
        if level is not None:
            shares = level**2 * (1 if shares is None else shares)
        if missing is not None:
            shares = xp.where(missing, np.float32(0), np.float32(1) if shares is None else shares)
            removed[missing] = 0
        if ceiling is not None:  # a rim of overshoot would outline every saturated area
            removed[(self._pixels == ceiling) & (removed < 0)] = 0
        most = None if self._plan.noise.looks is None else removed + _MOST_OF_POWER * (self._plain - removed)
        self._ops.return_flux(
            removed, None if shares is None else xp.ascontiguousarray(shares), self._job.flux_spacing
        )
        return removed if most is None else xp.minimum(removed, most, out=removed)
