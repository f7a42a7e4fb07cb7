"""The noise that one set of blocks shows, and how sure that is."""

from typing import Any, NamedTuple

import numpy as np

from sparsenb.noise.channel import ChannelNoise, smoothness_of
from sparsenb.noise.estimate import bounds, colour, curve
from sparsenb.noise.estimate.blocks import Blocks
from sparsenb.noise.local_check import SURELY_HIGHER
from sparsenb.support.quantiles import median, quantile

_HIDDEN = "texture hides the noise, so this is a cautious estimate"
UNSURE = 0.25  # the relative error in variance from which an estimate is called cautious
_SMOOTH = 0.5  # the correlation of neighbours
_MAYBE_SCENE = 0.3  # a relative error
_IN_DOUBT, _MOSTLY_NOISE = 0.05, 0.6  # shares of the bound
_LEAST_LEVEL = 0.01  # the factor on sigma to which a place may lower it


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
    error = quantile(points.error, 0.2)
    sure = error < UNSURE
    if error > _MAYBE_SCENE and not radar and smoothness_of(correlation) > _SMOOTH and evidence.is_uneven:
        # Such detail is all noise or all scene, as in a town. Taking it by mistake is the greater harm.
        sure = False
        points = points._replace(variance=np.minimum(points.variance, _IN_DOUBT * points.bound))
    # An error that all brightnesses share leaves the curve's shape as it is.
    shaped = (
        points._replace(error=np.sqrt(points.error**2 - (0.9 * points.error.min()) ** 2)) if sure else points
    )
    fitted = curve.fit_constant(shaped) if radar else curve.fit_curve(shaped)
    loudest = bounds.estimate_loudest(
        bounds.regional_features(blocks, evidence, fitted.at(blocks.mean), points)
    )
    # Where texture outweighs the noise, louder detail at a brightness that the sample lacks is texture too.
    may_rise = sure and median(points.variance / points.bound) > _MOSTLY_NOISE
    noise = noise_along(
        fitted,
        blocks.offset,
        blocks.unit,
        correlation=correlation,
        # The local check raises the level only as far as a place bears out, so leave it room.
        levels=(_LEAST_LEVEL, 2 * loudest**0.5 if loudest > SURELY_HIGHER else 1),
        measured=tuple(blocks.offset + blocks.unit * points.signal[[0, -1]]) if may_rise else (),
        note="" if sure else _HIDDEN,
        plausible_sigma=None if sure else blocks.unit * float(points.most.min()) ** 0.5,
    )
    return Estimate(noise, error, curve.is_proportional(shaped, fitted, -blocks.offset / blocks.unit))


def noise_along(fitted: curve.Curve, offset: float, unit: float, **others: Any) -> ChannelNoise:
    """A curve in the data's units, with `others` of the model's fields. A quieter place may lower it."""
    signal, variance = offset + unit * fitted.signal, fitted.variance * unit**2
    is_new = np.concatenate([[True], signal[1:] > signal[:-1]])  # a large offset may round knots together
    signal, variance = signal[is_new], variance[is_new]
    others.setdefault("levels", (_LEAST_LEVEL, 1))
    return ChannelNoise(
        tuple(signal.tolist()),
        tuple(variance.tolist()),
        least_variance=min(variance) if len(variance) > 1 else 0,
        **others,
    )
