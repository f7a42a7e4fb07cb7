"""Which mean fits each place of a movie. Arrays are (planes, Y, X), and start on a cell's corner.

Detail is an energy, in units of one frame's noise. The constants are from drawn movies that fire, bleach,
drift, shake and are cut.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparsenb.engine.movies.smoothing import mean_nearby, ramp
from sparsenb.kernels import Kernels
from sparsenb.kernels.cells import CELL
from sparsenb.methods.learned.weights import at_half_size
from sparsenb.support.array_types import Doubles, Floats

# Cells: 6 for a span's background, which is more than choosing it takes, and 4 for judging each frame
# or checking its noise.
FIT_REACH = 10 * CELL

_UNSEEN = 0.5  # the root of detail too faint for one stretch to show
_CHANCE = 0.4  # detail that noise may fake
_MISFIT = 2.0  # what a span gets wrong is finer than a scene, and so costs more
_CLEARLY_BETTER = 1.1, 1.25  # ratios of errors over which a shorter span, or none, takes over
_HARM = 1.1, 1.35  # ratios of a frame's detail, after and before its still part is taken out
_REPEATED = 0.1, 0.2  # a frame with less noise than this share left had its noise in the mean


class Unaided(NamedTuple):
    """How a method does without a still part."""

    frames: float  # it is as good as a mean of so many
    worth_a_guess: float  # frames. Where no detail shows, a shorter mean would only smear what passes by


ALONG_TIME, ALONG_DEPTH = Unaided(6, 30), Unaided(1, 2)


class Candidate(NamedTuple):
    """A span of so many frames, and its `misfit`."""

    frames: int
    misfit: Floats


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
    return mean_nearby(ops.halve(falling * falling + rising * rising), ops) * np.float32(1 / variance)


def detail_variance(lags: Doubles) -> float:
    """What one frame's noise of this autocovariance gives in `detail_energy`."""
    half = at_half_size(lags)
    return max(float(4 * (half[7, 7] - half[8, 8])), 1e-3)


def misfit(difference: Floats, frames: int, span: int, is_inside: bool) -> Floats:
    """The detail of a stretch that a span's other frames fail to predict, from that of their difference."""
    others = span - frames * is_inside
    return difference * (span / others) ** 2 - (1 + _CHANCE) * (1 / frames + 1 / others)


def span_weights(
    frames: int, unaided: Unaided, own: Floats, shaken: Floats, spans: Sequence[Candidate], ops: Kernels
) -> list[Floats]:
    """Each span's share in each cell. They add up to less than one where it is best to take none.

    `own` is the detail of a stretch of so many frames, and `shaken` what moves within it. A denoiser's error
    goes with the root of the detail to keep, over that of the frames that it has.
    """
    xp, detail = ops.xp, _root_of(frames * own - 1, ops)

    def error_with(span: Candidate) -> Floats:
        in_mean = (detail * unaided.frames**0.5 + _UNSEEN * unaided.worth_a_guess**0.5) / span.frames**0.5
        return in_mean + _MISFIT * (_root_of(frames * span.misfit, ops) + xp.sqrt(frames * shaken))

    best, weights = error_with(spans[0]), [xp.ones(own.shape, np.float32)]
    for error in (*map(error_with, spans[1:]), detail + _UNSEEN):
        share = ramp(best / error, *_CLEARLY_BETTER)
        weights = [weight * (1 - share) for weight in weights] + [share]
        best = best + share * (error - best)
    return weights[:-1]


def frame_weight(before: Floats, after: Floats, ops: Kernels) -> Floats:
    """1 unless taking out the still part adds detail to a frame, as beside a cut or in a dark frame."""
    before, after = (mean_nearby(energy, ops) + np.float32(1e-6) for energy in (before, after))
    return (1 - ramp(after / before, *_HARM)) * ramp(after / ops.xp.minimum(before, 1), *_REPEATED)


def _root_of(detail: Floats, ops: Kernels) -> Floats:
    return mean_nearby(mean_nearby(ops.xp.sqrt(detail.clip(0, None)), ops), ops)
