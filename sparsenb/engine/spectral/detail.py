"""The sample's detail, as a method sees it: which mixtures of bands are sparse, and how noisy each is."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from sparsenb.kernels.cells import CELL
from sparsenb.noise.channel import patch_covariance
from sparsenb.noise.estimate.scaled import places_of_cells
from sparsenb.support.array_types import Array, Doubles, Floats, Mask

_FEWEST_CELLS, _ENOUGH_CELLS, _MOST_CELLS = 4, 128, 512
_ALL_IMAGES_CELLS = 2**14  # many images get fewer each, since mixing them takes long
_WAVES = np.cos(np.pi * np.outer(np.arange(CELL), np.arange(CELL) + 0.5) / CELL)
_WAVES /= np.linalg.norm(_WAVES, axis=1, keepdims=True)
# The cosines of a cell as (4, 16, pixels): 16 sets of 2×2 neighbouring frequencies, without the mean.
_COSINES = np.kron(_WAVES, _WAVES).reshape(4, 2, 4, 2, -1).transpose(1, 3, 0, 2, 4).reshape(4, 16, -1)
_COSINES[0, 0] = 0
# What each lag of a noise's autocovariance adds to the energy in each set.
_LAG_OF_PAIR = patch_covariance(np.arange(15**2, dtype=float).reshape(15, 15)).ravel().astype(int)
_ENERGY_BY_LAG = np.array(
    [np.bincount(_LAG_OF_PAIR, (one.T @ one).ravel() / 4) for one in _COSINES.swapaxes(0, 1)]
)
_FINE = np.indices((4, 4)).max(0).ravel() > 1  # the sets in which a scene is weakest
_VISIBLE = 1.5  # a set with this many times its noise's energy starts to be kept
_ERROR_IN_NOISE = np.exp(-2 * _VISIBLE)  # the mean of max(1 - _VISIBLE / energy, 0) for chi-square of 4
_BOLDNESS = 2  # times the best turn. The weights follow it, so the true best lies farther on
_TURNS, _WIDEST_TURN, _STEADY = 15, 0.5, 5e-5


@dataclass(frozen=True)
class Detail:
    """Some images' cosines in the same cells."""

    coefficients: Floats  # (images, 4, sets, cells)
    noise: Doubles  # (images, sets): the energy of noise alone

    @classmethod
    def of(cls, images: Floats, used: Mask, autocovariances: Doubles) -> Self | None:
        """Of (images, windows, Y, X) with unit noise. None if too few cells are mostly `used`."""
        most = int(np.clip(_ALL_IMAGES_CELLS // len(images), _ENOUGH_CELLS, _MOST_CELLS))
        places = places_of_cells(used, most)
        if places.shape[2] < _FEWEST_CELLS:
            return None
        cells = images.reshape(len(images), -1).take(places.reshape(CELL**2, -1), 1)
        coefficients = _COSINES.reshape(CELL**2, -1).astype(np.float32) @ cells
        noise = autocovariances.reshape(len(images), -1) @ _ENERGY_BY_LAG.T
        return cls(coefficients.reshape(len(images), *_COSINES.shape[:2], -1), noise.clip(1e-3))

    def mixed(self, matrix: Doubles) -> "Detail":
        """That of mixtures of the images, each taken to have unit noise."""
        shares = matrix**2 / (matrix**2).sum(1, keepdims=True)
        return Detail(np.tensordot(matrix.astype(np.float32), self.coefficients, 1), shares @ self.noise)

    @cached_property
    def _energy(self) -> Floats:
        return np.einsum("imsc,imsc->isc", self.coefficients, self.coefficients) / 4

    @property
    def levels(self) -> Doubles:
        """Each image's finest detail in a typical cell, over its noise's: an upper bound on the noise."""
        return np.median(self._energy[:, _FINE].sum(1), 1) / self.noise[:, _FINE].sum(1)

    @property
    def errors(self) -> Doubles:
        """About the variance that denoising each image leaves: the noise in the sets that hold the scene."""
        visible = _VISIBLE * self.noise[..., None]
        kept = (1 - visible / np.maximum(self._energy, visible)).mean(2) - _ERROR_IN_NOISE
        return (self.noise * kept).mean(1).clip(0)

    def sparsest_rotation(self) -> Doubles:
        """The orthogonal mixtures in which the scene fills the fewest sets, by descent on Σ log(2 + energy).

        Principal axes follow brightness over wide areas, and mix unrelated bands of equal contrast at random.
        """
        count, in_set = self.coefficients.shape[:2]
        scaled = self.coefficients / np.sqrt(self.noise.mean(0), dtype=np.float32)[:, None]
        rotation: NDArray[np.floating] = np.eye(count)
        accepted, least, step = rotation, np.inf, np.zeros((count, count))
        for _ in range(_TURNS):
            turned: Array = (rotation.astype(np.float32) @ scaled.reshape(count, -1)).reshape(
                count, in_set, -1
            )
            energy = np.einsum("ims,ims->is", turned, turned) / in_set
            cost = np.log(2 + energy).mean(dtype=float)
            if abs(cost - least) < _STEADY:
                break
            if cost < least:
                accepted, least, step = rotation, cost, _angles(turned, energy)
            else:
                step /= 2
            rotation = np.linalg.solve(np.eye(count) - step / 2, (np.eye(count) + step / 2) @ accepted)
        return accepted.astype(float)


def _angles(coefficients: Floats, energy: Floats) -> Doubles:
    """For each pair of images, the best turn while the other pairs and each set's weight stay fixed."""
    count, in_set, _ = coefficients.shape
    weights = 1 / (2 + energy)
    slopes = (coefficients * weights[:, None]).reshape(count, -1) @ coefficients.reshape(count, -1).T / in_set
    crossed = weights @ energy.T
    crossed = crossed - crossed.diagonal()[:, None]
    curvatures = np.maximum(crossed + crossed.T, 1e-6).astype(float)
    return (_BOLDNESS * (slopes.T - slopes) / curvatures).clip(-_WIDEST_TURN, _WIDEST_TURN)
