"""What the removal of column offsets works out for one column of a strip of 8 rows, shared by every device.

The unit is the offsets' standard deviation. A value whose noise has infinite variance is unknown, and is 0.
"""

import numpy as np

from sparsenb.kernels.cells import CELL
from sparsenb.kernels.formulas.shrinkage import HALF, INFINITY, ONE, ZERO, Number
from sparsenb.kernels.jit import formula
from sparsenb.support.array_types import Floats

RUN, SPACING = 24, 4  # strips: in a run, and from one run to the next
SCALES, FINE_SCALES = 6, 4
STRAYING_WIDTHS = 8, 8, 8, 8, 16, 32  # at each, the columns over which a strip is compared with its run
ENERGY_WIDTHS = 2, 4, 8, 16, 32, 32  # and those over which a run's detail may be too loud
MARGIN = 2 ** (SCALES - 1)  # how far the means spread beyond a plane's edge
GRAIN_WIDTH = 16  # columns over which a place's noise is measured
CHECK_WIDTH = 32  # and over which it is checked for its run's offsets
TINY = np.float32(1e-12)
MEAN, COUNT, STILL, ENERGY, SAMPLES = range(5)  # what `tally` returns

_FARTHEST = np.float32(1e8)  # so that float32 holds the fourth power
_CHANCE = np.float32(1.5)  # times the noise, which a few columns of a flat strip may stray by
_DOUBTS = tuple(np.float32(2 ** (scale / 4)) for scale in range(SCALES))  # neighbouring strips err together
_TOO_LOUD = np.float32(8)  # times the energy that offsets and noise would give
_SPARED = np.float32(4)  # times their energy, since a sketch of edges and roads falls short of them
_MEDIAN_JITTER = np.float32(0.25)  # the energy that offsets alone may give the edges' details
_SURELY_OTHER = np.float32(4.5**2 / CHECK_WIDTH)  # standard errors, squared, of a mean over that width
_MOST_SHARE = np.float32(4)
_QUARTER, _THREE_QUARTERS = np.float32(0.25), np.float32(0.75)


@formula
def held(pixel: Number) -> Number:
    """Within the range that the sums can hold. NaN stays."""
    return _FARTHEST if pixel > _FARTHEST else -_FARTHEST if pixel < -_FARTHEST else pixel


@formula
def known(value: Number) -> tuple:
    """What a value adds to a sum and to a count."""
    return (value, ONE) if value == value else (ZERO, ZERO)


@formula
def tally_pair(strip: Floats, y: int, x: int) -> tuple:
    """Steps along Y, and the steps of those along X, hold no offset of any row or column."""
    upper, lower = held(strip[y, x + 1]), held(strip[y + 1, x + 1])
    grain, is_sample = known((lower - upper) - (held(strip[y + 1, x]) - held(strip[y, x])))
    (first, has_first), (second, has_second) = known(upper), known(lower)
    return first + second, has_first + has_second, ONE if upper == lower else ZERO, grain * grain, is_sample


@formula
def tally(strip: Floats, x: int) -> tuple:
    """Of one column of 8 rows that start a column early. Unknown pixels are NaN."""
    total, count, still, energy, samples = ZERO, ZERO, ONE, ZERO, ZERO
    for pair in range(CELL // 2):
        its_total, its_count, is_still, its_energy, is_sample = tally_pair(strip, 2 * pair, x)
        total, count, still = total + its_total, count + its_count, still * is_still
        energy, samples = energy + its_energy, samples + is_sample
    return total / max(count, ONE), count, still, energy, samples


@formula
def noise_of_mean(energy: Number, samples: Number, count: Number) -> Number:
    """One more sample, as loud as the offsets, keeps a place with few from counting as free of noise."""
    return (energy * _QUARTER + ONE) / (samples + ONE) / count


@formula
def unless_stuck(means: Floats, still: Floats, x: int, noise: Number) -> tuple:
    """Neighbours that are clipped to one value show no offset, and must not be given one.

    The lines start a column early.
    """
    mean = means[x + 1]
    as_left, as_right = (still[x] > ZERO) & (means[x] == mean), (still[x + 2] > ZERO) & (means[x + 2] == mean)
    return (ZERO, INFINITY) if (still[x + 1] > ZERO) & (as_left | as_right) else (mean, noise)


@formula
def haar_mean(left: Number, left_noise: Number, right: Number, right_noise: Number) -> tuple:
    """With its noise. Beside a hole, one side stands for both."""
    noise = (left_noise + right_noise) * _QUARTER
    return (
        ((left + right) * HALF, noise) if noise < INFINITY else (left + right, min(left_noise, right_noise))
    )


@formula
def haar_detail(left: Number, left_noise: Number, right: Number, right_noise: Number) -> tuple:
    """With its noise."""
    noise = (left_noise + right_noise) * _QUARTER
    return (right - left) * HALF if noise < INFINITY else ZERO, noise


@formula
def scene_in(strayed: Number, noise: Number) -> Number:
    """The variance of a strip's own scene, from the mean square by which it strays from its run."""
    return max(strayed - _CHANCE * noise, ZERO)


@formula
def members_of(run: int, phase: int, strips: int) -> tuple:
    """The first strip of a run, and the one after its last. The first run is centred `phase` strips early."""
    centre = run * SPACING - phase
    return max(centre - RUN // 2, 0), min(centre + RUN // 2, strips)


@formula
def sketched(edge: Number, road: Number) -> Number:
    """The variance of the scene's detail, from those of a sketch of its edges and roads."""
    return _SPARED * (road * road + max(edge * edge - _MEDIAN_JITTER, ZERO))


@formula
def shrunk(detail: Number, precision: Number, energy: Number, scene: Number, scale: int) -> Number:
    """The offsets' part of a run's detail, as a Wiener filter finds it. `energy` is the mean one nearby."""
    power, doubt = HALF / np.float32(1 << scale), _DOUBTS[scale] / precision
    doubt += max(energy - _TOO_LOUD * (power + doubt), ZERO) + scene
    return detail * power / (power + doubt)


@formula
def finer(left: Number, left_detail: Number, right: Number, right_detail: Number) -> Number:
    """One step back from Haar means and details."""
    return ((left + left_detail) + (right - right_detail)) * HALF


@formula
def between_runs(strip: int, phase: int) -> tuple:
    """The run before a strip, and the share in it of the one after."""
    place = (strip + phase) % SPACING
    share = ZERO if place == 0 else _QUARTER if place == 1 else _THREE_QUARTERS if place == 2 else ONE
    return (strip + phase) // SPACING, share


@formula
def blended(runs: Floats, x: int, share: Number, noise: Number) -> Number:
    """Of the first two `runs`, or 0 where a strip is unknown."""
    value = runs[0, x] * (ONE - share) + runs[1, x] * share
    return value if noise < INFINITY else ZERO


@formula
def products(detail: Number, expected: Number) -> tuple:
    """What `share_shown` needs the sums of."""
    left_over = detail - expected
    return expected * expected, expected * left_over, left_over * left_over


@formula
def share_shown(power: Number, agreement: Number, energy: Number) -> Number:
    """1, unless a place plainly has less of its run's offsets, or more, as in a mosaic."""
    explained = agreement * agreement / (power + TINY)
    by_chance = _SURELY_OTHER * max(energy - explained, ZERO)
    sureness = max(ONE - by_chance / (explained + TINY), ZERO)
    return min(max(ONE + sureness * agreement / (power + TINY), ZERO), _MOST_SHARE)
