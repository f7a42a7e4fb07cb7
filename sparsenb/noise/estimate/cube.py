"""The noise of a cube's bands. So many bands explain all of one another but their noise, even at edges.

All bands are measured at once, on the same few cells. Arrays are (bands, 8, 8, cells) or (bands, cells).
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sparsenb.kernels.cells import CELL
from sparsenb.noise.channel import WHITE, Correlation
from sparsenb.noise.estimate import curve
from sparsenb.noise.estimate.measure import Estimate, noise_along
from sparsenb.noise.estimate.residues import Regression
from sparsenb.noise.estimate.sample import Sample
from sparsenb.noise.estimate.scaled import Scaled, batches_of, places_of_cells
from sparsenb.support.array_types import Doubles, Floats, Mask
from sparsenb.support.blas import one_blas_thread

_EXPLAINED = 0.15  # the most of a band's variance that a cube leaves, as unrelated channels do not
_SMOOTHEST = 0.6  # a residue whose neighbours correlate by more is something that only this band shows
_NEGLIGIBLE = 0.1
_ERROR = 0.1  # relative: the scene leaks in unevenly, so a curve must be plain to be believed
_ENOUGH_VALUES, _ENOUGH_CELLS = 2**21, 256  # so many cells tell a sigma to 0.6%
_FEWEST_CELLS = 3  # of a band, and of a range of brightness
_MOST_BINS = 20
_CELLS_PER_BIN, _MEASURED_PER_BIN = 25, 12  # in the sample, and at least so many of them measured


class _Cells(NamedTuple):
    """What each band's residue shows in each cell, in scaled values."""

    brightness: Floats
    variance: Floats
    pixels: Floats  # that the variance is of. 0 in a cell that cannot show noise
    lags: Doubles  # (bands, 2): how neighbours correlate along Y and X
    unexplained: Floats  # (bands,): the variance left, as a share; in cells' means, where noise is faint


def cube_noises(samples: Sequence[Sample], regression: Regression) -> list[Estimate | None]:
    """Each band's residue, taken as all noise. None where it cannot be, and for all if they are no cube."""
    estimates: list[Estimate | None] = [None] * len(samples)
    places = places_of_cells(regression.valid, max(_ENOUGH_VALUES // CELL**2 // len(samples), _ENOUGH_CELLS))
    if places.shape[2] < _FEWEST_CELLS or not regression.predicted.any():
        return estimates
    values, missing, origins, units = Scaled.of(samples, places)
    weights = (regression.weights * units / units[:, None]).astype(np.float32)
    with one_blas_thread():
        residues = np.tensordot(weights, values, 1)
    missing |= ~regression.valid.take(places)
    few = batches_of(len(samples), places.size)
    parts = (_measured(values[bands], residues[bands], missing[bands]) for bands in few)
    cells = _Cells(*map(np.concatenate, zip(*parts, strict=True)))
    if not np.median(cells.unexplained[regression.predicted]) < _EXPLAINED:
        return estimates
    is_noise = regression.predicted & (cells.lags.max(1) < _SMOOTHEST)
    measured_share = places.size / np.count_nonzero(regression.valid)
    per_bin = np.clip(round(_CELLS_PER_BIN * measured_share), _MEASURED_PER_BIN, _CELLS_PER_BIN)
    for band, points in enumerate(_points_of(cells, per_bin)):
        if is_noise[band] and len(points.signal):
            fitted, correlation = curve.fit_curve(points), _correlation(*cells.lags[band].tolist())
            noise = noise_along(fitted, origins[band], units[band], correlation=correlation)
            estimates[band] = Estimate(noise, 0.0, False)
    return estimates


def _measured(values: Floats, residues: Floats, missing: Mask) -> _Cells:
    """The arrays are overwritten."""
    has_holes = bool(missing.any())
    counts = np.full(values[:, 0, 0].shape, CELL**2, np.float32)
    if has_holes:
        counts -= missing.sum((1, 2))
        values[missing] = residues[missing] = 0
    brightness, level = (each.sum((1, 2)) / counts.clip(1) for each in (values, residues))
    residues -= level[:, None, None]
    if has_holes:
        np.copyto(values, brightness[:, None, None], where=missing)
        residues[missing] = 0
    variance = _energies(residues) / (counts - 1).clip(1)
    pixels = counts * (_shows_noise(values, counts) & (variance > 0))

    # Measured within cells, so that a stripe or a slow drift does not count.
    usual, lags = (variance * pixels).sum(1, float) / pixels.sum(1), []
    for here, there in ((np.s_[:, 1:], np.s_[:, :-1]), (np.s_[:, :, 1:], np.s_[:, :, :-1])):
        steps, pairs = residues[here] - residues[there], np.array(CELL * (CELL - 1))
        if has_holes:
            both = ~(missing[here] | missing[there])
            steps, pairs = steps * both, both.sum((1, 2))
        energy, count = ((each * (pixels > 0)).sum(1, float) for each in (_energies(steps), pairs))
        lags.append(1 - energy / count / (2 * usual))
    return _Cells(brightness, variance, pixels, np.transpose(lags), level.var(1) / brightness.var(1))


def _energies(values: Floats) -> Floats:
    return np.einsum("byxc,byxc->bc", values, values)


def _shows_noise(values: Floats, counts: Floats) -> Mask:
    """The cells that are not constant or mostly missing; nor saturated, unless most are."""
    brightest = values.max((1, 2))
    usable = (brightest > values.min((1, 2))) & (counts >= CELL**2 / 2)
    unsaturated = usable & (brightest < brightest.max(1, keepdims=True))
    return np.where(
        unsaturated.sum(1, keepdims=True) > 0.4 * usable.sum(1, keepdims=True), unsaturated, usable
    )


def _points_of(cells: _Cells, per_bin: int) -> Iterator[curve.Points]:
    """For each band. Bins lie between equal counts and equal widths, so rare bright parts get their own."""
    usable = cells.pixels > 0
    counts = usable.sum(1, keepdims=True)
    brightness = np.where(usable, cells.brightness, np.inf)
    order = np.argsort(brightness)
    brightness, variance, pixels = (
        np.take_along_axis(each, order, 1) for each in (cells.brightness, cells.variance, cells.pixels)
    )
    span = np.take_along_axis(brightness, counts - 1, 1) - brightness[:, :1]
    by_width = (brightness - brightness[:, :1]) / span.clip(1e-30)
    place = (np.arange(order.shape[1]) / counts.clip(1) + by_width) / 2
    bins = (place.clip(0, 0.999) * np.minimum(counts // per_bin + 1, _MOST_BINS)).astype(int)
    bins += _MOST_BINS * np.arange(len(bins))[:, None]
    sizes, totals, signals, variances = (
        np.bincount(bins.ravel(), each.ravel(), _MOST_BINS * len(bins)).reshape(len(bins), -1)
        for each in (pixels > 0, pixels, pixels * brightness, pixels * variance)
    )
    signals, variances = signals / totals, variances / totals
    errors = np.hypot(_ERROR, np.sqrt(2 / (totals - sizes)))
    columns = np.stack([signals, variances, errors, np.inf * variances, variances], 1)
    for of_band, is_filled in zip(columns, sizes >= _FEWEST_CELLS, strict=True):
        yield curve.Points(*of_band.compress(is_filled, 1))


def _correlation(down: float, across: float) -> Correlation:
    if max(down, across) <= _NEGLIGIBLE:
        return WHITE
    rows, columns = (
        lag ** (np.arange(4) ** 1.5) if lag > _NEGLIGIBLE else [1, 0, 0, 0] for lag in (down, across)
    )
    return tuple(map(tuple, np.outer(rows, columns).round(4)))
