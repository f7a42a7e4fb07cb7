"""Offsets and gains that differ from line to line: how large they are in a sample, and each line's own."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from sparsenb.engine.spectral.faults.outliers import FAR, MEDIAN_SIZE
from sparsenb.kernels.cells import shifted
from sparsenb.noise.estimate.residues import own_shares
from sparsenb.support.array_types import Array, ArrayModule, Doubles, Floats, Mask

SEGMENTS = 4  # of a line. An error is the same in all of them, and the scene's misfit is not
_FAINTEST = 0.15**2  # the variance of errors that matter, over that of a pixel's misfit
_DOUBT = 12  # the logarithm of the ratio that chance never reaches, times the root of the number of lines
_FEWEST_LINES = 12
_LEAST_OWN = 0.2
_AROUND = 4  # lines on each side, over which errors mostly cancel and the scene does not
_NEAR = 2 * _AROUND + 1
_CLIPPED, _KEPT_BY_CLIPPING = 9, 0.915  # squares are held to so many medians, which leaves this much


def segment_sums(values: Array, along: int) -> Array:
    """(..., segments, lines) from (..., Y, X) floats."""
    values = values if along == 1 else values.swapaxes(-1, -2)
    length = values.shape[-2]
    is_in = np.arange(length) // (length // SEGMENTS) == np.arange(SEGMENTS)[:, None]
    return is_in.astype(values.dtype) @ values


def error_variances(means: Sequence[Doubles], whole: Sequence[Mask]) -> Doubles:
    """Each band's, or 0 if in any doubt; from its (bands, segments, lines) mean misfits in each square.

    `whole` tells the (bands, lines) that count. Neither a few lines, as of roads, nor a fringe are errors.
    """
    steps = np.concatenate([np.diff(each) for each in means], 2) / 2**0.5
    counted = np.concatenate([each[:, 1:] & each[:, :-1] for each in whole], 1)
    lines = counted.sum(1)
    total = _usual(np.square(steps.mean(1)), counted) / _KEPT_BY_CLIPPING
    by_chance = _usual(steps.var(1, ddof=1), counted) / SEGMENTS
    bar = by_chance * np.exp(_DOUBT / np.sqrt(lines.clip(1)))
    variances = np.where((lines >= _FEWEST_LINES) & (total > bar), total - by_chance, 0)
    if (bands := np.flatnonzero(variances > _FAINTEST)).size:
        power = np.concatenate(
            [_power(each[bands].mean(1) * ok[bands]) for each, ok in zip(means, whole, strict=True)], 1
        )
        white = np.median(power, 1) / np.log(2) * counted.shape[1] / lines[bands]
        variances[bands] *= white > np.maximum(bar[bands], total[bands] / 20)
    return variances * (variances > _FAINTEST)


def _usual(squares: Doubles, counted: Mask) -> Doubles:
    """The mean of each band's counted values, which a few large ones do not sway."""
    counts = counted.sum(1).clip(1)[:, None]
    median = np.take_along_axis(np.sort(np.where(counted, squares, np.inf), 1), counts // 2, 1)
    return np.where(counted, np.minimum(squares, _CLIPPED * median), 0).sum(1) / counts[:, 0]


def _power(profiles: Doubles) -> Doubles:
    taper = np.hanning(profiles.shape[1] + 2)[1:-1]
    return abs(np.fft.rfft(profiles * taper)) ** 2 / (taper @ taper)


@dataclass(frozen=True)
class LineErrors:
    """Errors that add a multiple of some `shape` to each line: 1 for offsets, and the scene for gains."""

    variances: Floats  # (bands,), in units of a pixel's misfit. 0 where there are none
    smooth_shares: Floats  # of what neighbouring lines have in common, the part that is error and not scene
    own_shares: Floats  # the part that is the band's own, and has not come with the prediction from others

    @classmethod
    def measured(
        cls, misfits: Sequence[Floats], shapes: Sequence[Floats], along: int, mixing: Doubles
    ) -> Self:
        """From the sample's squares. Where a pixel does not count, its shape is 0.

        `mixing` is each band's part in each misfit.
        """
        means, whole = [], []
        for misfit, shape in zip(misfits, shapes, strict=True):
            weights = segment_sums(shape * shape, along).astype(float)
            usual = weights.mean(1, keepdims=True)
            means.append(segment_sums(misfit * shape, along) / np.maximum(usual, 1e-6))
            whole.append(usual[:, 0] > np.maximum(usual.mean(2) / 8, 1e-6))
        variances = error_variances(means, whole)
        own = own_shares(mixing, variances)
        variances *= (own > _LEAST_OWN) & (own * variances > _FAINTEST)
        smooth = [_smooth(each.mean(1), ok, np) for each, ok in zip(means, whole, strict=True)]
        seen = _usual(np.square(np.concatenate(smooth, 1)), np.concatenate(whole, 1))
        shares = 2 * variances / _NEAR / np.maximum(seen, 1e-12)  # twice, since so few lines measure it
        return cls(*(each.astype(np.float32) for each in (variances, shares.clip(0, 1), own)))

    def take(self, misfit: Floats, shape: Floats, along: int, xp: ArrayModule) -> Floats:
        """Subtract each line's error from `misfit`. Gives the bands' own part, shaped to broadcast."""
        misfit, shape = misfit.swapaxes(along, 1), shape.swapaxes(along, 1)
        rough, _ = _fitted(misfit, shape, xp)
        striped, sound = (xp.asarray(np.flatnonzero(each)) for each in (self.variances, self.variances == 0))
        variances, smooth_shares, own_shares = (
            xp.asarray(each)[striped, None] for each in (self.variances, self.smooth_shares, self.own_shares)
        )
        own_misfit, own_shape = misfit[striped], shape[striped]
        left = abs(own_misfit - rough[striped, None] * own_shape) * (own_shape != 0)
        usual = left.sum(1, keepdims=True) / (own_shape != 0).sum(1, np.float32, keepdims=True).clip(1, None)
        is_spot = left >= FAR * usual.clip(1, None)
        errors, weights = _fitted(own_misfit, own_shape * ~is_spot, xp)

        doubt = 1 / weights.clip(1e-6, None)
        if 2 * len(sound) > len(striped):
            # Where the sound bands are off too, the line is a road of some material that the sample lacked.
            doubt = xp.maximum(doubt, xp.square(xp.sort(abs(rough[sound]), 0)[len(sound) // 2] / MEDIAN_SIZE))
        errors *= variances / (variances + doubt)
        errors -= (1 - smooth_shares) * _smooth(errors, weights > 0, xp)
        misfit[striped] = own_misfit - errors[:, None] * own_shape
        own = xp.zeros_like(rough)
        own[striped] = own_shares * errors
        return xp.expand_dims(own, along)


def _fitted(misfit: Floats, shape: Floats, xp: ArrayModule) -> tuple[Floats, Floats]:
    weights = xp.einsum("bpl,bpl->bl", shape, shape)
    return xp.einsum("bpl,bpl->bl", misfit, shape) / xp.maximum(weights, 1e-6), weights


def _smooth(profiles: Array, counted: Mask, xp: ArrayModule) -> Array:
    total, count = (
        sum(shifted(each, _AROUND, 1, xp)) for each in (profiles * counted, counted.astype(np.float32))
    )
    return total / xp.maximum(count, 1)
