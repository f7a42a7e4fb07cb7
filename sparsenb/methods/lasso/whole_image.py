"""The whole-image MAP estimator."""

import math
from dataclasses import dataclass

import numpy as np

from sparsenb.methods.lasso.patch_grid import Box
from sparsenb.methods.lasso.patch_model import PatchModel
from sparsenb.methods.lasso.sweeper import Sweeper
from sparsenb.support.array_types import Array, Doubles, Integers
from sparsenb.support.checks import check_number


@dataclass(frozen=True, kw_only=True)
class Global(PatchModel):
    """Minimise μ‖f − y‖² + Σ(‖patch(f) − Φc‖² + 2·penalty(c)) over the image f and all the codes c.

    Each round improves the codes from where the last round left them, then solves for f exactly.

    Parameters
    ----------
    rounds
        How many. With each, a pixel's result depends on pixels about one patch further away.
    fidelity
        μ, as a share of the mean number of patches that cover a pixel.
    dictionary, patch, stride, penalty, shrinkage, p, slope, prior, nonnegative, solver, steps, guard
        As for `Ista`.

    Examples
    --------
    >>> import sparsenb
    >>> noisy = np.random.default_rng(0).normal(100, 10, (64, 64))
    >>> clean = sparsenb.denoise(noisy, sigma=10, method=Global(rounds=3))
    >>> bool(clean.std() < 3)
    True
    """

    name = "global"

    rounds: int = 2
    fidelity: float = 0.1

    def __post_init__(self) -> None:
        check_number("rounds", self.rounds, 1, 100, whole=True)
        check_number("fidelity", self.fidelity, 0, 1e30)
        super().__post_init__()

    @property
    def _halo(self) -> Integers:
        return self.rounds * (self._sides - 1)

    def _bytes(self, box: Box, sweeper: Sweeper) -> int:
        patches = sweeper.patches(self._round_box(box, 0, sweeper))
        return super()._bytes(box, sweeper) + math.prod(patches.shape) * sweeper.coder.weights.nbytes

    def _round_box(self, box: Box, number: int, sweeper: Sweeper) -> Box:
        """The pixels that a round must update for the later rounds to read."""
        return box.grown((self.rounds - 1 - number) * (self._sides - 1), sweeper.image_shape)

    def _noise_in_box(self, image: Array, origin: Integers, box: Box, sweeper: Sweeper) -> Array:
        mu = np.float32(self.fidelity * np.prod(self._sides / self._strides))
        known = box.grown(self._halo, sweeper.image_shape)
        patches = sweeper.patches(self._round_box(box, 0, sweeper))
        codes = np.zeros_like(image, shape=(*patches.shape, len(sweeper.coder.weights)))
        noise = np.zeros_like(image, shape=known.shape)
        for number in range(self.rounds):
            target = self._round_box(box, number, sweeper)
            estimate = image[known.slices(origin)] - noise
            sums, coverage = sweeper.sum_residuals(estimate, known.start, target, codes, patches.start)
            # y − f for f = (μy + Σ syntheses) / (μ + coverage), a synthesis being a patch less its residual.
            noise = (coverage * noise[target.slices(known.start)] + sums) / (mu + coverage)
            known = target
        return noise

    def _weighting(self) -> tuple[Doubles, float]:
        return np.ones(self._sides), 0

    def _default_threshold(self, slope: float) -> float:
        return super()._default_threshold(slope) * self.rounds**-0.4  # every round shrinks again
