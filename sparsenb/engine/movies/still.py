"""The steps around a method that only a movie has, for one band of one block."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from sparsenb.engine.band_pixels import keep_shared
from sparsenb.engine.job import Job, Regions
from sparsenb.engine.movies import fit
from sparsenb.engine.movies.parts import Part, StillParts
from sparsenb.engine.movies.smoothing import at_pixels
from sparsenb.engine.movies.spans import Spans
from sparsenb.engine.movies.traces import correct_traces
from sparsenb.engine.plan import BandPlan
from sparsenb.geometry.tiling import Window, shape_of, within
from sparsenb.kernels.cells import CELL, cell_grid
from sparsenb.kernels.devices import choose
from sparsenb.methods.base import slabs
from sparsenb.noise.stabiliser import Linear
from sparsenb.patterns.correction import Slab
from sparsenb.support.array_types import Floats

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
        self._job, self._stabiliser, self._regions = job, stabiliser, regions
        self._spans, self._place_of, self._along_time = spans, place_of, job.layout.planes_are("T")
        self._ops = choose(job.device).kernels("ops")
        self._detail_variance = fit.detail_variance(plan.noise.autocovariance)
        shape = shape_of(regions.estimated)
        self._frame_weights = self._ops.empty(*cell_grid(shape))
        self._changes = self._ops.empty(*shape) if self._along_time else None

    def stabilise(self, slab: Slab) -> tuple[Floats, Floats | None]:
        """As `Stabiliser.stabilise`, with the still part to tell each pixel's signal."""
        plain = self._stabiliser.patched(slab.pixels, slab.missing, self._ops)
        return self._stabiliser.stable_from(plain, self._ops, self._part_on(slab.window).plain)

    def taken_from(self, evened: Floats, stable: Floats, level: Floats | None, window: Window) -> Floats:
        """`evened`, which is `stable` with its detail divided by `level`, less the still part's detail.

        Its background stays. Otherwise a place with no still part would stand out by all its brightness.
        """
        ops, part, estimated = self._ops, self._part_on(window), self._regions.estimated
        self._release(window)
        taken, changes = part.detail, stable - part.detail
        before, after = (
            fit.detail_energy(ops.halve(each), self._detail_variance, ops) for each in (stable, changes)
        )
        weights = fit.frame_weight(before, after, ops.xp)
        if self._along_time:
            weights *= self._fading(window)
        keep_shared(weights, _cells_of(window), self._frame_weights, _cells_of(estimated))
        if not (weights == 1).all():
            taken = at_pixels(weights, stable.shape, ops) * part.detail
            changes = stable - taken
        if self._changes is not None:
            bare = changes - part.background
            keep_shared(bare if level is None else bare / level, window, self._changes, estimated)
        return changes if level is None else evened - taken / level

    def correct(self, noise: Floats) -> None:
        """Change the method's noise on `regions.estimated` in place, so that traces over time are true."""
        changes, self._changes = self._changes, None
        if changes is not None:
            estimated = self._regions.estimated
            trust = self._frame_weights * self._for_planes(estimated, partial(_stillness, estimated))
            correct_traces(changes, noise, trust, slabs(noise.shape, self._job.device), self._ops)

    def noise(self, window: Window) -> Floats:
        """What to remove from planes of `regions.denoised` beside the method's noise, as plain values."""
        noise, estimated = self._for_planes(window, StillParts.noise), self._regions.estimated
        self._release(window)
        planes, *box = within(window, estimated)
        return noise * at_pixels(self._frame_weights[planes], shape_of(estimated), self._ops)[:, *box]

    def _part_on(self, window: Window) -> Part:
        def cut(parts: StillParts, stretch: int) -> Floats:
            return parts.part(stretch)[:, :, *within(window, parts.window)[1:]]

        return Part(*self._for_planes(window, cut))

    def _for_planes(self, window: Window, values: Callable[[StillParts, int], Floats]) -> Floats:
        """Arrays of (..., 1, Y, X), joined for the window's planes. If those share theirs, it stays one."""
        places = list(map(self._place_of, range(window[0].start, window[0].stop)))
        found = {place: values(*place) for place in dict.fromkeys(places)}
        if len(found) == 1:
            return found[places[0]]
        return self._ops.xp.concatenate([found[place] for place in places], -3)

    def _release(self, window: Window) -> None:
        """The parts of a whole volume would not fit."""
        for plane in () if self._along_time else range(window[0].start, window[0].stop):
            self._place_of(plane).parts.release()

    def _fading(self, window: Window) -> Floats:
        """It fades towards a stretch that has none. A jump would mislead the method on both sides."""
        xp, shares = self._ops.xp, []
        for frame in range(window[0].start, window[0].stop):
            place = self._place_of(frame)
            own, frames = (
                _stillness(window, *place),
                self._spans.runs.frames_of(range(place.stretch, place.stretch + 1)),
            )
            shares.append(xp.ones(own.shape, np.float32))
            for beyond in (frames.start - 1, frames.stop):
                if frame in frames and (nearness := 1 - abs(frame - beyond) / _FADING) > 0:
                    shares[-1] *= 1 - nearness * (own - _stillness(window, *self._place_of(beyond))).clip(
                        0, None
                    )
        return xp.concatenate(shares)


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
            return _Place(
                by_depth[depth], min(max(spans.runs.stretch_at(frame), spans.run[0]), spans.run[-1])
            )

        return Still(job, plan, regions, spans, place_of)
