"""Which corrections a band's pixels get before they are denoised, and how far those reach."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from sparsenb.engine.sampling import frame_runs
from sparsenb.geometry.tiling import round_up
from sparsenb.kernels.cells import CELL
from sparsenb.kernels.formulas.pixels import FILL_DEPTH
from sparsenb.kernels.formulas.variance_map import PILOT_RADIUS
from sparsenb.noise.channel import MAX_COPIES
from sparsenb.noise.hot_pixels import HOT_PIXEL_REACH, repair_hot_pixels
from sparsenb.noise.stabiliser import Stabiliser
from sparsenb.patterns.correction import Correction, Margin, Slab
from sparsenb.patterns.lines.removal import LineRemoval
from sparsenb.patterns.sensor import SensorCorrection
from sparsenb.patterns.stripes.removal import stripes_reach
from sparsenb.support.array_types import Array

if TYPE_CHECKING:
    from sparsenb.engine.job import Job
    from sparsenb.engine.plan import BandPlan

_SPIKE_REACH = round_up(2 * FILL_DEPTH + PILOT_RADIUS * MAX_COPIES + HOT_PIXEL_REACH, CELL)


@dataclass(frozen=True)
class _Spikes:
    """What `hot_pixels` repairs."""

    name: ClassVar[str] = "hot pixels"
    reach: ClassVar[Margin] = _SPIKE_REACH, _SPIKE_REACH
    stabiliser: Stabiliser
    roughness: float

    def corrected(self, slab: Slab) -> Array | None:
        stable, _ = self.stabiliser.stabilise(slab.pixels, slab.missing, slab.ops)
        # In a clean image, a spike must also stand out from the scene's own roughness.
        stable *= np.float32(min(self.stabiliser.sigma / self.roughness, 1))
        return repair_hot_pixels(slab.pixels, stable, slab.missing, slab.ops.xp)


def corrections_of(job: "Job", band: "BandPlan") -> list[Correction]:
    """In the order in which they act: the sensor's maps, lines, stripes, hot pixels."""
    corrections: list[Correction] = []
    if band.maps:
        corrections.append(SensorCorrection(band.maps, band.ceiling, band.noise))
    if band.lines and "lines" in job.settings.patterns:
        corrections.append(band.lines)
    if band.stripes and job.settings.stripes:
        corrections.append(band.stripes)
    if job.settings.hot_pixels:
        corrections.append(_Spikes(band.stabiliser(job), band.roughness))
    return corrections


def most_reach(job: "Job") -> Margin:
    """How far `corrections_of` may reach together, whatever the plan finds."""
    settings = job.settings
    reaches: list[Margin] = []
    if job.may_be_calibrated or ("fixed" in settings.patterns and frame_runs(job.layout)):
        reaches.append(SensorCorrection.reach)
    if "lines" in settings.patterns:
        reaches.append(LineRemoval.reach)
    if settings.stripes:
        reaches.append(stripes_reach(settings.stripes))
    if settings.hot_pixels:
        reaches.append(_Spikes.reach)
    return _total(reaches)


def reach_of(corrections: Iterable[Correction]) -> Margin:
    """How far they reach, one after the other."""
    return _total([correction.reach for correction in corrections])


def widest_reach(job: "Job", bands: Iterable["BandPlan"]) -> Margin:
    """What is enough for the corrections of each of these bands."""
    down, across = zip((0, 0), *(reach_of(corrections_of(job, band)) for band in bands), strict=True)
    return max(down), max(across)


def _total(reaches: list[Margin]) -> Margin:
    return sum(down for down, _ in reaches), sum(across for _, across in reaches)
