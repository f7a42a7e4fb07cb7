"""Denoised planes, computed with those neighbours that cost little more, and kept."""

import math
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from sparsenb.engine.plan import Plan
from sparsenb.files.preview import Comparison, Preview, Values
from sparsenb.geometry import tiling
from sparsenb.geometry.tiling import Window
from sparsenb.viewer.recent import Recent

_PIXELS_AT_ONCE = 2**23
_FRAMES_AT_ONCE = 16
_KEPT_BYTES = 2**28


class Frames:
    """`settings` tells one plan from another."""

    def __init__(self, preview: Preview) -> None:
        self._preview, self._recent = preview, Recent(_KEPT_BYTES)

    def compare(self, settings: Hashable, plan: Plan, core: Window) -> Comparison:
        return Comparison(*self._planes(settings, core, lambda window: self._preview.compare(plan, window)))

    def pattern(self, settings: Hashable, plan: Plan, core: Window) -> Values:
        return self._planes(
            (settings, "pattern"), core, lambda window: [self._preview.pattern(plan, window)]
        )[0]

    def _planes(
        self, kind: Hashable, core: Window, compute: Callable[[Window], Sequence[np.ndarray]]
    ) -> list[np.ndarray]:
        window = self._recent.covering(kind, core) or self._batch(core)
        place = tiling.within(core, window)
        return [self._preview.plane_of(array[place]) for array in self._recent.get(kind, window, compute)]

    def _batch(self, core: Window) -> Window:
        """Bands are denoised together, and so are a movie's frames."""
        job, batch = self._preview.job, list(core)
        for letter, most in (("S", job.layout.size_of("S")), ("T", _FRAMES_AT_ONCE)):
            if letter in job.axes:
                axis = job.axes.index(letter)
                count = min(max(_PIXELS_AT_ONCE // math.prod(tiling.shape_of(tuple(batch))), 1), most)
                start = core[axis].start // count * count
                batch[axis] = slice(start, min(start + count, job.shape[axis]))
        return tuple(batch)
