"""Every place checks the noise model against its own pixels.

Noise cannot be louder than the finest detail that is there, so a quieter place lowers the model. A louder one
may raise it where the model allows that, as far as its detail has the colour of noise and not of texture.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from sparsenb.kernels import Kernels
from sparsenb.kernels.cells import CELL, cell_means
from sparsenb.kernels.cpu import ops as cpu_ops
from sparsenb.kernels.formulas.local_check import LEAN_LOUD, Limits
from sparsenb.kernels.formulas.variance_map import Step
from sparsenb.noise.channel import ChannelNoise, autocovariance_of
from sparsenb.noise.stabiliser import stabiliser_for
from sparsenb.support.array_types import Doubles, Floats, Mask

# Cells: 2 for the median, 1 for its neighbours, and 1 for the filters and the pilot.
LOCAL_REACH = 4 * CELL

# In noise alone, a median over 5×5 cells scatters by 12%.
SURELY_LOWER, SURELY_HIGHER = 0.5, 1.5  # four times that, either way
_NOISE_COLOUR, _TEXTURE_COLOUR = 1.4, 1.9  # coarser over finest detail: at most in noise, at least in scenes
_SMOOTH = 0.45  # the correlation from which noise has too little of the very finest detail to be judged by it
_MEASURED_MARGIN = 0.5  # sigmas


@dataclass(frozen=True)
class LocalCheck:
    """Variances are relative to the model's."""

    limits: Limits
    least_variance: float  # the stabiliser's, which stays whatever a place shows
    finest: Step
    energies: dict[Step, float]  # of the model's `fine_detail`, at the finest step and at two coarser ones

    def even_out(
        self, stable: Floats, sigma: Floats | None, missing: Mask | None, ops: Kernels, known: Floats | None
    ) -> tuple[Floats, Floats | None]:
        """`stable` with its detail divided by the local level, and that level; None if it is 1 everywhere.

        The arrays start on a cell's corner. Each cell's variance is measured, unless it is `known`.
        """
        xp = ops.xp
        if min(stable.shape[1:]) < CELL:
            return stable, None
        means, energy = ops.measure_cells(stable, self.finest)
        energy /= np.float32(self.energies[self.finest])
        if known is None:
            variance = self._variance(stable, sigma, missing, means, energy, ops)
        else:
            variance = None if (known == 1).all() else xp.ascontiguousarray(known, np.float32)
        if variance is None:
            return stable, None
        maps, terrain = ops.map_cells(variance, means, ops.median_nearby(means))
        return ops.even_out(stable, maps, terrain, self.finest, LEAN_LOUD / self.energies[self.finest])

    def _variance(
        self,
        stable: Floats,
        sigma: Floats | None,
        missing: Mask | None,
        means: Floats,
        energy: Floats,
        ops: Kernels,
    ) -> Floats | None:
        """Each cell's, or None if all have the model's."""
        xp, shown = ops.xp, energy
        if sigma is not None:
            shown = shown + np.float32(self.least_variance) / sigma[:, ::CELL, ::CELL] ** 2
        if missing is not None:  # a hole shows nothing, so there the model stands
            shown = shown + cell_means(missing.astype(np.float32), xp)
        variance, rise = ops.judge_cells(ops.median_nearby(xp.ascontiguousarray(shown)), means, self.limits)
        if rise is None:
            return variance
        variance += rise * self._noise_likeness(stable, energy, ops)
        return None if (variance == 1).all() else variance

    def _noise_likeness(self, stable: Floats, finest: Floats, ops: Kernels) -> Floats:
        """1 where coarser detail is about as strong as the finest, and 0 where one stands out."""
        coarser = sum(
            ops.measure_cells(stable, step)[1] / np.float32(2 * energy)
            for step, energy in self.energies.items()
            if step != self.finest
        )
        ratio = ops.median_nearby((coarser + 1e-12) / (finest + 1e-12))
        colour = ops.xp.maximum(ratio, 1 / ratio)
        return ((_TEXTURE_COLOUR - colour) / (_TEXTURE_COLOUR - _NOISE_COLOUR)).clip(0, 1)


@lru_cache(maxsize=512)
def local_check_for(noise: ChannelNoise, typical: float, strength: float, keep_zero: bool) -> LocalCheck:
    """For the values that `stabiliser_for` these arguments gives."""
    stabiliser = stabiliser_for(noise, typical, strength, keep_zero)
    energies = {step: energy / strength**2 for step, energy in _fine_detail_energies(noise.correlation)}
    measured = -np.inf, np.inf
    if noise.measured:
        even_planes = np.reshape(noise.measured, (2, 1, 1))
        low, high = stabiliser.stabilise(even_planes, None, cpu_ops)[0].ravel().tolist()
        measured = low - _MEASURED_MARGIN / strength, high + _MEASURED_MARGIN / strength
    lowest, highest = noise.levels
    higher = 1 if highest > 1 else SURELY_HIGHER  # where noise is known to vary, any sign counts
    limits = tuple(np.array([lowest**2, highest**2, SURELY_LOWER, higher, *measured], np.float32))
    return LocalCheck(limits, stabiliser.least_variance, next(iter(energies)), energies)


@lru_cache(maxsize=512)
def _fine_detail_energies(correlation: tuple[tuple[float, ...], ...]) -> list[tuple[Step, float]]:
    """At the finest step that shows such noise, and then at two coarser ones."""
    lags = autocovariance_of(correlation)
    down, across = (2 if neighbours > _SMOOTH else 1 for neighbours in (lags[8, 7], lags[7, 8]))
    steps = (down, across), (down + 1, across), (down, across + 1)
    return [(step, _fine_detail_energy(lags, step)) for step in steps]


def _fine_detail_energy(lags: Doubles, step: Step) -> float:
    weights = np.convolve([1, -2, 1], [1, -2, 1])
    rows, columns = (7 + gap * np.arange(-2, 3) for gap in step)
    return max(float((np.outer(weights, weights) * lags[np.ix_(rows, columns)]).sum()), 1e-3)
