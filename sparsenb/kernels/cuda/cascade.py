"""A stage of the cascade.

A patch needs its neighbours' hidden values and a pixel needs four patches, so a stage is three kernels: up to
the hidden values, from there to each patch's change, and the gathering. Between them the patch is the last
axis of every array, so that neighbouring threads touch neighbouring addresses. That includes `hidden`,
whatever its shape says.
"""

import math
from functools import cache
from typing import Any

from numba import float32
from numpy import uintp

from sparsenb.kernels.cascade_stage import Span
from sparsenb.kernels.cuda.boxes import Cuboid, box_of, number_in, place_in
from sparsenb.kernels.cuda.products import (
    PATCHES,
    THREADS,
    TILE,
    TILES_DOWN,
    add_product,
    clear,
    put_back,
    thread_number,
)
from sparsenb.kernels.cuda.runtime import (
    ALIGNMENT,
    arrays,
    cuda,
    device_function,
    from_formula,
    kernel,
    launch,
    launch_each,
)
from sparsenb.kernels.cuda.stage_weights import PackedWeights
from sparsenb.kernels.formulas import cascade as cascade_formulas
from sparsenb.kernels.formulas.cascade import COEFFICIENTS, PATCH, STRIDE
from sparsenb.kernels.formulas.shrinkage import ZERO, Number
from sparsenb.kernels.jit import Compiled
from sparsenb.support.array_types import Floats, Shape

_SHARERS = THREADS // PATCHES  # the threads that share a patch's values between products
_SPAN = COEFFICIENTS // TILES_DOWN
_CELL = STRIDE * STRIDE
_DATA, _REMOVED, _BEND = range(3)

_squash, _fade, _gate, _noise_step, _mirror = (
    from_formula(getattr(cascade_formulas, name))
    for name in ("squash", "fade", "gate", "noise_step", "mirror")
)


def run_stage(
    image: Floats,
    noise: Floats,
    bend: Floats,
    carried: Floats,
    new_noise: Floats,
    hidden: Floats,
    weights: PackedWeights,
    planes: range,
    spans: tuple[Span, Span],
) -> None:
    """As on the CPU."""
    w = weights.uploaded()
    (ys, xs), (_, rows, columns, width), kinds = spans, hidden.shape, len(w.direct)
    inner = box_of(planes, range(ys.first, ys.last), range(xs.first, xs.last))
    outer = box_of(
        planes, *(range(side)[max(s.first - 1, 0) : s.last + 1] for s, side in ((ys, rows), (xs, columns)))
    )
    pixels = box_of(planes, range(ys.start, ys.stop), range(xs.start, xs.stop))
    analysed, refined, shift = math.prod(outer[1]), math.prod(inner[1]), (ys.shift, xs.shift)
    coefficients = arrays.empty((kinds // 2 + 1, COEFFICIENTS, analysed), "float32")
    own, changes = (
        arrays.empty((width, analysed), "float32"),
        arrays.empty((COEFFICIENTS, refined), "float32"),
    )
    coarser = int(carried is not hidden)
    carried, hidden = (values.reshape(len(values), width, *values.shape[1:3]) for values in (carried, hidden))
    analyse, synthesise = _kernels(width, kinds)
    floats = max(width, COEFFICIENTS) * (PATCHES + COEFFICIENTS)

    inputs: Any = image, noise, bend, carried, coarser, shift, outer
    model: Any = w.analysis, w.blend, w.mix, w.bias, w.carry
    launch(
        analyse, -(-analysed // PATCHES), THREADS, *inputs, *model, coefficients, own, shared_floats=floats
    )
    inputs = coefficients, own, outer, inner
    model = w.context, w.context_bias, w.heads, w.head_bias, w.direct, w.blend, w.blends, w.synthesis
    launch(
        synthesise, -(-refined // PATCHES), THREADS, *inputs, *model, hidden, changes, shared_floats=floats
    )
    launch_each(_gather, math.prod(pixels[1]), noise, changes, shift, inner, pixels, new_noise)


@device_function
def _inside(index: int, size: int) -> uintp:
    return uintp(index if 0 <= index < size else _mirror(index, size))  # spares nearly every pixel a division


@device_function
def _feature(kind: int, data: Number, removed: Number, bend: Number, blend: Number) -> Number:
    """The size of the code, the data, the code blended with its neighbours', or the bend."""
    code = data - removed
    return _squash(code if kind == 0 else data if kind == 1 else code + blend * bend if kind == 2 else bend)


@device_function
def _own_value(step: int) -> tuple[uintp, uintp]:
    """Between products a thread keeps to one patch. This is its value for `step`, and where that lies."""
    return uintp(step * _SHARERS + thread_number() // PATCHES), uintp(step * THREADS + thread_number())


@cache
def _kernels(width: int, kinds: int) -> tuple[Compiled, Compiled]:
    """The sizes are constants in the kernels, so that their tiles can live in registers."""
    sources, hidden_span, stacked = kinds // 2 + 1, width // TILES_DOWN, kinds > 2
    own_coefficients, own_hidden = COEFFICIENTS // _SHARERS, width // _SHARERS

    @device_function
    def recall(coefficients: Floats, k: int, patch: int) -> tuple[Number, Number, Number]:
        bend = coefficients[_BEND, k, patch] if stacked else ZERO
        return coefficients[_DATA, k, patch], coefficients[_REMOVED, k, patch], bend

    @kernel
    def analyse(  # type: ignore[no-untyped-def]
        image, noise, bends, carried, coarser, shift, box,
        analysis, blend, mix, bias, carry,
        coefficients, own,
    ) -> None:  # fmt: skip
        memory, tile = cuda.shared.array(0, float32, ALIGNMENT), cuda.local.array((TILE, _SPAN), float32)
        slot, patches = thread_number() % PATCHES, own.shape[1] - cuda.blockIdx.x * PATCHES
        number, real = cuda.blockIdx.x * PATCHES + slot, slot < patches
        (plane, row, column), patch = place_in(box, number if real else 0), uintp(number)
        top, left = STRIDE * (row - 1) - shift[0], STRIDE * (column - 1) - shift[1]
        for source in range(sources):
            ring = image if source == _DATA else noise if source == _REMOVED else bends
            pixels = ring[plane % len(ring)]
            for step in range(PATCH // _SHARERS if real else 0):
                line = step * _SHARERS + thread_number() // PATCHES
                y = _inside(top + line, image.shape[1])
                for across in range(PATCH):
                    x, at = (
                        _inside(left + across, image.shape[2]),
                        uintp((line * PATCH + across) * PATCHES + slot),
                    )
                    memory[at] = pixels[y, x]
            clear(tile)
            add_product(memory, COEFFICIENTS, analysis, 0, patches, tile)
            put_back(tile, memory, 0)
            for step in range(own_coefficients if real else 0):
                k, at = _own_value(step)
                # The data keeps no mean.
                coefficients[uintp(source), k, patch] = memory[at] if k or source != _DATA else ZERO
            cuda.syncthreads()
        mixed = cuda.local.array((TILE, hidden_span), float32)
        clear(mixed)
        for kind in range(kinds):
            for step in range(own_coefficients if real else 0):
                k, at = _own_value(step)
                data, removed, bend = recall(coefficients, k, patch)
                memory[at] = _feature(kind, data, removed, bend, blend[k])
            add_product(memory, COEFFICIENTS, mix, kind, patches, mixed)
        put_back(mixed, memory, 0)
        before = carried[plane % len(carried), :, (row + coarser) >> coarser, (column + coarser) >> coarser]
        for step in range(own_hidden if real else 0):
            k, at = _own_value(step)
            own[k, patch] = max(memory[at] + bias[k] + carry[k] * before[k], ZERO)

    @kernel
    def synthesise(  # type: ignore[no-untyped-def]
        coefficients, own, outer, box,
        context, context_bias, heads, head_bias, direct, blend, blends, synthesis,
        hidden, changes,
    ) -> None:  # fmt: skip
        memory, tile = cuda.shared.array(0, float32, ALIGNMENT), cuda.local.array((TILE, _SPAN), float32)
        slot, patches = thread_number() % PATCHES, changes.shape[1] - cuda.blockIdx.x * PATCHES
        number, real = cuda.blockIdx.x * PATCHES + slot, slot < patches
        plane, row, column = place_in(box, number if real else 0)
        centre, after = number_in(outer, plane, row, column), hidden[plane % len(hidden), :, row, column]
        for step in range(own_hidden if real else 0):
            (k, at), total = _own_value(step), ZERO
            for tap in range(9):
                down, across = tap // 3 - 1, tap % 3 - 1
                if 0 <= row + down < hidden.shape[2] and 0 <= column + across < hidden.shape[3]:
                    total += context[tap, k] * own[k, uintp(centre + down * outer[1][2] + across)]
            memory[at] = after[k] = max(total + context_bias[k], ZERO)
        clear(tile)
        add_product(memory, width, heads, 0, patches, tile)
        if stacked:
            pulls = cuda.local.array((TILE, _SPAN), float32)
            clear(pulls)
            add_product(memory, width, heads, 1, patches, pulls)
            put_back(pulls, memory, COEFFICIENTS)
        put_back(tile, memory, 0)
        for step in range(own_coefficients if real else 0):
            k, at = _own_value(step)
            data, removed, bend = recall(coefficients, k, uintp(centre))
            drive, pulled = memory[at] + head_bias[k], ZERO
            for kind in range(min(kinds, 3)):
                drive += direct[kind, k] * _feature(kind, data, removed, bend, blend[k])
            if stacked:
                second_k, second_at = _own_value(step + own_coefficients)
                pulled = _gate(
                    memory[second_at] + head_bias[second_k] + direct[3, k] * _squash(bend)
                ) * _fade(bend)
            code = data - removed + (pulled if k else ZERO)
            memory[at] = _noise_step(drive, code, removed, blends[0, k], blends[1, k], blends[2, k]) - pulled
        cuda.syncthreads()  # the pulls lie where the weights go next
        clear(tile)
        add_product(memory, COEFFICIENTS, synthesis, 0, patches, tile)
        put_back(tile, memory, 0)
        for step in range(own_coefficients if real else 0):
            k, at = _own_value(step)
            changes[k, uintp(number)] = memory[at]

    return analyse, synthesise


@kernel
def _gather(
    count: int,
    noise: Floats,
    changes: Floats,
    shift: Shape,
    patches: Cuboid,
    pixels: Cuboid,
    new_noise: Floats,
) -> None:
    """A patch's change comes a quarter at a time: upper left, upper right, lower left, lower right."""
    if cuda.grid(1) < count:
        plane, y, x = place_in(pixels, cuda.grid(1))
        down, across = y + shift[0], x + shift[1]
        k = down % STRIDE * STRIDE + across % STRIDE
        below = number_in(patches, plane, down // STRIDE + 1, across // STRIDE + 1)
        above = below - patches[1][2]
        change = changes[k, below] + changes[_CELL + k, below - 1]
        change += changes[2 * _CELL + k, above] + changes[3 * _CELL + k, above - 1]
        new_noise[plane % len(new_noise), y, x] = noise[plane % len(noise), y, x] + change
