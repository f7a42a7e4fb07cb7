"""A quick look at a cube's sample, which spares those with no faults the search for them.

Arrays are (bands, windows, Y, X), and hold 0 where a pixel is missing. The sample passes through a few bands
at a time, and only sums and some spectra are kept.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparsenb.engine.spectral.faults import outliers
from sparsenb.engine.spectral.faults.line_errors import error_variances, segment_sums
from sparsenb.engine.spectral.faults.model import AXES
from sparsenb.engine.spectral.faults.prediction import precision_of
from sparsenb.noise.estimate.sample import Sample
from sparsenb.noise.estimate.scaled import Scaled, batches_of
from sparsenb.support.array_types import Doubles, Floats, Integers, Mask

_PIXELS, _PIXELS_PER_BAND = 2000, 10
_FEW_PAIRS = 8  # of neighbouring pixels in each line, to see whether it may be stuck


class _Summary(NamedTuple):
    """What is kept of each band."""

    spectra: Floats  # (bands, pixels)
    column_sums: Floats  # (bands, windows, segments, lines)
    row_sums: Floats
    column_repeats: Floats  # (bands, windows, lines)
    row_repeats: Floats


def may_have_faults(samples: Sequence[Sample]) -> bool:
    complete = np.ones(samples[0].pixels.shape, bool)
    for sample in samples:
        if sample.missing is not None:
            complete &= sample.valid
    places = np.flatnonzero(complete)
    if 4 * len(places) <= len(samples[0].values):  # too few pixels have all bands to tell quickly
        return True
    count = min(max(_PIXELS, _PIXELS_PER_BAND * len(samples)), len(places))
    places = np.sort(np.random.default_rng(0).choice(places, count, False))

    parts = (
        _summary(Scaled.of(samples[bands]), complete, places)
        for bands in batches_of(len(samples), complete.size)
    )
    summary = _Summary(*map(np.concatenate, zip(*parts, strict=True)))
    for repeats in (summary.column_repeats, summary.row_repeats):
        if any(outliers.stuck_lines(window, np).any() for window in repeats.swapaxes(0, 1)):
            return True
    look = _Look(samples, complete, places, summary)
    return look.has_impulses() or any(map(look.has_odd_lines, AXES))


def _summary(bands: Scaled, complete: Mask, places: Integers) -> _Summary:
    values = bands.values if complete.all() else bands.values * complete
    return _Summary(
        values.reshape(len(values), -1).take(places, 1),
        *(segment_sums(values, along) for along in AXES),
        *(_repeats(bands.values, bands.missing, along) for along in AXES),
    )


def _repeats(values: Floats, missing: Mask, along: int) -> Floats:
    """As `repeats_in`, but 0 for the lines that a few pairs show not to be stuck."""
    values, missing = values.swapaxes(along + 1, 3), missing.swapaxes(along + 1, 3)
    first = np.arange(_FEW_PAIRS) * (values.shape[3] - 2) // (_FEW_PAIRS - 1)
    same = values[..., first] == values[..., first + 1]
    if not same.any():
        return np.zeros(values.shape[:3], np.float32)
    repeats = (same & ~missing[..., first]).mean(3, np.float32)
    doubtful = (repeats >= 0.5) & ~outliers.is_discrete(repeats.mean(1))[:, None, None]
    repeats[...] = 0
    repeats[doubtful] = outliers.repeats_in(values[doubtful][None], missing[doubtful][None], 2)[0]
    return repeats


class _Look:
    """Regresses each band on the others, at a few pixels that have all bands.

    The lines' means are taken out first, or stripes that several bands share would pass for scene.
    """

    def __init__(
        self, samples: Sequence[Sample], complete: Mask, places: Integers, summary: _Summary
    ) -> None:
        self._samples, self._complete, self._places = samples, complete, places
        self._sums = {1: summary.column_sums, 2: summary.row_sums}
        self._counts = {along: segment_sums(complete.astype(np.float32), along) for along in AXES}
        self._means = {along: self._sums[along].sum(2) / self._counts[along].sum(1).clip(1) for along in AXES}
        self._mean = self._sums[1].sum((1, 2, 3), float) / max(self._counts[1].sum(), 1)

        count, spectra = len(places), self._less_lines(summary.spectra, places)
        precision = precision_of(spectra @ spectra.T / count)
        sizes = abs(precision @ spectra).astype(np.float32)
        sigmas = np.sort(sizes[:, ::4], 1)[:, count // 8, None].clip(1e-30) / outliers.MEDIAN_SIZE
        self._sizes, self._to_misfit = sizes / sigmas, precision / sigmas

    def _less_lines(self, spectra: Floats, places: Integers) -> Doubles:
        window, y, x = np.unravel_index(places, self._complete.shape)
        spectra = spectra - self._means[1][:, window, x] - self._means[2][:, window, y]
        return spectra + self._mean[:, None]

    def has_impulses(self) -> bool:
        """Values that are far off, while their neighbours and their pixel's other bands are not."""
        sizes = self._sizes
        is_far = sizes > np.maximum(outliers.PLAIN, min(len(sizes) / 5, 8) * sizes.mean(0))
        (some,) = np.nonzero(is_far.any(0))
        if len(some) < outliers.FEWEST_IMPULSES * sizes.shape[1]:
            return False
        window, y, x = np.unravel_index(self._places[some], self._complete.shape)
        down, across = np.array([[-1, 1, 0, 0], [0, 0, -1, 1]])[..., None]
        places = np.ravel_multi_index((window, y + down, x + across), self._complete.shape, "wrap").ravel()
        around = self._less_lines(
            Scaled.of(self._samples, places).values * self._complete.take(places), places
        )
        beside = np.sort(abs(self._to_misfit @ around).reshape(len(sizes), 4, -1), 1)[:, -2]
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
