"""What a run takes for the detector's pattern, for people to look at."""

import numpy as np

from sparsenb.engine.band_pixels import BandPixels, some_planes
from sparsenb.engine.corrections import corrections_of, widest_reach
from sparsenb.engine.plan import Plan, ReadWindow
from sparsenb.engine.tile import window_to_read
from sparsenb.geometry import tiling
from sparsenb.geometry.tiling import Window, within
from sparsenb.kernels.cells import CELL
from sparsenb.kernels.devices import CPU
from sparsenb.methods.base import slabs
from sparsenb.support.array_types import Array, Mask


def removed_patterns(plan: Plan) -> dict[str, list[int]]:
    """What is taken out before denoising, in words, each with its bands, counted over C and then S."""
    count = plan.job.layout.canonical_shape[-4]
    worked_on = {
        channel * count + band
        for channel, groups in enumerate(plan.groups)
        for group in groups
        for band in group.bands
    }
    removed: dict[str, list[int]] = {}
    for index in sorted(worked_on):
        for correction in corrections_of(plan.job, plan.bands[index]):
            removed.setdefault(correction.name, []).append(index)
    return removed


def corrected_bands(plan: Plan) -> list[int]:
    """The bands from which any pattern is taken."""
    return sorted({band for bands in removed_patterns(plan).values() for band in bands})


def pattern_tile(plan: Plan, read_window: ReadWindow, core: Window) -> np.ndarray:
    """What is taken from the pixels of `core` before they are denoised, in their units; 0 where missing.

    The arguments are those of `denoise_tile`.
    """
    layout, window = plan.job.layout, window_to_read(plan, core)
    pixels = read_window(window)
    masked = isinstance(pixels, np.ma.MaskedArray)
    values = layout.view(pixels.data if masked else pixels)
    mask = layout.view(np.ma.getmaskarray(pixels)) if masked else None
    result = np.zeros(tiling.shape_of(core), plan.job.result_dtype)
    outer, inner = (layout.to_canonical(part, slice(0, 1)) for part in (window, core))
    leading, wanted = within(inner[:-3], outer[:-3]), set(corrected_bands(plan))
    for index in np.ndindex(tiling.shape_of(leading)):
        band = (inner[-5].start + index[-2]) * layout.canonical_shape[-4] + inner[-4].start + index[-1]
        if band in wanted:
            at = tuple(part.start + step for part, step in zip(leading, index, strict=True))
            held = values[at], None if mask is None else mask[at]
            with np.errstate(all="ignore"):  # missing pixels may hold anything
                _band_pattern(plan, band, *held, outer[-3:], inner[-3:], layout.view(result)[index])
    return result


def _band_pattern(
    plan: Plan, band: int, values: Array, mask: Mask | None, window: Window, core: Window, out: np.ndarray
) -> None:
    job, band_plan = plan.job, plan.bands[band]
    for planes in slabs(out.shape, job.device):
        part = some_planes(core, planes)
        cells = tiling.grow(part, (0, 0, 0), (1, CELL, CELL), job.layout.canonical_shape[-3:])
        read = job.read_around(cells, widest_reach(job, [band_plan]))
        place = within(read, window)
        pixels = BandPixels(job, band_plan, read, values[place], None if mask is None else mask[place])
        slab = pixels.corrected(cells)
        taken = pixels.raw_in(part).astype(out.dtype) - slab.pixels[within(part, slab.window)]
        if (holes := pixels.holes_in(part)) is not None:
            taken[holes] = 0
        out[planes] = CPU.put(taken)
