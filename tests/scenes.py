"""Drawn scenes and scores that tests share."""

import numpy as np
from scipy import ndimage


def rng(seed=0):
    return np.random.default_rng(seed)


def rms(values):
    return float(np.sqrt(np.mean(np.square(values, dtype=float))))


def decibels_worse(result, rival, clean):
    return 20 * np.log10(rms(result - clean) / rms(rival - clean))


def cells(shape=(256, 256), seed=0):
    """Textured bodies and thin fibres on a dark ground, from 0 to 1."""
    outline, grain, fibres = (
        ndimage.gaussian_filter(rng(seed + i).normal(size=shape), w) for i, w in enumerate((12, 2, 7))
    )
    image = (outline > 0) * (1 + 0.2 * grain / grain.std()) + 0.7 * (abs(fibres) < 0.08 * fibres.std())
    image = ndimage.gaussian_filter(image, 1.2)
    return (image - image.min()) / np.ptp(image)


def noisy(clean, sigma, seed=0):
    return clean + sigma * rng(seed + 100).normal(size=np.shape(clean))


def spot_grid(width, side=256, spacing=32):
    """Spots that peak at 1, and each pixel's distance from the nearest."""
    distance = np.hypot(*(np.indices((side, side)) % spacing - spacing // 2))
    return np.exp(-((distance / width) ** 2) / 2), distance
