"""Puts right what a method does to changes in time: it rounds onsets, and loses or spreads faint ones.

Values are (frames, Y, X) in units of the noise, and start on a cell's corner. The constants are from drawn
cells that fire.
"""

from collections.abc import Iterable

import numpy as np

from sparsenb.engine.movies.smoothing import enlarged
from sparsenb.kernels import Kernels
from sparsenb.kernels.cells import CELL, shifted
from sparsenb.support.array_types import Array, ArrayModule, Floats

_LASTING = 4  # frames on either side
TRACE_REACH = _LASTING, 2 * CELL, 2 * CELL

_SQUARE, _TENT_AREA = 4, 64  # pixels: the side of a square, and what `_energy` sums over
# Each correction's energy at which it changes its mind, and its strength.
_SURE_STEP = 4.0
_NO_STEP, _STEADYING = 10.0, 0.85
_FAINT, _GATHERING = 0.5, 1.1
_SURELY_LASTING, _RETURNED = 3.0, 1.5


def correct_traces(
    changes: Floats, noise: Floats, trust: Floats, slabs: Iterable[slice], ops: Kernels
) -> None:
    """Correct in place the `noise` that a method found in `changes`, which are overwritten.

    `trust` is, for each cell, how far the scene is still.
    """
    xp, count = ops.xp, len(noise)
    changes -= noise
    halved = xp.zeros((count + 2 * _LASTING, *(-(-side // 2) for side in noise.shape[1:])), np.float32)
    halved[_LASTING:-_LASTING] = ops.halve(xp.ascontiguousarray(noise))
    for frames in slabs:
        if not trust[frames].any():
            continue
        around = changes[max(frames.start - 1, 0) : frames.stop + 1]
        if frames.start == 0 or frames.stop == count:
            around = xp.pad(
                around, [(int(frames.start == 0), int(frames.stop == count)), (0, 0), (0, 0)], "edge"
            )
        lasting: Array = sum(halved[frames.start + at : frames.stop + at] for at in range(2 * _LASTING + 1))
        shares = enlarged(trust[frames], noise.shape, ops, CELL, _SQUARE)
        correction = _in_time(around, noise[frames], shares, ops)
        correction += _gathered(changes[frames], shares, ops)
        correction += _returned(lasting, shares, noise.shape, ops)
        noise[frames] -= correction


def _in_time(around: Floats, noise: Floats, trust: Floats, ops: Kernels) -> Floats:
    """A clear step shows the shape of what changes, and noise of that shape is the step's missing part.

    Away from steps and flashes, a frame is like its neighbours.
    """
    before, now, after = around[:-2], around[1:-1], around[2:]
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
    frames, xp = 2 * _LASTING + 1, ops.xp
    wide = _under_tents(ops.halve(summed), xp)
    energy = _under_tents(wide * wide, xp) * np.float32(_TENT_AREA / frames / _SURELY_LASTING)
    share = enlarged(trust * np.float32(_RETURNED / frames) * energy / (1 + energy), shape, ops, _SQUARE, 2)
    return enlarged(_under_tents(summed, xp) * share, shape, ops, 2)


def _energy(first: Floats, second: Floats, ops: Kernels) -> Floats:
    return _TENT_AREA * _near_squares(first * second, ops)


def _near_squares(values: Floats, ops: Kernels) -> Floats:
    return _under_tents(ops.halve(ops.halve(values)), ops.xp)


def _under_tents(values: Floats, xp: ArrayModule) -> Floats:
    """Each value's mean with its neighbours, by 1 2 1."""
    for axis in (1, 2):
        before, here, after = shifted(values, 1, axis, xp)
        values = (before + after) * np.float32(0.25) + here * np.float32(0.5)
    return values
