"""Estimates one band's noise from its sample, and from whatever else cancels its scene."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from sparsenb.labels.bands import BandLabel
from sparsenb.noise.channel import NO_NOISE, ChannelNoise
from sparsenb.noise.estimate.blocks import Blocks, blocks_of
from sparsenb.noise.estimate.measure import UNSURE, measure
from sparsenb.noise.estimate.residues import against_next_plane, against_other_bands
from sparsenb.noise.estimate.sample import Sample, before_enlarging
from sparsenb.noise.estimate.speckle import as_speckle, estimate_speckle, logarithm

_TOO_SMALL = replace(NO_NOISE, note="too few usable pixels to measure noise: give sigma to remove any")


class Band(NamedTuple):
    sample: Sample
    following: Sequence[Sample] = ()  # the next plane, in a stack
    label: BandLabel = BandLabel()


def estimate_bands(bands: Sequence[Band | None], stated: str | None) -> list[ChannelNoise]:
    """The noise of each band of one image. None stands for a band that is not to be denoised."""
    present = [band for band in bands if band is not None]
    regressed = cache(lambda: against_other_bands([band.sample for band in present]))

    def residues(index: int) -> Iterator[Sample | None]:
        yield regressed()[index]
        yield from (against_next_plane(present[index].sample, plane) for plane in present[index].following)

    found = (_estimate_band(band, stated, residues(index)) for index, band in enumerate(present))
    return [NO_NOISE if band is None else next(found) for band in bands]


def _estimate_band(band: Band, stated: str | None, residues: Iterable[Sample | None]) -> ChannelNoise:
    """`residues` are the sample with its scene cancelled. They count only if texture hides its noise."""
    sample, replication = before_enlarging(band.sample)
    if (blocks := blocks_of(sample)) is None:
        return _TOO_SMALL
    noise = estimate_speckle(sample, blocks, stated, band.label)
    noise = noise or _any_noise(sample, blocks, () if replication else residues)
    return replace(noise, replication=replication, levels=(), measured=()) if replication else noise


def _any_noise(sample: Sample, blocks: Blocks, residues: Iterable[Sample | None]) -> ChannelNoise:
    found = measure(blocks)
    if found.proportional and sample.values.min() > 0 and (logs := blocks_of(logarithm(sample))):
        in_logs = measure(logs)
        if in_logs.noise.kind == "gaussian" and in_logs.error < UNSURE:
            return as_speckle(in_logs.noise, "intensity")
    for residue in residues if found.error > UNSURE / 2 else ():
        left = residue and blocks_of(residue)
        # A residue that has cancelled little is the same texture, only less plainly so.
        if left and np.median(left.energy.sum(0)) < np.median(blocks.energy.sum(0)) / 2:
            found = min(found, measure(left), key=lambda estimate: estimate.error)
    return found.noise
