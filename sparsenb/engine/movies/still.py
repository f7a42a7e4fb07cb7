"""The steps around a method that only a movie has, for one band of one block."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from sparsenb.engine.job import Job, Regions
from sparsenb.engine.kept import KeptPlanes, numbers_in
from sparsenb.engine.movies import fit
from sparsenb.engine.movies.parts import Part, StillParts
from sparsenb.engine.movies.smoothing import at_pixels
from sparsenb.engine.movies.spans import Spans
from sparsenb.engine.movies.traces import Parts, with_true_traces
from sparsenb.engine.plan import BandPlan
from sparsenb.geometry.tiling import Window, shape_of, within
from sparsenb.kernels.cells import CELL
from sparsenb.kernels.devices import choose
from sparsenb.noise.stabiliser import Linear
from sparsenb.patterns.correction import Slab
from sparsenb.support.array_types import Array, Floats

_FADING = 8  # frames


class _Place(NamedTuple):
    """Where a plane finds its still part."""

    parts: StillParts
    stretch: int


class Still:
    """The block's planes are frames, or else the planes of one volume. `place_of` takes a plane's number."""

    def __init__(
        self, job: Job, plan: BandPlan, regions: Regions, spans: Spans, place_of: Callable[[int], _Place]
    ) -> None:
        stabiliser = plan.stabiliser(job)
        assert isinstance(stabiliser, Linear)
        self._stabiliser, self._regions = stabiliser, regions
        self._spans, self._place_of, self._along_time = spans, place_of, job.layout.planes_are("T")
        self._ops = choose(job.device).kernels("ops")
        self._detail_variance = fit.detail_variance(plan.noise.autocovariance)
        self._frame_weights = KeptPlanes(_cells_of(regions.estimated), self._ops.xp)
        self._changes = KeptPlanes(regions.estimated, self._ops.xp)

    def stabilise(self, slab: Slab) -> tuple[Floats, Floats | None]:
        """As `Stabiliser.stabilise`, with the still part to tell each pixel's signal."""
        plain = self._stabiliser.patched(slab.pixels, slab.missing, self._ops)
        return self._stabiliser.stable_from(plain, self._ops, self._part_on(slab.window).plain)

    def taken_from(self, evened: Floats, stable: Floats, level: Floats | None, window: Window) -> Floats:
        """`evened`, which is `stable` with its detail divided by `level`, less the still part's detail.

        Its background stays. Otherwise a place with no still part would stand out by all its brightness.
        """
        ops, part = self._ops, self._part_on(window)
        self._release(window)
        taken, changes = part.detail, stable - part.detail
        before, after = (
            fit.detail_energy(ops.halve(each), self._detail_variance, ops) for each in (stable, changes)
        )
        weights = fit.frame_weight(before, after, ops)
        if self._along_time:
            weights *= self._fading(window)
        self._frame_weights.keep(weights, _cells_of(window))
        if not (weights == 1).all():
            taken = at_pixels(weights, stable.shape, ops) * part.detail
            changes = stable - taken
        if self._along_time:
            bare = changes - part.background
            self._changes.keep(bare if level is None else bare / level, window)
        return changes if level is None else evened - taken / level

    def corrected(self, parts: Parts) -> Parts:
        """The method's noise, changed so that traces over time are true."""
        if not self._along_time:
            return parts
        return with_true_traces(parts, self._changes, self._trust_on, self._regions, self._ops)

    def _trust_on(self, window: Window) -> Floats:
        stillness = self._for_planes(window, partial(_stillness, window))
        return self._frame_weights.get(numbers_in(window)) * stillness

    def noise(self, window: Window) -> Floats:
        """What to remove from planes of `regions.denoised` beside the method's noise, as plain values."""
        noise, estimated = self._for_planes(window, StillParts.noise), self._regions.estimated
        self._release(window)
        weights: Array = at_pixels(
            self._frame_weights.take(numbers_in(window)), shape_of(estimated), self._ops
        )
        return noise * weights[:, *within(window, estimated)[1:]]

    def _part_on(self, window: Window) -> Part:
        def cut(parts: StillParts, stretch: int) -> Floats:
            return parts.part(stretch)[:, :, *within(window, parts.window)[1:]]

        return Part(*self._for_planes(window, cut))

    def _for_planes(self, window: Window, values: Callable[[StillParts, int], Floats]) -> Floats:
        """Arrays of (..., 1, Y, X), joined for the window's planes. If those share theirs, it stays one."""
        places = list(map(self._place_of, numbers_in(window)))
        found = {place: values(*place) for place in dict.fromkeys(places)}
        if len(found) == 1:
            return found[places[0]]
        return self._ops.xp.concatenate([found[place] for place in places], -3)

    def _release(self, window: Window) -> None:
        """The parts of a whole volume would not fit."""
        for plane in () if self._along_time else numbers_in(window):
            self._place_of(plane).parts.release()

    def _fading(self, window: Window) -> Floats:
        """It fades towards a stretch that has none. A jump would mislead the method on both sides."""
        stretches = itertools.groupby(numbers_in(window), self._place_of)
        shares = [self._fading_in(window, place, list(frames)) for place, frames in stretches]
        return self._ops.xp.concatenate(shares)

    def _fading_in(self, window: Window, place: _Place, frames: list[int]) -> Floats:
        """For frames that go with one stretch."""
        xp, own = self._ops.xp, _stillness(window, *place)
        stretch = self._spans.runs.frames_of(range(place.stretch, place.stretch + 1))
        shares = xp.ones((len(frames), *own.shape[1:]), np.float32)
        for beyond in (stretch.start - 1, stretch.stop):
            nearness = [max(1 - abs(at - beyond) / _FADING, 0) if at in stretch else 0 for at in frames]
            if any(nearness):
                drop = own - _stillness(window, *self._place_of(beyond))
                shares *= 1 - xp.asarray(nearness, np.float32)[:, None, None] * drop.clip(0, None)
        return shares


def _stillness(window: Window, parts: StillParts, stretch: int) -> Floats:
    return parts.stillness(stretch)[:, *within(_cells_of(window), _cells_of(parts.window))[1:]]


def _cells_of(window: Window) -> Window:
    return window[0], *(slice(part.start // CELL, -(-part.stop // CELL)) for part in window[1:])


class Stills:
    """The `Still` of each block of a piece. A volume's next time points share what was worked out for it."""

    def __init__(self, job: Job, spans: Spans) -> None:
        self._job, self._spans = job, spans
        self._of_volumes: dict[object, dict[int, StillParts]] = {}

    def of(self, index: tuple[int, ...], plan: BandPlan, band: int, regions: Regions) -> Still:
        """`index` says, along the image's own axes, which plane or which time the block is of."""
        job, spans = self._job, self._spans
        along_time, at = job.layout.planes_are("T"), dict(zip(job.axes, index, strict=True))
        by_depth = {} if along_time else self._of_volumes.setdefault((band, shape_of(regions.mapped)), {})

        def place_of(plane: int) -> _Place:
            depth, frame = (at.get("Z", 0), plane) if along_time else (plane, at["T"])
            if depth not in by_depth:
                windows = (
                    (slice(depth, depth + 1), *region[1:]) for region in (regions.mapped, regions.denoised)
                )
                by_depth[depth] = StillParts(job, plan, spans, band, *windows)
            # Frames beyond the run are only neighbours, and go with its nearest stretch.
            stretch = min(max(spans.runs.stretch_at(frame), spans.run[0]), spans.run[-1])
            return _Place(by_depth[depth], stretch)

        return Still(job, plan, regions, spans, place_of)
