"""Runs the cascade's stages over a block.

Planes pass through in slabs, each stage trailing the last, so memory ignores the depth. Each stage computes
only what later ones read.
"""

import math
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from sparsenb.geometry.tiling import Window
from sparsenb.kernels import Kernels
from sparsenb.kernels.cascade_stage import Span
from sparsenb.kernels.devices import choose
from sparsenb.kernels.formulas.cascade import STRIDE
from sparsenb.methods.base import Planes, Reach, slab_depth
from sparsenb.methods.learned import motion
from sparsenb.methods.learned.weights import fit_to_noise, load_stages
from sparsenb.support.array_types import Doubles, Floats, Mask

_ALIGNMENT = 16  # the stride of the coarsest level, and the side of a region that is followed
_FOLLOWING_LEVELS = 2  # at a quarter of the size, motion is slight and following it would widen the halo most
_ALONE_SHARE = 0.75  # the two sets of weights err differently, so a blend is as good as the better one


class _Extent(NamedTuple):
    """A stage's pixels along one axis of the plane."""

    written: Span
    analysed: range
    read: range  # in the neighbouring planes, wherever the scene may have been


def _patch_count(side: int) -> int:
    return -(-side // STRIDE) + 2


def _trace(name: str, axis: int, start: int, stop: int, side: int) -> list[_Extent]:
    """Back from the core along Y (0) or X (1), stage by stage."""
    traced, level = [], 0
    for stage, radius in zip(load_stages(name)[::-1], _radii(name)[::-1], strict=True):
        if stage["level"] > level:
            level, side = level + 1, (side + 1) // 2
            start, stop = max((start - 1) // 2, 0), min(stop // 2 + 1, side)
        shift, patches = int(stage["shift"][axis]), _patch_count(side)
        # What is mirrored at the edge must be among what is read.
        start = max(min(start, side - STRIDE), 0)
        last = patches if stop == side else (stop - 1 + shift) // STRIDE + 2
        span = Span(start, stop, (start + shift) // STRIDE, last, shift)
        start, stop = (
            STRIDE * (max(span.first - 1, 0) - 1) - shift,
            STRIDE * min(last + 1, patches) - shift + STRIDE,
        )
        analysed = range(max(start, 0), min(stop, side))
        margin = motion.margin(radius, level) if _follows(name, level) else 0
        start, stop = max(start - margin, 0), min(stop + margin, side)
        traced.append(_Extent(span, analysed, range(start, stop)))
    return traced[::-1]


def _levels(name: str) -> list[int]:
    return [int(stage["level"]) for stage in load_stages(name)]


def _radii(name: str) -> list[int]:
    return [len(stage.get("taps", ())) for stage in load_stages(name)]


def _follows(name: str, level: int = 0) -> bool:
    """Whether the stages of a level follow motion. Bands have none."""
    return name.endswith("-stack") and level < _FOLLOWING_LEVELS


def _for_planes(name: str) -> str:
    return name.replace("-stack", "-plane")


def _needed(name: str, axis: int, start: int, stop: int, side: int) -> tuple[int, int]:
    """The pixels along an axis that the result from `start` to `stop` depends on."""
    bounds = []
    for level, extent in zip(_levels(name), _trace(name, axis, start, stop, side), strict=True):
        bounds += [extent.read.start << level, extent.read.stop << level]
        if _follows(name, level):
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
    return Reach((sum(_radii(name)), halo, halo), (1, _ALIGNMENT, _ALIGNMENT))


class _Rings(NamedTuple):
    """The shapes of the rings of planes. Each is as deep as its last reader trails its first writer."""

    image: list[tuple[int, ...]]  # for each level
    hidden: list[tuple[int, ...]]  # for each level
    outputs: list[tuple[int, ...]]  # for each stage
    enlarged: dict[int, tuple[int, ...]]  # the input of each stage that follows a coarser one
    bends: list[tuple[int, ...]]  # for each level, in a stack


def _rings(name: str, shape: tuple[int, ...], slab: int) -> _Rings:
    levels, radii, (depth, *sides) = _levels(name), _radii(name), shape
    delays, width = list(accumulate(radii)), len(load_stages(name)[0]["bias"])

    def ring(level: int, spare: int) -> tuple[int, ...]:
        return min(slab + spare, depth), *(-(-side >> level) for side in sides)

    image, hidden = [], []
    for level in range(levels[0] + 1):
        stages = [index for index, own in enumerate(levels) if own == level]
        image.append(ring(level, max(delays[index] + radii[index] for index in stages)))
        planes, *grid = ring(level, delays[min(stages[-1] + 1, len(levels) - 1)] - delays[stages[0]])
        hidden.append((planes, *map(_patch_count, grid), width))
    outputs = [ring(level, 2 * radius) for level, radius in zip(levels, [*radii[1:], 0], strict=True)]
    finer = [index for index in range(1, len(levels)) if levels[index] != levels[index - 1]]
    enlarged = {index: ring(levels[index], 2 * radii[index]) for index in finer}
    bends = [ring(level, 0) for level in range(len(image))] if any(radii) else []
    return _Rings(image, hidden, outputs, enlarged, bends)


@lru_cache(1024)  # choosing a tile asks again and again
def ring_bytes(name: str, shape: tuple[int, ...], device: str) -> int:
    """What `run` holds for a block of this shape, beside its result."""
    rings = _rings(name, shape, slab_depth(shape, device))
    shapes = *rings.image, *rings.hidden, *rings.outputs, *rings.enlarged.values(), *rings.bends
    # Finding motion takes less than denoising planes alone, and never at the same time.
    alone = ring_bytes(_for_planes(name), rings.bends[0], device) if _follows(name) else 0
    return 4 * sum(map(math.prod, shapes)) + alone


def run(name: str, image: Planes, core: Window, lags: Doubles, device: str) -> Floats:
    """The noise in `core`, by the weights of that name."""
    xp, done = choose(device).arrays, 0
    result = xp.empty(
        [len(range(side)[part]) for side, part in zip(image.shape, core, strict=True)], np.float32
    )
    for noise in stream(name, image, core, lags, device):
        result[done : done + len(noise)] = noise
        done += len(noise)
    return result


def stream(name: str, image: Planes, core: Window, lags: Doubles, device: str) -> Iterator[Floats]:
    """The same, a few planes at a time. Each part holds only until the next is asked for."""
    ops = choose(device).kernels("ops")
    weights = fit_to_noise(name, lags, ops)
    levels, radii, depth, slab = _levels(name), _radii(name), image.shape[0], slab_depth(image.shape, device)
    rows, columns = (_trace(name, a, core[a + 1].start, core[a + 1].stop, image.shape[a + 1]) for a in (0, 1))
    rings = _rings(name, image.shape, slab)
    pyramid, outputs = ([ops.empty(*shape) for shape in shapes] for shapes in (rings.image, rings.outputs))
    hidden = [ops.empty(*shape, dtype=ops.OPERAND) for shape in rings.hidden]
    hidden.append(ops.zeros(1, *hidden[-1].shape[1:], dtype=ops.OPERAND))
    inputs = [ops.zeros(1, *pyramid[-1].shape[1:]), *outputs[:-1]]
    for index, shape in rings.enlarged.items():
        inputs[index] = ops.empty(*shape)
    bends = [ops.empty(*shape) for shape in rings.bends]
    moves = motion.Motion(pyramid[0], depth, lags, ops) if _follows(name) else None

    wanted = range(depth)[core[0]]
    admitted, end = max(wanted.start - sum(radii), 0), min(wanted.stop + sum(radii), depth)
    for front in range(wanted.start - sum(radii[1:]) + radii[0], wanted.stop + sum(radii), slab):
        if arriving := range(admitted, min(front + slab, end)):
            _admit(image, arriving, pyramid, ops)
            admitted = arriving.stop
            if moves:
                moves.extend(arriving)
        for index, level in enumerate(levels):
            margin, first = sum(radii[index + 1 :]), front - sum(radii[: index + 1])
            planes = range(
                max(first, wanted.start - margin, 0), min(first + slab, wanted.stop + margin, depth)
            )
            if not planes:
                continue
            (w, packed), ys, xs, noise = weights[index], rows[index], columns[index], inputs[index]
            bend = bends[level] if bends else noise  # which a stage for planes does not read
            if bends:
                shifts = moves.shifts if moves and _follows(name, level) else None
                box = planes, ys.analysed, xs.analysed
                ops.find_bend(pyramid[level], noise, w.taps, w.trust[0], box, depth, shifts, level, bend)
            carried = hidden[levels[index - 1] if index else level + 1]
            arrays = pyramid[level], noise, bend, carried, outputs[index], hidden[level]
            ops.run_stage(*arrays, packed, planes, (ys.written, xs.written))
            if index + 1 in rings.enlarged:
                ops.double(
                    outputs[index], inputs[index + 1], planes, rows[index + 1].read, columns[index + 1].read
                )
        if not planes:
            continue
        finished = _from_ring(outputs[-1], planes, ops)[:, *core[1:]]
        if moves and (is_alone := moves.unmatched(planes, core[1:])) is not None:
            _blend_with_alone(
                name, _from_ring(pyramid[0], planes, ops), core, is_alone, lags, device, finished
            )
        yield finished


def _from_ring(ring: Floats, planes: range, ops: Kernels) -> Floats:
    """A view, unless the planes wrap around."""
    first = planes.start % len(ring)
    if first + len(planes) <= len(ring):
        return ring[first : first + len(planes)]
    return ring[ops.xp.arange(planes.start, planes.stop) % len(ring)]


def _blend_with_alone(
    name: str, pixels: Floats, core: Window, is_alone: Mask, lags: Doubles, device: str, noise: Floats
) -> None:
    """With no neighbour to use, the weights for planes do better than a stack's. Changes `noise`."""
    xp = choose(device).arrays
    places = (xp.flatnonzero(is_alone.any(others)) for others in ((0, 2), (0, 1)))
    box = [slice(int(each[0]), int(each[-1]) + 1) for each in places]
    window = (
        slice(part.start + own.start, part.start + own.stop) for part, own in zip(core[1:], box, strict=True)
    )
    alone, together = run(_for_planes(name), pixels, (slice(None), *window), lags, device), noise[:, *box]
    xp.copyto(together, together + np.float32(_ALONE_SHARE) * (alone - together), where=is_alone[:, *box])


def _admit(image: Planes, planes: range, pyramid: list[Floats], ops: Kernels) -> None:
    """Put the next planes into the ring of each level."""
    values = ops.xp.ascontiguousarray(image[planes.start : planes.stop])
    for level, ring in enumerate(pyramid):
        values = ops.halve(values) if level else values
        ring[ops.xp.arange(planes.start, planes.stop) % len(ring)] = values
