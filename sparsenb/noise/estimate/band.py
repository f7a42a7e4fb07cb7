"""Estimates one band's noise from its sample, and from whatever else cancels its scene."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from sparsenb.labels.bands import BandLabel
from sparsenb.noise.channel import NO_NOISE, WHITE, ChannelNoise
from sparsenb.noise.estimate.blocks import blocks_of
from sparsenb.noise.estimate.cube import cube_noises
from sparsenb.noise.estimate.measure import UNSURE, Estimate, measure
from sparsenb.noise.estimate.residues import MANY_BANDS, against_next_plane, against_other_bands, own_shares
from sparsenb.noise.estimate.rounding import at_least_rounding
from sparsenb.noise.estimate.sample import Sample, before_enlarging
from sparsenb.noise.estimate.speckle import as_speckle, estimate_speckle, logarithm
from sparsenb.support.quantiles import median

_TOO_SMALL = Estimate(replace(NO_NOISE, note="too few usable pixels to measure noise"), math.inf, False)
_IMPROVABLE = UNSURE / 2
# Shares of the detail that the next plane leaves. Above the second, it is the same texture, less plainly.
_PLAINLY_SCENE, _LITTLE_CANCELLED = 0.04, 0.5


class Band(NamedTuple):
    sample: Sample
    following: Sequence[Sample] = ()  # the next plane, in a stack
    label: BandLabel = BandLabel()


def estimate_bands(bands: Sequence[Band | None], stated: str | None) -> list[ChannelNoise]:
    """The noise of each band of one image. None stands for a band that is not to be denoised."""
    grids: dict[tuple[int, ...], dict[int, Band]] = defaultdict(dict)
    replications = {}
    for index, band in enumerate(bands):
        if band is not None:
            sample, replications[index] = before_enlarging(band.sample)
            original = band._replace(sample=sample, following=()) if replications[index] else band
            grids[replications[index][:2]][index] = original
    noises = [NO_NOISE] * len(bands)
    for grid in grids.values():
        estimates = _on_one_grid(list(grid.values()), stated)
        for (index, band), estimate in zip(grid.items(), estimates, strict=True):
            noises[index] = _enlarged(at_least_rounding(estimate.noise, band.sample), replications[index])
    return noises


def _on_one_grid(bands: Sequence[Band], stated: str | None) -> list[Estimate]:
    """Each band's own estimate, unless what the other bands leave of it gives a surer one."""
    samples = [band.sample for band in bands]
    regression = cache(partial(against_other_bands, samples))
    of_residues: list[Estimate | None] = [None] * len(bands)
    if len(bands) >= MANY_BANDS and stated is None:
        of_residues = cube_noises(samples, regression())
    alone = {index: _alone(band, stated) for index, band in enumerate(bands) if of_residues[index] is None}
    is_settled = len(bands) == 1 or all(estimate.error <= _IMPROVABLE for estimate in alone.values())
    if is_settled and len(alone) == len(bands):
        return list(alone.values())

    # All of them, since each one's noise is in the others' residues.
    for index, residue in regression().residues(samples, alone).items():
        if blocks := blocks_of(residue):
            of_residues[index] = measure(blocks)
    variances = [
        0.0 if estimate is None else estimate.noise.variance_at(sample.quantile(0.5))
        for estimate, sample in zip(of_residues, samples, strict=True)
    ]
    shares = own_shares(regression().weights, np.array(variances))

    def surer(index: int) -> Estimate:
        left = of_residues[index]
        if left is None or (index in alone and alone[index].error <= max(_IMPROVABLE, left.error)):
            return alone[index]
        return left._replace(noise=_own_part(left.noise, shares[index]))

    return list(map(surer, range(len(bands))))


def _alone(band: Band, stated: str | None) -> Estimate:
    """What a band shows without the others. Speckle is never hidden, so its estimate is final."""
    sample = band.sample
    if (blocks := blocks_of(sample)) is None:
        return _TOO_SMALL
    if speckle := estimate_speckle(sample, blocks, stated, band.label):
        return Estimate(speckle, 0.0, False)
    found = measure(blocks)
    if found.proportional and sample.values.min() > 0 and (logs := blocks_of(logarithm(sample))):
        in_logs = measure(logs)
        if in_logs.noise.kind == "gaussian" and in_logs.error < UNSURE:
            return Estimate(as_speckle(in_logs.noise, "intensity"), 0.0, False)
    is_plain = found.error <= _IMPROVABLE and found.noise.correlation == WHITE
    for plane in () if is_plain else band.following:
        left = blocks_of(against_next_plane(sample, plane))
        share = median(left.details.variance) / median(blocks.details.variance) if left else 1
        # White grain that stays put is the noise of planes that were repeated or interpolated.
        if left and 0 < share < _PLAINLY_SCENE and found.noise.correlation != WHITE:
            found = measure(left)
        elif left and 0 < share < _LITTLE_CANCELLED and found.error > _IMPROVABLE:
            found = min(found, measure(left), key=lambda estimate: estimate.error)
    return found


def _own_part(noise: ChannelNoise, share: float) -> ChannelNoise:
    """Of a residue's noise. Any louder detail in the band is texture, so no place may raise it."""
    return replace(
        noise,
        variance=tuple(share * each for each in noise.variance),
        least_variance=share * noise.least_variance,
        plausible_sigma=noise.plausible_sigma and share**0.5 * noise.plausible_sigma,
        levels=(noise.levels[0], 1),
        measured=(),
    )


def _enlarged(noise: ChannelNoise, replication: tuple[int, ...]) -> ChannelNoise:
    if not replication or noise.kind == "none":
        return noise
    return replace(noise, replication=replication, levels=(), measured=())
