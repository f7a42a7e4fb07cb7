"""How neighbouring pixels' noise correlates: the part of the flattest blocks' spectrum that is not scene."""

import math
from typing import NamedTuple

import numpy as np

from sparsenb.kernels.cpu.blocks import COSINES, TINY
from sparsenb.kernels.cpu.statistics import cuts_of, part_spectra, ranked, weighed
from sparsenb.noise.channel import WHITE, Correlation
from sparsenb.noise.estimate.blocks import CENTRE_FREQUENCY, FREQUENCY, Blocks, group_means
from sparsenb.noise.estimate.networks import opinions
from sparsenb.support.array_types import Doubles, Floats, Integers
from sparsenb.support.quantiles import median, quantile

_SHARES = (0.03, 0.12, 0.4, 0.9)  # of the blocks, from the flattest on
_FLATTEST_SHARES = (0.015, 0.06, 0.25)
_SWELL_SHARES = (0.05, 0.2, 0.5, 0.8)  # of the regions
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
_VARIANCE_OF_POWER = np.outer(LAGS_OF_POWER[0], LAGS_OF_POWER[0]).ravel()


class Spectra(NamedTuple):
    """What the blocks show, before anything is judged."""

    rough: Floats  # each block's likely fine detail, going by its brightness alone
    by_flatness: Doubles  # (parts, 64): mean energies over `rough`, from the flattest blocks to the busiest
    tables: list[Doubles]  # (parts, Y, X) logarithms of energies, for the network
    others: Doubles

    def features(self, turned: bool = False) -> Doubles:
        """If `turned`, those of the same blocks with Y and X exchanged."""
        tables = (table.swapaxes(1, 2) if turned else table for table in self.tables)
        return np.concatenate([np.concatenate(list(tables), None) / 2, self.others]).clip(-6, 6)


def _bands(frequency: Integers) -> Doubles:
    """Weights for the mean of the coarse even frequencies, of the coarse odd ones, and of any fine ones."""
    is_coarse = (frequency > 0) & (frequency <= _COARSE)
    bands = is_coarse & (frequency % 2 == 0), is_coarse & (frequency % 2 == 1), frequency >= _FINE
    return np.array([band / band.sum() for band in bands if band.any()])


_BANDS, _CENTRE_BANDS = _bands(FREQUENCY), _bands(CENTRE_FREQUENCY)


class _Ranking:
    """Sorts blocks by flatness. A frequency that chose its own blocks would look too quiet, so the even ones
    are ranked by the odd ones, and the odd by the even.
    """

    def __init__(self, energy: Floats, frequency: Integers, bands: Doubles, variance: float) -> None:
        self._energy, self._is_odd = energy, frequency % 2 == 1
        self._typical = median(energy[:: len(energy) // 300 + 1].T.copy())
        self._typical += 1e-4 * self._typical[1:].mean() + 1e-9 * variance + TINY
        self.whitened = weighed(bands / self._typical, energy)
        self.whitened += 1e-9

    def by_flatness(self, factors: Floats, shares: tuple[float, ...]) -> Doubles:
        """(parts, frequencies): the means of the blocks' energies times their `factors`."""
        cuts = cuts_of(np.array([0, len(factors)]), shares)[:-1]
        by_even, by_odd = (
            part_spectra(self._energy, factors, ranked(ranks), cuts) for ranks in self.whitened[:2] * factors
        )
        parts = (np.where(self._is_odd, by_even, by_odd) + 1e-5 * self._typical).astype(float)
        parts[:, 0] = (parts[:, 1] + parts[:, math.isqrt(len(self._typical))]) / 2
        return parts


def _logs(energies: Doubles) -> Doubles:
    side = math.isqrt(energies.shape[1])
    return np.log(energies).reshape(-1, side, side)


def _swell_over_detail(blocks: Blocks) -> list[float]:
    """Scenes have more power beyond a block than within it. Even smooth noise, where it is bare, has not."""
    logs = blocks.log_swell[None]
    filled = blocks.region_sizes >= min(4 * blocks.overlap, int(blocks.region_sizes.max()))
    of_regions = blocks.region_sums(logs)[0, filled] / blocks.region_sizes[filled]
    of_bins = blocks.bin_means(logs[0])
    return [
        *(2 * quantile(of_regions, share) for share in _SWELL_SHARES),
        2 * of_bins.min(),
        2 * median(of_bins),
    ]


def spectra_of(blocks: Blocks, radar: bool) -> Spectra:
    """Noise is equally strong in every block, and texture comes and goes: so compare flat and busy blocks."""
    details, variance = blocks.details, float(blocks.details.variance.mean())
    whole = _Ranking(details.energy, FREQUENCY, _BANDS, variance)
    centres = _Ranking(details.centre_energy, CENTRE_FREQUENCY, _CENTRE_BANDS, variance)
    even, odd, fine = whole.whitened
    coarse = even + odd
    of_bins = group_means(np.log(fine)[None], coarse, (0.25,), blocks.bins)[0, :, 0]
    rough = np.exp(blocks.along_brightness(of_bins))
    over_rough = np.reciprocal(rough)
    over_smoothest = np.full(len(blocks), math.exp(-of_bins.min()), np.float32)

    # Flat for its brightness suits noise that follows the signal. Flattest of all finds water among land.
    by_flatness = whole.by_flatness(over_rough, _SHARES)
    tables = [
        _POOLED @ _logs(by_flatness) @ _POOLED.T,
        _PAIRED @ _logs(whole.by_flatness(over_smoothest, _FLATTEST_SHARES)) @ _PAIRED.T,
        _logs(centres.by_flatness(over_rough, _SHARES[:-1])),
        _logs(centres.by_flatness(over_smoothest, _FLATTEST_SHARES)),
    ]
    fine, coarse = fine * over_rough, coarse * over_rough
    flat = ranked(coarse)[: 2 * len(blocks) // 5]
    patchiness = blocks.patchiness(blocks.less_bin_means(np.log([fine, coarse])))
    finest = by_flatness[:, FREQUENCY >= _FINE].mean(1) * median(rough)
    others = [
        *np.minimum(2 * blocks.rounding / finest[[0, -1]], 4),
        *2 * np.sort(patchiness)[:, [len(of_bins) // 5, len(of_bins) // 2]].ravel(),
        *_swell_over_detail(blocks),
        4 * median(details.skewness[flat[:: len(flat) // 1000 + 1]]),  # it ignores edges and bright targets
        4 * median(details.spikiness[flat]),
        *2 * np.log([fine[flat], coarse[flat]]).std(1),
        (of_bins.max() - of_bins.min()) / 2,
        math.log(len(blocks) / 1000),
        math.log(blocks.overlap) / 2,
        radar,
        blocks.cancelled,
        4 * blocks.holes,
    ]
    level = tables[0][1].mean()
    return Spectra(rough, by_flatness, [table - level for table in tables], np.array(others))


def estimate_correlation(spectra: Spectra) -> Correlation:
    """`ChannelNoise.correlation`. The network is asked both ways round, so that it favours neither axis."""
    outputs = opinions("colour", np.array([spectra.features(), spectra.features(turned=True)]))
    # Fits may put the same noise's power at different knots, so a mean of their logarithms would lose it.
    powers = np.exp(outputs - outputs.max(-1, keepdims=True))
    powers /= (powers @ _VARIANCE_OF_POWER)[..., None]
    upright, turned = powers.sum(0).reshape(2, len(_KNOTS), -1)
    power = upright + turned.T
    lags = LAGS_OF_POWER @ power @ LAGS_OF_POWER.T
    lags /= lags[0, 0]
    return WHITE if abs(lags.ravel()[1:]).max() < _NEGLIGIBLE else tuple(map(tuple, lags.round(4).tolist()))


def variance_by_lag(basis: Doubles) -> Doubles:
    """What a covariance of 1 at each lag adds to the variance of each row of a basis of up to 8 pixels."""
    basis = np.pad(basis, [(0, 0), (0, 8 - basis.shape[1])])
    one_way = np.array([(basis[:, lag:] * basis[:, : 8 - lag]).sum(1) for lag in range(8)]).T
    return one_way * np.where(np.arange(8), 2, 1)


COSINES_BY_LAG = variance_by_lag(COSINES)


def spectrum_of(correlation: Correlation, by_lag: Doubles = COSINES_BY_LAG) -> Doubles:
    """The variance of each product of two rows of a basis, in noise of unit variance."""
    along = by_lag[:, : len(correlation)]
    return np.maximum(along @ np.array(correlation) @ along.T, 1e-4).ravel()
