"""The windows that a plan has read, sorted into bands, with what is missing or is corrected in each."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from sparsenb.engine.job import Job
from sparsenb.engine.missing import MissingRule, guess_rule
from sparsenb.engine.spectral.faults.model import BandFaults
from sparsenb.engine.spectral.faults.repairs import repaired_samples
from sparsenb.geometry.tiling import Window
from sparsenb.kernels.devices import CPU, home_of
from sparsenb.noise.estimate.classes import holds_classes
from sparsenb.noise.estimate.sample import Sample
from sparsenb.noise.pixel_maps import PixelMaps
from sparsenb.patterns.lines.measuring import Lines
from sparsenb.patterns.lines.removal import LineRemoval
from sparsenb.patterns.sensor import corrected_sample
from sparsenb.support.array_types import Array, Integers


class SampledBand(NamedTuple):
    sample: Sample
    following: list[Sample]  # the next plane, in a stack
    rule: MissingRule
    classes: bool
    ceiling: float | None
    maps: PixelMaps | None = None
    lines: LineRemoval | None = None
    faults: tuple[str, ...] = ()

    def with_maps(self, maps: PixelMaps | None) -> "SampledBand":
        if maps is None:
            return self
        return self._changed(self._replace(maps=maps).corrected)._replace(maps=maps)

    def with_lines(self, found: tuple[Lines, ...]) -> "SampledBand":
        if not found:
            return self
        lines = LineRemoval(found, self.sample.quantile(0.5), self.ceiling)
        return self._changed(lines.from_sample)._replace(lines=lines)

    def _changed(self, change: Callable[[Sample], Sample]) -> "SampledBand":
        return self._replace(sample=change(self.sample), following=list(map(change, self.following)))

    def corrected(self, sample: Sample) -> Sample:
        sample = sample if self.maps is None else corrected_sample(sample, self.maps, self.ceiling)
        return sample if self.lines is None else self.lines.from_sample(sample)


def by_band(job: Job, windows: Sequence[Array]) -> Iterable[tuple[np.ndarray, np.ndarray]]:
    """Each band's (planes, windows, Y, X) pixels, and their masks, which may be None for each plane."""
    device = home_of(windows[0])  # they are stacked there, so that a GPU is waited for once

    def stacked(arrays: Iterable[np.ndarray]) -> np.ndarray:
        views = list(map(job.layout.view, arrays))
        *bands, height, width = views[0].shape
        result = device.arrays.empty((*bands, len(views), height, width), views[0].dtype.newbyteorder("="))
        for index, view in enumerate(views):
            result[..., index, :, :] = view
        return CPU.put(result).reshape(-1, *result.shape[-4:])

    masked = any(isinstance(window, np.ma.MaskedArray) for window in windows)
    pixels = stacked(map(np.ma.getdata if masked else device.put, windows))
    masks = stacked(map(np.ma.getmaskarray, windows)) if masked else np.full(pixels.shape[:2], None)
    return zip(pixels, masks, strict=True)


def corners_of(job: Job, places: Sequence[Window]) -> Integers:
    y, x = map(job.axes.index, "YX")
    return np.array([(window[y].start, window[x].start) for window in places])


def sample_bands(job: Job, windows: Sequence[Array], places: Sequence[Window]) -> list[SampledBand]:
    """Sort the windows by band, and find what is missing in each."""
    corners = corners_of(job, places)

    def sample_band(index: int, planes: np.ndarray, hidden: np.ndarray) -> SampledBand:
        nodata = job.nodata(index)
        declared = MissingRule(() if nodata is None else (nodata,))
        rule = guess_rule(planes[0], hidden[0], declared) if job.settings.guess_fill else declared
        first, *following = (
            Sample(plane, rule.find(plane, mask, np), corners)
            for plane, mask in zip(planes, hidden, strict=True)
        )
        if job.is_named(index) or job.label(index).measured or not job.is_chosen(index):
            return SampledBand(first, following, rule, False, first.ceiling)
        with_fill = first  # a class covers areas with one value, just as fill does
        if first.missing is not None:
            with_fill = Sample(planes[0], declared.find(planes[0], hidden[0], np), corners)
        return SampledBand(first, following, rule, holds_classes(with_fill), first.ceiling)

    return [sample_band(index, *band) for index, band in enumerate(by_band(job, windows))]


def repaired(faults: BandFaults, bands: Sequence[SampledBand]) -> list[SampledBand]:
    planes = zip(*([band.sample, *band.following] for band in bands), strict=True)
    by_band = zip(*(repaired_samples(faults, samples) for samples in planes), strict=True)
    return [
        band._replace(
            sample=first,
            following=following,
            ceiling=first.ceiling if faults.kinds_in(index) else band.ceiling,  # impulses may pile up there
            faults=faults.kinds_in(index),
        )
        for index, (band, (first, *following)) in enumerate(zip(bands, by_band, strict=True))
    ]
