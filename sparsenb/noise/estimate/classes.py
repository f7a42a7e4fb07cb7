"""Tells flags and classes from measurements."""

import numpy as np

from sparsenb.noise.channel import MAX_COPIES
from sparsenb.noise.estimate.sample import Sample

_FEW_CLASSES, _MANY_CLASSES = 32, 256


def holds_classes(sample: Sample) -> bool:
    """Whether the values are a few whole numbers in patches, as flags and classes are and noise never is."""
    few = sample.sorted_few
    if not len(few) or (few != few.round()).any():
        return False
    values, counts = np.unique(few, return_counts=True)
    if not 1 < len(values) <= _MANY_CLASSES:
        return False
    # Sparse counts are mostly zeros, so leave the commonest value out. An enlarged image repeats its pixels,
    # but only over a short gap.
    pixels, chosen = sample.pixels, sample.valid & (sample.pixels != values[counts.argmax()])
    for gap, needed in ((1, 0.6 if len(values) <= _FEW_CLASSES else 0.85), (MAX_COPIES, 0.3)):
        for here, there in ((np.s_[:, gap:], np.s_[:, :-gap]), (np.s_[..., gap:], np.s_[..., :-gap])):
            if (
                np.count_nonzero((pixels[here] == pixels[there]) & chosen[here])
                <= needed * chosen[here].sum()
            ):
                return False
    return True
