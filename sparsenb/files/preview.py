"""Any window of one plane, before and after denoising, computed on demand for the viewer and the report."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import dask
import numpy as np
from numpy.typing import NDArray

from sparsenb.api import run_for
from sparsenb.engine.job import Job
from sparsenb.engine.plan import Plan, ReadWindow
from sparsenb.engine.planning import plan_from_sample, windows_to_plan
from sparsenb.engine.settings import Settings
from sparsenb.engine.tile import denoise_tile
from sparsenb.files import stacks
from sparsenb.files.inputs import Request, open_inputs
from sparsenb.geometry.tiling import Window, within
from sparsenb.io.location import PathLike
from sparsenb.kernels.jit import thread_count
from sparsenb.support.array_types import AnyArray


class Pair(NamedTuple):
    """(Y, X) pixels, with NaN where they are missing."""

    noisy: NDArray[np.floating]
    denoised: NDArray[np.floating]


@dataclass
class Preview:
    """An image, what is to be done with it, and the names of its axes and channels."""

    name: str
    job: Job
    read_window: ReadWindow
    dims: Sequence[str]
    threads: int = field(default_factory=thread_count)

    @classmethod
    def of_array(cls, image: AnyArray, *, mask: AnyArray = None, **options: Any) -> Self:
        """The preview of `denoise(image, **options)`."""
        job, array, _ = run_for(image, Settings.of(**options).with_computed_noise(), mask)
        dims = [str(dim) for dim in getattr(image, "dims", job.axes)]
        return cls(str(getattr(image, "name", None) or "image"), job, array.__getitem__, dims)

    @classmethod
    def of_file(cls, path: PathLike, request: Request) -> list[Self]:
        """A preview of each image of the file that would be denoised, or of those that would be together."""
        source, inputs, _ = open_inputs(path, request)
        previews = []
        for team in stacks.teams(list(stacks.chosen_parts(inputs).values())):
            job, images = team[0].work, ", ".join(part.image.name for part in team)
            name = source.name if len(inputs) == 1 else f"{source.name}: {images}"
            previews.append(cls(name, job, stacks.reader(team), job.axes))
        return previews

    def _read(self, *windows: Window) -> list[Any]:
        """Lazy windows are computed together, so that a chunk under several is read once."""
        return list(dask.compute(*map(self.read_window, windows)))

    @cached_property
    def _sample(self) -> list[Any]:
        return self._read(*windows_to_plan(self.job))

    @cached_property
    def plan(self) -> Plan:
        return plan_from_sample(self.job, self._sample)

    def plan_with(self, **changes: Any) -> Plan:
        """The plan for other options, without estimating the noise again."""
        if not changes:
            return self.plan
        settings = self.job.settings.changed(noise=self.plan.noise, **changes)
        return plan_from_sample(self.job.with_settings(settings), self._sample)

    def channel_of(self, core: Window) -> int:
        """The index into a plan's bands."""
        layout = self.job.layout
        channel, band = layout.to_canonical(core, slice(0, 1))[-5:-3]
        return channel.start * layout.canonical_shape[-4] + band.start

    def channel_name(self, index: int) -> str:
        return dict(enumerate(self.job.band_names)).get(index) or f"Channel {index}"

    def compare(self, plan: Plan, core: Window) -> Pair:
        """The pixels of `core`, which is one element long on every axis but Y and X."""
        layout, window = self.job.layout, plan.job.window(core)
        (pixels,) = self._read(window)
        denoised = denoise_tile(plan, lambda _: pixels, core, threads=self.threads)
        # Fill is recognised by its surroundings, so look for it in the whole window's plane.
        *plane, rows, columns = layout.to_canonical(within(core, window), slice(0, 1))
        around = layout.view(pixels)[tuple(part.start for part in plane)][None]
        values = np.ma.getdata(around)
        missing = plan.bands[self.channel_of(core)].missing.find(values, np.ma.getmaskarray(around), np)
        noisy = values[0, rows, columns].astype(denoised.dtype)
        denoised = layout.view(np.ma.getdata(denoised)).reshape(noisy.shape)
        if missing is not None:
            noisy[missing[0, rows, columns]] = denoised[missing[0, rows, columns]] = np.nan
        return Pair(noisy, denoised)
