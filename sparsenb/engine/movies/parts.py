"""What stands still in one plane of one band, for each stretch of a run."""

import itertools
from collections.abc import Callable, Iterable
from functools import reduce
from typing import NamedTuple, TypeVar

import numpy as np

from sparsenb.engine.job import PATCH_REACH, Job
from sparsenb.engine.movies import fit, shaking
from sparsenb.engine.movies.means import holes_of
from sparsenb.engine.movies.smoothing import SQUARE, at_pixels, background_of
from sparsenb.engine.movies.spans import Spans
from sparsenb.engine.plan import BandPlan
from sparsenb.geometry import tiling
from sparsenb.geometry.tiling import Window, within
from sparsenb.kernels.cells import cell_grid
from sparsenb.kernels.devices import choose
from sparsenb.noise.stabiliser import Linear
from sparsenb.support.array_types import Floats

Key = TypeVar("Key")
Value = TypeVar("Value")

_FEWEST_AVERAGED = 3


class Part(NamedTuple):
    """A span's mean, or those that fit a stretch, blended. The last two add up to its stable values."""

    plain: Floats
    background: Floats
    detail: Floats


class StillParts:
    """For one Z. Windows and arrays are (1, Y, X). It keeps little but what the latest stretch needs."""

    def __init__(
        self, job: Job, plan: BandPlan, spans: Spans, band: int, mapped: Window, denoised: Window
    ) -> None:
        stabiliser = plan.stabiliser(job)
        assert isinstance(stabiliser, Linear)
        self._stabiliser, self._spans, self._band = stabiliser, spans, band
        self._ops = choose(job.device).kernels("ops")
        self._lags = plan.noise.autocovariance
        self._detail_variance = fit.detail_variance(self._lags)
        self._along_time = job.layout.planes_are("T")
        shape = tuple(map(job.layout.size_of, "ZYX"))
        self.window = tiling.grow(mapped, (0, PATCH_REACH, PATCH_REACH), (1, SQUARE, SQUARE), shape)
        self._denoised = denoised
        self._weights: dict[int, dict[range, Floats]] = {}
        self._stillness: dict[int, Floats] = {}
        self.release()

    def release(self) -> None:
        """Let go of all but the weights and their sums."""
        self._halved: dict[range, Floats] = {}
        self._differences: dict[tuple[range, range], shaking.Difference] = {}
        self._of_spans: dict[range, Part] = {}
        self._of_stretch: dict[int, Floats] = {}
        self._noises: dict[int, Floats] = {}

    def part(self, stretch: int) -> Floats:
        """The arrays of its `Part` on `window`, stacked."""
        if stretch not in self._of_stretch:
            weights = self.weights(stretch)
            self._of_spans = _only(self._of_spans, weights, self._part_of)
            blend = self._ops.zeros(len(Part._fields), *tiling.shape_of(self.window))
            for span, part in self._of_spans.items():
                shares = at_pixels(weights[span], part.plain.shape, self._ops)
                for total, values in zip(blend, part, strict=True):
                    total += shares * values
            self._of_stretch = {stretch: blend}
        return self._of_stretch[stretch]

    def noise(self, stretch: int) -> Floats:
        """The noise in that part, as plain values on `denoised`."""
        if stretch not in self._noises:
            total = self._ops.zeros(*tiling.shape_of(self._denoised))
            place = within(self._denoised, self.window)
            for span, weights in self.weights(stretch).items():
                shares = at_pixels(weights, tiling.shape_of(self.window), self._ops)[place]
                if shares.any():
                    noise = self._spans.noise(span, self._band, self._denoised) / self._stabiliser.unit
                    total += shares * noise.astype(np.float32)
            self._noises = {stretch: total}
        return self._noises[stretch]

    def weights(self, stretch: int) -> dict[range, Floats]:
        """The share in each cell of `window`, for the spans that have any."""
        if stretch not in self._weights:
            self._weights[stretch] = self._choose_spans(stretch)
        return self._weights[stretch]

    def stillness(self, stretch: int) -> Floats:
        """The spans' shares together."""
        if stretch not in self._stillness:
            none = self._ops.zeros(*cell_grid(tiling.shape_of(self.window)))
            self._stillness[stretch] = sum(self.weights(stretch).values(), none)
        return self._stillness[stretch]

    def _choose_spans(self, stretch: int) -> dict[range, Floats]:
        ops, run, own = self._ops, self._spans.run, range(stretch, stretch + 1)
        spans = [span for span in fit.spans_around(stretch, run) if self._frames(span) >= _FEWEST_AVERAGED]
        near = [range(other, other + 1) for other in run if abs(other - stretch) <= shaking.STRETCHES_AROUND]
        halved = self._halved = _only(self._halved, [*spans, *near], self._halved_mean)
        frames = self._frames(own)

        def difference(pair: tuple[range, range]) -> shaking.Difference:
            return shaking.difference_of(
                halved[pair[0]], halved[pair[1]], self._frames(pair[0]), self._lags, ops
            )

        def energy(values: Floats) -> Floats:
            return fit.detail_energy(values, self._detail_variance, ops)

        def misfit(one: range, span: range) -> Floats:
            return fit.misfit(
                energy(halved[one] - halved[span]), self._frames(one), self._frames(span), one[0] in span
            )

        def candidate(span: range) -> fit.Candidate:
            """A span that fits neither neighbour only blends the scenes of a cut as the stretch does."""
            beside = (misfit(other, span) for other in near if abs(other.start - stretch) == 1)
            return fit.Candidate(
                self._frames(span), ops.xp.maximum(misfit(own, span), reduce(ops.xp.minimum, beside))
            )

        detail, candidates = energy(halved[own]), list(map(candidate, spans))
        shaken = ops.zeros(*detail.shape)
        if self._along_time:  # only then does the method follow shaking
            self._differences = _only(self._differences, itertools.pairwise(near), difference)
            shaken = shaking.shaken_detail(list(self._differences.values()))
        unaided = fit.ALONG_TIME if self._along_time else fit.ALONG_DEPTH
        weights = fit.span_weights(frames, unaided, detail, shaken, candidates, ops)
        return {span: shares for span, shares in zip(spans, weights, strict=True) if shares.any()}

    def _frames(self, span: range) -> int:
        return len(self._spans.runs.frames_of(span))

    def _stabilised(self, span: range) -> tuple[Floats, Floats]:
        mean = self._spans.mean(span, self._band, self.window)
        plain = self._stabiliser.patched(mean, holes_of(mean, self._ops.xp), self._ops)
        return plain, self._stabiliser.stable_from(plain, self._ops, expected=plain)[0]

    def _halved_mean(self, span: range) -> Floats:
        return self._ops.halve(self._stabilised(span)[1])

    def _part_of(self, span: range) -> Part:
        plain, stable = self._stabilised(span)
        background = background_of(stable, self._ops)
        return Part(plain, background, stable - background)


def _only(kept: dict[Key, Value], keys: Iterable[Key], make: Callable[[Key], Value]) -> dict[Key, Value]:
    """The values for these keys and no others. Those that were kept are not made again."""
    return {key: kept[key] if key in kept else make(key) for key in keys}
