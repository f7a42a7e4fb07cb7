"""Tells a sensor's fixed grain from a scene that keeps still.

Optics pass less of the finest detail than of the next coarser, and a scene has more in some places than in
others. A sensor's grain is white, and everywhere. Both repeat from frame to frame, unlike noise.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparsenb.kernels.cells import CELL
from sparsenb.noise.estimate.blocks import COSINES, FREQUENCY, mixed
from sparsenb.support.array_types import Doubles, Floats, Integers

FEWEST_BLOCKS = 32
_MOST_BLOCKS = 2048
_MOST_BINS, _SMALLEST_BIN = 8, 64  # of like brightness; in blocks

# Frequencies along one axis alone are left out, since offsets of rows and columns lie there.
_OFF_AXES = np.outer(*[np.arange(CELL) > 0] * 2).ravel()
_RINGS = [
    np.flatnonzero(_OFF_AXES & (a <= FREQUENCY) & (b >= FREQUENCY)) for a, b in ((2, 6), (7, 9), (10, 14))
]
_BASIS = np.kron(COSINES, COSINES)[np.concatenate(_RINGS)]
_COARSE, _FINE = np.s_[: len(_RINGS[0])], np.s_[len(_RINGS[0]) :]
_MIDDLE, _FINEST = np.s_[len(_RINGS[0]) : -len(_RINGS[2])], np.s_[-len(_RINGS[2]) :]

_WHITE = 1.25  # the most that one frequency's energy may be of another's. A blur of 0.4 px makes it 1.25
_EVERYWHERE = 0.5  # the quietest tenth of the blocks over their mean, at least. In noise it is 0.7
# Shares of the frames' noise. A fainter grain is as often a photograph's, and a louder one a fine texture.
_FAINTEST, _LOUDEST = 0.2, 1.5
_MOST_GAIN = 0.04  # by which a sensor's pixels differ
_BEYOND_CHANCE = 4  # standard errors


@dataclass(frozen=True)
class Grain:
    """The finest detail in the frames' mean, at some brightnesses."""

    brightness: Doubles
    total: Doubles  # the variance of all of it, in the flatter places
    changing: Doubles  # that of the frames' own noise, which averaging has left
    fixed: Doubles | None  # that of the sensor's grain, if there is one
    growth: Doubles  # the share by which a pixel's grain grows with each unit of signal


def blocks_in(frames: Floats) -> Floats:
    """(frames, 64, blocks) pixels, from places all over the frames that follow from their shape."""
    count, height, width = frames.shape
    rows, columns = height // CELL, width // CELL
    chosen = np.linspace(0, rows * columns - 1, min(rows * columns, _MOST_BLOCKS)).astype(int)
    cells = frames[:, : rows * CELL, : columns * CELL].reshape(count, rows, CELL, columns, CELL)
    return cells[:, chosen // columns, :, chosen % columns].reshape(-1, count, CELL**2).transpose(1, 2, 0)


class _Bin(NamedTuple):
    brightness: float
    total: float
    changing: float
    still: float
    error: float  # of `still`
    is_white: bool
    growth: float
    blocks: int


def grain_in(runs: Sequence[Floats], run_length: int, doubt: float = 0.0) -> Grain | None:
    """From the mean `blocks_in` each of some runs of frames; None if too few blocks are whole.

    A grain may miss a test by `doubt` standard errors.
    """
    pixels = np.array([run for run in runs if not np.isnan(run).all()])
    if len(pixels) < 3 or (pixels := pixels[..., np.isfinite(pixels).all((0, 1))]).shape[2] < FEWEST_BLOCKS:
        return None
    levels = pixels.mean(1, dtype=float)
    spectra = np.array([mixed(_BASIS, run - run[0]) for run in pixels], float)
    mean = spectra.mean(0)
    changing = np.square(spectra - mean).sum(0) / (len(spectra) * (len(spectra) - 1))
    total = np.square(mean)
    coarse = total[_COARSE].mean(0)

    bins = []
    for members in _by_brightness(levels.mean(0)):
        flat = members[np.argsort(coarse[members], kind="stable")[: len(members) // 2]]
        growth = _growth(spectra[:, _FINE][..., flat], levels[:, flat])
        bins.append(_measured(total[:, flat], changing[:, flat], levels[:, flat].mean(), growth, doubt))
    found = _Bin(*map(np.array, zip(*bins, strict=True)))
    frame_noise = found.changing * len(spectra) * run_length
    fixed = _sensors_part(found, frame_noise, _scene_moves(total, changing, len(spectra)), doubt)
    growth = np.zeros(len(bins))
    if fixed is not None:
        growth = np.minimum(
            found.growth / found.still, _MOST_GAIN / np.sqrt(fixed), where=fixed > 0, out=growth
        )
    return Grain(found.brightness, found.total, found.changing, fixed, growth)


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


def _measured(total: Doubles, changing: Doubles, brightness: float, growth: float, doubt: float) -> _Bin:
    """From the (frequencies, blocks) energies of the mean. Medians over frequencies overlook a grating."""
    count = total.shape[1]
    spectrum, noise = total.mean(1), changing.mean(1)
    still = spectrum - noise
    finest, middle, whole = (
        float(np.median(part)) for part in (still[_FINEST], still[_MIDDLE], spectrum[_FINEST])
    )
    each_error = whole * (2 / count) ** 0.5
    error = 1.25 * each_error / len(_RINGS[2]) ** 0.5
    low, high = np.sort(still[_FINE])[[8, -9]]
    energies = np.sort(total[_FINE].mean(0))
    is_white = (
        max(finest, middle) < _WHITE * min(finest, middle) + (1 + doubt) * error
        and high < _WHITE * low + (2 + doubt) * each_error
        and energies[count // 10] > _EVERYWHERE * whole
    )
    level = float(np.median(still[_FINE])) if is_white else finest
    return _Bin(
        brightness, whole, float(noise[_FINEST].mean()), max(level, 0), error, is_white, growth, count
    )


def _growth(spectra: Doubles, levels: Doubles) -> float:
    """How much more detail a run shares with the others, for each unit by which its block is brighter."""
    runs = len(spectra)
    shared = (spectra * (spectra.sum(0) - spectra)).mean(1) / (runs - 2)
    shared, rise = shared - shared.mean(0), levels - levels.mean(0)
    if not (spread := np.square(rise).sum()):
        return 0.0
    slope = (shared * rise).sum() / spread
    error = np.square((shared - slope * rise) * rise).sum() ** 0.5 / spread
    return float(slope) if slope > _BEYOND_CHANCE * error else 0.0


def _scene_moves(total: Doubles, changing: Doubles, runs: int) -> bool:
    """Whether the runs share little of their coarser detail, so that what they do share is not the scene."""
    still = total - changing
    moved, kept = (part[_COARSE].mean() - part[_FINEST].mean() for part in (runs * changing, still))
    return bool(moved > max(2 * kept, still[_FINEST].mean()))


def _sensors_part(bins: _Bin, frame_noise: Doubles, scene_moves: bool, doubt: float) -> Doubles | None:
    """The variance of the grain in each of the `bins`, whose fields are arrays; None if there is none."""
    still, quietest = np.asarray(bins.still), np.argmin(np.asarray(bins.still) + bins.error)
    least = still[quietest] + np.asarray(bins.error)[quietest]
    if not scene_moves and still[quietest] > _LOUDEST**2 * frame_noise[quietest]:
        return None
    by_gain = _MOST_GAIN * (bins.brightness - np.min(bins.brightness))
    sound = bins.is_white & (np.sqrt(still) <= 2 * least**0.5 + by_gain)
    plain = sound & (still + doubt * bins.error > _FAINTEST**2 * frame_noise)
    if 3 * np.sum(bins.blocks, where=plain) < np.sum(bins.blocks):
        return None
    if np.sum(still / bins.error, where=plain) < _BEYOND_CHANCE * np.count_nonzero(plain) ** 0.5:
        return None
    return np.minimum(still, np.interp(bins.brightness, np.asarray(bins.brightness)[sound], still[sound]))
