"""Everything global about a run, as one value. `planning` makes it, and `notes` puts it into words."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from sparsenb.engine.job import Job
from sparsenb.engine.missing import MissingRule
from sparsenb.engine.spectral import BandBasis
from sparsenb.engine.spectral.faults.model import BandFaults
from sparsenb.geometry.tiling import Window
from sparsenb.noise import ChannelNoise, NoiseModel
from sparsenb.noise.channel import smoothness_of
from sparsenb.noise.local_check import LocalCheck, local_check_for
from sparsenb.noise.pixel_maps import PixelMaps
from sparsenb.noise.stabiliser import Stabiliser, stabiliser_for
from sparsenb.patterns.lines.removal import LineRemoval
from sparsenb.patterns.stripes.removal import Stripes
from sparsenb.support.array_types import Array
from sparsenb.version import __version__

ReadWindow = Callable[[Window], Array]

# An estimate of smooth noise is less sure, and what it misses stays as blotches. So sigma gets this factor,
# which sets in between these correlations of neighbours.
_SMOOTH_MARGIN, _SMOOTHNESSES = 1.1, (0.48, 0.58)


@dataclass(frozen=True)
class BandPlan:
    """What was found about one band or channel."""

    noise: ChannelNoise
    missing: MissingRule
    typical: float  # the median of its sample
    ceiling: float | None  # the value of saturated pixels
    classes: bool  # whether it holds flags or classes, not measurements
    roughness: float = 0.0  # of the scene, as a sigma; measured only if it is corrected even without noise
    maps: PixelMaps | None = None  # a calibrated camera's, or the fixed pattern that was found
    lines: LineRemoval | None = None
    stripes: Stripes | None = None
    faults: tuple[str, ...] = ()  # what the cube's other bands reveal in the sample, in words

    def stabiliser(self, job: Job) -> Stabiliser:
        noise = self.noise
        if noise.kind == "none" and self.roughness:  # to correct it by
            noise = ChannelNoise((0,), (self.roughness**2,))
        return stabiliser_for(noise, self.typical, self._strength(job), job.method.keeps_zero)

    def local_check(self, job: Job) -> LocalCheck | None:
        """None for a model that holds everywhere as it is, such as one that the user gave."""
        if not self.noise.levels or self.noise.kind == "none":
            return None
        return local_check_for(self.noise, self.typical, self._strength(job), job.method.keeps_zero)

    def _strength(self, job: Job) -> float:
        if not self.noise.measured:  # a model that was given, or a cautious estimate
            return job.settings.strength
        smoothness = smoothness_of(self.noise.correlation)
        return job.settings.strength * float(np.interp(smoothness, _SMOOTHNESSES, (1, _SMOOTH_MARGIN)))


@dataclass(frozen=True)
class Group:
    """`S` indices that are denoised together, or a single one with no basis.

    Groups may overlap. A band gets its result from the first that lists it, and only helps in the others.
    """

    bands: tuple[int, ...]
    basis: BandBasis | None = None


@dataclass(frozen=True)
class Plan:
    """Frozen and picklable. With it, any window of the result can be computed alone."""

    job: Job
    bands: tuple[BandPlan, ...]  # for each C index, each S index
    groups: tuple[tuple[Group, ...], ...]  # for each C index. Bands in no group are copied
    faults: Mapping[int, BandFaults] = field(default_factory=dict)  # by C index, for cubes that have any

    def band_at(self, channel: int, band: int) -> BandPlan:
        return self.bands[channel * self.job.layout.size_of("S") + band]

    @property
    def noise(self) -> NoiseModel:
        """Without any fixed pattern that was found, which other images of that size need not have."""
        maps = tuple(map(self.job.stated_maps, range(len(self.bands))))
        return NoiseModel(tuple(band.noise for band in self.bands), self.job.band_names, maps)

    @property
    def fixed_patterns(self) -> dict[int, PixelMaps]:
        """Those that were found, by band."""
        return {
            at: band.maps for at, band in enumerate(self.bands) if band.maps and not self.job.stated_maps(at)
        }

    @cached_property
    def copied_bands(self) -> tuple[int, ...]:
        """The bands that were left out, or that hold flags or classes."""
        return tuple(
            index for index, band in enumerate(self.bands) if band.classes or not self.job.is_chosen(index)
        )

    def describe(self) -> dict[str, Any]:
        """The version, settings, noise model and any fixed patterns, as JSON values."""
        patterns = {str(band): maps.describe() for band, maps in self.fixed_patterns.items()}
        return {
            "version": __version__,
            "settings": self.job.settings.describe(),
            "noise": self.noise.describe(),
            **({"fixed_patterns": patterns} if patterns else {}),
        }
