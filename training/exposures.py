"""Samples of noisy images whose noise is known, as the estimator would meet them."""

import io
from functools import cache
from typing import NamedTuple

import numpy as np
from PIL import Image

from training import detectors, drawings, landscapes, radar
from training.detectors import WHITE, Detector
from training.drawings import log_uniform
from training.examples import draw_pools
from training.pools import kept

_SIDE = 144
_RIPPLED = 0.6  # of smooth noise
_PHOTOGRAPHS = ("photographs", "collages", "soft")
_GROUND = {"landscapes": 60, "coarse landscapes": 26, "overviews": 10, "sparkles": 5}
_SCENES = {
    "photographs": 22, "collages": 3, "soft": 5, "leaves": 6, "cells": 28, "landscapes": 4,
    "coarse landscapes": 2, "overviews": 2, "sparkles": 5, "spots": 8, "beads": 12, "flat": 6,
}  # fmt: skip


class Exposure(NamedTuple):
    """Arrays are (windows, Y, X)."""

    clean: np.ndarray
    noisy: np.ndarray
    autocovariance: np.ndarray | None  # None where it must be measured on the noise itself
    level: np.ndarray | float = 1.0  # the local factor on sigma, which is 1 in the quieter parts
    radar: bool = False
    residue: np.ndarray | None = None  # the noise, with what other bands would leave of the scene
    missing: np.ndarray | None = None

    def lags(self):
        """The noise's autocovariance."""
        if self.autocovariance is None:
            return detectors.measured_autocovariance(self.noisy - self.clean)
        return self.autocovariance


def draw_scenes(rng, size):
    """Scenes that are easily mistaken for noise, beside those that the presets are trained on."""
    draws = {
        "landscapes": landscapes.landscape,
        "coarse landscapes": landscapes.coarse_landscape,
        "sparkles": landscapes.sparkles,
        "overviews": drawings.overview,
        "spots": drawings.spots,
        "beads": drawings.beads,
    }
    pools = {name: np.float32([draw(rng, _SIDE) for _ in range(size)]) for name, draw in draws.items()}
    return pools | {"flat": np.ones((1, _SIDE, _SIDE), np.float32)}


@cache
def scenes(seed=0, sizes=(800, 1500)):
    """Pools of pictures by name: those of the presets, and those above."""
    pools = kept(draw_pools, seed, sizes[0]) | kept(draw_scenes, seed, sizes[1])
    return {name: pools[name] for name in _SCENES}


def _before(shape, enlarging):
    side = int(shape[1] / enlarging) + 3
    return shape[0], side, side


class Exposures:
    """An endless seeded supply."""

    def __init__(self, rng, pools):
        self.rng, self.pools = rng, pools
        self.kinds = [
            (36, self._white),
            (42, self._detected),
            (13, self._correlated),
            (36, self._colour_processed),
            (16, self._enlarged),
            (3, self._compressed),
            (42, self._satellite),
            (14, self._thermal),
            (14, self._radar),
            (3, self._speckle),
        ]

    def _pick(self, options, odds):
        return options[self.rng.choice(len(options), p=np.divide(odds, sum(odds)))]

    def draw(self):
        side = self._pick([32, 48, 64, 96, 128], [1, 1.5, 2, 12, 3])
        count = self._pick([1, 2, 4, 7, 14, 30], [5, 4, 5, 4, 2, 1])
        odds, kinds = zip(*self.kinds, strict=True)
        name = self._pick(list(_SCENES), list(_SCENES.values()))
        exposure = self._pick(kinds, odds)(name, (count, side, side))
        if self.rng.random() < 0.22 and not exposure.radar:
            exposure = self._rounded(exposure)
        if self.rng.random() < 0.08:
            exposure = self._with_spikes(exposure)
        if self.rng.random() < 0.15 and not exposure.radar:
            exposure = self._with_residue(exposure, name)
        if self.rng.random() < 0.08:
            exposure = self._with_holes(exposure)
        return self._cut_up(exposure) if self.rng.random() < 0.08 else exposure

    def _cut_up(self, exposure):
        """Into tiny windows, which is what a sample becomes when its pixels turn out to be copies."""
        count, whole, _ = shape = exposure.noisy.shape
        side = min(self.rng.integers(10, 25), whole // 2)

        def cut(values):
            corner = np.broadcast_to(values, shape)[:, : 2 * side, : 2 * side]
            return corner.reshape(count, 2, side, 2, side).swapaxes(2, 3).reshape(-1, side, side)

        pictures = {
            name: getattr(exposure, name) for name in ("clean", "noisy", "level", "residue", "missing")
        }
        return exposure._replace(
            autocovariance=exposure.lags(),
            **{name: cut(values) for name, values in pictures.items() if values is not None},
        )

    def _rounded(self, exposure):
        """To steps from far below the noise to above it."""
        sigma = ((exposure.noisy - exposure.clean) / exposure.level).std()
        return self._in_steps(exposure, log_uniform(self.rng, 0.15, 3) * sigma)

    def _in_steps(self, exposure, step):
        step = np.float32(step + 1e-6)
        noisy = step * (exposure.noisy / step + self.rng.random()).round()
        return exposure._replace(noisy=noisy - (noisy - exposure.noisy).mean(), autocovariance=None)

    def _with_residue(self, exposure, name):
        noise = exposure.noisy - exposure.clean
        left = self._scene(self.rng.choice([name, "landscapes"]), noise.shape)
        loudness = log_uniform(self.rng, 0.05, 8) * noise.std() / (np.diff(left).std() + 1e-6)
        return exposure._replace(residue=noise + loudness * left)

    def _with_holes(self, exposure):
        """Gaps between scan lines, clouds, or dead pixels."""
        rng, shape = self.rng, exposure.clean.shape
        y, x = np.indices(shape[1:])[:: rng.choice([1, -1])]
        gaps = (y + rng.normal(0, 0.15) * x) / rng.uniform(9, 18) % 1 < rng.uniform(0.15, 0.55)
        clouds = drawings.field(rng, shape, (0, *[log_uniform(rng, 1.5, 8)] * 2)) > rng.uniform(0, 1)
        dead = rng.random(shape) < rng.uniform(0.02, 0.35)
        return exposure._replace(missing=np.broadcast_to(self._pick([gaps, clouds, dead], [2, 1, 1]), shape))

    def _with_spikes(self, exposure):
        """Single bright pixels that are not this detector's noise: stars, point targets, hot pixels."""
        rng, shape = self.rng, exposure.clean.shape
        height = (exposure.noisy - exposure.clean).std() * log_uniform(rng, 7, 300)
        spikes = np.zeros(shape, np.float32)
        count = rng.poisson(log_uniform(rng, 5e-5, 4e-3) * spikes.size)
        spikes.flat[rng.integers(spikes.size, size=count)] = height * rng.lognormal(
            0, rng.choice([0, 0.7]), count
        )
        return exposure._replace(clean=exposure.clean + spikes, noisy=exposure.noisy + spikes)

    def _scene(self, name, shape):
        """With a contrast like that of a 0..255 photograph, and no value below zero."""
        rng, pool, side = self.rng, self.pools[name], shape[1]
        pictures = rng.integers(
            len(pool), size=rng.choice([1, shape[0] // 2 + 1 if name in _GROUND else 1, 2, shape[0]])
        )
        windows = []
        for picture in rng.choice(pictures, shape[0]):
            top, left = rng.integers(pool.shape[1] - side + 1, size=2)
            windows.append(np.rot90(pool[picture, top : top + side, left : left + side], rng.integers(4)))
        scene = np.array(windows)
        if name == "cells" and rng.random() < 0.3:
            scene = np.maximum(scene - rng.uniform(0, 1.5), 0)
        scene = scene - min(scene.min(), 0)
        if name not in _PHOTOGRAPHS:
            scene *= 40 / (scene.std() or 1)
        return self._patterned(scene) if rng.random() < 0.07 else scene

    def _patterned(self, scene):
        """Under a colour mosaic, or with fringes or a mesh on all or part of it."""
        rng, (y, x) = self.rng, np.indices(scene.shape[1:])
        if rng.random() < 0.35:
            return scene * np.float32(rng.uniform(0.3, 1, (2, 2))[y % 2, x % 2])
        angle, rate = rng.choice([0, rng.uniform(0, np.pi)]), 2 * np.pi / log_uniform(rng, 2, 12)
        angles = angle + np.pi * np.arange(waves := rng.integers(1, 4)) / waves
        mesh = sum(np.cos(rate * (x * np.cos(a) + y * np.sin(a)) + rng.uniform(0, 7)) for a in angles)
        covered = x >= rng.choice([0, rng.uniform(0, 0.7)]) * x.shape[1]
        return np.float32(scene + log_uniform(rng, 3, 100) * covered * (mesh + waves))

    def _sigma(self, name, scene, faintest=None):
        """The same at every signal, or rising or falling with it."""
        rng = self.rng
        if name == "spots":  # so many molecules are never imaged without plain photon noise
            faintest = 2
        faintest = faintest or (1.5 if name in _PHOTOGRAPHS else rng.choice([0.003, 0.5, 1.5, 1.5]))
        sigma = log_uniform(rng, faintest, 20 if name in _GROUND else 70)
        if rng.random() < 0.7:
            return np.float32(sigma)
        relative = scene / (scene.mean() + 1e-6) + log_uniform(rng, 0.05, 3)
        return np.float32(sigma * (relative / relative.mean()) ** rng.choice([0.5, 0.5, 0.5, 1, -0.5]))

    def _normal(self, shape):
        return self.rng.standard_normal(shape, np.float32)

    def _varied(self, exposure):
        """Now and then, noise that is louder in some places: a mosaic, a vignette, a mixed batch."""
        rng, shape = self.rng, exposure.clean.shape
        if rng.random() > 0.24:
            return exposure
        ramp = np.linspace(0, 1, shape[2])
        options = [
            rng.random((shape[0], 1, 1)) + rng.uniform(0, 0.5) * ramp,
            np.where(ramp > rng.random((shape[0], 1, 1)), *rng.choice(rng.random(4), (2, shape[0], 1, 1))),
            -1.0
            * (
                np.arange(shape[1] * shape[0]).reshape(*shape[:2], 1)
                < rng.uniform(0, 0.1) * shape[0] * shape[1]
            ),
            rng.random((shape[0], 2, 2))[
                :, *(np.indices(shape[1:]) > rng.uniform(0, shape[1], (2, 1, 1))).astype(int)
            ],
        ]
        level = np.broadcast_to(log_uniform(rng, 1.5, 8) ** self._pick(options, [4, 2, 1, 2]), shape)
        level = np.float32(level / np.quantile(level[:, ::8, ::4], 0.2))
        return exposure._replace(
            noisy=exposure.clean + level * (exposure.noisy - exposure.clean), level=level
        )

    def _white(self, name, shape):
        clean = self._scene(name, shape)
        sigma = self._sigma(name, clean)
        return self._varied(Exposure(clean, clean + sigma * self._normal(shape), WHITE))

    def _correlated(self, name, shape):
        rng, clean = self.rng, self._scene(name, shape)
        kind = self._pick(["smoothing", "lag", "smear"], [5, 3, 1.5])
        kernel = detectors.scan_lag(rng, 0.92) if kind == "lag" else getattr(detectors, kind)(rng)
        white = rng.choice([0, rng.uniform(0, 0.4) ** 2])
        noise = (1 - white) ** 0.5 * detectors.wrapped(
            detectors.sensor_noise(rng, shape), kernel
        ) + white**0.5 * self._normal(shape)
        lags = (1 - white) * detectors.autocovariance_of_filter(kernel) + white * WHITE
        if kind == "smoothing" and rng.random() < _RIPPLED:
            noise, lags = detectors.with_any_ripples(rng, np.float32(noise))
        if rng.random() < 0.5:  # what filtered the noise filtered the scene too
            clean = detectors.filtered(clean, kernel)
        return self._varied(Exposure(clean, clean + self._sigma(name, clean.clip(0)) * noise, lags))

    def _colour_processed(self, name, shape):
        """One channel of a colour camera: interpolated, and with its colour smoothed much more."""
        rng = self.rng
        noise, lags, kernel = self._pick([detectors.colour_noise, detectors.demosaiced_noise], [3, 2])(
            rng, shape
        )
        if rng.random() < _RIPPLED:
            noise, lags = detectors.with_any_ripples(rng, noise)
        clean = detectors.filtered(self._scene(name, shape), kernel)
        sigma = self._sigma(name, clean.clip(0), 3)
        if rng.random() < 0.7:
            return Exposure(clean, clean + sigma * noise, lags)
        black = np.quantile(clean[:, ::4, ::4], 0.1) - rng.uniform(0.5, 2.5) * np.mean(sigma)
        expected = -detectors.mean_after_clipping(-clean, sigma, -black)
        return Exposure(expected, np.maximum(clean + sigma * noise, black), lags)

    def _detected(self, name, shape):
        rng, light = self.rng, self._scene(name, shape)
        detector = Detector.draw(rng)
        photons = log_uniform(rng, 0.01 if rng.random() < 0.3 else 1, 100 if name in _PHOTOGRAPHS else 1000)
        light = light / (light.mean() + 1e-6) + rng.choice([0, 1]) * rng.exponential(0.3)
        clean, noisy = detector.detect(rng, photons * light)
        change = rng.choice(
            ["none", "inverted", "logarithm", "background", "saturated"], p=[0.8, 0.05, 0.05, 0.05, 0.05]
        )
        if change == "inverted":
            clean, noisy = -clean, -noisy
        elif change == "logarithm" and noisy.min() > -0.5 and photons > 3:
            clean, noisy = np.log1p(clean.clip(0)), np.log1p(noisy)
        elif change in ("background", "saturated"):
            sign, sigma = (-1 if change == "background" else 1), detector.variance_at(clean.clip(1e-3)) ** 0.5
            ceiling = np.quantile(sign * clean[:, ::4, ::4], rng.uniform(0.7, 1))
            clean = sign * detectors.mean_after_clipping(sign * clean, sigma, ceiling)
            noisy = sign * np.minimum(sign * noisy, ceiling)
        exposure = Exposure(clean, noisy, detector.autocovariance)
        return self._varied(exposure) if photons > 5 and change == "none" else exposure

    def _satellite(self, _, shape):
        """Noise from far below the ground's texture to above it, resampled onto a map."""
        rng = self.rng
        name = self._pick(list(_GROUND), list(_GROUND.values()))
        clean = self._scene(name, shape)
        loudest = 3 if name == "landscapes" or rng.random() < 0.4 else 0.4
        sigma = np.median(abs(np.diff(clean))) * loudest * log_uniform(rng, 0.02, 1) + 1e-4
        widths = rng.choice([0.01, rng.uniform(0.35, 0.75)], p=[0.3, 0.7]) * rng.lognormal(0, 0.07, (2, 1))
        kernel = np.outer(*np.exp(-((np.arange(-2, 3) / widths) ** 2) / 2))
        white = rng.choice([0, rng.uniform(0, 0.5) ** 2])
        noise = (1 - white) ** 0.5 * detectors.wrapped(self._normal(shape), kernel)
        noise += white**0.5 * self._normal(shape)
        lags = (1 - white) * detectors.autocovariance_of_filter(kernel) + white * WHITE
        if rng.random() < 0.2:
            noise *= np.sqrt((clean + (dark := log_uniform(rng, 30, 600))) / (clean.mean() + dark))
        noisy = clean + sigma * noise
        if rng.random() < 0.2:  # nearest neighbours on a finer grid repeat some rows or columns
            rows, columns = np.int32(np.arange(shape[1]) / rng.choice([1, rng.uniform(1, 1.45)], (2, 1)))
            clean, noisy, lags = clean[:, rows][..., columns], noisy[:, rows][..., columns], None
        return Exposure(clean, noisy, lags)

    def _thermal(self, _, shape):
        """Ground whose texture spans only a level or two, enlarged from coarser pixels."""
        rng, factor = self.rng, self.rng.uniform(1.1, 4.2)
        coarse = self._scene(rng.choice(["landscapes", "coarse landscapes"]), _before(shape, factor))
        step = np.median(abs(np.diff(coarse))) * log_uniform(rng, 0.5, 4) + 1e-3
        sigma = log_uniform(rng, 0.03, 0.4) * step
        return self._in_steps(self._interpolated(coarse, sigma, factor, shape[1]), step)

    def _enlarged(self, name, shape):
        rng = self.rng
        factor = rng.choice([2, rng.uniform(1.1, 2), rng.uniform(1.1, 4.2)], p=[0.2, 0.5, 0.3])
        coarse = self._scene(name, _before(shape, factor))
        return self._interpolated(coarse, self._sigma(name, coarse), factor, shape[1])

    def _interpolated(self, coarse, sigma, factor, side):
        order = self.rng.choice([1, 3, 5])
        both = np.float32([coarse, coarse + sigma * self._normal(coarse.shape)])
        lags = detectors.autocovariance_of_enlarging(factor, order)
        clean, noisy = detectors.enlarged(both, factor, order)[..., :side, :side]
        return Exposure(clean, noisy, lags / lags[7, 7])

    def _compressed(self, name, shape):
        """The grid of a JPEG's blocks may lie anywhere in a window."""
        rng = self.rng
        clean = (self._scene(name, (shape[0], 104, 104)) + 20).clip(0, 235).reshape(-1, 104)
        quality, sigma, shift = (
            int(rng.uniform(45, 95)),
            log_uniform(rng, 2, 25),
            rng.choice([0, rng.integers(8)]),
        )

        def saved(values):
            Image.fromarray(np.uint8(values.clip(0, 255).round())).save(
                file := io.BytesIO(), "jpeg", quality=quality
            )
            return np.float32(Image.open(file)).reshape(-1, 104, 104)[
                :, shift : shift + 96, shift : shift + 96
            ]

        return Exposure(saved(clean), saved(clean + sigma * self._normal(clean.shape)), None)

    def _radar(self, name, shape):
        return Exposure(*radar.in_logarithms(self.rng, self._scene(name, shape)), None, radar=True)

    def _speckle(self, name, shape):
        """Speckle that was not recognised, as power or in dB."""
        clean, noisy = radar.in_logarithms(self.rng, self._scene(name, shape))
        if self.rng.random() < 0.5:
            return Exposure(clean, noisy, None)
        ratio = np.exp(noisy - clean)
        lags = detectors.measured_autocovariance(ratio - ratio.mean())
        return Exposure(np.exp(clean) * ratio.mean(), np.exp(noisy), lags)
