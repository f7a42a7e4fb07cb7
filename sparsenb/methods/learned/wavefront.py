"""Runs the cascade's stages over a block.

Planes pass through in slabs, each stage trailing the last, so memory ignores the depth.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

import numpy as np

from sparsenb.geometry.tiling import Window
from sparsenb.kernels import Kernels
from sparsenb.kernels.devices import choose
from sparsenb.methods.base import Planes, slab_depth
from sparsenb.methods.learned import motion
from sparsenb.methods.learned.extents import follows_motion, levels_of, radii_of, trace
from sparsenb.methods.learned.rings import bytes_of_rings, make_rings, put_in, taken_from
from sparsenb.methods.learned.weights import fit_to_noise
from sparsenb.support.array_types import Doubles, Floats, Mask

_ALONE_SHARE = 0.75  # the two sets of weights err differently, so a blend is as good as the better one


def _for_planes(name: str) -> str:
    return name.replace("-stack", "-plane")


@lru_cache(1024)  # choosing a tile asks again and again
def ring_bytes(name: str, shape: tuple[int, ...], device: str) -> int:
    """What `run` holds for a block of this shape, beside its result."""
    (depth, *sides), slab = shape, slab_depth(shape, device)
    # Finding motion takes less than denoising planes alone, and never at the same time.
    alone = ring_bytes(_for_planes(name), (min(slab, depth), *sides), device) if follows_motion(name) else 0
    return bytes_of_rings(name, shape, slab, choose(device).kernels("ops")) + alone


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
    levels, radii = levels_of(name), radii_of(name)
    depth, slab = image.shape[0], slab_depth(image.shape, device)
    rows, columns = (trace(name, a, core[a + 1].start, core[a + 1].stop, image.shape[a + 1]) for a in (0, 1))
    pyramid, hidden, bends, inputs, outputs = make_rings(name, image.shape, slab, ops)
    moves = motion.Motion(pyramid[0], depth, lags, ops) if follows_motion(name) else None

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
                shifts = moves.shifts if moves and follows_motion(name, level) else None
                box = planes, ys.analysed, xs.analysed
                ops.find_bend(pyramid[level], noise, w.taps, w.trust[0], box, depth, shifts, level, bend)
            carried = hidden[levels[index - 1] if index else level + 1]
            arrays = pyramid[level], noise, bend, carried, outputs[index], hidden[level]
            ops.run_stage(*arrays, packed, planes, (ys.written, xs.written))
            if index + 1 < len(levels) and levels[index + 1] < level:
                ops.double(
                    outputs[index], inputs[index + 1], planes, rows[index + 1].read, columns[index + 1].read
                )
        if not planes:
            continue
        finished = taken_from(outputs[-1], planes, ops)[:, *core[1:]]
        if moves and (is_alone := moves.unmatched(planes, core[1:])) is not None:
            _blend_with_alone(
                name, taken_from(pyramid[0], planes, ops), core, is_alone, lags, device, finished
            )
        yield finished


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
    put_in(pyramid[0], planes, image[planes.start : planes.stop])
    for finer, coarser in pairwise(pyramid):
        put_in(coarser, planes, ops.halve(taken_from(finer, planes, ops)))
