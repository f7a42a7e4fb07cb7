"""The steps before and after a method, for one band of one piece of an image."""

from typing import Any

import numpy as np

from sparsenb.engine.job import Job, Regions
from sparsenb.engine.missing import equal_to
from sparsenb.engine.plan import BandPlan
from sparsenb.geometry.tiling import Window, shape_of, within
from sparsenb.kernels.devices import CPU, choose
from sparsenb.methods.base import slabs
from sparsenb.noise.local import even_out, repair_hot_pixels
from sparsenb.support.array_types import Floats

_MOST_OF_POWER = 0.8  # of a speckled estimate that returning flux may take, so that it stays positive


class BandSteps:
    """Takes the (planes, Y, X) pixels of `regions.read`, and offers them to a method as `Planes`.

    Planes are prepared as they are asked for, so a deep stack is never held as floats. Call `finish` last.
    """

    def __init__(self, job: Job, plan: BandPlan, regions: Regions, pixels: Any, mask: Any) -> None:
        device = choose(job.device)
        self._job, self._plan, self._regions = job, plan, regions
        self._ops, self._xp, self.stabiliser = device.kernels("ops"), device.arrays, plan.stabiliser(job)
        self._pixels, self._window = device.put(pixels), regions.read
        self._missing = plan.missing.find(self._pixels, None if mask is None else device.put(mask), self._xp)
        self.shape = shape_of(regions.block)
        self.empty = self._missing is not None and bool(self._cut(self._missing, regions.core).all())
        if self._missing is None and not job.settings.hot_pixels:  # the margin for repairs is not needed
            self._pixels, self._window = self._cut(self._pixels, regions.levelled), regions.levelled
        # What `finish` needs of `regions.denoised`. Preparing a plane fills in its level and its repairs.
        self._repaired = self._cut(self._pixels, regions.denoised)
        if job.settings.hot_pixels:
            self._repaired = self._repaired.astype(np.result_type(self._pixels.dtype, np.float32))
        self._level = self._xp.empty(self._repaired.shape, np.float32) if plan.noise.levels else None

    def _cut(self, array: Any, region: Window) -> Any:
        return array[within(region, self._window)]

    def prepare(self, planes: slice) -> Floats:
        """Planes of the block, with unit noise and their holes filled."""
        regions, noise, xp = self._regions, self._plan.noise, self._xp
        pixels, missing = self._pixels[planes], None if self._missing is None else self._missing[planes]
        stable, window = self._stabilise(pixels, missing), self._window
        if (
            self._job.settings.hot_pixels
            and (repaired := repair_hot_pixels(pixels, stable, missing, xp)) is not None
        ):
            stable = self._stabilise(repaired, missing)
            self._keep(repaired, planes, window, self._repaired)
        if noise.levels:
            stable, window = _in_plane(stable, regions.levelled, window), regions.levelled
            stable, level = even_out(stable, noise.levels, noise.autocovariance, xp)
            self._keep(level, planes, window, self._level)
        return _in_plane(stable, regions.block, window)

    __getitem__ = prepare

    def _stabilise(self, pixels: Any, missing: Any) -> Floats:
        stable = self._ops.apply_curve(self.stabiliser.plain(pixels, self._xp), self.stabiliser.forward)
        if missing is not None:
            self._ops.fill_holes(stable, self._xp.ascontiguousarray(~missing), self.stabiliser.typical)
        return stable

    def _keep(self, values: Any, planes: slice, window: Window, target: Any) -> None:
        """Copy what some planes of a window share with `regions.denoised`."""
        offset = planes.start - within(self._regions.denoised, window)[0].start
        start, stop = max(offset, 0), min(offset + len(values), len(target))
        if start < stop:
            target[start:stop] = _in_plane(
                values[start - offset : stop - offset], self._regions.denoised, window
            )

    def finish(self, noise: Floats, out: Any) -> None:
        """Take the method's `noise` from the pixels, in their own units, and write the core to `out`."""
        missing = None if self._missing is None else self._cut(self._missing, self._regions.denoised)
        for planes in slabs(noise.shape, self._job.device):
            holes, level = (None if values is None else values[planes] for values in (missing, self._level))
            removed = self._removed(self._repaired[planes], noise[planes], holes, level)
            self._subtract(self._repaired[planes], removed, holes, out[planes])

    def _subtract(self, pixels: Any, removed: Floats, missing: Any, out: Any) -> None:
        xp, regions = self._xp, (self._regions.core, self._regions.denoised)
        pixels, removed = _in_plane(pixels, *regions), _in_plane(removed, *regions)
        result = out if isinstance(out, xp.ndarray) else xp.empty(out.shape, out.dtype)
        self.stabiliser.subtract(pixels, removed, result, xp)
        for value in self._plan.missing.values:  # a valid pixel must not turn into nodata
            if (collides := equal_to(result, value)).any():
                result[collides] = xp.nextafter(result[collides], pixels[collides].astype(result.dtype))
        if missing is not None:
            xp.copyto(result, pixels, where=_in_plane(missing, *regions))
        if result is not out:
            out[...] = CPU.put(result)

    def _removed(self, pixels: Any, noise: Floats, missing: Any, level: Any) -> Floats:
        """The noise in plain units, changed so that it carries no flux away."""
        xp, ceiling = self._xp, self._plan.ceiling
        if level is not None:
            noise *= level
        plain: Any = None if self.stabiliser.shares is None else self.stabiliser.plain(pixels, xp)
        removed, shares = self.stabiliser.removed(plain, noise, self._ops)
        if level is not None:
            shares = level**2 * (1 if shares is None else shares)
        if missing is not None:
            shares = xp.where(missing, np.float32(0), np.float32(1) if shares is None else shares)
            removed[missing] = 0
        if ceiling is not None:  # a rim of overshoot would outline every saturated area
            removed[(pixels == ceiling) & (removed < 0)] = 0
        most = None if self._plan.noise.looks is None else removed + _MOST_OF_POWER * (plain - removed)
        self._ops.return_flux(
            removed, None if shares is None else xp.ascontiguousarray(shares), self._job.flux_spacing
        )
        return removed if most is None else xp.minimum(removed, most, out=removed)


def _in_plane(values: Any, inner: Window, outer: Window) -> Any:
    """The rows and columns of `inner`, from any planes of `outer`."""
    return values[(slice(None), *within(inner, outer)[1:])]
