"""Denoises the bands of one channel in one piece of an image, alone or together."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from sparsenb.engine.band_pixels import BandPixels, some_planes
from sparsenb.engine.corrections import widest_reach
from sparsenb.engine.held import HeldPixels
from sparsenb.engine.interleaved import BandReader, BandWriter
from sparsenb.engine.job import Job, Regions
from sparsenb.engine.movies.means import has_still_part
from sparsenb.engine.movies.still import Still
from sparsenb.engine.plan import BandPlan, Group, Plan
from sparsenb.engine.spectral.basis import BANDS_AT_ONCE, BandBasis, autocovariances_of
from sparsenb.engine.spectral.gaps import gaps_among
from sparsenb.engine.steps import BandSteps
from sparsenb.geometry import tiling
from sparsenb.geometry.tiling import Window, within
from sparsenb.kernels import Kernels
from sparsenb.kernels.devices import choose
from sparsenb.methods.base import Block, Method, Planes, slabs
from sparsenb.methods.changes import KeepingChanges
from sparsenb.methods.replicated import Replicated
from sparsenb.noise import ChannelNoise
from sparsenb.patterns.correction import Correction
from sparsenb.support.array_types import Array, Doubles, Floats

StillOf = Callable[[BandPlan, int, Regions], Still]  # for a band, by its plan and index
CorrectionsOf = Callable[[int], Sequence[Correction]]  # for a band, by its index

_ALIKE = 0.15  # a difference in the correlation of neighbours' noise


def denoise_channel(
    plan: Plan,
    channel: int,
    held: HeldPixels,
    core: Window,
    out: Array,
    corrections_of: CorrectionsOf,
    still_of: StillOf | None,
) -> None:
    """`held`, `core` and `out` are (bands, planes, Y, X). `still_of` is for a movie."""
    waiting, count = set(range(core[0].start, core[0].stop)), len(held.pixels)
    reader, writer = BandReader(held), BandWriter(out)

    def pixels_of(index: int, band: BandPlan, window: Window) -> BandPixels:
        read = partial(reader.pixels_in, index, window[0])
        return BandPixels(plan.job, band, window, *held.cut(index, window), corrections_of(index), read)

    for group in plan.groups[channel]:
        if not waiting.isdisjoint(group.bands):
            plans = [plan.bands[channel * count + index] for index in group.bands]
            for index, band, noise in _noise_in_group(plan.job, group, plans, pixels_of, core[1:], still_of):
                if index in waiting:
                    waiting.remove(index)
                    band.finish(noise, writer.target(index - core[0].start))
    for index in sorted(waiting):
        writer.target(index - core[0].start)[...] = reader.pixels_in(index, core[1], core[1:])
    writer.flush()


def method_for(job: Job, noise: ChannelNoise) -> Method:
    method = KeepingChanges(job.method) if job.layout.stacked and noise.is_radar else job.method
    return Replicated(method, noise.replication) if noise.replication else method


def _noise_in_group(
    job: Job,
    group: Group,
    plans: Sequence[BandPlan],
    pixels_of: Callable[[int, BandPlan, Window], BandPixels],
    core: Window,
    still_of: StillOf | None,
) -> Iterator[tuple[int, BandSteps, Iterable[Floats]]]:
    """Each band with its noise, in consecutive parts, or none if the core has no valid pixel."""
    first = plans[0].noise
    method = method_for(job, first)
    regions = job.regions(core, method, [plan.noise for plan in plans], widest_reach(job, plans))
    in_cube = _is_even_cube(group, plans)
    still_of = still_of if all(map(has_still_part, plans)) else None
    bands = [
        BandSteps(
            job,
            plan,
            regions,
            pixels_of(i, plan, regions.read),
            in_cube,
            still_of and still_of(plan, i, regions),
        )
        for i, plan in zip(group.bands, plans, strict=True)
    ]
    if all(band.empty for band in bands):
        return
    lags = np.array([plan.noise.autocovariance for plan in plans])
    sigma = np.array([band.stabiliser.sigma for band in bands])
    if first.kind == "none":
        noises = [_no_noise(job, bands[0], regions)]
    elif group.basis is None:
        noises = [method.noise_by_planes(_block(job, regions, bands, lags, sigma))]
    else:
        noises = [
            iter([noise]) for noise in _joint_noise(job, method, group.basis, bands, regions, lags, sigma)
        ]
    yield from zip(group.bands, bands, noises, strict=True)


def _no_noise(job: Job, band: BandSteps, regions: Regions) -> Iterator[Floats]:
    """Only corrections are wanted, which preparing the planes makes."""
    planes, ops = within(regions.estimated, regions.block)[0], choose(job.device).kernels("ops")
    for plane in range(planes.start, planes.stop):
        band.prepare(slice(plane, plane + 1))
        yield ops.zeros(1, *tiling.shape_of(regions.estimated[1:]))


def _is_even_cube(group: Group, plans: Sequence[BandPlan]) -> bool:
    """Whether a few components stand for the bands, and few bands are anywhere louder than their model."""
    if group.basis is None or group.basis.chance is None:
        return False
    return 2 * sum(max(plan.noise.levels, default=1) > 1 for plan in plans) < len(plans)


def _joint_noise(
    job: Job,
    method: Method,
    basis: BandBasis,
    bands: Sequence[BandSteps],
    regions: Regions,
    lags: Doubles,
    sigma: Doubles,
) -> Floats:
    """Each band's noise: all but the estimate of the leading components, and what cannot be noise."""
    ops = choose(job.device).kernels("ops")
    components, noises = _components(job, basis, bands, regions, ops)
    their_sigma = np.full(len(components), np.median(sigma))
    their_lags = autocovariances_of(basis.analysis, lags)
    are_alike = np.ptp(their_lags[:3], axis=0).max() < _ALIKE  # guiding takes them to have the same noise
    block = _block(job, regions, components, their_lags, their_sigma, principal=bool(are_alike))
    basis.remove_scene(noises, components[:, *block.core], method.noise_in(block), ops)
    del components, block  # the next step needs their memory
    basis.leave_noise(noises, [band.holes_in(regions.estimated) for band in bands], ops)
    return noises


def _components(
    job: Job, basis: BandBasis, bands: Sequence[BandSteps], regions: Regions, ops: Kernels
) -> tuple[Floats, Floats]:
    """The components with the whole halo, and the bands without it. These pass through a few at a time."""
    components = ops.zeros(len(basis.analysis), *tiling.shape_of(regions.block))
    centred = ops.empty(len(bands), *tiling.shape_of(regions.estimated))
    gaps = gaps_among([band.holes_in(regions.block) for band in bands])
    for planes in slabs(components.shape[1:], job.device):
        window, mixed = some_planes(regions.block, planes), ops.xp.ascontiguousarray(components[:, planes])
        shared = tiling.shared(window, regions.estimated)
        few = ops.empty(min(BANDS_AT_ONCE, len(bands)), *mixed.shape[1:])
        for first in range(0, len(bands), len(few)):
            for index, target in zip(range(first, len(bands)), few, strict=False):
                absent = None if (gap := gaps[index]) is None else gap[planes]
                basis.centre(index, bands[index].prepare(planes), absent, target, ops)
                if shared[0].start < shared[0].stop:
                    centred[index][within(shared, regions.estimated)] = target[within(shared, window)]
            basis.add_components(first, few[: len(bands) - first], mixed, ops)
        components[:, planes] = mixed
    basis.gap_model.correct(components, gaps, ops)
    return components, centred


def _block(
    job: Job,
    regions: Regions,
    bands: Sequence[Planes] | Floats,
    lags: Doubles,
    sigma: Doubles,
    principal: bool = False,
) -> Block:
    origin: Any = tuple(part.start for part in regions.block)
    shape: Any = job.layout.canonical_shape[-3:]
    core: Any = within(regions.estimated, regions.block)
    return Block(list(bands), origin, shape, core, lags, sigma, job.layout.stacked, job.device, principal)
