"""The samples of several bands as one array that float32 holds well, whatever their units."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from sparsenb.geometry.spread import spread_over
from sparsenb.kernels.cells import CELL, cell_view
from sparsenb.noise.estimate.sample import Sample, scaled
from sparsenb.support.array_types import Doubles, Floats, Integers, Mask

_FARTHEST = 1e6  # times the spread of a band's values
_IN_CACHE = 2**18  # values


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
        units = 2.0 ** np.frexp([sample.spread for sample in samples])[1].clip(-1000, 1000)
        bands = cls(np.empty(shape, np.float32), np.zeros(shape, bool), origins, units)
        for sample, values, missing, origin, unit in zip(samples, *bands, strict=True):
            values[...] = scaled(
                sample.pixels if places is None else sample.pixels.take(places), origin, unit, _FARTHEST
            )
            if sample.missing is not None:
                missing[...] = sample.missing if places is None else sample.missing.take(places)
                values[missing] = 0
        return bands


def batches_of(bands: int, values_each: int) -> list[slice]:
    """So few bands at a time that they stay in cache."""
    step = max(_IN_CACHE // values_each, 1)
    return [slice(first, first + step) for first in range(0, bands, step)]


def places_of_cells(valid: Mask, most: int) -> Integers:
    """The flat indices, as (8, 8, cells), of cells that are mostly valid, spread over (windows, Y, X)."""
    _, height, width = valid.shape
    cells = cell_view(valid.view(np.uint8)[:, : height // CELL * CELL, : width // CELL * CELL])
    window, row, column = np.nonzero(np.einsum("wrycx->wrc", cells) >= CELL**2 / 2)
    corners = (window * height + CELL * row) * width + CELL * column
    if len(corners) > most:
        corners = corners[spread_over(corners.shape, most)]
    return np.arange(CELL)[:, None, None] * width + np.arange(CELL)[:, None] + corners
