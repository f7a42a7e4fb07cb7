"""Makes every pixel of a sensor answer like a typical one."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from sparsenb.geometry.tiling import Window
from sparsenb.kernels.cells import CELL, cell_means
from sparsenb.kernels.cpu import ops as cpu_ops
from sparsenb.noise.channel import ChannelNoise
from sparsenb.noise.estimate.sample import Sample
from sparsenb.noise.pixel_maps import PixelMaps, at_pixels, trusted
from sparsenb.patterns.correction import Margin, Slab
from sparsenb.patterns.neighbours import DISTANCE, places_around
from sparsenb.support.array_types import Array, ArrayModule, Floats, Mask

# The four nearest decide, and the others count where those are bad too.
_NEARNESS = (DISTANCE**-6).astype(np.float32)[:, None]
_FEWEST_PHOTONS = 0.2  # that darkness is taken to have, so that a lone photon is not taken for read noise
_PLAUSIBLE = 4  # sigmas. What a pixel has beyond them is light, and is not scaled


@dataclass(frozen=True)
class SensorCorrection:
    """Without the `noise`, which says how loud the light is, each pixel keeps its read noise."""

    reach: ClassVar[Margin] = CELL, CELL
    maps: PixelMaps
    ceiling: float | None
    noise: ChannelNoise | None = None

    @property
    def name(self) -> str:
        found = {"the sensor's fixed pattern": self.maps.offset, "hot or dead pixels": self.maps.bad}
        return " and ".join(name for name, values in found.items() if values is not None)

    def corrected(self, slab: Slab) -> Array:
        maps, place, xp = self.maps, slab.window[1:], slab.ops.xp
        values = slab.as_floats()
        if maps.offset is not None:
            values -= xp.asarray(maps.offset[place])
        if maps.gain is not None:
            values -= (values - maps.level) * xp.asarray(1 - 1 / maps.gain[place])
        if maps.bad is not None:
            _repair(values, maps.bad[place], slab.missing, xp)
        if maps.read_noise is not None and self.noise is not None:
            values -= self._excess_read_noise(values, slab, self.noise)
        if self.ceiling is not None:  # saturation hides a pixel's offset and gain
            saturated = slab.pixels == self.ceiling
            if maps.bad is not None:
                saturated &= xp.asarray(~maps.bad[place])
            values[saturated] = self.ceiling
        return values

    def _excess_read_noise(self, values: Array, slab: Slab, noise: ChannelNoise) -> Array:
        """What to take away, so that each pixel is as far from its neighbours as its own sigma makes it."""
        maps, place, xp = self.maps, slab.window[1:], slab.ops.xp
        assert maps.read_noise is not None and maps.regional_read_noise is not None
        unit, regional = maps.usual_read_noise, at_pixels(maps.regional_read_noise, place)
        own, usual = (
            xp.asarray(np.square(sigma / unit))
            for sigma in (trusted(maps.read_noise[place], regional), regional)
        )
        light, weights = (values - maps.level) * (1 / unit), (usual / own)[None]
        if slab.missing is not None:
            light[slab.missing], weights = 0, weights * ~slab.missing
        weighted, weights = (each.astype(np.float32, copy=False) for each in (light * weights, weights))
        around = slab.ops.blur(weighted, 2) / slab.ops.blur(weights, 2)
        gain, in_the_dark = max(noise.gain, 0) / unit, float(noise.variance_at(maps.level)) / unit**2
        photons = xp.maximum(gain * around + (in_the_dark - 1), _FEWEST_PHOTONS * gain**2)
        own_sigma = xp.sqrt(photons + own)
        deviation = xp.clip(light - around, -_PLAUSIBLE * own_sigma, _PLAUSIBLE * own_sigma)
        return deviation * (1 - xp.sqrt(photons + usual) / own_sigma) * unit


def regional_variance(maps: PixelMaps, window: Window, sigma: Floats, unit: float, xp: ArrayModule) -> Floats:
    """Each cell's variance over the model's, whose `sigma` on the (planes, Y, X) window is in this `unit`."""
    assert maps.regional_read_noise is not None
    cells = tuple(slice(span.start // CELL, -(-span.stop // CELL)) for span in window[1:])
    own = xp.asarray(np.square(maps.regional_read_noise[cells] / unit))
    modelled = cell_means(sigma * sigma, xp)
    return (xp.maximum(modelled - (maps.usual_read_noise / unit) ** 2, 0) + own) / modelled


def corrected_sample(sample: Sample, maps: PixelMaps, ceiling: float | None) -> Sample:
    correction, (_, height, width) = SensorCorrection(maps, ceiling), sample.pixels.shape
    windows = []
    for at, (top, left) in enumerate(sample.corners.tolist()):
        place = np.s_[0:1, top : top + height, left : left + width]
        missing = None if sample.missing is None else sample.missing[at, None]
        windows.append(correction.corrected(Slab(sample.pixels[at, None], missing, place, cpu_ops)))
    return replace(sample, pixels=np.concatenate(windows))


def _repair(values: Array, bad: Mask, missing: Mask | None, xp: ArrayModule) -> None:
    """Give bad pixels a weighted mean of the good ones around them, if there are any."""
    rows, columns = np.nonzero(bad)
    if not len(rows):
        return
    y, x = places_around(rows, columns, bad.shape)
    weights = xp.asarray(_NEARNESS * ~bad[y, x])[None]
    y, x, rows, columns = map(xp.asarray, (y, x, rows, columns))
    if missing is not None:
        weights = weights * ~missing[:, y, x]
    terms = xp.where(weights > 0, values[:, y, x], 0) * weights
    total, weight = (sum(each.swapaxes(0, 1)) for each in (terms, weights))  # in one order, unlike `sum`
    values[:, rows, columns] = xp.where(weight > 0, total / weight, values[:, rows, columns])
