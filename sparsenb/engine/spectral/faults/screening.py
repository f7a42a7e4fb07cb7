"""A quick look at a cube's sample, which spares those with no faults the search for them.

Arrays are (bands, windows, Y, X), and hold 0 where a pixel is missing.
"""

import numpy as np

from sparsenb.engine.spectral.faults import outliers
from sparsenb.engine.spectral.faults.line_errors import error_variances, segment_sums
from sparsenb.engine.spectral.faults.model import AXES
from sparsenb.engine.spectral.faults.prediction import precision_of
from sparsenb.support.array_types import Doubles, Floats, Integers, Mask

_PIXELS, _PIXELS_PER_BAND = 2000, 10
_FEW_PAIRS = 8  # of neighbouring pixels in each line, to see whether it may be stuck


def may_have_faults(values: Floats, missing: Mask) -> bool:
    complete = ~missing.any(0)
    if 4 * complete.sum() <= (~missing[0]).sum():  # too few pixels have all bands to tell quickly
        return True
    if any(_has_stuck_lines(values, missing, along) for along in AXES):
        return True
    look = _Look(values if complete.all() else values * complete, complete)
    return look.has_impulses() or any(map(look.has_odd_lines, AXES))


def _has_stuck_lines(values: Floats, missing: Mask, along: int) -> bool:
    values, missing = values.swapaxes(along + 1, 3), missing.swapaxes(along + 1, 3)
    first = np.linspace(0, values.shape[3] - 2, _FEW_PAIRS).astype(int)
    same = [(values[..., at] == values[..., at + 1]) & ~missing[..., at] for at in first]
    repeats = np.mean(same, 0, np.float32)
    doubtful = (repeats >= 0.5) & ~outliers.is_discrete(repeats.mean(1))[:, None, None]
    repeats[...] = 0
    repeats[doubtful] = outliers.repeats_in(values[doubtful][None], missing[doubtful][None], 2)[0]
    return any(outliers.stuck_lines(window, np).any() for window in repeats.swapaxes(0, 1))


class _Look:
    """Regresses each band on the others, at a few pixels that have all bands.

    The lines' means are taken out first, or stripes that several bands share would pass for scene.
    """

    def __init__(self, values: Floats, complete: Mask) -> None:
        self._values, self._complete = values, complete
        self._sums = {along: segment_sums(values, along) for along in AXES}
        self._counts = {along: segment_sums(complete.astype(np.float32), along) for along in AXES}
        self._means = {along: self._sums[along].sum(2) / self._counts[along].sum(1).clip(1) for along in AXES}
        self._mean = self._sums[1].sum((1, 2, 3), float) / max(self._counts[1].sum(), 1)

        places = np.flatnonzero(complete)
        count = min(max(_PIXELS, _PIXELS_PER_BAND * len(values)), len(places))
        self._places = np.unravel_index(
            np.sort(np.random.default_rng(0).choice(places, count, False)), complete.shape
        )
        spectra = self._spectra(*self._places)
        precision = precision_of(spectra @ spectra.T / count)
        sizes = abs(precision @ spectra).astype(np.float32)
        sigmas = np.sort(sizes[:, ::4], 1)[:, count // 8, None].clip(1e-30) / outliers.MEDIAN_SIZE
        self._sizes, self._to_misfit = sizes / sigmas, precision / sigmas

    def _spectra(self, window: Integers, y: Integers, x: Integers) -> Doubles:
        of_lines = self._means[1][:, window, x] + self._means[2][:, window, y]
        return self._values[:, window, y, x] - of_lines + self._mean[:, None]

    def has_impulses(self) -> bool:
        """Values that are far off, while their neighbours and their pixel's other bands are not."""
        sizes = self._sizes
        is_far = sizes > np.maximum(outliers.PLAIN, min(len(sizes) / 5, 8) * sizes.mean(0))
        (some,) = np.nonzero(is_far.any(0))
        window, y, x = (each[some] for each in self._places)
        height, width = self._complete.shape[1:]
        steps = (-1, 0), (1, 0), (0, -1), (0, 1)
        around = [self._spectra(window, (y + down) % height, (x + across) % width) for down, across in steps]
        beside = np.sort(abs(self._to_misfit @ around), 0)[-2]
        impulses = is_far[:, some] & (sizes[:, some] > 5 * beside)
        plain = impulses.sum(1) / sizes.shape[1]
        is_tail = plain < outliers.PLAIN_SHARE / 2 * (sizes > outliers.FAR).mean(1)
        return bool(((plain >= outliers.FEWEST_IMPULSES) & ~is_tail).any())

    def has_odd_lines(self, along: int) -> bool:
        """Stripes, or a line that is far off in one band."""
        means, whole = [], []
        for sums, counts in zip(self._sums[along].swapaxes(0, 1), self._counts[along], strict=True):
            usual = counts.mean(0)
            centred = (sums - self._mean[:, None, None] * counts) / usual.clip(1)
            means.append(np.tensordot(self._to_misfit, centred, 1))
            whole.append(np.broadcast_to(usual > usual.mean() / 8, sums[:, 0].shape))
        sizes = np.concatenate([abs(each).min(1) for each in means], 1)
        return bool(
            (sizes > outliers.FAR * np.maximum(sizes.mean(0), 1)).any() or error_variances(means, whole).any()
        )
