"""The steps before and after a method, for one band of one piece of an image."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from sparsenb.engine.band_pixels import BandPixels, some_planes
from sparsenb.engine.job import Job, Regions
from sparsenb.engine.kept import KeptPlanes, numbers_in
from sparsenb.engine.movies.still import Still
from sparsenb.engine.plan import BandPlan
from sparsenb.geometry import tiling
from sparsenb.geometry.tiling import Window, shape_of, within
from sparsenb.kernels.devices import choose
from sparsenb.methods.base import slabs
from sparsenb.noise.pixel_maps import MAPPED_LEVELS
from sparsenb.patterns.correction import corrected_dtype
from sparsenb.patterns.sensor import regional_variance
from sparsenb.support.array_types import Array, Floats

_AS_GOOD_AS_NODATA = 1e-6  # relative. GDAL masks floats that are half as near


class BandSteps:
    """Takes the (planes, Y, X) pixels of `regions.read`, and offers them to a method as `Planes`.

    Planes are prepared as they are asked for, so a deep stack is never held as floats. Call `finish` last.
    """

    def __init__(
        self,
        job: Job,
        plan: BandPlan,
        regions: Regions,
        pixels: BandPixels,
        in_cube: bool,
        still: Still | None,
    ) -> None:
        device = choose(job.device)
        self._job, self._plan, self._regions = job, plan, regions
        self._ops, self._xp = device.kernels("ops"), device.arrays
        self.stabiliser = plan.stabiliser(job)
        self._local_check, self._in_cube = plan.local_check(job), in_cube
        self._still = still
        self.shape = shape_of(regions.block)

        self._pixels = pixels
        self.holes_in = self._pixels.holes_in
        self.empty = (holes := self.holes_in(regions.core)) is not None and bool(holes.all())

        # What `finish` needs.
        self._corrected = KeptPlanes(regions.denoised, self._xp)
        self._scale = KeptPlanes(regions.denoised, self._xp)  # of the planes where it is not 1
        self._stable = KeptPlanes(regions.denoised, self._xp)  # of a logarithm

    def prepare(self, planes: slice) -> Floats:
        """Planes of the block, with unit noise and their holes patched, and without a movie's still part."""
        xp, mapped = self._xp, some_planes(self._regions.mapped, planes)
        slab = self._pixels.corrected(mapped)
        if self._still is None:
            stable, scale = self.stabiliser.stabilise(slab.pixels, slab.missing, self._ops)
        else:
            stable, scale = self._still.stabilise(slab)
        if self._pixels.is_corrected:
            self._corrected.keep(
                slab.pixels.astype(corrected_dtype(slab.pixels.dtype), copy=False), slab.window
            )
        if not self.stabiliser.is_linear:
            self._stable.keep(stable, slab.window)
        stable = xp.ascontiguousarray(_in_plane(stable, mapped, slab.window))
        scale = None if scale is None else _in_plane(scale, mapped, slab.window)
        unevened, level = stable, None
        if self._local_check is not None:
            holes, known = self.holes_in(mapped), self._calibrated_variance(scale, mapped)
            evened, level = self._local_check.even_out(stable, scale, holes, self._ops, known)
            if not self._in_cube:
                stable = evened
            elif level is not None:  # evened bands are no longer mixtures of a few spectra: only remove less
                level = (2 * level).clip(0, 1)
            if level is not None:
                scale = level if scale is None else xp.multiply(scale, level, out=scale)
        if self._still is not None:
            stable = self._still.taken_from(stable, unevened, level, mapped)
        if scale is not None:
            self._scale.keep(scale, mapped)
        return _in_plane(stable, self._regions.block, mapped)

    __getitem__ = prepare

    def _calibrated_variance(self, scale: Floats | None, window: Window) -> Floats | None:
        """Each cell's over the model's, if the camera's read noise differs from region to region."""
        maps, stabiliser = self._plan.maps, self.stabiliser
        if maps is None or not maps.is_uneven or self._plan.noise.levels != MAPPED_LEVELS:
            return None
        if scale is None:
            scale = self._xp.full(shape_of(window), stabiliser.sigma / stabiliser.unit, np.float32)
        return regional_variance(maps, window, scale, stabiliser.unit / self._job.settings.strength, self._xp)

    def finish(self, noise: Iterable[Floats], out: Array) -> None:
        """Take the method's noise from the pixels, and write the core to `out`.

        The noise comes in consecutive parts of `regions.estimated`.
        """
        parts = self._in_slabs(noise)
        for window, found in parts if self._still is None else self._still.corrected(parts):
            denoised = tiling.shared(window, self._regions.denoised)
            if numbers_in(denoised):
                self._finish_slab(denoised, self._xp.ascontiguousarray(found[within(denoised, window)]), out)

    def _finish_slab(self, denoised: Window, noise: Floats, out: Array) -> None:
        if self._pixels.is_corrected:
            pixels = self._corrected.take(numbers_in(denoised))
        else:
            pixels = self._pixels.raw_in(denoised)
        removed, core = self._removed(denoised, pixels, noise), (denoised[0], *self._regions.core[1:])
        pixels, removed = (_in_plane(values, core, denoised) for values in (pixels, removed))
        self._subtract(core, pixels, removed, out[within(core, self._regions.core)])

    def _in_slabs(self, parts: Iterable[Floats]) -> Iterator[tuple[Window, Floats]]:
        first, box = self._regions.estimated[0].start, self._regions.estimated[1:]
        for part in parts:
            for planes in slabs(part.shape, self._job.device):
                yield (slice(first + planes.start, first + planes.stop), *box), part[planes]
            first += len(part)

    def _removed(self, window: Window, pixels: Array, noise: Floats) -> Floats:
        """The noise in plain units, changed so that it carries no flux away."""
        xp, missing, numbers = self._xp, self.holes_in(window), numbers_in(window)
        scale = self._scale.take(numbers, 1) if self._scale.has_any(numbers) else None
        stable = None if self.stabiliser.is_linear else self._stable.take(numbers)
        noise = self.stabiliser.plausible(noise, self._ops)
        if scale is not None:
            noise *= scale
        removed, variance = self.stabiliser.removed(pixels, stable, noise, self._ops)
        if self._still is not None:
            removed += self._still.noise(window)
        if scale is not None:
            scale *= scale
            variance = scale if variance is None else variance * scale
        if missing is not None:
            variance = xp.where(missing, np.float32(0), np.float32(1) if variance is None else variance)
            removed[missing] = 0
        if self._plan.ceiling is not None:  # a rim of overshoot would outline every saturated area
            removed[(pixels == self._plan.ceiling) & (removed < 0)] = 0
        most = self.stabiliser.most_removed(pixels, removed, xp)
        self._ops.return_flux(
            removed, None if variance is None else xp.ascontiguousarray(variance), self._job.flux_spacing
        )
        return removed if most is None else xp.minimum(removed, most, out=removed)

    def _subtract(self, core: Window, pixels: Array, removed: Floats, out: Array) -> None:
        xp = self._xp
        self.stabiliser.subtract(pixels, removed, out, xp)
        raw, missing = self._pixels.raw_in(core), self.holes_in(core)
        for nodata in filter(math.isfinite, self._plan.missing.values):  # no valid pixel may turn into it
            xp.copyto(out, raw, where=abs(out - nodata) <= _AS_GOOD_AS_NODATA * abs(nodata))
        if missing is not None:
            xp.copyto(out, raw, where=missing)


def _in_plane(values: Array, inner: Window, outer: Window) -> Array:
    """The rows and columns of `inner`, from any planes of `outer`."""
    return values[(slice(None), *within(inner, outer)[1:])]
