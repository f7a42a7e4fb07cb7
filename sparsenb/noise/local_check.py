"""Every place checks the noise model against its own pixels.

Noise cannot be louder than the finest detail that is there, so a quieter place lowers the model. A louder one
may raise it where the model allows that, as far as its detail has the colour of noise and not of texture.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from sparsenb.kernels import Kernels
from sparsenb.kernels.cells import CELL, cell_means, nearby, shifted
from sparsenb.kernels.cpu import ops as cpu_ops
from sparsenb.kernels.formulas.variance_map import AS_MODELLED, EDGE, GENTLE, SEAM, Step
from sparsenb.noise.channel import ChannelNoise
from sparsenb.noise.stabiliser import stabiliser_for
from sparsenb.support.array_types import Array, ArrayModule, Doubles, Floats, Mask

# Cells: 2 for the median, 1 for its neighbours, and 1 for the filters and the pilot.
LOCAL_REACH = 4 * CELL

# In noise alone, a median over 5×5 cells scatters by 12%.
SURELY_LOWER, SURELY_HIGHER = 0.5, 1.5  # four times that, either way
_STEEPLY = 4  # beyond those, the model gives way at this slope, and not in a jump
_SEAM, _EDGE = 3.0, 16.0  # ratios of variances between neighbouring cells
_STEP, _OTHER_SIDE = 6.0, 30.0  # steps in brightness, in sigmas of the louder side and of a cell's own
_LEAN_LOUD = 1.15  # too low a level leaves all the noise, which is worse than a little blur
_NOISE_COLOUR, _TEXTURE_COLOUR = 1.4, 1.9  # coarser over finest detail: at most in noise, at least in scenes
_SMOOTH = 0.45  # the correlation from which noise has too little of the very finest detail to be judged by it
_MEASURED_MARGIN = 0.5  # sigmas


@dataclass(frozen=True)
class LocalCheck:
    """Variances are relative to the model's."""

    lowest: float
    highest: float
    measured: tuple[float, float] | None  # the stable values beyond which there is no `highest`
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
        variance = self._variance(stable, sigma, missing, means, energy, ops) if known is None else known
        if (variance == 1).all():
            return stable, None
        maps, terrain = _maps(variance, means, xp)
        return ops.even_out(stable, maps, terrain, self.finest, _LEAN_LOUD / self.energies[self.finest])

    def _variance(
        self,
        stable: Floats,
        sigma: Floats | None,
        missing: Mask | None,
        means: Floats,
        energy: Floats,
        ops: Kernels,
    ) -> Floats:
        xp, shown = ops.xp, energy
        if sigma is not None:
            shown = shown + np.float32(self.least_variance) / sigma[:, ::CELL, ::CELL] ** 2
        if missing is not None:  # a hole shows nothing, so there the model stands
            shown = shown + cell_means(missing.astype(np.float32), xp)
        shown = _median_nearby(shown, xp)

        variance = xp.maximum(_LEAN_LOUD * shown, 1 + _STEEPLY * (shown - SURELY_LOWER)).clip(self.lowest, 1)
        rise = self._rise(shown, means, xp)
        if rise.any():
            variance += rise * self._noise_likeness(stable, energy, ops)
        return variance

    def _rise(self, shown: Floats, means: Floats, xp: ArrayModule) -> Floats:
        """How much more variance each cell may have, if its detail is noise."""
        highest = xp.full(means.shape, self.highest, np.float32)
        if self.measured is not None:
            highest[(means < self.measured[0]) | (means > self.measured[1])] = np.inf
        enough = 1 if self.highest > 1 else SURELY_HIGHER  # where noise is known to vary, any sign counts
        return xp.minimum(xp.minimum(_LEAN_LOUD * shown, highest) - 1, _STEEPLY * (shown - enough)).clip(
            0, None
        )

    def _noise_likeness(self, stable: Floats, finest: Floats, ops: Kernels) -> Floats:
        """1 where coarser detail is about as strong as the finest, and 0 where one stands out."""
        coarser = sum(
            ops.measure_cells(stable, step)[1] / np.float32(2 * energy)
            for step, energy in self.energies.items()
            if step != self.finest
        )
        ratio = _median_nearby((coarser + 1e-12) / (finest + 1e-12), ops.xp)
        colour = ops.xp.maximum(ratio, 1 / ratio)
        return ((_TEXTURE_COLOUR - colour) / (_TEXTURE_COLOUR - _NOISE_COLOUR)).clip(0, 1)


@lru_cache(maxsize=512)
def local_check_for(noise: ChannelNoise, typical: float, strength: float, keep_zero: bool) -> LocalCheck:
    """For the values that `stabiliser_for` these arguments gives."""
    stabiliser, lags = stabiliser_for(noise, typical, strength, keep_zero), noise.autocovariance
    down, across = (2 if neighbours > _SMOOTH else 1 for neighbours in (lags[8, 7], lags[7, 8]))
    steps = (down, across), (down + 1, across), (down, across + 1)
    energies = {step: _fine_detail_energy(lags, step) / strength**2 for step in steps}
    measured = None
    if noise.measured:
        even_planes = np.reshape(noise.measured, (2, 1, 1))
        low, high = stabiliser.stabilise(even_planes, None, cpu_ops)[0].ravel().tolist()
        measured = low - _MEASURED_MARGIN / strength, high + _MEASURED_MARGIN / strength
    lowest, highest = noise.levels
    return LocalCheck(lowest**2, highest**2, measured, stabiliser.least_variance, steps[0], energies)


def _fine_detail_energy(lags: Doubles, step: Step) -> float:
    weights = np.convolve([1, -2, 1], [1, -2, 1])
    rows, columns = (7 + gap * np.arange(-2, 3) for gap in step)
    return max(float((np.outer(weights, weights) * lags[np.ix_(rows, columns)]).sum()), 1e-3)


def _maps(variance: Floats, means: Floats, xp: ArrayModule) -> tuple[Floats, Array]:
    """What `evened` needs of each cell: its maps, and its terrain."""
    background, far = _median_nearby(means, xp), _OTHER_SIDE * xp.sqrt(variance)
    around = (moved for rows in shifted(means, 2, 1, xp) for moved in shifted(rows, 2, 2, xp))
    deviations = (moved - background for moved in around)
    background = background + sum(xp.where(abs(each) < far, each, np.float32(0)) for each in deviations) / 25
    # Beside much smaller detail, the background's own slight unevenness would stand out.
    lift = background * (1 / xp.maximum(variance, 1) - 1)

    least, most = (nearby(variance, 1, pick, xp) for pick in (xp.minimum, xp.maximum))
    darkest, brightest = (nearby(background, 1, pick, xp) for pick in (xp.minimum, xp.maximum))
    terrain = xp.full(variance.shape, AS_MODELLED, np.uint8)
    terrain[(least != 1) | (most != 1)] = GENTLE
    terrain[most > _SEAM * least] = SEAM
    terrain[(most > _EDGE * least) & (brightest - darkest > _STEP * xp.sqrt(most))] = EDGE
    return xp.stack([variance, background, lift, least, most], 1), terrain


def _median_nearby(cells: Floats, xp: ArrayModule) -> Floats:
    """The median along Y of the medians along X, of five cells each. Unlike a mean, it ignores edges."""
    for axis in (2, 1):
        a, b, c, d, e = shifted(cells, 2, axis, xp)
        low = xp.maximum(xp.minimum(a, b), xp.minimum(c, d))
        high = xp.minimum(xp.maximum(a, b), xp.maximum(c, d))
        cells = xp.maximum(xp.minimum(low, high), xp.minimum(xp.maximum(low, high), e))
    return cells
