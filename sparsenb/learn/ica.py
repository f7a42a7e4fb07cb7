"""Independent component analysis: whitening, then the rotation that makes the components least Gaussian.

The rotation is found by symmetric FastICA with the score g(y) = y / sqrt(w² + y²). A small width w suits
sparse sources and a large one flat-topped sources, so after a first pass each source gets the width, and the
weight, that minimise its asymptotic error.
"""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from sparsenb.errors import InputError
from sparsenb.kernels.cpu.ica import score_sums
from sparsenb.kernels.cpu.simd import LANES, aligned_zeros
from sparsenb.kernels.operands import padded, rounded_up
from sparsenb.learn.covariance import peak_signs
from sparsenb.learn.linear import LinearModel
from sparsenb.learn.pca import Whitening
from sparsenb.learn.rows import Reals, Samples, batches, sample_rows
from sparsenb.support.array_types import Doubles, Floats

MAX_ROWS = 1_000_000
_FIRST_PASS_ROWS_PER_SOURCE = 1000
_WIDTHS = (1.0, 0.1, 0.3, 4.0)
_WIDTH_ROWS = 20_000
_MOMENTUM, _PLAIN_STEPS = 0.85, 8


@dataclass(eq=False)
class ICA(LinearModel):
    """Independent component analysis of NumPy, Dask or xarray data.

    `fit` uses every row up to a million, and a reproducible sample beyond. `transform` is lazy on Dask.

    Parameters
    ----------
    n_components
        How many sources to find. By default, and at most, as many as the data's rank.
    axis
        The axis, or xarray dimension, of the features, such as an image's channels.
    max_iter, tol
        Stop after this many steps, or once no entry of the gradient exceeds `tol`.
    seed
        For the sample and the first guess.

    Attributes
    ----------
    components_
        The unmixing matrix. Sources have unit variance, and the one that adds most to the data comes first.
    mixing_
        One column per source, with its largest entry positive. On patches, `mixing_.T` is a dictionary.
    n_iter_, converged_
        The steps taken on all the rows, and whether they met `tol`.

    Examples
    --------
    >>> sources = np.random.default_rng(0).laplace(size=(5000, 2))
    >>> found = ICA(2).fit_transform(sources @ [[3, 1], [1, 2]])
    >>> bool(np.corrcoef(found[:, 0], sources[:, 0])[0, 1] > 0.999)
    True
    """

    _: KW_ONLY
    max_iter: int = 500
    tol: float = 1e-4
    seed: int = 0

    def _fit(self, array: Samples) -> None:
        if self.max_iter < 1:
            raise InputError(f"max_iter must be 1 or more, not {self.max_iter}")
        rng = np.random.default_rng(self.seed)
        rows = sample_rows(array, MAX_ROWS, rng)
        whitening = Whitening(self.n_components).fit(rows)
        varies = whitening.components_.any(axis=1)
        count = whitening.rank_
        if not count:
            raise InputError("the data is constant, so it has no sources")
        forward, backward = whitening.components_[varies], whitening.mixing_[:, varies]
        white = _whiten(rows, whitening.mean_, forward)

        rotation = _nearest_rotation(rng.standard_normal((count, count)))
        few = _subset(white, _FIRST_PASS_ROWS_PER_SOURCE * count, rng)
        rotation, _, _ = _rotate(few, rotation, np.ones(count), np.ones(count), self.max_iter, 10 * self.tol)
        widths, weights = _best_scores(_subset(white, _WIDTH_ROWS, rng)[:, :count] @ rotation.T)
        rotation, self.n_iter_, self.converged_ = _rotate(
            white, rotation, widths, weights, self.max_iter, self.tol
        )

        atoms = rotation @ backward.T
        strongest_first = np.argsort(-np.linalg.norm(atoms, axis=1))
        rotation = (rotation * peak_signs(atoms))[strongest_first]
        self.n_samples_ = len(rows)
        self._set_map(whitening.mean_, rotation @ forward, backward @ rotation.T)


def _whiten(rows: Reals, mean: Doubles, matrix: Doubles) -> Floats:
    white = aligned_zeros(len(rows), rounded_up(len(matrix), LANES))
    done = 0
    for batch in batches(rows):
        white[done : done + len(batch), : len(matrix)] = (batch - mean) @ matrix.T
        done += len(batch)
    return white


def _subset(white: Floats, count: int, rng: np.random.Generator) -> Floats:
    return white if len(white) <= count else white[np.sort(rng.choice(len(white), count, replace=False))]


def _nearest_rotation(matrix: Doubles) -> Doubles:
    left, _, right = np.linalg.svd(matrix)
    return left @ right


def _best_scores(sources: Doubles) -> tuple[Doubles, Doubles]:
    """Each source's width and weight. Its error goes as the score's variance over its squared contrast."""
    squares = np.square(sources / sources.std(axis=0), dtype=np.float32)
    contrasts, variances = [], []
    for width in _WIDTHS:
        gains = 1 / np.sqrt(width**2 + squares)
        linear = np.mean(squares * gains, axis=0, dtype=float)
        contrasts.append(np.abs(np.mean(width**2 * gains * gains * gains, axis=0, dtype=float) - linear))
        variances.append(np.mean(squares * gains * gains, axis=0, dtype=float) - linear**2 + 1e-6)
    weights = np.array(contrasts) / variances
    best = np.argmax(weights * contrasts, axis=0)
    return np.take(_WIDTHS, best), np.minimum(np.choose(best, weights), 20)


def _rotate(
    white: Floats, rotation: Doubles, widths: Doubles, weights: Doubles, max_iter: int, tol: float
) -> tuple[Doubles, int, bool]:
    """The improved rotation, the steps taken, and whether they converged."""
    count, lanes = len(rotation), white.shape[1]
    lane_widths = np.pad(widths, (0, lanes - count), constant_values=1).astype(np.float32)
    pace, velocity = 1.0, np.zeros_like(rotation)
    for step in range(1, max_iter + 1):
        products, slopes = np.zeros((lanes, lanes)), np.zeros(lanes)
        score_sums(white, padded(rotation.T, lanes, lanes), lane_widths, products, slopes)
        update = (products[:count, :count] @ rotation.T - np.diag(slopes[:count])) / len(white)
        update *= (np.copysign(weights, np.diag(update)))[:, None]
        if np.abs(update - update.T).max() < tol:
            return rotation, step, True
        move = _nearest_rotation(update) - np.eye(count)
        # Where the model does not hold, as on patches, plain steps swing between two points, or else crawl.
        agreement = np.vdot(move, velocity) / np.vdot(move, move)
        pace = max(pace / 2, 0.1) if agreement < -0.5 else min(1.2 * pace, 1)
        keeps_momentum = agreement > 0 and step > _PLAIN_STEPS
        velocity = pace * move + (_MOMENTUM * velocity if keeps_momentum else 0)
        rotation = _nearest_rotation(np.eye(count) + velocity) @ rotation
    return rotation, max_iter, False
