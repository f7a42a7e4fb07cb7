"""Puts pixels on a scale where their noise has unit variance, and the noise found there back on theirs."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import lru_cache
from typing import ClassVar

import numpy as np

from sparsenb.kernels import Kernels
from sparsenb.kernels.formulas.pixels import LARGEST, TABLE_CENTRE, table_points
from sparsenb.kernels.formulas.variance_map import Step
from sparsenb.noise.channel import DECIBEL, ChannelNoise, power_of_decibels
from sparsenb.noise.logarithm import TYPICAL, Speckle, Tables, lift_dark_tail
from sparsenb.support.array_types import Array, ArrayModule, Doubles, Floats, Mask

_POINTS = table_points()
_DARKEST_PHOTONS = 0.2  # with less variance than this, a lone photon would pass for a spot
_LEAST_OF_QUIETEST, _LEAST_OF_LOUDEST = 0.02, 1e-12  # where a curve that falls to zero is held
_MOST_OF_POWER = 0.8  # of a speckled estimate that returning flux may take, so that it stays positive


@dataclass(frozen=True)
class Stabiliser(ABC):
    """Pixels become "plain" float32 values, `(pixel - offset) / unit`, and those become "stable" ones."""

    is_linear: ClassVar[bool] = True  # in the noise. If not, `removed` needs the stable values
    offset: float
    unit: float  # a power of two, so that every dtype that holds the same values gives the same bits
    typical: float  # the plain value of a typical pixel
    sigma: float  # the noise of a typical pixel, in the data's units
    least_variance: float = field(default=0.0, kw_only=True)  # of plain values, however dark

    def plain(self, pixels: Array, xp: ArrayModule) -> Floats:
        values = xp.empty(pixels.shape, self._working_type(pixels))
        xp.subtract(pixels, self.offset, out=values, dtype=values.dtype)
        values *= 1 / self.unit
        return values.astype(np.float32, copy=False)

    @abstractmethod
    def stabilise(self, pixels: Array, missing: Mask | None, ops: Kernels) -> tuple[Floats, Floats | None]:
        """The stable values of (planes, Y, X), with holes patched; and the scale of each, if they differ."""

    def plausible(self, noise: Floats, ops: Kernels) -> Floats:
        """As much of the noise that a method found as this kind of noise can explain."""
        return noise

    @abstractmethod
    def removed(
        self, pixels: Array, stable: Floats | None, noise: Floats, ops: Kernels
    ) -> tuple[Floats, Floats | None]:
        """What to take from the plain values, given the stable noise times its scale, which is overwritten.

        Also each pixel's relative variance, if its scale does not say it.
        """

    def most_removed(self, pixels: Array, removed: Floats, xp: ArrayModule) -> Floats | None:
        """How far returning flux may raise `removed`, if there is a limit."""
        return None

    def subtract(self, pixels: Array, removed: Floats, out: Array, xp: ArrayModule) -> None:
        """Write the result. Starting from the pixels keeps all their precision."""
        working = self._working_type(pixels)
        xp.subtract(pixels, xp.multiply(removed, self.unit, dtype=working), out=out, dtype=working)

    def _working_type(self, pixels: Array) -> type:
        roomy = 1e-30 < self.unit < 1e20
        return np.float32 if roomy and np.can_cast(pixels.dtype, np.float32) else np.float64


@dataclass(frozen=True)
class Linear(Stabiliser):
    """Stable values are linear in the noise, so frames may be averaged before they are stabilised."""

    def stabilise(self, pixels: Array, missing: Mask | None, ops: Kernels) -> tuple[Floats, Floats | None]:
        return self.stable_from(self.patched(pixels, missing, ops), ops)

    def patched(self, pixels: Array, missing: Mask | None, ops: Kernels) -> Floats:
        """The plain values, with holes patched."""
        return _patched(self.plain(pixels, ops.xp), missing, self.typical, ops)

    @abstractmethod
    def stable_from(
        self, plain: Floats, ops: Kernels, expected: Floats | None = None
    ) -> tuple[Floats, Floats | None]:
        """As `stabilise`. `expected` is what is known of the plain values' signal."""


@dataclass(frozen=True)
class Constant(Linear):
    """For noise of one sigma at every signal."""

    def stable_from(self, plain: Floats, ops: Kernels, expected: Floats | None = None) -> tuple[Floats, None]:
        return ops.apply_curve(plain, np.array([self.unit / self.sigma], np.float32)), None

    def removed(
        self, pixels: Array, stable: Floats | None, noise: Floats, ops: Kernels
    ) -> tuple[Floats, None]:
        noise *= np.float32(self.sigma / self.unit)
        return noise, None


@dataclass(frozen=True)
class Tangent(Linear):
    """For noise that follows the signal: z = F(p) + (y - p) / σ(p), with F = ∫ dx/σ and a blurred pilot p.

    F(y) itself would bend the noise, and make pits of its dark tail. This is linear in the noise.
    """

    curve: Floats
    slopes: Floats
    step: Step

    def stable_from(
        self, plain: Floats, ops: Kernels, expected: Floats | None = None
    ) -> tuple[Floats, Floats]:
        return ops.linearise(plain, self.curve, self.slopes, self.step, expected)

    def removed(
        self, pixels: Array, stable: Floats | None, noise: Floats, ops: Kernels
    ) -> tuple[Floats, None]:
        return noise, None


@dataclass(frozen=True)
class Logarithm(Stabiliser):
    """For speckle, whose logarithm has the same noise at every signal.

    A tangent at a blurred pilot would not do: radar's edges are so steep that their dark side turns negative.
    """

    is_linear: ClassVar[bool] = False
    tables: Tables
    floor: float  # as a plain value
    positive: bool
    step: Step

    def stabilise(self, pixels: Array, missing: Mask | None, ops: Kernels) -> tuple[Floats, None]:
        logs = _patched(ops.apply_curve(self.plain(pixels, ops.xp), self.tables.curve), missing, 0, ops)
        return lift_dark_tail(logs, self.tables.lift, self.step, ops), None

    def plausible(self, noise: Floats, ops: Kernels) -> Floats:
        return ops.apply_curve(ops.xp.ascontiguousarray(noise), self.tables.plausible)

    def removed(
        self, pixels: Array, stable: Floats | None, noise: Floats, ops: Kernels
    ) -> tuple[Floats, Floats]:
        estimate = ops.apply_curve(ops.xp.subtract(stable, noise, out=noise), self.tables.inverse)
        relative = (estimate.clip(0, None) + np.float32(self.floor)) * np.float32(1 / TYPICAL)
        return self.plain(pixels, ops.xp).clip(-LARGEST, LARGEST) - estimate, relative * relative

    def most_removed(self, pixels: Array, removed: Floats, xp: ArrayModule) -> Floats | None:
        return removed + _MOST_OF_POWER * (self.plain(pixels, xp) - removed) if self.positive else None


@dataclass(frozen=True)
class Decibels(Logarithm):
    """For speckle in dB. Plain values are power, so that its mean is kept."""

    def plain(self, pixels: Array, xp: ArrayModule) -> Floats:
        return super().plain(power_of_decibels(pixels, xp), xp)

    def subtract(self, pixels: Array, removed: Floats, out: Array, xp: ArrayModule) -> None:
        kept = 1 - removed * (self.unit / power_of_decibels(pixels, xp))
        out[...] = pixels + xp.log(xp.maximum(kept, 1e-12)) / DECIBEL


def _patched(values: Floats, missing: Mask | None, elsewhere: float, ops: Kernels) -> Floats:
    if missing is not None:
        ops.fill_holes(values, ops.xp.ascontiguousarray(~missing), elsewhere)
    return values


@lru_cache(maxsize=512)
def stabiliser_for(noise: ChannelNoise, typical: float, strength: float, keep_zero: bool) -> Stabiliser:
    """The maps for `noise` times `strength`, most precise around the pixel value `typical`."""
    if noise.looks is not None:
        return _for_speckle(noise, noise.looks, typical, strength)
    if noise.kind != "gaussian":
        return _for_curve(noise, typical, strength)
    sigma = strength * noise.variance[0] ** 0.5
    unit, offset = _power_of_two(sigma), 0.0 if keep_zero else typical
    return Constant(offset, unit, (typical - offset) / unit, sigma)


def _power_of_two(value: float) -> float:
    return 2.0 ** math.floor(math.log2(value))


def _for_curve(noise: ChannelNoise, typical: float, strength: float) -> Tangent:
    signal, variance = np.array(noise.signal), np.array(noise.variance)
    quiet_end = 0 if variance[0] <= variance[-1] else -1
    gain = (np.diff(variance) / np.diff(signal))[quiet_end]
    least = max(
        _DARKEST_PHOTONS * gain**2, _LEAST_OF_QUIETEST * variance.min(), _LEAST_OF_LOUDEST * variance.max()
    )
    # The tables are finest at their origin, so put it where the curve bends most: at its quiet end.
    unit, offset = _power_of_two(max(variance.min(), least) ** 0.5), float(signal[quiet_end])
    if abs(offset) < 2**23 * unit < 1e38:
        offset = float(np.float32(offset))
    plain_variance, plain_least = noise.variance_at(offset + unit * _POINTS) / unit**2, least / unit**2
    sigma = strength * np.sqrt(np.sqrt(plain_variance**2 + plain_least**2))  # `hypot` takes far longer
    curve = _integral(2 * np.diff(_POINTS) / (sigma[1:] + sigma[:-1]))
    middle = (typical - offset) / unit
    return Tangent(
        offset,
        unit,
        typical=middle,
        sigma=unit * float(np.interp(middle, _POINTS, sigma)),
        curve=curve.astype(np.float32),
        slopes=(1 / sigma).astype(np.float32),
        step=_step_of(noise),
        least_variance=strength**2 * plain_least,
    )


def _integral(steps: Doubles) -> Doubles:
    """Sums outwards from the table's centre, which keeps small values exact."""
    below, above = steps[:TABLE_CENTRE][::-1].cumsum(), steps[TABLE_CENTRE:].cumsum()
    return np.concatenate([-below[::-1], [0], above])


def _for_speckle(noise: ChannelNoise, looks: float, typical: float, strength: float) -> Logarithm:
    decibels, exponent = noise.scale == "db", 2 if noise.scale == "amplitude" else 1
    floor = noise.floor ** (1 / exponent)
    level = max(float(power_of_decibels(np.array(typical), np)) if decibels else typical, floor)
    unit = _power_of_two(level if level > 0 else 1.0) / TYPICAL
    positive = noise.clipped or noise.scale != "intensity" or not floor
    return (Decibels if decibels else Logarithm)(
        offset=0.0,
        unit=unit,
        typical=TYPICAL,
        sigma=strength * float(noise.sigma_at(typical if decibels else level)),
        tables=Speckle(looks, (floor / unit) ** exponent, exponent, positive).tables(strength),
        floor=floor / unit,
        positive=positive,
        step=_step_of(noise),
    )


def _step_of(noise: ChannelNoise) -> Step:
    rows, columns = noise.replication[:2] or (1, 1)
    return rows, columns
