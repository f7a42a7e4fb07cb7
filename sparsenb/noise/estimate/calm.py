"""The noise in a region where, a user says, all detail but a smooth trend is noise."""

from dataclasses import replace

import numpy as np

from sparsenb.noise.channel import WHITE, ChannelNoise, Correlation, least_patch_variance
from sparsenb.noise.estimate.sample import Sample, before_enlarging
from sparsenb.support.array_types import Doubles, Mask

SMALLEST_SIDE, FEWEST_PIXELS = 8, 256  # which measure the sigma of white noise to 4.4%
_PIECE = 48  # the side of the pieces that each have a trend of their own
_PIXELS_PER_TERM = 128  # so that a trend takes little of the noise with it
_LAGS = 8
_BEYOND_CHANCE = 3.5  # standard errors
_AGREEING = 1.3  # the ratio of variances within which the region bears out the whole image's curve
_LEVELS = (0.01, 1.0)  # a quieter place may lower the model, and none may raise it


def calm_noise(sample: Sample, found: ChannelNoise) -> ChannelNoise | None:
    """None if the region shows no noise. It has one brightness, so what was `found` in the whole image says
    how the noise changes with that.
    """
    sample, replication = before_enlarging(sample)
    detail, used, freedom = _detail(sample)
    if used.sum() < FEWEST_PIXELS // 2 or np.ptp(sample.pixels[used].astype(float)) == 0:
        return None
    variance = float(np.square(detail).sum() / freedom)
    if not 1e-300 < variance < 1e300:
        return None
    trend = (sample.pixels - detail)[used]
    noise = _through(found, trend[:: len(trend) // 4096 + 1], variance)
    return replace(
        noise,
        correlation=_correlation(detail / variance**0.5, used),
        replication=replication,
        levels=() if replication else _LEVELS,
        measured=(),
        note="",
    )


def _through(found: ChannelNoise, signal: Doubles, variance: float) -> ChannelNoise:
    """A model with this mean variance at these signals."""

    def excess(noise: ChannelNoise) -> float:
        return float(noise.variance_at(signal).mean() / variance)

    if found.looks is not None:
        for _ in range(20):  # the variance is nearly in inverse proportion to the looks
            found = replace(found, looks=min(max((found.looks or 1) * excess(found) ** 0.6, 0.1), 1e12))
        return found
    # Any other curve may have been bent by the texture that made the user point at a region.
    if found.kind != "poisson-gaussian" or found.note or not 1 / _AGREEING < excess(found) < _AGREEING:
        return ChannelNoise((0.0,), (variance,))
    factor = 1 / excess(found)
    return ChannelNoise(
        found.signal,
        tuple(factor * point for point in found.variance),
        least_variance=factor * found.least_variance,
    )


def _detail(sample: Sample) -> tuple[Doubles, Mask, int]:
    """The pixels less their trend, which of them count, and their degrees of freedom."""
    count, height, width = sample.pixels.shape
    detail, used, terms = np.zeros(sample.pixels.shape), np.zeros(sample.pixels.shape, bool), 0
    for window, top, left in np.ndindex(count, down := -(-height // _PIECE), across := -(-width // _PIECE)):
        rows = slice(top * height // down, (top + 1) * height // down)
        piece = window, rows, slice(left * width // across, (left + 1) * width // across)
        valid = sample.valid[piece]
        if valid.sum() < _PIXELS_PER_TERM // 2:
            continue
        y, x = ((place - place.mean()) / _PIECE for place in np.nonzero(valid))
        is_large = len(y) >= 6 * _PIXELS_PER_TERM
        powers = np.array([np.ones(len(y)), y, x, *((y * y, y * x, x * x) if is_large else ())])
        values = sample.pixels[piece][valid].astype(float)
        values -= values.mean()
        # einsum, since the bits of a BLAS product may follow the thread count.
        factors = np.linalg.lstsq(np.einsum("ip,jp->ij", powers, powers), (powers * values).sum(1))[0]
        detail[piece][valid] = values - np.einsum("i,ip->p", factors, powers)
        used[piece] = valid
        terms += len(powers)
    return detail, used, int(used.sum()) - terms


def _correlation(detail: Doubles, used: Mask) -> Correlation:
    """Out to the farthest lag, along each axis, that stands out from chance."""
    products, pairs = _lagged_sums(detail), _lagged_sums(used.astype(float))
    lags = products / pairs.clip(1)
    lags /= lags[0, 0]
    near = np.square(lags[:3, :3])
    spread = (4 * near.sum() - 2 * near[0].sum() - 2 * near[:, 0].sum() + 1) ** 0.5  # Bartlett's formula
    down, across = np.nonzero(abs(lags) * pairs.clip(0) ** 0.5 > _BEYOND_CHANCE * spread)
    if not down.any() and not across.any():
        return WHITE
    # One lag more, since cutting a correlation short distorts the finest detail most.
    lags = lags[: down.max() + 2, : across.max() + 2]
    lags[0, 0] -= min(least_patch_variance(lags), 0)  # no pattern can have a negative variance
    return tuple(map(tuple, (lags / lags[0, 0]).round(4).tolist()))


def _lagged_sums(planes: Doubles) -> Doubles:
    """The sums of products of pixels that lie 0 to 7 apart, averaged over the two diagonals."""
    padded = [side + _LAGS for side in planes.shape[1:]]
    power = np.square(abs(np.fft.rfft2(planes, padded))).sum(0)
    sums = np.fft.irfft2(power, padded)[:_LAGS]
    return (sums[:, :_LAGS] + sums[:, -np.arange(_LAGS)]) / 2
