"""A quick look at a cube's sample, which spares those with no faults the search for them."""

import numpy as np

from sparsenb.engine.spectral.faults import outliers
from sparsenb.engine.spectral.faults.line_errors import error_variances, segment_sums
from sparsenb.engine.spectral.faults.model import AXES
from sparsenb.engine.spectral.faults.prediction import precision_of
from sparsenb.support.array_types import Doubles, Floats, Mask

_PIXELS, _PIXELS_PER_BAND = 2000, 10
_FEW_PAIRS = 6  # of neighbouring pixels in each line, to see whether it is stuck


def without_line_means(values: Floats, counted: Mask) -> Floats:
    """(..., Y, X) values, which are 0 where they are not counted, less what their columns and rows share."""
    for axis in (-2, -1):
        counts = counted.sum(axis, np.float32, keepdims=True).clip(1)
        values = values - values.sum(axis, keepdims=True) / counts * counted
    return values


def may_have_faults(values: Floats, missing: Mask) -> bool:
    """Of (bands, windows, Y, X) values that are 0 where missing."""
    complete = ~missing.any(0)
    if 4 * complete.sum() < (~missing[0]).sum():  # too few pixels have all bands to tell quickly
        return True
    if any(_has_stuck_lines(values, missing, along) for along in AXES):
        return True
    if not complete.all():
        values = values * complete
    sums = {along: [segment_sums(window, along) for window in values.swapaxes(0, 1)] for along in AXES}
    counts = {along: segment_sums(complete.astype(np.float32), along) for along in AXES}

    # Without the lines' means, stripes that several bands share do not pass for scene.
    places = np.flatnonzero(complete)
    wanted = min(max(_PIXELS, _PIXELS_PER_BAND * len(values)), len(places))
    window, y, x = np.unravel_index(
        np.sort(np.random.default_rng(0).choice(places, wanted, False)), complete.shape
    )
    spectra = values[:, window, y, x].astype(float)
    for along, line in ((1, x), (2, y)):
        means = np.stack([each.sum(1) for each in sums[along]], 1) / counts[along].sum(1).clip(1)
        spectra -= means[:, window, line]
    spectra -= spectra.mean(1, keepdims=True)
    precision = precision_of(spectra @ spectra.T / wanted)
    sizes = abs(precision @ spectra).astype(np.float32)
    sigmas = np.sort(sizes[:, ::4], 1)[:, wanted // 8, None].clip(1e-30) / outliers.MEDIAN_SIZE
    if _has_impulses(sizes / sigmas):
        return True
    mean = values.sum((1, 2, 3)) / complete.sum()
    return any(_has_stripes(precision / sigmas, mean, sums[along], counts[along]) for along in AXES)


def _has_stuck_lines(values: Floats, missing: Mask, along: int) -> bool:
    values, missing = values.swapaxes(along + 1, 2), missing.swapaxes(along + 1, 2)
    first = np.linspace(0, values.shape[2] - 2, _FEW_PAIRS).astype(int)
    same = (values[:, :, first] == values[:, :, first + 1]) & ~missing[:, :, first]
    return bool(((same.mean(2) >= 0.5).any((1, 2)) & (same.mean((1, 2, 3)) < 0.1)).any())


def _has_impulses(sizes: Floats) -> bool:
    """Among (bands, pixels), unless the pixel's other bands are off too."""
    bar = np.maximum(2 * outliers.FAR, min(len(sizes) / 5, 8) * sizes.mean(0))
    return bool((sizes > bar).mean(1).max() >= outliers.FEWEST_IMPULSES)


def _has_stripes(to_misfit: Doubles, mean: Floats, sums: list[Floats], counts: Floats) -> bool:
    means, whole = [], []
    for of_window, count in zip(sums, counts, strict=True):
        centred = (of_window - mean[:, None, None] * count) / count.mean(0).clip(1)
        means.append(np.tensordot(to_misfit, centred, 1))
        whole.append(np.broadcast_to(count.mean(0) > count.mean() / 8, (len(mean), count.shape[1])))
    return bool(error_variances(means, whole).any())
