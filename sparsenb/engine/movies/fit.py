"""Which mean fits each place of a movie. Arrays are (planes, Y, X), and start on a cell's corner."""

from collections.abc import Sequence

import numpy as np

from sparsenb.kernels import Kernels
from sparsenb.kernels.cells import CELL, nearby
from sparsenb.methods.learned.weights import at_half_size
from sparsenb.support.array_types import ArrayModule, Doubles, Floats

# Cells: 2 around the one that is judged, and 1 to interpolate. Once for spans, and once, with 1 for the
# pilot, for each frame.
FIT_REACH = 7 * CELL

# From drawn movies that fire, bleach, drift and are cut.
_NEAR_FRAMES, _NEAR_SHARE = 6, 0.5  # the frames that a method draws on unaided; in a short movie, their share
_UNSEEN = 0.5  # the root of detail too faint for one stretch to show
_CHANCE = 0.4  # detail that noise may fake
_MISFIT = 2.0  # what a span gets wrong is finer than a scene, and so costs more
_CLEARLY_BETTER = 1.0, 1.2  # ratios of errors over which a shorter span, or none, takes over
_HARM = 1.1, 1.35  # ratios of a frame's detail, after and before its still part is taken out
_REPEATED = 0.1  # a frame with less noise than this share left had its noise in the mean


def spans_around(stretch: int, run: range) -> list[range]:
    """The spans of stretches that may stand for one of them, longest first."""
    spans, parts = [run], 4
    while len(run) >= 3 * parts:
        part = ((stretch - run.start + 1) * parts - 1) // len(run)
        spans.append(run[part * len(run) // parts : (part + 1) * len(run) // parts])
        parts *= 4
    pairs = (range(first, first + 2) for first in (stretch - 1, stretch))  # on either side of a cut
    return spans + [pair for pair in pairs if pair[0] in run and pair[1] in run]


def detail_variance(lags: Doubles) -> float:
    """What noise of this autocovariance gives to `detail_energy`."""
    half = at_half_size(lags)
    return max(float(4 * (half[7, 7] - half[8, 8])), 1e-3)


def detail_energy(halved: Floats, ops: Kernels) -> Floats:
    """Around each cell, the mean square of the steps between pixels of an image at half size."""
    xp, (_, height, width) = ops.xp, halved.shape
    if height % 2 or width % 2:
        halved = xp.pad(halved, [(0, 0), (0, height % 2), (0, width % 2)], "reflect")
    falling, rising = halved[:, ::2, ::2] - halved[:, 1::2, 1::2], halved[:, 1::2, ::2] - halved[:, ::2, 1::2]
    return _mean_nearby(ops.halve(xp.ascontiguousarray(falling * falling + rising * rising)), xp)


def span_weights(
    stretch: int, own: Floats, spans: Sequence[tuple[int, Floats]], xp: ArrayModule
) -> list[Floats]:
    """Each span's share in each cell. They add up to less than one where it is best to take none.

    `own` is the detail of a stretch of so many frames, in units of its noise. Each span has its frames, and
    the detail of its difference from the stretch. A denoiser's error goes with the root of the detail that it
    must keep, over that of the frames that it has.
    """
    near = min(_NEAR_FRAMES, _NEAR_SHARE * spans[0][0])
    unaided = _root_of(own - 1, xp) + np.float32(_UNSEEN)

    def error_with(frames: int, difference: Floats) -> Floats:
        others = 1 - stretch / frames  # the stretch is judged by them alone
        misfit = difference * np.float32(1 / others**2) - np.float32(1 / others + _CHANCE)
        return unaided * np.float32((near / frames) ** 0.5) + _MISFIT * _root_of(misfit, xp)

    best, weights = error_with(*spans[0]), [xp.ones(own.shape, np.float32)]
    for error in (*(error_with(*span) for span in spans[1:]), unaided):
        share = _ramp(best / error, *_CLEARLY_BETTER)
        weights = [weight * (1 - share) for weight in weights] + [share]
        best = best + share * (error - best)
    return weights[:-1]


def frame_weight(before: Floats, after: Floats, xp: ArrayModule) -> Floats:
    """1 unless taking out the still part adds detail to a frame, as beside a cut or in a dark frame."""
    before, after = (_mean_nearby(energy, xp) + np.float32(1e-6) for energy in (before, after))
    noise_left = _ramp(after / xp.minimum(before, 1), _REPEATED, 2 * _REPEATED)
    return (1 - _ramp(after / before, *_HARM)) * noise_left


def enlarged(values: Floats, shape: Sequence[int], ops: Kernels, side: int = CELL, to: int = 1) -> Floats:
    """From a value for each square of this side in an image of this shape, smoothly, to smaller squares."""
    while side > to:
        side //= 2
        planes, height, width = len(values), *(-(-size // side) for size in shape[1:])
        finer = ops.empty(planes, height, width)
        ops.double(ops.xp.ascontiguousarray(values), finer, range(planes), range(height), range(width))
        values = finer
    return values


def at_pixels(weights: Floats, shape: Sequence[int], ops: Kernels) -> Floats:
    """Each cell's weight at its pixels. Nearly always all are 1, which then takes no memory."""
    if (weights == 1).all():
        return ops.xp.broadcast_to(weights[:, :1, :1], (len(weights), *shape[1:]))
    return enlarged(weights, shape, ops)


def background_of(stable: Floats, ops: Kernels) -> Floats:
    cells = ops.halve(ops.halve(ops.halve(stable)))
    return enlarged(_mean_nearby(cells, ops.xp), stable.shape, ops)


def _root_of(detail: Floats, xp: ArrayModule) -> Floats:
    return _mean_nearby(xp.sqrt(detail.clip(0, None)), xp)


def _mean_nearby(cells: Floats, xp: ArrayModule) -> Floats:
    return nearby(cells, 1, xp.add, xp) / np.float32(9)


def _ramp(values: Floats, start: float, stop: float) -> Floats:
    return ((values - np.float32(start)) / np.float32(stop - start)).clip(0, 1)
