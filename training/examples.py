"""Pairs of clean and noisy crops, scaled so that the noise has unit variance."""

from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import ndimage, signal, special, stats

from sparsenb.kernels.cpu.pixels import fill_holes
from training import drawings
from training.drawings import blur, log_uniform
from training.photographs import photograph

WHITE = np.pad([[1.0]], 7)
_PLANE, _STACK = (1, 64, 64), (10, 48, 48)
SHAPES = {
    "draft": _PLANE,
    "plane-draft": _PLANE,
    "tissue-draft": _PLANE,
    "plane": _PLANE,
    "stack-draft": _STACK,
    "stack": _STACK,
    "bands": (3, 64, 64),
}
_STILL_SIDE = 144
_STACK_SHAPE = (20, 80, 80)
_RATES = np.linspace(0, 6, 200) ** 2


class Example(NamedTuple):
    clean: np.ndarray
    noisy: np.ndarray
    autocovariance: np.ndarray
    aperture: np.ndarray  # its product with an error is the share of the spots' flux that was gained
    floor: float  # errors well below this mean square are not worth chasing
    counted: np.ndarray  # each pixel's weight in the error


def _coloured_noise(rng):
    """A field of white noise plus a blurred, smeared or sharpened part, and its autocovariance."""
    taps, width = np.arange(-3, 4), rng.uniform(0.3, 1.1)
    widths = rng.permutation([width, width * rng.choice([1, 1, rng.uniform(0.1, 1)])])
    kernel = np.outer(*np.exp(-((taps / widths[:, None]) ** 2) / 2))
    if rng.random() < 0.4:
        kernel -= rng.uniform(0, 0.6) * blur(np.pad(kernel, 4), 1.2)[4:-4, 4:-4]
    kernel /= np.linalg.norm(kernel)
    white = rng.uniform(0.02, 1) ** 2
    smooth = signal.fftconvolve(rng.standard_normal((166, 166)), kernel, "valid")
    values = (1 - white) ** 0.5 * smooth + white**0.5 * rng.standard_normal(smooth.shape)
    return np.float32(values), (1 - white) * np.pad(signal.correlate2d(kernel, kernel), 1) + white * WHITE


def draw_pools(rng, size):
    """Everything that crops are cut from. `size` scales the number of each kind."""

    def many(share, draw, *arguments):
        return np.array([draw(rng, *arguments) for _ in range(int(share * size))], np.float32)

    pools = {
        "photographs": many(2, photograph, _STILL_SIDE),
        "collages": many(0.4, drawings.collage, _STILL_SIDE),
        "leaves": many(0.4, drawings.dead_leaves, _STILL_SIDE),
        "cells": many(1, drawings.fluorescence, _STILL_SIDE),
    }
    soft = pools["photographs"][: size // 2]
    pools["soft"] = np.float32([blur(image, log_uniform(rng, 0.6, 2.5))[8:-8, 8:-8] for image in soft])
    stills = [*pools["photographs"][:size], *pools["leaves"], *(70 * np.sqrt(pools["cells"]))]
    pools["volumes"] = many(0.5, drawings.volume, _STACK_SHAPE)
    pools["movies"] = many(0.3, drawings.movie, _STACK_SHAPE, stills)
    pools["colours"] = many(1.2, drawings.components, 112)
    fields = [_coloured_noise(rng) for _ in range(size // 2)]
    pools["noises"], pools["autocovariances"] = (np.array(part) for part in zip(*fields, strict=True))
    return pools


class Examples:
    """An endless seeded supply of examples for one of the uses in `SHAPES`."""

    def __init__(self, rng, pools, use):
        self.rng, self.pools, self.shape = rng, pools, SHAPES[use]
        ordinary = {_PLANE: self._plane_kinds, _STACK: self._stack_kinds}.get(self.shape, self._band_kinds)
        self.kinds = ordinary()
        if use != "draft":
            self.kinds += self._awkward_kinds(ordinary=self.kinds[:2])
        if use in ("tissue-draft", "plane"):
            self.kinds += [(16, self._crowded_cells), (5, lambda: self._detector_counts(sparse=True))]
        if use == "plane":
            self.kinds.append((5, self._outliers))
        if use == "stack":
            self.kinds.append((16, self._flashes))
        odds = stats.poisson.pmf(np.arange(100)[:, None], _RATES)
        self._mean_root = self._root(np.arange(100)) @ odds

    def batch(self, size):
        drawn = [draw() for draw in self._choose(self.kinds, size)]
        return Example(*(np.array(part, np.float32) for part in zip(*drawn, strict=True)))

    def _choose(self, kinds, size):
        odds = np.array([share for share, _ in kinds])
        return [kinds[index][1] for index in self.rng.choice(len(kinds), size, p=odds / odds.sum())]

    def _awkward_kinds(self, ordinary):
        with_holes = [*ordinary, (12, self._cells), (8, self._empty)]
        return [
            (9, lambda: self._with_holes(self._choose(with_holes, 1)[0]())),
            (5, self._blotchy),
            (2, self._decoys),
            (5, lambda: self._spots(brightest=8.5)),
            (6, self._detector_counts),
            (3, self._patterns),
            (1, self._stripes),
        ]

    def _plane_kinds(self):
        return [
            (40, lambda: self._scene("photographs", 0.15)),
            (7, lambda: self._scene("collages", 0.15)),
            (9, lambda: self._scene("leaves", 0.25)),
            (7, lambda: self._scene("soft", 0.55)),
            (17, self._cells),
            (7, self._counts),
            (3, self._speckle),
            (6, self._spots),
            (2, self._stripes),
            (3, self._empty),
        ]

    def _stack_kinds(self):
        return [
            (50, lambda: self._scene("volumes", 0.2, 1.3)),
            (36, lambda: self._scene("movies", 0.2, 1.6)),
            (10, self._coarse_rows),
            (9, lambda: self._scene("photographs", 0.2)),
            (7, self._spots),
            (1, self._stripes),
            (2, self._empty),
        ]

    def _band_kinds(self):
        return [
            (78, lambda: self._scene("colours", 0.2)),
            (9, self._cells),
            (3, self._speckle),
            (7, self._spots),
            (1, self._stripes),
            (2, self._empty),
        ]

    def _window(self, values, shape):
        corner = [self.rng.integers(have - want + 1) for have, want in zip(values.shape, shape, strict=True)]
        return values[tuple(slice(start, start + side) for start, side in zip(corner, shape, strict=True))]

    def _crop(self, name):
        """From a pool of stills, each plane is a different picture."""
        pool, rng = self.pools[name], self.rng
        if pool.ndim == 4:
            crop = self._window(pool[rng.integers(len(pool))], self.shape)
        else:
            crop = np.array(
                [self._window(pool[i], self.shape[1:]) for i in rng.integers(len(pool), size=self.shape[0])]
            )
        return np.rot90(crop, rng.integers(4), (1, 2))[:, :: rng.choice([1, -1])]

    def _example(self, clean, noisy, autocovariance=WHITE):
        offset, blank = noisy.mean(), np.zeros(self.shape)
        return Example(clean - offset, noisy - offset, autocovariance, blank, 0.04, blank + 1)

    def _with_noise(self, clean, coloured_odds):
        if self.rng.random() >= coloured_odds:
            return self._example(clean, clean + self.rng.standard_normal(self.shape, np.float32))
        index = self.rng.integers(len(self.pools["noises"]))
        noise = [self._window(self.pools["noises"][index], self.shape[1:]) for _ in range(self.shape[0])]
        return self._example(clean, clean + np.array(noise), self.pools["autocovariances"][index])

    def _scene(self, name, coloured_odds, harder=1.0):
        sigma = log_uniform(self.rng, 9, 60) if self.rng.random() < 0.8 else log_uniform(self.rng, 0.7, 250)
        example = self._with_noise(
            self._crop(name) * self.rng.choice([1, 1, -1]) / (harder * sigma), coloured_odds
        )
        return example._replace(floor=0.04 / self.shape[0] ** 0.5)

    def _coarse_rows(self):
        """A volume that is sampled more coarsely in the plane than in depth. Drawn volumes wrap around."""
        rng, volumes = self.rng, self.pools["volumes"]
        volume = volumes[rng.integers(len(volumes))]
        for axis, step in ((1, rng.choice([3, 7])), (2, rng.choice([1, 1, 3]))):
            volume = volume.take(step * np.arange(volume.shape[axis]), axis, mode="wrap")
        clean = np.rot90(self._window(volume, self.shape), rng.integers(4), (1, 2))
        return self._with_noise(clean / log_uniform(rng, 10, 70), 0.1)._replace(floor=0.013)

    def _cells(self, coloured_odds=0.6):
        photons = log_uniform(self.rng, 0.7, 150) * (self._crop("cells") + self.rng.exponential(0.2))
        return self._with_noise(2 * np.sqrt(photons), coloured_odds)

    def _crowded_cells(self):
        """Tissue that fills the field, with a photograph's texture under the optics' blur."""
        rng, texture = self.rng, self._crop(self.rng.choice(["soft", "soft", "photographs"]))
        grain = np.exp(
            rng.uniform(0.05, 0.4) * ((texture - texture.mean()) / (texture.std() + 3)).clip(-3, 3)
        )
        photons = log_uniform(rng, 1, 40) * grain * (self._crop("cells") + rng.exponential(1)) ** 0.7
        return self._with_noise(2 * np.sqrt(photons), 0.4)

    @staticmethod
    def _root(counts):
        return 2 * np.sqrt(counts + 0.15)

    def _counts(self):
        """Few photons after a square root: skewed noise, whose variance falls in the dark."""
        rate = log_uniform(self.rng, 0.15, 12) * self._crop("cells")
        clean = np.where(rate < _RATES[-1], np.interp(rate, _RATES, self._mean_root), 2 * np.sqrt(rate))
        return self._example(clean, self._root(self.rng.poisson(rate)))

    def _detector_counts(self, sparse=False):
        """Few photons as detectors give them: of uneven height, smeared along a line, on read noise."""
        rng = self.rng
        kernel, roughness, read, mean_root = self._detectors[rng.integers(len(self._detectors))]
        rate = log_uniform(rng, 0.07, 5.5) * np.minimum(self._crop("cells") + rng.exponential(0.4), 6)
        if sparse:  # on a scene with no spots, so that clusters of photons are not made into any
            rate = log_uniform(rng, 0.03, 0.4) * (0.1 + self._crop("soft").clip(0) / 128)
        axis, lags = rng.integers(2), np.pad([np.correlate(kernel, kernel, "full")], [(7, 7), (5, 5)])
        noisy = self._detect(rate, kernel, roughness, read, axis + 1)
        clean = np.interp(rate, _RATES[::4], mean_root)
        return self._example(clean, noisy, (lags if axis else lags.T) / lags.max())._replace(floor=0.015)

    def _detect(self, rate, kernel, roughness, read, axis):
        heights = self.rng.gamma(self.rng.poisson(rate) / roughness, roughness)
        values = ndimage.convolve1d(
            heights + read * self.rng.standard_normal(rate.shape), kernel, axis, mode="wrap"
        )
        photons = (values + read**2 / (1 + roughness)) / ((1 + roughness) * kernel @ kernel)
        return self._root(np.maximum(photons, 0)) + np.minimum(photons, 0) / 0.15**0.5

    @cached_property
    def _detectors(self):
        """Each with its mean response to some of `_RATES`."""
        rates, detectors = _RATES[::4, None].repeat(20_000, 1), []
        for smear, (roughness, read) in product([0, 0.08, 0.14, 0.22], [(1e-4, 0), (0.3, 0), (1, 0.2)]):
            settings = np.array([smear, 1 - 2 * smear, smear]), roughness, read
            detectors.append((*settings, self._detect(rates, *settings, 1).mean(1)))
        return detectors

    def _speckle(self):
        """Speckle after a logarithm, which has a long dark tail."""
        looks = log_uniform(self.rng, 1, 8)
        spread = special.polygamma(1, looks) ** 0.5
        clean = self._crop("photographs") / (log_uniform(self.rng, 30, 120) * spread)
        noise = np.log(self.rng.gamma(looks, size=self.shape)) - special.digamma(looks)
        return self._example(clean, clean + noise / spread)

    def _spots(self, brightest=18):
        """Dim spots and single pixels, each in one plane, just bright enough to be sure of."""
        rng, (planes, height, width) = self.rng, self.shape
        size = rng.choice([0.1, rng.uniform(0.5, 1), rng.uniform(1, 2.2), rng.uniform(1, 2.2)])
        spots, aperture, (y, x) = np.zeros(self.shape), np.zeros(self.shape), np.indices(self.shape[1:])
        for _ in range(rng.integers(3, 12) * (1 + planes // 3)):
            plane, centre = rng.integers(planes), rng.uniform(3, (height - 3, width - 3))
            centre = centre.round() if size < 0.5 else centre
            distance = np.hypot(y - centre[0], x - centre[1]) / size
            spot = np.exp(-(distance**2) / 2)
            spots[plane] += spot / np.linalg.norm(spot) * log_uniform(rng, 7.5, brightest)
            aperture[plane][distance <= 2.7] = 1
        ground = self._crop("soft")[:1] / log_uniform(rng, 40, 2000)
        return self._with_noise(ground + spots, 0)._replace(aperture=aperture / (aperture * spots).sum())

    def _flashes(self):
        """Events that last one frame, on a still scene. Errors count extra where they would leave a trail."""
        rng, (planes, height, width), (y, x) = self.rng, self.shape, np.indices(self.shape[1:])
        still = self._crop("soft")[:1] / log_uniform(rng, 8, 200)
        flashes, trail = np.zeros(self.shape), np.zeros(self.shape[1:])
        for _ in range(rng.integers(2, 7)):
            centre, size = rng.uniform(3, (height - 3, width - 3)), log_uniform(rng, 0.8, 5)
            spot = np.exp(-((np.hypot(y - centre[0], x - centre[1]) / size) ** 2) / 2)
            flashes[rng.integers(planes)] += spot / np.linalg.norm(spot) * log_uniform(rng, 9, 40)
            trail = np.maximum(trail, spot)
        example = self._with_noise(still + flashes, 0.1)
        return example._replace(counted=example.counted * (0.5 + 12 * trail), floor=0.015)

    def _stripes(self):
        """Faint fringes across the field. Their aperture measures the modulation."""
        rng, (y, x) = self.rng, np.indices(self.shape[1:])
        angle = rng.choice([0, np.pi / 2, rng.uniform(0, np.pi), rng.uniform(0, np.pi)])
        phase = (x * np.cos(angle) + y * np.sin(angle)) * 2 * np.pi / log_uniform(rng, 2.2, 12)
        stripes = log_uniform(rng, 0.7, 2.5) * np.sin(phase + rng.uniform(0, 7, (self.shape[0], 1, 1)))
        ground = self._crop("soft")[:1] / log_uniform(rng, 20, 2000)
        return self._with_noise(ground + stripes, 0)._replace(aperture=stripes / (stripes**2).sum())

    def _with_holes(self, example):
        """Blobs, lines or specks of missing pixels, filled as the package fills them."""
        rng, shape = self.rng, (self.rng.choice([1, 1, self.shape[0]]), *self.shape[1:])
        width = log_uniform(rng, 3, 20) * np.exp(rng.normal(0, 0.6, 2))
        terrain = drawings.field(rng, shape, (0, *width))
        options = [
            terrain > rng.uniform(0, 1),
            abs(terrain) < rng.uniform(0.05, 0.4),
            rng.random(shape) < 0.15,
        ]
        holes = np.broadcast_to(options[rng.choice(3, p=[0.65, 0.25, 0.1])], self.shape)
        noisy = np.array(example.noisy, np.float32, order="C")
        fill_holes(noisy, np.ascontiguousarray(~holes), rng.normal(0, 2) * example.clean.std())
        near = ndimage.maximum_filter(holes, (1, 7, 7))
        return example._replace(noisy=noisy, counted=~holes * (0.6 + 1.2 * near))

    def _blotchy(self):
        """Correlated noise with a faint, much wider part, as colour processing leaves."""
        rng = self.rng
        example = self._cells(1) if rng.random() < 0.75 else self._scene("soft", 1)
        share, width = rng.uniform(0.04, 0.35), rng.uniform(1.2, 2)
        blotches = blur(rng.standard_normal(self.shape), (0, width, width)) * 2 * np.pi**0.5 * width
        lags = np.exp(-((np.arange(-7, 8) / (2 * width)) ** 2))
        noise = (1 - share) ** 0.5 * (example.noisy - example.clean) + share**0.5 * blotches
        autocovariance = (1 - share) * example.autocovariance + share * np.outer(lags, lags)
        return self._example(example.clean, example.clean + noise, autocovariance)

    def _decoys(self):
        """Noise with its rare spot-like coincidences planted in it, so that they are not made into spots."""
        rng, (planes, height, width) = self.rng, self.shape
        noise, (y, x) = rng.standard_normal(self.shape), np.indices(self.shape[1:])
        for _ in range(5 * planes):
            centre, plane = rng.uniform(0, (height, width)), noise[rng.integers(planes)]
            spot = np.exp(-((np.hypot(y - centre[0], x - centre[1]) / rng.uniform(0.4, 2.2)) ** 2) / 2)
            spot /= np.linalg.norm(spot)
            plane += spot * (rng.choice([1, -1]) * rng.uniform(3.4, 4.8) - (spot * plane).sum())
        return self._example(np.zeros(self.shape), noise)._replace(floor=0.01)

    def _outliers(self):
        """Noise with its rarest single values planted in it, so that they are not kept as specks."""
        noise = self.rng.standard_normal(self.shape)
        noise.flat[self.rng.choice(noise.size, 8)] = self.rng.uniform(3.8, 5.8, 8) * self.rng.choice(
            [1, -1], 8
        )
        ground = self._crop("soft") / log_uniform(self.rng, 60, 5000)
        return self._example(ground, ground + noise)._replace(floor=0.01)

    def _patterns(self):
        """A colour mosaic, interlacing or a fine grating, imposed on a scene."""
        rng, (y, x) = self.rng, np.indices(self.shape[1:])
        if rng.random() < 0.6:
            rows, columns = [(2, 2), (2, 2), (2, 1), (3, 3), (4, 4)][rng.integers(5)]
            pattern = rng.uniform(-1, 1, (rows, columns))[y % rows, x % columns]
        else:
            pattern = np.sin(rng.uniform(-3, 3) * y + rng.uniform(0, 3) * x + rng.uniform(0, 7))
        scene = np.sqrt(self._crop("cells")[:1] + rng.exponential(1))
        return self._with_noise(
            np.broadcast_to(log_uniform(rng, 2, 40) * scene * (1 + 0.4 * pattern), self.shape), 0.1
        )

    def _empty(self):
        return self._with_noise(np.zeros(self.shape), 0.3)._replace(floor=0.01)
