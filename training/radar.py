"""A simulated radar and the ground that it sees, for the noise estimator, the tests and the benchmark."""

from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

_MOST_FIELDS = 6


class Radar(NamedTuple):
    """Sentinel-1's GRD product is about `Radar(5, (2.1, 2.1))`."""

    looks: float
    oversampling: tuple[float, float] | None = None  # resolution over pixel spacing, along Y and X
    resampled: float = 0.0  # how far, up to half a pixel, a map's grid lies off the radar's
    taper: float = 0.72  # of the Hamming window on the spectrum

    @classmethod
    def draw(cls, rng):
        looks = rng.choice([1, 1, 2, 3, 4, 5, 5, 5, round(np.exp(rng.uniform(2, 4)))])
        if rng.random() < 0.25:
            return cls(looks)
        oversampling = rng.choice([rng.uniform(1.1, 2.5), rng.uniform(1.8, 2.4)]) * rng.lognormal(0, 0.1, 2)
        resampled = rng.choice([0, rng.uniform(0.1, 0.5)])
        return cls(looks, tuple(oversampling.clip(1.05)), resampled, rng.uniform(0.55, 0.95))

    def speckle(self, rng, shape):
        """Of unit mean. Y and X come last, and wrap around."""
        if self.oversampling is None:
            return np.float32(rng.gamma(self.looks, 1 / self.looks, shape))
        if self.looks > _MOST_FIELDS:  # the cube root of so many looks is normal (Wilson and Hilferty)
            lags = abs(fft.ifft2(self._window(shape) ** 2)) ** 2
            spectrum = fft.rfft2(rng.standard_normal(shape, np.float32)) * abs(fft.rfft2(lags)) ** 0.5
            spread = (9 * self.looks) ** -0.5
            return self._on_the_map((1 - spread**2 + spread * fft.irfft2(spectrum, shape[-2:])) ** 3)
        parts = rng.standard_normal((2, round(self.looks), *shape), np.float32)
        fields = fft.ifft2((parts[0] + 1j * parts[1]) * self._window(shape), norm="ortho")
        return self._on_the_map((abs(fields) ** 2).mean(0) / 2)

    def measure(self, rng, power, floor=0.0):
        """With speckle on the power and on the thermal noise, whose mean is then subtracted."""
        return (power + floor) * self.speckle(rng, power.shape) - floor

    def seen(self, reflectivity):
        """The mean power that the radar measures of this ground."""
        return self._on_the_map(self._focused(reflectivity))

    def _window(self, shape):
        """The spectrum of the response to a point, with unit power."""
        sides = zip(shape[-2:], self.oversampling, strict=True)
        radians = [2 * np.pi * fft.fftfreq(side) * factor for side, factor in sides]
        window = np.outer(*((self.taper + (1 - self.taper) * np.cos(r)) * (abs(r) < np.pi) for r in radians))
        return np.float32(window / np.sqrt(np.mean(window**2)))

    def _focused(self, power):
        if self.oversampling is None:
            return power
        spread = abs(fft.ifft2(self._window(power.shape))) ** 2
        return fft.irfft2(fft.rfft2(power) * fft.rfft2(spread), power.shape[-2:]).clip(power.min())

    def _on_the_map(self, power):
        for axis in (-2, -1):
            power = (1 - self.resampled) * power + self.resampled * np.roll(power, 1, axis)
        return power


class Ground(NamedTuple):
    power: np.ndarray  # (polarisations, Y, X), at the levels of Sentinel-1's VV and VH
    water: np.ndarray
    targets: np.ndarray


def farmland(rng, side, *, flooded=0.2, parcel=24, texture=1.0, targets=0.001):
    """Parcels about `parcel` pixels wide, with `texture` in dB. Some are flooded, and some hold buildings."""
    shape, count = (side, side), max(side**2 // parcel**2, 2)
    apart = np.ones(shape, bool)
    apart.flat[rng.choice(side**2, count, replace=False)] = False
    nearest = ndimage.distance_transform_cdt(apart, "taxicab", False, True)
    parcels = np.unique(np.ravel_multi_index(nearest, shape), return_inverse=True)[1].reshape(shape)

    def smooth(width):
        values = ndimage.gaussian_filter(rng.standard_normal(shape), width, mode="wrap")
        return values / values.std()

    def in_both(draw):
        """The two polarisations share most of what varies."""
        return 0.85 * draw() + 0.5 * np.array([draw(), draw()])

    wetness = ndimage.mean(smooth(side / 10), parcels, range(count))
    water = (wetness.argsort().argsort() < flooded * count)[parcels]
    land = 2.2 * in_both(lambda: rng.standard_normal(count)[parcels])
    land += texture * rng.exponential(1, count).clip(0, 3)[parcels] * in_both(lambda: smooth(1.5))
    points = ~water & (rng.random(shape) < targets * rng.exponential(1, count)[parcels] ** 2 / 2)
    land += points * rng.uniform(10, 30, shape)
    decibels = np.where(water, [[[-22]], [[-28]]], land + np.array([[[-10]], [[-17]]]))
    return Ground(np.float32(10 ** (decibels / 10)), water, points)


def any_ground(rng, scene):
    """The power of farmland, or of (windows, Y, X) pictures with a photograph's contrast."""
    count, side, _ = scene.shape
    if rng.random() < 0.4:
        if rng.random() < 0.3:  # the picture is the power, or the amplitude
            return (scene + np.exp(rng.uniform(0, 4))) ** rng.choice([1, 2])
        return np.exp((scene / np.exp(rng.uniform(3, 5.5))).clip(max=12))
    kind = {
        "flooded": rng.choice([0, rng.uniform(0, 0.6), rng.uniform(0, 1)]),
        "parcel": round(np.exp(rng.uniform(1.8, 3.8))),
        "texture": rng.uniform(0, 2),
        "targets": np.exp(rng.uniform(-9, -4)),
    }
    grounds = [farmland(rng, side, **kind).power for _ in range(min((count + 1) // 2, 3))]
    turned = [np.rot90(grounds, turns, (2, 3)).reshape(-1, side, side) for turns in (0, 1)]
    return np.concatenate(turned)[:count]


def in_logarithms(rng, scene):
    """Clean and noisy log power from any radar over any ground."""
    radar = Radar.draw(rng)
    scene = scene if radar.oversampling is None else scene[:10]  # such speckle is slow to draw
    clean = np.log(radar.seen(any_ground(rng, scene)))
    noise = np.log(radar.speckle(rng, clean.shape) + 1e-12)
    return clean + noise.mean(), clean + noise
