"""The noise of a cube's bands. So many bands explain all of one another but their noise, even at edges."""

from collections.abc import Sequence

import numpy as np

from sparsenb.kernels.cells import cell_means
from sparsenb.noise.channel import WHITE
from sparsenb.noise.estimate import curve
from sparsenb.noise.estimate.blocks import blocks_of
from sparsenb.noise.estimate.measure import Estimate, noise_along
from sparsenb.noise.estimate.sample import Sample

_EXPLAINED = 0.15  # the most of a band's variance that a cube leaves, as unrelated channels do not
_SMOOTHEST = 0.6  # a residue whose neighbours correlate by more is something that only this band shows
_NEGLIGIBLE = 0.1
_ERROR = 0.1  # relative: the scene leaks in unevenly, so a curve must be plain to be believed


def is_cube(residues: Sequence[Sample | None]) -> bool:
    """Judged on the means of cells, so that loud noise does not count as unexplained."""
    shares = []
    for each in residues:
        if each is not None and each.residue is not None:
            centred = each.pixels - each.quantile(0.5)
            left, whole = (
                cell_means(np.where(each.valid, values, 0), np) for values in (each.residue, centred)
            )
            shares.append(left.var() / whole.var())
    return bool(shares) and bool(np.median(shares) < _EXPLAINED)


def as_all_noise(residue: Sample | None) -> Estimate | None:
    """None if this residue cannot be taken so."""
    if residue is None or (blocks := blocks_of(residue)) is None:
        return None
    pixels = blocks.deviations.reshape(8, 8, -1)
    variance = 64 / 63 * np.square(pixels).mean((0, 1))
    # Measured within blocks, so that a stripe or a slow drift does not count.
    down, across = (
        1 - np.square(np.diff(pixels, axis=axis)).mean() / (2 * variance.mean()) for axis in (0, 1)
    )
    if not max(down, across) < _SMOOTHEST:
        return None
    rows, columns = (
        float(lag) ** (np.arange(4) ** 1.5) if lag > _NEGLIGIBLE else [1, 0, 0, 0] for lag in (down, across)
    )
    correlation = (
        WHITE if max(down, across) <= _NEGLIGIBLE else tuple(map(tuple, np.outer(rows, columns).round(4)))
    )
    means = blocks.bin_means(variance)
    chance = np.sqrt(2 / 63 * blocks.overlap / np.diff(blocks.bins))
    points = curve.Points(
        blocks.bin_means(blocks.mean), means, np.hypot(_ERROR, chance), np.inf * means, means
    )
    return Estimate(noise_along(curve.fit_curve(points), blocks, correlation), 0.0, False)
