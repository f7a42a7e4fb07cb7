"""Problems whose answer is known, and how near a learned answer comes."""

import numpy as np

from sparsenb import dictionaries


def amari_distance(product):
    """How far an unmixing matrix times the true mixing is from a scaled permutation, from 0 to 1."""
    sizes, count = np.abs(product), len(product)
    spill = np.sum(sizes / sizes.max(axis=0)) + np.sum(sizes.T / sizes.max(axis=1)) - 2 * count
    return spill / (2 * count * (count - 1))


def planted(seed, count=1500):
    """50 random atoms in 20 dimensions, and signals of 3 atoms each at 20 dB."""
    rng = np.random.default_rng(seed)
    atoms = dictionaries.unit_norm(rng.normal(size=(50, 20))).atoms
    codes = rng.permuted(np.pad(rng.normal(size=(count, 3)), ((0, 0), (0, 47))), axis=1)
    signals = codes @ atoms
    return atoms, signals + rng.normal(0, signals.std() / 10, signals.shape)


def recovered(atoms, learned):
    """The share of `atoms` that have a cosine above 0.99 with a learned one."""
    return np.mean(np.abs(atoms @ np.asarray(learned).T).max(axis=1) > 0.99)
