"""Puts right what a method does to changes over time: it rounds their onsets, and spreads the faint ones.

All values are in units of the noise, and start on a cell's corner. The constants are from drawn cells.
"""

import numpy as np

from sparsenb.engine.movies.smoothing import enlarged
from sparsenb.kernels import Kernels
from sparsenb.kernels.cells import CELL, shifted
from sparsenb.support.array_types import Floats

TRACE_REACH = 1, 2 * CELL, 2 * CELL  # frames and pixels

_AREA = 64  # pixels under the tent that `_around` averages over
# Energies within that tent.
_SURE_STEP, _NO_STEP, _FAINT = 4.0, 3.0, 0.6
_STEADYING, _GATHERING = 0.85, 0.8


def trace_correction(changes: Floats, noise: Floats, trust: Floats, ops: Kernels) -> Floats:
    """What to add to the estimated `changes` of some frames. They come with one more frame at each end.

    `noise` is what the estimate leaves of each frame. `trust` is, for each cell, how far the scene is still.
    """
    before, now, after = changes[:-2], changes[1:-1], changes[2:]
    trust = enlarged(trust, now.shape, ops, CELL, 4)

    def share(squares: Floats) -> Floats:
        return enlarged(squares * trust, now.shape, ops, 4)

    # A clear step shows the shape of what changes. Where noise has that shape, it is the step's missing part.
    step = after - before
    step_energy = _AREA * _around(step * step, ops)
    correction = step * share(_AREA * _around(noise * step, ops) / (step_energy + np.float32(_SURE_STEP)))

    # Away from steps, a frame is as its neighbours.
    bend = (before + after) * np.float32(0.5) - now
    correction += bend * share(_STEADYING / (1 + step_energy / np.float32(_NO_STEP)))

    # Faint activity has spread to the next cells, which would seem to share it. Mere flicker is left alone.
    detail = now - enlarged(_around(now, ops), now.shape, ops, 4)
    energy = np.float32(_AREA / _FAINT) * _around(detail * detail, ops)
    correction += detail * share(_GATHERING * energy / (1 + energy * energy * energy))
    return correction


def _around(values: Floats, ops: Kernels) -> Floats:
    """For each square of 4×4 pixels, the mean under a tent that reaches the next squares."""
    means = ops.halve(ops.halve(ops.xp.ascontiguousarray(values)))
    for axis in (1, 2):
        before, here, after = shifted(means, 1, axis, ops.xp)
        means = (before + after) * np.float32(0.25) + here * np.float32(0.5)
    return means
