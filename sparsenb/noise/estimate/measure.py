"""The noise that one set of blocks shows, and how sure that is."""

from typing import NamedTuple

import numpy as np

from sparsenb.noise.channel import ChannelNoise
from sparsenb.noise.estimate import bounds, colour, curve
from sparsenb.noise.estimate.blocks import Blocks

_HIDDEN = "texture hides the noise, so this is a cautious estimate: give sigma to remove more"
UNSURE = 0.25  # the relative error in variance from which an estimate is called cautious
_LEAST_LEVEL = 0.01  # the factor on sigma to which a place may lower it
_VARIED = 1.5  # a ratio of variances that the local check can tell from chance


class Estimate(NamedTuple):
    noise: ChannelNoise
    error: float  # of the variance at its surest brightnesses, relative
    proportional: bool  # whether the noise may be in proportion to the signal


def measure(blocks: Blocks, radar: bool = False) -> Estimate:
    """With `radar`, the blocks are known to hold the logarithm of speckle."""
    spectra = colour.spectra_of(blocks, radar)
    correlation = colour.estimate_correlation(spectra)
    evidence = bounds.evidence_of(blocks, spectra, correlation, radar)
    points = bounds.estimate_points(blocks, evidence)
    fitted = curve.fit_constant(points) if radar else curve.fit_curve(points)
    loudest = bounds.estimate_loudest(
        bounds.regional_features(blocks, evidence, fitted.at(blocks.mean), points)
    )

    error = float(np.quantile(points.error, 0.2))
    sure = error < UNSURE
    signal, first = np.unique(blocks.offset + blocks.unit * fitted.signal, return_index=True)
    variance = fitted.variance[first] * blocks.unit**2
    noise = ChannelNoise(
        tuple(signal),
        tuple(variance),
        least_variance=variance.min() if len(variance) > 1 else 0,
        correlation=correlation,
        # The local check raises the level only as far as a place bears out, so leave it room.
        levels=(_LEAST_LEVEL, 2 * loudest**0.5 if loudest > _VARIED else 1),
        measured=tuple(blocks.offset + blocks.unit * points.signal[[0, -1]]) if sure else (),
        note="" if sure else _HIDDEN,
    )
    return Estimate(noise, error, curve.is_proportional(points, fitted, -blocks.offset / blocks.unit))
