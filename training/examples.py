"""Pairs of clean and noisy crops, scaled so that the noise has unit variance."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, special

from sparsenb.kernels.cpu import ops
from sparsenb.noise.stabiliser import stabiliser_for
from training import detectors, drawings
from training.detectors import WHITE, Detector
from training.drawings import blur, log_uniform
from training.photographs import photograph

SHAPES = {"plane": (1, 80, 80), "stack": (10, 48, 48), "bands": (3, 64, 64)}
_STILL_SIDE = 144
_STACK_SHAPE = (20, 80, 80)
_DETECTORS = 300
_SURE = 7.5  # the signal-to-noise ratio from which a spot must keep all its light
_LOUDEST_READ, _DIMMEST_PIXEL = (
    7.5,
    9.3,
)  # in sigmas: a single pixel is noise below one, signal above the other


class Example(NamedTuple):
    clean: np.ndarray
    noisy: np.ndarray
    autocovariance: np.ndarray
    aperture: np.ndarray  # its product with an error is the share of the spots' flux that was gained
    floor: float  # errors well below this mean square are not worth chasing
    counted: np.ndarray  # each pixel's weight in the error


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
    fields = [detectors.correlated_noise(rng, 160) for _ in range(size // 2)]
    pools["noises"], pools["autocovariances"] = (np.array(part) for part in zip(*fields, strict=True))
    return pools


class Examples:
    """An endless seeded supply of examples for one of the uses in `SHAPES`."""

    grain_kept = 0.08

    def __init__(self, rng, pools, use):
        self.rng, self.pools, self.shape = rng, pools, SHAPES[use]
        self.kinds = {"plane": self._plane_kinds, "stack": self._stack_kinds, "bands": self._band_kinds}[
            use
        ]()
        self.kinds += self._awkward_kinds(ordinary=self.kinds[:2])
        self.detectors = []
        for _ in range(_DETECTORS):
            detector, misjudged = Detector.draw(rng), np.exp(rng.normal(0, 0.04))
            stabiliser = stabiliser_for(detector.noise, 0.0, misjudged, False)
            self.detectors.append((detector, stabiliser, detector.autocovariance))

    def batch(self, size):
        drawn = [draw() for draw in self._choose(self.kinds, size)]
        return Example(*(np.array(part, np.float32) for part in zip(*drawn, strict=True)))

    def _choose(self, kinds, size):
        odds = np.array([share for share, _ in kinds])
        return [kinds[index][1] for index in self.rng.choice(len(kinds), size, p=odds / odds.sum())]

    def _awkward_kinds(self, ordinary):
        with_holes = [*ordinary, (12, self._cells), (8, self._empty)]
        return [
            (7, lambda: self._with_holes(self._choose(with_holes, 1)[0]())),
            (5, self._blotchy),
            (2, self._decoys),
            (3, self._outliers),
            (6, lambda: self._spots(self.rng.choice([0.5, 1]) * self.rng.uniform(1, 2.2), _SURE, 18)),
            (6, lambda: self._spots(self.rng.uniform(0.85, 1.55), 3.5, _SURE)),
            (4, lambda: self._spots(0.1, _DIMMEST_PIXEL, self.rng.choice([12, 12, 25]))),
            (2, self._patterns),
            (2.5, self._stripes),
            (2, self._empty),
        ]

    def _plane_kinds(self):
        return [
            (62, lambda: self._scene("photographs", 0.12)),
            (9, lambda: self._scene("collages", 0.12)),
            (12, lambda: self._scene("leaves", 0.2)),
            (5, lambda: self._scene("soft", 0.55)),
            (4, self._cells),
            (3, self._enlarged),
            (2.5, self._speckle),
            (22, lambda: self._detected(self._sparse_tissue())),
            (14, lambda: self._detected(self._crowded_tissue())),
            (5, lambda: self._detected(self._smooth_light(), brightest=3)),
            (1, lambda: self._detected(self._beads())),
        ]

    def _stack_kinds(self):
        return [
            (44, lambda: self._scene("volumes", 0.2, 1.3)),
            (32, lambda: self._scene("movies", 0.2, 1.6)),
            (10, self._coarse_rows),
            (8, lambda: self._scene("photographs", 0.2)),
            (13, self._flashes),
            (12, lambda: self._detected(self._as_light("volumes"))),
            (8, lambda: self._detected(self._as_light("movies"))),
            (3, lambda: self._detected(self._sparse_tissue())),
            (2, lambda: self._detected(self._smooth_light()[:1].repeat(self.shape[0], 0), brightest=3)),
        ]

    def _band_kinds(self):
        return [
            (100, lambda: self._scene("colours", 0.2)),
            (6, self._cells),
            (3, self._speckle),
            (8, lambda: self._detected(self._sparse_tissue())),
            (2, lambda: self._detected(self._smooth_light(), brightest=3)),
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

    def _keeping_grain(self, example):
        """On empty ground, a trace of the blurred noise is to stay, and with it any spot that is not sure.

        Flattening those would destroy their order, and a detector would find fewer than in the raw image.
        """
        if self.shape == SHAPES["stack"]:  # neighbouring planes leave too little error to hide a trace in
            return example
        grain = blur(example.noisy - example.clean, (0, 1, 1))
        return example._replace(clean=example.clean + self.grain_kept * grain)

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

    def _sparse_tissue(self):
        """Cells on a background that may be black."""
        light = self._crop("cells")
        return np.maximum(light - self.rng.choice([0, 0, 1]) * self.rng.uniform(0, 1) * light.mean(), 0)

    def _crowded_tissue(self):
        """Tissue that fills the field, with a photograph's texture under the optics' blur."""
        rng, texture = self.rng, self._crop(self.rng.choice(["soft", "soft", "photographs"]))
        contrast = ((texture - texture.mean()) / (texture.std() + 3)).clip(-3, 3)
        light = (self._crop("cells") + rng.exponential(1)) ** 0.7
        return np.exp(rng.uniform(0.05, 0.4) * contrast) * light / light.mean()

    def _smooth_light(self):
        """With no spots, so that clusters of photons are not made into any."""
        return 0.1 + self.rng.choice([0, 1, 1, 1]) * self._crop("soft").clip(0) / 128

    def _beads(self):
        rng = self.rng
        points = (rng.random(self.shape) < 0.002) * log_uniform(rng, 20, 3000, self.shape)
        return 0.1 + blur(points, (0, *[rng.uniform(0.8, 2)] * 2)).clip(0)

    def _as_light(self, name):
        crop = self._crop(name)
        light = np.maximum(crop - np.quantile(crop[::2, ::4, ::4], self.rng.uniform(0, 0.5)), 0)
        return light / (light.mean() + 1e-3) + self.rng.exponential(0.3)

    def _detected(self, light, brightest=150):
        """Light with a mean near 1, through a detector and then through the package's own stabiliser."""
        rng = self.rng
        detector, stabiliser, autocovariance = self.detectors[rng.integers(len(self.detectors))]
        photons = log_uniform(rng, 0.04 if rng.random() < 0.3 else 0.7, brightest) * (
            1 + detector.read_noise / 2
        )
        clean, noisy = detector.detect(rng, photons * light)
        if rng.random() < 0.1 and clean.max() > 10:  # saturated
            ceiling, sigma = rng.uniform(0.5, 1) * clean.max(), detector.variance_at(clean.clip(1e-3)) ** 0.5
            clean, noisy = detectors.mean_after_clipping(clean, sigma, ceiling), np.minimum(noisy, ceiling)
        elif rng.random() < 0.08 and detector.read_noise > 1:  # too low an offset
            floor, sigma = (
                -rng.uniform(0, 2) * detector.read_noise,
                detector.variance_at(clean.clip(0)) ** 0.5,
            )
            clean, noisy = -detectors.mean_after_clipping(-clean, sigma, -floor), np.maximum(noisy, floor)
        stable, sigma = stabiliser.stabilise(noisy, None, ops)
        example = self._example(stable - (noisy - clean) / (stabiliser.unit * sigma), stable, autocovariance)
        # Halfway between errors in the data's units, which only bright parts have, and errors in sigmas.
        return example._replace(counted=sigma / sigma.mean(), floor=0.015)

    def _enlarged(self):
        """A noisy picture that was then resized by interpolation."""
        rng, (_, height, width) = self.rng, self.shape
        factor, order = rng.uniform(1.1, 2.4), rng.choice([1, 3])
        small = self._cells(0) if rng.random() < 0.5 else self._scene("photographs", 0)
        lags = detectors.autocovariance_of_enlarging(factor, order)
        both = detectors.enlarged(np.array([small.clean, small.noisy]), factor, order)[..., :height, :width]
        return self._example(*(both / lags[7, 7] ** 0.5), lags / lags[7, 7])

    def _speckle(self):
        """Speckle after a logarithm, which has a long dark tail."""
        looks = log_uniform(self.rng, 1, 8)
        spread = special.polygamma(1, looks) ** 0.5
        clean = self._crop("photographs") / (log_uniform(self.rng, 30, 120) * spread)
        noise = np.log(self.rng.gamma(looks, size=self.shape)) - special.digamma(looks)
        return self._example(clean, clean + noise / spread)

    def _spots(self, size, faintest, brightest):
        """Dim spots or single pixels, each in one plane, in a range of signal-to-noise ratios."""
        rng, (planes, height, width) = self.rng, self.shape
        spots, aperture, (y, x) = np.zeros(self.shape), np.zeros(self.shape), np.indices(self.shape[1:])
        for _ in range(rng.integers(3, 16) * (1 + planes // 3)):
            plane, centre = rng.integers(planes), rng.uniform(3, (height - 3, width - 3))
            centre = centre.round() if size < 0.5 else centre
            distance = np.hypot(y - centre[0], x - centre[1])
            spot = np.exp(-((distance / size) ** 2) / 2)
            spots[plane] += spot / np.linalg.norm(spot) * log_uniform(rng, faintest, brightest)
            aperture[plane][distance <= 3 * size + 0.4] = 1
        ground = self._crop("soft")[:1] / log_uniform(rng, 40, 2000)
        aperture *= min(faintest / _SURE, 1) / (aperture * spots).sum()
        return self._keeping_grain(self._with_noise(ground + spots, 0))._replace(aperture=aperture)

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

    def _stripes(self, periods=(2.2, 12), amplitudes=(0.7, 2.5)):
        """Faint fringes across the field. Their aperture measures the modulation."""
        rng, (y, x) = self.rng, np.indices(self.shape[1:])
        angle = rng.choice([0, np.pi / 2, rng.uniform(0, np.pi), rng.uniform(0, np.pi)])
        phase = (x * np.cos(angle) + y * np.sin(angle)) * 2 * np.pi / log_uniform(rng, *periods)
        stripes = log_uniform(rng, *amplitudes) * np.sin(phase + rng.uniform(0, 7, (self.shape[0], 1, 1)))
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
        ops.fill_holes(noisy, np.ascontiguousarray(~holes), rng.normal(0, 2) * example.clean.std())
        near = ndimage.maximum_filter(holes, (1, 7, 7))
        return example._replace(noisy=noisy, counted=~holes * (0.6 + 1.2 * near))

    def _blotchy(self):
        example = self._cells(1) if self.rng.random() < 0.75 else self._scene("soft", 1)
        noise, lags = detectors.with_blotches(self.rng, example.noisy - example.clean, example.autocovariance)
        return self._example(example.clean, example.clean + noise, lags)

    def _decoys(self):
        """Noise with its rare spot-like coincidences planted in it, so that they are not made into spots."""
        rng, (planes, height, width) = self.rng, self.shape
        noise, (y, x) = rng.standard_normal(self.shape), np.indices(self.shape[1:])
        for _ in range(5 * planes):
            centre, plane = rng.uniform(0, (height, width)), noise[rng.integers(planes)]
            spot = np.exp(-((np.hypot(y - centre[0], x - centre[1]) / rng.uniform(0.4, 2.2)) ** 2) / 2)
            spot /= np.linalg.norm(spot)
            plane += spot * (rng.choice([1, -1]) * rng.uniform(3.4, 4.8) - (spot * plane).sum())
        return self._keeping_grain(self._example(np.zeros(self.shape), noise))._replace(floor=0.01)

    def _outliers(self):
        """Noise with a camera's loudest pixels planted in it, so that they are not kept as specks."""
        rng, count = self.rng, 8 * self.shape[0]
        noise = rng.standard_normal(self.shape)
        heights = rng.uniform(4, _LOUDEST_READ, count) * rng.choice([1, -1], count)
        noise.flat[rng.choice(noise.size, count)] = heights
        ground = self._crop("soft")[:1] / log_uniform(rng, 60, 5000) * np.ones(self.shape)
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
        return self._keeping_grain(self._with_noise(np.zeros(self.shape), 0.3))._replace(floor=0.01)
