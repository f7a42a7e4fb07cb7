"""The scale on which speckle is equally strong at every signal, and the way back to mean values."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sparsenb.kernels import Kernels
from sparsenb.kernels.cpu import ops as cpu_ops
from sparsenb.kernels.formulas.pixels import table_points
from sparsenb.kernels.formulas.variance_map import Step
from sparsenb.noise.channel import log_gamma_moments
from sparsenb.support.array_types import Array, Doubles, Floats

TYPICAL = 2.0**22  # the plain value of a typical pixel
_POINTS = table_points()
_KNEE = 0.3  # of the floor. Below it the curve is straight, since the floor varies across a swath
_DARKEST = 0.01  # of the floor: the least result, where it must be positive
_SOFTNESS = 0.8  # sigmas over which a dark pixel comes to be lifted
_GAP = 2  # pixels between the median's taps: speckle hardly correlates so far
_RARE, _IMPOSSIBLE = 1e-7, 1e-11  # odds of speckle between which a bright pixel comes to be kept
_WIDEST_ANGLE = 36  # beyond the tables' range, and still within float32
_PATCH = 64  # pixels a side of the speckle on which the tables are calibrated


def log_power(power: Array, floor: float) -> Array:
    """About log(power + floor), but finite for any power."""
    knee = max(_KNEE * floor, 1e-100)
    return np.arcsinh((power + floor) / knee) + math.log(knee / 2)


def lift_dark_tail(logs: Floats, lift: Floats, step: Step, ops: Kernels) -> Floats:
    """Add the `lift` table's value at each pixel's height above the median around it, in place.

    With few looks the logarithm has a tail so long that its pixels would stay as black dots.
    """
    xp, (down, across) = ops.xp, (_GAP * side for side in step)
    # Reflecting about the edge's own pixels would make both neighbours there the same one.
    padded = xp.pad(logs, [(0, 0), (down, down), (across, across)], "symmetric")
    heights = xp.empty(logs.shape, np.float32)
    ops.find_heights(xp.ascontiguousarray(padded), down, across, heights)
    logs += ops.apply_curve(heights, lift)
    return logs


class Tables(NamedTuple):
    curve: Floats  # from plain values to stable ones
    lift: Floats
    plausible: Floats  # from the noise that a method found to what speckle can have caused
    inverse: Floats  # from the mean of stable values to the mean of plain ones


@dataclass(frozen=True)
class Speckle:
    """In plain values, whose power is `plain ** exponent`."""

    looks: float
    floor: float
    exponent: int
    positive: bool  # whether power below zero was clipped, or cannot occur

    def tables(self, strength: float) -> Tables:
        per_log = 1 / (strength * self._sigma)

        # Where the floor matters, so does the signal to how far the mean's logarithm lies above the mean one.
        flat = self._flat(self._floor * np.geomspace(0.1, 1000, 24), strength)
        mean_logs = self._lifted(flat).mean((1, 2), dtype=float)
        shortfall = self._logs(flat.mean((1, 2))) - mean_logs
        logs = _POINTS / per_log
        inverse = self._plain(logs + np.interp(logs, mean_logs, shortfall))
        curve, lift = per_log * self._logs(_POINTS), per_log * min(strength, 1) * self._lift(logs)
        plausible = self._plausible(logs / max(strength, 1), shortfall[-1]) * per_log * max(strength, 1)
        return Tables(*(table.astype(np.float32) for table in (curve, lift, plausible, inverse)))

    @cached_property
    def _sigma(self) -> float:
        return log_gamma_moments(self.looks)[1] ** 0.5

    @property
    def _floor(self) -> float:
        """A plain value of 1 is as good as none."""
        return max(self.floor, 1)

    @cached_property
    def _origin(self) -> float:
        return float(log_power(np.array(TYPICAL**self.exponent), self._floor))

    def _logs(self, plain: Doubles) -> Doubles:
        power = np.maximum(plain, 0) ** self.exponent if self.positive else plain
        return log_power(power, self._floor) - self._origin

    def _plain(self, logs: Doubles) -> Doubles:
        """The inverse of `_logs`."""
        knee = _KNEE * self._floor
        angles = (logs + self._origin - math.log(knee / 2)).clip(
            -_WIDEST_ANGLE, _WIDEST_ANGLE * self.exponent
        )
        power = knee * np.sinh(angles) - self._floor
        return np.maximum(power, _DARKEST * self._floor) ** (1 / self.exponent) if self.positive else power

    def _lift(self, height: Doubles) -> Doubles:
        """Only with few looks is a dark pixel sure to be speckle, so the limit falls away as they grow."""
        width, depth = _SOFTNESS * self._sigma, (1 + self.looks / 2) * self._sigma
        return width * np.logaddexp(0, -(height + depth) / width)

    def _plausible(self, noise: Doubles, shortfall: float) -> Doubles:
        """The logarithm's bright tail is short, so a ship is certain long before a method says so."""
        from scipy.special import gammainccinv

        rare, impossible = np.log(gammainccinv(self.looks, [_RARE, _IMPOSSIBLE]) / self.looks) + shortfall
        return np.minimum(noise, np.interp(noise, [rare, impossible], [rare, shortfall]))

    def _lifted(self, plain: Doubles) -> Floats:
        lift = self._lift(_POINTS).astype(np.float32)
        return lift_dark_tail(self._logs(plain).astype(np.float32), lift, (1, 1), cpu_ops)

    def _flat(self, totals: Doubles, strength: float) -> Doubles:
        """A plane of plain values for each mean power before the floor was taken away."""
        speckle = self._patch ** min(strength, 1)
        power = totals[:, None, None] * (speckle / speckle.mean()) - self._floor
        return np.maximum(power, 0) ** (1 / self.exponent) if self.positive else power

    @property
    def _patch(self) -> Doubles:
        """Speckle's quantiles, shuffled."""
        from scipy.special import gammaincinv  # slow to import, and only speckle needs it

        ranks = np.random.default_rng(0).permutation(_PATCH**2).reshape(_PATCH, _PATCH)
        return gammaincinv(self.looks, (ranks + 0.5) / _PATCH**2)
