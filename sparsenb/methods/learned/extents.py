"""Which pixels each stage of the cascade works on. It computes only what later ones read."""

import math
from functools import cache, lru_cache
from typing import NamedTuple

from sparsenb.kernels.cascade_stage import Span
from sparsenb.kernels.formulas.cascade import STRIDE
from sparsenb.methods.base import Reach
from sparsenb.methods.learned import motion
from sparsenb.methods.learned.weights import load_stages

_ALIGNMENT = 16  # the stride of the coarsest level, and the side of a region that is followed
_FOLLOWING_LEVELS = 2  # at a quarter of the size, motion is slight and following it would widen the halo most


class Extent(NamedTuple):
    """A stage's pixels along one axis of the plane."""

    written: Span
    analysed: range
    read: range  # in the neighbouring planes, wherever the scene may have been


def patch_count(side: int) -> int:
    return -(-side // STRIDE) + 2


@lru_cache(256)
def trace(name: str, axis: int, start: int, stop: int, side: int) -> list[Extent]:
    """Back from the core along Y (0) or X (1), stage by stage."""
    traced, level = [], 0
    for stage, radius in zip(load_stages(name)[::-1], radii_of(name)[::-1], strict=True):
        if stage["level"] > level:
            level, side = level + 1, (side + 1) // 2
            start, stop = max((start - 1) // 2, 0), min(stop // 2 + 1, side)
        shift, patches = int(stage["shift"][axis]), patch_count(side)
        # What is mirrored at the edge must be among what is read.
        start = max(min(start, side - STRIDE), 0)
        last = patches if stop == side else (stop - 1 + shift) // STRIDE + 2
        span = Span(start, stop, (start + shift) // STRIDE, last, shift)
        start, stop = (
            STRIDE * (max(span.first - 1, 0) - 1) - shift,
            STRIDE * min(last + 1, patches) - shift + STRIDE,
        )
        analysed = range(max(start, 0), min(stop, side))
        margin = motion.margin(radius, level) if follows_motion(name, level) else 0
        start, stop = max(start - margin, 0), min(stop + margin, side)
        traced.append(Extent(span, analysed, range(start, stop)))
    return traced[::-1]


@cache
def levels_of(name: str) -> list[int]:
    return [int(stage["level"]) for stage in load_stages(name)]


@cache
def radii_of(name: str) -> list[int]:
    return [len(stage.get("taps", ())) for stage in load_stages(name)]


def follows_motion(name: str, level: int = 0) -> bool:
    """Whether the stages of a level follow motion. Bands have none."""
    return name.endswith("-stack") and level < _FOLLOWING_LEVELS


def _needed(name: str, axis: int, start: int, stop: int, side: int) -> tuple[int, int]:
    """The pixels along an axis that the result from `start` to `stop` depends on."""
    bounds = []
    for level, extent in zip(levels_of(name), trace(name, axis, start, stop, side), strict=True):
        bounds += [extent.read.start << level, extent.read.stop << level]
        if follows_motion(name, level):
            bounds += [
                (extent.analysed.start << level) - motion.REACH,
                (extent.analysed.stop << level) + motion.REACH,
            ]
    return min(bounds), max(bounds)


@cache
def reach(name: str) -> Reach:
    start, halo = 64 * _ALIGNMENT, 0
    for axis in (0, 1):
        for width in range(1, _ALIGNMENT + 1):  # a narrow core at the image's edge mirrors further back
            halo = max(halo, start - _needed(name, axis, start, start + width, start + width)[0])
        stop = start + _ALIGNMENT
        halo = max(halo, _needed(name, axis, start, stop, 2 * start)[1] - stop)
    halo = math.ceil(halo / _ALIGNMENT) * _ALIGNMENT  # so that a block's own grid is the global one
    return Reach((sum(radii_of(name)), halo, halo), (1, _ALIGNMENT, _ALIGNMENT))
