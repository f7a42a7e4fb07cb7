"""What the network is shown: ratios of brightness, which do not depend on the data's units."""

import numpy as np

from sparsenb.support.array_types import Array, ArrayModule, Floats, Mask

RUN = 4  # pixels along the stripes that are averaged first. The network has a value for each two runs
FEATURES = 8
_BLUR_STEPS, _NEAR_STEPS = (1, 2, 4, 8), 2
EVIDENCE_REACH = sum(_BLUR_STEPS)  # across the stripes
_BRIGHTEST = 1e20
_FAINT = 0.01  # a change in the logarithm below which the scene counts as flat


def run_means(light: Array, missing: Mask | None, unit: float, xp: ArrayModule) -> tuple[Floats, Floats]:
    """Of (Y, X): the mean of each run's valid pixels over `unit`, and whether each two runs have any."""
    rows, width = -(-len(light) // (2 * RUN)), light.shape[1]
    if missing is not None:
        light = xp.where(missing, 0, light)
    totals, counts = (xp.zeros((2 * rows, width), dtype) for dtype in (light.dtype, np.float32))
    for row in range(RUN):
        part = light[row::RUN]
        totals[: len(part)] += part
        counts[: len(part)] += 1 if missing is None else ~missing[row::RUN]
    means = (totals / unit).clip(-_BRIGHTEST, _BRIGHTEST).astype(np.float32) / xp.maximum(counts, 1)
    for own, other in (np.s_[::2, 1::2], np.s_[1::2, ::2]):
        xp.copyto(means[own], means[other], where=counts[own] == 0)
    return means, (counts[::2] + counts[1::2] > 0).astype(np.float32)


def evidence_of(runs: Floats, known: Floats, xp: ArrayModule) -> Floats:
    """(features, Y / 2, X) from the (Y, X) means of runs, in units of the dimmest light that matters.

    `known` is 1 or 0 for each two runs, and is the last feature. Where it is 0, so are the others.
    """
    light = xp.maximum(runs, 0) + 1
    logs = xp.log(light)
    level, along = 0.5 * (logs[::2] + logs[1::2]), logs[1::2] - logs[::2]
    paired = known * _moved(known, 1, xp)
    features = [
        8 * paired * (_moved(level, 1, xp) - level).clip(-1, 1),
        paired * _activity(_moved(along, 1, xp) - along, xp),
        4 * along.clip(-1, 1),
        _activity(along, xp),
        2 / xp.sqrt(light[::2] + light[1::2]),
    ]
    total, weight = level * known, known
    for done, step in enumerate(_BLUR_STEPS, 1):
        total, weight = (
            2 * each + _moved(each, step, xp) + _moved(each, -step, xp) for each in (total, weight)
        )
        if done % _NEAR_STEPS == 0:
            features.append(16 / done * (level - total / xp.maximum(weight, 1)).clip(-2, 2))
    stacked = xp.stack([*features, known])
    stacked *= known
    return stacked


def _activity(change: Floats, xp: ArrayModule) -> Floats:
    return 0.5 * xp.log(1 + abs(change) * np.float32(1 / _FAINT)) - 0.5


def _moved(values: Floats, step: int, xp: ArrayModule) -> Array:
    """Each value's neighbour `step` columns on, or 0 beyond the edge."""
    moved = xp.zeros_like(values)
    if step > 0:
        moved[:, :-step] = values[:, step:]
    else:
        moved[:, -step:] = values[:, :step]
    return moved
