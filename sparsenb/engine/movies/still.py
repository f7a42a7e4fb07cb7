"""The steps around a method that only a movie has, for one band of one block."""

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
from sparsenb.methods.base import slabs
from sparsenb.patterns.correction import Slab
from sparsenb.support.array_types import Floats

_FADING = 8  # frames


class Still:
    """The block's planes are frames, or else the planes of the volume at `time`."""

    def __init__(self, job: Job, parts: StillParts, regions: Regions, time: int | None) -> None:
        self._job, self._parts, self._regions, self._time, self._ops = job, parts, regions, time, parts.ops
        shape = shape_of(regions.estimated)
        self._frame_weights = self._ops.empty(*cell_grid(shape))
        self._changes = self._ops.empty(*shape) if time is None else None

    def stabilise(self, slab: Slab) -> tuple[Floats, Floats | None]:
        """As `Stabiliser.stabilise`, but without the still part's detail.

        Its background stays, since the steps that follow judge a place by its brightness.
        """
        ops, stabiliser, part = self._ops, self._parts.stabiliser, self._part_on(slab.window)
        plain = stabiliser.patched(slab.pixels, slab.missing, ops)
        stable, scale = stabiliser.stable_from(plain, ops, part.plain)
        changes, variance = stable - part.detail, self._parts.detail_variance
        before, after = (fit.detail_energy(ops.halve(each), variance, ops) for each in (stable, changes))
        weights = fit.frame_weight(before, after, ops.xp)
        if self._time is None:
            weights *= self._fading(slab.window)
        keep_shared(weights, _cells_of(slab.window), self._frame_weights, _cells_of(self._regions.estimated))
        if not (weights == 1).all():
            changes = stable - at_pixels(weights, stable.shape, ops) * part.detail
        return changes, scale

    def note(self, stable: Floats, level: Floats | None, window: Window) -> None:
        """Keep frames for `correct`. `level` is their noise, if it is not 1."""
        if self._changes is not None:
            changes = stable - self._part_on(window).background
            keep_shared(
                changes if level is None else changes / level, window, self._changes, self._regions.estimated
            )

    def correct(self, noise: Floats) -> None:
        """Change the method's noise on `regions.estimated` in place, so that traces over time are true."""
        changes, self._changes = self._changes, None
        if changes is not None:
            trust = self._frame_weights * self._stillness(self._regions.estimated)
            correct_traces(changes, noise, trust, slabs(noise.shape, self._job.device), self._ops)

    def noise(self, window: Window) -> Floats:
        """What to remove from planes of `regions.denoised` beside the method's noise, as plain values."""
        places, estimated = self._places(window[0], self._parts.denoised), self._regions.estimated
        noise = self._joined([self._parts.noise(stretch)[at] for stretch, at in places])
        planes, *box = within(window, estimated)
        return noise * at_pixels(self._frame_weights[planes], shape_of(estimated), self._ops)[:, *box]

    def _part_on(self, window: Window) -> Part:
        """With one plane for all, if they share it."""
        box = within(window, self._parts.window)[1:]
        parts = [
            (self._parts.part(stretch), at) for stretch, at in self._places(window[0], self._parts.window)
        ]
        return Part(
            *(
                self._joined([part[field][at, *box] for part, at in parts])
                for field in range(len(Part._fields))
            )
        )

    def _stillness(self, window: Window) -> Floats:
        places = self._places(window[0], self._parts.window)
        return self._on_cells_of(window, [self._parts.stillness(stretch) for stretch, _ in places])

    def _fading(self, window: Window) -> Floats:
        """It fades towards a stretch that has none. A jump would mislead the method on both sides."""
        parts, shares = self._parts, []
        for frame in range(window[0].start, window[0].stop):
            stretch = self._stretch_at(frame)
            own, frames = parts.stillness(stretch), parts.spans.runs.frames_of(range(stretch, stretch + 1))
            share = self._ops.xp.ones(own.shape, np.float32)
            for beyond in (frames.start - 1, frames.stop):
                if abs(frame - beyond) < _FADING and frame in frames:
                    drop = (own - parts.stillness(self._stretch_at(beyond))).clip(0, None)
                    share *= 1 - drop * (1 - abs(frame - beyond) / _FADING)
            shares.append(share)
        return self._on_cells_of(window, shares)

    def _on_cells_of(self, window: Window, cells: list[Floats]) -> Floats:
        return self._joined(cells)[:, *within(_cells_of(window), _cells_of(self._parts.window))[1:]]

    def _stretch_at(self, frame: int) -> int:
        """Frames beyond the run are only neighbours, and go with its nearest stretch."""
        spans = self._parts.spans
        return min(max(spans.runs.stretch_at(frame), spans.run[0]), spans.run[-1])

    def _places(self, planes: slice, held: Window) -> list[tuple[int, slice]]:
        """The stretches that the planes belong to, each with a slice of its arrays on `held`."""
        if self._time is not None:
            return [(self._stretch_at(self._time), within((planes,), held[:1])[0])]
        stretches = list(map(self._stretch_at, range(planes.start, planes.stop)))
        return [
            (stretch, slice(None)) for stretch in (stretches if len(set(stretches)) > 1 else stretches[:1])
        ]

    def _joined(self, arrays: list[Floats]) -> Floats:
        return arrays[0] if len(arrays) == 1 else self._ops.xp.concatenate(arrays)


def _cells_of(window: Window) -> Window:
    return window[0], *(slice(part.start // CELL, -(-part.stop // CELL)) for part in window[1:])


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
            windows = (
                (slice(depth, depth + 1), *region[1:]) for region in (regions.mapped, regions.denoised)
            )
            return Still(job, StillParts(job, plan, spans, band, *windows), regions, None)
        key = band, shape_of(regions.mapped)
        if key not in self._of_volumes:
            self._of_volumes[key] = StillParts(job, plan, spans, band, regions.mapped, regions.denoised)
        return Still(job, self._of_volumes[key], regions, index[spans.runs.axis])
