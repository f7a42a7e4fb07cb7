"""The sparse coding problems that the CPU and GPU benchmarks share."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.common import noisy_set
from sparsenb.dictionaries import overcomplete_dct

SIGMA = 25


def mean_free_patches(images, count, rng):
    """8×8 patches, drawn equally from each image."""
    patches = []
    for image in images:
        windows = sliding_window_view(image, (8, 8))
        rows, columns = rng.integers(0, windows.shape[:2], (-(-count // len(images)), 2)).T
        patches.append(windows[rows, columns].reshape(-1, 64))
    patches = np.concatenate(patches)[:count].astype(np.float32)
    return patches - patches.mean(axis=1, keepdims=True)


def problems(count):
    """(name, signals, atoms, penalty), with signals from Set12."""
    rng = np.random.default_rng(0)
    clean, noisy = zip(*noisy_set("set12", SIGMA), strict=True)
    signals, examples = mean_free_patches(noisy, count, rng), mean_free_patches(clean, 400, rng)
    for name, atoms in {
        "255 DCT": overcomplete_dct(8).atoms[1:].astype(np.float32),
        "400 image patches": examples / np.linalg.norm(examples, axis=1, keepdims=True),
    }.items():
        for penalty in (20, 45):
            yield name, signals, atoms, penalty


def objective(signals, atoms, codes, penalty):
    """The total over all signals."""
    codes = codes.astype(float)
    return float(((signals - codes @ atoms) ** 2).sum() / 2 + penalty * abs(codes).sum())
