"""The means of long spans of frames, and the noise that is left in them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sparsenb.engine.held import HeldPixels, indices_in
from sparsenb.engine.missing import MissingRule
from sparsenb.engine.movies.means import RunMeans, holes_of, mean_of
from sparsenb.engine.plan import Group, Plan, ReadWindow
from sparsenb.geometry import tiling
from sparsenb.geometry.axes import Layout
from sparsenb.geometry.runs import Runs
from sparsenb.geometry.tiling import Window, within
from sparsenb.kernels.devices import choose
from sparsenb.noise import ChannelNoise
from sparsenb.support.array_types import Array

Denoise = Callable[[Plan, ReadWindow, Window], Array]

# Every run's mean would lose the same faint detail, which the mean of a longer movie shows. So the noise of
# this many frames' mean stays in it.
_FRAMES_LEFT = 1024
# By how much the highest stretch may exceed the next: in sigmas, and in counts, for the dark.
_BY_CHANCE, _PHOTONS = 2, 2
_NO_TIME = range(1)


class Spans:
    """For a piece with one index on all axes but T, Z, S, Y and X. Results are (Z, Y, X), on the device."""

    def __init__(self, plan: Plan, means: RunMeans, piece: Window, denoise: Denoise) -> None:
        job, runs = plan.job, means.runs
        self.runs, self.run = runs, means.run
        self._plan, self._denoise, self._put = plan, denoise, choose(job.device).put
        self._layout = Layout(job.shape, job.axes, along="Z")
        # The mean is denoised as an image of its own, which ends at the rim of the piece's field.
        self._field = runs.during(_NO_TIME, job.fields.around(piece))
        window = tiling.shared(runs.during(self.run, job.window(piece)), means.window)
        stretches = np.moveaxis(means.means[within(window, means.window)], runs.axis, 0)
        self._stretches = np.expand_dims(stretches, runs.axis + 1)  # each one an image
        self._window = runs.during(_NO_TIME, window)
        margin = job.layout.from_canonical((job.flux_spacing, job.flux_spacing), 0)
        self._core = runs.during(_NO_TIME, tiling.grow(piece, margin, job.alignment, job.shape))
        self._means: dict[range, np.ndarray] = {}
        self._noises: dict[range, np.ndarray] = {}
        with np.errstate(all="ignore"):  # where all are missing
            self._ceiling = self._highest_lasting()

    def mean(self, span: range, band: int, region: Window) -> Array:
        return self._cut(self._mean(span), self._window, band, region)

    def noise(self, span: range, band: int, region: Window) -> Array:
        """What denoising takes from the span's mean, in the data's units."""
        if span not in self._noises:
            job = self._plan.job
            views = [job.axes]
            if job.layout.planes_are("T") and job.layout.size_of("Z") > 1:
                views.append(job.axes.replace("Z", "I"))  # so few planes may not help each other
            self._noises[span] = np.mean([self._noise_in(span, axes) for axes in views], 0)
        return self._cut(self._noises[span], self._core, band, region)

    def _noise_in(self, span: range, axes: str) -> np.ndarray:
        mean, held = self._mean(span), within(self._window, self._field)
        plan = _plan_for_mean(self._plan, self.runs, span, Layout(tiling.shape_of(self._field), axes))
        denoised = self._denoise(plan, lambda part: mean[within(part, held)], within(self._core, self._field))
        return np.nan_to_num(mean[within(self._core, self._window)] - denoised)

    def _mean(self, span: range) -> np.ndarray:
        if span in self._means:
            return self._means[span]
        stretches = self._stretches[span.start - self.run.start : span.stop - self.run.start]
        if len(span) == 1:
            return stretches[0]
        held = (np.minimum(stretch, self._ceiling) for stretch in stretches)
        mean = mean_of(held, holes_of(stretches, np), np).astype(stretches.dtype)
        self._means = {other: kept for other, kept in self._means.items() if other.stop >= span.start}
        return self._means.setdefault(span, mean)

    def _highest_lasting(self) -> np.ndarray:
        """What a stretch's mean is held to. A flash in one would otherwise leave a ghost in every other."""
        highest, second = np.full((2, *self._stretches.shape[1:]), -np.inf, self._stretches.dtype)
        for stretch in self._stretches:
            np.fmax(second, np.minimum(highest, stretch), out=second)
            np.fmax(highest, stretch, out=highest)
        frames = self.runs.frames // self.runs.stretch_count
        bands = HeldPixels.of(self._layout, second, self._window)
        for index in indices_in(bands.window[:-3]):
            noise, values = self._plan.band_at(*index[-2:]).noise, bands.at(index).pixels
            values += _BY_CHANCE * noise.sigma_at(values) / frames**0.5 + _PHOTONS * abs(noise.gain) / frames
        return np.where(np.isfinite(second), second, np.inf)

    def _cut(self, values: np.ndarray, window: Window, band: int, region: Window) -> Array:
        held = self._layout.to_canonical(window, slice(0, 1))[-4:]
        volumes = self._layout.view(values)
        volumes = volumes[(0,) * (volumes.ndim - 4)]
        return self._put(volumes[band - held[0].start][within(region, held[1:])])


def _plan_for_mean(plan: Plan, runs: Runs, span: range, layout: Layout) -> Plan:
    """For the image without time. Its bands still help each other, and so do its planes."""
    job, frames = plan.job, len(runs.frames_of(span))
    variance_share = max(1 / frames - (1 - 1 / runs.count) / _FRAMES_LEFT, 0.1 / frames)
    uncorrected = replace(job.settings, patterns=False, stripes=None, hot_pixels=False)  # that has been done
    still_job = replace(job, layout=layout, dtype=job.result_dtype, settings=uncorrected)
    bands = tuple(
        replace(band, noise=_scaled(band.noise, variance_share), missing=MissingRule(), maps=None)
        for band in plan.bands
    )

    def rescaled(group: Group) -> Group:
        if group.basis is None:
            return group
        mean = group.basis.mean / np.float32(variance_share**0.5)
        return replace(group, basis=replace(group.basis, mean=mean))

    groups = tuple(tuple(map(rescaled, channel)) for channel in plan.groups)
    return replace(plan, job=still_job, bands=bands, groups=groups)


def _scaled(noise: ChannelNoise, share: float) -> ChannelNoise:
    return replace(
        noise,
        variance=tuple(share * each for each in noise.variance),
        least_variance=share * noise.least_variance,
        most_variance=noise.most_variance and share * noise.most_variance,
    )
