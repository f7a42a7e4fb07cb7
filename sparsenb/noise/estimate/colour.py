"""How neighbouring pixels' noise correlates: the part of the flattest blocks' spectrum that is not scene."""

from typing import NamedTuple

import numpy as np

from sparsenb.noise.channel import WHITE, Correlation
from sparsenb.noise.estimate.blocks import COSINES, FREQUENCY, TINY, Blocks, group_means, mixed
from sparsenb.noise.estimate.networks import judge
from sparsenb.support.array_types import Doubles, Floats, Mask

_SHARES = (0.03, 0.12, 0.4, 0.9)  # of the blocks, from the flattest on
_HALVES = (FREQUENCY > 0) & (FREQUENCY % 2 == 0), FREQUENCY % 2 == 1
_COARSE, _FINE = FREQUENCY <= 5, FREQUENCY >= 7
# The networks see 6×6 frequencies. All their features are scaled and clipped to a few units.
_POOLED = np.eye(6)[:, [0, 1, 2, 3, 3, 4, 4, 5]] / np.array([[1], [1], [1], [2], [2], [1]])
_NEGLIGIBLE = 0.05  # below this at every lag, the noise is called white

# The network gives the noise's power at 9×9 frequencies, so that whatever it says is a possible noise.
_KNOTS = np.pi * np.array([0, 0.06, 0.14, 0.25, 0.4, 0.55, 0.7, 0.85, 1])
_RADIANS = (np.arange(512) + 0.5) * np.pi / 512
_TENTS = np.array([np.interp(_RADIANS, _KNOTS, knot) for knot in np.eye(len(_KNOTS))])
LAGS_OF_POWER = (np.cos(np.arange(8)[:, None, None] * _RADIANS) * _TENTS).mean(-1)  # along one axis


class Spectra(NamedTuple):
    """What the blocks show, before anything is judged."""

    rough: Floats  # each block's likely fine detail, going by its brightness alone
    by_flatness: Doubles  # (parts, 64): mean energies over `rough`, from the flattest blocks to the busiest
    features: Doubles


def _whitened_means(energy: Floats, typical: Floats, bands: list[Mask]) -> Floats:
    return mixed([band / typical / band.sum() for band in bands], energy) + TINY


def spectra_of(blocks: Blocks, radar: bool) -> Spectra:
    """Noise is equally strong in every block, and texture comes and goes: so compare flat and busy blocks."""
    typical = np.median(blocks.energy[:, :: len(blocks) // 300 + 1], 1)
    typical += 1e-4 * typical.mean() + 1e-9 * blocks.energy.mean() + TINY
    *judges, fine = _whitened_means(blocks.energy, typical, [*(half & _COARSE for half in _HALVES), _FINE])
    coarse = judges[0] + judges[1]
    of_bins = group_means(np.log(fine)[None], coarse, blocks.bins, [0.25])[0, :, 0]
    rough = np.exp(blocks.along_brightness(of_bins))

    # A frequency that chose its own blocks would look too quiet, so each half is ranked by the other.
    by_flatness = np.empty((len(_SHARES), 64))
    for half, ranks in zip(_HALVES, judges[::-1], strict=True):
        means = group_means(blocks.energy[half] / rough, ranks / rough, [0, len(blocks)], _SHARES)
        by_flatness[:, half] = means[:, 0, :-1].T + 1e-3 * typical[half]
    by_flatness[:, 0] = by_flatness[:, [1, 8]].mean(1)

    logs = np.einsum("ay,pyx,bx->pab", _POOLED, np.log(by_flatness).reshape(-1, 8, 8), _POOLED)
    flat = np.argsort(coarse / rough)[: 2 * len(blocks) // 5]
    others = [
        4 * blocks.skewness(flat),
        4 * np.median(blocks.spikiness[flat]),
        2 * np.log(fine[flat] / rough[flat]).std(),
        2 * np.log(coarse[flat] / rough[flat]).std(),
        np.ptp(of_bins) / 2,
        np.log(len(blocks) / 1000),
        np.log(blocks.overlap) / 2,
        radar,
    ]
    return Spectra(rough, by_flatness, np.r_[(logs - logs[1].mean()).ravel() / 2, others].clip(-6, 6))


def transposed(features: Doubles) -> Doubles:
    """The features of the same blocks with Y and X exchanged."""
    count = len(_SHARES) * len(_POOLED) ** 2
    spectra = features[:count].reshape(len(_SHARES), len(_POOLED), -1)
    return np.r_[spectra.swapaxes(1, 2).ravel(), features[count:]]


def estimate_correlation(spectra: Spectra) -> Correlation:
    """`ChannelNoise.correlation`. The network is asked both ways round, so that it favours neither axis."""
    upright, turned = judge("colour", np.array([spectra.features, transposed(spectra.features)]))
    log_power = (upright.reshape(len(_KNOTS), -1) + turned.reshape(len(_KNOTS), -1).T) / 2
    power = np.exp(log_power - log_power.max())
    lags = np.einsum("ya,ab,xb->yx", LAGS_OF_POWER, power, LAGS_OF_POWER)
    lags /= lags[0, 0]
    return WHITE if abs(lags.ravel()[1:]).max() < _NEGLIGIBLE else tuple(map(tuple, lags.round(4).tolist()))


def variance_by_lag(basis: Doubles) -> Doubles:
    """What a covariance of 1 at each lag adds to the variance of each row of a basis of 8 pixels."""
    one_way = np.array([(basis[:, lag:] * basis[:, : 8 - lag]).sum(1) for lag in range(8)]).T
    return one_way * np.where(np.arange(8), 2, 1)


def spectrum_of(correlation: Correlation, basis: Doubles = COSINES) -> Doubles:
    """The variance of each product of two rows of `basis`, in noise of unit variance."""
    along = variance_by_lag(basis)[:, : len(correlation)]
    return np.einsum("ay,yx,bx->ab", along, np.array(correlation), along).ravel().clip(1e-4)
