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
from sparsenb.kernels.devices import choose, home_of
from sparsenb.support.array_types import Array, on_gpu


def window_to_read(plan: Plan, core: Window) -> Window:
    """The pixels that `denoise_tile` and `pattern_tile` hold at once."""
    job = plan.job
    down, across = (side + FAULT_REACH * bool(plan.faults) for side in widest_reach(job, plan.bands))
    return job.window(core, (down, across), [band.noise for band in plan.bands])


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
    read_means = read_means or partial(stretch_means, plan, read_window)
    with job.settings.gpu.made_current():
        pixels = read_window(window)
        result = home_of(pixels).arrays.empty(tiling.shape_of(core), job.result_dtype)
        tile = _Tile(plan, HeldPixels.of(job.layout, pixels, window), HeldPixels.of(job.layout, result, core))
        for part in job.runs.split(core) if job.runs else [core]:
            tile.denoise(part, run_means(plan, read_means, part, window), threads)
    if not isinstance(pixels, np.ma.MaskedArray):
        return result
    hidden = np.ma.getmaskarray(pixels)[within(core, window)].copy()
    return np.ma.MaskedArray(result, hidden, fill_value=pixels.fill_value)


class _Tile:
    """Fills the `target` from the `held` pixels. Both are on the host, or both on a GPU."""

    def __init__(self, plan: Plan, held: HeldPixels, target: HeldPixels) -> None:
        self._plan, self._held, self._target = plan, held, target
        self._corrections = TileCorrections(plan, held)

    def denoise(self, part: Window, means: RunMeans | None, threads: int) -> None:
        """A part of the core that lies in one run."""
        job, denoise_piece = self._plan.job, self._denoise_piece
        if job.device == "cpu":
            pieces = self._pieces(part, threads)
        elif on_gpu(self._held.pixels):  # they stay in order on the caller's stream
            pieces, threads = self._pieces(part), 1
        else:
            pieces, denoise_piece = self._pieces(part), self._denoise_piece_on_a_gpu
        if threads == 1 or len(pieces) == 1:
            for piece in pieces:
                denoise_piece(means, piece)
        else:
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(partial(denoise_piece, means), pieces))

    def _pieces(self, part: Window, threads: int = 1) -> list[Window]:
        job = self._plan.job
        all_at_once = any(method_for(job, band.noise) is not job.method for band in self._plan.bands)
        return sizing.pieces(job, part, threads, all_at_once=all_at_once)

    def _denoise_piece_on_a_gpu(self, means: RunMeans | None, piece: Window) -> None:
        """The piece becomes a tile of its own there, so its pixels are copied once each way."""
        plan, job, gpu = self._plan, self._plan.job, choose(self._plan.job.device)
        window = job.layout.to_canonical(window_to_read(plan, piece), slice(0, 1))
        core = job.layout.to_canonical(piece, slice(0, 1))
        read, out = within(window, self._held.window), self._target.pixels[within(core, self._target.window)]
        with job.settings.gpu.made_current(), gpu.kernels("streams").own_stream():
            mask = None if self._held.mask is None else gpu.put(self._held.mask[read])
            held = HeldPixels(gpu.put(self._held.pixels[read]), mask, window)
            with gpu.kernels("copies").bound_for(out) as result:
                _Tile(plan, held, HeldPixels(result, None, core))._denoise_piece(means, piece)

    def _denoise_piece(self, means: RunMeans | None, piece: Window) -> None:
        plan, job = self._plan, self._plan.job
        # Each channel or position of a movie has a still part of its own.
        sides = [
            size if letter in "TZSYX" or not means else 1
            for letter, size in zip(job.axes, job.shape, strict=True)
        ]
        for scene in tiling.split(piece, sides, job.alignment):
            stills = means and Stills(job, Spans(plan, means, scene, denoise_tile))
            core = job.layout.to_canonical(scene, slice(0, 1))
            for index in indices_in(core[:-4]):
                out = self._target.at(index)
                place = job.layout.from_canonical((*index, 0, 0, 0, 0))
                with np.errstate(all="ignore"):  # missing pixels may hold anything
                    denoise_channel(
                        plan,
                        index[-1],
                        self._held.at(index),
                        core[-4:],
                        out.pixels[within(core[-4:], out.window)],
                        partial(self._corrections.of, index),
                        partial(stills.of, place) if stills else None,
                    )
