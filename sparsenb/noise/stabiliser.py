"""Maps pixels to a scale on which their noise has unit variance, and back without bias."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsenb.kernels.formulas.pixels import LARGEST, TABLE_CENTRE, table_points
from sparsenb.noise.channel import ChannelNoise, log_gamma_moments
from sparsenb.support.array_types import Floats

_POINTS = table_points()
_DECIBEL = math.log(10) / 10
_SOFTENING = 0.15  # photons added under the root, so that its slope stays finite in the dark
_SPECKLE_OCTAVES_BELOW = 22


@dataclass(frozen=True)
class Stabiliser:
    """Pixels become "plain" float32 values, `(pixel - offset) / unit`, and tables map those to stable ones.

    For Gaussian noise the tables are single factors, and `shares` is None.
    """

    offset: float
    unit: float  # a power of two, so that every dtype that holds the same values gives the same bits
    forward: Floats
    inverse: Floats  # from the mean of stable values to the mean of plain ones
    shares: Floats | None  # each stable value's plain variance: its claim on flux that is handed back
    typical: float  # the stable value of a typical pixel
    sigma: float  # the noise of a typical pixel, in the data's units
    decibels: bool = False

    def plain(self, pixels: Any, xp: Any) -> Floats:
        if self.decibels:
            pixels = xp.exp(_DECIBEL * pixels.astype(np.float64, order="C"))
        values = xp.empty(pixels.shape, self._working_type(pixels))
        xp.subtract(pixels, self.offset, out=values, dtype=values.dtype)
        values *= 1 / self.unit
        return values.astype(np.float32, copy=False)

    def removed(self, plain: Floats, noise: Floats, ops: Any) -> tuple[Floats, Floats | None]:
        """What to take from the plain values, given the noise in the stable ones; and each pixel's share."""
        if self.shares is None:
            noise *= self.inverse[0]
            return noise, None
        estimate = ops.xp.subtract(ops.apply_curve(plain, self.forward), noise, out=noise)
        removed = ops.apply_curve(estimate, self.inverse)
        ops.xp.subtract(plain.clip(-LARGEST, LARGEST), removed, out=removed)
        return removed, ops.apply_curve(estimate, self.shares)

    def subtract(self, pixels: Any, removed: Floats, out: Any, xp: Any) -> None:
        """Write the result. Starting from the pixels keeps all their precision."""
        if self.decibels:
            power = xp.exp(_DECIBEL * pixels.astype(np.float64, order="C"))
            out[...] = pixels + xp.log(xp.maximum(1 - removed * (self.unit / power), 1e-12)) / _DECIBEL
            return
        working = self._working_type(pixels)
        xp.subtract(pixels, xp.multiply(removed, self.unit, dtype=working), out=out, dtype=working)

    def _working_type(self, pixels: Any) -> Any:
        roomy = 1e-30 < self.unit < 1e20
        return np.float32 if roomy and np.can_cast(pixels.dtype, np.float32) else np.float64


@lru_cache(maxsize=512)
def stabiliser_for(noise: ChannelNoise, typical: float, strength: float, keep_zero: bool) -> Stabiliser:
    """The maps for `noise` times `strength`, most precise around the pixel value `typical`."""
    if noise.looks is not None:
        return _for_speckle(noise, noise.looks, typical, strength)
    if noise.kind != "gaussian":
        return _for_curve(noise, typical, strength)
    sigma = strength * noise.variance[0] ** 0.5
    unit, offset = _power_of_two(sigma), 0.0 if keep_zero else typical
    forward, inverse = np.array([[unit / sigma], [sigma / unit]], np.float32)
    return Stabiliser(offset, unit, forward, inverse, None, (typical - offset) / sigma, sigma)


def _power_of_two(value: float) -> float:
    return 2.0 ** math.floor(math.log2(value))


def _for_curve(noise: ChannelNoise, typical: float, strength: float) -> Stabiliser:
    signal, variance = np.array(noise.signal), strength**2 * np.array(noise.variance)
    slopes = np.diff(variance) / np.diff(signal)
    quiet_end = 0 if variance[0] <= variance[-1] else -1
    softening = _SOFTENING * slopes[quiet_end] ** 2
    least = max(softening, 0.02 * variance.min(), 1e-12 * variance.max())
    # The tables are finest at their origin, so put it where the curve bends most: at its quiet end.
    unit, offset = _power_of_two(max(variance.min(), least) ** 0.5), signal[quiet_end]
    if abs(offset) < 2**23 * unit < 1e38:
        offset = np.float32(offset)
    x = float(offset) + unit * _POINTS
    true = strength**2 * noise.variance_at(x) / unit**2
    spread = np.maximum(true + softening / unit**2, least / unit**2)
    sigma = np.sqrt(spread)
    stable = _integral(2 * np.diff(_POINTS) / (sigma[1:] + sigma[:-1]))
    # Two points with the mean, variance and skew of counting noise give the mean of the stable values.
    louder = -sigma if quiet_end else sigma
    skew = (strength**2 * noise.variance_at(x + unit * louder) / unit**2 - true) / (2 * louder)
    reach = np.sqrt(true + skew**2) + 1e-30
    high, low = (np.interp(_POINTS + skew + side * reach, _POINTS, stable) for side in (1, -1))
    mean = np.maximum.accumulate(low + (high - low) * (reach - skew) / (2 * reach))
    inverse, shares = (np.interp(_POINTS, mean, values).astype(np.float32) for values in (_POINTS, spread))
    middle, its_sigma = (float(np.interp(typical, x, values)) for values in (stable, unit * sigma))
    return Stabiliser(float(offset), unit, stable.astype(np.float32), inverse, shares, middle, its_sigma)


def _integral(steps: NDArray[np.float64]) -> NDArray[np.float64]:
    """Sums outwards from the table's centre, which keeps small values exact."""
    below, above = steps[:TABLE_CENTRE][::-1].cumsum(), steps[TABLE_CENTRE:].cumsum()
    return np.concatenate([-below[::-1], [0], above])


def _for_speckle(noise: ChannelNoise, looks: float, typical: float, strength: float) -> Stabiliser:
    decibels, power = noise.scale == "db", 0.5 if noise.scale == "amplitude" else 1.0
    level = math.exp(_DECIBEL * min(typical, 3000)) if decibels else typical
    level = _power_of_two(level) if level > 0 else 1.0
    mean, variance, _ = log_gamma_moments(looks)
    sigma = strength * power * variance**0.5
    log_of_mean = math.lgamma(looks + power) - math.lgamma(looks) - power * math.log(looks)
    bias = min(strength, 1) ** 2 * (log_of_mean - power * mean)
    middle = 2.0**_SPECKLE_OCTAVES_BELOW
    stable = np.log((np.maximum(_POINTS, 0) + 1) / middle) / sigma
    plain = np.maximum(middle * np.exp(np.clip(sigma * _POINTS + bias, -60, 17.5)) - 1, 1e-3)
    forward, inverse, shares = np.array([stable, plain, (plain / middle) ** 2], np.float32)
    its_sigma = strength * float(noise.sigma_at(typical))
    return Stabiliser(0.0, level / middle, forward, inverse, shares, 0.0, its_sigma, decibels)
