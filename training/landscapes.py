"""Ground as a satellite sees it. No real scene is used."""

import numpy as np
from scipy import fft

from training.drawings import blur, field, leaves, log_uniform


def _fractal(rng, grain, slope):
    side = len(grain)
    radius = np.hypot(fft.fftfreq(side)[:, None], fft.rfftfreq(side)) + log_uniform(rng, 0.01, 0.15)
    values = fft.irfft2(fft.rfft2(np.float32(grain)) / np.float32(radius**slope), grain.shape)
    return (values - values.mean()) / values.std()


def _patchy(rng, shape, spread):
    """A factor that makes a texture rougher in some places."""
    patches = sum(field(rng, shape, log_uniform(rng, *widths)) for widths in ((0.7, 2), (2, 8), (8, 24)))
    return np.exp(spread * patches / 3**0.5)


def _wild(rng, shape, coarseness):
    """Forest, hills or desert. The coarser the pixels, the less neighbours have in common."""
    slope = rng.uniform(0.8, 2) * (1 - coarseness * rng.uniform(0.2, 0.75))
    return _fractal(rng, rng.standard_normal(shape), slope) * _patchy(rng, shape, log_uniform(rng, 0.1, 0.5))


def _strips(rng, shape, size):
    """Labels of rectangles of about one size, in strips at any angle, and their number."""
    (y, x), turn = np.indices(shape), np.exp(1j * rng.uniform(0, np.pi))
    place = (x + 1j * y) * turn / size + 1000 * (1 + 1j)
    strip = np.searchsorted(rng.gamma(3, 1 / 3, 3000).cumsum(), place.real)
    along = place.imag * rng.lognormal(0, 0.6, 3001)[strip]
    labels, leaf = np.unique(3001 * along.astype(int) + strip, return_inverse=True)
    return leaf.reshape(shape), len(labels)


def _fields(rng, shape, coarseness):
    size = log_uniform(rng, 2.5, 12) / (1 + 3 * coarseness)
    leaf, count = _strips(rng, shape, 1.6 * size) if rng.random() < 0.65 else leaves(rng, shape[0], size)
    levels = rng.standard_normal(count)
    if rng.random() < 0.5:  # bare soil and roofs are far brighter than crops
        levels = np.exp(rng.uniform(0.3, 1) * levels)
    roughness = log_uniform(rng, 0.05, 0.7) * rng.lognormal(0, rng.uniform(0.3, 0.9), count)
    return (levels / levels.std())[leaf] + roughness[leaf] * _wild(rng, shape, coarseness)


def _town(rng, shape, coarseness):
    roofs = rng.standard_t(log_uniform(rng, 2.2, 12), shape)
    roofs = abs(roofs) if rng.random() < 0.5 else roofs
    slope = rng.uniform(0.15, 1.1) * (1 - coarseness / 2)
    return _fractal(rng, roofs, slope) * _patchy(rng, shape, rng.uniform(0.12, 0.6))


def _with_water(rng, ground):
    """Lakes, a coast or rivers, with their own faint swell and silt."""
    shape, height = ground.shape, field(rng, ground.shape, log_uniform(rng, 6, 40))
    wet = abs(height) < rng.uniform(0.05, 0.3) if rng.random() < 0.35 else height > rng.uniform(0, 2)
    level = rng.choice([np.quantile(ground, 0.01) - rng.exponential(0.7), rng.normal()], p=[0.7, 0.3])
    swell = log_uniform(rng, 0.002, 0.3) * _fractal(rng, rng.standard_normal(shape), rng.uniform(1.3, 2.2))
    return np.where(wet, level + swell * _patchy(rng, shape, 0.4), ground)


def landscape(rng, side, coarseness=0.0):
    """A few kinds of cover. `coarseness` runs to 1 for an overview that keeps only every few pixels."""
    shape = (side, side)
    covers = rng.choice([_wild, _fields, _town], rng.integers(1, 4), p=[0.42, 0.38, 0.2])
    claims = [field(rng, shape, log_uniform(rng, 5, 30) / (1 + 2 * coarseness)) for _ in covers]
    drawn = [rng.lognormal(0, 0.45) * cover(rng, shape, coarseness) + rng.normal(0, 0.8) for cover in covers]
    ground = np.choose(np.argmax(claims, 0), drawn)
    ground = (ground - ground.mean()) / ground.std()
    if rng.random() < 0.35:
        ground = _with_water(rng, ground)
    if rng.random() < 0.12:
        cloud = _fractal(rng, rng.standard_normal(shape), rng.uniform(1.4, 2.2)) - rng.uniform(0, 1.8)
        ground = ground + log_uniform(rng, 1, 20) * cloud.clip(0)
    optics = rng.choice([rng.uniform(0.3, 0.8), rng.uniform(0.4, 1.3)], p=[0.8, 0.2])
    return blur(ground, optics * (1 - coarseness))


def coarse_landscape(rng, side):
    return landscape(rng, side, rng.uniform(0.5, 1))


def sparkles(rng, side):
    """Roofs, rocks, stars or puncta, as dense in one place as in another."""
    grain = rng.standard_t(rng.uniform(1.6, 3.2), (side, side))
    grain = abs(grain) if rng.random() < 0.4 else grain
    return blur(_fractal(rng, grain, rng.choice([0, rng.uniform(0, 1.2)])), rng.uniform(0.3, 1))
