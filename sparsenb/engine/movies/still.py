"""The steps around a method that only a movie has, for one band of one block."""


from sparsenb.engine.band_pixels import keep_shared, some_planes
from sparsenb.engine.job import Job, Regions
from sparsenb.engine.movies import fit
from sparsenb.engine.movies.parts import Part, StillParts
from sparsenb.engine.movies.smoothing import at_pixels
from sparsenb.engine.movies.spans import Spans
from sparsenb.engine.movies.traces import trace_correction
from sparsenb.engine.plan import BandPlan
from sparsenb.geometry.tiling import Window, shape_of, within
from sparsenb.kernels.cells import CELL, cell_grid
from sparsenb.methods.base import slabs
from sparsenb.patterns.correction import Slab
from sparsenb.support.array_types import Floats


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
        keep_shared(weights, _cells_of(slab.window), self._frame_weights, _cells_of(self._regions.estimated))
        if not (weights == 1).all():
            changes = stable - at_pixels(weights, stable.shape, ops) * part.detail
        return changes, scale

    def note(self, stable: Floats, level: Floats | None, window: Window) -> None:
        """Keep frames for `with_true_traces`. `level` is their noise, if it is not 1."""
        if self._changes is not None:
            changes = stable - self._part_on(window).background
            keep_shared(
                changes if level is None else changes / level, window, self._changes, self._regions.estimated
            )

    def with_true_traces(self, noise: Floats) -> Floats:
        """The method's noise on `regions.estimated`, corrected in place on `regions.denoised`."""
        if self._changes is None:
            return noise
        changes, self._changes = self._changes, None
        changes -= noise
        estimated, xp = self._regions.estimated, self._ops.xp
        for planes in slabs(noise.shape, self._job.device):
            window = some_planes(estimated, planes)
            around = changes[max(planes.start - 1, 0) : planes.stop + 1]
            if len(around) < len(noise[planes]) + 2:  # the movie's ends, or frames that are only neighbours
                around = xp.pad(
                    around, [(int(planes.start == 0), int(planes.stop == len(noise))), (0, 0), (0, 0)], "edge"
                )
            trust = self._frame_weights[planes] * self._stillness(window)
            if trust.any():
                noise[planes] -= trace_correction(around, noise[planes], trust, self._ops)
        return noise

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
        """The spans' shares in each cell, together."""
        none = self._ops.zeros(*cell_grid(shape_of(self._parts.window)))
        totals = [
            sum(self._parts.weights(stretch).values(), none)
            for stretch, _ in self._places(window[0], self._parts.window)
        ]
        return self._joined(totals)[:, *within(_cells_of(window), _cells_of(self._parts.window))[1:]]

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
