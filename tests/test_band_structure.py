"""What is given back to bands because it cannot be noise, against a plain reference."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from sparsenb.engine.spectral.residual import Chance, give_back_structure
from sparsenb.kernels.cpu import ops
from tests.scenes import rng


def excess_of(values, sigmas, spreads, odd_from):
    sizes, run = abs(values) / sigmas[:, None, None, None], np.arange(len(values)) // 8

    def score(bands, spread):
        variance = 2 / (9 * bands.sum())
        return (np.cbrt(np.minimum(sizes[bands] ** 2, 16).mean(0)) - 1 + variance) / variance**0.5 / spread

    around = np.array([score(abs(run - own) <= 1, spreads[own]) for own in run])
    return np.maximum(
        sizes - odd_from, np.minimum(np.maximum(around, score(run >= 0, spreads[-1])) - 4.5, around - 1)
    )


def smoothed(values):
    return ndimage.convolve(values, np.outer([1, 2, 1], [1, 2, 1])[None, None] / 16, mode="constant")


def halved(values):
    values = np.pad(values, [(0, 0), (0, 0), (0, values.shape[2] % 2), (0, values.shape[3] % 2)])
    return sum(values[..., y::2, x::2] for y, x in np.ndindex(2, 2)) / 4


def doubled(values, like):
    fine = ndimage.zoom(values, (1, 1, 2, 2), order=1, mode="nearest", grid_mode=True)
    return fine[..., : like.shape[2], : like.shape[3]]


def noise_only(removed, chance):
    levels = [removed * (1 - excess_of(removed, chance.sigmas[0], chance.spreads, 4.5).clip(0, 1))]
    for _ in range(3):
        levels.append(halved(levels[-1]))
    odd = kept = np.zeros_like(levels[3])
    for scale in (3, 2, 1):
        means = smoothed(levels[scale])
        excess = excess_of(means, chance.sigmas[scale], chance.spreads, 4)
        kept = kept + np.maximum(odd, (excess.max(0) - 1).clip(0, 1)) * (means - kept)
        odd, kept = (doubled(each, levels[scale - 1]) for each in ((excess + 2 * odd).clip(0, 1), kept))
    finest = (2 * smoothed(levels[0]) + levels[0]) / 3
    return levels[0] - kept - odd * (finest - kept)


def structured(shape, seed):
    """Unit noise with faint areas, odd spectra and odd values; and its `Chance`."""
    draws = rng(seed)
    removed = draws.normal(size=shape) + 8 * (draws.random(shape) < 0.002)
    removed *= 1 + 1.5 * (draws.random(shape[1:]) < 0.01)
    removed[draws.integers(shape[0], size=2), :, : shape[2] // 3 + 1, shape[3] // 2 :] += 1.5
    sigmas = np.outer([1, 0.19, 0.094, 0.047], draws.uniform(1, 1.2, shape[0])).astype(np.float32)
    return removed.astype(np.float32), Chance(
        sigmas, draws.uniform(1, 1.2, -(-shape[0] // 8) + 1).astype(np.float32)
    )


@settings(max_examples=25)
@given(
    st.tuples(st.integers(9, 34), st.integers(1, 2), st.integers(1, 70), st.integers(1, 70)),
    st.integers(0, 99),
)
def test_structure_is_given_back_as_by_the_reference(shape, seed):
    removed, chance = structured(shape, seed)
    expected = noise_only(removed.astype(float), chance)
    give_back_structure(removed, chance, ops)
    np.testing.assert_allclose(removed, expected, atol=2e-4)
