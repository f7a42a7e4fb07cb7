"""Cancels the scene with other views of it. That shows noise which texture would hide."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from sparsenb.noise.estimate.sample import Sample

_FEWEST_BANDS = 20  # fewer cannot predict one another: what they leave is mostly scene
_PIXELS_PER_BAND = 10


def against_next_plane(sample: Sample, following: Sample) -> Sample:
    residue = (sample.pixels.astype(float) - following.pixels) / 2**0.5
    return replace(sample, missing=~(sample.valid & following.valid), residue=residue)


def against_other_bands(samples: Sequence[Sample]) -> list[Sample | None]:
    """Each band less its regression on all the others; None where that cannot be had."""
    fullest = max(len(sample.values) for sample in samples)
    used = [index for index, sample in enumerate(samples) if 2 * len(sample.values) > fullest]
    if len(used) < _FEWEST_BANDS:
        return [None] * len(samples)
    valid = np.logical_and.reduce([samples[index].valid for index in used])
    count = np.count_nonzero(valid)
    if count < _PIXELS_PER_BAND * len(used):
        return [None] * len(samples)
    bands = np.array([samples[index].pixels[valid] for index in used], float)
    bands -= bands.mean(1, keepdims=True)
    scale = np.maximum(abs(bands).max(1, keepdims=True), np.finfo(float).tiny)
    bands /= scale
    with threadpool_limits(1, "blas"):  # a threaded product's bits follow the thread count
        precision = np.linalg.inv(bands @ bands.T / count + 1e-13 * np.eye(len(used)))
        left = precision @ bands * (scale / precision.diagonal()[:, None] / (1 - len(used) / count) ** 0.5)
    residues = np.zeros((len(used), *valid.shape))
    residues[:, valid] = left
    found = {
        i: replace(samples[i], missing=~valid, residue=each) for i, each in zip(used, residues, strict=True)
    }
    return [found.get(index) for index in range(len(samples))]
