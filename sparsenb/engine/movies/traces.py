"""Puts right what a method does to changes in time: it rounds onsets, and loses or spreads faint ones.

Values are (frames, Y, X) in units of the noise, and start on a cell's corner. The constants are from drawn
cells that fire.
"""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from sparsenb.engine.kept import KeptPlanes, numbers_in
from sparsenb.engine.movies.smoothing import enlarged, under_tents
from sparsenb.geometry.tiling import Window, shape_of
from sparsenb.kernels import Kernels
from sparsenb.kernels.cells import CELL
from sparsenb.support.array_types import Array, Floats

if TYPE_CHECKING:
    from sparsenb.engine.job import Regions

Parts = Iterator[tuple[Window, Floats]]  # consecutive frames, with their place

_LASTING = 4  # frames on either side
TRACE_REACH = _LASTING, 2 * CELL, 2 * CELL

_SQUARE, _TENT_AREA = 4, 64  # pixels: the side of a square, and what `_energy` sums over
# Each correction's energy at which it changes its mind, and its strength.
_SURE_STEP = 4.0
_NO_STEP, _STEADYING = 10.0, 0.85
_FAINT, _GATHERING = 0.5, 1.1
_SURELY_LASTING, _RETURNED = 3.0, 1.5


def with_true_traces(
    parts: Parts, changes: KeptPlanes, trust_on: Callable[[Window], Floats], regions: "Regions", ops: Kernels
) -> Parts:
    """The corrected noise of the frames of `regions.denoised`, each once the frames after it have come.

    `parts` are the noise that a method found in `changes`. `trust_on` tells, for each cell of some frames,
    how far the scene is still.
    """
    held, box = numbers_in(regions.estimated), regions.estimated[1:]
    half_box = [slice(0, -(-side // 2)) for side in shape_of(box)]
    estimates, noises = (KeptPlanes(regions.estimated, ops.xp) for _ in range(2))
    halves, waiting = KeptPlanes((regions.estimated[0], *half_box), ops.xp), numbers_in(regions.denoised)
    for window, found in parts:
        estimates.keep(changes.take(numbers_in(window)) - found, window)
        noises.keep(found, window)
        halves.keep(ops.halve(ops.xp.ascontiguousarray(found)), (window[0], *half_box))
        known = held.stop if window[0].stop == held.stop else window[0].stop - _LASTING
        if not (frames := waiting[: max(known - waiting.start, 0)]):
            continue
        waiting, ready = waiting[len(frames) :], (slice(frames.start, frames.stop), *box)
        noise, trust = noises.take(frames), trust_on(ready)
        if trust.any():
            before, now, after = (
                estimates.get(min(max(t + step, held[0]), held[-1]) for t in frames) for step in (-1, 0, 1)
            )
            lasting: Array = sum(
                halves.get(t + step for t in frames) for step in range(-_LASTING, _LASTING + 1)
            )
            trust = enlarged(trust, noise.shape, ops, CELL, _SQUARE)
            noise -= _in_time(before, now, after, noise, trust, ops)
            noise -= _gathered(now, trust, ops) + _returned(lasting, trust, noise.shape, ops)
        estimates.drop_before(frames.stop - 1)
        halves.drop_before(frames.stop - _LASTING)
        yield ready, noise


def _in_time(
    before: Floats, now: Floats, after: Floats, noise: Floats, trust: Floats, ops: Kernels
) -> Floats:
    """A clear step shows the shape of what changes, and noise of that shape is the step's missing part.

    Away from steps and flashes, a frame is like its neighbours.
    """
    step, bend = after - before, (before + after) * np.float32(0.5) - now
    step_energy = _energy(step, step, ops)
    missing = _energy(noise, step, ops) / (step_energy + np.float32(_SURE_STEP))
    calm = 1 / (1 + (step_energy + 4 * _energy(bend, bend, ops)) / np.float32(_NO_STEP))
    step *= enlarged(trust * missing, now.shape, ops, _SQUARE)
    step += bend * enlarged(trust * _STEADYING * calm * calm, now.shape, ops, _SQUARE)
    return step


def _gathered(changes: Floats, trust: Floats, ops: Kernels) -> Floats:
    """Faint activity has spread to the next cells, which would seem to share it. Flicker is left alone."""
    detail = changes - enlarged(_near_squares(changes, ops), changes.shape, ops, _SQUARE)
    energy = _energy(detail, detail, ops) / np.float32(_FAINT)
    share: Array = _GATHERING * energy / (1 + energy * energy * energy)
    return detail * enlarged(trust * share, changes.shape, ops, _SQUARE)


def _returned(summed: Floats, trust: Floats, shape: tuple[int, ...], ops: Kernels) -> Floats:
    """Noise that lasts, over a cell's area, was a faint change: a tail, or a resting level below the mean.

    It comes `summed` over the frames around, and at half size.
    """
    frames = 2 * _LASTING + 1
    wide = under_tents(ops.halve(summed), ops)
    energy: Array = under_tents(wide * wide, ops) * np.float32(_TENT_AREA / frames / _SURELY_LASTING)
    share = enlarged(trust * np.float32(_RETURNED / frames) * energy / (1 + energy), shape, ops, _SQUARE, 2)
    return enlarged(under_tents(summed, ops) * share, shape, ops, 2)


def _energy(first: Floats, second: Floats, ops: Kernels) -> Floats:
    return _TENT_AREA * _near_squares(first * second, ops)


def _near_squares(values: Floats, ops: Kernels) -> Floats:
    return under_tents(ops.halve(ops.halve(values)), ops)
