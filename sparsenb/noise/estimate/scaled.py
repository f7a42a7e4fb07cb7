"""The samples of several bands as one array that float32 holds well, whatever their units."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from sparsenb.noise.estimate.sample import Sample
from sparsenb.support.array_types import Doubles, Floats, Integers, Mask

_FARTHEST = 1e6  # times the spread of a band's values


class Scaled(NamedTuple):
    values: Floats  # (bands, ...): `(pixel - origin) / unit`, and 0 where missing
    missing: Mask
    origins: Doubles
    units: Doubles

    @classmethod
    def of(cls, samples: Sequence[Sample], places: Integers | None = None) -> Self:
        """Of all (windows, Y, X) pixels, or of those at these flat indices."""
        shape = len(samples), *(samples[0].pixels if places is None else places).shape
        origins = np.array([sample.quantile(0.5) for sample in samples])
        units = 2.0 ** np.frexp(list(map(_spread_of, samples)))[1].clip(-1000, 1000)
        scaled = cls(np.empty(shape, np.float32), np.zeros(shape, bool), origins, units)
        for sample, values, missing, origin, unit in zip(samples, *scaled, strict=True):
            pixels = sample.pixels if places is None else sample.pixels.take(places)
            if np.can_cast(pixels.dtype, np.float32) and 1e-30 < unit < 1e30:
                np.subtract(pixels, np.float32(origin), out=values)
                values *= np.float32(1 / unit)
            else:
                values[...] = np.subtract(pixels, origin, dtype=float) / unit
            values.clip(-_FARTHEST, _FARTHEST, out=values)
            if sample.missing is not None:
                missing[...] = sample.missing if places is None else sample.missing.take(places)
                values[missing] = 0
        return scaled


def _spread_of(sample: Sample) -> float:
    return sample.quantile(0.9) - sample.quantile(0.1) or sample.quantile(1) - sample.quantile(0)
