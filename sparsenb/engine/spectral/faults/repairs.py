"""What is done to one band's pixels, in a form that is small enough to keep for a whole tile."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sparsenb.engine.spectral.faults.examining import examine
from sparsenb.engine.spectral.faults.model import BandFaults, squares_of
from sparsenb.kernels import Kernels
from sparsenb.kernels.cpu import ops as cpu_ops
from sparsenb.noise.estimate.sample import Sample
from sparsenb.patterns.correction import corrected_dtype
from sparsenb.support.array_types import Array, Mask

_MOST_GAIN = 0.5


class Repair(NamedTuple):
    """Of one band in one square."""

    lines: list[tuple[Array, Array]]  # for columns or rows, which hold offset + factor·value
    places: tuple[Array, ...]
    values: Array  # that the pixels at those places get

    def apply(self, pixels: Array) -> None:
        """In place, to (Y, X) floats."""
        for offset, factor in self.lines:
            pixels[...] = (pixels - offset) / factor
        pixels[self.places] = self.values


def repairs_in(faults: BandFaults, bands: Sequence[Array], missing: Mask, ops: Kernels) -> dict[int, Repair]:
    """For a square of each of the `faults.bands`; by `S` index, and only for those that change."""
    xp, predictor = ops.xp, faults.predictor
    findings = examine(faults, predictor.standard(bands, missing, xp), missing, ops)
    replaced, repairs = findings.broken.pixels & ~missing, {}
    for at, has_replaced in enumerate(replaced.any((1, 2)).tolist()):
        mean, unit, lines = predictor.mean[at], predictor.unit[at], []
        for along, (offset, gain) in findings.errors.items():
            if faults.lines[along].has_stripes[at]:
                more = gain[at].astype(float).clip(-_MOST_GAIN, _MOST_GAIN)
                lines.append((unit * offset[at].astype(float) - mean * more, 1 + more))
        if lines or has_replaced:
            places = xp.nonzero(replaced[at])
            repairs[faults.bands[at]] = Repair(
                lines, places, mean + unit * findings.predicted[at][places].astype(float)
            )
    return repairs


def repaired_samples(faults: BandFaults, samples: Sequence[Sample]) -> list[Sample]:
    """Of one channel's bands. Values that are replaced get noise, so that the noise is measured as it is."""
    compared = [samples[band] for band in faults.bands]
    repaired = {
        band: sample.pixels.astype(corrected_dtype(sample.pixels.dtype))
        for band, sample in zip(faults.bands, compared, strict=True)
    }
    sigmas = dict(zip(faults.bands, faults.sigmas * faults.predictor.unit, strict=True))
    draws, changed = np.random.default_rng(0), set()
    for window in range(len(compared[0].pixels)):
        for rows, columns in squares_of(compared[0].pixels.shape[1:]):
            place = window, rows, columns
            missing = np.array([~sample.valid[place] for sample in compared])
            for band, repair in repairs_in(
                faults, [each.pixels[place] for each in compared], missing, cpu_ops
            ).items():
                noise = sigmas[band] * draws.standard_normal(len(repair.values))
                repair._replace(values=repair.values + noise).apply(repaired[band][place])
                changed.add(band)
    return [
        replace(each, pixels=repaired[band]) if band in changed else each for band, each in enumerate(samples)
    ]
