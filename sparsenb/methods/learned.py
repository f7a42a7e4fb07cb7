"""Learned shrinkage: a few stages of analysis, context-driven shrinkage and synthesis, coarse to fine."""

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsenb.kernels.cascade_formulas import STRIDE
from sparsenb.kernels.cascade_stage import Floats, Span
from sparsenb.kernels.cells import CELL, cell_means
from sparsenb.kernels.devices import choose
from sparsenb.methods.base import Block, Method, Reach
from sparsenb.methods.cascade_weights import fit_to_noise, load_stages

PRESETS = ("fast", "balanced", "best")
_AROUND_THE_FIRST = (1, 0, 2)
_EXCESS = 5  # standard deviations of a cell's noise energy
_ALIGNMENT = 16  # the stride of the coarsest level


@dataclass(frozen=True)
class Learned(Method):
    """One of the trained presets: "fast", "balanced" or "best"."""

    preset: str

    def describe(self) -> dict[str, Any]:
        return {"name": self.preset}

    def reach(self, stacked: bool) -> Reach:
        return _reach(self._weights_name(stacked))

    def noise_in(self, block: Block) -> NDArray[np.float32]:
        noise = self._one_view(block)
        if self.preset == "best":  # the weights are not symmetric, so the transposed image errs differently
            noise += self._one_view(_transposed(block)).swapaxes(2, 3)
            noise *= 0.5
        return noise

    def _one_view(self, block: Block) -> Floats:
        name, xp = self._weights_name(block.stacked), choose(block.device).arrays
        guided = min(len(block.pixels), len(_AROUND_THE_FIRST)) * (block.principal and not block.stacked)
        bands = self._guided_noise(block, guided) if guided > 1 else []
        for image, lags in zip(block.pixels[len(bands) :], block.autocovariance[len(bands) :], strict=True):
            bands.append(_run(name, image, block.core, lags, block.device))
        for noise, lags in zip(bands, block.autocovariance, strict=True):
            _hold_to_noise_level(noise, lags, xp)
        return bands[0][None] if len(bands) == 1 else xp.stack(bands)

    def _guided_noise(self, block: Block, count: int) -> list[Floats]:
        """The leading components pass as a short stack, so that the first one's edges guide the others."""
        order, lags = _AROUND_THE_FIRST[:count], block.autocovariance[:count].mean(0)
        core, xp = (slice(0, count), *block.core[1:]), choose(block.device).arrays
        stacks = (
            xp.stack([planes[band] for band in order])
            for planes in block.pixels.swapaxes(0, 1)[block.core[0]]
        )
        noise = xp.stack(
            [_run(f"{self.preset}-bands", stack, core, lags, block.device) for stack in stacks], 1
        )
        return [noise[order.index(band)] for band in range(count)]

    def _weights_name(self, stacked: bool) -> str:
        return f"{self.preset}-{'stack' if stacked else 'plane'}"


def _transposed(block: Block) -> Block:
    origin, image_shape, core = ((z, x, y) for z, y, x in (block.origin, block.image_shape, block.core))
    pixels, lags = block.pixels.swapaxes(2, 3).copy(order="C"), block.autocovariance.swapaxes(1, 2)
    places: Any = {"origin": origin, "image_shape": image_shape, "core": core}
    return replace(block, pixels=pixels, autocovariance=lags, **places)


def _hold_to_noise_level(noise: Floats, lags: NDArray[np.float64], xp: Any) -> None:
    """Where more was removed than noise could explain, some was signal: give back the excess, in place."""
    limit = float(1 + _EXCESS * (2 * (lags**2).sum()) ** 0.5 / CELL)
    energy = cell_means(noise * noise, xp, "constant")
    if energy.max() > limit:
        _, height, width = noise.shape
        plane, row, column = xp.nonzero(energy > limit)
        factor = limit / energy[plane, row, column]
        for y, x in np.ndindex(CELL, CELL):
            inside = (CELL * row + y < height) & (CELL * column + x < width)
            noise[plane[inside], CELL * row[inside] + y, CELL * column[inside] + x] *= factor[inside]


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


def _radii(name: str) -> list[int]:
    return [len(stage.get("taps", ())) for stage in load_stages(name)]


@cache
def _reach(name: str) -> Reach:
    scale, start, halo = 2 ** int(load_stages(name)[0]["level"]), 64 * _ALIGNMENT, 0
    for axis in (0, 1):
        for width in range(1, _ALIGNMENT + 1):  # a narrow core at the image's edge mirrors further back
            halo = max(
                halo, start - scale * _trace(name, axis, start, start + width, start + width)[0][1].start
            )
        stop = start + _ALIGNMENT
        halo = max(halo, scale * _trace(name, axis, start, stop, 2 * start)[0][1].stop - stop)
    halo = math.ceil(halo / _ALIGNMENT) * _ALIGNMENT  # so that a block's own grid is the global one
    return Reach((sum(_radii(name)), halo, halo), (1, _ALIGNMENT, _ALIGNMENT))


def _run(name: str, image: Floats, core: tuple[slice, ...], lags: NDArray[np.float64], device: str) -> Floats:
    """Planes pass through the stages in slabs, each stage trailing the last, so memory ignores the depth."""
    ops, weights, radii = choose(device).kernels("ops"), fit_to_noise(name, lags), _radii(name)
    levels, (depth, height, width) = [int(stage["level"]) for stage in load_stages(name)], image.shape
    rows, columns = (_trace(name, a, core[a + 1].start, core[a + 1].stop, image.shape[a + 1]) for a in (0, 1))
    pyramid = [image]
    for _ in range(levels[0]):
        pyramid.append(ops.halve(pyramid[-1]))
    slab = max(ops.SLAB_PIXELS // (height * width), 1)
    sides = [level.shape[1:] for level in pyramid]
    grids = [(*map(_patch_count, side), len(weights[0].bias)) for side in sides]

    def ring(shape: tuple[int, ...], spare: int) -> Floats:
        return ops.empty(min(slab + spare, depth), *shape)

    delays = np.cumsum(radii).tolist()
    hidden = [*(ring(grid, delays[-1]) for grid in grids), ops.zeros(1, *grids[-1])]
    outputs = [ring(sides[level], 2 * radius) for level, radius in zip(levels, [*radii[1:], 0], strict=True)]
    inputs = [ops.zeros(1, *sides[-1])]
    for index in range(1, len(levels)):
        same_level = levels[index] == levels[index - 1]
        inputs.append(outputs[index - 1] if same_level else ring(sides[levels[index]], 2 * radii[index]))

    wanted = range(depth)[core[0]]
    result = ops.empty(len(wanted), *(part.stop - part.start for part in core[1:]))
    for front in range(wanted.start - sum(radii[1:]) + radii[0], wanted.stop + sum(radii), slab):
        for index, level in enumerate(levels):
            margin, first = sum(radii[index + 1 :]), front - delays[index]
            planes = range(
                max(first, wanted.start - margin, 0), min(first + slab, wanted.stop + margin, depth)
            )
            if not planes:
                continue
            carried = hidden[levels[index - 1] if index else level + 1]
            spans = rows[index][0], columns[index][0]
            arrays = pyramid[level], inputs[index], carried, outputs[index], hidden[level]
            ops.run_stage(*arrays, weights[index], planes, spans)
            if level and inputs[index + 1] is not outputs[index]:
                ops.double(
                    outputs[index], inputs[index + 1], planes, rows[index + 1][1], columns[index + 1][1]
                )
        for plane in planes:
            result[plane - wanted.start] = outputs[-1][plane % len(outputs[-1])][core[1:]]
    return result
