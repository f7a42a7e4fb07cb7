"""Joint denoising of bands: a few principal components get a method, the rest is judged per pixel."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from sparsenb.kernels import Kernels
from sparsenb.learn.covariance import principal_axes
from sparsenb.support.array_types import Array, Floats

MAX_SPATIAL_COMPONENTS = 32
BANDS_AT_ONCE = 8  # that are held with their halo
_FEW_BANDS = 8  # so few that every component can be afforded
_PIXELS_PER_BAND = 4
_SHARED_NOISE = 0.03  # a band with less than this share of its noise to itself is a copy
# The standard deviations over which a remainder comes to be kept.
_ODD_VALUE, _ODD_SPECTRUM = (4.5, 5.5), (4.5, 6.5)


@dataclass(frozen=True)
class BandBasis:
    """The mean (bands,) and the leading axes (components, bands) of spectra whose noise has unit variance."""

    mean: Floats
    axes: Floats

    def autocovariances(self, of_bands: NDArray[np.float64]) -> NDArray[np.float64]:
        mixed = np.einsum("kb,byx->kyx", self.axes.astype(float) ** 2, of_bands)
        return mixed / mixed[:, 7:8, 7:8]

    def add_components(self, first: int, bands: Floats, components: Floats, ops: Kernels) -> None:
        """Add the share of consecutive bands to the components. The bands are overwritten."""
        bands -= ops.xp.asarray(self.mean[first : first + len(bands), None, None, None])
        ops.add_mixture(self.axes[:, first : first + len(bands)], bands, components)

    def noise_in_bands(self, bands: Floats, components: Floats, their_noise: Floats, ops: Kernels) -> Floats:
        """The bands' noise, in their place: the components', and what those leave out unless it is odd."""
        xp, freedom, noise = ops.xp, len(bands) - len(self.axes), bands
        if not freedom:
            noise.fill(0)
        else:
            noise -= xp.asarray(self.mean[:, None, None, None])
            ops.add_mixture(-self.axes.T, xp.ascontiguousarray(components), noise)
            energy: Array = sum(remainder * remainder for remainder in noise)
            spread = (2 / (9 * freedom)) ** 0.5  # the cube root of a chi-square is nearly normal
            ordinary = _fall(
                energy, *(freedom * (1 - spread**2 + odd * spread) ** 3 for odd in _ODD_SPECTRUM)
            )
            for remainder in noise:
                remainder *= ordinary * _fall(abs(remainder), *_ODD_VALUE)
        ops.add_mixture(self.axes.T, their_noise, noise)
        return noise


def _fall(values: Floats, start: float, stop: float) -> Floats:
    return ((stop - values) * (1 / (stop - start))).clip(0, 1)


def fit_basis(spectra: Floats, strength: float) -> tuple[list[int], BandBasis | None]:
    """The bands that can help one another, and their basis, from stable (bands, pixels).

    There is none if too few pixels tell components from chance.
    """
    bands, pixels = spectra.shape
    if pixels < _PIXELS_PER_BAND * bands:
        return [], None
    mean = spectra.mean(1, dtype=float)
    centred = spectra - mean[:, None]
    with threadpool_limits(1, "blas"):  # a threaded product's bits follow the thread count
        covariance = centred @ centred.T / pixels
        # Bands that predict a band's very noise, as in grey saved as colour, are no second opinion.
        ridge = _SHARED_NOISE / strength**2 / 100 + 1e-13 * covariance.trace()
        unexplained = 1 / np.linalg.inv(covariance + ridge * np.eye(bands)).diagonal()
        members = np.flatnonzero(unexplained > _SHARED_NOISE / strength**2)
        if len(members) < 2:
            return [], None
        variances, axes = principal_axes(covariance[np.ix_(members, members)])
    above_noise = np.count_nonzero(variances > 1.03 * (1 + (len(members) / pixels) ** 0.5) ** 2)
    count = len(members) if len(members) <= _FEW_BANDS else min(max(above_noise, 1), MAX_SPATIAL_COMPONENTS)
    return members.tolist(), BandBasis(mean[members].astype(np.float32), axes[:count].astype(np.float32))
