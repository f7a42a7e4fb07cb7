"""Tells flags and classes from measurements."""

import numpy as np

from sparsenb.noise.channel import MAX_COPIES
from sparsenb.noise.estimate.sample import Sample
from sparsenb.support.array_types import Doubles, Integers, Mask

_FEW_CLASSES, _MANY_CLASSES = 32, 256
_GRADES = 8  # so few numbers, if they count from 0 or 1, may be grades such as those of a fire's severity
_FEWEST_STEPS = 20  # to or from a level, for it to be judged
_SOON = 6  # pixels
# Between what simulated measurements and simulated maps show: see tests/test_classes.py.
_TO_NEIGHBOURING_LEVELS, _SOON_UNDONE = 0.6, 0.1


def holds_classes(sample: Sample) -> bool:
    """Whether the values are a few whole numbers in patches, and not the steps of a coarse measurement."""
    if sample.quantile(0.9) % 1:  # most floats leave here
        return False
    values, counts = sample.histogram
    if not 1 < len(values) <= _MANY_CLASSES or (values != values.round()).any():
        return False
    # Sparse counts are mostly zeros, so leave the commonest value out.
    chosen = sample.valid & (sample.pixels != sample.pixels.dtype.type(values[counts.argmax()]))
    if not _repeats(sample, chosen, 1, 0.6 if len(values) <= _FEW_CLASSES else 0.85):
        return False
    # An enlarged image repeats its pixels too, but only over a short gap, and its histogram is smooth.
    lies_in_patches = _repeats(sample, chosen, MAX_COPIES, 0.3) or _is_jagged(counts)
    return lies_in_patches and not _is_quantised(sample, values, counts)


def _repeats(sample: Sample, chosen: Mask, gap: int, share: float) -> bool:
    """Whether more than this share of the chosen pixels equal the one at a gap, along both axes."""
    pixels = sample.pixels
    return all(
        np.count_nonzero((pixels[here] == pixels[there]) & chosen[here])
        > share * np.count_nonzero(chosen[here])
        for here, there in ((np.s_[:, gap:], np.s_[:, :-gap]), (np.s_[..., gap:], np.s_[..., :-gap]))
    )


def _is_jagged(counts: Integers) -> bool:
    """Whether some value is far rarer than two common ones on either side of it."""
    around = np.minimum(counts[:-2], counts[2:])
    return bool(((3 * counts[1:-1] < around) & (around > 0.02 * counts.sum())).any())


def _is_bell(counts: Integers) -> bool:
    smooth = np.convolve(counts, [1, 2, 1], "same")  # rescaled steps fill whole numbers unevenly
    peak = smooth.argmax()
    falls = (np.diff(smooth[: peak + 1]) >= 0).all() and (np.diff(smooth[peak:]) <= 0).all()
    return bool(len(counts) >= 5 and falls and 10 * max(counts[0], counts[-1]) < counts.max())


def _is_quantised(sample: Sample, values: Doubles, counts: Integers) -> bool:
    """A measurement passes through each level on its way to the next, and noise flickers between two.

    Classes border on any other, and the contours of a map without noise do not flicker.
    """
    levels = _evenly_spaced(values)
    if len(levels) < max(len(values) - 2, 4):  # the least or the greatest may be fill
        return False
    if len(levels) <= _GRADES and (levels[0] <= levels[1] - levels[0] or levels[-1] <= _GRADES):
        return False
    ranks = np.searchsorted(levels, sample.pixels).astype(np.int16)
    valid = sample.valid & np.isin(sample.pixels, levels)
    steps = [_steps(ranks, valid), _steps(ranks.swapaxes(1, 2), valid.swapaxes(1, 2))]
    before, after, undone = map(np.concatenate, zip(*steps, strict=True))
    if undone.sum() <= _SOON_UNDONE * len(undone):
        return False
    counts = counts[np.isin(values, levels)]
    if _is_bell(counts) and levels[counts.argmax()] > _GRADES:  # noise on an empty scene, as in a cirrus band
        return True
    # Each level counts alike, since one border may outweigh all others, as that of forest and field does.
    ends = np.r_[before, after]
    every, small = np.bincount(ends), np.bincount(ends, np.tile(abs(after - before) == 1, 2))
    judged = every >= _FEWEST_STEPS
    return bool(judged.sum() >= 4 and np.mean(small[judged] / every[judged]) > _TO_NEIGHBOURING_LEVELS)


def _evenly_spaced(values: Doubles) -> Doubles:
    """The longest run of values in which no gap is much wider than the usual one. Rare ones may be absent."""
    gaps = np.diff(values)
    return max(np.split(values, np.flatnonzero(gaps > 4 * np.median(gaps)) + 1), key=len)


def _steps(ranks: np.ndarray, valid: Mask) -> tuple[np.ndarray, np.ndarray, Mask]:
    """Each change of level along the rows: from which, to which, and whether the next soon takes it back."""
    changes = (ranks[..., 1:] != ranks[..., :-1]) & valid[..., 1:] & valid[..., :-1]
    before, after = ranks[..., :-1][changes], ranks[..., 1:][changes]
    is_new = np.broadcast_to(
        changes.any(1, keepdims=True), changes.shape
    )  # an enlarged image repeats columns
    places = is_new.cumsum()[changes.ravel()]
    undone = np.zeros(len(places), bool)
    undone[:-1] = (after[1:] == before[:-1]) & (np.diff(places) <= _SOON)
    return before, after, undone
