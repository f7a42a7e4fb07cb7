"""From the sums of a recording's frames to the maps that take out its fixed pattern."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sparsenb.noise import ChannelNoise
from sparsenb.noise.frame_sums import FrameSums
from sparsenb.noise.pixel_maps import PixelMaps
from sparsenb.patterns.fixed.bad_pixels import FEWEST_SURE, bad_pixels
from sparsenb.patterns.fixed.grain import MOST_GAIN, Grain, grain_in
from sparsenb.support.array_types import Doubles, Floats, Mask

DenoisePlane = Callable[[Floats, ChannelNoise], Floats]  # NaN stays

_QUIETEST_PLACE = 0.3  # of the grain's sigma
_POINTS_BETWEEN = 4
_MOST_GAIN_ERROR = 5 * MOST_GAIN


class Findings(NamedTuple):
    mean: Floats  # with NaN where it is unknown, or a pixel is bad
    grain: Grain
    bad: Mask | None

    def maps(self, denoise: DenoisePlane, zero: float, unit: float) -> PixelMaps:
        """In the data's units, where a value of the frames stands for `zero + unit * value`."""
        mean, grain, bad = self
        if grain.fixed is None:
            return PixelMaps(bad=bad)

        def at_each_pixel(values: Doubles) -> Floats:
            return np.nan_to_num(np.interp(scene, grain.brightness, values).astype(np.float32))

        white = grain.fixed + grain.changing
        scene = denoise(mean, _noise_through(grain.brightness, white))
        offset = np.nan_to_num(mean - scene) * at_each_pixel(grain.fixed / white)
        if grain.of_gain is None:
            return PixelMaps(offset=offset * np.float32(unit), bad=bad)
        light = np.fmax(scene - np.float32(grain.darkest), np.float32(grain.fixed.min() ** 0.5 or 1e-30))
        excess = (offset * at_each_pixel(grain.of_gain) / light).clip(-_MOST_GAIN_ERROR, _MOST_GAIN_ERROR)
        offset -= excess * light
        return PixelMaps(zero + unit * grain.darkest, offset * np.float32(unit), 1 + excess, bad=bad)


def findings_in(sums: FrameSums, runs: Sequence[Floats], run_length: int, doubt: float) -> Findings | None:
    """None unless there is a fixed grain or a bad pixel. The last three arguments are those of `grain_in`."""
    grain = grain_in(runs, run_length, doubt)
    if grain is None:
        return None
    mean = np.where(2 * sums.count > sums.count.max(), sums.mean, np.float32(np.nan))
    bad = bad_pixels(sums, mean, grain)
    if bad is not None:
        mean[bad] = np.nan
    if grain.is_in_doubt and (bad is None or bad.sum() < FEWEST_SURE):  # else the sensor has shown itself
        grain = replace(grain, fixed=None)
    return None if bad is None and grain.fixed is None else Findings(mean, grain, bad)


def _noise_through(brightness: Doubles, variance: Doubles) -> ChannelNoise:
    """A curve whose sigma, as that of gains does, runs straight between these points. It is level beyond."""
    margin = np.ptp(brightness) + variance.max() ** 0.5
    between = np.linspace(brightness[:-1], brightness[1:], _POINTS_BETWEEN + 1)
    signal = np.unique(np.r_[brightness.min() - margin, between.ravel(), brightness.max() + margin])
    sigma = np.interp(signal, brightness, np.sqrt(variance))
    return ChannelNoise(tuple(signal), tuple(sigma**2), levels=(_QUIETEST_PLACE, 1))
