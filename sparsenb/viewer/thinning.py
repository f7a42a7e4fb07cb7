"""Chooses the pixels that stand for a wide view, so that no point source is lost."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from sparsenb.files.preview import Values
from sparsenb.support.array_types import Integers, Mask

_AROUND = 7  # blocks


class Chosen(NamedTuple):
    """For each block, one of its pixels: any that stands out, and otherwise the first."""

    rows: Integers
    columns: Integers
    stands_out: Mask
    means: list[Values]  # of each plane's blocks


def thinned(planes: Iterable[Values], shape: tuple[int, ...], counts: tuple[int, ...]) -> Chosen:
    """Divide (Y, X) planes of `shape` into so many blocks. NaN never stands out."""
    rows, columns = map(_members, shape, counts)
    size = rows.shape[1] * columns.shape[1]
    chosen, means = np.zeros(counts, int), []
    # The largest of many noisy pixels varies less from block to block than the largest of a few.
    least = math.log(1.3 + 3.4 / math.log2(max(size, 2)))
    best = np.full(counts, least)
    for plane in planes:
        blocks = plane.take(rows, 0).take(columns, 2).swapaxes(1, 2).reshape(*counts, size)
        holes = np.isnan(blocks)
        blocks[holes] = 0
        with np.errstate(all="ignore"):
            means.append(mean := blocks.sum(-1) / (size - holes.sum(-1)).astype(blocks.dtype))
            blocks -= mean[..., None]
        blocks[holes] = 0
        farthest = np.abs(blocks, out=blocks).argmax(-1)
        score = _prominence(np.take_along_axis(blocks, farthest[..., None], -1)[..., 0], ~np.isnan(mean))
        chosen, best = np.where(score > best, farthest, chosen), np.fmax(score, best)
    down, across = np.divmod(chosen, columns.shape[1])
    return Chosen(rows[:, :1] + down, columns[:, 0] + across, best > least, means)


def _members(side: int, count: int) -> Integers:
    """The indices of each block along an axis. Blocks of one size may have to overlap."""
    size = -(-side // count)
    return np.minimum(np.arange(count) * side // count, side - size)[:, None] + np.arange(size)


def _prominence(peaks: Values, is_known: Mask) -> Values:
    """The logarithm of each peak over those around it."""
    logs = np.log(np.nan_to_num(peaks).astype(float).clip(1e-30, None))
    sums, counts = (ndimage.uniform_filter(one * is_known, _AROUND) for one in (logs, 1.0))
    return np.where(is_known, logs - sums / counts.clip(1 / _AROUND**2), 0)
