"""Sums over the pixels of a channel, before and after."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from sparsenb.files.preview import Comparison
from sparsenb.geometry import tiling
from sparsenb.labels.validity import limits
from sparsenb.noise.channel import DECIBEL, power_of_decibels
from sparsenb.report.result import Result

MOST_VALUES = 2**28  # of an output that is read back whole
_AT_ONCE = 2**19


@dataclass
class Totals:
    """Of the pixels that have no mark. For decibels, `before` and `after` are sums of power."""

    is_decibels: bool
    count: int = 0
    changed: int = 0
    clipped: int = 0
    before: float = 0.0
    after: float = 0.0
    magnitude: float = 0.0

    @property
    def kept(self) -> float | None:
        """None where the sum is too near zero to divide by."""
        return self.after / self.before if self.before > self.magnitude / 2 else None

    @property
    def mean_decibels(self) -> float:
        """The result's mean power."""
        return math.log(self.after / self.count) / DECIBEL

    @property
    def mean_change(self) -> float:
        """In the data's units."""
        if self.is_decibels:
            return math.log(self.after / self.before) / DECIBEL
        return (self.after - self.before) / self.count


def is_read_whole(result: Result) -> bool:
    return result.read_written is not None and math.prod(result.preview.job.shape) <= MOST_VALUES


def whole_channel(result: Result, channel: int) -> Iterator[Comparison]:
    preview = result.preview
    shape = tiling.shape_of(preview.in_channel(tiling.whole(preview.job.shape), channel))
    halo = [int(letter in "YX") for letter in preview.job.axes]  # so that planes are cut last
    tile = next(one for one in tiling.divisions(shape, halo, [1] * len(shape)) if math.prod(one) <= _AT_ONCE)
    return (result.compare(preview.in_channel(core, channel)) for core in tiling.tiles(shape, tile))


def totals_of(result: Result, channel: int, parts: Iterable[Comparison]) -> Totals:
    job, noise = result.preview.job, result.preview.plan.bands[channel].noise
    is_labelled_so = job.label(channel).units.lower() == "db" and job.dtype.kind == "f"
    totals = Totals(noise.scale == "db" or is_labelled_so)
    low, high = limits(result.dtype)
    for noisy, denoised, marks in parts:
        before, after = noisy[marks == 0].astype(float), denoised[marks == 0].astype(float)
        totals.count += len(before)
        totals.changed += int((before != after).sum())
        totals.clipped += int(((before < low) | (before > high)).sum())
        if totals.is_decibels:
            before, after = power_of_decibels(before, np), power_of_decibels(after, np)
        totals.before += before.sum()
        totals.after += after.sum()
        totals.magnitude += abs(before).sum()
    return totals
