"""Which mean fits each place of a movie. Arrays are (planes, Y, X), and start on a cell's corner.

The constants are from drawn movies that fire, bleach, drift, shake and are cut.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparsenb.engine.movies.smoothing import mean_nearby, ramp
from sparsenb.kernels import Kernels
from sparsenb.kernels.cells import CELL
from sparsenb.methods.learned.weights import at_half_size
from sparsenb.support.array_types import ArrayModule, Doubles, Floats

# Cells: 1 for a filter, 2 around the cell that is judged, and 1 to interpolate. For spans, then for frames.
FIT_REACH = 8 * CELL

_NEAR_FRAMES, _NEAR_SHARE = 6, 0.5  # the frames that a method draws on unaided; in a short movie, their share
_UNSEEN = 0.5  # the root of detail too faint for one stretch to show
_CHANCE = 0.4  # detail that noise may fake
_MISFIT = 2.0  # what a span gets wrong is finer than a scene, and so costs more
_CLEARLY_BETTER = 1.0, 1.2  # ratios of errors over which a shorter span, or none, takes over
_HARM = 1.1, 1.35  # ratios of a frame's detail, after and before its still part is taken out
_REPEATED = 0.1, 0.2  # a frame with less noise than this share left had its noise in the mean


class Candidate(NamedTuple):
    """A span of so many frames, and the `detail_energy` of its difference from a stretch."""

    frames: int
    difference: Floats


def spans_around(stretch: int, run: range) -> list[range]:
    """The spans of stretches that may stand for one of them, longest first."""
    spans, parts = [run], 4
    while len(run) >= 3 * parts:
        part = ((stretch - run.start + 1) * parts - 1) // len(run)
        spans.append(run[part * len(run) // parts : (part + 1) * len(run) // parts])
        parts *= 4
    pairs = (range(first, first + 2) for first in (stretch - 1, stretch))  # on either side of a cut
    return spans + [pair for pair in pairs if pair[0] in run and pair[1] in run]


def detail_energy(halved: Floats, variance: float, ops: Kernels) -> Floats:
    """Around each cell, the mean square of the steps in a half-size image, over the noise's `variance`."""
    xp, (_, height, width) = ops.xp, halved.shape
    if height % 2 or width % 2:
        halved = xp.pad(halved, [(0, 0), (0, height % 2), (0, width % 2)], "reflect")
    falling, rising = halved[:, ::2, ::2] - halved[:, 1::2, 1::2], halved[:, 1::2, ::2] - halved[:, ::2, 1::2]
    return mean_nearby(ops.halve(falling * falling + rising * rising), xp) * np.float32(1 / variance)


def detail_variance(lags: Doubles) -> float:
    """What one frame's noise of this autocovariance gives in `detail_energy`."""
    half = at_half_size(lags)
    return max(float(4 * (half[7, 7] - half[8, 8])), 1e-3)


def span_weights(
    frames: int, own: Floats, shaken: Floats, spans: Sequence[Candidate], xp: ArrayModule
) -> list[Floats]:
    """Each span's share in each cell. They add up to less than one where it is best to take none.

    `own` is the detail of a stretch of so many frames, and `shaken` what moves within it, in units of its
    noise. A denoiser's error goes with the root of the detail to keep, over that of the frames that it has.
    """
    near = min(_NEAR_FRAMES, _NEAR_SHARE * spans[0].frames)
    unaided = _root_of(own - 1, xp) + np.float32(_UNSEEN)

    def error_with(span: Candidate) -> Floats:
        others = 1 - frames / span.frames  # the stretch is judged by them alone
        misfit = span.difference * np.float32(1 / others**2) - np.float32(1 / others + _CHANCE)
        in_mean = unaided * np.float32((near / span.frames) ** 0.5)
        return in_mean + _MISFIT * (_root_of(misfit, xp) + xp.sqrt(shaken))

    best, weights = error_with(spans[0]), [xp.ones(own.shape, np.float32)]
    for error in (*map(error_with, spans[1:]), unaided):
        share = ramp(best / error, *_CLEARLY_BETTER)
        weights = [weight * (1 - share) for weight in weights] + [share]
        best = best + share * (error - best)
    return weights[:-1]


def frame_weight(before: Floats, after: Floats, xp: ArrayModule) -> Floats:
    """1 unless taking out the still part adds detail to a frame, as beside a cut or in a dark frame."""
    before, after = (mean_nearby(energy, xp) + np.float32(1e-6) for energy in (before, after))
    return (1 - ramp(after / before, *_HARM)) * ramp(after / xp.minimum(before, 1), *_REPEATED)


def _root_of(detail: Floats, xp: ArrayModule) -> Floats:
    return mean_nearby(xp.sqrt(detail.clip(0, None)), xp)
