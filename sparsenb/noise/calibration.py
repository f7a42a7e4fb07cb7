"""One channel's maps of offset, read noise and gain, from frames that are seen one at a time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import median_filter
from scipy.signal import savgol_filter

from sparsenb.errors import InputError
from sparsenb.geometry.tiling import whole
from sparsenb.noise.frame_sums import FrameSums
from sparsenb.noise.pixel_maps import at_pixels, over_regions
from sparsenb.support.array_types import Doubles, Floats, Shape

FEWEST_DARKS, FEWEST_FLATS = 8, 2
_HOT = 10  # times the usual scatter of a dark pixel's values, among pixels and in time
_MOST_CLIPPED, _MOST_SATURATED = 0.1, 0.01  # shares of the pixels
_LEAST_LIGHT = 3  # read noises
_LAMP_SCALE = 33  # pixels. What changes more slowly across a flat is its lighting
_FAR_OFF = 0.25  # of its neighbours' light. Such a pixel says nothing of the lighting
_COSMIC = 6  # sigmas
_MOST_SHRUNK = 2  # standard errors
_SIGMA_PER_DEVIATION = 1.4826  # of normal values, per median absolute one

Frame = NDArray[Any]  # (Y, X) floats, with NaN where a pixel is missing


class Darks:
    def __init__(self, shape: Shape) -> None:
        self._sums, self._zero = FrameSums.empty(shape), 0.0
        self._frames = self._clipped = 0

    def add(self, frame: Frame) -> None:
        if not self._frames:  # so that float32 holds what is left
            self._zero = float(np.median(np.nan_to_num(frame)))
        self._sums.add((frame - self._zero).astype(np.float32))
        self._frames += 1
        if not (frame < 0).any():
            self._clipped += int(np.count_nonzero(frame == 0))

    def maps(self) -> tuple[Doubles, Doubles]:
        """The offsets and read noises, with NaN for hot and stuck pixels."""
        sums = self._sums
        variance = np.where(sums.count >= FEWEST_DARKS, sums.variance, 0)
        if not (usual := float(np.median(variance))):
            raise InputError("the dark frames show no noise: most pixels are missing, or never change")
        if self._clipped > _MOST_CLIPPED * self._frames * variance.size:
            raise InputError(
                "the dark frames are cut off at 0: raise the camera's offset, and record them again"
            )
        deviation = sums.mean - _regional(sums.mean)
        scatter = np.hypot(_SIGMA_PER_DEVIATION * np.median(abs(deviation)), usual**0.5)
        # Where rounding hides the noise, a sound pixel too may keep one value.
        is_stuck = (variance == 0) & ((sums.count < FEWEST_DARKS) | (np.quantile(variance, 0.05) > usual / 8))
        bad = is_stuck | (abs(deviation) > _HOT * scatter)
        variance = np.where(bad, usual, np.maximum(variance, usual / 100))
        count = np.maximum(sums.count, FEWEST_DARKS)
        log_variance = _shrunk(np.log(variance), 2 / (count - 1)) + 1 / (count - 1)  # a logarithm's bias
        offset = _shrunk(np.where(bad, sums.mean - deviation, sums.mean), variance / count)
        return np.where(bad, np.nan, self._zero + offset.astype(float)), np.exp(log_variance / 2, dtype=float)


class Flats:
    """The lamp may flicker or change, since each frame is compared with the last at its own brightness."""

    def __init__(self, offset: Doubles, read_noise: Doubles, dark_frames: int) -> None:
        self._offset, self._read_variance, self._dark_frames = offset, read_noise**2, dark_frames
        self._least_light = _LEAST_LIGHT * float(np.median(read_noise))
        self._sums = FrameSums.empty(offset.shape)
        self._last: Frame | None = None
        self._gains: list[float] = []  # from each pair of frames
        self._saturated = 0

    def add(self, frame: Frame) -> None:
        light, last, self._last = frame - self._offset, self._last, None
        if not (known := np.isfinite(light)).any() or light[known].mean() < self._least_light:
            return
        if np.count_nonzero(frame == frame[known].max()) > _MOST_SATURATED * frame.size + 1:
            self._saturated += 1
            return
        self._sums.add(light.astype(np.float32))
        self._last = light
        if last is not None:
            self._gains.append(self._gain_between(light, last))

    def _gain_between(self, light: Frame, last: Frame) -> float:
        """The variance of their difference, less the read noise's, for each count of light."""
        known = np.isfinite(light + last)
        light, last = light[known], last[known]
        ratio = light.sum() / last.sum()
        squares = np.square(light - ratio * last)
        usual = squares <= _COSMIC**2 * squares.mean()
        photons = squares - (1 + ratio**2) * self._read_variance[known]
        return float(photons.sum(where=usual) / (light + ratio**2 * last).sum(where=usual))

    def gains(self, typical: float | None) -> Doubles:
        """In counts per electron, or NaN for a missing pixel. `typical` is measured unless given."""
        if not self._gains:
            cause = "saturated" if self._saturated else "no brighter than the dark frames"
            raise InputError(f"the flats are {cause}: light the sensor to about half its range")
        typical = typical or float(np.median(self._gains))
        if not typical > 0:
            raise InputError("the flats show no photon noise: they must be separate exposures, as recorded")
        light, count = self._sums.mean, np.maximum(self._sums.count, 1)
        lamp = _lighting(light)
        variance = (typical * lamp + self._read_variance) / count + self._read_variance / self._dark_frames
        is_lit = lamp > self._least_light
        relative = np.where(is_lit, light / lamp, 1)
        is_far_off = abs(relative - 1) > _FAR_OFF
        shrunk = _shrunk(
            np.where(is_far_off, 1, relative), variance / np.maximum(lamp, self._least_light) ** 2
        )
        is_sure = abs(light - lamp) > _COSMIC * np.sqrt(abs(variance))
        return np.where(
            self._sums.count > 0, typical * np.where(is_far_off & is_sure, relative, shrunk), np.nan
        )


def _lighting(light: Floats) -> Floats:
    nearby = median_filter(light, 3, mode="mirror")
    smooth = np.where(abs(light - nearby) > _FAR_OFF * nearby, nearby, light)
    for axis, side in enumerate(light.shape):
        smooth = savgol_filter(smooth, min(_LAMP_SCALE, side), min(2, side - 1), axis=axis)
    return smooth


def _regional(values: Floats) -> Floats:
    return at_pixels(over_regions(values), whole(values.shape))


def _shrunk(measured: Floats, error_variance: Floats | Doubles) -> Floats:
    """Nearer to their regions' values, as far as they differ by chance. Few frames then add little noise."""
    deviation = measured - _regional(measured)
    real = max(float(np.mean(deviation**2 - error_variance, dtype=float)), 0)
    limit = _MOST_SHRUNK * np.sqrt(error_variance)
    by_chance = deviation * error_variance / (error_variance + real)
    return measured - (by_chance.clip(-limit, limit) if real else deviation)
