"""Slow, plain NumPy versions of the Lasso kernels."""

import itertools

import numpy as np


def soft(values, threshold):
    return np.sign(values) * np.maximum(abs(values) - threshold, 0)


def firm(values, threshold, slope):
    return np.sign(values) * np.minimum(abs(values), slope * np.maximum(abs(values) - threshold, 0))


def lp(values, weight, p):
    """By search over a fine grid."""
    candidates = np.asarray(values)[..., None] * np.linspace(0, 1, 4001)
    costs = (candidates - candidates[..., -1:]) ** 2 / 2 + np.asarray(weight)[..., None] * abs(
        candidates
    ) ** p
    return np.take_along_axis(candidates, costs.argmin(-1)[..., None], -1)[..., 0]


def objective(signals, atoms, codes, penalty):
    codes = np.asarray(codes, float)
    return ((signals - codes @ atoms) ** 2).sum(-1) / 2 + penalty * abs(codes).sum(-1)


def lasso(signals, atoms, penalty, nonnegative=False, steps=3000):
    """FISTA in float64."""
    step = 1 / np.linalg.norm(atoms, 2) ** 2
    codes = point = np.zeros((len(signals), len(atoms)))
    for number in range(steps):
        update = soft(point + step * (signals - point @ atoms) @ atoms.T, step * penalty)
        update = np.maximum(update, 0) if nonnegative else update
        codes, point = update, update + number / (number + 3) * (update - codes)
    return codes


def patch_sums(volume, patch, stride, synthesise, window=1.0):
    """Σ weight·synthesis and Σ weight over a volume's patches. `synthesise` gives each patch's pair."""
    mirrored = np.pad(volume.astype(float), [(side, side) for side in patch], mode="symmetric")
    starts = [
        [start + side for start in range(1 - side, length) if start % step == 0]
        for length, side, step in zip(volume.shape, patch, stride, strict=True)
    ]
    places = [
        tuple(slice(start, start + side) for start, side in zip(corner, patch, strict=True))
        for corner in itertools.product(*starts)
    ]
    patches = np.array([mirrored[place].ravel() for place in places])
    means = patches.mean(1, keepdims=True)
    estimates, shares = synthesise(patches - means)
    sums, weights = np.zeros((2, *mirrored.shape))
    for place, estimate, share in zip(places, estimates + means, shares, strict=True):
        sums[place] += share * window * estimate.reshape(patch)
        weights[place] += share * window
    inside = tuple(slice(side, -side) for side in patch)
    return sums[inside], weights[inside]
