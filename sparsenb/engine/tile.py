"""From a plan and a way to read pixels to any window of the result. Every interface ends up here."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from sparsenb.engine import sizing
from sparsenb.engine.corrections import widest_reach
from sparsenb.engine.job import Job, Regions
from sparsenb.engine.plan import BandPlan, Group, Plan, ReadWindow
from sparsenb.engine.spectral.basis import BANDS_AT_ONCE, BandBasis
from sparsenb.engine.spectral.gaps import gaps_among
from sparsenb.engine.steps import BandSteps
from sparsenb.geometry import tiling
from sparsenb.geometry.tiling import Window, within
from sparsenb.kernels import Kernels
from sparsenb.kernels.devices import choose, home_of
from sparsenb.methods.base import Block, Method, Planes, slabs
from sparsenb.methods.changes import KeepingChanges
from sparsenb.methods.replicated import Replicated
from sparsenb.support.array_types import Array, Doubles, Floats, Mask

_ALIKE = 0.15  # a difference in the correlation of neighbours' noise


def window_to_read(plan: Plan, core: Window) -> Window:
    """What `denoise_tile` and `pattern_tile` ask `read_window` for."""
    return plan.job.window(core)


def denoise_tile(plan: Plan, read_window: ReadWindow, core: Window, *, threads: int = 1) -> Array:
    """The result on `core`, with the same bits however the image is cut into cores.

    `read_window` is called once. Missing pixels keep their values, and a masked array gives a masked array.
    """
    job, layout, window = plan.job, plan.job.layout, window_to_read(plan, core)
    pixels = read_window(window)
    masked = isinstance(pixels, np.ma.MaskedArray)
    values = layout.view(pixels.data if masked else pixels)
    mask = layout.view(pixels.mask) if masked and pixels.mask is not np.ma.nomask else None
    result = home_of(values).arrays.empty(tiling.shape_of(core), job.result_dtype)
    outer, inner = (layout.to_canonical(part, slice(0, 1)) for part in (window, core))

    def denoise_piece(piece: Window) -> None:
        piece = layout.to_canonical(piece, slice(0, 1))
        leading = within(piece[:-4], inner[:-4])  # independent images and channels, which have no halo
        for index in np.ndindex(tiling.shape_of(leading)):
            at = tuple(part.start + step for part, step in zip(leading, index, strict=True))
            channel_pixels = _ChannelPixels(values[at], None if mask is None else mask[at], outer[-3:])
            out = layout.view(result)[(*at, slice(None), *within(piece[-3:], inner[-3:]))]
            with np.errstate(all="ignore"):  # missing pixels may hold anything
                _denoise_channel(plan, inner[-5].start + at[-1], channel_pixels, piece[-4:], out)

    pieces = list(tiling.split(core, sizing.piece_shape(job, tiling.shape_of(core), threads), job.alignment))
    if threads == 1 or len(pieces) == 1:
        for piece in pieces:
            denoise_piece(piece)
    else:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(denoise_piece, pieces))
    if not masked:
        return result
    hidden = np.ma.getmaskarray(pixels)[within(core, window)].copy()
    return np.ma.MaskedArray(result, hidden, fill_value=pixels.fill_value)


class _ChannelPixels(NamedTuple):
    """(bands, planes, Y, X) pixels and their mask, and where they lie in the image."""

    pixels: Array
    mask: Array | None
    window: Window

    def cut(self, band: int, window: Window) -> tuple[Array, Mask | None]:
        place = (band, *within(window, self.window))
        return self.pixels[place], None if self.mask is None else self.mask[place]


def _denoise_channel(
    plan: Plan, channel: int, channel_pixels: _ChannelPixels, core: Window, out: Array
) -> None:
    waiting = dict(zip(range(core[0].start, core[0].stop), out, strict=True))  # each band's part of `out`
    count = len(channel_pixels.pixels)
    for group in plan.groups[channel]:
        if waiting.keys() & group.bands:
            plans = [plan.bands[channel * count + index] for index in group.bands]
            for index, band, noise in _noise_in_group(plan.job, group, plans, channel_pixels, core[1:]):
                if index in waiting:
                    band.finish(noise, waiting.pop(index))
    for index, target in waiting.items():
        target[...] = channel_pixels.cut(index, core[1:])[0]


def _noise_in_group(
    job: Job, group: Group, plans: Sequence[BandPlan], channel_pixels: _ChannelPixels, core: Window
) -> Iterator[tuple[int, BandSteps, Floats]]:
    """Each band with its noise, or none if the core has no valid pixel."""
    first = plans[0].noise
    method = KeepingChanges(job.method) if job.layout.stacked and first.is_radar else job.method
    method = Replicated(method, first.replication) if first.replication else method
    regions = job.regions(core, method, [plan.noise for plan in plans], widest_reach(job, plans))
    in_cube = _is_even_cube(group, plans)
    bands = [
        BandSteps(job, plan, regions, *channel_pixels.cut(i, regions.read), in_cube)
        for i, plan in zip(group.bands, plans, strict=True)
    ]
    if all(band.empty for band in bands):
        return
    lags = np.array([plan.noise.autocovariance for plan in plans])
    sigma = np.array([band.stabiliser.sigma for band in bands])
    ops = choose(job.device).kernels("ops")
    if first.kind == "none":  # only corrections are wanted, which preparing the planes makes
        for planes in slabs(bands[0].shape, job.device):
            bands[0].prepare(planes)
        noises: Iterable[Floats] = ops.zeros(1, *tiling.shape_of(regions.denoised))
    elif group.basis is None:
        noises = method.noise_in(_block(job, regions, bands, lags, sigma))
    else:
        noises = _joint_noise(job, method, group.basis, bands, regions, lags, sigma)
    yield from zip(group.bands, bands, noises, strict=True)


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
) -> Iterator[Floats]:
    """Each band's noise: all but the estimate of the leading components, and what cannot be noise."""
    ops = choose(job.device).kernels("ops")
    components, noises = _components(basis, bands, regions, ops)
    their_sigma = np.full(len(components), np.median(sigma))
    their_lags = basis.autocovariances(lags)
    are_alike = np.ptp(their_lags[:3], axis=0).max() < _ALIKE  # guiding takes them to have the same noise
    block = _block(job, regions, components, their_lags, their_sigma, principal=bool(are_alike))
    basis.remove_scene(noises, components[:, *block.core], method.noise_in(block), ops)
    del components, block  # the next step needs their memory
    basis.leave_noise(noises, [band.holes_in(regions.estimated) for band in bands], ops)
    for noise in noises:
        yield ops.xp.ascontiguousarray(noise[within(regions.denoised, regions.estimated)])


def _components(
    basis: BandBasis, bands: Sequence[BandSteps], regions: Regions, ops: Kernels
) -> tuple[Floats, Floats]:
    """The components with the whole halo, and the bands without it. These pass through a few at a time."""
    components = ops.zeros(len(basis.analysis), *tiling.shape_of(regions.block))
    centred = ops.empty(len(bands), *tiling.shape_of(regions.estimated))
    few = ops.empty(min(BANDS_AT_ONCE, len(bands)), *components.shape[1:])
    gaps = gaps_among([band.holes_in(regions.block) for band in bands])
    for first in range(0, len(bands), len(few)):
        for index, target in zip(range(first, len(bands)), few, strict=False):
            basis.centre(index, bands[index].prepare(slice(0, len(target))), gaps[index], target, ops)
            centred[index] = target[within(regions.estimated, regions.block)]
        basis.add_components(first, few[: len(bands) - first], components, ops)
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
