"""From a plan and a way to read pixels to any window of the result. Every interface ends up here."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from sparsenb import tiling
from sparsenb.job import Job, Regions
from sparsenb.kernels.cascade_stage import Floats
from sparsenb.kernels.devices import CPU, choose, home_of
from sparsenb.methods.base import Block
from sparsenb.methods.replicated import Replicated
from sparsenb.missing import equal_to
from sparsenb.noise.local import even_out, repair_hot_pixels
from sparsenb.plan import BandPlan, Group, Plan, ReadWindow
from sparsenb.tiling import Window, within

_BANDS_AT_ONCE = 8
_MOST_OF_POWER = 0.8  # of a speckled estimate that returning flux may take, so that it stays positive


def denoise_tile(plan: Plan, read_window: ReadWindow, core: Window, *, threads: int = 1) -> Any:
    """The result on `core`, with the same bits however the image is cut into cores.

    `read_window` is called once. Missing pixels keep their values, and a masked array gives a masked array.
    """
    job, layout = plan.job, plan.job.layout
    window = job.window(core)
    pixels = read_window(window)
    masked = isinstance(pixels, np.ma.MaskedArray)
    mask = pixels.mask if masked and pixels.mask is not np.ma.nomask else None
    values = pixels.data if masked else pixels
    result = home_of(values).arrays.empty(tiling.shape_of(core), job.result_dtype)
    outer, inner = (layout.to_canonical(part, slice(0, 1)) for part in (window, core))
    arrays = [array if array is None else layout.view(array) for array in (values, mask, result)]

    def denoise_piece(piece: Window) -> None:
        piece = layout.to_canonical(piece, slice(0, 1))
        for index in np.ndindex(tiling.shape_of(piece[:-4])):
            point = tuple(
                slice(part.start + at, part.start + at + 1) for part, at in zip(piece, index, strict=False)
            )
            at = tuple(part.start for part in within(point, outer[:-4]))  # no halo here, so also the result's
            source = _Source(arrays[0][at], None if mask is None else arrays[1][at], outer[-3:])
            out = arrays[2][at][(slice(None), *within(piece[-3:], inner[-3:]))]
            with np.errstate(all="ignore"):  # missing pixels may hold anything
                _denoise_channel(plan, point[-1].start, source, piece[-4:], out)

    pieces = list(tiling.split(core, job.work_shape(tiling.shape_of(core), threads), job.alignment))
    if threads == 1 or len(pieces) == 1:
        for piece in pieces:
            denoise_piece(piece)
    else:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(denoise_piece, pieces))
    if not masked:
        return result
    return np.ma.MaskedArray(
        result, np.ma.getmaskarray(pixels)[within(core, window)].copy(), fill_value=pixels.fill_value
    )


class _Source(NamedTuple):
    """(bands, planes, Y, X) pixels and their mask, and where they lie in the image."""

    pixels: Any
    mask: Any
    window: Window

    def cut(self, band: int, window: Window) -> tuple[Any, Any]:
        place = (band, *within(window, self.window))
        return self.pixels[place], None if self.mask is None else self.mask[place]


class _Prepared(NamedTuple):
    """What is kept of a band, on the region that is denoised, to turn its noise into a result."""

    pixels: Any
    missing: Any
    plain: Floats | None
    stable: Floats
    level: Floats | None


def _denoise_channel(plan: Plan, channel: int, source: _Source, core: Window, out: Any) -> None:
    wanted, count = range(core[0].start, core[0].stop), len(source.pixels)
    groups = [group for group in plan.groups[channel] if any(band in wanted for band in group.bands)]
    untouched = set(wanted)
    for group in groups:
        bands = [plan.bands[channel * count + band] for band in group.bands]
        targets = [out[band - wanted.start] if band in wanted else None for band in group.bands]
        if _denoise_group(plan.job, group, bands, source, core[1:], targets):
            untouched -= set(group.bands)
    for band in untouched:
        out[band - wanted.start] = source.cut(band, core[1:])[0]


def _denoise_group(
    job: Job, group: Group, bands: Sequence[BandPlan], source: _Source, core: Window, targets: Sequence[Any]
) -> bool:
    """Write the group's bands to `targets`. False, with nothing written, if the core has no valid pixel."""
    ops, noise, basis = choose(job.device).kernels("ops"), bands[0].noise, group.basis
    method = Replicated(job.method, noise.replication) if noise.replication else job.method
    regions = job.regions(core, method, bool(noise.levels))
    lags = np.array([band.noise.autocovariance for band in bands])
    sigma = np.array([band.stabiliser(job).sigma for band in bands])
    if basis is None:
        prepared, block, missing = _prepare(job, bands[0], *source.cut(group.bands[0], regions.read), regions)
        if prepared is None:
            return False
        states, valid = [prepared], None if missing is None else ~missing[None]
        noises = method.noise_in(_block(job, regions, block[None], valid, lags, sigma))
    else:
        states, waiting = [], []
        components = ops.zeros(len(basis.axes), *tiling.shape_of(regions.block))
        for index, band in zip(group.bands, bands, strict=True):
            prepared, block, _ = _prepare(job, band, *source.cut(index, regions.read), regions, always=True)
            states.append(prepared)
            waiting.append(block)
            if len(waiting) == _BANDS_AT_ONCE or len(states) == len(bands):
                basis.add_components(len(states) - len(waiting), waiting, components, ops)
                waiting.clear()
        if all(state.missing is not None and state.missing.all() for state in states):
            return False
        mixed = basis.autocovariances(lags), np.full(len(components), np.median(sigma))
        block = _block(job, regions, components, None, *mixed, principal=True)
        inner = components[(slice(None), *block.core)]
        noises = basis.noise_in_bands([state.stable for state in states], inner, method.noise_in(block), ops)
    for band, state, found, target in zip(bands, states, noises, targets, strict=True):
        if target is not None:
            _finish(job, band, state, found, regions, target)
    return True


def _block(
    job: Job, regions: Regions, pixels: Floats, valid: Any, lags: Any, sigma: Any, principal: bool = False
) -> Block:
    origin: Any = tuple(part.start for part in regions.block)
    shape: Any = job.layout.canonical_shape[-3:]
    core: Any = within(regions.denoised, regions.block)
    return Block(pixels, valid, origin, shape, core, lags, sigma, job.layout.stacked, job.device, principal)


def _prepare(job: Job, band: BandPlan, pixels: Any, mask: Any, regions: Regions, always: bool = False) -> Any:
    """Find and fill the holes and make the noise uniform: the band's state, its block and the block's holes.

    Unless `always`, these are None for a core that is all missing.
    """
    ops, stabiliser = choose(job.device).kernels("ops"), band.stabiliser(job)
    xp, put = ops.xp, choose(job.device).put
    pixels = put(pixels)
    missing = band.missing.find(pixels, None if mask is None else put(mask), xp)
    if missing is not None and not always and missing[within(regions.core, regions.read)].all():
        return None, None, None
    window = regions.read
    if missing is None and not job.hot_pixels:  # the margin for filling holes is not needed
        window = regions.levelled
        pixels = pixels[within(window, regions.read)]

    def stabilise(pixels: Any) -> tuple[Floats, Floats]:
        plain = stabiliser.plain(pixels, xp)
        stable = ops.apply_curve(plain, stabiliser.forward)
        if missing is not None:
            ops.fill_holes(stable, xp.ascontiguousarray(~missing), stabiliser.typical)
        return plain, stable

    def cut(array: Any, region: Window, of: Window = window) -> Any:
        return None if array is None else array[within(region, of)]

    plain, stable = stabilise(pixels)
    if job.hot_pixels and (repaired := repair_hot_pixels(pixels, stable, missing, xp)) is not None:
        pixels, (plain, stable) = repaired, stabilise(repaired)
    block, level = cut(stable, regions.block), None
    if band.noise.levels:
        even, level = even_out(
            cut(stable, regions.levelled), band.noise.levels, band.noise.autocovariance, xp
        )
        block, level = (
            cut(even, regions.block, regions.levelled),
            cut(level, regions.denoised, regions.levelled),
        )
    plain = None if stabiliser.shares is None else cut(plain, regions.denoised).copy()
    stable = cut(stable, regions.denoised)
    stable = stable.copy() if always else stable  # many bands must not each keep their halo alive
    state = _Prepared(cut(pixels, regions.denoised), cut(missing, regions.denoised), plain, stable, level)
    return state, xp.ascontiguousarray(block), cut(missing, regions.block)


def _finish(job: Job, band: BandPlan, state: _Prepared, noise: Floats, regions: Regions, out: Any) -> None:
    """Take the noise from the pixels, in their own units, keeping their flux."""
    ops, stabiliser = choose(job.device).kernels("ops"), band.stabiliser(job)
    xp, core = ops.xp, within(regions.core, regions.denoised)
    if state.level is not None:
        noise *= state.level
    removed, shares = stabiliser.removed(state.plain, state.stable, noise, ops)
    if state.level is not None:
        shares = state.level**2 * (1 if shares is None else shares)
    if state.missing is not None:
        shares = xp.where(state.missing, np.float32(0), np.float32(1) if shares is None else shares)
        removed[state.missing] = 0
    if band.ceiling is not None:  # a rim of overshoot would outline every saturated area
        removed[(state.pixels == band.ceiling) & (removed < 0)] = 0
    most = None if band.noise.looks is None else removed + _MOST_OF_POWER * (state.plain - removed)
    ops.return_flux(removed, None if shares is None else xp.ascontiguousarray(shares), job.flux_spacing)
    if most is not None:
        xp.minimum(removed, most, out=removed)
    result = out if isinstance(out, xp.ndarray) else xp.empty(out.shape, out.dtype)
    stabiliser.subtract(state.pixels[core], removed[core], result, xp)
    for value in band.missing.values:
        if (collides := equal_to(result, value)).any():
            result[collides] = xp.nextafter(
                result[collides], state.pixels[core][collides].astype(result.dtype)
            )
    if state.missing is not None:
        xp.copyto(result, state.pixels[core], where=state.missing[core])
    if result is not out:
        out[...] = CPU.put(result)
