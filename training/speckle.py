"""Fit the network that tells speckle and its scale from other images: `python -m training.speckle`."""

import numpy as np
import torch
from scipy import ndimage

from sparsenb.noise.estimate import speckle
from sparsenb.noise.estimate.sample import Sample
from sparsenb.noise.estimate.speckle_evidence import features_of
from sparsenb.support.weights import FORMAT_VERSION
from training import drawings, radar
from training.drawings import log_uniform
from training.exposures import Exposures, scenes
from training.judges import Recipe, fit, gathered

_DRAWS_PER_SEED, _SEEDS = 2_000, range(80)
_SCENES = (
    "photographs", "leaves", "cells", "landscapes", "coarse landscapes", "sparkles", "overviews", "spots",
    "beads", "flat",
)  # fmt: skip
_SHAPES = [(1, 32, 32), (1, 48, 48), (1, 64, 64), (1, 96, 96), (1, 128, 128), (4, 96, 96)]
_HIGHEST_BLACK = 30  # in σ. A camera's black level mimics many looks, up to where the package stops asking
_OTHER, _INTENSITY, _AMPLITUDE = range(3)  # the network's outputs. Decibels are read as intensity


class Images:
    """Each draw yields a few of (pixels, whether they are read as dB, the right answer)."""

    def __init__(self, rng):
        self.rng, self.exposures = rng, Exposures(rng, scenes())
        speckled = (self.exposures._radar, self.exposures._speckle)
        self.odds, self.kinds = zip(
            *(pair for pair in self.exposures.kinds if pair[1] not in speckled), strict=True
        )

    def draw(self):
        kind = self.rng.choice([self._radar, self._noisy, self._texture], p=[0.42, 0.32, 0.26])
        return kind(self.rng.choice(_SCENES), _SHAPES[self.rng.integers(len(_SHAPES))])

    def _radar(self, name, shape):
        rng = self.rng
        power, typical, blurs = self._power(name, shape)
        least = rng.choice([1e-10, 1e-5, 1e-3, 1e-2]) * typical
        ways = [np.maximum(power, least), np.maximum(power, 0), np.where(power > 0, power, np.nan)]
        positive = rng.choice(ways, p=[0.5, 0.3, 0.2])
        if blurs:  # put on the map after the clipping
            positive = ndimage.convolve(positive, np.outer([0.8, 0.2], [0.8, 0.2])[None])
        yield self._rounded(rng.choice([power, positive]), 0.05, 300), False, _INTENSITY
        yield self._rounded(np.sqrt(positive), 0.4, 25), False, _AMPLITUDE
        decibels = 10 * np.log10(positive / typical) + rng.uniform(-30, 50)
        yield decibels.round() if rng.random() < 0.04 else decibels, True, _INTENSITY

    def _power(self, name, shape):
        """Measured power less any floor, its typical value, and whether it is still to be resampled."""
        rng, sensor = self.rng, radar.Radar.draw(self.rng)
        if rng.random() < 0.3:
            looks = log_uniform(rng, 1, 55)
            sensor = sensor._replace(looks=looks) if rng.random() < 0.4 else radar.Radar(looks)
        if (
            rng.random() < 0.4
        ):  # with a picture's soft edges and low contrast, only the speckle tells its scale
            picture = self.exposures._scene(rng.choice(["photographs", "soft", "cells", "flat"]), shape)
            picture = drawings.blur(picture, (0, *[rng.uniform(0, 1.5)] * 2)).clip(0)
            ground = picture + picture.mean() * log_uniform(rng, 0.02, 1) + 1e-3
        else:
            ground = radar.any_ground(rng, self.exposures._scene(name, shape))
        if rng.random() < 0.15:  # open water
            ground = np.where(
                np.arange(shape[2]) > rng.uniform(-0.3, 0.9) * shape[2],
                np.median(ground) / log_uniform(rng, 3, 100),
                ground,
            )
        if rng.random() < 0.2:  # rough within a pixel, as forest is
            roughness = log_uniform(rng, 2, 20) * sensor.looks
            ground = ground * rng.gamma(roughness, 1 / roughness, shape)
        if rng.random() < 0.25:  # ships and masts
            spikes = rng.random(shape) < log_uniform(rng, 1e-4, 4e-3)
            ground = ground * np.where(spikes, log_uniform(rng, 10, 10 ** rng.uniform(1.5, 6), shape), 1)
        ground = sensor.seen(ground) if rng.random() < 0.7 else ground
        grain = sensor.speckle(rng, shape)
        if sensor.looks < 6 and rng.random() < 0.1:  # looks added by a moving average
            grain = ndimage.gaussian_filter(grain, rng.uniform(0.4, 1), axes=(1, 2))
        dark, typical = np.quantile(ground[:, ::4, ::4], [0.05, 0.5])
        has_floor = rng.random() < 0.35
        floor = has_floor * dark * log_uniform(rng, 0.1, 4) * np.linspace(1, rng.uniform(0.6, 1.6), shape[2])
        power = (ground + floor) * grain - floor
        if rng.random() < 0.1:
            power[rng.random(shape) < log_uniform(rng, 0.001, 0.06)] = 0
        if (power <= 0).mean() > 0.02 and rng.random() < 0.2:  # fill that is not yet told from such zeros
            power[:, np.tri(*shape[1:], rng.integers(-shape[1], 0), bool)] = 0
        return power, typical, has_floor and sensor.oversampling and rng.random() < 0.4

    def _rounded(self, values, odds, least_spread):
        """Now and then as whole numbers."""
        if self.rng.random() > odds:
            return values
        spread = log_uniform(self.rng, least_spread, 20 * least_spread)
        return (values * spread / (np.nanstd(values) + 1e-30)).round()

    def _noisy(self, name, shape):
        rng = self.rng
        if rng.random() < 0.65:
            exposure = self.exposures._pick(self.kinds, self.odds)(name, shape)
            exposure = self.exposures._with_spikes(exposure) if rng.random() < 0.15 else exposure
            return self._other(exposure.noisy.astype(float))
        light = self.exposures._scene(name, shape)  # a plain camera is the nearest thing to speckle
        light = light / (light.mean() + 1e-6) + rng.exponential(0.5)
        counts = rng.poisson(log_uniform(rng, 0.3, 300) * light)
        return self._other(counts + rng.normal(0, rng.choice([0, log_uniform(rng, 0.3, 10)]), shape))

    def _texture(self, name, shape):
        """With little noise. Much of it grows with the brightness, as speckle does."""
        rng = self.rng
        if name in ("flat", "beads"):  # a height map, or any smooth field
            slope = rng.uniform(0, 1.3)
            scene = sum(
                drawings.field(rng, shape, (0, width, width)) * width**slope for width in (0.7, 2, 5, 12)
            )
        else:
            scene = self.exposures._scene(rng.choice([name, "landscapes", "coarse landscapes"]), shape)
        scene = scene.astype(float)
        if rng.random() < 0.5:
            contrast = log_uniform(rng, 0.15, 1) / (scene.std() + 1e-9)
            scene = np.exp((contrast * (scene - scene.mean())).clip(-6, 6))
        return self._other(scene + rng.normal(0, log_uniform(rng, 0.001, 0.1) * scene.std(), shape))

    def _other(self, pixels):
        """As it is, on another zero, and with its finest detail as strong as speckle in dB."""
        rng = self.rng
        yield self._rounded(pixels, 0.4, 4), False, _OTHER
        darkest = np.quantile(pixels[:, ::3, ::3], rng.choice([0, 0.01]))
        lifted = pixels - darkest + _usual_step(pixels) * log_uniform(rng, 0.5, _HIGHEST_BLACK)
        yield self._rounded(lifted, 0.5, 4), False, _OTHER
        if rng.random() < 0.3:
            pixels = np.log(np.maximum(lifted, _usual_step(pixels) / 10))
        decibels = (pixels - np.median(pixels)) / _usual_step(pixels) * log_uniform(rng, 0.3, 6)
        yield decibels.round() if rng.random() < 0.1 else decibels, True, _OTHER


def _usual_step(pixels):
    return np.median(abs(np.diff(pixels))) or pixels.std() or 1.0


def speckle_rows(seed):
    images, features, truth = Images(np.random.default_rng(seed)), [], []
    with np.errstate(all="ignore"):
        for pixels, decibels, answer in (image for _ in range(_DRAWS_PER_SEED) for image in images.draw()):
            missing = ~np.isfinite(pixels)
            sample = Sample(pixels, missing if missing.any() else None, np.zeros((len(pixels), 2), int))
            if (own := features_of(sample, decibels)) is not None:
                features.append(own)
                truth.append(answer)
    return {"features": np.float16(features), "truth": np.float32(truth)}


def speckle_loss(outputs, truth):
    return torch.nn.functional.cross_entropy(outputs, truth.long())


RECIPE = Recipe("speckle", speckle_loss, 64, 3, steps=8_000, jitter=0.05)


def main():
    scenes()  # once, for all processes
    weights = fit(RECIPE, gathered(speckle_rows, _SEEDS))
    np.savez(speckle.WEIGHTS, version=FORMAT_VERSION, **weights)


if __name__ == "__main__":
    main()
