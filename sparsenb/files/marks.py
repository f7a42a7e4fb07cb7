"""Which pixels a run leaves as they are, and why."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from sparsenb.engine.job import Job
from sparsenb.engine.missing import FILL_REACH, MissingRule
from sparsenb.engine.plan import Plan
from sparsenb.geometry import tiling
from sparsenb.geometry.tiling import Window
from sparsenb.kernels.cells import CELL

Marks = NDArray[np.uint8]


class Mark(IntEnum):
    """A pixel with none of these has a mark of 0."""

    FILL = 1
    SATURATED = 2
    MISSING = 3


MEANINGS = {
    Mark.MISSING: "missing or masked",
    Mark.SATURATED: "saturated (an area of one high value)",
    Mark.FILL: "taken for fill (an area of one low value)",
}


def window_to_mark(job: Job, core: Window) -> Window:
    """Fill is recognised by its surroundings."""
    halo, steps = (job.layout.from_canonical((n, n), rest) for n, rest in ((FILL_REACH, 0), (CELL, 1)))
    return tiling.grow(core, halo, steps, job.shape)


def marks_in(plan: Plan, pixels: np.ndarray, window: Window) -> Marks:
    """A `Mark` for each of the pixels of a window, which may be masked."""
    layout, marks = plan.job.layout, np.zeros(pixels.shape, np.uint8)
    values, hidden = layout.view(np.ma.getdata(pixels)), layout.view(np.ma.getmaskarray(pixels))
    channels, bands = layout.to_canonical(window, slice(0, 1))[-5:-3]
    for at in np.ndindex(values.shape[:-3]):
        index = (channels.start + at[-2]) * layout.canonical_shape[-4] + bands.start + at[-1]
        band, own, nodata = plan.bands[index], layout.view(marks)[at], plan.job.nodata(index)
        if index not in plan.copied_bands and (flat := band.missing.find(values[at], None, np)) is not None:
            own[flat] = np.where(values[at][flat] > band.typical, Mark.SATURATED, Mark.FILL)
        declared = MissingRule(() if nodata is None else (nodata,))
        if (missing := declared.find(values[at], hidden[at], np)) is not None:
            own[missing] = Mark.MISSING
    return marks
