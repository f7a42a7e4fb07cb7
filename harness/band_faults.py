"""Faults drawn into some bands of a (bands, Y, X) cube. Each function changes those bands in place."""

import numpy as np


def column_offsets(bands, rng, size):
    bands += size * rng.normal(size=(len(bands), 1, bands.shape[2]))


def column_gains(bands, rng, size):
    bands *= 1 + size * rng.normal(size=(len(bands), 1, bands.shape[2]))


def dead_columns(bands, rng, noise=0.0):
    """Three in each band."""
    for band in bands:
        band[:, rng.choice(band.shape[1], 3, replace=False)] = noise * rng.normal(size=(len(band), 3))


def impulses(bands, rng, share, highest):
    hit = rng.random(bands.shape) < share
    bands[hit] = rng.choice([0, highest], np.count_nonzero(hit))


def spoiled(cube, which, *faults):
    """A copy, with each `fault(bands, rng)` in the bands of an index."""
    cube, rng = cube.copy(), np.random.default_rng(1)
    bands = cube[which]
    for fault in faults:
        fault(bands, rng)
    cube[which] = bands
    return cube
