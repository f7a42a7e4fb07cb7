"""Looks through a recording for what its sensor leaves in every frame.

A glimpse of a few frames says whether to look closer. Only then are runs of whole frames added up.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from sparsenb.engine.job import Job
from sparsenb.engine.plan import BandPlan, Plan
from sparsenb.engine.sampling import frame_runs, glimpse_windows
from sparsenb.geometry.tiling import Window
from sparsenb.kernels.devices import CPU
from sparsenb.noise.frame_sums import FrameSums
from sparsenb.noise.pixel_maps import PixelMaps
from sparsenb.patterns.fixed.findings import DenoisePlane, Findings, findings_in
from sparsenb.patterns.fixed.grain import blocks_in
from sparsenb.support.array_types import Array, Floats, Mask

_GLIMPSED_DOUBT = 2  # standard errors


def windows_to_survey(job: Job) -> tuple[list[Window], list[Window]]:
    """Those of the glimpse and those of the runs; none, if this job looks for no fixed pattern."""
    if "fixed" not in job.settings.patterns or not job.settings.strength:
        return [], []
    return glimpse_windows(job.layout), frame_runs(job.layout)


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
            frame = np.subtract(raw, self.band.typical, dtype=float if raw.itemsize > 2 else np.float32)
            frame = np.multiply(frame, 1 / self.unit, out=frame).astype(np.float32, copy=False)
            if missing is not None:
                frame[missing[at]] = np.nan
            sums.add(frame)
            blocks = blocks_in(frame)
            of_run = of_run or FrameSums.empty(blocks.shape)
            of_run.add(blocks)
        assert of_run is not None
        blocks = np.where(of_run.count > 0, of_run.mean, np.float32(np.nan))
        return self._replace(sums=sums, blocks=(*self.blocks, blocks), run_length=len(pixels))

    def findings(self, doubt: float = 0.0) -> Findings | None:
        return self.sums and findings_in(self.sums, self.blocks, self.run_length, doubt)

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
            if glimpse and index not in plan.copied_bands and (unit := _unit_of(band))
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

        def frames_of(values: np.ndarray, index: int) -> np.ndarray:
            view = self.job.layout.view(values)
            channel, band = divmod(index, view.shape[-4])
            return view[..., channel, band, :, :, :].reshape(-1, *view.shape[-2:])

        is_masked = isinstance(run, np.ma.MaskedArray)
        pixels, mask = (run.data, np.ma.getmaskarray(run)) if is_masked else (CPU.put(run), None)
        with np.errstate(all="ignore"):  # missing pixels may hold anything
            tallies = {
                index: tally.with_run(
                    frames_of(pixels, index), None if mask is None else frames_of(mask, index)
                )
                for index, tally in self.tallies.items()
            }
        return replace(self, tallies=tallies)

    def maps(self, denoise: DenoisePlane) -> dict[int, PixelMaps]:
        """Of the bands in which the runs bear the glimpse out."""
        with np.errstate(all="ignore"):
            return {index: maps for index, tally in self.tallies.items() if (maps := tally.maps(denoise))}


def _unit_of(band: BandPlan) -> float | None:
    """None for a calibrated camera, and for radar and enlarged images, whose pixels are not a sensor's."""
    noise = band.noise
    if band.maps or noise.is_radar or noise.replication or noise.kind == "none":
        return None
    sigma = float(noise.sigma_at(band.typical)) or max(noise.variance, default=0) ** 0.5
    return 2.0 ** round(math.log2(sigma)) if 1e-30 < sigma < 1e30 else None
