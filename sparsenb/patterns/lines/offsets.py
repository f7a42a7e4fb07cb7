"""Estimates each column's offset from the rows around it.

At each Haar scale across the columns, a run of strips shares one detail of the offsets, and each strip adds
its own scene and noise. The strips are averaged with weights that favour flat places, and the mean is shrunk
as a Wiener filter would. So offsets are found up to a period of about 100 px, if some rows are flat that far.
"""

from collections.abc import Sequence

import numpy as np

from sparsenb.kernels import Kernels
from sparsenb.kernels.cells import CELL
from sparsenb.kernels.formulas.lines import FINE_SCALES, MARGIN, RUN, SCALES, SPACING, TINY
from sparsenb.patterns.lines.scene import edges_and_roads_in, fringes_in
from sparsenb.patterns.lines.strips import Strips
from sparsenb.support.array_types import Floats

REACH = CELL * (RUN // 2 + 2)  # along the columns. Across them, the widths of all steps come to no more


def column_offsets(strips: Strips, top: int, left: int, spared: Sequence[float], ops: Kernels) -> Floats:
    """One for each strip and column, with none at the `spared` frequencies.

    `top` and `left` are the global Y and X of the first pixel.
    """
    xp, (planes, count, width) = ops.xp, strips.values.shape
    details = ops.haar_details(*(each.reshape(-1, width) for each in strips))

    # Runs are centred on the image's own grid, and each strip lies between two of them.
    phase = top // CELL % SPACING
    runs = (phase + count - 1) // SPACING + 2
    shape = SCALES, planes, runs, MARGIN + width + MARGIN
    means, precision = xp.zeros(shape, np.float32), xp.full(shape, TINY, np.float32)
    ops.run_means(details, phase, means, precision)

    means, precision = (each.reshape(SCALES, planes * runs, -1) for each in (means, precision))
    of_offsets = _details_of_offsets(means, precision, left - MARGIN, spared, ops)
    profiles, steps = (
        xp.ascontiguousarray(each[:, MARGIN:-MARGIN]).reshape(planes, runs, width)
        for each in (ops.haar_profile(of_offsets), of_offsets[0])
    )
    return ops.strip_offsets(profiles, steps, phase, details, strips.noise)


def _details_of_offsets(
    means: Floats, precision: Floats, left: int, spared: Sequence[float], ops: Kernels
) -> Floats:
    """The part of what each run shares that is not the scene's."""
    fringes = ops.xp.ascontiguousarray(fringes_in(means[0], precision[0], left, spared, ops))
    profile = ops.haar_profile(means[: FINE_SCALES + 1]) - fringes
    edges, roads = edges_and_roads_in(profile, 1 + 2 / precision[0], ops)
    return ops.shrink_details(means, precision, fringes, ops.xp.ascontiguousarray(edges), roads)
