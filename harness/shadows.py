"""Drawn shadows and curtains along Y, as gains. None is drawn by the code that trains the network."""

import numpy as np
from scipy import ndimage


def _absorbers(shape, rng, spacing, widths, depths, along, across, degrees=0.0):
    y, x = np.indices(shape, np.float32)
    x = x - np.float32(np.tan(np.radians(degrees))) * y
    gain = np.ones(shape, np.float32)
    for _ in range(shape[1] // spacing):
        past, aside = y[:, :1] - rng.uniform(-0.2, 0.8) * shape[0], x - rng.uniform(0, shape[1])
        gain *= 1 - rng.uniform(*depths) * along(past) * across(aside / rng.uniform(*widths))
    return gain


def _bell(distance):
    return np.exp(-np.minimum(distance**2, 60) / 2)


def cast(shape, rng, degrees=0.0):
    """From an absorber to the far edge."""
    return _absorbers(shape, rng, 14, (1, 4), (0.1, 0.5), lambda past: past > 0, _bell, degrees)


def tilted(shape, rng):
    return cast(shape, rng, rng.choice([-1, 1]) * rng.uniform(1, 2))


def fading(shape, rng):
    def along(past):
        return (past > 0) * np.exp(-past.clip(0) / rng.uniform(100, 400))

    return _absorbers(shape, rng, 9, (1.5, 6), (0.2, 0.6), along, _bell)


def bars(shape, rng):
    """With hard edges, and an end."""

    def along(past):
        return (past > 0) & (past < rng.uniform(80, 300))

    return _absorbers(shape, rng, 12, (1, 5), (0.15, 0.45), along, lambda distance: abs(distance) < 1)


def curtains(shape, rng):
    """As much brighter as darker."""
    ripples = ndimage.gaussian_filter(rng.normal(size=shape), (100, 1.5))
    return np.exp(0.12 * ripples / ripples.std())


def diffracted(shape, rng):
    """A sheet of light, propagated past beads that absorb and refract it. Training has no such kind."""
    frequencies = np.fft.fftfreq(shape[1])
    step = np.exp(-1j * np.pi * 0.12 * frequencies**2)  # a wavelength of an eighth of a pixel
    wave, x, gain = np.ones(shape[1], complex), np.arange(shape[1]), np.empty(shape)
    for y in range(shape[0]):
        for _ in range(rng.poisson(shape[1] / shape[0] / 12)):
            bead = _bell((x - rng.uniform(0, shape[1])) / rng.uniform(1.5, 5))
            wave *= np.exp((-rng.uniform(0.1, 0.4) + 1j * rng.uniform(0, 0.3)) * bead)
        wave = np.fft.ifft(np.fft.fft(wave) * step)
        gain[y] = abs(wave) ** 2
    return gain


KINDS = {kind.__name__: kind for kind in (cast, tilted, fading, bars, curtains, diffracted)}
