"""Finds structure in what is taken from bands, on C-contiguous float32 arrays of (bands, planes, Y, X).

`per_sigma` has a value for each band, and `of_runs` an excess for each run of bands and each pixel.
"""

import numpy as np

from sparsenb.kernels.formulas.bands import (
    RUN,
    area_at,
    by_band,
    by_plane,
    energy_of,
    refined,
    second_nearest,
    tent,
    unless_odd,
)
from sparsenb.kernels.jit import helper, kernel
from sparsenb.support.array_types import Floats, Mask


def run_energies(values: Floats, per_sigma: Floats) -> tuple[Floats, Floats]:
    """Each run's energy, and each pixel's greatest size in any band, both in sigmas."""
    energies = np.zeros((-(-len(values) // RUN), *values.shape[1:]), np.float32)
    loudest = np.zeros(values.shape[1:], np.float32)
    _run_energies(by_band(values), per_sigma, by_band(energies), loudest.reshape(-1))
    return energies, loudest


@kernel
def _run_energies(values: Floats, per_sigma: Floats, energies: Floats, loudest: Floats) -> None:
    for band in range(len(values)):
        factor, run = per_sigma[band], band // RUN
        for at in range(len(loudest)):
            size = abs(values[band, at]) * factor
            energies[run, at] += energy_of(size)
            loudest[at] = max(loudest[at], size)


def drop_odd_values(values: Floats, per_sigma: Floats, of_runs: Floats) -> None:
    """In place."""
    _drop_odd_values(by_band(values), per_sigma, by_band(of_runs))


@kernel
def _drop_odd_values(values: Floats, per_sigma: Floats, of_runs: Floats) -> None:
    for band in range(len(values)):
        factor, run = per_sigma[band], band // RUN
        for at in range(values.shape[1]):
            values[band, at] = unless_odd(values[band, at], factor, of_runs[run, at])


def smoothed(values: Floats) -> Floats:
    """`smoothed_at` each pixel."""
    means = np.empty_like(values)
    _smooth(by_plane(values), *np.zeros((2, values.shape[3] + 2), np.float32), by_plane(means))
    return means


@kernel
def _smooth(planes: Floats, zeros: Floats, line: Floats, means: Floats) -> None:
    count, height, width = planes.shape
    for plane in range(count):
        for y in range(height):
            above = planes[plane, y - 1] if y > 0 else zeros
            below = planes[plane, y + 1] if y + 1 < height else zeros
            for x in range(width):
                line[x + 1] = tent(above[x], planes[plane, y, x], below[x])
            for x in range(width):
                means[plane, y, x] = tent(line[x], line[x + 1], line[x + 2])


def refine(
    means: Floats, per_sigma: Floats, of_runs: Floats, any_odd: Floats, odd: Floats, kept: Floats
) -> None:
    """Make `odd` and `kept` `refined`, in place. `any_odd` is (planes, Y, X)."""
    _refine(by_band(means), per_sigma, by_band(of_runs), any_odd.reshape(-1), by_band(odd), by_band(kept))


@kernel
def _refine(
    means: Floats, per_sigma: Floats, of_runs: Floats, any_odd: Floats, odd: Floats, kept: Floats
) -> None:
    for band in range(len(means)):
        factor, run = per_sigma[band], band // RUN
        for at in range(len(any_odd)):
            odd[band, at], kept[band, at] = refined(
                means[band, at], factor, of_runs[run, at], any_odd[at], odd[band, at], kept[band, at]
            )


def drop_areas(values: Floats, odd: Floats, kept: Floats) -> None:
    """Subtract `area_at` each pixel, in place."""
    height, width = values.shape[2:]
    areas, rows = np.zeros((height, width), np.float32), np.empty(odd.shape[2], bool)
    _drop_areas(by_plane(values), by_plane(odd), by_plane(kept), areas, rows)


@kernel
def _drop_areas(planes: Floats, odd: Floats, kept: Floats, areas: Floats, has_any: Mask) -> None:
    """Few places have anything to keep, and `area_at` the others is exactly 0."""
    count, height, width = planes.shape
    for plane in range(count):
        pixels, its_odd, its_kept = planes[plane], odd[plane], kept[plane]
        for row in range(len(has_any)):
            found = False
            for x in range(odd.shape[2]):
                found |= (its_odd[row, x] != 0) | (its_kept[row, x] != 0)
            has_any[row] = found
        for y in range(height):
            if has_any[y // 2] or has_any[second_nearest(y, len(has_any))]:
                _find_areas(pixels, its_odd, its_kept, y, areas)
        for y in range(height):  # only once its neighbours have been read may a row change
            if has_any[y // 2] or has_any[second_nearest(y, len(has_any))]:
                for x in range(width):
                    pixels[y, x] -= areas[y, x]
                    areas[y, x] = 0


@helper
def _find_areas(pixels: Floats, odd: Floats, kept: Floats, y: int, areas: Floats) -> None:
    near, far, done = y // 2, second_nearest(y, len(odd)), 0
    for column in range(odd.shape[1]):
        if odd[near, column] + odd[far, column] + abs(kept[near, column]) + abs(kept[far, column]) != 0:
            start, done = max(2 * column - 1, done), min(2 * column + 3, pixels.shape[1])
            for x in range(start, done):
                areas[y, x] = area_at(pixels, odd, kept, y, x)
