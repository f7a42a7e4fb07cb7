"""How neighbouring pixels' noise correlates: the part of the flattest blocks' spectrum that is not scene."""

import math
from typing import NamedTuple

import numpy as np

from sparsenb.noise.channel import WHITE, Correlation
from sparsenb.noise.estimate.blocks import (
    CENTRE_FREQUENCY,
    COSINES,
    FREQUENCY,
    TINY,
    Blocks,
    group_means,
    mixed,
)
from sparsenb.noise.estimate.networks import judge
from sparsenb.support.array_types import Doubles, Floats, Integers, Mask

_SHARES = (0.03, 0.12, 0.4, 0.9)  # of the blocks, from the flattest on
_FLATTEST_SHARES = (0.015, 0.06, 0.25)
_COARSE, _FINE = 5, 7  # sums of the frequencies along Y and X
# The networks see 6×6 frequencies, or 4×4. All their features are scaled and clipped to a few units.
_POOLED = np.eye(6)[:, [0, 1, 2, 3, 3, 4, 4, 5]] / np.array([[1], [1], [1], [2], [2], [1]])
_PAIRED = np.eye(4).repeat(2, 1) / 2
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
    tables: list[Doubles]  # (parts, Y, X) logarithms of energies, for the network
    others: Doubles

    def features(self, turned: bool = False) -> Doubles:
        """If `turned`, those of the same blocks with Y and X exchanged."""
        tables = (table.swapaxes(1, 2) if turned else table for table in self.tables)
        return np.r_[*(table.ravel() / 2 for table in tables), self.others].clip(-6, 6)


class _Ranking:
    """Sorts blocks by flatness. A frequency that chose its own blocks would look too quiet, so the even ones
    are ranked by the odd ones, and the odd by the even.
    """

    def __init__(self, energy: Floats, frequency: Integers) -> None:
        self._energy = energy
        self._halves = (frequency > 0) & (frequency % 2 == 0), frequency % 2 == 1
        self._typical = np.median(energy[:, :: energy.shape[1] // 300 + 1], 1)
        self._typical += 1e-4 * self._typical[1:].mean() + 1e-9 * energy[1:].mean() + TINY
        self.judges = [self.whitened(half & (frequency <= _COARSE)) for half in self._halves]

    def whitened(self, band: Mask) -> Floats:
        return mixed([band / self._typical / band.sum()], self._energy)[0] + np.float32(1e-9)

    def by_flatness(self, scale: Floats | float, shares: tuple[float, ...]) -> Doubles:
        """(parts, frequencies): mean energies over `scale`."""
        count, blocks = self._energy.shape
        parts = np.empty((len(shares), count))
        for half, ranks in zip(self._halves, self.judges[::-1], strict=True):
            means = group_means(self._energy[half] / scale, ranks / scale, [0, blocks], shares)
            parts[:, half] = means[:, 0, :-1].T + 1e-5 * self._typical[half]
        parts[:, 0] = parts[:, [1, math.isqrt(count)]].mean(1)
        return parts


def _pooled_logs(energies: Doubles, pooling: Doubles) -> Doubles:
    side = pooling.shape[1]
    return np.einsum("ay,pyx,bx->pab", pooling, np.log(energies).reshape(-1, side, side), pooling)


def spectra_of(blocks: Blocks, radar: bool) -> Spectra:
    """Noise is equally strong in every block, and texture comes and goes: so compare flat and busy blocks."""
    whole, centres = _Ranking(blocks.energy, FREQUENCY), _Ranking(blocks.centre_energy, CENTRE_FREQUENCY)
    coarse, fine = whole.judges[0] + whole.judges[1], whole.whitened(FREQUENCY >= _FINE)
    of_bins = group_means(np.log(fine)[None], coarse, blocks.bins, [0.25])[0, :, 0]
    rough, smoothest = np.exp(blocks.along_brightness(of_bins)), float(np.exp(of_bins.min()))

    # Flat for its brightness suits noise that follows the signal. Flattest of all finds water among land.
    by_flatness = whole.by_flatness(rough, _SHARES)
    tables = [
        _pooled_logs(by_flatness, _POOLED),
        _pooled_logs(whole.by_flatness(smoothest, _FLATTEST_SHARES), _PAIRED),
        _pooled_logs(centres.by_flatness(rough, _SHARES[:-1]), np.eye(4)),
        _pooled_logs(centres.by_flatness(smoothest, _FLATTEST_SHARES), np.eye(4)),
    ]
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
        blocks.cancelled,
        4 * blocks.holes,
    ]
    return Spectra(rough, by_flatness, [table - tables[0][1].mean() for table in tables], np.array(others))


def estimate_correlation(spectra: Spectra) -> Correlation:
    """`ChannelNoise.correlation`. The network is asked both ways round, so that it favours neither axis."""
    upright, turned = judge("colour", np.array([spectra.features(), spectra.features(turned=True)]))
    log_power = (upright.reshape(len(_KNOTS), -1) + turned.reshape(len(_KNOTS), -1).T) / 2
    power = np.exp(log_power - log_power.max())
    lags = np.einsum("ya,ab,xb->yx", LAGS_OF_POWER, power, LAGS_OF_POWER)
    lags /= lags[0, 0]
    return WHITE if abs(lags.ravel()[1:]).max() < _NEGLIGIBLE else tuple(map(tuple, lags.round(4).tolist()))


def variance_by_lag(basis: Doubles) -> Doubles:
    """What a covariance of 1 at each lag adds to the variance of each row of a basis of up to 8 pixels."""
    basis = np.pad(basis, [(0, 0), (0, 8 - basis.shape[1])])
    one_way = np.array([(basis[:, lag:] * basis[:, : 8 - lag]).sum(1) for lag in range(8)]).T
    return one_way * np.where(np.arange(8), 2, 1)


def spectrum_of(correlation: Correlation, basis: Doubles = COSINES) -> Doubles:
    """The variance of each product of two rows of `basis`, in noise of unit variance."""
    along = variance_by_lag(basis)[:, : len(correlation)]
    return np.einsum("ay,yx,bx->ab", along, np.array(correlation), along).ravel().clip(1e-4)
