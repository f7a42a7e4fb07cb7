"""Takes the still part out of one band's frames, and tells what noise went with it."""

from typing import NamedTuple

import numpy as np

from sparsenb.engine.job import PATCH_REACH, Job, Regions
from sparsenb.engine.movies import fit
from sparsenb.engine.movies.means import holes_of
from sparsenb.engine.movies.spans import Spans
from sparsenb.engine.plan import BandPlan
from sparsenb.geometry import tiling
from sparsenb.geometry.tiling import Window, within
from sparsenb.kernels.devices import choose
from sparsenb.noise.stabiliser import Linear
from sparsenb.patterns.correction import Slab
from sparsenb.support.array_types import Floats

_FEWEST_AVERAGED = 3


class _Mean(NamedTuple):
    plain: Floats
    detail: Floats  # stable, without the background


class _StillPart(NamedTuple):
    """Of one stretch: the means that fit it, blended."""

    plain: Floats
    detail: Floats
    halved_detail: Floats


class StillParts:
    """The still part of each stretch of one band. Windows and arrays are (Z, Y, X)."""

    def __init__(
        self, job: Job, plan: BandPlan, spans: Spans, band: int, mapped: Window, denoised: Window
    ) -> None:
        stabiliser = plan.stabiliser(job)
        assert isinstance(stabiliser, Linear)
        self.stabiliser, self.spans, self._band = stabiliser, spans, band
        self.ops = choose(job.device).kernels("ops")
        self.noise_energy = fit.detail_variance(plan.noise.autocovariance)
        shape = tuple(map(job.layout.size_of, "ZYX"))
        self.window = tiling.grow(mapped, (0, PATCH_REACH, PATCH_REACH), (1, 1, 1), shape)
        self.denoised = denoised
        self._weights: dict[int, dict[range, Floats]] = {}
        self._halved: dict[range, Floats] = {}
        self._means: dict[range, _Mean] = {}
        self._parts: dict[int, _StillPart] = {}
        self._noises: dict[int, Floats] = {}

    def part(self, stretch: int) -> _StillPart:
        if stretch not in self._parts:
            weights = self._weights_for(stretch)
            self._means = {span: self._means.get(span) or self._mean(span) for span in weights}
            plain, detail = (self.ops.zeros(*tiling.shape_of(self.window)) for _ in range(2))
            for span, mean in self._means.items():
                plain += fit.weighted(mean.plain, weights[span], self.ops)
                detail += fit.weighted(mean.detail, weights[span], self.ops)
            self._parts = {stretch: _StillPart(plain, detail, self.ops.halve(detail))}
        return self._parts[stretch]

    def noise(self, stretch: int) -> Floats:
        """The noise in the still part, as plain values on `regions.denoised`."""
        if stretch not in self._noises:
            total = self.ops.zeros(*tiling.shape_of(self.denoised))
            for span, weights in self._weights_for(stretch).items():
                shares = self.at_pixels(weights[within(self.denoised, self.window)[0]], self.window)
                if shares.any():
                    noise = self.spans.noise(span, self._band, self.denoised) / self.stabiliser.unit
                    total += shares * noise.astype(np.float32)
            self._noises = {stretch: total}
        return self._noises[stretch]

    def at_pixels(self, weights: Floats, window: Window) -> Floats:
        """The weights of a window's cells, on the rows and columns of `regions.denoised`."""
        pixels = fit.at_pixels(weights, tiling.shape_of(window), self.ops)
        return pixels[:, *within(self.denoised, window)[1:]]

    def _weights_for(self, stretch: int) -> dict[range, Floats]:
        """Each cell's share of the spans that have any."""
        if stretch not in self._weights:
            ops, own = self.ops, range(stretch, stretch + 1)
            spans = [span for span in fit.spans_around(stretch, self.spans.run) if self._is_long(span)]
            kept = self._halved
            self._halved = {span: kept[span] if span in kept else self._halved_mean(span) for span in spans}
            frames, halved = self._frames(own), self._halved_mean(own)

            def energy(halved: Floats) -> Floats:
                return fit.detail_energy(halved, ops) * np.float32(frames / self.noise_energy)

            differences = [(self._frames(span), energy(halved - self._halved[span])) for span in spans]
            weights = zip(spans, fit.span_weights(frames, energy(halved), differences, ops.xp), strict=True)
            self._weights[stretch] = {span: shares for span, shares in weights if shares.any()}
        return self._weights[stretch]

    def _frames(self, span: range) -> int:
        return len(self.spans.runs.frames_of(span))

    def _is_long(self, span: range) -> bool:
        return self._frames(span) >= _FEWEST_AVERAGED

    def _stabilised(self, span: range) -> tuple[Floats, Floats]:
        mean = self.spans.mean(span, self._band, self.window)
        plain = self.stabiliser.patched(mean, holes_of(mean, self.ops.xp), self.ops)
        return plain, self.stabiliser.stable_from(plain, self.ops, expected=plain)[0]

    def _halved_mean(self, span: range) -> Floats:
        return self.ops.halve(self._stabilised(span)[1])

    def _mean(self, span: range) -> _Mean:
        plain, stable = self._stabilised(span)
        return _Mean(plain, fit.without_background(stable, self.ops))


class Still:
    """For the planes of one block: frames, or else the planes of the volume at `time`."""

    def __init__(self, parts: StillParts, time: int | None) -> None:
        self._parts, self._time, self._ops = parts, time, parts.ops
        self._frame_weights: dict[int, Floats] = {}
        self._judged = parts.window  # the rows and columns that those weights are for

    def changes(self, slab: Slab) -> tuple[Floats, Floats | None]:
        """As `Stabiliser.stabilise`, without the still part's detail."""
        ops, stabiliser, planes = self._ops, self._parts.stabiliser, slab.window[0]
        rows, columns = within(slab.window, self._parts.window)[1:]
        halves = (slice(part.start // 2, (part.stop + 1) // 2) for part in (rows, columns))
        parts = [(self._parts.part(stretch), at) for stretch, at in self._places(planes, self._parts.window)]
        expected = self._joined([part.plain[at, rows, columns] for part, at in parts])
        detail = self._joined([part.detail[at, rows, columns] for part, at in parts])
        halved_detail = self._joined([part.halved_detail[at] for part, at in parts])[:, *halves]

        stable, scale = stabiliser.stable_from(
            stabiliser.patched(slab.pixels, slab.missing, ops), ops, expected
        )
        halved, per_noise = ops.halve(stable), np.float32(1 / self._parts.noise_energy)
        before, after = (
            fit.detail_energy(each, ops) * per_noise for each in (halved, halved - halved_detail)
        )
        weights = fit.frame_weight(before, after, ops.xp)
        self._frame_weights.update(enumerate(weights, planes.start))
        self._judged = slab.window
        stable -= fit.weighted(detail, weights, ops)
        return stable, scale

    def noise(self, planes: slice) -> Floats:
        """What is to be removed from `regions.denoised` beside the method's noise, as plain values."""
        places = self._places(planes, self._parts.denoised)
        noise = self._joined([self._parts.noise(stretch)[at] for stretch, at in places])
        weights = self._ops.xp.stack(
            [self._frame_weights[plane] for plane in range(planes.start, planes.stop)]
        )
        return noise if (weights == 1).all() else noise * self._parts.at_pixels(weights, self._judged)

    def _places(self, planes: slice, held: Window) -> list[tuple[int, slice]]:
        """The stretches that the planes belong to, each with a slice of its arrays on `held`."""
        runs, run = self._parts.spans.runs, self._parts.spans.run
        if self._time is not None:
            return [(runs.stretch_at(self._time), within((planes,), held[:1])[0])]
        # Frames beyond the run are only neighbours, and go with its nearest stretch.
        stretches = [min(max(runs.stretch_at(t), run[0]), run[-1]) for t in range(planes.start, planes.stop)]
        return [
            (stretch, slice(None)) for stretch in (stretches if len(set(stretches)) > 1 else stretches[:1])
        ]

    def _joined(self, arrays: list[Floats]) -> Floats:
        return arrays[0] if len(arrays) == 1 else self._ops.xp.concatenate(arrays)


class Stills:
    """The `Still` of each block of a piece. A volume's next time points share what was worked out for it."""

    def __init__(self, job: Job, spans: Spans) -> None:
        self._job, self._spans = job, spans
        self._of_volumes: dict[object, StillParts] = {}

    def of(self, index: tuple[int, ...], plan: BandPlan, band: int, regions: Regions) -> Still:
        """`index` says, along the image's own axes, which plane or which time the block is of."""
        job, spans = self._job, self._spans
        if job.layout.planes_are("T"):
            depth = index[job.axes.index("Z")] if "Z" in job.axes else 0
            window, denoised = (
                (slice(depth, depth + 1), *region[1:]) for region in (regions.mapped, regions.denoised)
            )
            return Still(StillParts(job, plan, spans, band, window, denoised), None)
        key = band, tiling.shape_of(regions.mapped)
        if key not in self._of_volumes:
            self._of_volumes[key] = StillParts(job, plan, spans, band, regions.mapped, regions.denoised)
        return Still(self._of_volumes[key], index[spans.runs.axis])
