"""What a run takes for the detector's pattern, for people to look at."""

from collections.abc import Sequence

import numpy as np

from sparsenb.engine.band_pixels import BandPixels, some_planes
from sparsenb.engine.corrections import corrections_of, widest_reach
from sparsenb.engine.held import HeldPixels, indices_in
from sparsenb.engine.job import Job
from sparsenb.engine.plan import BandPlan, Plan, ReadWindow
from sparsenb.engine.tile import window_to_read
from sparsenb.engine.tile_corrections import BAND_FAULTS, TileCorrections
from sparsenb.geometry import tiling
from sparsenb.geometry.tiling import Window, within
from sparsenb.kernels.cells import CELL
from sparsenb.kernels.devices import CPU
from sparsenb.methods.base import slabs
from sparsenb.patterns.correction import Correction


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
        if (faults := plan.faults.get(index // count)) and faults.may_change(index % count):
            removed.setdefault(BAND_FAULTS, []).append(index)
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
    held = HeldPixels.of(layout, read_window(window), window)
    result = np.zeros(tiling.shape_of(core), plan.job.result_dtype)
    target, wanted = HeldPixels.of(layout, result, core), set(corrected_bands(plan))
    corrections = TileCorrections(plan, held)
    for *index, band in indices_in(target.window[:-3]):
        if (number := index[-1] * layout.size_of("S") + band) in wanted:
            # Missing pixels may hold anything.
            with np.errstate(all="ignore"), plan.job.settings.gpu.made_current():
                channel, of_band = held.at(tuple(index)), corrections.of(tuple(index), band)
                _band_pattern(plan.job, plan.bands[number], channel, band, of_band, target.at((*index, band)))
    return result


def _band_pattern(
    job: Job,
    plan: BandPlan,
    channel: HeldPixels,
    band: int,
    corrections: Sequence[Correction],
    target: HeldPixels,
) -> None:
    out = target.pixels
    for planes in slabs(out.shape, job.device):
        part = some_planes(target.window, planes)
        cells = tiling.grow(part, (0, 0, 0), (1, CELL, CELL), job.layout.canonical_shape[-3:])
        read = job.read_around(cells, widest_reach(job, [plan]))
        pixels = BandPixels(job, plan, read, *channel.cut(band, read), corrections)
        slab = pixels.corrected(cells)
        taken = pixels.raw_in(part).astype(out.dtype) - slab.pixels[within(part, slab.window)]
        if (holes := pixels.holes_in(part)) is not None:
            taken[holes] = 0
        out[planes] = CPU.put(taken)
