"""Looks through a recording for what its sensor leaves in every frame.

A glimpse of a few frames says whether to look closer. Only then are runs of whole frames added up.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from sparsenb.engine.held import HeldPixels
from sparsenb.engine.job import Job
from sparsenb.engine.plan import BandPlan, Plan
from sparsenb.engine.sampling import frame_runs, glimpse_windows
from sparsenb.geometry.tiling import Window, shape_of, whole
from sparsenb.kernels.devices import CPU
from sparsenb.noise.frame_sums import FrameSums
from sparsenb.noise.pixel_maps import PixelMaps
from sparsenb.patterns.fixed.findings import DenoisePlane, Findings, findings_in
from sparsenb.patterns.fixed.grain import blocks_in
from sparsenb.support.array_types import Array, Floats, Mask

_GLIMPSED_DOUBT = 2  # standard errors
_SUMS_BYTES, _FRAME_BYTES, _MAPS_BYTES, _MAPPING_BYTES, _DENOISING_BYTES = 12, 20, 9, 28, 60  # for a pixel
_MOST_DENOISING_BYTES = 110 * 2**20


def windows_to_survey(job: Job) -> tuple[list[Window], list[Window]]:
    """Those of the glimpse and those of the runs; none, if this job looks for no fixed pattern."""
    if "fixed" not in job.settings.patterns or not job.settings.strength:
        return [], []
    return glimpse_windows(job.layout), frame_runs(job.layout)


def survey_bytes(job: Job) -> int:
    """About the peak memory of a survey that finds a pattern in every band."""
    if not (runs := windows_to_survey(job)[1]):
        return 0
    plane, run = math.prod(job.layout.canonical_shape[-2:]), math.prod(shape_of(runs[0]))
    adding = run * (job.dtype.itemsize + 2) + plane * (2 * _SUMS_BYTES * job.band_count + _FRAME_BYTES)
    mapping = plane * ((_SUMS_BYTES + _MAPS_BYTES) * job.band_count + _MAPPING_BYTES)
    return max(adding, mapping + min(_DENOISING_BYTES * plane, _MOST_DENOISING_BYTES))


class _Tally(NamedTuple):
    """What has been added up of one band, less its typical value and in units of about its noise."""

    band: BandPlan
    unit: float
    sums: FrameSums | None = None
    blocks: tuple[Floats, ...] = ()  # for each run
    run_length: int = 1

    def with_run(self, pixels: np.ndarray, mask: Mask | None) -> Self:
        sums = FrameSums.empty(pixels.shape[1:]) if self.sums is None else self.sums.copy()
        missing, of_run = self.band.missing.find(pixels, mask, np), None
        for at, raw in enumerate(pixels):
            frame = np.subtract(raw, self.band.typical, dtype=np.promote_types(raw.dtype, np.float32))
            frame = np.multiply(frame, 1 / self.unit, out=frame).astype(np.float32, copy=False)
            if missing is not None:
                frame[missing[at]] = np.nan
            sums.add(frame)
            blocks = blocks_in(frame)
            if self.band.ceiling is not None:  # saturation hides the grain, but a hot pixel shows by it
                blocks[blocks_in(raw) == self.band.ceiling] = np.nan
            of_run = of_run or FrameSums.empty(blocks.shape)
            of_run.add(blocks)
        assert of_run is not None
        blocks = np.where(of_run.count > 0, of_run.mean, np.float32(np.nan))
        return self._replace(sums=sums, blocks=(*self.blocks, blocks), run_length=len(pixels))

    def findings(self, doubt: float = 0.0) -> Findings | None:
        return None if self.sums is None else findings_in(self.sums, self.blocks, self.run_length, doubt)

    def maps(self, denoise: DenoisePlane) -> PixelMaps | None:
        found = self.findings()
        return found and found.maps(denoise, self.band.typical, self.unit)


@dataclass(frozen=True)
class Survey:
    """The bands that may have a fixed pattern, by their indices. It is false if there is none."""

    job: Job
    tallies: dict[int, _Tally]

    @classmethod
    def after_glimpse(cls, plan: Plan, glimpse: Sequence[Array]) -> Self:
        """From the pixels of the first `windows_to_survey`."""
        fresh = {
            index: _Tally(band, unit)
            for index, band in enumerate(plan.bands)
            if glimpse and index not in plan.copied_bands and (unit := _unit_of(plan, index))
        }
        glimpsed = cls(plan.job, fresh)
        for run in glimpse:
            glimpsed = glimpsed.with_run(run)
        with np.errstate(all="ignore"):
            suspects = [index for index, tally in glimpsed.tallies.items() if tally.findings(_GLIMPSED_DOUBT)]
        return cls(plan.job, {index: fresh[index] for index in suspects})

    def __bool__(self) -> bool:
        return bool(self.tallies)

    def with_run(self, run: Array) -> Self:
        """With the pixels of one more window."""
        if not self:
            return self

        held = HeldPixels.of(self.job.layout, run, whole(run.shape))

        def frames_of(values: np.ndarray, index: int) -> np.ndarray:
            channel, band = divmod(index, values.shape[-4])
            return CPU.put(values[..., channel, band, :, :, :]).reshape(-1, *values.shape[-2:])

        with np.errstate(all="ignore"):  # missing pixels may hold anything
            tallies = {
                index: tally.with_run(
                    frames_of(held.pixels, index), None if held.mask is None else frames_of(held.mask, index)
                )
                for index, tally in self.tallies.items()
            }
        return replace(self, tallies=tallies)

    def maps(self, denoise: DenoisePlane) -> dict[int, PixelMaps]:
        """Of the bands in which the runs bear the glimpse out."""
        with np.errstate(all="ignore"):
            return {index: maps for index, tally in self.tallies.items() if (maps := tally.maps(denoise))}


def _unit_of(plan: Plan, index: int) -> float | None:
    """None for a calibrated camera, and for radar and enlarged images, whose pixels are not a sensor's."""
    band, noise = plan.bands[index], plan.bands[index].noise
    is_radar = noise.is_radar and plan.job.stated_noise(index) is not None  # else hot pixels may mimic it
    if band.maps or is_radar or noise.replication or noise.kind == "none":
        return None
    sigma = float(noise.sigma_at(band.typical)) or max(noise.variance, default=0) ** 0.5
    return 2.0 ** round(math.log2(sigma)) if 1e-30 < sigma < 1e30 else None
