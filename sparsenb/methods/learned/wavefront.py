"""Runs the cascade's stages over a block.

Planes pass through in slabs, each stage trailing the last, so memory ignores the depth. Each stage computes
only what later ones read.
"""

import math
from functools import cache, lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparsenb.kernels import Kernels
from sparsenb.kernels.cascade_stage import Span
from sparsenb.kernels.devices import choose
from sparsenb.kernels.formulas.cascade import STRIDE
from sparsenb.methods.base import Planes, Reach, slab_depth
from sparsenb.methods.learned.weights import fit_to_noise, load_stages
from sparsenb.support.array_types import Floats

_ALIGNMENT = 16  # the stride of the coarsest level


def _patch_count(side: int) -> int:
    return -(-side // STRIDE) + 2


def _trace(name: str, axis: int, start: int, stop: int, side: int) -> list[tuple[Span, range]]:
    """Back from the core along Y (0) or X (1): what each stage must write, and the pixels that it reads."""
    traced, level = [], 0
    for stage in reversed(load_stages(name)):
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
        start, stop = max(start, 0), min(stop, side)
        traced.append((span, range(start, stop)))
    return traced[::-1]


def _levels(name: str) -> list[int]:
    return [int(stage["level"]) for stage in load_stages(name)]


def _radii(name: str) -> list[int]:
    return [len(stage.get("taps", ())) for stage in load_stages(name)]


@cache
def reach(name: str) -> Reach:
    scale, start, halo = 2 ** _levels(name)[0], 64 * _ALIGNMENT, 0
    for axis in (0, 1):
        for width in range(1, _ALIGNMENT + 1):  # a narrow core at the image's edge mirrors further back
            halo = max(
                halo, start - scale * _trace(name, axis, start, start + width, start + width)[0][1].start
            )
        stop = start + _ALIGNMENT
        halo = max(halo, scale * _trace(name, axis, start, stop, 2 * start)[0][1].stop - stop)
    halo = math.ceil(halo / _ALIGNMENT) * _ALIGNMENT  # so that a block's own grid is the global one
    return Reach((sum(_radii(name)), halo, halo), (1, _ALIGNMENT, _ALIGNMENT))


class _Rings(NamedTuple):
    """The shapes of the rings of planes. Each is as deep as its last reader trails its first writer."""

    image: list[tuple[int, ...]]  # for each level
    hidden: list[tuple[int, ...]]  # for each level
    outputs: list[tuple[int, ...]]  # for each stage
    enlarged: dict[int, tuple[int, ...]]  # the input of each stage that follows a coarser one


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
    return _Rings(image, hidden, outputs, {index: ring(levels[index], 2 * radii[index]) for index in finer})


@lru_cache(1024)  # choosing a tile asks again and again
def ring_bytes(name: str, shape: tuple[int, ...], device: str) -> int:
    """What `run` holds for a block of this shape, beside its result."""
    rings = _rings(name, shape, slab_depth(shape, device))
    return 4 * sum(map(math.prod, (*rings.image, *rings.hidden, *rings.outputs, *rings.enlarged.values())))


def run(name: str, image: Planes, core: tuple[slice, ...], lags: NDArray[np.float64], device: str) -> Floats:
    """The noise in `core`, by the weights of that name."""
    ops, weights = choose(device).kernels("ops"), fit_to_noise(name, lags)
    levels, radii, depth, slab = _levels(name), _radii(name), image.shape[0], slab_depth(image.shape, device)
    rows, columns = (_trace(name, a, core[a + 1].start, core[a + 1].stop, image.shape[a + 1]) for a in (0, 1))
    rings = _rings(name, image.shape, slab)
    pyramid, hidden, outputs = ([ops.empty(*shape) for shape in shapes] for shapes in rings[:3])
    hidden.append(ops.zeros(1, *hidden[-1].shape[1:]))
    inputs = [ops.zeros(1, *pyramid[-1].shape[1:]), *outputs[:-1]]
    for index, shape in rings.enlarged.items():
        inputs[index] = ops.empty(*shape)

    wanted = range(depth)[core[0]]
    result = ops.empty(len(wanted), *(part.stop - part.start for part in core[1:]))
    admitted, end = max(wanted.start - sum(radii), 0), min(wanted.stop + sum(radii), depth)
    for front in range(wanted.start - sum(radii[1:]) + radii[0], wanted.stop + sum(radii), slab):
        if arriving := range(admitted, min(front + slab, end)):
            _admit(image, arriving, pyramid, ops)
            admitted = arriving.stop
        for index, level in enumerate(levels):
            margin, first = sum(radii[index + 1 :]), front - sum(radii[: index + 1])
            planes = range(
                max(first, wanted.start - margin, 0), min(first + slab, wanted.stop + margin, depth)
            )
            if not planes:
                continue
            carried = hidden[levels[index - 1] if index else level + 1]
            spans = rows[index][0], columns[index][0]
            arrays = pyramid[level], inputs[index], carried, outputs[index], hidden[level]
            ops.run_stage(*arrays, weights[index], planes, depth, spans)
            if index + 1 in rings.enlarged:
                ops.double(
                    outputs[index], inputs[index + 1], planes, rows[index + 1][1], columns[index + 1][1]
                )
        for plane in planes:
            result[plane - wanted.start] = outputs[-1][plane % len(outputs[-1])][core[1:]]
    return result


def _admit(image: Planes, planes: range, pyramid: list[Floats], ops: Kernels) -> None:
    """Put the next planes into the ring of each level."""
    values = ops.xp.ascontiguousarray(image[planes.start : planes.stop])
    for level, ring in enumerate(pyramid):
        values = ops.halve(values) if level else values
        ring[ops.xp.arange(planes.start, planes.stop) % len(ring)] = values
