"""Tells a sensor's fixed grain from a scene that keeps still.

Optics pass less of the finest detail than of the next coarser, and a scene has more in some places than in
others. A sensor's grain is white, and everywhere. Both repeat from frame to frame, unlike noise.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sparsenb.kernels.cells import CELL, cell_view
from sparsenb.kernels.cpu.blocks import COSINES
from sparsenb.kernels.cpu.simd import aligned_copy
from sparsenb.kernels.cpu.statistics import product
from sparsenb.noise.estimate.blocks import FREQUENCY
from sparsenb.support.array_types import Array, Doubles, Floats, Integers, Mask

_FEWEST_BLOCKS, _MOST_BLOCKS = 32, 2048
_FEWEST_RUNS = 3
_MOST_BINS, _SMALLEST_BIN = 8, 64  # of like brightness; in blocks

# Frequencies along one axis alone are left out, since offsets of rows and columns lie there.
_OFF_AXES = np.flatnonzero(np.outer(*[np.arange(CELL) > 0] * 2))
_BY_FREQUENCY = _OFF_AXES[np.argsort(FREQUENCY[_OFF_AXES], kind="stable")]
_BASIS = aligned_copy(np.kron(COSINES, COSINES)[np.resize(_BY_FREQUENCY, CELL**2)].T)  # in whole vectors
_COARSE, _MIDDLE, _FINEST, _FINE = np.s_[:15], np.s_[15:34], np.s_[34:], np.s_[15:]
_MEDIANS_ERROR = 1.25 / 15**0.5  # of the finest frequencies, over that of one

_WHITE = 1.15  # the most that one frequency's energy may be of another's. A blur of 0.4 px makes it 1.23
_EVERYWHERE = 0.5  # the quietest tenth of the blocks over their mean, at least. In noise it is 0.7
_MOST_DETAIL = 3.0  # over the grain, in three blocks of four. In noise it is 1.15
# Shares of the frames' noise. In a still scene, a faint grain may be a picture's own, and a loud one texture.
_FAINTEST, _FAINT, _LOUD = 0.08, 0.2, 1.5
MOST_GAIN = 0.04  # by which a sensor's pixels differ
_LINGERING = 0.7  # of a ratio that is 1 for fresh noise
_BEYOND_CHANCE = 4  # standard errors


@dataclass(frozen=True)
class Grain:
    """The finest detail in the frames' mean, at some brightnesses."""

    brightness: Doubles
    total: Doubles  # the variance of all of it, in the flatter places
    changing: Doubles  # that of the frames' own noise, which averaging has left
    fixed: Doubles | None = None  # that of the sensor's grain, if there is one
    is_in_doubt: bool = False  # it is faint, or shows only in a sharp picture's flattest parts
    darkest: float = 0.0  # of the blocks in any run
    of_gain: Doubles | None = None  # the share of the grain that fades as the light falls to `darkest`


class _Spectra(NamedTuple):
    """Of blocks, along the last axis."""

    levels: Doubles  # (runs, blocks)
    of_runs: Floats  # (runs, frequencies, blocks)
    total: Floats  # (frequencies, blocks): the energy in the runs' mean
    changing: Floats  # and what their differences explain of it

    def of(self, blocks: Integers) -> "_Spectra":
        parts: list[Array] = [values.take(blocks, -1) for values in self]
        return _Spectra(*parts)


class _Bins(NamedTuple):
    """What the flatter blocks of each brightness show. Energies are of fine detail in the runs' mean."""

    brightness: Doubles
    total: Doubles
    changing: Doubles
    still: Doubles
    tilt: Doubles  # how much more still energy the middle frequencies have than the finest
    error: Doubles  # of `still`
    is_sound: Doubles  # 1 if nothing says that the still detail is a scene's


def blocks_in(frame: Floats) -> Floats:
    """(blocks, 64) pixels, from places all over the frame that follow from its shape."""
    rows, columns = (side // CELL for side in frame.shape)
    chosen = np.linspace(0, rows * columns - 1, min(rows * columns, _MOST_BLOCKS)).astype(int)
    (cells,) = cell_view(frame[None, : rows * CELL, : columns * CELL])
    return cells[chosen // columns, :, chosen % columns].reshape(-1, CELL**2)


def grain_in(runs: Sequence[Floats], run_length: int, doubt: float = 0.0) -> Grain | None:
    """From the mean `blocks_in` each run of frames; None if too few blocks are whole and noisy.

    A grain may miss a test by `doubt` standard errors.
    """
    if (spectra := _spectra_of(runs)) is None:
        return None
    bins, coarse = _by_brightness(spectra.levels.mean(0)), spectra.total[_COARSE].mean(0)
    # White grain is as strong where coarser detail happens to be weak, and a scene is weaker there.
    flat = [spectra.of(members[_lower_half(coarse[members])]) for members in bins]
    found, sizes = _Bins(*np.array(list(map(_measured, flat))).T), np.array(list(map(len, bins)))
    grain = Grain(found.brightness, found.total, found.changing)
    frame_noise = found.changing * len(spectra.levels) * run_length
    faintest, faint = _FAINTEST**2 * frame_noise, _FAINT**2 * frame_noise

    sound = (found.is_sound > 0) & _is_as_even_as_a_sensor(found)
    plain = sound & (found.still + doubt * found.error > faintest)
    if 3 * sizes[plain].sum() < sizes.sum() or not _is_surely_white(found, plain, doubt):
        return grain
    quietest, is_still = np.argmin(found.still + found.error), not _scene_moves(spectra)
    if is_still and found.still[quietest] > _LOUD**2 * frame_noise[quietest]:
        return grain

    fixed = np.minimum(found.still, np.interp(found.brightness, found.brightness[sound], found.still[sound]))
    detail = (spectra.total[_FINE] - spectra.changing[_FINE]).mean(0)[np.concatenate(bins)]
    most_detail = np.repeat(_MOST_DETAIL * np.maximum(fixed, faintest) + doubt * found.changing / 4, sizes)
    is_faint = 3 * sizes[plain & (found.still + doubt * found.error > faint)].sum() < sizes.sum()
    darkest = float(spectra.levels.min())
    growth = np.minimum(np.array(list(map(_growth, flat))), MOST_GAIN * np.sqrt(found.still))
    fading = growth * (found.brightness - darkest)
    if not fading.any() and all(map(_noise_lingers, flat)):  # a grain that fades lingers too
        return grain
    return replace(
        grain,
        fixed=fixed,
        is_in_doubt=is_still and bool(is_faint or np.mean(detail > most_detail) > 1 / 4),
        darkest=darkest,
        of_gain=np.fmin(fading / np.maximum(found.still, found.error), 1) if fading.any() else None,
    )


def _lower_half(values: Floats | Doubles) -> Integers:
    return np.argsort(values, kind="stable")[: len(values) // 2]


def _spectra_of(runs: Sequence[Floats]) -> _Spectra | None:
    pixels = np.array([run for run in runs if not np.isnan(run).all()])
    if (count := len(pixels)) < _FEWEST_RUNS:
        return None
    is_noisy = (pixels[0] != pixels[-1]).any(1)  # and not part of a drawing, or of copies of one frame
    levels = pixels.mean(2, dtype=float)
    usable = is_noisy & np.isfinite(levels).all(0)
    if np.count_nonzero(usable) < _FEWEST_BLOCKS:
        return None
    waves = np.array([product(run - run[:, :1], _BASIS).T[: len(_BY_FREQUENCY)] for run in pixels])
    of_runs = waves.compress(usable, 2)
    mean = of_runs.mean(0)
    changing = np.square(of_runs - mean).sum(0) / (count * (count - 1))
    return _Spectra(levels[:, usable], of_runs, np.square(mean), changing)


def _by_brightness(brightness: Doubles) -> list[Integers]:
    """Bins between equal counts and equal widths, so that rare bright parts get their own."""
    order = np.argsort(brightness, kind="stable")
    rise = brightness[order] - brightness[order[0]]
    place = (np.linspace(0, 1, len(order)) + rise / (rise[-1] or 1)) / 2
    edges = [0]
    for edge in np.searchsorted(place, np.arange(1, _MOST_BINS) / _MOST_BINS).tolist():
        if min(edge - edges[-1], len(order) - edge) >= _SMALLEST_BIN:
            edges.append(edge)
    return np.split(order, edges[1:])


def _measured(flat: _Spectra) -> tuple[float, ...]:
    """One bin's entries in `_Bins`. Medians over frequencies overlook a grating."""
    count, brightness = flat.total.shape[1], flat.levels.mean(0)
    spectrum, changing = flat.total.mean(1), flat.changing.mean(1)
    still = spectrum - changing
    finest, middle, total = _median(still[_FINEST]), _median(still[_MIDDLE]), _median(spectrum[_FINEST])
    error = total * (2 / count) ** 0.5  # of one frequency
    low, high = np.sort(still[_FINE])[[8, -9]]  # the quartiles
    energies = flat.total[_FINE].mean(0)
    usual = min(total, float(energies[_lower_half(brightness)].mean()))  # gains make a darker block quieter
    is_sound = (
        max(finest, middle) < _WHITE * min(finest, middle) + _BEYOND_CHANCE * _MEDIANS_ERROR * error
        and high < _WHITE * low + 3 * error
        and np.sort(energies)[count // 10] > _EVERYWHERE * usual
    )
    level = max(_median(still[_FINE]) if is_sound else finest, 0)
    return (
        brightness.mean(),
        total,
        float(changing[_FINEST].mean()),
        level,
        middle - finest,
        _MEDIANS_ERROR * error,
        is_sound,
    )


def _is_surely_white(bins: _Bins, chosen: Mask, doubt: float) -> bool:
    """Whether these bins together have still detail beyond chance, and as much at each frequency."""
    still, tilt = (np.sum(values / bins.error, where=chosen) for values in (bins.still, bins.tilt))
    error = chosen.sum() ** 0.5
    return bool(still > _BEYOND_CHANCE * error and abs(tilt) < (_WHITE - 1) * still + (1 + doubt) * error)


def _median(values: Floats) -> float:
    return sorted(values.tolist())[len(values) // 2]


def _noise_lingers(spectra: _Spectra) -> bool:
    """Whether runs differ less from the next than from the rest, as where planes were repeated or blended.

    Their mean then keeps more noise than their differences tell.
    """
    finest = spectra.of_runs[:, _FINEST]
    from_next = np.square(np.diff(finest, axis=0)).mean((0, 1)) / 2
    return bool(np.median(from_next) < _LINGERING * np.median(finest.var(0, ddof=1).mean(0)))


def _is_as_even_as_a_sensor(bins: _Bins) -> Mask:
    """Offsets are about the same at every brightness, and gains add a small share of the light."""
    by_offsets = 2 * (bins.still + bins.error).min() ** 0.5
    return np.sqrt(bins.still) <= by_offsets + MOST_GAIN * (bins.brightness - bins.brightness.min())


def _noise_in_levels(spectra: _Spectra) -> float:
    """About the most variance that noise and grain give the mean of a block in one run."""
    return float((spectra.total + len(spectra.levels) * spectra.changing)[_FINEST].mean()) / CELL**2


def _growth(flat: _Spectra) -> float:
    """How much more detail a run shares with the others, for each unit by which its block is brighter."""
    fine = flat.of_runs[:, _FINE]
    shared = (fine * (fine.sum(0) - fine)).mean(1, dtype=float) / (len(fine) - 2)
    shared, rise = shared - shared.mean(0), flat.levels - flat.levels.mean(0)
    spread = np.square(rise).sum()
    if spread < _BEYOND_CHANCE * rise.size * _noise_in_levels(flat):
        return 0.0
    slope = (shared * rise).sum() / spread
    error = np.square((shared - slope * rise) * rise).sum() ** 0.5 / spread
    return float(slope) if slope > _BEYOND_CHANCE * error else 0.0


def _scene_moves(spectra: _Spectra) -> bool:
    """Whether the runs show a scene, and share little of it. Then what they do share is not the scene's."""
    scenes = spectra.levels - spectra.levels.mean(1, keepdims=True)
    variances, runs = np.square(scenes).mean(1), len(scenes)
    together = np.square((scenes / np.sqrt(variances)[:, None]).sum(0)).mean()
    correlation = (together - runs) / (runs * (runs - 1))  # the mean over pairs of runs
    return bool(np.median(variances) > _BEYOND_CHANCE * _noise_in_levels(spectra) and correlation < 1 / 2)
