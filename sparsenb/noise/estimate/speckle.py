"""Radar speckle, and other noise in proportion to the signal."""

import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from sparsenb.kernels.cells import CELL, cell_means, nearby
from sparsenb.labels.bands import BandLabel
from sparsenb.noise.channel import DECIBEL, SPECKLE_SCALES, ChannelNoise, log_gamma_moments
from sparsenb.noise.estimate.blocks import Blocks, blocks_of
from sparsenb.noise.estimate.measure import measure
from sparsenb.noise.estimate.networks import judge
from sparsenb.noise.estimate.sample import Sample
from sparsenb.noise.estimate.speckle_evidence import Cells, features_of, fit_floor, means_of, power_of
from sparsenb.noise.logarithm import log_power
from sparsenb.support.array_types import Mask
from sparsenb.support.quantiles import median, quantile

WEIGHTS = Path(__file__).with_name("speckle.npz")  # `python -m training.speckle` fits them
_SURE = 3.0  # the log odds from which pixels count as speckle
_LIKE_PHOTONS = 1.0  # the log odds that amplitude needs on top, since its skew is that of counts
_NAMED_RADAR, _NAMED_SCALE = 8.0, 4.0  # the log odds that a label adds
_FEWEST_LEVELS = 12  # from the median to the 90th percentile. Counts of up to 100 photons have fewer
_CELLS_FOR_FLOOR = 4000
_LOUDEST_DECIBELS = 200
# Of the calmer blocks. 50 looks spread by 7% as amplitude and by 0.6 dB, or less if they are correlated.
_LEAST_RELATIVE_SPREAD, _SPREAD_IN_DECIBELS = 0.04, (0.35, 9)
_OFTEN_CLIPPED = 0.04  # of a place's pixels
_ABOVE_FLOOR = 2  # times the floor: the power below which noise may be louder than modelled

_RADAR_WORDS = re.compile(
    r"\b([hv][hv]|(sigma|gamma|beta|[σγβ]) ?([0⁰]|n[ao]ught|zero)"
    r"|backscatter\w*|radar|sar|nrcs|grd|rtc|slc)\b"
)
_SCALE_WORDS = {
    "intensity": re.compile(r"\b(intensity|power)\b"),
    "amplitude": re.compile(r"\b(amplitude|magnitude)\b"),
    "db": re.compile(r"\b(db|decibels?)\b"),
}


def estimate_speckle(
    sample: Sample, blocks: Blocks, stated: str | None, label: BandLabel
) -> ChannelNoise | None:
    """None if it is not speckle. `stated` is the user's word: "speckle", with or without a scale."""
    scale = (stated or "").partition("-")[2] or _likeliest_scale(sample, blocks, label, bool(stated))
    return _measure_on(sample, scale) if scale else None


def _likeliest_scale(sample: Sample, blocks: Blocks, label: BandLabel, certain: bool) -> str | None:
    words = " ".join(re.split(r"[\W_]+", f"{label.name} {label.long_name} {label.units}".lower()))
    is_radar = certain or bool(_RADAR_WORDS.search(words))
    linear, decibels = _within_reach(blocks)
    if not is_radar:  # radar has many levels, and its decibels are not whole numbers
        values = sample.sorted_few
        upper = values[len(values) // 2 : -len(values) // 10]
        if np.count_nonzero(upper[1:] != upper[:-1]) < _FEWEST_LEVELS:
            return None
        decibels = decibels and bool((values[::37] % 1).any())
    if certain and not (linear or decibels):
        return "db" if blocks.offset + blocks.unit * blocks.mean[-1] < 0 else "intensity"
    odds = dict.fromkeys(SPECKLE_SCALES, -math.inf)
    if linear:
        odds["intensity"], odds["amplitude"] = _log_odds(sample, decibels=False)
    if decibels:
        odds["db"], _ = _log_odds(sample, decibels=True)
    for scale, pattern in _SCALE_WORDS.items():
        odds[scale] += is_radar * (_NAMED_RADAR + _NAMED_SCALE * bool(pattern.search(words)))
    scale = max(odds, key=lambda name: odds[name])
    return scale if certain or np.logaddexp.reduce(list(odds.values())) > _SURE else None


def _within_reach(blocks: Blocks) -> tuple[bool, bool]:
    """Whether speckle could spread so much as a linear value, and in dB. Most other images end here."""
    few = np.s_[:: len(blocks) // 200 + 1]
    mean = blocks.offset + blocks.unit * blocks.mean[few].astype(float)
    spread = blocks.unit * np.sqrt(blocks.details.variance[few], dtype=float)
    linear = mean[-1] > 0 and np.count_nonzero(spread < _LEAST_RELATIVE_SPREAD * abs(mean)) < 0.15 * len(mean)
    least, most = _SPREAD_IN_DECIBELS
    decibels = abs(blocks.offset) < _LOUDEST_DECIBELS and least < quantile(spread, 0.15) < most
    return bool(linear), bool(decibels)


def _log_odds(sample: Sample, decibels: bool) -> tuple[float, float]:
    """Of speckle as intensity and as amplitude, each against anything else."""
    if (features := features_of(sample, decibels)) is None:
        return -_NAMED_RADAR, -_NAMED_RADAR
    other, intensity, amplitude = judge("speckle", features[None], WEIGHTS)[0].tolist()
    return intensity - other, amplitude - other - _LIKE_PHOTONS


def _measure_on(sample: Sample, scale: str) -> ChannelNoise | None:
    # Power at or below zero has no logarithm or root, so it was clipped, or left as NaN or -inf.
    lost = ~(sample.pixels > -np.inf) & (scale != "intensity")
    power = np.where(lost, 0, power_of(sample.pixels, scale))
    floor, lowest = _floor_of(Sample(power, ~(sample.valid | lost), sample.corners)), sample.values.min()
    whole = _away_from(lost | (sample.valid & (sample.pixels == lowest)), sample) if floor else sample
    if (logs := blocks_of(logarithm(whole, scale, floor))) is None:
        return None
    # Darker ground than was seen may lie on a floor, and any floor varies across the swath.
    darkest = math.exp(logs.offset + logs.unit * float(logs.mean[0])) - floor
    safe = _from_power(max(darkest, _ABOVE_FLOOR * floor), scale)
    return replace(
        as_speckle(_noise_of(logs), scale),
        floor=floor,
        clipped=bool(floor and scale == "intensity" and lowest >= 0),
        measured=(safe, max(safe, float(sample.values.max()))),
        note="",  # no texture hides speckle
        plausible_sigma=None,
    )


def _noise_of(logs: Blocks) -> ChannelNoise:
    """The cautious estimate, raised within its doubt to what even the calmest blocks show.

    If a tenth of the ground is even, those hold nothing but speckle, and less of it than usual.
    """
    found = measure(logs, radar=True)
    (variance,), calmest = found.noise.variance, quantile(logs.details.variance, 0.05) * logs.unit**2
    raised = float(np.clip(calmest, variance, variance * math.exp(3 * found.error)))
    return replace(found.noise, variance=(raised,))


def _away_from(clipped: Mask, sample: Sample) -> Sample:
    """Without the places that clipping has made calmer than their looks would, if enough else is left."""
    _, height, width = clipped.shape
    shares = nearby(cell_means(clipped.astype(np.float32), np), 1, np.add, np) / 9
    missing = ~sample.valid | (shares > _OFTEN_CLIPPED).repeat(CELL, 1).repeat(CELL, 2)[:, :height, :width]
    return replace(sample, missing=missing) if np.count_nonzero(~missing) > len(sample.values) / 5 else sample


def _floor_of(power: Sample) -> float:
    if (cells := Cells.of(power, "intensity", _CELLS_FOR_FLOOR)) is None:
        return 0.0
    # Exact zeros are the darkest speckle, rounded down. At one look, that is their share of the mean.
    means, zeros = means_of(cells.power), means_of(cells.power == 0)
    return cells.unit * max(fit_floor(cells).power, float(median(means * zeros)))


def _from_power(power: float, scale: str) -> float:
    return {"intensity": power, "amplitude": power**0.5, "db": math.log(power) / DECIBEL}[scale]


def logarithm(sample: Sample, scale: str = "intensity", floor: float = 0.0) -> Sample:
    """Of the power. Where that has none, pixels are missing."""
    power = power_of(sample.pixels, scale)
    missing = ~sample.valid if floor else ~(sample.valid & (power > 0))
    return Sample(log_power(power, floor), missing if missing.any() else None, sample.corners)


def as_speckle(in_logs: ChannelNoise, scale: str) -> ChannelNoise:
    """The looks whose power's logarithm has this variance."""
    variance = in_logs.variance[0]
    looks = 0.5 + 1 / variance
    for _ in range(20):
        looks *= (log_gamma_moments(looks)[1] / variance) ** 0.6
    return replace(in_logs, signal=(), variance=(), measured=(), looks=max(looks, 0.1), scale=scale)
