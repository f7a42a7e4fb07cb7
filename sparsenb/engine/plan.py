"""Everything global about a run, as one value. `planning` makes it, and `notes` puts it into words."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sparsenb.engine.job import Job
from sparsenb.engine.missing import MissingRule
from sparsenb.engine.spectral import BandBasis
from sparsenb.geometry.tiling import Window
from sparsenb.noise import ChannelNoise, NoiseModel
from sparsenb.noise.stabiliser import Stabiliser, stabiliser_for
from sparsenb.support.array_types import Array
from sparsenb.version import __version__

ReadWindow = Callable[[Window], Array]


@dataclass(frozen=True)
class BandPlan:
    """What was found about one band or channel."""

    noise: ChannelNoise
    missing: MissingRule
    typical: float  # the median of its sample
    ceiling: float | None  # the value of saturated pixels
    classes: bool  # whether it holds flags or classes, not measurements
    stand_in: ChannelNoise | None = None  # what hot pixels are judged against, in a band with no noise

    def stabiliser(self, job: Job) -> Stabiliser:
        noise = self.stand_in or self.noise
        return stabiliser_for(noise, self.typical, job.settings.strength, job.method.keeps_zero)


@dataclass(frozen=True)
class Group:
    """`S` indices that are denoised together, or a single one with no basis."""

    bands: tuple[int, ...]
    basis: BandBasis | None = None


@dataclass(frozen=True)
class Plan:
    """Frozen and picklable. With it, any window of the result can be computed alone."""

    job: Job
    bands: tuple[BandPlan, ...]  # for each C index, each S index
    groups: tuple[tuple[Group, ...], ...]  # for each C index. Bands in no group are copied

    @property
    def noise(self) -> NoiseModel:
        return NoiseModel(tuple(band.noise for band in self.bands))

    @cached_property
    def copied_bands(self) -> tuple[int, ...]:
        """The bands that were left out, or that hold flags or classes."""
        return tuple(
            index for index, band in enumerate(self.bands) if band.classes or not self.job.is_chosen(index)
        )

    def describe(self) -> dict[str, Any]:
        """The version, settings and noise model, as JSON values."""
        return {
            "version": __version__,
            "settings": self.job.settings.describe(),
            "noise": self.noise.to_dict(),
        }
