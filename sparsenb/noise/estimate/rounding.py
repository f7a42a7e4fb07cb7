"""The noise that rounding adds to a band with few levels."""

import numpy as np

from sparsenb.noise.channel import ChannelNoise
from sparsenb.noise.estimate.sample import Sample

_FEWEST_LEVELS, _PIXELS_PER_LEVEL = 6, 10


def rounding_variance(sample: Sample) -> float:
    """0 unless most values lie one step from the next, as a drawing's few shades do not."""
    gaps = np.diff(sample.histogram[0])
    if not _FEWEST_LEVELS <= len(gaps) + 1 <= len(sample.sorted_few) / _PIXELS_PER_LEVEL:
        return 0.0
    step = float(np.median(gaps))
    return step**2 / 12 if step < 1.01 * gaps.min() else 0.0


def at_least_rounding(noise: ChannelNoise, sample: Sample) -> ChannelNoise:
    """However cautious an estimate is, the error of rounding is known to be there."""
    if noise.plausible_sigma is None or noise.looks is not None:
        return noise
    if max(noise.variance) >= (least := rounding_variance(sample)):
        return noise
    plausible = max(noise.plausible_sigma, least**0.5)
    return ChannelNoise((0,), (least,), levels=noise.levels, note=noise.note, plausible_sigma=plausible)
