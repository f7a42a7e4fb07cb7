"""From a plan and a way to read pixels to any window of the result. Every interface ends up here."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from sparsenb.engine import sizing
from sparsenb.engine.channel import denoise_channel, method_for
from sparsenb.engine.corrections import widest_reach
from sparsenb.engine.held import HeldPixels, indices_in
from sparsenb.engine.movies.means import RunMeans, run_means, stretch_means
from sparsenb.engine.movies.spans import Spans
from sparsenb.engine.movies.still import Stills
from sparsenb.engine.plan import Plan, ReadWindow
from sparsenb.engine.spectral.faults.model import FAULT_REACH
from sparsenb.engine.tile_corrections import TileCorrections
from sparsenb.geometry import tiling
from sparsenb.geometry.tiling import Window, within
from sparsenb.kernels.devices import home_of
from sparsenb.support.array_types import Array


def window_to_read(plan: Plan, core: Window) -> Window:
    """The pixels that `denoise_tile` and `pattern_tile` hold at once."""
    job = plan.job
    down, across = (side + FAULT_REACH * bool(plan.faults) for side in widest_reach(job, plan.bands))
    return job.window(core, (down, across))


def denoise_tile(
    plan: Plan,
    read_window: ReadWindow,
    core: Window,
    *,
    threads: int = 1,
    read_means: ReadWindow | None = None,
) -> Array:
    """The result on `core`, with the same bits however the image is cut into cores.

    It reads `window_to_read`. In a movie it also reads the rest of each run, a few frames at a time, unless
    `read_means` stands in for `stretch_means`.
    Missing pixels keep their values, and a masked array gives a masked array.
    """
    job, window = plan.job, window_to_read(plan, core)
    pixels = read_window(window)
    held = HeldPixels.of(job.layout, pixels, window)
    result = home_of(held.pixels).arrays.empty(tiling.shape_of(core), job.result_dtype)
    target = HeldPixels.of(job.layout, result, core)
    corrections = TileCorrections(plan, held)
    all_at_once = any(method_for(job, band.noise) is not job.method for band in plan.bands)
    for part in job.runs.split(core) if job.runs else [core]:
        means = run_means(plan, read_means or partial(stretch_means, plan, read_window), part, window)
        denoise_piece = partial(_denoise_piece, plan, held, corrections, means, target)
        shape = sizing.piece_shape(job, tiling.shape_of(part), threads, all_at_once=all_at_once)
        pieces = [
            piece for field in job.fields.split(part) for piece in tiling.split(field, shape, job.alignment)
        ]
        if threads == 1 or len(pieces) == 1:
            for piece in pieces:
                denoise_piece(piece)
        else:
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(denoise_piece, pieces))
    if not isinstance(pixels, np.ma.MaskedArray):
        return result
    hidden = np.ma.getmaskarray(pixels)[within(core, window)].copy()
    return np.ma.MaskedArray(result, hidden, fill_value=pixels.fill_value)


def _denoise_piece(
    plan: Plan,
    held: HeldPixels,
    corrections: TileCorrections,
    means: RunMeans | None,
    target: HeldPixels,
    piece: Window,
) -> None:
    job = plan.job
    # Each channel or position of a movie has a still part of its own.
    sides = [
        size if letter in "TZSYX" or not means else 1
        for letter, size in zip(job.axes, job.shape, strict=True)
    ]
    for scene in tiling.split(piece, sides, job.alignment):
        stills = means and Stills(job, Spans(plan, means, scene, denoise_tile))
        core = job.layout.to_canonical(scene, slice(0, 1))
        for index in indices_in(core[:-4]):
            out = target.at(index)
            place = job.layout.from_canonical((*index, 0, 0, 0, 0))
            with np.errstate(all="ignore"):  # missing pixels may hold anything
                denoise_channel(
                    plan,
                    index[-1],
                    held.at(index),
                    core[-4:],
                    out.pixels[within(core[-4:], out.window)],
                    partial(corrections.of, index),
                    partial(stills.of, place) if stills else None,
                )
