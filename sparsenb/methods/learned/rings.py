"""The rings of planes that the cascade's stages read and write. Plane z lives at z % len(ring)."""

import math
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from sparsenb.kernels import Kernels
from sparsenb.methods.learned.extents import levels_of, patch_count, radii_of
from sparsenb.methods.learned.weights import load_stages
from sparsenb.support.array_types import Array, Floats, Shape, ShapeAndType


class Rings(NamedTuple):
    """Each ring is as deep as its last reader trails its first writer."""

    images: list[Floats]  # for each level
    hidden: list[Array]  # for each level, and zeros above the coarsest
    bends: list[Floats]  # for each level, in a stack
    inputs: list[Floats]  # for each stage: zeros, or the output before it, which may have been enlarged
    outputs: list[Floats]  # for each stage


@lru_cache(256)
def _planned(name: str, shape: Shape, slab: int, operand: type) -> tuple[list[ShapeAndType], list[list[int]]]:
    """The arrays to make, and for each field of `Rings` their numbers."""
    levels, radii, (depth, *sides) = levels_of(name), radii_of(name), shape
    delays, width = list(accumulate(radii)), len(load_stages(name)[0]["bias"])
    wanted: list[ShapeAndType] = []

    def ring(level: int, planes: int, of_hidden: bool = False) -> int:
        grid = [-(-side >> level) for side in sides]
        each = (*map(patch_count, grid), width) if of_hidden else grid
        wanted.append(((min(planes, depth), *each), operand if of_hidden else np.float32))
        return len(wanted) - 1

    images, hidden = [], []
    for level in range(levels[0] + 1):
        stages = [index for index, own in enumerate(levels) if own == level]
        images.append(ring(level, slab + max(delays[index] + radii[index] for index in stages)))
        last_reader = min(stages[-1] + 1, len(levels) - 1)
        hidden.append(ring(level, slab + delays[last_reader] - delays[stages[0]], of_hidden=True))
    hidden.append(ring(levels[0], 1, of_hidden=True))
    bends = [ring(level, slab) for level in range(len(images))] if any(radii) else []

    inputs = [ring(levels[0], 1)]
    outputs: list[int] = []
    for index, (level, next_radius) in enumerate(zip(levels, [*radii[1:], 0], strict=True)):
        follows_on = index > 0 and level == levels[index - 1]
        if index:
            inputs.append(outputs[-1] if follows_on else ring(level, slab + 2 * radii[index]))
        can_alternate = (
            follows_on and index > 1 and not any(radii)
        )  # single planes are read by one stage only
        outputs.append(inputs[-2] if can_alternate else ring(level, slab + 2 * next_radius))
    return wanted, [images, hidden, bends, inputs, outputs]


def make_rings(name: str, shape: Shape, slab: int, ops: Kernels) -> Rings:
    """For a block of this shape that passes `slab` planes at a time."""
    wanted, fields = _planned(name, shape, slab, ops.OPERAND)
    arrays = ops.empty_together(wanted)
    rings = Rings(*([arrays[number] for number in numbers] for numbers in fields))
    rings.hidden[-1].fill(0)
    rings.inputs[0].fill(0)
    return rings


def bytes_of_rings(name: str, shape: Shape, slab: int, ops: Kernels) -> int:
    wanted, _ = _planned(name, shape, slab, ops.OPERAND)
    return sum(math.prod(sides) * np.dtype(dtype).itemsize for sides, dtype in wanted)


def put_in(ring: Floats, planes: range, values: Floats) -> None:
    first = planes.start % len(ring)
    before_the_end = min(len(planes), len(ring) - first)
    ring[first : first + before_the_end] = values[:before_the_end]
    if before_the_end < len(planes):
        ring[: len(planes) - before_the_end] = values[before_the_end:]


def taken_from(ring: Floats, planes: range, ops: Kernels) -> Floats:
    """A view, unless the planes wrap around."""
    first = planes.start % len(ring)
    if first + len(planes) <= len(ring):
        return ring[first : first + len(planes)]
    return ops.xp.concatenate([ring[first:], ring[: first + len(planes) - len(ring)]])
