"""Any window of an image, before and after denoising, computed on demand for the viewer and the report."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import dask
import numpy as np
from numpy.typing import NDArray

from sparsenb.api import run_for
from sparsenb.engine.job import Job
from sparsenb.engine.movies.means import RecentMeans
from sparsenb.engine.pattern import pattern_tile
from sparsenb.engine.plan import Plan, ReadWindow
from sparsenb.engine.planning import plan_from_sample, surveyed, windows_to_plan
from sparsenb.engine.settings import Settings
from sparsenb.engine.tile import denoise_tile, window_to_read
from sparsenb.engine.variables import stacked_pixels
from sparsenb.files import stacks
from sparsenb.files.inputs import Request, open_inputs
from sparsenb.files.marks import Marks, marks_in, window_to_mark
from sparsenb.files.part import Part
from sparsenb.geometry.tiling import Window, within
from sparsenb.io.location import PathLike
from sparsenb.io.model import Image
from sparsenb.kernels.jit import thread_count
from sparsenb.support.array_types import AnyArray

Values = NDArray[np.floating]

_ENOUGH_PIXELS = 2**16
_MOST_MEANS = 5
_LITTLE = 1 / 3  # of the finest detail's size, and so a ninth of its power


class Comparison(NamedTuple):
    """The true values of one window, also where it has marks."""

    noisy: Values
    denoised: Values
    marks: Marks

    def blanked(self) -> tuple[Values, Values]:
        """Noisy and denoised, with NaN at the marks."""
        return np.where(self.marks, np.nan, self.noisy), np.where(self.marks, np.nan, self.denoised)

    def has_little_removed(self) -> bool:
        """Whether a (Y, X) result keeps nearly all of the differences between neighbouring pixels."""
        rows = slice(None, None, self.noisy.size // _ENOUGH_PIXELS | 1)
        noisy, denoised = Comparison(self.noisy[rows], self.denoised[rows], self.marks[rows]).blanked()
        steps, removed = abs(np.diff(noisy)) / 2**0.5, abs(noisy - denoised)
        if np.isnan(steps).all():
            return False
        return not np.nanmax(removed) or bool(np.nanmedian(removed) < _LITTLE * np.nanmedian(steps))


@dataclass
class Preview:
    """An image, what is to be done with it, and the names of its axes and channels."""

    name: str
    job: Job
    read_window: ReadWindow
    dims: Sequence[str]
    threads: int = field(default_factory=thread_count)
    image: Image | None = None  # if it is one image of a file

    _means: dict[int, tuple[Plan, ReadWindow]] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of_array(cls, image: AnyArray, *, mask: AnyArray = None, **options: Any) -> Self:
        """The preview of `denoise(image, **options)`."""
        job, array, _ = run_for(image, Settings.of(**options).with_computed_noise(), mask)
        dims = [str(dim) for dim in getattr(image, "dims", job.axes)]
        return cls(str(getattr(image, "name", None) or "image"), job, array.__getitem__, dims)

    @classmethod
    def of_file(cls, path: PathLike, request: Request) -> list[Self]:
        """A preview of each image of the file that would be denoised, or of those that would be together."""
        return list(
            map(cls.of_team, stacks.teams(list(stacks.chosen_parts(open_inputs(path, request)[1]).values())))
        )

    @classmethod
    def of_team(cls, team: Sequence[Part]) -> Self:
        source, job = team[0].input.source.open(), team[0].work
        names = ", ".join(part.image.name for part in team)
        name = source.name if len(source.images) == 1 else f"{source.name}: {names}"
        read = team_reader([part.input.to_denoise().read_masked for part in team])
        return cls(name, job, read, job.axes, image=None if team[0].stack else team[0].image)

    def _read(self, *windows: Window) -> list[Any]:
        """Lazy windows are computed together, so that a chunk under several is read once."""
        return list(dask.compute(*map(self.read_window, windows)))

    def _read_one(self, window: Window) -> Any:
        return self._read(window)[0]

    @cached_property
    def _sample(self) -> list[Any]:
        return self._read(*windows_to_plan(self.job))

    @cached_property
    def plan(self) -> Plan:
        return surveyed(plan_from_sample(self.job, self._sample), self._sample, self._read_one)

    def plan_with(self, **changes: Any) -> Plan:
        """The plan for other options, without estimating the noise again."""
        if not changes:
            return self.plan
        settings = self.job.settings.changed(noise=self.plan.noise, **changes)
        fixed = self.plan.fixed_patterns if "fixed" in settings.patterns else None
        return plan_from_sample(self.job.with_settings(settings), self._sample, fixed)

    def with_noise(self, **options: Any) -> Self:
        """With `sigma`, `noise` or `calm` in place of all that was said of the noise."""
        settings = replace(self.job.settings, noise=None, noise_by_band=(), calm=None).changed(**options)
        return replace(self, job=self.job.with_settings(settings))

    @property
    def plane_axes(self) -> tuple[int, int]:
        return self.job.axes.index("Y"), self.job.axes.index("X")

    def plane_of(self, array: np.ndarray) -> np.ndarray:
        """The (Y, X) of an array that is one element long on every other axis."""
        view = self.job.layout.view(array)
        return view.reshape(view.shape[-2:])

    def channel_of(self, core: Window) -> int:
        """The index into a plan's bands."""
        layout = self.job.layout
        channel, band = layout.to_canonical(core, slice(0, 1))[-5:-3]
        return channel.start * layout.canonical_shape[-4] + band.start

    def in_channel(self, core: Window, index: int) -> Window:
        """The same place in another of a plan's bands."""
        moved = dict(zip("CS", divmod(index, self.job.layout.canonical_shape[-4]), strict=True))
        parts = zip(self.job.axes, core, strict=True)
        return tuple(slice(moved[axis], moved[axis] + 1) if axis in moved else part for axis, part in parts)

    def channel_name(self, index: int) -> str:
        noun = "Band" if "S" in self.job.axes and "C" not in self.job.axes else "Channel"
        return dict(enumerate(self.job.band_names)).get(index) or f"{noun} {index}"

    def place_of(self, core: Window) -> str:
        spans = (f"{at.start}:{at.stop}" if at.stop - at.start > 1 else at.start for at in core)
        return ", ".join(f"{dim} {span}" for dim, span in zip(self.dims, spans, strict=True))

    def marked(self, plan: Plan, core: Window) -> tuple[Values, Marks]:
        """The input's pixels, and their marks."""
        window = window_to_mark(plan.job, core)
        return _marked(plan, self._read_one(window), window, core)

    def compare(self, plan: Plan, core: Window) -> Comparison:
        window, around = window_to_read(plan, core), window_to_mark(plan.job, core)
        pixels = self._read_one(window)
        read_means = self._means_reader(plan, self.channel_of(core))
        denoised = denoise_tile(plan, lambda _: pixels, core, threads=self.threads, read_means=read_means)
        noisy, marks = _marked(plan, pixels[within(around, window)], around, core)
        return Comparison(noisy, np.ma.getdata(denoised), marks)

    def _means_reader(self, plan: Plan, channel: int) -> ReadWindow:
        """A movie's next frames need the same means of their run, in each channel that is shown."""
        if channel not in self._means or self._means[channel][0] is not plan:
            self._means = dict(list(self._means.items())[-_MOST_MEANS:])
            self._means[channel] = plan, RecentMeans().reader(plan, self._read_one)
        return self._means[channel][1]

    def pattern(self, plan: Plan, core: Window) -> Values:
        """What is taken out as the detector's pattern."""
        return pattern_tile(plan, self._read_one, core)


def team_reader(readers: Sequence[ReadWindow]) -> ReadWindow:
    """For one image, or for several variables as bands along a new first axis."""
    if len(readers) == 1:
        return readers[0]
    return lambda window: stacked_pixels([read(window[1:]) for read in readers[window[0]]])


def _marked(plan: Plan, pixels: np.ndarray, window: Window, core: Window) -> tuple[Values, Marks]:
    place = within(core, window)
    return np.ma.getdata(pixels)[place].astype(plan.job.result_dtype), marks_in(plan, pixels, window)[place]
