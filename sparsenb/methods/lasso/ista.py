"""The per-patch MAP estimator."""

from dataclasses import dataclass

import numpy as np

from sparsenb.methods.lasso.patch_grid import Box
from sparsenb.methods.lasso.patch_model import PatchModel
from sparsenb.methods.lasso.sweeper import Sweeper
from sparsenb.support.array_types import Array, Doubles, Integers
from sparsenb.support.checks import check_choice

_KAISER_BETA = 1.5
_CROWDING = 2.0


@dataclass(frozen=True, kw_only=True)
class Ista(PatchModel):
    """Code each patch on its own, then average the patches where they overlap.

    Parameters
    ----------
    dictionary
        A `Dictionary` or a matrix of atoms; by default an overcomplete Fourier or DCT frame.
    patch
        A side, (Y, X) or (planes, Y, X). By default the dictionary's, or 8.
    stride
        The step between patches: one number, or one for each axis. By default a quarter of a patch, and half
        of it across planes.
    penalty
        λ, for noise of unit sigma and atoms of unit norm. By default, one that suits the shrinkage.
    shrinkage
        "firm" (the default), "soft" for the Lasso, or "lp".
    p, slope
        As in `shrink`.
    prior
        A fitted density exp(−|αc|ᵖ), as from `fit_prior`. It sets the penalty and p, which stops at 2.
    nonnegative
        Keep the coefficients at or above zero. If the atoms are too, they code each patch's mean as well.
    solver
        "coordinate", the fastest, or "ista" or "fista".
    steps
        The most steps for a patch. By default, it runs until it converges.
    guard
        A change to a pixel of more than this many sigmas is not noise: it fades out over one sigma more.
        None gives the bare MAP estimate.
    aggregation
        "weighted" favours the middle of each patch, and patches that use few atoms. "plain" is the mean.

    Examples
    --------
    >>> import sparsenb
    >>> noisy = np.random.default_rng(0).normal(100, 10, (64, 64))
    >>> clean = sparsenb.denoise(noisy, sigma=10, method=Ista(stride=3, solver="fista"))
    >>> bool(clean.std() < 3)
    True
    """

    name = "ista"

    aggregation: str = "weighted"

    def __post_init__(self) -> None:
        check_choice("aggregation", self.aggregation, ("weighted", "plain"))
        super().__post_init__()

    def _noise_in_box(self, image: Array, origin: Integers, box: Box, sweeper: Sweeper) -> Array:
        sums, weights = sweeper.sum_residuals(image, origin, box)
        return sums / weights

    def _weighting(self) -> tuple[Doubles, float]:
        if self.aggregation == "plain":
            return np.ones(self._sides), 0
        planes, rows, columns = (np.kaiser(side, _KAISER_BETA) for side in self._sides)
        return planes[:, None, None] * rows[:, None] * columns, _CROWDING
