"""Estimates each column's offset from the rows around it.

At each Haar scale across the columns, a run of strips shares one detail of the offsets, and each strip adds
its own scene and noise. The strips are averaged with weights that favour flat places, and the mean is shrunk
as a Wiener filter would. So offsets are found up to a period of about 100 px, if some rows are flat that far.
"""

from collections.abc import Sequence

import numpy as np

from sparsenb.kernels import Kernels
from sparsenb.kernels.cells import CELL
from sparsenb.kernels.formulas.lines import MARGIN, RUN, SCALES, SPACING, TINY
from sparsenb.patterns.lines.haar import box_sums, details_of, profile_of
from sparsenb.patterns.lines.scene import edges_and_roads_in, fringes_in
from sparsenb.patterns.lines.strips import Strips
from sparsenb.support.array_types import Floats

REACH = CELL * (RUN // 2 + 2)  # along the columns. Across them, the widths of all steps come to no more
_FINE_SCALES = 4
_TOO_LOUD = 8  # times the energy that offsets and noise would give
_SPARED = 4  # times their energy, since a sketch of edges and roads falls short of them
_MEDIAN_JITTER = 0.25  # the energy that offsets alone may give the edges' details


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
        for each in (profile_of(of_offsets, xp), of_offsets[0])
    )
    return ops.strip_offsets(profiles, steps, phase, details, strips.noise)


def _details_of_offsets(
    means: Floats, precision: Floats, left: int, spared: Sequence[float], ops: Kernels
) -> list[Floats]:
    """The part of what each run shares that is not the scene's."""
    xp, details = ops.xp, list(means)
    fringes = fringes_in(means[0], precision[0], left, spared, ops)
    profile = profile_of(details[: _FINE_SCALES + 1], xp) - fringes
    sketches = edges_and_roads_in(profile, 1 + 2 * xp.reciprocal(precision[0]), ops)
    for scale, detail in enumerate(details_of(fringes, _FINE_SCALES, xp)):
        details[scale] = details[scale] - detail
    edges, roads = (details_of(sketch, _FINE_SCALES, xp) for sketch in sketches)

    shrunk = []
    for scale, detail in enumerate(details):
        power, width = 2.0 ** -(scale + 1), min(2 ** (scale + 1), MARGIN)
        doubt = 2 ** (scale / 4) / precision[scale]  # at coarse scales, neighbouring strips err together
        energy = box_sums(detail * detail, width, xp) / width
        doubt += xp.maximum(energy - _TOO_LOUD * (power + doubt), 0)
        if scale < _FINE_SCALES:
            doubt += _SPARED * (roads[scale] ** 2 + xp.maximum(edges[scale] ** 2 - _MEDIAN_JITTER, 0))
        shrunk.append(detail * power / (power + doubt))
    return shrunk
