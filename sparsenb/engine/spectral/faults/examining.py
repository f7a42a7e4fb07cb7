"""Finds the faults in one square of a cube, in the bands that are known to have some."""

from typing import NamedTuple

import numpy as np

from sparsenb.engine.spectral.faults import outliers
from sparsenb.engine.spectral.faults.model import AXES, BandFaults, Lines
from sparsenb.kernels import Kernels
from sparsenb.support.array_types import Array, ArrayModule, Floats, Mask

_MOST_PASSES = 7
_ENOUGH_OF_A_LINE = 40  # pixels, to tell whether most of it is far off


class Broken(NamedTuple):
    """The values that say nothing of the scene."""

    dead: dict[int, Mask]  # along each axis, as (bands, 1, X) and (bands, Y, 1)
    impulses: Mask

    @property
    def pixels(self) -> Mask:
        return self.impulses | self.dead[1] | self.dead[2]


class Findings(NamedTuple):
    """In standard values."""

    predicted: Floats
    misfit: Floats  # in sigmas, and without the lines' errors
    broken: Broken
    errors: dict[int, tuple[Floats, Floats]]  # shaped as the dead lines are. Each line adds a + b·scene


def examine(faults: BandFaults, values: Floats, missing: Mask, ops: Kernels) -> Findings:
    """Of standard values. Each pass predicts without the broken values that the last one found."""
    xp, sigmas = ops.xp, ops.xp.asarray(faults.sigmas)[:, None, None]
    stuck = {along: outliers.stuck_in(values, missing, along, xp) & faults.has_dead(along) for along in AXES}
    suspected = Broken(stuck, xp.zeros(values.shape, bool))
    for done in range(_MOST_PASSES):
        broken, known = suspected, suspected.pixels
        gaps = missing | known
        predicted = faults.predictor.predict(values, gaps, ops)
        misfit = values - predicted
        misfit /= sigmas
        misfit[missing] = 0
        line_sizes = {along: _line_sizes(faults.lines[along], misfit, missing, along, xp) for along in AXES}
        errors = {
            along: _take_errors(faults, misfit, predicted, ~gaps, along, xp)
            for along, lines in faults.lines.items()
            if lines.has_stripes.any()
        }
        sizes, dead = abs(misfit), {}
        for along, lines in faults.lines.items():
            around = outliers.LINES_AROUND[along]
            dead[along] = outliers.likely_faults(
                line_sizes[along], lines.dead, broken.dead[along], around, xp
            )
            dead[along] |= stuck[along]
        suspected = Broken(
            dead, outliers.likely_faults(sizes, faults.impulses, known, outliers.PIXELS_AROUND, xp)
        )
        changed = suspected.pixels != known
        if not (changed & (sizes > outliers.PLAIN) if done else changed).any():
            break
    dead = {
        along: stuck[along] | outliers.confirmed(line_sizes[along], broken.dead[along], xp) for along in AXES
    }
    impulses = outliers.confirmed(sizes, broken.impulses, xp) & ~(dead[1] | dead[2])
    return Findings(predicted, misfit, Broken(dead, impulses), errors)


def less_line_means(values: Floats, counted: Mask, along: int) -> tuple[Floats, Floats]:
    """Each line's mean, and the rest, which is 0 where it is not counted."""
    count = count_along(counted, along).astype(np.float32).clip(1, None)
    rest = values * counted
    level = rest.sum(along, keepdims=True) / count
    rest -= level
    rest *= counted
    return level, rest


def count_along(chosen: Mask, along: int) -> Array:
    return chosen.view(np.uint8).sum(along, np.uint8, keepdims=True)  # a square's side fits in a byte


def _line_sizes(lines: Lines, misfit: Floats, missing: Mask, along: int, xp: ArrayModule) -> Floats:
    """For each line, the size that half of its misfits reach, over what stripes explain."""
    if not lines.dead.any():
        return xp.zeros_like(misfit[:, :1] if along == 1 else misfit[..., :1])
    some = np.s_[..., :: max(misfit.shape[along] // _ENOUGH_OF_A_LINE, 1)]
    sizes = xp.ascontiguousarray(abs(misfit.swapaxes(along, 2)[some]))
    sizes.sort()
    counts = count_along(~missing.swapaxes(along, 2)[some], 2).astype(int)
    middle = xp.take_along_axis(sizes, sizes.shape[2] - 1 - counts // 2, 2).swapaxes(along, 2)
    spread = np.sqrt(1 + lines.offsets.variances + lines.gains.variances)[:, None, None]
    return middle / xp.asarray(spread) * (count_along(~missing, along) >= outliers.SHORTEST_LINE)


def _take_errors(
    faults: BandFaults, misfit: Floats, predicted: Floats, counted: Mask, along: int, xp: ArrayModule
) -> tuple[Floats, Floats]:
    """Subtract the lines' errors from `misfit`, and give each band's own part of them."""
    sigmas, contrasts = (xp.asarray(each)[:, None, None] for each in (faults.sigmas, faults.contrasts))
    offsets, gains, _ = faults.lines[along]
    offset = offsets.take(misfit, counted.astype(np.float32), along, xp)
    if not gains.variances.any():
        return offset * sigmas, xp.zeros_like(offset)
    level, scene = less_line_means(predicted / contrasts, counted, along)
    gain = gains.take(misfit, scene, along, xp)
    return (offset - gain * level) * sigmas, gain * sigmas / contrasts
