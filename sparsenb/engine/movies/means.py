"""The mean of each stretch of frames: a much shorter movie, which is all that a tile needs of its run."""

import threading
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from sparsenb.engine.corrections import corrections_of
from sparsenb.engine.held import HeldPixels, indices_in
from sparsenb.engine.job import Job
from sparsenb.engine.plan import BandPlan, Plan, ReadWindow
from sparsenb.geometry import tiling
from sparsenb.geometry.axes import Layout
from sparsenb.geometry.runs import Runs
from sparsenb.geometry.tiling import Window
from sparsenb.kernels.devices import CPU, choose
from sparsenb.patterns.correction import Slab
from sparsenb.support.array_types import Array, ArrayModule, Mask


def has_still_part(band: BandPlan) -> bool:
    """Speckle's mean is not that of its logarithm, and enlarged images are denoised at their own size."""
    return band.noise.kind not in ("none", "speckle") and not band.noise.replication


def stretch_means(plan: Plan, read_window: ReadWindow, window: Window) -> np.ndarray:
    """A window that counts stretches along T, with its corrections made. It reads one stretch at a time.

    A mean is NaN where most of its frames are missing.
    """
    job, runs = plan.job, plan.job.runs
    assert runs is not None
    layout = Layout(job.shape, job.axes, along="T")
    means = np.empty(tiling.shape_of(window), job.result_dtype)
    target = HeldPixels.of(layout, means, window)
    *leading, stretches, rows, columns = target.window
    for number, stretch in enumerate(range(stretches.start, stretches.stop)):
        frames = runs.frames_of(range(stretch, stretch + 1))
        read, place = runs.during(frames, window), (slice(frames[0], frames[0] + 1), rows, columns)
        held = HeldPixels.of(layout, read_window(read), read)
        for index in indices_in(tuple(leading)):
            band = plan.band_at(*index[-2:])
            # Missing pixels may hold anything.
            with np.errstate(all="ignore"), job.settings.gpu.made_current():
                target.at(index).pixels[number] = _corrected_mean(plan.job, band, held.at(index), place)
    return means


def _corrected_mean(job: Job, band: BandPlan, held: HeldPixels, place: Window) -> np.ndarray:
    device = choose(job.device)
    ops, xp = device.kernels("ops"), device.arrays
    frames, mask = device.put(held.pixels), None if held.mask is None else device.put(held.mask)
    mean = mean_of(frames, band.missing.find(frames, mask, xp), xp).astype(job.result_dtype)[None]
    holes = holes_of(mean, xp)
    for correction in corrections_of(job, band):
        corrected = correction.corrected(Slab(mean, holes, place, ops))
        if corrected is not None:
            mean = corrected if holes is None else xp.where(holes, mean, corrected)
    return CPU.put(mean[0])


def holes_of(means: Array, xp: ArrayModule) -> Mask | None:
    holes = ~xp.isfinite(means)
    return holes if holes.any() else None


def mean_of(frames: Iterable[Array], missing: Mask | None, xp: ArrayModule) -> Array:
    """Adds in a fixed order, which `sum` does not."""
    for count, frame in enumerate(frames, 1):
        known = frame if missing is None else xp.where(missing[count - 1], 0, frame)
        if count == 1:
            total = known.astype(np.float64)
        else:
            total += known
    if missing is None:
        return total / count
    present = count - missing.sum(0)
    return xp.where(2 * present >= count, total / xp.maximum(present, 1), np.nan)


class RunMeans(NamedTuple):
    """The `stretch_means` of one run, on `window`."""

    runs: Runs
    means: np.ndarray
    window: Window

    @property
    def run(self) -> range:
        return range(self.runs.stretch_count)[self.window[self.runs.axis]]


def run_means(plan: Plan, read_means: ReadWindow, core: Window, window: Window) -> RunMeans | None:
    """For a core within one run, and the window that it reads. None unless a still part is denoised apart."""
    runs = plan.job.runs
    if runs is None or not needs_means(plan):
        return None
    window = runs.during(runs.run_at(core[runs.axis].start), window)
    return RunMeans(runs, read_means(window), window)


def needs_means(plan: Plan) -> bool:
    return any(plan.groups) and any(map(has_still_part, plan.bands))


class RecentMeans:
    """Keeps the last means that were asked for, since a run's next tiles ask for the same. Pickles empty."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: dict[object, _Shared] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return RecentMeans, ()

    def reader(self, plan: Plan, read_window: ReadWindow) -> ReadWindow:
        """For `denoise_tile`. Every call must be for the same plan and image."""

        def read_means(window: Window) -> np.ndarray:
            key = tuple((part.start, part.stop) for part in window)
            with self._lock:
                shared = self._kept.pop(key, None) or _Shared()
                self._kept = dict([*self._kept.items(), (key, shared)][-2:])  # a tile may lie in two runs
            with shared.lock:
                if shared.means is None:
                    shared.means = stretch_means(plan, read_window, window)
                return shared.means

        return read_means


class _Shared:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.means: np.ndarray | None = None
